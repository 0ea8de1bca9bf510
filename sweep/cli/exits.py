"""Exit codes, and what is printed on the way out."""

import contextlib
import functools
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import TextIO

import typer

from sweep.model.errors import BadInput, SweepError
from sweep.model.text import printable

_COLOURS = {"PASSED": "green", "FAILED": "red", "INCOMPLETE": "yellow"}


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3
    INTERRUPTED = 130

    @classmethod
    def of(cls, complete: bool, failed: bool) -> "Exit":
        return cls.INCOMPLETE if not complete else cls.FAILED if failed else cls.OK


def show(lines: Iterable[str], stream: TextIO | None = None) -> None:
    """Print results. A reader that leaves early, such as `head`, changes no exit code."""
    stream = stream or sys.stdout
    coloured = stream.isatty() and not os.environ.get("NO_COLOR")
    try:
        for line in map(printable, lines):
            colour = coloured and _COLOURS.get(line.partition(":")[0])
            print(typer.style(line, fg=colour, bold=True) if colour else line, file=stream)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def with_exit_codes(command: Callable[..., Exit]) -> Callable[..., None]:
    """Nothing but a verdict may end in 1, which Python gives to any uncaught exception."""

    @functools.wraps(command)
    def guarded(*args: object, **kwargs: object) -> None:
        # CI cancels a job with SIGTERM.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            code = command(*args, **kwargs)
        except KeyboardInterrupt as error:
            code = _complain("interrupted", error, Exit.INTERRUPTED)
        except SweepError as error:
            code = _complain(
                f"error: {error}", error, Exit.BAD_INPUT if isinstance(error, BadInput) else Exit.INCOMPLETE
            )
        except Exception as error:
            code = _complain(
                f"{traceback.format_exc()}internal error; please report it", error, Exit.INCOMPLETE
            )
        raise typer.Exit(code)

    return guarded


def _complain(text: str, error: BaseException, code: Exit) -> Exit:
    with contextlib.suppress(OSError):  # the log may be on the disk that is full
        print(printable("\n".join([text, *getattr(error, "__notes__", [])])), file=sys.stderr)
    return code
