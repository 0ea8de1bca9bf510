"""The run of an assertion that failed. It is kept until the assertion passes, and is its only memory."""

import hashlib
import os
import re
import shutil
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sweep.assertion.transport import FILE
from sweep.model.errors import BadInput
from sweep.store.failures import failures_in, lines_of
from sweep.store.folder import Manifest, RunFolder
from sweep.store.writer import RESULTS, disk_errors

_MOST_REMEMBERED = 50


@dataclass(frozen=True)
class KeptRun:
    path: Path

    @classmethod
    def of(cls, caller: traceback.FrameSummary, request: object) -> "KeptRun":
        """By the test and the text of the call, which an edit elsewhere leaves as they are."""
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
        # A notebook's cell is a file with a new name each time.
        script = Path(caller.filename).name if "ipykernel" not in caller.filename else ""
        digest = hashlib.sha256(ascii((test or script, caller.line, request)).encode()).hexdigest()
        name = re.sub(r"\W+", "_", test.rpartition("::")[2] or Path(script).stem, flags=re.ASCII)[:40]
        return cls(RESULTS / "-".join(filter(None, ["assert", name.strip("_"), digest[:8]])))

    def failing_lines(self) -> list[str]:
        try:
            return lines_of(failures_in(RunFolder(self.path).tables))[:_MOST_REMEMBERED]
        except BadInput:
            return []

    def replace_with(self, run: RunFolder, scratch: Path) -> Manifest:
        """With the device file, which lies in `scratch`. Returns the manifest that names its new place."""
        manifest, kept = run.read_manifest(), RunFolder(self.path)
        (device,) = manifest["devices"]
        device["argument"] = device["argument"].replace(device["target"], str(self.path / FILE))
        device["target"] = str(self.path.absolute() / FILE)
        manifest["options"]["devices"] = [device["argument"]]
        with disk_errors(self.path):
            shutil.rmtree(self.path, ignore_errors=True)
            for source in (run.path, scratch):
                shutil.copytree(source, self.path, dirs_exist_ok=True)
            kept.write_manifest(manifest)
        return manifest

    def remove(self) -> None:
        if self.path.exists():
            shutil.rmtree(self.path, ignore_errors=True)
            with suppress(OSError):  # it holds other runs
                self.path.parent.rmdir()
