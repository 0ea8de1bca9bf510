"""The errors that sweep raises on purpose, and the wording that they share."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_LONGEST_QUOTE = 80


class SweepError(Exception):
    """The root of sweep's errors. The message names the cause and the cure."""


class BadInput(SweepError):
    """A config, case, device or option that cannot be used as written. Exit code 2."""


class IncompleteRun(SweepError):
    """Something that was asked for went unchecked. Exit code 3."""


def quote(value: object) -> str:
    """A user's value, short enough for a message."""
    text = repr(value)
    return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + "..."


def suggest(word: object, choices: Iterable[str]) -> str:
    """The cure for a word that is not among `choices`."""
    choices = list(choices)
    nearest = difflib.get_close_matches(str(word).lower()[:_LONGEST_QUOTE], choices, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"use one of: {', '.join(choices)}"


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` (a file, a line, a key) before the message of any BadInput raised inside."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None
