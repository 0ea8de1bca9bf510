"""What goes beside a repro script: a report for the library's tracker, and a rule for known failures."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sweep.cases.expression import Expression
from sweep.model.finding import Finding
from sweep.model.line import parse_line
from sweep.model.markdown import code, fenced
from sweep.model.text import one_line, shorten

FLAKY = "It shows only sometimes, so the rule tells where it can."
_LONGEST_OUTPUT = 3000
_LONGEST_LINE = 100


class Failure(NamedTuple):
    """A row of the run that a finding takes in."""

    case: str
    status: str
    message: str


def issue_text(finding: Finding, device: Mapping[str, Any], system: str, script: str, output: str) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in device["versions"].items())
    flags = ", ".join(f"{name}={value}" for name, value in device["flags"].items())
    facts = {
        "Smallest case": finding.minimal_case,
        "Only after": "; ".join(finding.after),
        "Symptom": finding.symptom,
        "Symptom seen on": finding.symptom_case,
        "Fails when": finding.rule or "no short rule fits",
        "Device": finding.device,
        "Versions": versions,
        "Settings": flags,
        "Hardware": device["hardware"],
        "System": system,
    }
    lines = [f"# {title(finding)}", ""]
    lines += [f"- **{name}:** {code(value)}" for name, value in facts.items() if value]
    if finding.rule_on_run:
        lines += ["", f"In a sweep, that condition covered {finding.rule_on_run}."]
    if finding.rule and finding.rule_on_new_cases:
        lines.append(f"Of new cases on both sides of its boundary, it covered {finding.rule_on_new_cases}.")
    lines += [line for note in finding.notes for line in ("", note)]
    if finding.symptom_map:
        lines += ["", *fenced(finding.symptom_map, "text")]
    lines += ["", "## To reproduce", "", *fenced(script, "python")]
    if output:
        lines += ["", "It prints:", "", *fenced(output[-_LONGEST_OUTPUT:], "text")]
    return "\n".join(lines) + "\n"


def title(finding: Finding) -> str:
    verbs = {
        "wrong": "is wrong",
        "imprecise": "is imprecise",
        "wrong_shape": f"has the wrong {finding.cause}",
        "error": "raises an error",
        "crash": "crashes",
        "timeout": "hangs",
    }
    return f"{finding.tensor} of {finding.op} {verbs[finding.status]}"


def known_rule_text(finding: Finding, device: Mapping[str, Any], failures: Sequence[Failure]) -> str:
    """It covers each of `failures`: those outside the finding's rule are listed by their lines."""
    where = Expression(finding.rule or "false", "a rule")
    shows_alone = finding.reproduced and not finding.after and FLAKY not in finding.notes
    lines = [*(one.case for one in failures), *[finding.minimal_case] * shows_alone]
    keys: dict[str, Any] = {
        "reason": shorten(one_line(f"{title(finding)}: {finding.symptom}"), 200),
        "device": finding.device,
        "where": finding.rule or "false",
        "cases": [line for line in dict.fromkeys(lines) if not where.holds(parse_line(line).flat())],
        "example": finding.minimal_case if shows_alone else "",
        "tensors": finding.tensors,
        "statuses": list(dict.fromkeys(one.status for one in failures)),
        "message": _shared_words(finding.cause, failures) if finding.status == "error" else "",
        "alone": finding.status in ("crash", "timeout"),
    }
    text = ["[[known]]", *(f"{key} = {_toml(value)}" for key, value in keys.items() if value)]
    releases = {name: re.match(r"[0-9]+(\.[0-9]+)*", device["versions"][name]) for name in device["versions"]}
    if pins := [f'{json.dumps(name)} = "{release[0]}"' for name, release in releases.items() if release]:
        text.append(f"versions = {{ {', '.join(pins)} }}")
    warning = (
        []
        if finding.rule
        else ["# No short rule fits this failure, so this covers only the cases that failed."]
    )
    return "\n".join([*warning, *text]) + "\n"


def _shared_words(cause: str, failures: Sequence[Failure]) -> str:
    """The longest stretch of the cause that every message has, and that no number can change."""
    pieces = (
        piece.strip() for piece in re.split(r" \(\S+, line .*|\S*(?:(?<![A-Z])N(?![a-z])|[0-9])\S*", cause)
    )
    shared = (piece for piece in pieces if all(piece in one.message for one in failures))
    return max(shared, key=len, default="")


def _toml(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) < _LONGEST_LINE else json.dumps(value, ensure_ascii=False, indent=4)
