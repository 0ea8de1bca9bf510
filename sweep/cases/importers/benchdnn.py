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
from sweep.cases.importers.tags import GROUPED_WEIGHTS, read_tags
from sweep.model.case import Case
from sweep.model.dtypes import QUANTIZED_DTYPES
from sweep.model.errors import BadInput
from sweep.model.keys import DEFAULTS
from sweep.model.kinds import NONE
from sweep.model.text import shorten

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
# Each value in these options' lists gives a problem.
_LISTS = ("dt", "bia_dt", "mb", "stag", "wtag", "dtag", "attr_post_ops", "attr_scales", "attr_zero_points")
_DEFAULT_DIRECTION = "FWD_B"
# These say how benchdnn runs and reports, or have their default, so they change no problem.
_IMMATERIAL = re.compile(
    r"(mode|engine|verbose|perf-|max-ms|fix-times|repeats|allow-|fast-ref|canonical|mem-check|cold-cache|ctx-"
    r"|start|summary|batch|attr-scratchpad).*|.*=(direct|strict(:false)?|false|:*)",
    re.IGNORECASE,
)
_OTHER_DRIVERS = {
    *("binary", "bnorm", "brgemm", "concat", "eltwise", "gnorm", "graph", "ip", "lnorm", "lrn", "matmul"),
    *("pool", "prelu", "reduction", "reorder", "resampling", "rnn", "shuffle", "softmax", "sum", "zeropad"),
}


@dataclass(frozen=True)
class BatchOptions:
    """The options in force, as written. Before the first, a descriptor is only a shape, with no direction."""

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
    # Those that no case can hold.
    others: tuple[str, ...] = ()

    @property
    def is_for_convolutions(self) -> bool:
        return self.driver not in _OTHER_DRIVERS

    def after(self, option: str) -> "BatchOptions":
        written, _, value = option.removeprefix("--").partition("=")
        name = {"cfg": "dt", "attr-oscale": "attr_scales"}.get(written, written.replace("-", "_"))
        if name == "reset":
            changed = BatchOptions(self.driver)
        elif name in ("conv", "deconv", *_OTHER_DRIVERS):
            changed = replace(self, driver=name)
        elif name in ("dir", "match", *_LISTS):
            setting: dict[str, Any] = {name: value}
            changed = replace(self, **setting)
        else:
            others = [one for one in self.others if one.partition("=")[0] != f"--{written}"]
            if written[:1].isalpha() and not _IMMATERIAL.fullmatch(option.removeprefix("--")):
                others.append(option)
            changed = replace(self, others=tuple(others))
        return replace(changed, dir=changed.dir or _DEFAULT_DIRECTION)


def is_selected(descriptor: str, options: BatchOptions) -> bool:
    """benchdnn looks for `--match`, a POSIX basic expression, in a problem's options, descriptor and name."""
    if not options.match:
        return True
    # In that syntax these characters are special only after a backslash.
    pattern = re.sub(
        r"(\\?)([+?(){}|])", lambda found: found[2] if found[1] else f"\\{found[2]}", options.match
    )
    pattern = re.sub(r"\[:(\w+):\]", lambda found: _POSIX_CLASSES.get(found[1], ""), pattern)
    pattern = ("\\" if pattern.startswith("*") else "") + pattern
    words = [
        f"--{name.replace('_', '-')}={value}"
        for name, value in vars(options).items()
        if name in ("dir", *_LISTS) and value not in ("", _DEFAULT_DIRECTION)
    ]
    text = " ".join([f"--{options.driver}", *words, *options.others, descriptor])
    try:
        # benchdnn spells the problem out first, so in its text the kernel is never the end.
        return bool(re.search(pattern, text) or re.search(pattern, f"{text}p"))
    except re.error as error:
        raise BadInput(f"--match={options.match} is no regular expression ({error}); correct it") from None


@lru_cache(maxsize=2**14)
def problems(descriptor: str, options: BatchOptions) -> list[Problem]:
    """One for each combination of the options' values. The directions make one case together."""
    if not options.is_for_convolutions:
        return []
    lists = (getattr(options, name).split(",") for name in _LISTS)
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
    layouts, left_out = read_tags(stag, wtag, dtag if wanted or not directions else "")
    keys |= layouts
    left_out += [shorten(option, 40) for option in options.others]
    try:
        if set(directions) - {*_GRADIENTS, "FWD_B", "FWD_D", "FWD_I"} or not re.fullmatch("[0-9]{0,18}", mb):
            raise Skip("its --dir or --mb has a value that benchdnn does not take")
        own, more_left_out = read_attributes(_dtypes(dt or "f32"), *attributes)
        left_out += more_left_out
        variants = [keys | own]
        forward = keys | own | {"grads": "none", "grad_layout": "contiguous"}
        # Post-ops and int8 are for the forward direction alone.
        if wanted and (own["post"] != NONE or own["dtype"] in QUANTIZED_DTYPES):
            variants = [forward] if {*directions} - {*_GRADIENTS} else []
            variants.append(keys | own | {"post": NONE})
        if keys["bias"] and bia_dt in ("", "undef") and {"FWD_D", "FWD_I"} & {*directions}:
            variants.append(forward | {"bias": False})
        for variant in variants:
            yield Problem(read_descriptor(descriptor, options.driver == "deconv", **variant), left_out)
    except Skip as skip:
        yield Problem(skip)


def _dtypes(written: str) -> list[str]:
    """The dtypes of the input, weight and output, from `f32`, `bf16:bf16:f32` or the older `bf16bf16f32`."""
    names = re.findall(r"f[48]_e\dm\d|[a-z]+?[0-9]+", written) or [written]
    return [names[0], names[min(1, len(names) - 1)], names[-1]]


def command_of(case: Case) -> tuple[str, list[str]]:
    """The command, and the words of the case that it cannot hold."""
    backward = ["BWD_D"] if "grad_input" in case.tensors else []
    if "grad_bias" in case.tensors or "grad_weight" in case.tensors:
        backward.append("BWD_WB" if "grad_bias" in case.tensors else "BWD_W")
    words = ["benchdnn", "--deconv" if case.transposed else "--conv"]
    words += [f"--dir={','.join(['FWD_B' if case.bias else 'FWD_D', *backward])}"]
    words += [f"--dt={_SHORT_DTYPES[case.dtype]}"]
    last_weights = GROUPED_WEIGHTS[case.rank - 1] if case.groups > 1 else "axb"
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
