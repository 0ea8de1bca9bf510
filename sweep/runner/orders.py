"""What the parent tells a lane: its devices, its time limits and how to judge."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

from sweep.devices.spec import DeviceSpec
from sweep.judge.diff import Tolerance
from sweep.judge.operands import OperandSource, make_job
from sweep.model.case import Case
from sweep.model.job import DeviceInfo
from sweep.runner.kept import KeptOutcomes

_BASE_SECONDS = 30
# Too short a limit would be a false alarm, so this is a third of the slowest real kernel's speed.
_MULTIPLICATIONS_A_SECOND = 5e7
_ELEMENTS_A_SECOND = 1e6
_WARM_UP_SECONDS = 30
_COMPILE_SECONDS_A_CASE = 1
# For a case whose operands are all in the pack already.
_COMPILE_SECONDS_A_SHARER = 0.25
_START_SECONDS = 300
# A worker that takes longer than this to load the user's file and make a first call is not replaced lightly.
SLOW_START_SECONDS = 2
# A lane's orders other than chunks. PROBE starts and describes its devices, and LAUNCH only imports them.
PROBE, LAUNCH = "probe", "launch"


@dataclass(frozen=True)
class TimeLimits:
    timeout: float | None = None  # the user's, for one case

    def for_pack(self, cases: Sequence[Case], warm: bool) -> float:
        """A pack that runs out of time is split. Only a lone case that does so gets the verdict `timeout`."""
        compiling, operands = 0.0, set(cases[0].operand_kinds if len(cases) > 1 else ())
        for case in cases[1:]:
            shares = operands.issuperset(kinds := case.operand_kinds)
            compiling += _COMPILE_SECONDS_A_SHARER if shares else _COMPILE_SECONDS_A_CASE
            operands.update(kinds)
        if self.timeout is not None:
            return self.timeout + compiling
        work = sum(map(seconds_of_work, cases))
        return round(_BASE_SECONDS + work + compiling + (0 if warm else _WARM_UP_SECONDS))

    @property
    def for_start(self) -> float:
        return _START_SECONDS if self.timeout is None else max(60, 10 * self.timeout)


def seconds_of_work(case: Case) -> float:
    # Count as if there were no groups and no stride, because XLA on the CPU computes some gradients so.
    positions = case.batch * max(prod(case.size), prod(case.output_size))
    multiplications = positions * case.in_channels * case.out_channels * prod(case.kernel)
    return multiplications / _MULTIPLICATIONS_A_SECOND + case.elements / _ELEMENTS_A_SECOND


@dataclass(frozen=True)
class LaneSetup:
    """What a lane is told once, when it starts."""

    devices: list[DeviceSpec]
    environment: dict[str, str]
    spot_checks: list[Case] = field(default_factory=list)
    limits: TimeLimits = field(default_factory=TimeLimits)
    tolerance: Tolerance = field(default_factory=Tolerance)
    strict: bool = False
    repeat: int = 1
    fail_fast: bool = False
    # For a look at one case: pass on what the devices print, and put symptoms in the messages.
    verbose: bool = False
    kept: KeptOutcomes | None = None
    source: OperandSource = make_job


@dataclass(frozen=True)
class DeviceStates:
    """What the run as a whole knows of its devices, by label. It goes with every chunk."""

    infos: dict[str, DeviceInfo]
    baseline: str
    lost: dict[str, str] = field(default_factory=dict)
    answered: set[str] = field(default_factory=set)
