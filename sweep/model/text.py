"""Making text from devices and users fit to store and to print."""

import re
from collections.abc import Sequence

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Control characters would drive a terminal, and lone surrogates cannot be written as UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    text = _COLOUR.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def percent(share: float) -> str:
    """Rounded down, so that 100% means all."""
    return "under 1%" if 0 < share < 0.01 else f"{int(100 * share + 1e-9)}%"


def listed(names: Sequence[str], total: int) -> str:
    """The first names of so many."""
    return ", ".join(names) + (f" and {total - len(names):,} more" if total > len(names) else "")
