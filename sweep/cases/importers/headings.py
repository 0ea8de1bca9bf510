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
    "input_shape": "in_shape",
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
    "output_size": "out_size",
    "output_shape": "out_shape",
}
# What comes before an axis's name.
_STEMS = {"size": ("", "i", "in", "input", "ifmap"), "kernel": ("k", "f", "filter", "fil")}
_STEMS |= {"stride": ("s", "convstride"), "padding": ("p", "pad"), "output_padding": ("outputpad",)}
_STEMS |= {"dilation": ("d", "dil"), "output_size": ("o", "out", "output", "ofmap")}
# A column with one of these words measures or describes a row, whatever else its name says.
_MEASURES = re.compile(
    r"unnamed|notes?|comments?|calls|repeats?|occurrences|freq(uency)?|iter(ation)?s?|runs?|priority|version|year"
    r"|threads|gpus?|[gmkt]?(fl)?ops|[gmk]?macs|param(eter)?s|times?|latency|duration|[mun]s|sec(ond)?s|[kmg]i?b"
    r"|bytes|memory|cycles|score|accuracy|cost|price|speedup|pass(ed)?|fail(ed)?|ok|relu|bn|act(ivation)?|trainable"
    r"|id|idx|index|name|label"
)
_LAYER_NAMES = ("layer", "layers", "name", "layername", "module")
# These say so only among themselves: `layer no` numbers a row, and `num splits` may be its groups.
_NUMBERING = re.compile(r"no|nr|num|number|row|line|layer|block|stage|level|counts?|rank|module|of")


def squash(heading: str) -> str:
    """Without its letter case, its spacing and a remark in brackets."""
    return re.sub(r"[^a-z0-9]", "", re.sub(r"(?<=\w) *\((?!type\)).*\)", "", heading.lower()))


_KEYS = {
    squash(name): key for key in (*DEFAULTS, *_SYNONYMS) for name in (key, *_SYNONYMS.get(key, "").split())
}
_KEYS |= {
    squash(stem + spelling): f"{key}_{axis[0]}"
    for key in PER_AXIS
    for stem in (key, *_STEMS.get(key, ()))
    for axis in ("depth", "height", "width")
    for spelling in (axis, axis[0])
    if stem + spelling != "d"
}


def is_header(cells: Sequence[str], lenient: bool) -> bool:
    """Strictly, it names cases, or a kernel and a size or two more keys."""
    keys = {_KEYS.get(squash(cell), "") for cell in cells} - {""}
    if "case" in keys and (lenient or len(cells) > 1):
        return True
    has_kernel = any(key.startswith("kernel") for key in keys) or bool({"k", "r"} & set(map(squash, cells)))
    return len(keys) >= 2 if lenient else has_kernel and (len(keys) >= 3 or "size" in keys)


def is_a_remark(heading: str) -> bool:
    """Whether its name says that a column which is no key changes no case."""
    words = re.findall("[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", heading).lower())
    numbers_a_row = bool(words or heading == "#") and all(map(_NUMBERING.fullmatch, words))
    return heading.startswith("_") or numbers_a_row or any(map(_MEASURES.fullmatch, words))


def layer_column(headings: Sequence[str]) -> int | None:
    return next((place for place, one in enumerate(headings) if squash(one) in _LAYER_NAMES), None)


def keys_of(headings: Sequence[str]) -> list[str | None]:
    """None for a column that is left out."""
    names = [squash(heading) for heading in headings]
    keys = [_KEYS.get(name) for name in names]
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
            cure = f"call it {_KEYS[near[0]]}, or give it a name that is less like that"
            raise BadInput(f"column {quote(headings[place])} looks like a misspelt key; {cure}")
    return keys
