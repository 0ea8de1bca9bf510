"""A rule for known failures, and reading it from a file or a manifest."""

import dataclasses
import re
import tomllib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweep.cases import settings
from sweep.cases.config import Source, read_file, read_toml, shipped_folder
from sweep.cases.expression import Expression
from sweep.cases.plan import why_it_cannot_run
from sweep.model.errors import BadInput, located, quote, suggest
from sweep.model.files import expanded
from sweep.model.line import parse_line
from sweep.model.tensors import TENSORS
from sweep.model.verdict import ALWAYS_FAILING, Status, Verdict
from sweep.model.versions import read_condition

if TYPE_CHECKING:  # a lane imports this, and may lack Arrow
    from sweep.store.folder import Manifest

SHIPPED_RULES = "upstream"
# In force without being asked for.
STANDING_RULES = "accelerators"


@dataclass(frozen=True)
class KnownRule:
    """The fields are the keys of a [[known]] table; docs/known-failures.md says what each means."""

    reason: str
    device: tuple[str, ...]
    where: str
    link: str = ""
    platform: str = ""
    hardware: str = ""
    versions: tuple[tuple[str, str], ...] = ()
    kernel: str = ""
    tensors: tuple[str, ...] = ()
    statuses: tuple[str, ...] = ()
    message: str = ""
    cured_by: str = ""
    same_as: str = ""
    alone: bool = False
    timeout: float | None = None
    in_library: bool = False
    examples: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    cause: str = ""
    unless_strict: bool = False
    without_vnni: bool = False

    def __str__(self) -> str:
        return f"{self.reason} ({self.link})" if self.link else self.reason

    def concerns(self, row: Verdict) -> bool:
        """For a row of a device and a case that the rule is about."""
        has_kernel = row.kernel is None or row.kernel.startswith(self.kernel)
        return has_kernel and (not self.tensors or row.tensor in self.tensors)

    def describes(self, row: Verdict) -> bool:
        has_status = not self.statuses or row.status.value in self.statuses
        has_cause = self.cause in ("", row.cause)
        return self.concerns(row) and has_status and has_cause and self.message in row.message

    @property
    def covers_faults(self) -> bool:
        """Whether it can be about a call that gives no tensor."""
        return not self.statuses or bool({Status.ERROR, Status.CRASH, Status.TIMEOUT} & set(self.statuses))


# By case line and device label: the rules that are about them, by their numbers.
Expectations = dict[tuple[str, str], dict[int, KnownRule]]


_REQUIRED = [field.name for field in dataclasses.fields(KnownRule) if field.default is dataclasses.MISSING]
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


def _versions(value: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict) or not all(isinstance(text, str) for text in value.values()):
        raise BadInput('use a table of texts, as in { torch = ">=2.1,<2.9" }')
    for text in value.values():
        read_condition(text)
    return tuple(value.items())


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


def describe_rules(rules: Sequence[KnownRule]) -> list[dict[str, Any]]:
    return [dataclasses.asdict(rule) | {"versions": dict(rule.versions)} for rule in rules]


def stored_rules(manifest: "Manifest") -> list[KnownRule]:
    """A shipped rule of a release that had no `in_library` comes back as it is shipped today."""

    def restore(stored: Mapping[str, Any]) -> KnownRule:
        values: dict[str, Any] = {
            key: tuple(one) if isinstance(one, list) else one for key, one in stored.items()
        }
        rule = replace(KnownRule(**values), versions=tuple(stored["versions"].items()))
        successors = () if "in_library" in stored else shipped_rules()
        return next(
            (one for one in successors if (one.reason, one.device) == (rule.reason, rule.device)), rule
        )

    return list(map(restore, manifest["known"]["rules"]))
