"""The reference's side of a check: its inputs, its cuts and its results. Only workers import this."""

import copy
import io
from contextlib import suppress
from dataclasses import replace
from functools import cache
from math import prod
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from sweep.cases.importers.live_model import capturing
from sweep.cases.scaling import activations
from sweep.devices.user_code import describe
from sweep.judge.whole import Distance, allowed_error, noise_of
from sweep.model.case import Case
from sweep.model.dtypes import FLOAT_DTYPES
from sweep.model.errors import BadInput
from sweep.model.kinds import Shape
from sweep.model.line import parse_line
from sweep.model.text import one_line
from sweep.networks.torch_results import as_arrays, converted, with_noise
from sweep.solutions.calls import called, gradients
from sweep.solutions.messages import Problem, Setting, Truth, weights_of
from sweep.solutions.sources import Pair
from sweep.solutions.variations import VALUES, Variation


@cache
def _given(pair: Pair) -> tuple[Shape, torch.dtype]:
    """Of the first input. On the meta device it takes no memory."""
    try:
        with torch.device("meta"):
            inputs = pair.inputs(0)
    except BadInput:
        inputs = pair.inputs(0)
    first = next((one for one in inputs if torch.is_tensor(one)), None)
    if first is None or not first.ndim:
        raise BadInput(f"{pair.problem}: its inputs hold no tensor with a batch; give one")
    return tuple(first.shape), first.dtype


def _following(shape: Shape, given: Shape, wanted: Shape) -> Shape:
    if len(shape) != len(given):
        return (wanted[0], *shape[1:]) if shape[:1] == given[:1] and len(shape) > 1 else shape
    return tuple(new if n == old else n for n, old, new in zip(shape, given, wanted, strict=True))


def _inputs(pair: Pair, shape: Shape, seed: int) -> list[Any]:
    """The problem's own, cut or repeated to this shape."""
    given = _given(pair)[0]

    class DrawingNoMore(TorchFunctionMode):
        def __torch_function__(
            self, function: Any, types: Any, arguments: Any = (), named: Any = None
        ) -> Any:
            if function in (torch.rand, torch.randn) and given in (arguments, *arguments[:1]):
                arguments = shape
            return function(*arguments, **named or {})

    def resized(one: Any) -> Any:
        if not torch.is_tensor(one) or tuple(one.shape) == shape:
            return one
        for axis, length in enumerate(_following(tuple(one.shape), given, shape)):
            if length != one.shape[axis]:
                one = one.index_select(axis, torch.arange(length, device=one.device) % one.shape[axis])
        return one

    with DrawingNoMore():
        return list(map(resized, pair.inputs(seed)))


def _first_convolution(module: Any, inputs: list[Any]) -> Case | None:
    with capturing(None) as lines, torch.no_grad():
        module(*inputs)
    return parse_line(lines[0]) if lines else None


def study(pair: Pair, limits: list[int], _: object) -> Problem:
    """Cuts the given shape to each of these numbers of elements."""
    (given, dtype), module = _given(pair), pair.reference(0)
    on_meta = copy.deepcopy(module).to("meta")

    def convolution(shape: Shape, may_fail: bool = True) -> Case | None:
        if not runs_on_meta:
            with suppress(*[Exception] * may_fail):
                return _first_convolution(module, converted(_inputs(pair, shape, 0)))
        with suppress(Exception), torch.device("meta"):
            return _first_convolution(on_meta, converted(_inputs(pair, shape, 0), "meta"))
        return None

    runs_on_meta = True
    runs_on_meta = bool(convolution(given))
    try:
        if not (first := convolution(given, may_fail=False)):
            raise BadInput(f"{pair.problem}: it runs no convolution, and sweep checks only modules that do")
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(
            f"{pair.problem}: on its own inputs it raises {one_line(describe(error))}; mend it"
        ) from None
    shapes, shape = [], given
    for limit in limits:
        while max(activations(first), prod(shape)) > limit:
            cuts = ((one, case) for one in _halved(shape) if (case := convolution(one)))
            if not (cut := next(cuts, None)):
                break
            shape, first = cut
        shapes.append(shape)
    name = str(dtype).removeprefix("torch.")
    return Problem(given, shapes, name if name in FLOAT_DTYPES else "float32", _draws(pair, module, shape))


