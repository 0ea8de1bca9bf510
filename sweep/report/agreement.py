"""Device against device, as the rows of a table."""

from collections.abc import Mapping
from functools import reduce

from sweep.store.agreement import BEYOND, IDENTICAL, UNMEASURED, WITHIN, Agreement, Agreements, ResultKind

HEADING = "Device against device"
LEGEND = (
    "The counts are of tensors. The tolerance is that of torch.testing.assert_close unless you gave one. "
    "The last column tells which side is off by more than rounding."
)
UNMEASURED_LEGEND = (
    "Not measured: the results differ, and neither equals that of the baseline or the reference."
)


def agreement_rows(found: Agreements, most_kinds: int | None = None) -> list[list[str]]:
    """Each pair gets a row for all its results, then one for each op, tensor and dtype, the worst first.

    With `most_kinds`, only so many of those, and none whose results are all identical.
    """
    outcomes = [IDENTICAL, WITHIN, BEYOND, *([UNMEASURED] if has_unmeasured(found) else [])]
    rows = [["", *outcomes, "largest diff", "the reference blames"]]

    def row(name: str, pair: tuple[str, str], one: Agreement) -> list[str]:
        largest = f"{one.largest:.3g}" if one.counts[WITHIN] + one.counts[BEYOND] else ""
        return [name, *(f"{one.counts[outcome]:,}" for outcome in outcomes), largest, _blame(pair, one)]

    for pair, kinds in found.items():
        rows.append(row(" against ".join(pair), pair, reduce(Agreement.add, kinds.values(), Agreement())))
        worst_first = kinds_worst_first(kinds) if most_kinds is None else differing_kinds(kinds)[:most_kinds]
        rows += [
            row(f"  {kind.tensor} of {kind.op}, {kind.dtype}", pair, kinds[kind]) for kind in worst_first
        ]
    return rows


def kinds_worst_first(kinds: Mapping[ResultKind, Agreement]) -> list[ResultKind]:
    return sorted(kinds, key=lambda kind: _badness(kinds, kind))


def differing_kinds(kinds: Mapping[ResultKind, Agreement]) -> list[ResultKind]:
    return [kind for kind in kinds_worst_first(kinds) if _differing(kinds[kind])]


def pair_in_words(pair: tuple[str, str], kinds: Mapping[ResultKind, Agreement]) -> str:
    whole = reduce(Agreement.add, kinds.values(), Agreement())
    counts = ", ".join(
        f"{whole.counts[name]:,} {name}"
        for name in (IDENTICAL, WITHIN, BEYOND, UNMEASURED)
        if whole.counts[name]
    )
    blame = f"; the reference blames {_blame(pair, whole)}" if _differing(whole) else ""
    return f"{pair[0]} against {pair[1]}, in tensors: {counts}{blame}"


def has_unmeasured(found: Agreements) -> bool:
    return any(one.counts[UNMEASURED] for kinds in found.values() for one in kinds.values())


def legend_of(found: Agreements) -> list[str]:
    return [LEGEND, *([UNMEASURED_LEGEND] if has_unmeasured(found) else [])]


def _differing(one: Agreement) -> int:
    return one.counts[WITHIN] + one.counts[BEYOND] + one.counts[UNMEASURED]


def _badness(kinds: Mapping[ResultKind, Agreement], kind: ResultKind) -> tuple[int, int, int, ResultKind]:
    one = kinds[kind]
    return one.counts["neither"] - _differing(one), -one.counts[BEYOND], -_differing(one), kind


def _blame(pair: tuple[str, str], one: Agreement) -> str:
    names = {"first": pair[0], "second": pair[1], "both": "both"}
    blamed = [f"{name} in {one.counts[side]:,}" for side, name in names.items() if one.counts[side]]
    return "; ".join(blamed) or ("neither: it is rounding" if one.counts["neither"] else "")
