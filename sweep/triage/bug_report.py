"""The files of a finding: its script, a report for the library's tracker, and a rule for known failures."""

import io
import json
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sweep.model.line import parse_line
from sweep.model.notes import NAMED_CAUSES
from sweep.model.text import code, fenced, one_line, shorten, without_folders
from sweep.runner.child import describe_exit, name_of_exit
from sweep.store.export import write_whole
from sweep.store.findings import NO_RULE, Finding
from sweep.store.folder import RunFolder
from sweep.store.manifest import StoredDevice
from sweep.triage.columns import expression_of
from sweep.triage.repro import BUG, Script
from sweep.triage.trial import Trial

_LONGEST_OUTPUT = 3000
_LONGEST_LINE = 100
_SCRIPT_SECONDS = 180
# What a script raises for a gradient that is no tensor, and what autograd does for a missing one.
_NO_GRADIENT = ("has no attribute 'detach'", "not have been used in the graph")


class Failure(NamedTuple):
    """A row of the run that a finding takes in."""

    case: str
    status: str
    message: str
    cause: str = ""


def issue_text(finding: Finding, device: StoredDevice, system: str, script: str, output: str) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in device.versions.items())
    flags = ", ".join(f"{name}={value}" for name, value in device.flags.items())
    facts = {
        "Smallest case": finding.minimal_case,
        "Only after": "; ".join(finding.after),
        "Symptom": finding.symptom,
        "Symptom seen on": finding.symptom_case,
        "Fails when": finding.rule or NO_RULE,
        "Device": finding.device,
        "Versions": versions,
        "Settings": flags,
        "Hardware": device.hardware,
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
        "overflow": "overflows its dtype",
        "error": "raises an error",
        "crash": "crashes",
        "timeout": "hangs",
    }
    return f"{finding.tensor} of {finding.op} {verbs[finding.status]}"


def known_rule_text(finding: Finding, trial: Trial, device: StoredDevice, failures: Sequence[Failure]) -> str:
    """It covers each of `failures`: those outside the finding's rule are listed by their lines."""
    where = expression_of(finding.rule or "false")
    shows_alone = finding.reproduced and not trial.earlier and not trial.is_flaky
    lines = [*(one.case for one in failures), *([finding.minimal_case] if shows_alone else [])]
    keys: dict[str, Any] = {
        "reason": shorten(one_line(f"{title(finding)}: {finding.symptom}"), 200),
        "device": finding.device,
        "where": finding.rule or "false",
        "cases": [line for line in dict.fromkeys(lines) if not where.holds(parse_line(line).flat())],
        "example": finding.minimal_case if shows_alone else "",
        "tensors": finding.tensors,
        "statuses": list(dict.fromkeys(one.status for one in failures)),
        "message": _shared_words(finding.cause, failures) if finding.status == "error" else "",
        "cause": finding.cause
        if {one.cause for one in failures} == {finding.cause} & {*NAMED_CAUSES}
        else "",
        "alone": any(one.status in ("crash", "timeout") for one in failures),
    }
    text = ["[[known]]", *(f"{key} = {_toml(value)}" for key, value in keys.items() if value)]
    releases = {name: re.match(r"[0-9]+(\.[0-9]+)*", device.versions[name]) for name in device.versions}
    if pins := [f'{json.dumps(name)} = "{release[0]}"' for name, release in releases.items() if release]:
        text.append(f"versions = {{ {', '.join(pins)} }}")
    warning = (
        []
        if finding.rule
        else ["# No simple rule fits this failure, so this covers only the cases that failed."]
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


def write_repro(
    folder: RunFolder,
    number: int,
    finding: Finding,
    trial: Trial,
    script: Script,
    failures: Sequence[Failure],
    device: StoredDevice,
    system: str,
) -> None:
    """Sets the finding's paths, and for one that the device showed again, whether its script does."""
    stem = f"repro/{number:02}_{finding.op}_{finding.tensor}_{finding.status}"
    finding.repro, finding.issue, finding.known_rule = (f"{stem}.{end}" for end in ("py", "md", "toml"))
    (folder.path / "repro").mkdir(exist_ok=True)
    write_whole(folder.path / finding.repro, script.text.encode())
    if script.arrays:
        np.savez_compressed(buffer := io.BytesIO(), **script.arrays)  # type: ignore[arg-type]
        write_whole(folder.path / f"{stem}.npz", buffer.getvalue())
        why = "which holds a slice of your own tensors" if trial.own else "as plainer data hides the bug"
        finding.notes.append(f"The script needs {Path(stem).name}.npz beside it, {why}.")
    output = ""
    if finding.reproduced:
        code, output = run_script(folder.path / finding.repro, device.python)
        finding.repro_fails = _shows(finding, code, output)
        if not finding.repro_fails:
            finding.notes.append("The script did not show the bug when it was tried.")
    if finding.library_bug:
        (folder.path / finding.issue).unlink(missing_ok=True)
        finding.issue = ""
    else:
        text = issue_text(finding, device, system, script.text, output)
        files = [device.target, device.options.get("backward", ""), folder.path.absolute() / stem]
        write_whole(folder.path / finding.issue, without_folders(text, files).encode())
    write_whole(folder.path / finding.known_rule, known_rule_text(finding, trial, device, failures).encode())


def run_script(script: Path, python: str | None) -> tuple[int, str]:
    command = [python or sys.executable, "-u", str(script)]
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=_SCRIPT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return 1, "Timeout"
    ending = f"\nIt {describe_exit(done.returncode)}." if done.returncode not in (0, 1) else ""
    return done.returncode, done.stdout.decode(errors="replace").rstrip() + ending


def _shows(finding: Finding, code: int, output: str) -> bool:
    """Not just any failure of the script will do."""
    if finding.status == "error":
        # An error that starts with no exception's name is a gradient that the device did not return.
        raised = finding.cause.partition(":")[0].partition(" (")[0]
        return code == 1 and any(
            sign in output for sign in ([raised] if raised.isidentifier() else _NO_GRADIENT)
        )
    # Corrupted memory turns one of the other symptoms into the next.
    return code not in (0, 1) or (
        code == 1 and (BUG in output or "Timeout" in output or finding.cause == name_of_exit(1))
    )
