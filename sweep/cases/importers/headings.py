"""Which key each column of a table holds."""

import difflib
import re
from collections.abc import Sequence

from sweep.model.errors import BadInput, quote
from sweep.model.keys import DEFAULTS, PER_AXIS

_SYNONYMS = {
    "case": "",
    "op": "operation operator op_type type layer_type kind",
    "transposed": "transpose is_transposed deconv is_deconv",
    "depthwise": "is_depthwise",
    "input_shape": "in_shape input input_dims input_tensor x_shape src_shape",
    "weight_shape": "weight weights weight_size weight_dims w_shape wei_shape filter filter_shape",
    "batch": "batch_size n mb bs minibatch",
    "in_channels": "input_channels channels_in c_in in_c in_ch ic c ci in_chans in_planes channels channel",
    "out_channels": "output_channels channels_out c_out out_c out_ch oc co out_chans out_planes filters "
    "num_filters num_filter n_filters num_output",
    "multiplier": "depth_multiplier channel_multiplier",
    "size": "input_size in_size image_size spatial_size resolution hw",
    "size_w": "length seq_len",
    "kernel": "kernel_size kernel_shape filter_size ksize ks",
    "stride": "strides str",
    "padding": "pad pads",
    "padding_mode": "pad_mode",
    "output_padding": "output_pad out_padding out_pad",
    "dilation": "dilations dilation_rate dil",
    "groups": "group group_count num_groups n_groups grp g",
    "bias": "has_bias use_bias",
    "dtype": "data_type precision",
    "input_layout": "layout memory_format data_format",
    # These follow from the keys, and are read to show that none is missing.
    "output_size": "out_size size_out",
    "output_shape": "out_shape output output_dims output_tensor y_shape dst_shape",
}
# What stands beside an axis's name.
_STEMS: dict[str, tuple[str, ...]] = {"size": ("", "i", "in", "input", "ifmap")}
_STEMS |= {"kernel": ("k", "f", "filter", "fil", "kernelsize")}
_STEMS |= {"stride": ("s", "convstride"), "padding": ("p", "pad"), "output_padding": ("outputpad",)}
_STEMS |= {"dilation": ("d", "dil"), "output_size": ("o", "out", "output", "ofmap")}
_AXIS_NAMES = {
    "d": ("d", "depth", "z"),
    "h": ("h", "height", "y", "vertical"),
    "w": ("w", "width", "x", "horizontal"),
}
# These may mean a tensor's size, a gradient or a number of channels.
_NO_AXES = {
    "d",
    "xsize",
    "ysize",
    "zsize",
    "dsize",
    "din",
    "dout",
    "dinput",
    "doutput",
    "dfilter",
    "xin",
    "yout",
}
_WIDTH_FIRST = re.compile(r"(?<![a-z])(w|width) *[x,*\N{MULTIPLICATION SIGN}] *(h|height)\b", re.IGNORECASE)
# A column with one of these words measures or describes a row, whatever else its name says.
_MEASURES = re.compile(
    r"unnamed|notes?|comments?|calls|repeats?|occurrences|freq(uency)?|iter(ation)?s?|runs?|priority|version|year"
    r"|threads|gpus?|[gmkt]?(fl)?ops|[gmk]?macs|param(eter)?s|times?|latency|duration|[mun]s|sec(ond)?s|[kmg]i?b"
    r"|bytes|memory|cycles|score|accuracy|cost|price|speedup|pass(ed)?|fail(ed)?|ok|relu|bn|act(ivation)?|trainable"
    r"|id|idx|index|name|label"
)
RENAME = (
    "give it a key's name, with the axis if it is for one, as in stride_h, or call whole shapes input_shape "
    "or weight_shape, or start its name with _ to leave it out"
)
_LAYER_NAMES = ("layer", "layers", "name", "layername", "module")
# These say so only among themselves: `layer no` numbers a row, and `num splits` may be its groups.
_NUMBERING = re.compile(r"no|nr|num|number|row|line|layer|block|stage|level|counts?|rank|module|of")


def squash(heading: str) -> str:
    """The text without its letter case, its spacing and a remark in brackets."""
    return re.sub(r"[^a-z0-9]", "", re.sub(r"(?<=\w) *\((?!type\)).*\)", "", heading.lower()))


_KEYS = {
    squash(name): key for key in (*DEFAULTS, *_SYNONYMS) for name in (key, *_SYNONYMS.get(key, "").split())
}


def _spellings(stem: str, axis: str) -> set[str]:
    # Alone, or after a d, the letters x, y and z name tensors and their gradients.
    names = _AXIS_NAMES[axis][:2] if stem in ("", "d") else _AXIS_NAMES[axis]
    axis_first = {name + stem for name in names} if len(stem) > 1 else set()
    return ({stem + name for name in names} | axis_first) - _NO_AXES


_KEYS |= {
    spelling: f"{key}_{axis}"
    for key in PER_AXIS
    for stem in (key, *_STEMS.get(key, ()))
    for axis in _AXIS_NAMES
    for spelling in _spellings(squash(stem), axis)
}


