"""Text from devices and users, set in Markdown so that it stays text."""

import re

from sweep.model.text import one_line, printable


def code(text: str) -> str:
    text = one_line(text)
    if "`" in text:
        return f"{_ticks(text, 1)} {text} {_ticks(text, 1)}"
    return f"`{text}`" if text else ""


def fenced(text: str, language: str = "text") -> list[str]:
    return [_ticks(text, 3) + language, printable(text).rstrip(), _ticks(text, 3)]


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))
