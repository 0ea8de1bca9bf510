"""The two ends of a night: the cases beyond the fixed ones, and what is kept for the next."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from sweep.api.planning import make_plan
from sweep.model.errors import BadInput, located, quote
from sweep.model.line import parse_line
from sweep.model.text import counted
from sweep.store.comparison import compare
from sweep.store.folder import RunFolder
from sweep.store.nights import NightState, carry_forward
from sweep.store.results import open_results
from sweep.store.writer import disk_errors, locked


def extra_lines(config: str, state: NightState, sample: int, seed: int) -> list[str]:
    carried = list(dict.fromkeys(line for lines in state.read_carried().values() for line in lines))
    for line in carried:
        with located(f"{state.path}: the carried case {quote(line)}"):
            parse_line(line)
    options = {"sample": sample, "sample_seed": seed, "shard": "1/1"}
    new = [case.line for case in make_plan(config, options)[2]] if sample else []
    return [f"# new tonight, by seed {seed}", *new, "# carried forward", *carried]


def keep_night(run: Path, state: NightState, accept: bool) -> Iterator[str]:
    """Yields what it did."""
    with ExitStack() as stack:
        tonight = stack.enter_context(open_results(run))
        if not tonight.folder:
            raise BadInput(f"{run} does not tell whether its run is complete; name the run's folder")
        stack.enter_context(locked(RunFolder(state.path)))
        good = stack.enter_context(open_results(state.good.path)) if state.good.path.exists() else None
        comparison = compare(good, tonight)
        is_good = not comparison.problems and (accept or not comparison.regressions)
        before = state.read_carried()
        carried = carry_forward(before, tonight)
        if accept and is_good:
            carried = {label: lines for label, lines in carried.items() if label in tonight.labels}
        with disk_errors(state.path):
            state.write_carried(carried)
            if is_good:
                state.keep_as_good(tonight.folder)
    if is_good:
        yield f"{run} is now the last good night."
    else:
        yield f"{run} is not kept as good: {'; '.join(comparison.problems or comparison.regressions)}"
    earlier, later = ({line for lines in one.values() for line in lines} for one in (before, carried))
    dropped = f" No longer carried: {len(earlier - later):,}." if earlier - later else ""
    yield f"Carried forward: {counted(len(later), 'failing case')}.{dropped}"
