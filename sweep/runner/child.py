"""A child process that cannot outlive its parent."""

import contextlib
import os
import pickle
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing import Pipe
from pathlib import Path

from sweep.devices.host import LANE, SCRATCH

# Loads this very copy of sweep, installed or not, and nothing from the working directory.
_BOOTSTRAP = """\
import sys
if sys.version_info < (3, 10):
    sys.exit("this is Python %d.%d, and a device needs 3.10 or newer" % sys.version_info[:2])
sys.path[:] = filter(None, sys.path)
import importlib.util, multiprocessing.connection
init, module, descriptor = sys.argv[1:]
del sys.argv[1:]
spec = importlib.util.spec_from_file_location("sweep", init)
sys.modules["sweep"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["sweep"])
if not importlib.util.find_spec("numpy"):
    sys.exit("NumPy is missing; install it with `%s -m pip install numpy`" % sys.executable)
importlib.import_module(module).main(multiprocessing.connection.Connection(int(descriptor)))
"""
# The parent holds the guard's standard input, which closes however the parent dies. The guard then kills
# their process group: the child and all that it started, even a kernel that hangs holding the GIL. Before
# that it removes the child's scratch folder.
_GUARD = ["/bin/sh", "-c", """trap '' HUP INT TERM; read line; rm -rf -- "$0"; kill -KILL 0"""]


class Child:
    """Runs `main(connection)` of one of our modules. Its own process group keeps Ctrl-C away from it."""

    def __init__(
        self,
        module: str,
        environment: Mapping[str, str],
        output: int,
        python: str | None = None,
        scratch: str = "",
        shared: Sequence[int] = (),
    ) -> None:
        """The folder `scratch` is removed with the child. It inherits the descriptors `shared`."""
        init = Path(__file__).parent.parent / "__init__.py"
        # Another environment's libraries may run its programs.
        path = {"PATH": f"{Path(python).parent}:{environment.get('PATH', '')}"} if python else {}
        with self._guarded(scratch) as theirs:
            self.process = subprocess.Popen(
                [python or sys.executable, "-u", "-c", _BOOTSTRAP, str(init), module, str(theirs)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**environment, **path, SCRATCH: self._scratch},
                pass_fds=[theirs, *shared],
                process_group=self._guard.pid,
            )

    @contextlib.contextmanager
    def _guarded(self, scratch: str) -> Iterator[int]:
        """Starts the guard, for a block that starts the child and hands it this end of the connection."""
        self.connection, theirs = Pipe()
        quiet = subprocess.DEVNULL
        # Only a name: a device that wants the folder makes it.
        self._scratch = scratch or f"{tempfile.gettempdir()}/sweep-{secrets.token_hex(8)}"
        self._guard = subprocess.Popen(
            [*_GUARD, self._scratch], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0
        )
        try:
            with theirs:
                yield theirs.fileno()
        except OSError:
            self._guard.communicate()
            raise

    def _wait(self) -> int:
        return self.process.wait()

    def kill(self) -> int:
        """End the child and all that it started. Returns its exit code, negative for a signal."""
        if self._guard.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._guard.communicate()
        self.connection.close()
        code = self._wait()
        shutil.rmtree(self._scratch, ignore_errors=True)
        return code


class Copy(Child):
    """A device's template that is forked from a snapshot, which `origin` leads to."""

    def __init__(self, origin: int, environment: Mapping[str, str], output: int) -> None:
        with self._guarded("") as theirs, socket.socket(fileno=os.dup(origin)) as requests:
            variables = {SCRATCH: self._scratch, LANE: environment.get(LANE, "0")}
            socket.send_fds(requests, [pickle.dumps((self._guard.pid, variables))], [theirs, output])

    def _wait(self) -> int:
        """It is the snapshot's child, so only the snapshot learns how it ended."""
        return -signal.SIGKILL


def name_of_exit(code: int) -> str:
    if code >= 0:
        return f"exited with code {code}"
    return signal.Signals(-code).name if -code in list(signal.Signals) else f"signal {-code}"


def describe_exit(code: int) -> str:
    name = name_of_exit(code)
    return name if code >= 0 else f"was killed by {name}" + (f" (signal {-code})" if name.isupper() else "")
