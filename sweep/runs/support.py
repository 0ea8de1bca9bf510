"""`--supported`: asking the devices, while a sample is drawn, which cases they take."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from tqdm import tqdm

from sweep.devices.spec import DeviceSpec
from sweep.judge.operands import make_job
from sweep.known.matching import Matcher
from sweep.model.case import Case
from sweep.model.errors import SweepError
from sweep.model.job import NoResult
from sweep.model.known_rule import KnownRule
from sweep.model.notes import UNDECLARED
from sweep.model.verdict import Status
from sweep.runner.kept import KeptOutcomes
from sweep.runner.orders import TimeLimits
from sweep.runner.outcome import Outcome
from sweep.runner.process import DeviceProcess

# A refusal comes at once, so a case that takes longer has been accepted.
_SECONDS = 10
_MOST_ELEMENTS = 2**24
_SECONDS_OF_SILENCE = 2


@contextmanager
def support_of(
    specs: Sequence[DeviceSpec],
    kept: KeptOutcomes | None = None,
    rules: Sequence[KnownRule] = (),
    progress: bool = True,
) -> Iterator[Callable[[Case], bool]]:
    """Whether all of them take a case. A device that does not start has no say: the run reports it."""
    with ExitStack() as stack:
        asked = {spec.label: _Asked(spec, rules) for spec in specs}
        for one in asked.values():
            with suppress(SweepError):
                stack.enter_context(closing(one.process)).launch()
        form = "--supported: {n_fmt} cases found in {elapsed}{postfix}"
        bar = stack.enter_context(
            tqdm(bar_format=form, disable=not progress, delay=_SECONDS_OF_SILENCE, mininterval=1, miniters=0)
        )

        def is_supported(case: Case) -> bool:
            outcomes = {}
            for label, one in list(asked.items()) if case.elements <= _MOST_ELEMENTS else ():
                try:
                    outcomes[label] = one.run(case)
                except SweepError:
                    del asked[label]
                if _is_a_refusal(outcomes.get(label)):
                    bar.update(0)
                    return False
            for label, outcome in outcomes.items():
                if kept and outcome and not outcome.fault:
                    kept.add(label, case, outcome)
            bar.update()
            return True

        yield is_supported


class _Asked:
    def __init__(self, spec: DeviceSpec, rules: Sequence[KnownRule]) -> None:
        self.process = DeviceProcess(spec, TimeLimits(), os.environ, echo=False)
        self._rules = [rule for rule in rules if rule.alone]
        self._harmful: Matcher | None = None

    def run(self, case: Case) -> Outcome | None:
        """Only a call tells, as a kernel may raise NotImplementedError."""
        spec = self.process.spec
        self._harmful = self._harmful or Matcher(self._rules, [spec], {spec.label: self.process.start()})
        outcome = self.process.run(make_job(case), _SECONDS)
        if self._harmful.expectations([case]) and not _is_a_refusal(outcome):
            self.process.stop()  # a known bug may have corrupted it
            return None
        return outcome


def _is_a_refusal(outcome: Outcome | None) -> bool:
    """A crash or an error is none."""
    return outcome is not None and all(
        isinstance(one, NoResult) and one.status is Status.UNSUPPORTED and one.cause != UNDECLARED
        for one in outcome.answers.values()
    )
