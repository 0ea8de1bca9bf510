"""The command in a fork of a process that has imported it, since its imports take over a second."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_server = multiprocessing.get_context("forkserver")
_server.set_forkserver_preload(
    ["pytest", "pandas", "sweep.cli.app", "sweep.runs.execution", "sweep.report.summary"]
)


def run_forked(arguments, environment, timeout):
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, name) for name in ("stdout", "stderr")]
        command = _server.Process(target=_main, args=(arguments, environment, outputs))
        command.start()
        command.join(timeout)
        if command.is_alive():
            command.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        return subprocess.CompletedProcess(arguments, command.exitcode, *(one.read_text() for one in outputs))


def _main(arguments, environment, outputs):
    from sweep.cli.app import main

    os.environ.clear()
    os.environ.update(environment)
    # As `python -m sweep` has them.
    sys.argv = ["sweep", *arguments]
    sys.path.insert(0, str(Path.cwd()))
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    main()
