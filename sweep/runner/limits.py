"""How long a device may take."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from sweep.model.case import Case

_BASE_SECONDS = 30
# A third of the speed of the slowest real kernel measured: too short a limit would be a false alarm.
_MULTIPLICATIONS_A_SECOND = 5e7
_ELEMENTS_A_SECOND = 1e6
_WARM_UP_SECONDS = 30
_COMPILE_SECONDS_A_CASE = 1
# For a case whose operands are all in the pack already.
_COMPILE_SECONDS_A_SHARER = 0.25
_START_SECONDS = 300


@dataclass(frozen=True)
class TimeLimits:
    timeout: float | None = None  # the user's, for one case

    def for_pack(self, cases: Sequence[Case], warm: bool) -> float:
        """A pack that passes its limit is only split, so just a lone case's limit gives a verdict."""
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
    # As if there were no groups and no stride: XLA on the CPU lowers some gradients to just that.
    positions = case.batch * max(prod(case.size), prod(case.output_size))
    multiplications = positions * case.in_channels * case.out_channels * prod(case.kernel)
    return multiplications / _MULTIPLICATIONS_A_SECOND + case.elements / _ELEMENTS_A_SECOND
