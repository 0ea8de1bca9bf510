"""Commands, lanes and templates as forks of one server that has imported them, since that takes seconds.

A test that is about how processes start, or about who is whose parent, is marked `fresh_processes`.
"""

import gc
import importlib
import os
import select
import signal
import subprocess
import sys
import tempfile
import traceback
from functools import partial
from multiprocessing.connection import Client, Connection, Listener
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from unittest.mock import patch

from sweep.devices import user_code
from sweep.devices.host import SCRATCH
from sweep.devices.pytorch.device import TorchDevice
from sweep.runner import local, process
from sweep.runner.child import Child
from sweep.runner.memory import with_malloc_tuned
from sweep.runner.site import ONE_THREAD
from tests.simulated_cuda import is_simulated

ROOT = Path(__file__).parent.parent
PYTHONPATH = os.environ["PYTHONPATH"] if is_simulated() else str(ROOT)
_PRELOADED = ("pandas", "duckdb", "sweep.cli.app", "sweep.runner.lane", "sweep.report.summary")
_PRELOADED += ("sweep.triage.explain", "sweep.selftest.device")
_plain_launch = process.DeviceProcess.launch
_address = None


class Fork:
    """As much of `subprocess.Popen` as sweep uses. `function` gets the descriptors after the two outputs."""

    def __init__(self, function, environment, descriptors, group=None):
        self._server, self.returncode = Client(_address), None
        self._server.send((function, dict(environment), Path.cwd(), os.sched_getaffinity(0), group))
        self._server.send(len(descriptors))
        for descriptor in descriptors:
            send_handle(self._server, descriptor, 0)
        self.pid = self._server.recv()

    def wait(self, timeout=None):
        if self.returncode is None:
            if not self._server.poll(timeout):
                raise subprocess.TimeoutExpired("a fork", timeout)
            with self._server:
                self.returncode = self._server.recv()
        return self.returncode

    def terminate(self):
        if self.returncode is None and not self._server.poll():
            os.kill(self.pid, signal.SIGTERM)


class _WarmChild(Child):
    def __init__(self, module, environment, output, python=None, scratch="", shared=()):
        if python or shared or environment.get("PYTHONPATH", PYTHONPATH) != PYTHONPATH:
            super().__init__(module, environment, output, python, scratch, shared)
            return
        with self._guarded(scratch) as theirs:
            variables = {**environment, SCRATCH: self._scratch}
            self.process = Fork(partial(_child, module), variables, [output, output, theirs], self._guard.pid)


def _launch(self):
    """The other devices must work without torch."""
    with patch.object(
        process, "Child", _WarmChild if issubclass(self.spec.device_class, TorchDevice) else Child
    ):
        return _plain_launch(self)


def use_forks(setattr):
    setattr(local, "Child", _WarmChild)
    setattr(user_code, "_NOT_THE_USERS", (*user_code._NOT_THE_USERS, __file__))
    setattr(process.DeviceProcess, "launch", _launch)


def run_command(arguments, environment, timeout):
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        command = Fork(partial(_command, arguments), environment, [stdout.fileno(), stderr.fileno()])
        try:
            command.wait(timeout)
        finally:
            command.terminate()
        stdout.seek(0), stderr.seek(0)
        return subprocess.CompletedProcess(arguments, command.returncode, stdout.read(), stderr.read())


def _command(arguments):
    # As `python -m sweep` has them.
    sys.argv = ["sweep", *arguments]
    sys.path.insert(0, str(Path.cwd()))
    importlib.import_module("sweep.cli.app").main()


def _child(module, descriptor):
    importlib.import_module(module).main(Connection(descriptor))


def start_server(folder):
    """It ends when its standard input closes."""
    global _address
    _address = str(folder / "socket")
    # Libraries read these as they are loaded.
    variables = with_malloc_tuned({**os.environ, **ONE_THREAD, "OMP_WAIT_POLICY": "PASSIVE"})
    command = [sys.executable, "-u", "-c", f"from tests.warm import serve; serve({_address!r})"]
    pipe = subprocess.PIPE
    server = subprocess.Popen(
        command, stdin=pipe, stdout=pipe, env=variables | {"PYTHONPATH": PYTHONPATH}, cwd=ROOT
    )
    server.stdout.readline()
    return server


def serve(address):
    global _address
    _address = address
    sys.path.remove("")
    TorchDevice("cpu", {}).load()
    for module in _PRELOADED:
        importlib.import_module(module)
    use_forks(setattr)
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    listener = Listener(address, backlog=16)
    print("ready")
    while sys.stdin not in select.select([sys.stdin, listener._listener._socket], [], [])[0]:
        with listener.accept() as client:
            if not os.fork():
                try:
                    _attend(client)
                finally:
                    os._exit(0)


def _attend(client):
    """Only a parent learns how a process ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    function, environment, folder, cores, group = client.recv()
    descriptors = [recv_handle(client) for _ in range(client.recv())]
    if not (pid := os.fork()):
        client.close()
        os.environ.clear()
        os.environ.update(environment)
        os.chdir(folder)
        os.sched_setaffinity(0, cores)
        tempfile.tempdir = None
        os._exit(_exit_code(function, *descriptors))
    if group:
        os.setpgid(pid, group)
    for descriptor in descriptors:
        os.close(descriptor)
    client.send(pid)
    client.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))


def _exit_code(function, stdout, stderr, *others):
    for number, source in enumerate((os.open(os.devnull, os.O_RDONLY), stdout, stderr)):
        os.dup2(source, number)
    try:
        function(*others)
    except SystemExit as ending:
        return int(ending.code or 0)
    except BaseException:
        traceback.print_exc()
        return 1
    return 0
