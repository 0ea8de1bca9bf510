"""What `sweep case` prints: every tensor's verdict, and whether it is rounding or a bug."""

import itertools
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sweep.model.calls import GROUPS
from sweep.model.case import Case
from sweep.model.notes import FORWARD_ONLY, Fact
from sweep.model.text import format_table
from sweep.model.verdict import Status

Rows = Sequence[Mapping[str, Any]]

_FAILURES = {
    Status.OVERFLOW: "an overflow of this layer, and no bug of the device: {} does not fit {dtype}",
    Status.WRONG: "a bug: no rounding explains {}",
    Status.WRONG_SHAPE: "a bug: the shape or dtype of {} is wrong",
    Status.CRASH: "a bug: it crashes on {}",
    Status.TIMEOUT: "a bug, or a time limit that is too short: it gives no answer for {}",
    Status.ERROR: "a bug: it raises an error for {}",
    Status.IMPRECISE: "imprecise: the error in {} is that of arithmetic narrower than the dtype",
}


def case_lines(case: Case, rows: Rows, own_tolerance: bool) -> list[str]:
    shapes = ", ".join(
        f"{name} {list(case.shapes[role])}"
        for name, role in (("input", "input"), ("weight", "weight"), ("output", "grad_output"))
    )
    lines = [case.line, f"id {case.id}: {shapes}"]
    for label in dict.fromkeys(row["device"] for row in rows):
        lines.append(
            f"{label}: {_conclusion([row for row in rows if row['device'] == label], own_tolerance)}"
        )
    for fill, some in itertools.groupby(
        (row for row in rows if row["cause"] != FORWARD_ONLY), key=lambda row: row["fill"]
    ):
        lines += ["", f"fill={fill}", *_table(list(some))]
    return lines


def _table(rows: Rows) -> list[str]:
    baseline = next((row["baseline"] for row in rows if row["baseline"]), None)
    formats = {
        **{name: (name, f"{{{name}}}") for name in ("device", "tensor", "status")},
        "differing": ("n_diff", "{n_diff:,} of {elements:,}"),
        "max abs diff": ("max_abs_diff", "{max_abs_diff:.3g}"),
        "error/bound": ("error_ratio", "{error_ratio:.3g}"),
        f"differing from {baseline}": ("baseline", "{baseline_n_diff:,}"),
        "kernel": ("kernel", "{kernel}"),
    }
    used = {head: one for head, one in formats.items() if any(row[one[0]] is not None for row in rows)}
    cells = [
        ["" if row[name] is None else text.format(**row) for name, text in used.values()] for row in rows
    ]
    left = [place for place, head in enumerate(used) if place < 3 or head == "kernel"]
    head, *body = (f"  {line}" for line in format_table([list(used), *cells], left))
    lines, said = [head], [(row["device"], row["message"]) for row in rows]
    for line, own, following in zip(body, said, [*said[1:], None], strict=True):
        lines.append(line)
        if own[1] and own != following:
            lines.append(textwrap.indent(own[1], "      "))
    return lines


def _conclusion(rows: Rows, own_tolerance: bool) -> str:
    wording = _FAILURES | ({Status.WRONG: "over your tolerance in {}"} if own_tolerance else {})

    def tensors(status: Status, failed: bool) -> str:
        return _tensors(row for row in rows if row["status"] == status and row["failed"] == failed)

    def with_note(fact: Fact) -> str:
        return _tensors(row for row in rows if fact.tag in row["notes"].split())

    parts = [
        text.format(names, dtype=rows[0]["dtype"])
        for status, text in wording.items()
        if (names := tensors(status, True))
    ]
    if names := with_note(Fact.OVERFLOW):
        parts.append(
            f"overflow of a partial sum in {names}: the whole sum fits, but the accumulator is too narrow"
        )
    if not parts:
        if names := with_note(Fact.SPREAD):
            parts.append(
                f"a NaN or an infinity spread in {names}, within its sample and channel, "
                "past what depends on it"
            )
        if names := tensors(Status.IMPRECISE, False):
            parts.append(f"rounding, but narrower than the best for this dtype in {names}")
        elif not parts and tensors(Status.CLOSE, False):
            rounding = "correct: only rounding sets it apart from the reference"
            parts.append("within your tolerance" if own_tolerance else rounding)
        elif not parts and tensors(Status.EXACT, False):
            parts.append("correct: it equals the reference")
        if weak := _tensors(row for row in rows if row["weak"]):
            parts.append(f"on this data a small bug could hide in {weak}")
        if made := [words for group, words in GROUPS.items() if any(group in row["calls"] for row in rows)]:
            parts.append(f"it also passes when called {' and '.join(made)}")
    if any(row["unstable"] for row in rows):
        parts.append("reruns differed")
    unsupported = [row for row in rows if row["status"] == Status.UNSUPPORTED]
    if names := _tensors(row for row in unsupported if row["cause"] != FORWARD_ONLY):
        parts.append(f"not checked: {names}")
    if any(row["cause"] == FORWARD_ONLY for row in unsupported):
        parts.append("it is forward only")
    return "; ".join(parts)


def _tensors(rows: Iterable[Mapping[str, Any]]) -> str:
    return ", ".join(dict.fromkeys(row["tensor"] for row in rows))
