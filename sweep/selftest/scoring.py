"""Running a plan on each planted fault, and then the controls, with the lanes and judge of a real run."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace

from sweep.cases.plan import Plan
from sweep.devices.spec import DeviceSpec, parse_devices
from sweep.model.errors import IncompleteRun, SweepError
from sweep.model.job import DeviceInfo
from sweep.model.keys import OPERAND_FEATURES
from sweep.model.text import counted, format_table
from sweep.model.verdict import Status, Verdict
from sweep.runner.chunks import Chunk, Chunker
from sweep.runner.local import LocalSite
from sweep.runner.orders import DeviceStates, LaneSetup
from sweep.runner.pool import Pool
from sweep.runner.site import Demand
from sweep.runs.execution import slicer_for
from sweep.selftest.device import NO_FAULT
from sweep.selftest.false_alarms import ControlResult, control_lines, try_controls
from sweep.selftest.faults import CATALOGUE


@dataclass
class Catch:
    name: str
    kind: str
    description: str
    # The tensor and the cases that the fault touches.
    needs: str
    # How many of the config's cases it was tried on.
    tried: int = 0
    # The first case that fails the run, with its status; and the first that would with --strict.
    caught_by: tuple[str, str] | None = None
    strict_by: tuple[str, str] | None = None


@dataclass(frozen=True)
class Score:
    catches: list[Catch]
    controls: list[ControlResult]
    has_own_tolerance: bool

    @property
    def failed(self) -> bool:
        """A user's tolerance may be meant to rule out Winograd, so what it fails is only listed."""
        cries_wolf = any(one.false_alarms for one in self.controls) and not self.has_own_tolerance
        return cries_wolf or not all(one.caught_by for one in self.catches)


def correct_device() -> DeviceSpec:
    return parse_devices([f"planted:{NO_FAULT}"])[0]


def run_selftest(plan: Plan, setup: LaneSetup, jobs: int | None, advance: Callable[[int], None]) -> Score:
    """`advance` is told of each stretch of the plan that is done."""
    (spec,) = setup.devices
    with Pool(LocalSite(setup, Demand(jobs, plan.census.largest_elements))) as pool:
        info = pool.probe()[spec.label]
        if isinstance(info, SweepError):
            raise IncompleteRun(f"the planted faults cannot run: {info}")
        catches = _try_faults(pool, spec, info, plan, advance)
        return Score(catches, try_controls(pool, spec, info), setup.tolerance.decides)


def _try_faults(
    pool: Pool, spec: DeviceSpec, info: DeviceInfo, plan: Plan, advance: Callable[[int], None]
) -> list[Catch]:
    # A few cases that only misalign their operands do not make a config of fused ops one of plain ones.
    kinds = {kind for case in plan for kind in case.features or [""]} - OPERAND_FEATURES or {""}
    faults = {name: one for name, one in CATALOGUE.items() if one.feature in kinds}
    catches = {
        name: Catch(name, f.kind, f.description, f"{f.tensor} where {f.where}") for name, f in faults.items()
    }
    sent: list[str] = []

    def chunks() -> Iterator[Chunk]:
        # Each chunk gets a fresh worker, so a stale cache is caught only if any real run would catch it.
        slicer = slicer_for(plan)
        for chunk in Chunker(plan.census.cases, [spec]).chunks(plan, range(plan.census.cases)):
            keyed = [(case, case.flat()) for case in chunk.cases]
            work = {NO_FAULT: chunk.cases}
            for name, fault in faults.items():
                if not catches[name].caught_by:
                    work[name] = [case for case, keys in keyed if fault.strikes(case, keys)]
            further = slicer.slice_of(chunk.cases)
            for name, cases in work.items():
                if cases:
                    sent.append(name)
                    one = Chunk(len(sent) - 1, cases, stand_in=replace(spec, target=f"planted:{name}"))
                    # Which cases get the further calls depends on all those of the chunk.
                    is_whole = name == NO_FAULT or faults[name].needs_further_calls
                    yield replace(one, cases=chunk.cases, further=deepcopy(further)) if is_whole else one

    # Lanes finish out of order, and the first case in the plan is to be named.
    firsts: dict[tuple[str, str], int] = {}
    for result in pool.run(chunks(), DeviceStates({spec.label: info}, spec.label)):
        if result.lost:
            raise IncompleteRun(f"the planted faults stopped running: {result.lost[spec.label]}")
        if (name := sent[result.index]) == NO_FAULT:
            _check_no_alarm(result.rows)
            advance(result.cases)
            continue
        catches[name].tried += sum(
            faults[name].strikes(case, case.flat()) for case in {row.case for row in result.rows}
        )
        failed = [row for row in result.rows if row.failed]
        imprecise = [row for row in result.rows if row.status is Status.IMPRECISE]
        for field, rows in (("caught_by", failed), ("strict_by", imprecise)):
            if rows and result.index < firsts.get((name, field), len(sent)):
                firsts[name, field] = result.index
                setattr(catches[name], field, (rows[0].case.line, rows[0].status.value))
    return list(catches.values())


def _check_no_alarm(rows: list[Verdict]) -> None:
    for row in rows:
        if row.failed:
            raise IncompleteRun(
                f"a correct kernel fails `{row.case}` ({row.tensor} {row.status}: {row.message}), so a red "
                "run would prove nothing; loosen the tolerance or the time limit"
            )


def selftest_lines(heading: str, score: Score) -> list[str]:
    catches = score.catches
    caught = [one for one in catches if one.caught_by]
    strict = [one for one in catches if one.strict_by and not one.caught_by]
    missed = [one for one in catches if not one.strict_by and not one.caught_by]
    lines = [heading, _verdict(score)]
    if caught:
        rows = [("", one.kind, one.name, *one.caught_by[::-1]) for one in caught if one.caught_by]
        lines += ["", "Caught, with the first case that fails:", *format_table(rows, left=range(5))]
    if strict:
        lines += ["", "Caught only with --strict:"]
        for one in strict:
            lines.append(f"  {one.name}: {one.description}")
    if missed:
        lines += ["", "Missed:"]
        for one in missed:
            tried = f"The data of {counted(one.tried, 'case')} hides it" if one.tried else "No case has it"
            lines += [f"  {one.name}: {one.description}", f"    {tried}: {one.needs}"]
    if untried := [one for name, one in CATALOGUE.items() if all(name != tried.name for tried in catches)]:
        kinds = ", ".join(dict.fromkeys(one.feature or "plain" for one in untried))
        config = "deployed" if all(one.feature for one in untried) else "nightly"
        lines += [
            "",
            f"Not tried: {counted(len(untried), 'fault')} whose cases the config lacks ({kinds}).",
        ]
        lines.append(f"To try them: sweep selftest {config}")
    return [*lines, "", *control_lines(score.controls)]


def _verdict(score: Score) -> str:
    catches = score.catches
    text = f"caught {sum(bool(one.caught_by) for one in catches)} of {counted(len(catches), 'fault')}"
    alarms = sum(bool(one.false_alarms) for one in score.controls)
    who = "your tolerance fails" if score.has_own_tolerance else "wrongly failed"
    text += f"; {who} {alarms} of {counted(len(score.controls), 'correct kernel')}"
    return f"{'FAILED' if score.failed else 'PASSED'}: {text}"