def _name(heading: str) -> str:
    """A remark in brackets counts where it makes a key, as in `stride (h)`. An underscore hides a column."""
    if heading.startswith("_") and not heading.endswith("_"):
        return ""
    whole = re.sub(r"[^a-z0-9]", "", heading.lower())
    return whole if whole in _KEYS else squash(heading)


def is_header(cells: Sequence[str], lenient: bool) -> bool:
    """Strictly, it names cases, or a kernel and a size or two more keys."""
    names = {_name(cell.strip()) for cell in cells}
    keys = {_KEYS[name] for name in names if name in _KEYS}
    if "case" in keys and (lenient or len(cells) > 1):
        return True
    has_size = bool({"size", "input_shape"} & keys)
    has_kernel = any(key.startswith("kernel") for key in keys) or bool({"k", "r"} & names)
    if lenient:
        return len(keys) >= 2
    return (has_kernel and len(keys) >= 3) or (has_size and (has_kernel or "weight_shape" in keys))


def is_a_remark(heading: str) -> bool:
    """Whether its name says that a column which is no key changes no case."""
    words = re.findall("[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", heading).lower())
    numbers_a_row = bool(words or heading == "#") and all(map(_NUMBERING.fullmatch, words))
    return heading.startswith("_") or numbers_a_row or any(map(_MEASURES.fullmatch, words))


def layer_column(headings: Sequence[str]) -> int | None:
    return next((place for place, one in enumerate(headings) if squash(one) in _LAYER_NAMES), None)


def keys_of(headings: Sequence[str]) -> list[str | None]:
    """The key is None for a column that is left out."""
    names = [_name(heading) for heading in headings]
    keys = [_KEYS.get(name) for name in names]
    for heading, name, key in zip(headings, names, keys, strict=True):
        if key and _WIDTH_FIRST.search(heading):
            raise BadInput(
                f"column {quote(heading)} has the width first; write the height first, in its cells too"
            )
        # TensorFlow calls the channels a depth.
        if key == "size_d" and "depth" in name and not {"in_channels", "kernel_d"} & {*keys}:
            raise BadInput(f"column {quote(heading)} is ambiguous; call it size_d or in_channels")
    for place, name in enumerate(names):
        # `id` is a row's number unless the kernel has a depth too, and `Channels` yields to `in_channels`.
        is_a_number = name == "id" and "kernel_d" not in keys
        if is_a_number or (name in ("channels", "channel") and keys.count("in_channels") > 1):
            keys[place] = None
        elif name in ("channels", "channel") and not ("out_channels" in keys or "k" in names):
            raise BadInput(
                f"column {quote(headings[place])} is ambiguous; call it in_channels or out_channels"
            )
    present = {re.sub("_[dhw]$", "", key) for key in keys if key}
    # In sweep's own results this column names the implementation.
    if "kernel_w" in keys and {"tensor", "status", "digest", "caseid"} & set(names):
        keys = [None if name == "kernel" else key for name, key in zip(names, keys, strict=True)]
    by_letter = {"r": "kernel_h", "s": "kernel_w", "k": "out_channels"} if {"r", "s"} <= set(names) else {}
    if not by_letter and ("kernel" in present) != ("out_channels" in present):
        by_letter["k"] = "out_channels" if "kernel" in present else "kernel"
    # The letters of cuDNN and MIOpen.
    by_letter |= {"u": "stride_h", "v": "stride_w"} if {"u", "v"} <= set(names) else {}
    if {"p", "q"} <= set(names) and ("padding" in present or "r" in names):
        by_letter |= {"p": "output_size_h", "q": "output_size_w"}
    for letter, key in (("s", "stride"), ("p", "padding")):
        if key not in present and not {"r", "q"} & set(names):
            by_letter[letter] = key
    for place, name in enumerate(names):
        keys[place] = keys[place] or by_letter.get(name)
        if name == "d" or (name == "k" and not keys[place]):
            meanings = "size_d or dilation" if name == "d" else "kernel or out_channels"
            raise BadInput(f"column {quote(headings[place])} is ambiguous; call it {meanings}")
        is_clear = keys[place] or len(name) < 5 or name == "cause"  # a column of our own results
        near = [] if is_clear else difflib.get_close_matches(name, _KEYS.keys() - {"scales"}, 1, 0.87)
        if near and _KEYS[near[0]] not in {*present, *keys} and "case" not in keys:
            raise BadInput(f"column {quote(headings[place])} {_advice(name, near[0])}")
    return keys


def _advice(name: str, known: str) -> str:
    """A letter more at either end may name an axis or a side, which the known name would lose."""
    if (name[0], name[-1]) == (known[0], known[-1]) and abs(len(name) - len(known)) <= 1:
        return f"looks like a misspelt key; call it {_KEYS[known]}, or give it a name that is less like that"
    return f"is like a key, but is none; {RENAME}"
