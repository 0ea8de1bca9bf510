"""A grid on the command line, as in `conv2d size=12,16 kernel=2,3 padding=kernel//2`."""

import json
import re

from sweep.model.errors import BadInput, quote

EXAMPLE = "conv2d size=12,16 kernel=2,3 stride=1,2"
# A key stands after a space and before a single equals sign.
_KEY = re.compile(r"\s(\w+)\s*=(?!=)")


def is_a_grid(text: str) -> bool:
    return bool(re.match(r"\s*(op\s*=\s*)?conv[\w,\s]*\s\w+\s*=", text))


def as_toml(text: str) -> str:
    """The config that has this one grid."""
    ops, *rest = _KEY.split(re.sub(r"^\s*op\s*=", "", text))
    lines, seen = ["[[grid]]", f"op = {json.dumps(ops.replace(',', ' ').split())}"], {"op"}
    for key, written in zip(rest[::2], rest[1::2], strict=True):
        if key in seen:
            raise BadInput(f"{quote(text)}: {key} is given twice; list its values once, as in {key}=3,5")
        seen.add(key)
        bare = re.sub(r"""^(["'])([^"']*)\1$""", r"\2", written.strip())
        if not (values := bare if key == "where" else _alternatives(bare)):
            raise BadInput(f"{quote(text)}: {key} has no value; write the grid as in {EXAMPLE!r}")
        lines.append(f"{key} = {json.dumps(values, ensure_ascii=False)}")
    return "\n".join(lines) + "\n"


def _alternatives(written: str) -> list[str]:
    """A comma within brackets belongs to an expression."""
    items, depth = [""], 0
    for character in written:
        depth += (character in "([") - (character in ")]")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]
