"""The convolutions in StableHLO text, which is parsed and never compiled."""

import re
from functools import partial
from pathlib import Path

from sweep.cases.importers.imported import Imported, Skip
from sweep.cases.importers.xla_op import LONGEST_OP, QUOTED, Convolution, Typed, integers, problem_of
from sweep.model.errors import quote
from sweep.model.files import open_text

_NAME = r"[\w.$]*[Cc]onv(?!e[rxy])[\w.$]*"
# An op of any dialect, or a custom call. A message that only names one has neither a result nor operands.
MARK = re.compile(
    rf'%[\w:]+\s*=\s*\\?"?(?P<op>\w+\.{_NAME})|hlo\.(?P<bare>convolution)\\?"?\(%'
    rf'|(?:hlo\.custom_call\s+@"?|call_target_name = ")(?P<target>{_NAME})'
)
_REMARKS = re.compile(
    rf"^[ \t]*//.*|(?<=loc\(){QUOTED}|(?<== )(?<!call_target_name = ){QUOTED}(?!\()", re.MULTILINE
)
_NEXT_OP = re.compile(r"\n\s*%[\w:]+\s*=")
_TYPES = re.compile(r":\s*\(\s*tensor<([^>]*)>+,\s*tensor<([^>]*)>+\s*\)\s*->")
_LABELS = re.compile(r"\[([bf0-9,\s]+)\]\s*x\s*\[([io0-9,\s]+)\]")
# HLO's name for each attribute, with its names here.
_ATTRIBUTES = {
    "stride": "window_strides|stride",
    "pad": "padding|pad",
    "lhs_dilate": "lhs_dilate|lhs_dilation",
    "rhs_dilate": "rhs_dilate|rhs_dilation",
    "feature_group_count": "feature_group_count",
    "batch_group_count": "batch_group_count",
}
_VALUE = r"\s*=\s*(?:dense<|array<i64:)?\s*([-0-9\[][-0-9\[\],\s]*)"


def read_mlir(path: Path, imported: Imported) -> None:
    with open_text(path) as file:
        text = _REMARKS.sub("", file.read())
    line, last = 1, 0
    for op in MARK.finditer(text):
        line, last = line + text.count("\n", last, op.start()), op.start()
        rest = _NEXT_OP.split(text[op.end() : op.end() + LONGEST_OP])[0]
        found, left_out = problem_of(
            partial(_convolution, op["op"] or op["target"], re.sub("//.*", "", rest))
        )
        imported.add("StableHLO", f"line {line}", found)
        imported.leave_out(left_out)


def _convolution(name: str | None, text: str) -> Convolution:
    if name and not name.endswith("hlo.convolution"):
        raise Skip(f"sweep does not read {quote(name)}; lower it to stablehlo.convolution with fixed shapes")
    types, labels = _TYPES.search(text), _LABELS.search(text)
    if not (types and labels):
        raise Skip("it is cut short, or its axes have no labels")
    x, w = (Typed(*re.sub(r"^((?:[0-9?]+x)*)", r"\1 ", one).split(" ", 1)[::-1]) for one in types.groups())
    attributes = text[: types.start()]
    found = {
        key: re.search(rf"(?<![\w.])(?:{written}){_VALUE}", attributes)
        for key, written in _ATTRIBUTES.items()
    }
    numbers = {key: integers(one[1]) for key, one in found.items() if one}
    result = re.match(r"\s*tensor<(?:[0-9?]+x)*(\w+)", text[types.end() :])
    is_reversed = bool(re.search(r"revers\w+ = [^=\]>]*?(true|\b1\b)", attributes))
    x_labels, w_labels = (re.sub(r"\W", "", one) for one in labels.groups())
    return Convolution(x, w, x_labels, w_labels, numbers, result and Typed(result[1], ""), is_reversed)
