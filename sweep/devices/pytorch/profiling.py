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
from torch.autograd import profiler

from sweep.devices.base import PROFILER, Reply, Suspicion
from sweep.model.case import Case
from sweep.model.job import Computed, Job

# CUTLASS calls every kernel `Kernel`, so a template's argument is kept where it is one long name.
_TEMPLATE_ARGUMENTS = re.compile(r"<(?!\w{16,}>\()[^<>]*>")
_LOST = "a kernel that the profiler lost"
_TRIAL_KERNELS = 8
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
        is_a_call = not number or number < _calls_of_a_lone_job(jobs)
        with _recording() if is_a_call else nullcontext(list[Event]()) as events:
            reply = next(replies, None)
        kernels |= kernels_by_range(events)
        if reply is None:
            return
        index, answers = reply
        for name, answer in answers.items():
            if isinstance(answer, Computed) and (ran := kernels.get(_range_name(jobs[index].case, name))):
                answers[name] = replace(answer, kernel=f"{answer.kernel}: {ran}" if answer.kernel else ran)
        yield reply


def _calls_of_a_lone_job(jobs: Mapping[int, Job]) -> int:
    return sum(1 + bool(job.case.tensors[1:]) for job in jobs.values()) if len(jobs) == 1 else 0


def sees_kernels(device: torch.device) -> bool:
    """A session may lose its first kernels, so it gets several."""
    with _recording() as events:
        for _ in range(_TRIAL_KERNELS):
            torch.ones(2, device=device).cpu()
    return any(event.get("cat") == "kernel" for event in events)


@contextmanager
def _recording() -> Iterator[list[Event]]:
    """The events are filled in when the block ends. A profiler that raises costs only those."""
    # Unlike `torch.profiler`, this one does not import Dynamo, which takes seconds.
    profile, events = profiler.profile(use_device="cuda", use_kineto=True), list[Event]()
    with Suspicion(PROFILER), suppress(RuntimeError, AssertionError):
        profile.__enter__()
    try:
        yield events
    finally:
        with Suspicion(PROFILER), suppress(Exception), tempfile.TemporaryDirectory() as folder:
            # Or it would first wait for the GPU, and stay on after an error of the call.
            profile.use_device = None
            profile.__exit__(None, None, None)
            profile.export_chrome_trace(path := f"{folder}/trace.json")
            events += json.loads(Path(path).read_bytes())["traceEvents"]


def kernels_by_range(events: Sequence[Event]) -> dict[str, str]:
    """A kernel runs later than its launch, so it goes by the launch. The ranges must not overlap."""
    by_kind: dict[str, list[Event]] = defaultdict(list)
    for event in events:
        by_kind[event.get("cat", "")].append(event)
    ranges = sorted(by_kind["user_annotation"], key=lambda one: one["ts"])
    ran = {one["args"]["correlation"]: one["name"] for one in by_kind["kernel"]}
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for call in sorted(by_kind["cuda_runtime"] + by_kind["cuda_driver"], key=lambda one: one["ts"]):
        place = bisect_right(ranges, call["ts"], key=lambda one: one["ts"]) - 1
        is_inside = place >= 0 and call["ts"] <= ranges[place]["ts"] + ranges[place]["dur"]
        signature = ran.get(call["args"]["correlation"])
        if is_inside and signature and not any(helper in signature for helper in _HELPERS):
            names[ranges[place]["name"]][kernel_name(signature)] = None
        elif is_inside and not signature and "LaunchKernel" in call["name"]:
            names[ranges[place]["name"]][_LOST] = None
    return {name: "; ".join(some) for name, some in names.items()}


def kernel_name(signature: str) -> str:
    """It drops the type of the result, the parameters and the arguments of templates."""
    if signature.startswith("_Z"):
        return _from_mangled(signature)
    text, count = signature.replace("(anonymous namespace)::", ""), 1
    while count:
        text, count = _TEMPLATE_ARGUMENTS.subn("", text)
    return text.partition("(")[0].strip().rpartition(" ")[2]


def _from_mangled(symbol: str) -> str:
    """CUTLASS's names are too long for the demangler. Each part of a name stands after its length."""
    parts, rest = [], symbol.removeprefix("_Z").removeprefix("N")
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    argument = re.match(r"I(\d+)", rest)
    name = rest[argument.end() :][: int(argument[1])] if argument else ""
    return ("::".join(parts) or symbol) + (f"<{name}>" if name else "")
