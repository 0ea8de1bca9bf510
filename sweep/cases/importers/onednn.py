"""A line of `ONEDNN_VERBOSE` output."""

import re
from functools import lru_cache

from sweep.cases.importers.attributes import read_attributes
from sweep.cases.importers.descriptor import DESCRIPTOR, read_descriptor
from sweep.cases.importers.imported import Problem, Skip, grads_for
from sweep.cases.importers.tags import read_tags

# A call that crashed has only its `create` line. The time, which differs from call to call, is left out.
_LINE = re.compile(
    r"(?:[^,]*,){0,3}?(?:exec|create(?::\w*cache\w*)?),(?:\w+(?::\d+)?,)?((?:de)?conv(?:olution,.*|[a-z]*$))",
    re.ASCII,
)
_TIME = re.compile(r",[0-9][^,]*$")
# The name, the dtype, and from `src:f32:a:blocked:acdb` on also the flags and the layout.
_MEMORY = re.compile(r"\b(?:diff_)?(src|wei|bia|dst)[_:](\w+)(?::(\w*):\w*:(\w*))?")
_ATTRIBUTES = ("post[-_]ops", "(?:attr-scales|attr-oscale)", "attr-zero-points")
_OTHER_ARITHMETIC = re.compile(
    r"attr-(?:fpmath|acc(?:-mode)?|rounding-mode):(?!strict)[\w:]+|alg:\w*winograd"
)
_GRADIENTS = {"backward_data": ["input"], "backward_weights": ["weight"], "backward_bias": ["bias"]}


def problems_in(line: str) -> list[Problem]:
    """Processes that share a log may write several into one line."""
    parts = line.split("_verbose,")[1:]
    parts[:-1] = [re.sub("(onednn|dnnl|mkldnn)$", "", part) for part in parts[:-1]]
    found = (_LINE.match(part.rstrip()) for part in parts)
    return [_problem(_TIME.sub("", one[1])) for one in found if one]


@lru_cache(maxsize=2**14)
def _problem(text: str) -> Problem:
    fields = text.split(",")
    descriptor = next((field for field in reversed(fields) if DESCRIPTOR.fullmatch(field.strip())), None)
    # Another process may have written into the line, or the log may end in it.
    if descriptor is None or not re.search(r"pw-?[0-9]+$", descriptor.strip()):
        return Problem(Skip("its line is cut short"))
    memory = {name: rest for name, *rest in reversed(_MEMORY.findall(text))}
    dtypes = [memory[name][0] if name in memory else "f32" for name in ("src", "wei", "dst")]
    attributes = [next(iter(re.findall(f"{name}:'?([^ ,']*)", text)), "") for name in _ATTRIBUTES]
    bias = bool(re.search(r"bia[_:](?!undef)\w", text))
    wanted = next((_GRADIENTS[field] for field in fields if field in _GRADIENTS), [])
    # The flag `a` marks a layout that oneDNN chose itself, whatever the caller had.
    tags = {name: tag for name, (_, flags, tag) in memory.items() if "a" not in flags}
    layouts, other_layouts = read_tags(
        tags.get("src", ""), tags.get("wei", ""), tags.get("dst", "") if wanted else ""
    )
    try:
        own, left_out = read_attributes(dtypes, *attributes)
        case = read_descriptor(
            descriptor.strip(),
            fields[0] == "deconvolution",
            bias=bias,
            grads=grads_for([*wanted, "bias"] if bias and wanted == ["weight"] else wanted),
            **own,
            **layouts,
        )
    except Skip as skip:
        return Problem(skip)
    return Problem(case, [*left_out, *other_layouts, *_OTHER_ARITHMETIC.findall(text)])
