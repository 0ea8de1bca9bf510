"""Reading rules for known failures from a file."""

import dataclasses
import re
import tomllib
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path
from typing import Any

from sweep.cases import settings
from sweep.cases.config import Source, read_file, read_toml, shipped_folder
from sweep.cases.expression import Expression
from sweep.cases.plan import why_it_cannot_run
from sweep.model.errors import BadInput, located, quote, suggest
from sweep.model.files import expanded
from sweep.model.known_rule import KnownRule
from sweep.model.line import parse_line
from sweep.model.roles import TENSORS
from sweep.model.verdict import ALWAYS_FAILING, Status
from sweep.model.versions import read_condition

SHIPPED_RULES = "upstream"
# In force without being asked for.
STANDING_RULES = "accelerators"


# By case line and device label: the rules that are about them, by their numbers.
Expectations = dict[tuple[str, str], dict[int, KnownRule]]


_REQUIRED = ("reason", "device", "where")
_FAILING = [status.value for status in Status if status in ALWAYS_FAILING or status is Status.IMPRECISE]
_SINGULARS = {"devices": "device", "tensor": "tensors", "status": "statuses", "example": "examples"}


def locate_rules(name: str, folder: Path = Path()) -> str:
    """A name that finds the same file from any working directory."""
    path = folder / expanded(name)
    is_shipped = name == SHIPPED_RULES or (name in _shipped_files() and not path.is_file())
    return name if is_shipped else str(path.absolute())


def _shipped_files() -> dict[str, Path]:
    return {path.stem: path for path in (shipped_folder() / "known").glob("*.toml")}


def read_rules(name: str) -> list[KnownRule]:
    path = _shipped_files().get(name, Path(name))
    try:
        return parse_rules(read_file(path, name, "a TOML file of [[known]] rules"))
    except FileNotFoundError:
        cure = f"check the path, or name shipped rules: {', '.join(sorted(_shipped_files()))}"
        raise BadInput(f"there is no file {name} of known failures; {cure}") from None


@cache
def shipped_rules() -> list[KnownRule]:
    return read_rules(SHIPPED_RULES)


def with_the_bugs_name(rule: KnownRule) -> KnownRule:
    """A shipped rule, with the name and the link that the ledger gives its bug."""
    bug = next((one for one in _shipped_bugs() if rule.reason in one.get("reasons", ())), None)
    if bug is None:
        return rule
    first = next(one for one in shipped_rules() if one.reason in bug["reasons"])
    link = rule.link or bug.get("link") or first.link
    return dataclasses.replace(rule, reason=f"{bug['name']}: {rule.reason}", link=link)


@cache
def _shipped_bugs() -> list[dict[str, Any]]:
    return list(tomllib.loads(_shipped_files()[SHIPPED_RULES].read_text(encoding="utf-8"))["bug"])


@cache
def standing_rules() -> list[KnownRule]:
    return read_rules(STANDING_RULES)


def parse_rules(source: Source) -> list[KnownRule]:
    document = read_toml(source)
    if "known" in document:
        document.pop("bug", None)  # the shipped ledger's tables, which are no rules
    tables = document.pop("known", [])
    tables = tables if isinstance(tables, list) else [tables]
    if document or not all(isinstance(table, dict) for table in tables):
        stray = quote(next(iter(document), "known"))
        raise BadInput(f"{source.name}: {stray} is no rule; start each rule with a [[known]] line")
    return [_rule(table, f"{source.name}: rule {number}") for number, table in enumerate(tables, 1)]


def _rule(table: dict[str, Any], origin: str) -> KnownRule:
    values = {}
    for written, value in table.items():
        key = _SINGULARS.get(written, written)
        with located(f"{origin}: {written} = {quote(value)}"):
            if key not in _READERS:
                raise BadInput(f"unknown key {quote(key)}; {suggest(key, _READERS)}")
            if key in values:
                raise BadInput(f"{key} is given twice; remove one")
            values[key] = _READERS[key](value)
    for key in _REQUIRED:
        if key not in values:
            raise BadInput(f"{origin}: {key} is missing; every rule needs {', '.join(_REQUIRED)}")
    where = Expression(values["where"], f"{origin}: where = {quote(values['where'])}")
    for line in values.get("examples", ()):
        case = parse_line(line)
        if reason := why_it_cannot_run(case):
            raise BadInput(
                f"{origin}: the example {quote(line)} cannot run: {reason.partition(';')[0]}; choose another"
            )
        if line not in values.get("cases", ()) and not where.holds(case.flat()):
            raise BadInput(
                f"{origin}: where does not hold for the example {quote(line)}; correct one of them"
            )
    if "timeout" in values and not values.get("alone"):
        raise BadInput(f"{origin}: timeout is for cases that run alone; add alone = true")
    return KnownRule(**values)


def _among(choices: Collection[str]) -> Callable[[Any], tuple[str, ...]]:
    def read(value: object) -> tuple[str, ...]:
        for word in settings.texts(value):
            if word not in choices:
                raise BadInput(f"{quote(word)} cannot stand here; {suggest(word, choices)}")
        return tuple(settings.texts(value))

    return read


def _versions(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or not all(isinstance(text, str) for text in value.values()):
        raise BadInput('use a table of texts, as in { torch = ">=2.1,<2.9" }')
    for text in value.values():
        read_condition(text)
    return value


def _option(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"\w+=\w+", value):
        raise BadInput('use one option of the device, as in "onednn=off"')
    return value


def _lines(value: object) -> tuple[str, ...]:
    return tuple(parse_line(line).line for line in settings.texts(value))


_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(
        ("reason", "where", "link", "platform", "hardware", "kernel", "message", "same_as", "cause"),
        settings.TEXT,
    ),
    "device": lambda value: tuple(settings.texts(value)),
    "versions": _versions,
    "tensors": _among(TENSORS),
    "statuses": _among(_FAILING),
    "cured_by": _option,
    **dict.fromkeys(("alone", "in_library", "unless_strict", "without_vnni"), settings.FLAG),
    **dict.fromkeys(("examples", "cases"), _lines),
    "timeout": settings.SECONDS,
}
