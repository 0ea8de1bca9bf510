"""Exit codes and printing. A standard stream that is closed or full must not cost a run."""

import contextlib
import errno
import functools
import io
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any, TextIO

import typer

from sweep.model.errors import BadInput, IncompleteRun, SweepError, quote
from sweep.model.text import printable

# Any look at a path that the user gave may raise these.
_BAD_PATH = (errno.ENAMETOOLONG, errno.ELOOP, errno.EACCES, errno.ENOTDIR)
_COLOURS = {"PASSED": "green", "FAILED": "red", "INCOMPLETE": "yellow"}
_NAMES = ("stdin", "stdout", "stderr")


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    INCOMPLETE = 3
    INTERRUPTED = 130

    @classmethod
    def of(cls, complete: bool, failed: bool) -> "Exit":
        return cls.INCOMPLETE if not complete else cls.FAILED if failed else cls.OK


def print_lines(lines: Iterable[str], stream: TextIO | None = None) -> None:
    """Print results. A reader that leaves early, such as `head`, changes no exit code."""
    stream = stream or sys.stdout
    coloured = stream.isatty() and not os.environ.get("NO_COLOR")
    try:
        for line in map(printable, lines):
            colour = coloured and _COLOURS.get(line.partition(":")[0])
            print(typer.style(line, fg=colour, bold=True) if colour else line, file=stream)
        stream.flush()
    except OSError as error:
        discard(stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise IncompleteRun(unwritten(error)) from None


def unwritten(error: OSError) -> str:
    return f"cannot write to standard output ({error.strerror}); free some space, or send it elsewhere"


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
            if isinstance(error, OSError) and error.errno in _BAD_PATH and error.filename:
                problem = f"error: {quote(os.fsdecode(error.filename))}: {error.strerror}; name another path"
                raise typer.Exit(_complain(problem, error, Exit.BAD_INPUT)) from None
            code = _complain(
                f"{traceback.format_exc()}internal error; please report it", error, Exit.INCOMPLETE
            )
        raise typer.Exit(code)

    return guarded


def _complain(text: str, error: BaseException, code: Exit) -> Exit:
    print(printable("\n".join([text, *getattr(error, "__notes__", [])])), file=sys.stderr)
    return code


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        with contextlib.suppress(OSError):
            return super().write(data)
        return len(data)


def prepare_streams() -> None:
    for descriptor, name in enumerate(_NAMES):
        if getattr(sys, name) is None:
            # Or the next file that is opened would take its number, and get what a library prints.
            discard(descriptor)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", closefd=False))
    # Progress and messages are lost on a full disk, and the work goes on.
    raw = _Forgiving(sys.stderr.fileno(), "w", closefd=False)
    sys.stderr = io.TextIOWrapper(raw, sys.stderr.encoding, "backslashreplace", write_through=True)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]


def discard(descriptor: int) -> None:
    """Point it at the null device."""
    os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    os.set_inheritable(descriptor, True)
