"""benchdnn's options, both ways."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from sweep.cases.importers.attributes import options_of, read_attributes
from sweep.cases.importers.descriptor import descriptor_of, read_descriptor
from sweep.cases.importers.imported import Problem, Skip, grads_for
from sweep.model.case import Case
from sweep.model.errors import BadInput
from sweep.model.keys import DEFAULTS
from sweep.model.kinds import NONE
from sweep.model.tensors import QUANTIZED_DTYPES

CHANNELS_LAST_TAGS = {"axb", "acb", "acdb", "acdeb", "nwc", "nhwc", "ndhwc"}
_CHANNELS_LAST_WEIGHTS = CHANNELS_LAST_TAGS | {"owi", "ohwi", "odhwi"}
_GROUPED_WEIGHTS = ("abdc", "abdec", "abdefc")
_GRADIENTS = {
    "BWD_D": ["input"],
    "BWD_W": ["weight"],
    "BWD_WB": ["weight", "bias"],
    "BWD_DW": ["input", "weight"],
}
_SHORT_DTYPES = {"float32": "f32", "float64": "f64", "float16": "f16", "bfloat16": "bf16"}
_SHORT_DTYPES |= {"int8": "s8:s8:s8", "uint8": "u8:s8:u8"}
_POSIX_CLASSES = {
    "digit": "0-9",
    "alpha": "a-zA-Z",
    "alnum": "a-zA-Z0-9",
    "lower": "a-z",
    "upper": "A-Z",
    "space": " ",
}
_OTHER_DRIVERS = {
    *("binary", "bnorm", "brgemm", "concat", "eltwise", "gnorm", "graph", "ip", "lnorm", "lrn", "matmul"),
    *("pool", "prelu", "reduction", "reorder", "resampling", "rnn", "shuffle", "softmax", "sum", "zeropad"),
}


@dataclass(frozen=True)
class BatchOptions:
    """The options in force, as written. Empty ones leave sweep's defaults."""

    driver: str
    dir: str = ""
    dt: str = ""
    bia_dt: str = ""
    mb: str = ""
    stag: str = ""
    wtag: str = ""
    dtag: str = ""
    match: str = ""
    attr_post_ops: str = ""
    attr_scales: str = ""
    attr_zero_points: str = ""

    def after(self, option: str) -> "BatchOptions":
        name, _, value = option.removeprefix("--").partition("=")
        name = {"cfg": "dt", "attr-oscale": "attr_scales"}.get(name, name.replace("-", "_"))
        if name == "reset":
            return BatchOptions(self.driver)
        if name in ("conv", "deconv", *_OTHER_DRIVERS):
            return replace(self, driver=name)
        return replace(self, **{name: value}) if name in vars(self) and name != "driver" else self


def is_selected(descriptor: str, options: BatchOptions) -> bool:
    """benchdnn looks for `--match`, a POSIX basic expression, in a problem's options, descriptor and name."""
    if not options.match:
        return True
    # In that syntax these characters are special only after a backslash.
    pattern = re.sub(
        r"(\\?)([+?(){}|])", lambda found: found[2] if found[1] else f"\\{found[2]}", options.match
    )
    pattern = re.sub(r"\[:(\w+):\]", lambda found: _POSIX_CLASSES.get(found[1], ""), pattern)
    pattern = "\\" * pattern.startswith("*") + pattern
    words = [
        f"--{name.replace('_', '-')}={value}"
        for name, value in vars(options).items()
        if value and name not in ("driver", "match")
    ]
    text = " ".join([f"--{options.driver}", *words, descriptor])
    try:
        # benchdnn spells the problem out first, so in its text the kernel is never the end.
        return bool(re.search(pattern, text) or re.search(pattern, f"{text}p"))
    except re.error as error:
        raise BadInput(f"--match={options.match} is no regular expression ({error}); correct it") from None


