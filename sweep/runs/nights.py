"""The two ends of a night: the cases beyond the fixed ones, and what is kept for the next."""

from contextlib import ExitStack
from pathlib import Path

from sweep.cases.loading import make_plan
from sweep.model.errors import BadInput, located, quote
from sweep.model.line import parse_line
from sweep.model.text import counted
from sweep.store.comparison import compare
from sweep.store.failures import NightState, failures_in, joined, lines_of, unchecked
from sweep.store.folder import RunFolder
from sweep.store.results import open_results
from sweep.store.writer import disk_errors, locked


def extra_lines(config: str, state: NightState, sample: int, seed: int) -> list[str]:
    carried = lines_of(state.read_carried())
    for line in carried:
        with located(f"{state.path}: the carried case {quote(line)}"):
            parse_line(line)
    options = {"sample": sample, "sample_seed": seed, "shard": "1/1"}
    new = [case.line for case in make_plan(config, options)[2]] if sample else []
    return [f"# new tonight, by seed {seed}", *new, "# carried forward", *carried]


def keep_night(run: Path, state: NightState, accept: bool) -> tuple[list[str], bool]:
    """What it did, and whether the run is only a part of a night."""
    with ExitStack() as stack:
        tonight = stack.enter_context(open_results(run))
        if not tonight.folder:
            raise BadInput(f"{run} does not tell whether its run is complete; name the run's folder")
        stack.enter_context(locked(RunFolder(state.path)))
        good = stack.enter_context(open_results(state.good.path)) if state.good.path.exists() else None
        before = state.read_carried()
        comparison = compare(good, tonight, before)
        objections = tonight.problems if accept else comparison.problems or comparison.regressions
        is_a_part = bool(tonight.gaps or (objections and objections == comparison.narrowings))
        declined, absent = unchecked(before, tonight.tables)
        # Accepting a night retires the devices and the cases that it lacks.
        absent = {} if accept and not objections else absent
        carried = joined(failures_in(tonight.tables), declined, absent)
        with disk_errors(state.path):
            state.write_carried(carried)
            if not objections:
                state.keep_as_good(tonight.folder)
    refusal = f"{'INCOMPLETE: ' * is_a_part}{run} is not kept as good: {'; '.join(objections)}"
    fixed = len({*lines_of(before)} - {*lines_of(carried)})
    return [
        refusal if objections else f"{run} is now the last good night.",
        f"Carried forward: {counted(len(lines_of(carried)), 'failing case')}."
        + f" No longer carried: {fixed:,}." * bool(fixed),
        *(
            f"No longer checked on {label}, so not fixed: {counted(len(cases), 'case')}, "
            f"such as `{min(cases, key=len)}`"
            for label, cases in joined(declined, absent).items()
        ),
    ], is_a_part
