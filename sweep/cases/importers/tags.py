"""oneDNN's tags for layouts, as its logs and benchdnn write them."""

import re

GROUPED_WEIGHTS = ("abdc", "abdec", "abdefc")
_CHANNELS_LAST = {"axb", "acb", "acdb", "acdeb", "nwc", "nhwc", "ndhwc"}
_CHANNELS_LAST_WEIGHTS = {
    *_CHANNELS_LAST,
    *GROUPED_WEIGHTS,
    "owi",
    "ohwi",
    "odhwi",
    "gowi",
    "gohwi",
    "godhwi",
}
_PLAIN = re.compile(r"|any|undef|abx|abc(d|de|def)?|(nc|g?oi)(w|hw|dhw)")


def read_tags(source: str, weights: str, upstream: str) -> tuple[dict[str, str], list[str]]:
    """The keys of the layouts, and the layouts that no case has."""
    keys, left_out = {}, []
    for key, tag in {"input_layout": source, "weight_layout": weights, "grad_layout": upstream}.items():
        if tag in (_CHANNELS_LAST_WEIGHTS if key == "weight_layout" else _CHANNELS_LAST):
            keys[key] = "channels_last"
        elif not _PLAIN.fullmatch(tag):
            left_out.append(f"the layout {tag[:20]}")
    return keys, left_out