@lru_cache(maxsize=2**14)
def problems(descriptor: str, options: BatchOptions) -> list[Problem]:
    """One for each combination of the options' values. The directions make one case together."""
    if options.driver in _OTHER_DRIVERS:
        return []
    lists = (
        text.split(",") for name, text in vars(options).items() if name not in ("driver", "dir", "match")
    )
    return [one for values in itertools.product(*lists) for one in _each(descriptor, options, *values)]


def _each(
    descriptor: str,
    options: BatchOptions,
    dt: str,
    bia_dt: str,
    mb: str,
    stag: str,
    wtag: str,
    dtag: str,
    *attributes: str,
) -> Iterator[Problem]:
    directions = options.dir.upper().split(",") if options.dir else []
    wanted = {name for one in directions for name in _GRADIENTS.get(one, [])}
    keys: dict[str, Any] = {"bias": bia_dt not in ("", "undef") or bool({"FWD_B", "BWD_WB"} & {*directions})}
    keys |= {"grads": grads_for(wanted)} if directions else {}
    keys |= {"batch": int(mb)} if re.fullmatch("[1-9][0-9]{0,17}", mb) else {}
    layouts = {
        "input_layout": stag in CHANNELS_LAST_TAGS,
        "weight_layout": wtag in (*_CHANNELS_LAST_WEIGHTS, *_GROUPED_WEIGHTS),
        "grad_layout": dtag in CHANNELS_LAST_TAGS and (bool(wanted) or not directions),
    }
    keys |= {key: "channels_last" for key, holds in layouts.items() if holds}
    try:
        if set(directions) - {*_GRADIENTS, "FWD_B", "FWD_D", "FWD_I"} or not re.fullmatch("[0-9]{0,18}", mb):
            raise Skip("its --dir or --mb has a value that benchdnn does not take")
        own, left_out = read_attributes(_dtypes(dt or "f32"), *attributes)
        variants = [keys | own]
        # Post-ops and int8 are for the forward direction alone.
        if wanted and (own["post"] != NONE or own["dtype"] in QUANTIZED_DTYPES):
            forward = keys | own | {"grads": "none", "grad_layout": "contiguous"}
            variants = [forward] * bool({*directions} - {*_GRADIENTS}) + [keys | own | {"post": NONE}]
        for variant in variants:
            yield Problem(read_descriptor(descriptor, options.driver == "deconv", **variant), left_out)
    except Skip as skip:
        yield Problem(skip)


def _dtypes(written: str) -> list[str]:
    """Of the input, the weight and the output, from `f32`, `bf16:bf16:f32` or the older `bf16bf16f32`."""
    names = re.findall(r"f[48]_e\dm\d|[a-z]+?[0-9]+", written) or [written]
    return [names[0], names[min(1, len(names) - 1)], names[-1]]


def command_of(case: Case) -> tuple[str, list[str]]:
    """The command, and the words of the case that it cannot hold."""
    weights = "BWD_WB" if case.bias and case.grads != "weight" else "BWD_W"
    backward = {"none": [], "input": ["BWD_D"], "all": ["BWD_D", weights]}.get(
        case.grads if case.tensors[1:] else "none", [weights]
    )
    words = ["benchdnn", "--deconv" if case.transposed else "--conv"]
    words += [f"--dir={','.join(['FWD_B' if case.bias else 'FWD_D', *backward])}"]
    words += [f"--dt={_SHORT_DTYPES[case.dtype]}"]
    last_weights = _GROUPED_WEIGHTS[case.rank - 1] if case.groups > 1 else "axb"
    tags = {
        "input_layout": "--stag=axb",
        "weight_layout": f"--wtag={last_weights}",
        "grad_layout": "--dtag=axb",
    }
    words += [tag for key, tag in tags.items() if getattr(case, key) == "channels_last"]
    kept = ("channels_last", *DEFAULTS.values())
    lost = [
        f"{key}={getattr(case, key)}" for key in (*tags, "fill", "seed") if getattr(case, key) not in kept
    ]
    attributes, more_lost = options_of(case)
    return " ".join([*words, *attributes, descriptor_of(case)]), lost + more_lost
