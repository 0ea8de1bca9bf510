"""How long a device may take."""

from collections.abc import Sequence
from dataclasses import dataclass

from sweep.model.case import Case

_BASE_SECONDS = 30
# Far slower than any real kernel, since a limit that is too short would be a false alarm.
_MULTIPLICATIONS_A_SECOND = 1e7
_ELEMENTS_A_SECOND = 1e6
_WARM_UP_SECONDS = 30
_COMPILE_SECONDS_A_CASE = 1
_START_SECONDS = 300


@dataclass(frozen=True)
class TimeLimits:
    timeout: float | None = None  # the user's, for one case

    def for_pack(self, cases: Sequence[Case], warm: bool) -> float:
        """A pack that passes its limit is only split, so just a lone case's limit gives a verdict."""
        compiling = (len(cases) - 1) * _COMPILE_SECONDS_A_CASE
        if self.timeout is not None:
            return self.timeout + compiling
        work = sum(
            c.multiplications / _MULTIPLICATIONS_A_SECOND + c.elements / _ELEMENTS_A_SECOND for c in cases
        )
        return round(_BASE_SECONDS + work + compiling + (0 if warm else _WARM_UP_SECONDS))

    @property
    def for_start(self) -> float:
        return _START_SECONDS if self.timeout is None else max(60, 10 * self.timeout)
