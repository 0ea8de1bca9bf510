"""Random cases from the whole case language, and changes to them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sweep.cases import neighbours
from sweep.cases.stable_random import StableRandom
from sweep.model.case import Case
from sweep.model.dtypes import FLOAT_DTYPES, QUANTIZED_DTYPES
from sweep.model.keys import AXIS_KEYS, KEYS, RANKS, Key
from sweep.model.line import why_invalid

_OPS = (*RANKS, *["conv2d"] * 3, *["conv_transpose2d"] * 2)
_DTYPES = (*FLOAT_DTYPES, *QUANTIZED_DTYPES, "float32", "float32", "bfloat16", "uint8")
# Integers give an exact verdict in one call. A sampled case takes minutes.
_FILLS = (
    *["integers"] * 8,
    *["model_exact"] * 2,
    "model",
    "normal",
    "uniform",
    "nonfinite",
    "large",
    "zeros",
)
_CHANNELS = ("in_channels", "out_channels")
# Kernels are seldom written for these, and a case that has only such numbers runs in no time.
_TINY = 3
_DRAWN_APART = ("op", "dtype", "fill", "seed", "zero_point", "scales", *_CHANNELS)
_OTHER_KEYS = [key for key in KEYS.values() if key.name not in _DRAWN_APART]


def fresh_case(rng: StableRandom, op: str = "") -> Case:
    while True:
        if case := _valid(_keys_at_random(rng, op or rng.pick(_OPS))):
            return case


def _keys_at_random(rng: StableRandom, op: str) -> dict[str, Any]:
    """Each case has its own odds, so that some change two keys and some change all."""
    odds, tiny_odds = rng.pick((0.25, 0.45, 0.7)), rng.pick((0.1, 0.5, 0.9))

    def number(key: Key) -> int:
        if key.name == "batch" and rng.chance(0.02):
            return 0
        if rng.chance(tiny_odds):
            return min(key.kind.usual) + rng.below(_TINY)  # type: ignore[no-any-return]
        return int(rng.pick(key.kind.usual))

    def value(key: Key) -> Any:
        if key.name not in AXIS_KEYS:
            return number(key) if key.kind.column_type is int else rng.pick(key.kind.usual or key.kind.words)
        if key.kind.words and rng.chance(0.1):
            return rng.pick(key.kind.words)
        axes = [number(key)] * RANKS[op] if rng.chance(0.4) else [number(key) for _ in range(RANKS[op])]
        crops = getattr(key.kind, "may_be_negative", False) and rng.chance(0.1)
        return tuple(-rng.below(_TINY) if crops and rng.chance(0.5) else n for n in axes)

    keys: dict[str, Any] = {"op": op, "dtype": rng.pick(_DTYPES), "fill": rng.pick(_FILLS)}
    for key in _OTHER_KEYS:
        # A fused op costs the case its gradients, and a layout matters to few devices.
        is_rare = key.feature or key.name == "grads" or key.name.endswith("_layout")
        if key.is_required or rng.chance(odds / 2 if is_rare else odds + 0.15):
            keys[key.name] = value(key)
    for name in _CHANNELS:
        keys[name] = keys.get("groups", 1) * (1 if rng.chance(0.25) else number(KEYS[name]))
    if "transpose" not in op:
        keys.pop("output_padding", None)
    if limits := QUANTIZED_DTYPES.get(keys["dtype"]):
        keys["zero_point"] = rng.pick((0, 3, limits[0], (limits[0] + limits[1] + 1) // 2))
        keys["scales"] = rng.pick(KEYS["scales"].kind.words)
        keys["grads"] = "all"
    return keys


def _valid(keys: dict[str, Any]) -> Case | None:
    """An input that is too small grows until just one window fits, which is an edge of its own."""
    case = Case.of(**keys)
    if isinstance(case.padding, str) and case.padding_after:
        case = replace(case, padding_after=None)
    return neighbours.repaired(case, "kernel", case.kernel) if why_invalid(case) else case


def changed_case(case: Case, rng: StableRandom) -> Case | None:
    """One to three keys change. One that is taken from a fresh case may bring a new feature."""
    changed: Case | None = case
    for _ in range(1 + rng.below(3)):
        if changed and rng.chance(0.3):
            donor = fresh_case(rng, case.op)
            name = rng.pick(
                [name for name in KEYS if getattr(donor, name) != getattr(changed, name)] or ["op"]
            )
            changed = neighbours.repaired(changed, name, getattr(donor, name))
        elif changed:
            changed = neighbours.at_random(changed, rng) or changed
    return changed


def traits_of(case: Case) -> Iterator[str]:
    """What a kernel has a branch for, or forgets to have one for."""
    wide, narrow = case.sides
    inputs, outputs = case.in_channels // case.groups, case.out_channels // case.groups
    axes = zip(
        "dhw"[-case.rank :], wide, narrow, case.reach, case.stride, case.dilation, case.pads, strict=True
    )
    for axis, length, windows, reach, stride, dilation, pads in axes:
        marks = {
            "one element": length == 1,
            "one window": windows == 1,
            "a kernel past the input": reach > length,
            "a window in the padding": max(pads) >= reach,
            "a stride past the kernel": stride > reach,
            "a stride past the input": stride > length,
            "a dilation past the input": dilation > length,
            "a strided dilation": stride > 1 < dilation,
            "unequal padding": pads[0] != pads[1],
        }
        yield from (f"{name} along {axis}" for name, holds in marks.items() if holds)
    marks = {
        "an empty batch": not case.batch,
        "a batch": case.batch > 1,
        "one input a group": inputs == 1,
        "one output a group": outputs == 1,
        "groups": case.groups > 1,
        "a tail of channels": (inputs > 16 and inputs % 16 > 0) or (outputs > 16 and outputs % 16 > 0),
        "output padding": any(case.output_padding),
        "a zero point": bool(case.zero_point),
        "a bias": case.bias,
    }
    yield from (name for name, holds in marks.items() if holds)
    yield from (case.fill, case.input_layout, case.pre, case.scales, case.padding_mode, *case.post_ops)
