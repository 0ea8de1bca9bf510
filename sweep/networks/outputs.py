"""Running a model whole on each device, and finding where a device parts from the reference."""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import inf
from typing import Any

import numpy as np

from sweep.devices.spec import DeviceSpec, parse_devices
from sweep.judge.whole import Distance, allowed_error, noise_of
from sweep.model.errors import SweepError
from sweep.model.job import Array, NoResult
from sweep.model.network import OutputDiff
from sweep.model.text import shorten
from sweep.networks.subject import Place, Subject, Tensors, Traced
from sweep.runner.orders import TimeLimits
from sweep.runner.process import DeviceProcess

SECONDS_FOR_A_MODEL = 900
# Libraries approximate their activations, so no smaller share of an output is held against them.
_LEAST_NOISE = 1e-5
_KEPT_TENSORS, _FIRST_LINES = 8, 8


class Failed(SweepError):
    """A worker raised, crashed or hung."""


@contextmanager
def started(spec: DeviceSpec) -> Iterator[DeviceProcess]:
    with closing(DeviceProcess(spec, TimeLimits(), dict(os.environ), echo=False)) as process:
        process.start()
        yield process


def ask(process: DeviceProcess, task: Callable[..., Any], **named: Any) -> Any:
    answer = process.ask(partial(task, **named), SECONDS_FOR_A_MODEL)
    if isinstance(answer, NoResult):
        # A library may wrap the cause in lines that only name its source files.
        raise Failed(shorten(max(answer.message.split("\n")[:_FIRST_LINES], key=len), 160))
    return answer


@dataclass(frozen=True)
class Reference:
    truth: Tensors
    allowed: Mapping[str, Distance]

    def excess(self, results: Tensors) -> float:
        """How many times the allowed error the worst tensor has."""
        return max((self.excess_of(name, results) for name in self.truth), default=0)

    def excess_of(self, name: str, results: Tensors) -> float:
        return (
            Distance.between(results[name], self.truth[name]).over(self.allowed[name])
            if name in results
            else inf
        )


@dataclass
class Outputs:
    """The tracer's process must stay open for as long as this is used."""

    subject: Subject
    traced: Traced
    tracer: DeviceProcess
    diffs: list[OutputDiff] = field(default_factory=list)
    # By the label of each device that ran the model.
    excess: dict[str, float] = field(default_factory=dict)
    _whole: Reference | None = None
    _first: Tensors | None = None

    @property
    def noise(self) -> float:
        return max(noise_of(self.traced.dtypes), _LEAST_NOISE)

    @property
    def is_blind(self) -> bool:
        """Whether correct rounding may change some output beyond recognition."""
        pairs = ((self._whole.allowed[n], one) for n, one in self._whole.truth.items()) if self._whole else ()
        return any(allowed.rms > Distance.of(truth).rms > 0 for allowed, truth in pairs)

    def _reference(self, stop: int | None = None) -> Reference:
        truth = ask(self.tracer, self.subject.reference, stop=stop)
        noisy = ask(self.tracer, self.subject.reference, stop=stop, noise=self.noise)
        self.tracer.stop()  # its memory is needed elsewhere
        allowed = {name: allowed_error(one, self.noise, noisy.get(name, one)) for name, one in truth.items()}
        return Reference(truth, allowed)

    def run_on(self, process: DeviceProcess) -> bool:
        """Returns whether the device takes such a model. Raises Failed if it takes it and cannot run it."""
        if (results := ask(process, self.subject.run)) is None:
            return False
        process.stop()
        whole = self._whole = self._whole or self._reference()
        label = process.spec.label
        self.excess[label] = whole.excess(results)
        diffs = [_diff(label, name, results.get(name), one, self._first) for name, one in whole.truth.items()]
        worst = sorted(diffs, key=lambda one: -(inf if one.relative is None else one.relative))[
            :_KEPT_TENSORS
        ]
        self.diffs += [one for place, one in enumerate(diffs) if one in worst or not place]
        self._first = self._first or results
        return True

    def first_parting(self, spec: DeviceSpec, leeway: float) -> Place | None:
        """The model is cut short, and not opened up, so that the library still fuses what it would."""
        with started(spec) as process:

            def differs(stop: int) -> bool:
                return self._reference(stop).excess(ask(process, self.subject.run, stop=stop)) > leeway

            places = self.traced.places
            number = bisect_left(range(len(places)), True, key=differs)
        return places[number] if number < len(places) else None


def _diff(label: str, name: str, actual: Array | None, truth: Array, first: Tensors | None) -> OutputDiff:
    if actual is None or actual.shape != truth.shape:
        remark = "missing" if actual is None else f"shape {list(actual.shape)}, expected {list(truth.shape)}"
        return OutputDiff(label, name, None, None, remark=remark)
    if (distance := Distance.between(actual, truth)).largest == inf:
        count = np.count_nonzero(~np.isfinite(actual))
        return OutputDiff(
            label, name, None, None, remark=f"{count:,} of {actual.size:,} values are not finite"
        )
    size, from_first = (
        Distance.of(truth).rms,
        Distance.between(actual, first[name]).largest if name in (first or ()) and first else inf,
    )
    are_classes = truth.ndim == 2 and truth.size > 0 and not name.startswith("gradient")
    flips = are_classes and (actual.argmax(1) != truth.argmax(1)).any()
    return OutputDiff(
        label,
        name,
        distance.largest,
        distance.rms / size if size else None,
        from_first if from_first < inf else None,
        "the top class changes" if flips else "",
    )


def tracer_of(subject: Subject) -> DeviceSpec:
    return parse_devices([subject.tracer])[0]
