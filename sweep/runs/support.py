"""`--supported`: asking the devices, while a sample is drawn, which cases they take."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

import numpy as np

from sweep.devices.spec import DeviceSpec
from sweep.model.case import Case
from sweep.model.dtypes import DTYPES
from sweep.model.errors import SweepError
from sweep.model.job import Job, NoResult
from sweep.model.notes import UNDECLARED
from sweep.model.verdict import Status
from sweep.runner.orders import TimeLimits
from sweep.runner.process import DeviceProcess

# A refusal comes at once, so a case that takes longer has been accepted.
_SECONDS = 5
_MOST_ELEMENTS = 2**24


@contextmanager
def support_of(specs: Sequence[DeviceSpec]) -> Iterator[Callable[[Case], bool]]:
    """Whether all of them take a case. A device that does not start has no say: the run reports it."""
    with ExitStack() as stack:
        asked = [DeviceProcess(spec, TimeLimits(), os.environ, echo=False) for spec in specs]
        for process in asked:
            with suppress(SweepError):
                stack.enter_context(closing(process)).launch()

        def is_supported(case: Case) -> bool:
            for process in list(asked):
                try:
                    if _declines(process, case):
                        return False
                except SweepError:
                    asked.remove(process)
            return True

        yield is_supported


def _declines(process: DeviceProcess, case: Case) -> bool:
    """Only a call tells, as a kernel may raise NotImplementedError. A crash or an error is no refusal."""
    if case.elements > _MOST_ELEMENTS:
        return False
    operands = {one.role: np.ones(one.shape, DTYPES[one.dtype].carrier) for one in case.operands}
    outcome = process.run(Job(case, operands), _SECONDS)
    return all(
        isinstance(one, NoResult) and one.status is Status.UNSUPPORTED and one.cause != UNDECLARED
        for one in outcome.answers.values()
    )
