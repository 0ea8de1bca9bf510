"""The snippet that PyTorch prints with a cuDNN error. It is read as text, and never run."""

import itertools
import re
from bisect import bisect
from pathlib import Path

from sweep.cases.importers.imported import Imported, Skip, dtype_named, valid_case
from sweep.model.case import Case
from sweep.model.files import open_text

LOGGED_CALL = re.compile(r"function cudnnConvolution(\w*Forward|BackwardData|BackwardFilter)\(\) called")
UNREAD_CALL = Skip("sweep does not read cuDNN's own log; use sweep.capture() or a trace of torch.profiler")

_DATA = re.compile(r"data\s*=\s*torch\.randn\(\[([0-9,\s]+)\],\s*dtype=(?:torch\.)?(\w+)(.*)")
_NET = re.compile(r"net\s*=\s*torch\.nn\.Conv[123]d\(\s*[0-9]+,\s*([0-9]+),([^)]*)\)")
# Only the snippet spells out a layer in this way.
_SPELT_OUT = re.compile(r"net = torch\.nn\.Conv[123]d\(.*kernel_size=\[.*padding=\[.*groups=")
_COMMENT = re.compile(r"(?:^|[ \t])#(?![0-9]).*", re.MULTILINE)
_KEYS = {
    "kernel": "kernel_size",
    "padding": "padding",
    "stride": "stride",
    "dilation": "dilation",
    "groups": "groups",
}
_OPTIONS = {"allow_tf32": "tf32", "benchmark": "benchmark", "deterministic": "deterministic"}
_LONGEST_SNIPPET = 2000


def read_errors(path: Path, imported: Imported) -> None:
    with open_text(path) as file:
        text = _COMMENT.sub("", file.read())
    ends = [one.start() for one in re.finditer("\n", text)]
    for data in _DATA.finditer(text):
        place = f"line {bisect(ends, data.start()) + 1}"
        rest = text[data.end() : data.end() + _LONGEST_SNIPPET].partition("torch.randn(")[0]
        try:
            found: Case | Skip = _case(data, rest)
        except Skip as skip:
            found = skip
        imported.add("a cuDNN error", place, found)
    # Each `data` has one layer after it.
    starts = sorted([*_DATA.finditer(text), *_SPELT_OUT.finditer(text)], key=re.Match.start)
    for before, one in itertools.pairwise([None, *starts]):
        if one and one.re is _SPELT_OUT and not (before and before.re is _DATA):
            place = f"line {bisect(ends, one.start()) + 1}"
            imported.add("a cuDNN error", place, Skip("its snippet lacks the line that makes `data`"))
    switches = [
        f",{option}=on" for name, option in _OPTIONS.items() if re.search(rf"cudnn\.{name} = True", text)
    ]
    if switches and "a cuDNN error" in imported.kinds:
        imported.remarks[f"The error arose with the settings of -d cuda{''.join(switches)}."] = None


def _numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]{1,18}", text)))


def _case(data: re.Match[str], rest: str) -> Case:
    net = _NET.search(rest)
    written = {
        key: re.search(rf"\b{name}=(\[[^]]*\]|[0-9]+)", net[2] if net else "") for key, name in _KEYS.items()
    }
    keys = {key: _numbers(found[1]) for key, found in written.items() if found}
    if not net or len(keys) < len(_KEYS) or len(shape := _numbers(data[1])) < 2 or not all(keys.values()):
        raise Skip("its snippet is cut short")
    # The snippet has no word for bfloat16, but the parameters after it do.
    named = re.search(r"data_type = CUDNN_DATA_(\w+)", rest)
    dtype = dtype_named(named[1].lower() if named and data[2] == "unsupported" else data[2])
    layout = "channels_last" if "channels_last" in data[3] else "contiguous"
    return valid_case(
        False,
        len(shape) - 2,
        batch=shape[0],
        in_channels=shape[1],
        out_channels=int(net[1]),
        size=shape[2:],
        groups=keys.pop("groups")[0],
        bias=True,
        dtype=dtype,
        **dict.fromkeys(("input_layout", "weight_layout", "grad_layout"), layout),
        **keys,
    )
