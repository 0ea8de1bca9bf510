"""What a device file defines, whichever arrays its functions take."""

import ast
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from sweep.devices.libraries import holds_a_gpu_driver
from sweep.devices.user_code import describe, load_module, near_misses
from sweep.model.case import Case
from sweep.model.errors import BadInput, quote, suggest
from sweep.model.job import Answer, DeviceInfo, NoResult, undeclared
from sweep.model.keys import FEATURES, RANKS
from sweep.model.verdict import Status

FUNCTIONS = (*RANKS, "convolution", "convolution_backward")
CONSTANTS = (
    "ARRAYS",
    "CASE_FEATURES",
    "DEVICE",
    "FORWARD_ONLY",
    "LAYOUT",
    "MAX_PROCESSES",
    "UNSUPPORTED",
    "WEIGHT_LAYOUT",
)
NUMPY = "numpy"
_FEATURES = sorted(FEATURES - {"sampled"})


def takes_numpy(path: Path) -> bool:
    """It reads the file's text, since the answer decides what the worker imports."""
    with suppress(OSError, SyntaxError, ValueError):
        for one in ast.parse(path.read_bytes()).body:
            if isinstance(one, ast.Assign | ast.AnnAssign) and ast.unparse(one).startswith(
                ("ARRAYS =", "ARRAYS:")
            ):
                return isinstance(one.value, ast.Constant) and one.value.value == NUMPY
    return False


def with_every_op(kernel: Any, pad: Any) -> Any:
    """A file that has only `convolution`, with the signature of aten's, gets the six ops from it.

    `pad(x, widths)` adds so many zeros at the end of each axis of space, for `padding="same"`.
    """

    def regular(x: Any, w: Any, b: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Any:
        if isinstance(padding, str):
            reach = [d * (k - 1) * (padding == "same") for d, k in zip(dilation, w.shape[2:], strict=True)]
            x, padding = pad(x, [n % 2 for n in reach]), [n // 2 for n in reach]
        return kernel.convolution(
            x, w, b, [*stride], [*padding], [*dilation], False, [0] * len(stride), groups
        )

    def transposed(
        x: Any, w: Any, b: Any, stride: Any, padding: Any, output_padding: Any, groups: int, dilation: Any
    ) -> Any:
        return kernel.convolution(
            x, w, b, [*stride], [*padding], [*dilation], True, [*output_padding], groups
        )

    ops = {
        f"conv{way}{rank}d": transposed if way else regular
        for way in ("", "_transpose")
        for rank in (1, 2, 3)
    }
    if hasattr(kernel, "convolution") and not any(hasattr(kernel, op) for op in ops):
        vars(kernel).update(ops)
    return kernel


class KernelFile:
    def __init__(self, path: str, arrays: str, pad: Any) -> None:
        before = _not_for_a_fork()
        module, self._files, self._libraries = load_module(Path(path))
        self.can_be_forked = (
            sys.platform == "linux" and _not_for_a_fork() <= before and not holds_a_gpu_driver()
        )
        if (written := getattr(module, "ARRAYS", arrays)) != arrays and isinstance(written, str):
            raise BadInput(
                f'ARRAYS = {quote(written)}: write ARRAYS = "numpy" or "torch" on a line of its own'
            )
        self.module = with_every_op(module, pad)
        defined = [name for name in (*FUNCTIONS, "supports") if hasattr(module, name)]
        for name in defined:
            if not callable(getattr(module, name)):
                raise BadInput(f"{name} is {quote(getattr(module, name))}; make it a function")
        misnamed = dict(near_misses(module, (*RANKS, "convolution_backward", "supports")))
        self._remarks = tuple(
            f"{own} is never called; did you mean {' or '.join(misnamed[own])}?" for own in misnamed
        )
        self.meant_for = {name: own for own, names in misnamed.items() for name in names}
        if not set(defined) & set(FUNCTIONS):
            cure = " ".join(self._remarks) or f"define one of {', '.join(FUNCTIONS)}"
            raise BadInput(f"the file defines nothing to check; {cure}")
        self._limit = limit = getattr(module, "MAX_PROCESSES", None)
        if limit is not None and (type(limit) is not int or limit < 1):
            raise BadInput(f"MAX_PROCESSES = {quote(limit)}: use a whole number from 1 up")
        self.forward_only = getattr(module, "FORWARD_ONLY", False)
        if type(self.forward_only) is not bool or (self.forward_only and "convolution_backward" in defined):
            cure = "use True for a kernel that has no convolution_backward, or else False"
            raise BadInput(f"FORWARD_ONLY = {quote(self.forward_only)}: {cure}")
        self.features, self.refusals = _features_of(module), _refusals_of(module)

    def described(self, info: DeviceInfo) -> DeviceInfo:
        if self._limit:
            info = replace(
                info, max_processes=min(self._limit, info.max_processes or self._limit), is_per_gpu=False
            )
        return replace(
            info, files=self._files, libraries=self._libraries, remarks=info.remarks + self._remarks
        )

    def declines(self, case: Case) -> str | None:
        verdict = self.module.supports(case) if hasattr(self.module, "supports") else True
        if verdict is None:
            raise TypeError("supports(case) returned None; return True, False or the reason as text")
        return (verdict or "supports(case) declines it") if isinstance(verdict, str) or not verdict else None

    def missing(self, name: str) -> NoResult:
        if own := self.meant_for.get(name):
            return undeclared(f"{own} is never called", f"call it {name}, or start its name with _")
        return NoResult(Status.UNSUPPORTED, f"the file defines no {name}")

    def within_its_limits(
        self, case: Case, stages: Iterator[Mapping[str, Answer]]
    ) -> Iterator[dict[str, Answer]]:
        """An exception that the file names in UNSUPPORTED declines the tensors that are still to come."""
        left = dict.fromkeys(case.tensors)
        try:
            for answers in stages:
                left = dict.fromkeys(name for name in left if name not in answers)
                yield dict(answers)
        except self.refusals as error:
            yield dict.fromkeys(left, NoResult(Status.UNSUPPORTED, describe(error).partition("\n")[0]))


def _not_for_a_fork() -> set[str]:
    """This process's threads, children and open files. A fork lacks the first two, and shares the last."""
    own = Path("/proc/self")
    children = (one for path in own.glob(f"task/{os.getpid()}/children") for one in path.read_text().split())
    return {*map(str, own.glob("task/*")), *map(str, own.glob("fd/*")), *children}


def _features_of(module: Any) -> frozenset[str]:
    written = getattr(module, "CASE_FEATURES", ())
    names = [written] if isinstance(written, str) else written
    if not isinstance(names, list | tuple | set | frozenset):
        raise BadInput(f'CASE_FEATURES = {quote(written)}: use a list such as ["fused", "quantized"]')
    for name in names:
        if name not in _FEATURES:
            raise BadInput(
                f"CASE_FEATURES: {quote(name)} is no feature of a file; {suggest(name, _FEATURES)}"
            )
    return frozenset(names)


def _refusals_of(module: Any) -> tuple[type[Exception], ...]:
    written = getattr(module, "UNSUPPORTED", ())
    kinds = tuple(written) if isinstance(written, list | tuple) else (written,)
    if Exception in kinds:
        raise BadInput("UNSUPPORTED = Exception would excuse every error; name the narrower ones")
    # An older file may use the name for something else.
    return tuple(kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Exception))
