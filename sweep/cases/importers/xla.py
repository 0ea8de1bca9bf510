"""The convolutions in HLO text, which is parsed and never compiled."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from sweep.cases.importers.imported import CONVOLUTION, Imported, Skip, about_a_slope
from sweep.cases.importers.xla_op import LONGEST_OP, QUOTED, Convolution, Typed, integers, problem_of
from sweep.model.errors import quote
from sweep.model.files import open_text
from sweep.model.kinds import chain_of

MARK = re.compile(r'dim_labels=|[\]}] convolution\(|custom_call_target=\\?"[^"]*[Cc]onv')

_TYPE = r"([a-z]\w*)\[([^]\n]*)\](?:\{([0-9,]*)[^}\n]*\})?"
_DEFINITION = re.compile(rf"%?([\w.-]+) = \(?{_TYPE}")
_CALL = re.compile(r"(?<=[\]})])\s+(convolution|custom-call)\(((?:[^()]|\([^()]*\))*)\)?")
_OPERAND = re.compile(rf"{_TYPE}(?:\s+%?[\w.-]+)?|%?([\w.-]+)")
# What describes an op and does not define it.
_REMARKS = re.compile(
    rf'\b(?:metadata|frontend_attributes)=\{{(?:{QUOTED}|[^"}}])*\}}?|/\*.*?\*/|^\s*//.*', re.MULTILINE
)
_STRINGS_AND_COMMENTS = re.compile(f"{QUOTED}|//.*")
_CUDNN = re.compile(r"__cudnn\$conv(Forward|ForwardGraph|BackwardInput|BackwardFilter|BiasActivationForward)")
_ACTIVATIONS = {"kNone": [], "0": [], "kRelu": ["relu"], "2": ["relu"], "kRelu6": ["relu6"], "3": ["relu6"]}
_ACTIVATIONS |= {"kSigmoid": ["sigmoid"], "1": ["sigmoid"], "kLeakyRelu": ["leaky_relu"]}


def read_hlo(path: Path, imported: Imported) -> None:
    with open_text(path) as file:
        text = file.read()
    types: dict[str, Typed] = {}
    for line, whole in _statements(text):
        statement = _REMARKS.sub("", whole)
        if defined := _DEFINITION.search(statement, 0, LONGEST_OP):
            types[defined[1]] = Typed(*defined.groups("")[1:])
        call = _CALL.search(statement, 0, LONGEST_OP)
        if call and _is_a_convolution(call):
            found, left_out = problem_of(partial(_convolution, call, types))
            named = re.search(r'op_name="([^"]*)"', whole)
            imported.add("HLO", f"line {line}", found, named[1] if named else defined[1] if defined else "")
            imported.leave_out(left_out)
        elif not call and "dim_labels=" in _STRINGS_AND_COMMENTS.sub("", statement):
            imported.add("HLO", f"line {line}", Skip("the text lacks its operands' shapes"))


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """A line that ends in a comma or an open bracket goes on, and so does one before a call."""
    number = 1
    ends = r"(?<![,(\s])[ \t]*\n(?!\s*(?:custom-call|convolution)\()|\n(?=[ \t]*(?:ROOT )?%?[\w.-]+ = )"
    for statement in re.split(ends, text):
        yield number, statement
        number += statement.count("\n") + 1


def _attributes(call: re.Match[str]) -> str:
    return _STRINGS_AND_COMMENTS.sub("", call.string[call.end() :]).partition("backend_config=")[0]


def _target(call: re.Match[str]) -> str:
    found = re.search(r'custom_call_target=\\?"([^"\\]*)', call.string[call.end() :])
    return found[1] if found else ""


def _is_a_convolution(call: re.Match[str]) -> bool:
    target = _target(call)
    is_named_so = call[1] == "convolution" or CONVOLUTION.search(target)
    return bool(is_named_so or "dim_labels=" in _attributes(call)) and "Reorder" not in target


def _convolution(call: re.Match[str], types: Mapping[str, Typed]) -> Convolution:
    attributes, target = _attributes(call), _target(call)
    known = _CUDNN.fullmatch(target)
    if target and not known:
        raise Skip(f"sweep does not read the custom call {quote(target)}; give the HLO before optimizations")
    labels = re.search(r"\bdim_labels=(\w+)_(\w+)->", attributes)
    if not labels or not (known or call[1] == "convolution"):
        raise Skip("its line is cut short")
    operands = [Typed(*one[:3]) if one[0] else types.get(one[3]) for one in _OPERAND.findall(call[2])]
    before = call.string[: call.start()].rpartition(" = ")[2]
    result = next(map(Typed._make, re.findall(_TYPE, before)), None)
    # cuDNN's calls have the window of the forward op, whose operand a gradient takes the place of.
    kind = known[1] if known else "Forward"
    x, w, *_ = *operands, None, None
    keys = {}
    if kind == "BackwardInput":
        x, keys = result, {"grads": "input"}
    elif kind == "BackwardFilter":
        w, keys = result, {"grads": "weight"}
    if not (x and w):
        raise Skip("the text lacks its operands' shapes")
    window = "".join(
        re.findall(r"\bwindow=\{[^}]*\}|\b\w+_group_count=[0-9]+ ?", attributes.replace(",", " "))
    )
    numbers = {name: integers(value) for name, value in re.findall(r"(\w+)=([-0-9_x]+)", window)}
    op = Convolution(x, w, labels[1], labels[2], numbers, result, 1 in numbers.get("rhs_reversal", ()), keys)
    if kind == "BiasActivationForward":
        return _fused_by_cudnn(op, call.string.partition("backend_config=")[2], len(operands) > 3)
    return replace(op, left_out=["the ops of a cuDNN graph"]) if kind == "ForwardGraph" else op


def _fused_by_cudnn(op: Convolution, config: str, has_side_input: bool) -> Convolution:
    given = dict(
        re.findall(r'(activation_mode|conv_result_scale|side_input_scale)[\\":\s]*([-\w.]+)', config)
    )
    mode = given.pop("activation_mode", "kNone")
    steps = ["add"] if has_side_input else []
    left_out = [f"cuDNN's {name}" for name, scale in given.items() if not re.fullmatch(r"[01](\.0*)?", scale)]
    if mode not in _ACTIVATIONS:
        left_out.append(f"the activation {mode[:20]}")
    if mode == "kLeakyRelu":
        slope = re.search(r'leakyrelu_alpha[\\":\s]*([0-9]*\.?[0-9]+)', config)
        left_out += about_a_slope(float(slope[1]) if slope else 0)
    post = chain_of(steps + _ACTIVATIONS.get(mode, []))
    return replace(op, keys={"bias": True, "post": post}, left_out=left_out)
