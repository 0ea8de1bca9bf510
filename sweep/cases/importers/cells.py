"""From a table's row to a case."""

import difflib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from sweep.cases.importers.headings import squash
from sweep.cases.importers.imported import (
    CONVOLUTION,
    DTYPE_NAMES,
    Irrelevant,
    Skip,
    case_with_output,
    dtype_named,
    reach_of,
    valid_case,
)
from sweep.cases.importers.shapes import channels_of_output, is_a_whole_shape, keys_of_shapes
from sweep.model.case import Case
from sweep.model.errors import BadInput, located, quote, suggest
from sweep.model.keys import (
    AUTO_PADDINGS,
    AXIS_KEYS,
    CHOICES,
    DEFAULTS,
    FOLLOWERS,
    ONE_AXIS_KEYS,
    PADDING_WORDS,
    read_value,
)
from sweep.model.kinds import AXES, Shape, join_axes
from sweep.model.line import parse_line, why_invalid
from sweep.model.steps import BORDERS

_EMPTY = {"", "none", "null", "nan", "na", "n/a", "<na>", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
_FLAGS = dict.fromkeys(["true", "1", "1.0", "yes", "y", "wahr", "vrai"], True)
_FLAGS |= dict.fromkeys(["false", "0", "0.0", "no", "n", "falsch", "faux"], False)
_LAYOUTS = {"nchw": "contiguous", "contiguousformat": "contiguous", "channelsfirst": "contiguous"}
_LAYOUTS |= dict.fromkeys(["nhwc", "ndhwc", "channelslast", "channelslast3d"], "channels_last")
_OP = re.compile(
    r"(?:torch|aten)?(?:nn)?(?:functional|f)?(de|transposed?)?conv(?:olution)?(transposed?)?(?:([123])d)?(transposed?)?"
)
_DEPTHWISE = re.compile(r"depthwise|dw(?=conv|$)|(?<=conv)dw|(?<=conv[123]d)dw")
_WHOLE = re.compile(r"([+-]?[0-9]{1,18})(?:[.,]00?)?")
_SEVERAL = re.compile(
    r"(?:torch\.size\()?[(\[]([-0-9, ;]*)[)\]]+|(-?[0-9]+(?: *[x*\N{MULTIPLICATION SIGN}] *-?[0-9]+)+)"
)
# Layers that a table may give a kernel, and blocks that are named after the convolutions in them.
_NO_CONVOLUTION = re.compile(
    r"pool|norm|^bn|linear|dense|^fc|gemm|matmul|relu|softmax|lrn|sample|fold|shuffle"
)
_BLOCK = re.compile(r"block|convnext|normactivation")
_TWO_COLUMNS = "remove one, or name each after its axis, as in stride_h and stride_w"
_SHAPES = {"kernel": "weight_shape", "size": "input_shape"}
_OUTPUT = ("output_size", "output_shape")
# Above this a number is a count of parameters or of operations sooner than a key's value.
_LARGEST_USUAL = 4096
_WORDS = {*_FLAGS, *_LAYOUTS, *DTYPE_NAMES, *PADDING_WORDS}
_WORDS |= {"transposed", "transpose", "depthwise", "reflect", "replicate", "circular"}
# Excel saves CSV in Windows-1252, whose times sign and no-break space are not UTF-8.
_WINDOWS_SIGNS = {0xDCD7: "x", 0xDCA0: " "}


def case_of_row(headings: Sequence[str], keys: Sequence[str], cells: Sequence[str]) -> Case | None:
    """None for a row with no convolution's keys in it. A bad cell raises BadInput, with its column."""
    texts = [
        (key, heading, _tidy(cell))
        for key, heading, cell in zip(keys, headings, cells, strict=True)
        if not is_empty(key, cell)
    ]
    if sum(squash(cell) == squash(heading) for _, heading, cell in texts) == len(texts):
        return None  # or the header again, as in joined files
    values: dict[str, Any] = {}
    sources: dict[str, str] = {}

    def take(read: Mapping[str, Any], heading: str, cell: str) -> None:
        for name, value in read.items():
            if values.setdefault(name, value) != value:
                raise BadInput(f"{quote(cell)} contradicts column {quote(sources[name])}; {_TWO_COLUMNS}")
            sources.setdefault(name, heading)

    has_kernel = any(key.startswith(("kernel", "weight_shape")) for key, _, _ in texts)
    # The op first, as the other cells of a pooling layer need not make sense.
    for key, heading, cell in sorted(texts, key=lambda item: item[0] != "op"):
        with located(f"column {quote(heading)}"):
            take(
                _op(cell, has_kernel) if key == "op" else _read(key, cell, alone=len(keys) == 1),
                heading,
                cell,
            )
    for key, shape in _SHAPES.items():
        if is_a_whole_shape(key, values, squash(sources.get(key, ""))):
            take({shape: values[key]}, sources.pop(key), join_axes(values.pop(key)))
    if shape := next((key for key in sorted(_SHAPES.values()) if key in values), ""):
        with located(f"column {quote(sources[shape])}"):
            take(keys_of_shapes(values, sources[shape]), sources[shape], join_axes(values[shape]))
    if len(texts) == 1 and "case" not in values and texts[0][0] == "case":
        return None  # a remark
    try:
        case = _assemble(values, sources)
    except BadInput as error:
        if values.get("depthwise"):  # tables give these rows in too many ways to stop at one
            raise Skip(str(error)) from None
        raise
    if case.source.supplied:
        raise Skip("it ran on tensors from a file; give that to `sweep case --data`")
    _check_output(case, values, sources)
    return _with_channels_of_output(case, values, sources)


def _with_channels_of_output(case: Case, values: Mapping[str, Any], sources: Mapping[str, str]) -> Case:
    for key in _OUTPUT:
        channels = channels_of_output(values.get(key, ()), case.output_size)
        if channels in (None, case.out_channels):
            continue
        if "out_channels" in values or "case" in sources or why_invalid(replace(case, out_channels=channels)):
            raise BadInput(
                f"column {quote(sources[key])}: the other columns give {case.out_channels} output channels; "
                "correct one of them"
            )
        return replace(case, out_channels=channels)
    return case


def could_be_a_value(cell: str) -> bool:
    """Whether it fits some key, as far as one cell tells."""
    word = _tidy(cell).lower()
    with suppress(BadInput):
        return max(map(abs, _numbers(cell, word, several=True))) <= _LARGEST_USUAL
    is_an_op = _OP.fullmatch(squash(word.partition(" ")[0] if "=" in word else word))
    return bool(is_an_op) or squash(word.removeprefix("torch.")) in _WORDS - {"0", "1"}


def _tidy(cell: str) -> str:
    return cell.translate(_WINDOWS_SIGNS).strip()


def _check_output(case: Case, values: Mapping[str, Any], sources: Mapping[str, str]) -> None:
    """An output that the keys do not give shows that a stride or a padding is missing."""
    flat, size = case.flat(), case.output_size
    for key, written in values.items():
        if key in _OUTPUT:
            stretches = (written[start : start + case.rank] for start in range(len(written)))
            fits = not written or size in stretches or set(size) == set(written)
        else:
            fits = not key.startswith("output_size") or flat.get(key, 1) == written
        if not fits:
            raise BadInput(
                f"column {quote(sources[key])}: the other columns give an output of {join_axes(size)}; "
                "add the stride or the padding that is missing, or remove this column"
            )


def is_empty(key: str, cell: str) -> bool:
    word = _tidy(cell).lower()
    return word in _EMPTY and not (word == "none" and key in ("grads", "pre", "post"))


def _read(key: str, cell: str, alone: bool) -> dict[str, Any]:
    word = cell.lower().removeprefix("torch.") if not cell.lower().startswith("torch.size") else cell.lower()
    if key == "case":  # or just a name for the row
        return {key: parse_line(cell)} if alone or re.match(r"conv\w+ +\w+ ?=", cell) else {}
    if key in _OUTPUT:  # as a model summary prints it, with None or -1 for the batch
        return {key: tuple(map(int, re.findall(r"[0-9]{1,18}", re.sub(r"[.,]0+$", "", word))))}
    if key in ("bias", "transposed", "depthwise"):
        if word not in _FLAGS:
            raise BadInput(f"{quote(cell)} is neither true nor false; use one of those")
        return {key: _FLAGS[word]}
    if key == "padding_mode":
        if word in BORDERS:
            return {"border": word}
        if word not in (*PADDING_WORDS, "explicit", "zeros"):
            raise Skip(f"a case cannot pad by {quote(word)}; it takes zeros, {', '.join(BORDERS)}")
        return {key: word} if word in PADDING_WORDS else {}
    if key == "padding" and word.strip("'\"") in PADDING_WORDS:
        return {"padding_mode": word.strip("'\"")}
    if key == "dtype" and re.match(r"q?u?int[0-9]|[ius][0-9]+$|complex|(float|fp?)[48]", word):
        return {key: dtype_named(word)}  # skips the row, where any other word is a mistake
    if key == "post":
        return {key: read_value(key, word)}
    if key in CHOICES:
        word = {**DTYPE_NAMES, **_LAYOUTS}.get(squash(word), word)
        return {key: read_value(key, word, reserved_too=True)}
    if key == "weight_shape" and not (_SEVERAL.fullmatch(word) or could_be_a_value(cell)):
        return {}  # a count of parameters, or a row's share
    if key == "input_shape":  # a model summary leaves the batch open
        word = re.sub(r"(?<=^[(\[])(none|-1|\?)(?=,)", "1", word)
    is_several = key in (*AXIS_KEYS, *_SHAPES.values())
    numbers = _numbers(cell, word, is_several)
    if key == "weight_shape" and len(numbers) == 1:
        raise BadInput(
            f"{quote(cell)} is ambiguous; call the column kernel or out_channels, or start it with _"
        )
    if key == "weight_shape" and len(numbers) == 2:
        key = "kernel"
    one_axis = key in _SHAPES and len(numbers) == 1 and word.endswith((")", "]"))
    return {key: numbers if is_several else numbers[0]} | ({"1d": True} if one_axis else {})


def _op(cell: str, has_kernel: bool) -> dict[str, Any]:
    name = re.sub(r"[-:] *[0-9]+(-[0-9]+)?$", "", cell)  # model summaries number their layers
    bare, depthwise = _DEPTHWISE.subn("", squash(name))
    found = _OP.fullmatch(bare or ("conv" if depthwise else ""))
    if not found:
        if difflib.get_close_matches(name.lower(), CHOICES["op"], 1, 0.8):
            raise BadInput(f"{quote(cell)} is no op; {suggest(name, CHOICES['op'])}")
        is_named_so = CONVOLUTION.search(bare) and (has_kernel or not _BLOCK.search(bare))
        if is_named_so or (has_kernel and not _NO_CONVOLUTION.search(bare)):
            raise Skip(f"{quote(name)} is not one of PyTorch's convolutions; write it as one, such as conv2d")
        raise Irrelevant(f"{quote(name)} is no convolution")
    transposed = {"transposed": True} if found[1] or found[2] or found[4] else {"plain": True}
    return (
        transposed
        | ({"rank": int(found[3])} if found[3] else {})
        | ({"depthwise": True} if depthwise else {})
    )


def _numbers(cell: str, word: str, several: bool) -> tuple[int, ...]:
    if whole := _WHOLE.fullmatch(word):
        return (int(whole[1]),)
    if re.fullmatch(r"[0-9](\.[0-9]+)?e\+?0?[0-9]", word) and float(word).is_integer():
        return (int(float(word)),)
    found = _SEVERAL.fullmatch(word) if several else None
    if found and (numbers := re.findall("-?[0-9]{1,18}", found[1] or found[2] or "")):
        return tuple(map(int, numbers))
    cure = "write 3, or 3x5 or (3, 5) for two axes" if several else "write a whole number with no separators"
    is_number = re.fullmatch(r"[0-9]+([., ]+[0-9]+)+", word)
    raise BadInput(f"{quote(cell)} is {'ambiguous' if is_number else 'no value for it'}; {cure}")


def _with_border(case: Case, border: str) -> Case:
    if case.pre not in ("none", "pad", border):
        raise Skip(f"a case has one step before its convolution, not both {case.pre} and {border}")
    padded = replace(case.spelt_out, pre=border)
    if reason := why_invalid(padded):
        raise Skip(reason)
    return padded


def _assemble(values: dict[str, Any], sources: Mapping[str, str]) -> Case:
    if border := values.pop("border", None):
        return _with_border(_assemble(values, sources), border)
    if line := values.pop("case", None):
        return _agreeing(line, values, sources)
    named = [3 - AXES.index(key[-1]) for key in values if key in ONE_AXIS_KEYS]
    lengths = [len(values[key]) for key in ("size", "kernel") if len(values.get(key, ())) > 1]
    rank = values.get("rank") or max([*named, *lengths], default=1 if "1d" in values else 2)
    keys = {key: value for key, value in values.items() if key in DEFAULTS and key not in AXIS_KEYS}
    keys |= _depthwise(values, sources) if _is_depthwise(values) else {}
    for key in AXIS_KEYS:
        usual = keys[FOLLOWERS[key]] if key in FOLLOWERS else (DEFAULTS[key],) * rank
        keys[key] = _on_axes(key, usual, values, sources)
    transposed, mode = values.get("transposed", False), values.get("padding_mode")
    if not mode:
        return valid_case(transposed, rank, **keys)
    if mode in AUTO_PADDINGS or (mode == "same" and transposed):
        # Our own results give its numbers beside the word.
        written = {key: keys.pop(key) for key in ("padding", "padding_after")}
        case = valid_case(transposed, rank, padding="same_upper" if mode == "same" else mode, **keys)
        if any(any(numbers) and numbers != case.numbers(key) for key, numbers in written.items()):
            raise BadInput(
                f"column {quote(sources['padding_mode'])}: {mode} contradicts the padding; remove one"
            )
        return case
    # Our own results give the leading padding of `same` beside the word.
    written, reach = keys.pop("padding"), reach_of(keys["kernel"], keys["dilation"])
    for key in (key for key, followed in FOLLOWERS.items() if followed == "padding"):
        if keys.pop(key) not in (written, tuple(n // 2 if mode == "same" else 0 for n in reach)):
            raise BadInput(f"column {quote(sources['padding_mode'])}: {mode} contradicts {key}; remove one")
    if any(written) and written != tuple((n - 1) // 2 if mode == "same" else 0 for n in reach):
        raise BadInput(f"column {quote(sources['padding_mode'])}: {mode} contradicts the padding; remove one")
    if mode == "valid" or transposed or max(keys["stride"]) == 1 or min(keys["stride"]) < 1:
        return valid_case(transposed, rank, padding=0 if transposed else mode, **keys)
    # With a stride, `same` is TensorFlow's.
    output = tuple(-(-n // s) for n, s in zip(keys["size"], keys["stride"], strict=True))
    axes = zip(keys["size"], reach, keys["stride"], output, strict=True)
    return case_with_output(
        False, tuple(max((o - 1) * s + e - n, 0) // 2 for n, e, s, o in axes), output, **keys
    )


def _is_depthwise(values: Mapping[str, Any]) -> bool:
    """Beside an op or a number of groups, a multiplier of 1 is only a default."""
    implied = "multiplier" in values and (values["multiplier"] != 1 or not {"plain", "groups"} & set(values))
    return bool(values.get("depthwise", implied))


def _depthwise(values: Mapping[str, Any], sources: Mapping[str, str]) -> dict[str, int]:
    """It has a group for each input channel, and by default as many output channels."""
    channels = values.get("in_channels", values.get("groups"))
    if channels is None:
        raise BadInput("a depthwise layer needs its in_channels; add them")
    keys = {"in_channels": channels, "groups": channels}
    keys["out_channels"] = channels * values.get("multiplier", 1)
    for key in ("groups", *(["out_channels"] if "multiplier" in values else [])):
        if values.get(key, keys[key]) != keys[key]:
            raise BadInput(f"column {quote(sources[key])}: this depthwise layer has {keys[key]}; correct it")
    return keys | {key: values[key] for key in keys if key in values}


def _on_axes(
    key: str, default: Sequence[Any], values: Mapping[str, Any], sources: Mapping[str, str]
) -> Shape:
    whole, rank = values.get(key, ()), len(default)
    if len(whole) == 2 * rank and key == "padding" and len(set(whole)) == 1:
        whole = whole[:1]
    if len(whole) not in (0, 1, rank):
        cure = "write one number, or one for each axis"
        raise BadInput(
            f"column {quote(sources[key])}: {len(whole)} numbers for {rank} axes are ambiguous; {cure}"
        )
    for name in (f"{key}_{axis}" for axis in AXES[:-rank]):
        if values.get(name) not in (None, 1 if default[0] is None else DEFAULTS[FOLLOWERS.get(key, key)]):
            raise BadInput(f"column {quote(sources[name])}: the row's op has no such axis; empty the cell")
    numbers = []
    for place, axis in enumerate(AXES[-rank:]):
        shared, own = whole[place % len(whole)] if whole else None, values.get(f"{key}_{axis}")
        if None not in (shared, own) and shared != own:
            column = quote(sources[f"{key}_{axis}"])
            raise BadInput(f"column {column}: {own} contradicts column {quote(sources[key])}; remove one")
        number = next((one for one in (own, shared, default[place]) if one is not None), None)
        if number is None:
            raise BadInput(f"it has no {key}_{axis}; fill in a column {key} or {key}_{axis}")
        numbers.append(number)
    return tuple(numbers)


def _agreeing(case: Case, values: Mapping[str, Any], sources: Mapping[str, str]) -> Case:
    """A key's column that was edited beside the line leaves two cases to choose from."""
    own = case.flat() | {"rank": case.rank, "transposed": case.transposed, "plain": not case.transposed}
    own["1d"] = case.rank == 1
    for key, value in values.items():
        if key in (*_OUTPUT, *_SHAPES.values(), "depthwise", "multiplier"):
            continue
        if key in AXIS_KEYS:
            value, own[key] = value * (case.rank // len(value)), case.numbers(key)
        # A spreadsheet rounds the long seed of a case on the user's data.
        if own.get(key) != value and not case.source.supplied:
            raise BadInput(f"column {quote(sources[key])}: it contradicts the column case; remove one")
    return case
