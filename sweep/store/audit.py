"""Whether rows are all there: one for each planned case, device and tensor, with the stored verdicts."""

from typing import Any

import pyarrow as pa

from sweep.model.errors import BadInput
from sweep.model.roles import DECIDING_KEYS, TENSORS, tensors_for
from sweep.model.shard import Shard
from sweep.model.text import counted, listed
from sweep.store.ledger import count_outcomes
from sweep.store.manifest import Manifest
from sweep.store.rows import Rows, literals, quoted

AUDITED_COLUMNS = ("case_number", "device", "tensor", *DECIDING_KEYS, "status", "failed", "known")
# Far more than a plan can have, so that a mistyped number cannot fill the disk.
_MOST_CASES = 2**27
_NAMED = 3
# A set of tensors is a number with a bit for each. The output, which every case has, is the lowest.
_FAULTS = """
WITH seen AS (
    SELECT device, case_number, bit_or(wanted) AS wanted, bit_or(bit) AS present, {doubled} AS doubled
    FROM (SELECT *, 1 << (list_position({tensors}, tensor) - 1) AS bit FROM {rows})
    JOIN {asked} USING ({keys})
    GROUP BY device, case_number
), dealt AS (
    SELECT device, unnest(range(start, stop)) AS case_number, finished FROM {stretches}
), faults AS (
    SELECT device, case_number, coalesce(wanted, 1) AS wanted,
        if(finished, coalesce(wanted & ~present, 1), 0) AS "lacks",
        doubled AS "has doubled",
        if(finished IS NULL, present, present & ~wanted) AS "has unplanned"
    FROM seen FULL JOIN dealt USING (device, case_number)
)
SELECT device, fault, count(*) AS cases,
    min_by([case_number, tensors, wanted], case_number, {named}) AS firsts
FROM faults UNPIVOT (tensors FOR fault IN ("lacks", "has doubled", "has unplanned"))
WHERE tensors <> 0 GROUP BY ALL ORDER BY ALL
"""


def check_rows(rows: Rows, manifest: Manifest) -> None:
    """Raises BadInput unless the rows are those that the manifest accounts for."""
    missing, surplus = audit_rows(rows, manifest.plan.cases, manifest)
    faults = missing + surplus
    if manifest.ledger and manifest.finished and not faults:
        outcomes = count_outcomes(rows)
        faults += [
            f"{label} has {counted(count, f'{name} row')} where the run counted {own.tensors.get(name, 0):,}"
            for label, own in manifest.ledger.devices.items()
            for name, count in outcomes.get(label, {}).items()
            if count != own.tensors.get(name, count)
        ]
    if faults:
        cure = "restore the file, or start a new run"
        raise BadInput(f"{rows.path}: its rows are not those of its manifest: {'; '.join(faults)}; {cure}")


def audit_rows(rows: Rows, cases: int, manifest: Manifest | None) -> tuple[list[str], list[str]]:
    """The rows that a plan of so many cases is missing, and those that it has too many, in words.

    Without a manifest, each device that has a row must have them all.
    """
    if not 0 <= cases <= _MOST_CASES:
        return [], [f"no plan has {cases:,} cases"]
    source = rows.source(*AUDITED_COLUMNS)
    is_planned = f"case_number BETWEEN 0 AND {cases - 1} AND tensor IN {literals(TENSORS)}"
    if strays := rows.records(f"SELECT case_number FROM {source} WHERE ({is_planned}) IS NOT TRUE LIMIT 1"):
        return [], [f"a row has case_number {strays[0]['case_number']}, which the plan lacks"]
    query = _FAULTS.format(
        rows=source,
        tensors=literals(TENSORS),
        keys=quoted(DECIDING_KEYS),
        asked=_tensors_asked_for(rows),
        stretches=_stretches(rows, cases, manifest),
        doubled=" + ".join(f"if(count_if(bit = {1 << n}) > 1, {1 << n}, 0)" for n in range(len(TENSORS))),
        named=_NAMED,
    )
    missing: list[str] = []
    surplus: list[str] = []
    for one in rows.records(query):
        words = f"{one['device']} {one['fault']} {_described(rows, one)}"
        (missing if one["fault"] == "lacks" else surplus).append(words)
    return missing, surplus


def _tensors_asked_for(rows: Rows) -> str:
    """A table of the tensors that a case has, for each combination of the keys that decide them."""
    keys = f"SELECT DISTINCT {quoted(DECIDING_KEYS)} FROM {rows.source(*DECIDING_KEYS)}"
    name = rows.keep(f"SELECT *, 0 AS wanted FROM ({keys}) LIMIT 0")
    for table in rows.stream(keys):
        asked = (tensors_for(*row.values())[1] for row in table.to_pylist())
        wanted = [sum(1 << TENSORS.index(tensor) for tensor in some) for some in asked]
        rows.add_to(name, table.append_column("wanted", pa.array(wanted)))
    return name


def _stretches(rows: Rows, cases: int, manifest: Manifest | None) -> str:
    """A table of the stretches of the plan that each device was dealt, and whether it has finished them."""
    columns = f"device, 0 AS start, {cases} AS stop, true AS finished"
    name = rows.keep(f"SELECT DISTINCT {columns} FROM {rows.source('device')} WHERE {manifest is None}")
    for part in manifest.parts() if manifest else ():
        if dealt := [
            {"device": part.device, "start": one.start, "stop": one.stop, "finished": not part.unfinished}
            for one in Shard(part.shard, part.of).stretches(cases)
        ]:
            rows.add_to(name, pa.Table.from_pylist(dealt))
    return name


def _described(rows: Rows, fault: dict[str, Any]) -> str:
    """A case that has no row at all has no line either, and goes by its number."""
    names = []
    for number, tensors, wanted in fault["firsts"]:
        some = [name for place, name in enumerate(TENSORS) if tensors >> place & 1]
        source = rows.source("case_number", "case")
        line = rows.value(f'SELECT min("case") FROM {source} WHERE case_number = {number}')
        which = "" if tensors == wanted else f"{' and '.join(some)} of "
        names.append(f"{which}case {number}" + (f" `{line}`" if line else ""))
    return f"rows of {counted(fault['cases'], 'case')}: {listed(names, fault['cases'])}"
