"""Failures that a later run has to check again. One that it does not check is not fixed."""

from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from sweep.model.status import Status
from sweep.store.audit import Tables

# The failing tensors, by device and case line.
Failures = dict[str, dict[str, list[str]]]


def failures_in(tables: Tables) -> Failures:
    found: Failures = defaultdict(dict)
    for table in tables(["device", "case", "tensor", "failed"]):
        for row in table.filter(pc.field("failed")).to_pylist():
            found[row["device"]].setdefault(row["case"], []).append(row["tensor"])
    return dict(found)


def unchecked(failures: Failures, tables: Tables) -> tuple[Failures, Failures]:
    """Those that are `unsupported` in these rows, and those whose case the rows lack."""
    declined: Failures = defaultdict(dict)
    absent = {label: dict(cases) for label, cases in failures.items()}
    lines = pa.array(lines_of(failures), pa.string())
    for table in tables(["device", "case", "tensor", "status"]) if failures else ():
        for row in table.filter(pc.field("case").isin(lines)).to_pylist():
            label, line = row["device"], row["case"]
            absent.get(label, {}).pop(line, None)
            if row["status"] == Status.UNSUPPORTED and row["tensor"] in failures.get(label, {}).get(line, ()):
                declined[label].setdefault(line, []).append(row["tensor"])
    return dict(declined), {label: cases for label, cases in absent.items() if cases}


def joined(*parts: Failures) -> Failures:
    whole: Failures = defaultdict(dict)
    for part in parts:
        for label, cases in part.items():
            for line, tensors in cases.items():
                whole[label][line] = list(dict.fromkeys([*whole[label].get(line, ()), *tensors]))
    return dict(whole)


def lines_of(failures: Failures) -> list[str]:
    return list(dict.fromkeys(line for cases in failures.values() for line in cases))
