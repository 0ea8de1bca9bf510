"""Which cases of a run get the further calls of model/calls.py, and the job that each of those calls is."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from math import ceil

from sweep.model.calls import CALLS, GUARDED, GUARDED_ALIGNED, TRAINING
from sweep.model.case import Case
from sweep.model.job import DeviceInfo, Job
from sweep.model.twins import REAL

_TRAINED_CASES = 32
# It is prime, so that it does not fall in with a grid's own pattern.
_ONE_GUARDED_IN = 7
_SMALL, _NEVER_ABOVE = 2**16, 2**22


def takes_further_calls(case: Case) -> bool:
    """Operands are doubled for them, which some values do not survive and zeros do not show."""
    source = case.source
    is_special = source.sampled or source.supplied or source.nonfinite or case.fill in ("large", "zeros")
    return bool(case.batch) and not is_special


def job_for(name: str, job: Job) -> Job | None:
    """Returns None where the call makes no sense for the case, or is the plain one."""
    way, case = CALLS[name], job.case
    if way.group == TRAINING and (case.is_quantized or not takes_further_calls(case)):
        return None
    other = replace(case, grads=way.grads or case.grads)
    lacks_the_bias = "bias" in way.grads + way.updates and not case.bias
    is_no_subset = name.startswith("grads=") and not set(other.tensors) < set(case.tensors)
    if lacks_the_bias or is_no_subset or (way.needs_gradients and not case.tensors[1:]):
        return None
    operands = {
        role: 2 * job.operands[role] if role == way.updates else job.operands[role] for role in other.roles
    }
    return replace(job, case=other, operands=operands, rerun_of=job.planned, call=name)


@dataclass
class Slice:
    """The choice for one chunk. It takes the cases in their order, so a chunk may be checked in parts."""

    # By their lines: the cases that get the calls of training, best first, and those that get every call.
    trained: Sequence[str] = ()
    insisted: Collection[str] = ()
    most_elements: int = 0
    has_twins: bool = False
    # By the device's label.
    _passes: Counter[str] = field(default_factory=Counter)
    _stand_ins: dict[str, int] = field(default_factory=dict)
    needs_alignment: set[str] = field(default_factory=set)

    def is_fit(self, case: Case) -> bool:
        is_a_twin = self.has_twins and case.fill == REAL
        return case.elements <= self.most_elements and takes_further_calls(case) and not is_a_twin

    def note_a_refusal(self, label: str) -> None:
        """A kernel that takes few cases would seldom meet a chosen one, so its next one stands in."""
        self._stand_ins.setdefault(label, 1)

    def calls_for(self, case: Case, label: str, info: DeviceInfo) -> list[str]:
        """The case has passed its plain call."""
        groups = set(info.calls) if case.line in self.insisted else set()
        if self.is_fit(case):
            if case.line in self.trained[: 1 if info.compiles_each_call else None]:
                groups |= {TRAINING, GUARDED}
            elif self._stand_ins.get(label):
                groups |= {TRAINING, GUARDED}
                self._stand_ins[label] = 0
            if not self._passes[label] % _ONE_GUARDED_IN:
                groups.add(GUARDED)
            self._passes[label] += 1
        unwanted = GUARDED if label in self.needs_alignment else GUARDED_ALIGNED
        return [
            name for name, way in CALLS.items() if way.group in groups & {*info.calls} and name != unwanted
        ]


class Slicer:
    """It spreads the trained cases evenly over a plan, whose chunks it must be shown in their order."""

    def __init__(self, total: int, smallest: int, insisted: Collection[str], has_twins: bool) -> None:
        self._total, self._insisted, self._has_twins = total, insisted, has_twins
        self._most_elements = min(max(_SMALL, smallest), _NEVER_ABOVE)
        self._seen = self._chosen = 0

    def slice_of(self, cases: Sequence[Case]) -> Slice:
        self._seen += len(cases)
        insisted = {case.line for case in cases if case.line in self._insisted} if self._insisted else ()
        result = Slice((), insisted, self._most_elements, self._has_twins)
        if due := ceil(_TRAINED_CASES * self._seen / self._total) - self._chosen:
            fit = (case for case in cases if result.is_fit(case) and not case.is_quantized)
            best = sorted(fit, key=lambda case: (-len(case.tensors), case.id))
            result.trained = [case.line for case in best[:due]]
            self._chosen += len(result.trained)
        return result
