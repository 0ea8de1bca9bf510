"""`sweep run RUN --failed`: a new run of an old one's failing cases."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweep.cases.config import Source
from sweep.cases.settings import read_options
from sweep.devices.spec import find_label
from sweep.known.rules import stored_rules
from sweep.model.errors import BadInput, IncompleteRun
from sweep.model.files import expanded
from sweep.model.layers import with_layers
from sweep.model.line import needs_own_tensors
from sweep.model.text import counted
from sweep.model.twins import naming_its_fill
from sweep.runs.own_tensors import npz_files, read_folder
from sweep.runs.request import Request, make_request, stored_devices
from sweep.store.audit import audit_run
from sweep.store.failures import failures_in, joined
from sweep.store.folder import RunFolder

# For a failure that needs luck or an earlier call: how many cases before it run again, and how often.
_COMPANY, _REPEATS = 64, 32


def _unstable_cases(folder: RunFolder) -> dict[int, set[str]]:
    """Of the failing ones, by their numbers: the later cases that each has harmed."""
    found: dict[int, set[str]] = defaultdict(set)
    for table in folder.tables(["case_number", "breaks_case", "failed", "unstable"]):
        for row in table.filter(pc.field("failed") & pc.field("unstable")).to_pylist():
            found[row["case_number"]].add(row["breaks_case"])
    return found


def _lines_to_run(folder: RunFolder, unstable: Mapping[int, set[str]]) -> dict[str, None]:
    """In the order of the plan."""
    before = {number - back for number in unstable for back in range(_COMPANY + 1)}
    harmed = pa.array(set().union(*unstable.values()), pa.string())
    wanted = (
        pc.field("failed")
        | pc.field("case_number").isin(pa.array(before, pa.int64()))
        | pc.field("case").isin(harmed)
    )
    lines: dict[str, None] = {}
    for table in folder.tables(["case", "case_number", "layers", "failed"]):
        rows = table.filter(wanted)
        cases = map(naming_its_fill, rows["case"].to_pylist())
        lines.update(dict.fromkeys(map(with_layers, cases, rows["layers"].to_pylist())))
    return lines


def request_failures(
    run: str | None, options: Mapping[str, Any], say: Callable[[str], None]
) -> Request | None:
    """On the devices that failed, judged as before unless `options` say otherwise. None if nothing failed."""
    if run is None or options.get("resume"):
        raise BadInput("--failed starts a new run from a finished one; write `sweep run FOLDER --failed`")
    folder = RunFolder(expanded(run))
    manifest, given = folder.read_manifest(), read_options(options)
    audit_run(folder.path, folder.tables, manifest)
    failures = failures_in(folder.tables)
    unstable = _unstable_cases(folder)
    lines = _lines_to_run(folder, unstable)
    if not lines:
        if not manifest["complete"]:
            raise IncompleteRun(f"nothing has failed in {run}, but it is incomplete; see its manifest.json")
        return None
    judging = {name: value for name, value in manifest["judging"].items() if name != "baseline"}
    if unstable:
        say(f"{counted(len(unstable), 'case')} failed only sometimes, so earlier cases and repeats are added")
        judging |= {"repeat": max(judging["repeat"], _REPEATS), "jobs": 1}
    source = Source(f"{folder.path.absolute().name}-failed", "\n".join(lines))
    if needs_own_tensors(source.text) and (kept := manifest["config"]["path"]) and npz_files(Path(kept)):
        source = replace(read_folder(Path(kept), kept).source, name=source.name, text=source.text)
    request = make_request(source, judging | given | {"baseline": None})
    if "devices" not in given:
        wanted = failures.keys() | (
            {find_label(given["baseline"], stored_devices(manifest))} if "baseline" in given else set()
        )
        devices = [spec for spec in stored_devices(manifest) if spec.label in wanted]
        request = replace(request, devices=devices, devices_named=True)
    rules = (
        request.rules
        if given.get("no_known")
        else [*dict.fromkeys([*stored_rules(manifest), *request.rules])]
    )
    baseline = find_label(given["baseline"], request.devices) if "baseline" in given else None
    # A device under a new name, such as a corrected copy of a file, answers for all of them.
    for label in {spec.label for spec in request.devices} - {spec.label for spec in stored_devices(manifest)}:
        failures = joined(failures, *({label: cases} for cases in failures.values()))
    return replace(request, rules=rules, baseline=baseline, failed_before=failures)