def _halved(shape: Shape) -> list[Shape]:
    """The batch goes down to two first, then the longest axis, and the channels never."""
    axes = sorted(range(2, len(shape)), key=lambda axis: (-shape[axis], axis))
    axes = [0, *axes] if shape[0] > 2 else [*axes, 0]
    return [(*shape[:axis], -(-shape[axis] // 2), *shape[axis + 1 :]) for axis in axes if shape[axis] > 1]


def _draws(pair: Pair, module: Any, shape: Shape) -> bool:
    inputs = converted(_inputs(pair, shape, 0))

    def does(module: Any) -> bool:
        before = torch.get_rng_state()
        called(module, converted(inputs), "")
        return not torch.equal(before, torch.get_rng_state())

    if (draws := does(module)) and does(module.eval()):
        raise BadInput(
            f"{pair.problem}: it draws random numbers even after eval(); make them one of its inputs"
        )
    return draws


def truth_of(pair: Pair, setting: Setting, variation: Variation, draws: int, _: object) -> Truth | None:
    """None if the reference does not take the variation, or overflows on it."""
    dtype, random = getattr(torch, setting.dtype), torch.Generator().manual_seed(variation.seed)

    def varied(one: Any) -> Any:
        if not (torch.is_tensor(one) and one.is_floating_point()):
            return one
        normal, lots = (draw(one.shape, generator=random) for draw in (torch.randn, torch.rand))
        size = one.double().square().mean().sqrt().item() or 1
        return torch.empty_like(one, dtype=dtype).copy_(VALUES[variation.values](one, size * normal, lots))

    def results(module: Any, inputs: list[Any]) -> dict[str, torch.Tensor]:
        found = called(module, converted(inputs), variation.call)
        with suppress(RuntimeError):
            found |= gradients(module, inputs) if variation.with_gradients else {}
        return found

    def in_float64(noise: float = 0, seed: int = 0) -> Any:
        wide, given = copy.deepcopy(module).double(), converted(inputs, dtype=torch.float64)
        with with_noise(wide, given, noise, seed):
            return as_arrays(results(wide, given))

    inputs = list(map(varied, converted(_inputs(pair, variation.shape, variation.seed))))
    module, noise = setting.prepared(pair.reference(variation.seed)), noise_of([setting.dtype])
    try:
        case, own = (
            _first_convolution(copy.deepcopy(module), after := converted(inputs)),
            results(copy.deepcopy(module), inputs),
        )
    except Exception:
        return None
    try:
        truth = in_float64()
    except Exception as error:
        cure = "let its constants follow the input's dtype"
        raise BadInput(
            f"{pair.problem}: it does not run in float64 ({one_line(describe(error))}); {cure}"
        ) from None
    if not case or not all(one.isfinite().all() for name, one in own.items() if name.startswith("output")):
        return None
    narrow, allowed = as_arrays(own), dict.fromkeys(truth, Distance())
    # Of two draws with opposite signs, one crosses any kink that rounding could.
    for draw in range(draws):
        noisy = in_float64(noise * (-1) ** draw, draw // 2)
        allowed = {n: allowed[n] | allowed_error(one, noise, noisy[n], narrow[n]) for n, one in truth.items()}
    torch.save(inputs, buffer := io.BytesIO())
    dtypes = {name: str(one.dtype).removeprefix("torch.") for name, one in own.items()}
    changes = any(
        torch.is_tensor(one) and not torch.equal(one, new) for one, new in zip(inputs, after, strict=True)
    )
    case = replace(case, dtype=setting.dtype)
    return Truth(case, buffer.getvalue(), truth, dtypes, allowed, weights_of(module), changes)
