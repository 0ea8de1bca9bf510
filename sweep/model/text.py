"""Text from devices and users, made fit to store and to print: plain, in tables and in Markdown."""

import re
import sys
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
# Control characters would drive a terminal, and lone surrogates cannot be written as UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# Not the rest of a URL or of a relative path, and not the system's own files.
_FOLDERS = re.compile(r"""(?<![\w./~)\]}*<-])(?<!:(?=//))/(?!(?:dev|proc|sys)/)(?:[^\s/'"`]+/)+""")


def printable(text: str) -> str:
    text = _COLOUR.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def without_folders(text: str, files: Iterable[object] = ()) -> str:
    """Each absolute path is cut to its last name, so that the text can be published.

    A space ends a path, except within the folders of `files`, of the working directory and of Python.
    """
    paths = [Path(str(one)).parent for one in files] + [Path.cwd(), Path.home(), Path(sys.prefix)]
    spaced = {str(one) for path in paths for one in (path, *path.parents) if " " in str(one)}
    for folder in sorted(spaced, key=len, reverse=True):
        text = text.replace(folder, "/folder")
    return _FOLDERS.sub("", text)


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def percent(share: float) -> str:
    """It rounds down, so that 100% means all."""
    return "under 1%" if 0 < share < 0.01 else f"{int(100 * share + 1e-9)}%"


def listed(names: Sequence[str], total: int) -> str:
    """The first names of so many."""
    return ", ".join(names) + (f" and {total - len(names):,} more" if total > len(names) else "")


def code(text: str) -> str:
    text = one_line(text)
    if "`" in text:
        return f"{_ticks(text, 1)} {text} {_ticks(text, 1)}"
    return f"`{text}`" if text else ""


def fenced(text: str, language: str = "text") -> list[str]:
    return [_ticks(text, 3) + language, printable(text).rstrip(), _ticks(text, 3)]


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`+", text)), default=0))


def format_table(rows: Sequence[Sequence[str]], left: Collection[int] = (0,)) -> list[str]:
    """Columns are aligned right, but for those in `left`."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if number in left else cell.rjust(width)
            for number, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def paragraphs(*sections: Sequence[str]) -> list[str]:
    """The lines of those that have any, with an empty line between."""
    return [line for section in sections if section for line in ("", *section)][1:]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]
