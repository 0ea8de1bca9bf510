"""What `sweep plan` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from sweep.model.census import Census
from sweep.model.shard import Shard
from sweep.model.text import counted, format_table

_TUPLES = ("pairs", "triples")
_LARGEST_IN_FULL = 10**12
_LONGEST_LINE = 150


def describe_cases(name: str, census: Census, shard: Shard | None = None) -> str:
    own = census.own_cases
    text = f"{name}: {counted(own, 'case')}"
    if census.sampled_from is not None and census.sampled_from != own:
        text += f", sampled from {_amount(census.sampled_from, census)}"
    if census.twins:
        text += f", and {census.twins:,} more on real-valued data"
    if census.added:
        text += f", and {census.added:,} added"
    if shard and shard.of > 1:
        text += f"; shard {shard} has {shard.size(census.cases):,} of them"
    return text


def plan_lines(name: str, census: Census, shard: Shard) -> list[str]:
    lines = [
        describe_cases(name, census, shard),
        *_counts({op: f"{n:,}" for op, n in census.by_op.most_common()}),
    ]
    if invalid := census.invalid:
        plural = "" if invalid.total() == 1 else "s"
        lines.append(f"Dropped {_amount(invalid.total(), census)} invalid combination{plural}:")
        lines += _counts({reason: _amount(count, census) for reason, count in invalid.most_common()})
    if filtered := census.filtered:
        lines.append(
            f"Filtered out {_amount(filtered, census)} combination{'s' if filtered > 1 else ''} by `where`."
        )
    if census.duplicates:
        lines.append(f"Merged {counted(census.duplicates, 'repeated case')}.")
    lines += [f"Skipped: {line}" for line in emptied_lines(census)]
    return lines + _coverage(census.coverage, census.estimated)


def emptied_lines(census: Census, most: int | None = None) -> list[str]:
    """Every name stands whole in some line. If that takes more than `most` lines, they are only counted."""
    lines: list[str] = []
    for name in census.emptied:
        if lines and len(lines[-1]) + len(name) < _LONGEST_LINE:
            lines[-1] += f", {name}"
        else:
            lines.append(f"no case is left of {name}")
    if most is not None and len(lines) > most:
        return [f"no case is left of {len(census.emptied):,} grids; `sweep plan` names them"]
    return lines


def _coverage(grids: Sequence[Mapping[str, Any]], estimated: bool) -> list[str]:
    if not any(grid["pairs"]["of"] or grid["pairs"]["without"] for grid in grids):
        return []
    pairs, triples = (_share([grid[name] for grid in grids]) for name in _TUPLES)
    basis = "were found to be valid" if estimated else "are valid"
    lines = [f"Of the values that {basis} together in a grid, it covers pairs: {pairs}, triples: {triples}."]
    if len(grids) > 1:
        rows = [["", g["grid"], f"{g['cases']:,}", *(_share([g[name]]) for name in _TUPLES)] for g in grids]
        lines += format_table([["", "grid", "cases", *_TUPLES], *rows], left=(1,))
    for name in _TUPLES:
        if keys := dict.fromkeys(key for grid in grids for key in grid[name]["without"]):
            lines.append(f"Left to chance in the {name}, for their many values: {', '.join(keys)}.")
    return lines


def _share(counts: Sequence[Mapping[str, Any]]) -> str:
    met, total = (sum(count[word] for count in counts) for word in ("met", "of"))
    # Rounded down, so that 100% means all.
    return f"{met:,} of {total:,} ({100 * met // total}%)" if total else "none"


def _amount(number: int, census: Census) -> str:
    return f"about {number:.2g}" if census.estimated or number >= _LARGEST_IN_FULL else f"{number:,}"


def _counts(counts: Mapping[str, str]) -> list[str]:
    return format_table([("", count, name) for name, count in counts.items()], left=(2,))
