"""Conditions on a library's version, such as `>=2.1,<2.9`.

The `packaging` library would do, but a bare machine with torch need not have it.
"""

import operator
import re

from sweep.model.errors import BadInput, quote

_CLAUSE = re.compile(r"\s*(==|!=|<=|>=|<|>)?\s*([0-9]{1,9}(?:\.[0-9]{1,9})*)(?:\.\*)?\s*")
_COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
}


def read_condition(text: str) -> list[tuple[str, list[int]]]:
    clauses = []
    for part in text.split(","):
        if not (clause := _CLAUSE.fullmatch(part)):
            raise BadInput(f"{quote(text)} is no condition on a version; write it as in 2.9 or >=2.1,<2.9")
        clauses.append((clause[1] or "==", _numbers(clause[2])))
    return clauses


def satisfies(version: str, condition: str) -> bool:
    """Only as many numbers count as the condition gives: 2.9.1+cu128 is 2.9, and is not above it."""
    numbers = _numbers(version)
    return bool(numbers) and all(
        _COMPARISONS[sign]((numbers + [0] * len(wanted))[: len(wanted)], wanted)
        for sign, wanted in read_condition(condition)
    )


def _numbers(version: str) -> list[int]:
    release = re.match(r"[0-9]+(\.[0-9]+)*", version)
    return [int(number) for number in release[0].split(".")] if release else []
