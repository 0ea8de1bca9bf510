"""The run of an assertion that failed. It is kept until the assertion passes, and is its only memory."""

import hashlib
import inspect
import linecache
import os
import re
import shutil
import sys
import traceback
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from types import FrameType

from sweep.assertion.transport import FILE
from sweep.devices.user_code import is_users_file
from sweep.model.errors import BadInput
from sweep.runs.execution import Finished
from sweep.store.failures import failures_in, lines_of
from sweep.store.folder import RunFolder
from sweep.store.manifest import Manifest
from sweep.store.results import open_run
from sweep.store.writer import RESULTS, disk_errors

_MOST_REMEMBERED = 50

# How often this process has made each assertion that looks the same, as in a loop.
_calls: Counter[object] = Counter()


def failing_lines(folder: RunFolder) -> list[str]:
    with open_run(folder) as run:
        return lines_of(failures_in(run))


@dataclass(frozen=True)
class KeptRun:
    path: Path
    # It is the folder that `out` names, which is written whatever the verdict, and only once.
    is_the_users: bool = False

    @classmethod
    def of(cls, frame: FrameType, request: object) -> "KeptRun":
        """Its name follows from the test, the way to the call and its text, which an edit elsewhere keeps."""
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
        codes = [
            one.f_code for one, _ in traceback.walk_stack(frame) if is_users_file(one.f_code.co_filename)
        ]
        # A notebook's cell is a file with a new name each time, and running it again is no further assertion.
        shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
        script = [] if test or shell else [frame.f_code.co_filename, *sys.argv]
        place = inspect.getframeinfo(frame, 0).positions
        assert place is not None
        text = linecache.getlines(frame.f_code.co_filename)[(place.lineno or 1) - 1 : place.end_lineno]
        call = ascii((test, script, [code.co_qualname for code in codes], text, request))
        _calls[key := (call, shell and shell.execution_count)] += 1
        digest = hashlib.sha256(f"{call} {_calls[key]}".encode()).hexdigest()
        title = test.rpartition("::")[2] or (Path(script[0]).stem if script else "")
        name = re.sub(r"\W+", "_", title, flags=re.ASCII)[:40]
        return cls(RESULTS / "-".join(filter(None, ["assert", name.strip("_"), digest[:8]])))

    def failing_lines(self) -> list[str]:
        try:
            return failing_lines(RunFolder(self.path))[:_MOST_REMEMBERED]
        except BadInput:
            return []

    def replace_with(self, run: Finished, device_folder: Path) -> Manifest:
        """It keeps the device's files too. Returns the manifest that names their new place."""
        (device,) = run.manifest.devices
        argument = device.argument.replace(device.target, str(self.path / FILE))
        manifest = replace(
            run.manifest,
            devices=[replace(device, argument=argument, target=str(self.path.absolute() / FILE))],
            options=run.manifest.options | {"devices": [argument], "timeout": run.manifest.judging.timeout},
            command=[],  # the test runner's arguments are not ours to keep
        )
        with disk_errors(self.path):
            if not self.is_the_users:
                shutil.rmtree(self.path, ignore_errors=True)
            for source in (run.folder.path, device_folder):
                shutil.copytree(source, self.path, dirs_exist_ok=True)
            RunFolder(self.path).write_manifest(manifest)
        return manifest

    def remove(self) -> None:
        if self.path.exists():
            shutil.rmtree(self.path, ignore_errors=True)
            with suppress(OSError):  # it holds other runs
                self.path.parent.rmdir()
