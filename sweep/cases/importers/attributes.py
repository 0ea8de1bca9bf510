"""oneDNN's dtypes, post-ops, scales and zero points, as its logs and benchdnn write them, both ways."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from sweep.cases.importers.imported import about_a_slope, dtype_of_operands
from sweep.model.case import Case
from sweep.model.dtypes import QUANTIZED_DTYPES
from sweep.model.kinds import chain_of

_ZERO, _ONE, _SIX = r"-?0(\.0*)?", r"1(\.0*)?", r"6(\.0*)?"
_STEPS = {
    "relu": rf"relu(:{_ZERO}){{0,2}}",
    "relu6": rf"clip(_v2)?:{_ZERO}:{_SIX}|(b|bounded_)relu:{_SIX}",
    "leaky_relu": rf"relu:0?\.0*[1-9][0-9]*(:{_ZERO})?",
    "sigmoid": rf"logistic(:{_ZERO})*",
    "silu": rf"swish:{_ONE}(:{_ZERO})?",
    "gelu": rf"gelu_erf(:{_ZERO})*",
    "hardswish": r"hardswish:0\.166+7?[0-9]*:0\.50*",
    "add": rf"sum(:{_ONE}(:0(:\w+)?)?)?|add:.*",
}
_WRITTEN = {
    "relu": "relu",
    "relu6": "clip:0:6",
    "leaky_relu": "relu:0.01",
    "sigmoid": "logistic",
    "silu": "swish:1",
    "gelu": "gelu_erf",
    "hardswish": "hardswish:0.166667:0.5",
    "add": "sum",
}
# For a zero point that is given only at run time.
_SOME_ZERO_POINT = 3
# Among what is left out, this is a whole convolution.
FUSED_DEPTHWISE = "the post-op dw"


class Attributes(NamedTuple):
    keys: dict[str, Any]
    left_out: list[str]


def read_attributes(dtypes: Sequence[str], post_ops: str, scales: str, zero_points: str) -> Attributes:
    """`dtypes` are those of the input, the weight and the output."""
    source, weights, result = dtypes
    dtype = dtype_of_operands(source, weights)
    steps: list[str] = []
    left_out = [f"an output in {result[:20]}"] if result != source else []
    for written in filter(None, re.split("[+;]", re.sub("eltwise_|binary_", "", post_ops.lower()))):
        step = next((name for name, form in _STEPS.items() if re.fullmatch(form, written)), None)
        if step and step not in steps:
            steps.append(step)
            if step == "leaky_relu":
                left_out += about_a_slope(float(written.split(":")[1]))
            if re.match(r"add:\w+(?!:(per_tensor|15)\b)\b", written):
                left_out.append("the broadcasting of an add")
        else:
            name = re.split(":|_k[0-9]", written)[0][:20]
            which = "a second" if step else "a scaled" if name in ("sum", "relu") else "the"
            left_out.append(f"{which} post-op {name}")
    keys: dict[str, Any] = {"dtype": dtype, "post": chain_of(steps)}
    if dtype not in QUANTIZED_DTYPES:
        return Attributes(keys, left_out + (["scales of floats"] if scales else []))
    if re.search(r"(^|wei:)(per_|[1-9])", scales):
        keys["scales"] = "channel"
    if of_source := re.search(r"src0?:(\w+)(?::(-?[0-9]{1,9})\b)?", zero_points):
        least, greatest = QUANTIZED_DTYPES[dtype]
        is_usable = (
            of_source[2] and least <= int(of_source[2]) <= greatest and of_source[1] in ("common", "0")
        )
        keys["zero_point"] = int(of_source[2]) if is_usable else _SOME_ZERO_POINT
        if not is_usable:
            left_out.append(f"the input's own zero point, for which {_SOME_ZERO_POINT} stands")
    left_out += [f"the zero point of {name}" for name in ("wei", "dst") if f"{name}:" in zero_points]
    return Attributes(keys, left_out)


def options_of(case: Case) -> tuple[list[str], list[str]]:
    """benchdnn's options, and the words of the case that they cannot hold."""
    steps = [_WRITTEN[name] for name in case.post_ops if name in _WRITTEN]
    words = [f"--attr-post-ops={'+'.join(steps)}"] if steps else []
    if case.is_quantized:
        weights = "per_oc" if case.scales == "channel" else "common:0.125"
        words.append(f"--attr-scales=src:common:0.5+wei:{weights}+dst:common:0.5")
    if case.zero_point:
        words.append(f"--attr-zero-points=src:common:{case.zero_point}+dst:common:{case.zero_point}")
    lost = [name for name in case.post_ops if name not in _WRITTEN]
    return words, lost if case.pre == "none" else [f"pre={case.pre}", *lost]
