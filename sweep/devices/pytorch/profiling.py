"""The GPU kernels that each call launched, from PyTorch's profiler. Only device processes import this."""

import itertools
import json
import re
import tempfile
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import profiler

from sweep.devices.base import Reply
from sweep.model.case import Case
from sweep.model.job import Computed, Job

# With a template's argument where that is one long name, as CUTLASS calls every kernel `Kernel`.
_NAME = re.compile(r"[\w:]*(<\w{16,}>)?")
# PyTorch's fills and copies around the convolution.
_HELPERS = ("elementwise_kernel", "CatArrayBatchedCopy")

Event = Mapping[str, Any]


def marked(case: Case, tensor: str) -> AbstractContextManager[object]:
    """A profiler's range around the call that computes this tensor."""
    is_on = torch._C._autograd._profiler_enabled()
    return profiler.record_function(_range_name(case, tensor)) if is_on else nullcontext()


def _range_name(case: Case, tensor: str) -> str:
    return f"{case.id} {'forward' if tensor == 'output' else 'backward'}"


def naming_kernels(replies: Iterator[Reply], jobs: Mapping[int, Job]) -> Iterator[Reply]:
    """A pack has run by its first reply. A lone job's backward call runs only after that."""
    kernels: dict[str, str] = {}
    for number in itertools.count():
        with _recording(kernels) if not number or number < _calls_of_a_lone_job(jobs) else nullcontext():
            reply = next(replies, None)
        if reply is None:
            return
        index, answers = reply
        for name, answer in answers.items():
            if isinstance(answer, Computed) and (ran := kernels.get(_range_name(jobs[index].case, name))):
                answers[name] = replace(answer, kernel=f"{answer.kernel}: {ran}" if answer.kernel else ran)
        yield reply


def _calls_of_a_lone_job(jobs: Mapping[int, Job]) -> int:
    return sum(1 + bool(job.case.tensors[1:]) for job in jobs.values()) if len(jobs) == 1 else 0


@contextmanager
def _recording(kernels: dict[str, str]) -> Iterator[None]:
    """A profiler that fails, as it does beside Nsight, costs only the names."""
    profile = profiler.profile(activities=profiler.supported_activities())
    with suppress(RuntimeError, AssertionError):
        profile.start()
    try:
        yield
    finally:
        with suppress(Exception), tempfile.TemporaryDirectory() as folder:
            profile.stop()
            profile.export_chrome_trace(path := f"{folder}/trace.json")
            kernels.update(kernels_by_range(json.loads(Path(path).read_bytes())["traceEvents"]))


def kernels_by_range(events: Sequence[Event]) -> dict[str, str]:
    """A kernel runs later than its launch, so it goes by the launch. The ranges must not overlap."""
    by_kind: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        by_kind[event.get("cat", "")].append(event)
    ranges = sorted(by_kind["user_annotation"], key=lambda one: one["ts"])
    launches = {
        one["args"]["correlation"]: one["ts"] for one in by_kind["cuda_runtime"] + by_kind["cuda_driver"]
    }
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for kernel in sorted(by_kind["kernel"], key=lambda one: one["ts"]):
        launched = launches.get(kernel["args"]["correlation"], -1)
        place = bisect_right(ranges, launched, key=lambda one: one["ts"]) - 1
        is_inside = place >= 0 and launched <= ranges[place]["ts"] + ranges[place]["dur"]
        if is_inside and not any(helper in kernel["name"] for helper in _HELPERS):
            names[ranges[place]["name"]][_without_arguments(kernel["name"])] = None
    return {name: "; ".join(some) for name, some in names.items()}


def _without_arguments(signature: str) -> str:
    return next(_NAME.finditer(signature.removeprefix("void ").replace("(anonymous namespace)::", "")))[0]
