"""What goes beside a repro script: a report for the library's tracker, and a rule for known failures."""

import json
import re
from collections.abc import Mapping
from typing import Any

from sweep.model.finding import Finding
from sweep.model.markdown import code, fenced
from sweep.model.text import one_line, shorten

_LONGEST_OUTPUT = 3000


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


def known_rule_text(finding: Finding, device: Mapping[str, Any]) -> str:
    """Where no short rule fits, it covers the op, and says so."""
    keys: dict[str, Any] = {
        "reason": shorten(one_line(f"{title(finding)}: {finding.symptom}"), 200),
        "device": finding.device,
        "where": finding.rule or f"op == {finding.op}",
        "tensors": finding.tensors,
        "statuses": [finding.status],
    }
    if finding.status == "error":
        keys["message"] = max(re.split(r"\bN\b| \(.*, line ", finding.cause), key=len).strip()
    if finding.status in ("crash", "timeout"):
        keys["alone"] = True
    lines = [
        "[[known]]",
        *(f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in keys.items() if value),
    ]
    releases = {name: re.match(r"[0-9]+(\.[0-9]+)*", device["versions"][name]) for name in device["versions"]}
    if pins := [f'{json.dumps(name)} = "{release[0]}"' for name, release in releases.items() if release]:
        lines.append(f"versions = {{ {', '.join(pins)} }}")
    warning = [] if finding.rule else ["# No short rule fits this failure: narrow `where` before you use it."]
    return "\n".join([*warning, *lines]) + "\n"
