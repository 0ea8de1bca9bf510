"""Writing a run's findings.json and its repro folder, and running each script once."""

import dataclasses
import io
import json
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sweep.model.errors import BadInput
from sweep.model.finding import Finding
from sweep.runner.child import describe_exit
from sweep.store.export import replacing
from sweep.store.folder import RunFolder
from sweep.triage.paperwork import Failure, issue_text, known_rule_text
from sweep.triage.repro import BUG, Script

_SCRIPT_SECONDS = 180


def write_repro(
    folder: RunFolder,
    number: int,
    finding: Finding,
    script: Script,
    failures: Sequence[Failure],
    device: Mapping[str, Any],
    system: str,
) -> None:
    """Sets the finding's paths, and for one that the device showed again, whether its script does."""
    stem = f"repro/{number:02}_{finding.op}_{finding.tensor}_{finding.status}"
    finding.repro, finding.issue, finding.known_rule = (f"{stem}.{end}" for end in ("py", "md", "toml"))
    (folder.path / "repro").mkdir(exist_ok=True)
    _write(folder.path / finding.repro, script.text.encode())
    if script.arrays:
        np.savez_compressed(buffer := io.BytesIO(), **script.arrays)  # type: ignore[arg-type]
        _write(folder.path / f"{stem}.npz", buffer.getvalue())
        finding.notes.append(
            f"The script needs {Path(stem).name}.npz beside it, as plainer data hides the bug."
        )
    output = ""
    if finding.reproduced:
        code, output = run_script(folder.path / finding.repro, device.get("python"))
        finding.repro_fails = _shows(finding, code, output)
        if not finding.repro_fails:
            finding.notes.append("The script did not show the bug when it was tried.")
    _write(folder.path / finding.issue, issue_text(finding, device, system, script.text, output).encode())
    _write(folder.path / finding.known_rule, known_rule_text(finding, device, failures).encode())


def read_findings(folder: RunFolder) -> list[Finding]:
    try:
        stored = json.loads(folder.findings.read_bytes()) if folder.findings.exists() else []
        findings = [Finding(**one) for one in stored]
        return sorted(findings, key=lambda finding: finding.number)
    except (OSError, ValueError, TypeError):
        raise BadInput(f"{folder.findings} is damaged; remove it, or explain all devices again") from None


def write_findings(folder: RunFolder, findings: Sequence[Finding]) -> None:
    """Also removes the files of an earlier explanation that these do not replace."""
    text = json.dumps(
        [dataclasses.asdict(finding) for finding in sorted(findings, key=lambda finding: finding.number)],
        indent=2,
    )
    _write(folder.findings, text.encode() + b"\n")
    kept = {Path(finding.repro).stem for finding in findings}
    for path in (folder.path / "repro").glob("*"):
        if re.fullmatch(r"[0-9]+_conv\w+\.(py|md|toml|npz)", path.name) and path.stem not in kept:
            path.unlink()


def _write(path: Path, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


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
    ending = f"\nIt {describe_exit(done.returncode)}." * (done.returncode not in (0, 1))
    return done.returncode, done.stdout.decode(errors="replace").rstrip() + ending


def _shows(finding: Finding, code: int, output: str) -> bool:
    """Not just any failure of the script will do."""
    if finding.status == "error":
        return code == 1 and (finding.cause.partition(":")[0] in output or "gradient is" in finding.cause)
    # Corrupted memory turns one of the other symptoms into the next.
    return code not in (0, 1) or (
        code == 1 and (BUG in output or "Timeout" in output or "code 1" in finding.cause)
    )
