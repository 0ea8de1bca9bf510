"""A command line of MIOpenDriver."""

import re
from functools import lru_cache
from typing import Any

from sweep.cases.importers.imported import Skip, dtype_named, grads_for, valid_case
from sweep.model.case import Case

_LINE = re.compile(r"""MIOpenDriver(?:\.exe)?["']?\s+(conv\w*(?:\s(?:(?!MIOpenDriver)[^;|&>])*|$))""")
# Lists such as IREE's leave out the driver's name.
_BARE_LINE = re.compile(r"""\s*["']?(conv(?:b?fp\d+|int\d+)?\s+--?[^\s-]+[\s=][^;|&>]*)""")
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
_LAYOUTS = {"input_layout": "in_layout", "weight_layout": "fil_layout", "grad_layout": "out_layout"}


def commands_in(line: str) -> list[str]:
    if "MIOpenDriver" in line:
        return [] if line.startswith("#") else _LINE.findall(line)
    return [bare[1]] if (bare := _BARE_LINE.match(line)) and _NAMES.keys() & bare[1].split() else []


@lru_cache(maxsize=2**14)
def problem(command: str) -> Case | Skip:
    try:
        return _case(*command.split())
    except Skip as skip:
        return skip


def _flags(words: tuple[str, ...]) -> dict[str, Any]:
    flags = {name: default for name, (_, default) in _FLAGS.items()}
    bare = [part.strip("\"'`,;)") for word in words for part in word.split("=", 1)]
    for word, value in zip(bare, [*bare[1:], ""], strict=False):
        if word == "#":
            break
        if name := _NAMES.get(word):
            if isinstance(flags[name], int) and not re.fullmatch("-?[0-9]{1,18}", value):
                raise Skip(f"its {word} has no whole number")
            flags[name] = int(value) if isinstance(flags[name], int) else value
    if not _NAMES.keys() & bare:
        raise Skip("it names no shape")
    return flags


def _case(driver: str, *words: str) -> Case:
    flags, dtype = _flags(words), dtype_named(driver.removeprefix("conv") or "fp32")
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
        name for name, bit in (("input", 2), ("weight", 4), ("bias", 4 * bool(flags["bias"]))) if mask & bit
    ]
    layouts: dict[str, Any] = {
        key: "channels_last" for key, flag in _LAYOUTS.items() if flags[flag] in ("NHWC", "NDHWC")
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
