"""A command line of MIOpenDriver."""

import itertools
import re
from functools import lru_cache
from typing import Any

from sweep.cases.importers.imported import Irrelevant, Problem, Skip, dtype_named, grads_for, valid_case
from sweep.model.case import Case

# A command may be quoted, or be a list of words, or a cell of a table.
_PUNCTUATION = re.compile(r"""\\[nrt]|["'`=,()\[\]{}\\]""")
_COMMAND_END = re.compile(r"[;|&>]|\s#(?![0-9])[^\n]*|(?=MIOpenDriver)")
_COMMENT = re.compile(r"\s*#(?![0-9])")
_DASHES = re.compile("[\N{EN DASH}\N{MINUS SIGN}]")
_CONV = "conv(?:b?fp|int|tf|bf)?"
# Where a command starts. After -m the word `conv` is only a mode.
_START = re.compile(rf"(?<![^\s:])(?<!-m )(?<!--mode )(?=(?:{_CONV}\d*|CBAInfer\w*)(?: [-$]|$))")
# A quick test, which spares the lines of a long log that only say "convolution".
_MAY_START = re.compile(f"{_CONV}(?![a-z])|CBAInfer")
# Lists such as IREE's leave out the driver's name, and scripts keep it in a variable. So many flags tell
# such a command from another program's, when it does not start its line.
_TELLING_FLAGS = 4
# These say how the driver runs, checks and reports.
_IMMATERIAL = re.compile(
    r"-[tVisSwPoCG]|--(time|verify|iter|search|solution|wall|printconv|dump_output|verification_cache|gpualloc)"
)
# The long name of each flag that matters, its letter and the driver's default.
_FLAGS: dict[str, tuple[str, Any]] = {
    "spatial_dim": ("_", 2),
    "batchsize": ("n", 100),
    "in_channels": ("c", 3),
    "out_channels": ("k", 32),
    "group_count": ("g", 1),
    "forw": ("F", 0),
    "bias": ("b", 0),
    "mode": ("m", "conv"),
    "pad_mode": ("z", "default"),
    "in_layout": ("I", ""),
    "fil_layout": ("f", ""),
    "out_layout": ("O", ""),
}
_ON_AXES = {
    "size": ("in", "!HW", 32),
    "kernel": ("fil", "@yx", 3),
    "stride": ("conv_stride", "#uv", 1),
    "padding": ("pad", "$pq", 0),
    "dilation": ("dilation", "^lj", 1),
    "output_padding": ("trans_output_pad", "%YX", 0),
}
_FLAGS |= {
    f"{stem}_{axis}": (letter, default)
    for stem, letters, default in _ON_AXES.values()
    for axis, letter in zip("dhw", letters, strict=True)
}
_NAMES = {spelling: name for name, (letter, _) in _FLAGS.items() for spelling in (f"--{name}", f"-{letter}")}
_CHANNELS_LAST = ("NHWC", "NDHWC")
_LAYOUTS = {"input_layout": "in_layout", "weight_layout": "fil_layout", "grad_layout": "out_layout"}


def commands_in(line: str) -> list[str]:
    if not _MAY_START.search(line) or _COMMENT.match(line):
        return []
    commands = []
    for part in _COMMAND_END.split(line):
        pieces = _START.split(" ".join(_words(part)))
        for before, command in itertools.pairwise(pieces):
            is_named = re.fullmatch(r"MIOpenDriver\S*[ :]*", before)
            if is_named or len(_NAMES.keys() & command.split()) >= (_TELLING_FLAGS if before else 1):
                commands.append(command)
    return commands


def starts_with_a_flag(line: str) -> bool:
    words = _words(line)
    return len(words) > 1 and words[0] in _NAMES


def _words(text: str) -> list[str]:
    return _DASHES.sub("-", _PUNCTUATION.sub(" ", text)).split()


@lru_cache(maxsize=2**14)
def problem(command: str, is_logged: bool) -> Problem:
    """MIOpen's own log spells out every flag, so there a missing one is no default."""
    driver, *words = command.split()
    try:
        if driver.startswith("CBAInfer"):
            if re.search(r"-[FJ] 2\b", command):
                raise Irrelevant("it fuses a normalization and an activation")
            raise Skip("sweep does not read MIOpenDriver's fusions; write it as a command conv")
        if is_logged and not {"-F", "-t"} & {*words}:
            raise Skip("its line is cut short")
        flags = _flags(words)
        case = _case(driver, flags)
    except Skip as skip:
        return Problem(skip)
    unread = (word for word in words if re.match("--?[a-zA-Z]", word) and word not in _NAMES)
    left_out = [f"the flag {word[:30]}" for word in unread if not _IMMATERIAL.fullmatch(word)]
    layouts = {flags[name] for name in _LAYOUTS.values()} - {"", "NCHW", "NCDHW", *_CHANNELS_LAST}
    return Problem(case, left_out + [f"the layout {name[:20]}" for name in layouts])


def _flags(words: list[str]) -> dict[str, Any]:
    flags = {name: default for name, (_, default) in _FLAGS.items()}
    for word, value in zip(words, [*words[1:], ""], strict=False):
        if name := _NAMES.get(word):
            if isinstance(flags[name], int) and not re.fullmatch(r"-?[0-9]{1,18}\.?", value):
                raise Skip(f"its {word} has no whole number")
            flags[name] = int(value.rstrip(".")) if isinstance(flags[name], int) else value
    if not _NAMES.keys() & words:
        raise Skip("it names no shape")
    return flags


def _case(driver: str, flags: dict[str, Any]) -> Case:
    dtype = dtype_named(driver.removeprefix("conv") or "fp32")
    rank, transposed = flags["spatial_dim"], flags["mode"] == "trans"
    if rank not in (2, 3) or flags["mode"] not in ("conv", "trans") or flags["forw"] not in range(8):
        raise Skip("MIOpenDriver takes no such spatial_dim, mode or direction")
    keys: dict[str, Any] = {
        key: tuple(flags[f"{stem}_{a}"] for a in "dhw"[-rank:]) for key, (stem, _, _) in _ON_AXES.items()
    }
    if not transposed:
        del keys["output_padding"]
        plain = max(keys["dilation"]) == 1 or max(keys["kernel"]) == 1
        if plain and flags["pad_mode"] in ("same", "valid") and min(keys["stride"]) > 0:
            axes = zip(keys["size"], keys["kernel"], keys["stride"], strict=True)
            same = flags["pad_mode"] == "same"
            keys["padding"] = tuple(max(k - (n % s or s), 0) // 2 * same for n, k, s in axes)
    mask = flags["forw"] or 7
    wanted = [
        name for name, bit in (("input", 2), ("weight", 4), ("bias", 4 if flags["bias"] else 0)) if mask & bit
    ]
    layouts: dict[str, Any] = {
        key: "channels_last" for key, flag in _LAYOUTS.items() if flags[flag] in _CHANNELS_LAST
    }
    if not wanted:
        layouts.pop("grad_layout", None)
    return valid_case(
        transposed,
        rank,
        batch=flags["batchsize"],
        in_channels=flags["in_channels"],
        out_channels=flags["out_channels"],
        groups=max(flags["group_count"], 1),
        bias=bool(flags["bias"]),
        dtype=dtype,
        grads=grads_for(wanted),
        **keys,
        **layouts,
    )
