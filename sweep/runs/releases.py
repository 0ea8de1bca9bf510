"""A package's releases and throwaway environments for them, both from uv."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from sweep.model.errors import BadInput, IncompleteRun, quote
from sweep.model.text import one_line, shorten

# It sees what a device's process sees: PYTHONPATH, but not the working directory.
_LIST_PACKAGES = """\
import sys
sys.path[:] = filter(None, sys.path)
import importlib.metadata, json
print(json.dumps([(one.metadata["Name"], one.version) for one in importlib.metadata.distributions()]))
"""
_PIN = r"[=<>]=?((?:\d+!)?\d+(?:\.\d+)*(?:(?:a|b|rc)\d+)?(?:\.post\d+)?(?:\.dev\d+)?)"


class Environment:
    """One folder, which each release gets afresh."""

    def __init__(self, folder: Path, python: str | None) -> None:
        uv = shutil.which("uv") or shutil.which("uv", path=Path(sys.executable).parent)
        if not uv:
            raise BadInput("bisect builds its environments with uv; install it with `pip install uv`")
        self._uv, self._folder, self._base = uv, folder, python or sys.executable
        self.python = str(folder / "bin" / "python")
        if (done := self._create()).returncode:
            cure = "give --python a version such as 3.11, or an interpreter's path"
            raise BadInput(f"uv makes no environment with {quote(self._base)} ({_reason(done)}); {cure}")

    def require(self, requirement: str) -> None:
        if (done := self._resolve(requirement)).returncode:
            cure = "check the name and the version, or add --python if it was built for another Python"
            raise BadInput(f"uv finds no {requirement} ({_reason(done)}); {cure}")

    def releases_between(self, package: str, low: Version, high: Version) -> list[Version]:
        """The oldest comes first. The ends and pre-releases are left out.

        uv has no command that lists them, and only uv knows the user's indexes. So ask it for any release in
        each gap. Its refusal names those that are yanked or built for another Python, which count too.
        """
        low, high = Version(low.public), Version(high.public)
        done = self._resolve(f"{package}>={low},!={low},<={high},!={high}", "--prerelease=disallow")
        named = map(Version, re.findall(re.escape(package) + _PIN, done.stdout + done.stderr))
        found = sorted({one for one in named if low < one < high and not one.is_prerelease})
        gaps = pairwise([low, *found, high]) if found else ()
        return sorted([*found, *(one for gap in gaps for one in self.releases_between(package, *gap))])

    def install(self, requirements: Sequence[str], modules: Sequence[Path]) -> dict[str, str]:
        """Returns the version of each package. `modules` are linked, behind all that is installed."""
        if not (done := self._create()).returncode:
            done = _run(self._uv, "pip", "install", f"--python={self.python}", "--", *requirements)
        if done.returncode or (done := _run(self.python, "-c", _LIST_PACKAGES)).returncode:
            raise IncompleteRun(f"it does not install: {_reason(done)}")
        site = next(self._folder.glob("lib/*/site-packages"))
        (site / "sweep-links").mkdir()
        (site / "sweep-links.pth").write_text("sweep-links\n")
        for module in modules:
            (site / "sweep-links" / module.name).symlink_to(module)
        packages = json.loads(done.stdout.splitlines()[-1])
        return {canonicalize_name(name): version for name, version in reversed(packages) if name}

    def _create(self) -> subprocess.CompletedProcess[str]:
        shutil.rmtree(self._folder, ignore_errors=True)
        return _run(self._uv, "venv", "--no-project", f"--python={self._base}", str(self._folder))

    def _resolve(self, requirement: str, *options: str) -> subprocess.CompletedProcess[str]:
        command = ["pip", "compile", "-", "--no-deps", "--no-header", f"--python={self.python}", *options]
        done = _run(self._uv, *command, text=requirement)
        # An index that does not answer must not look like one without releases.
        if done.returncode and "No solution found" not in done.stderr:
            raise IncompleteRun(
                f"uv cannot look up {requirement} ({_reason(done)}); check its index settings"
            )
        return done


def _run(*command: str, text: str = "") -> subprocess.CompletedProcess[str]:
    plain = {**os.environ, "NO_COLOR": "1", "UV_NO_WRAP": "1"}
    return subprocess.run(command, input=text, capture_output=True, text=True, errors="replace", env=plain)


def _reason(done: subprocess.CompletedProcess[str]) -> str:
    said = re.sub(r"(?m)^(warning: |Using |Resolved |.*No solution found).*|^ *cause: ", "", done.stderr)
    return shorten(one_line(said).removeprefix("error: ").rstrip("."), 300)
