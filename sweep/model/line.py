"""Reading a case line."""

import re
from typing import Any

from sweep.model.case import Case
from sweep.model.errors import BadInput, quote, suggest
from sweep.model.keys import DEFAULTS, ONE_AXIS_KEYS, OWN_DATA, REQUIRED, read_value
from sweep.model.validity import why_invalid

EXAMPLE = "conv2d size=8 kernel=3"


def read_keys(line: str) -> dict[str, Any]:
    """The keys that a line states, without the defaults."""
    words = re.sub(r" ?= ?", "=", " ".join(line.split())).split()
    if not words or "=" in words[0].removeprefix("op="):
        raise BadInput(f"a case line starts with its op, as in {EXAMPLE!r}")
    values = {"op": read_value("op", words[0].removeprefix("op="))}
    for word in words[1:]:
        key, equals, written = word.partition("=")
        if not equals:
            raise BadInput(f"{quote(word)} is not KEY=VALUE; write the case as in {EXAMPLE!r}")
        if key in ONE_AXIS_KEYS:
            raise BadInput(f"{quote(word)}: a line gives all axes at once, as in {ONE_AXIS_KEYS[key]}=5x3")
        if key not in DEFAULTS:
            raise BadInput(f"unknown key {quote(key)} in {quote(word)}; {suggest(key, DEFAULTS)}")
        if key in values:
            raise BadInput(f"{key} is given twice; remove {quote(word)} or the one before it")
        values[key] = written if (key, written) == ("fill", OWN_DATA) else read_value(key, written)
    for key in REQUIRED:
        if key not in values:
            raise BadInput(f"{key} is missing; add it, as in {EXAMPLE!r}")
    return values


def parse_line(line: str) -> Case:
    case = Case.of(**read_keys(line))
    if reason := why_invalid(case):
        raise BadInput(f"not a valid case: {reason}")
    return case
