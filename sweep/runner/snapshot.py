"""A copy of this process as it is now, from which device processes are forked in the place of fresh ones."""

import contextlib
import ctypes
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import NoReturn

from sweep.devices.libraries import loaded_libraries
from sweep.runner import worker

_LONGEST_REQUEST = 2**16
_OMP_PAUSE_SOFT = 1


@contextlib.contextmanager
def snapshot() -> Iterator[int]:
    """The descriptor to which a `Copy` sends its request. The copy ends when nobody holds that any more."""
    _release_openmp_threads()
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of forking with threads, which the caller judges
        pid = os.fork()
    if not pid:
        ours.close()
        _serve(theirs)
    theirs.close()
    try:
        with ours:
            yield ours.fileno()
    finally:
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _gnu_openmps() -> list[ctypes.CDLL]:
    return [ctypes.CDLL(str(path)) for path in loaded_libraries() if path.name.startswith("libgomp")]


def _release_openmp_threads() -> None:
    """GNU OpenMP would wait for ever in a fork for the threads that it had. It starts new ones as needed."""
    with contextlib.suppress(OSError, AttributeError):
        for library in _gnu_openmps():
            library.omp_pause_resource_all(_OMP_PAUSE_SOFT)


def _keep_openmp_from_spinning() -> None:
    """Waiting threads would take the cores from the other lanes, and it is too late for OMP_WAIT_POLICY.

    GNU OpenMP spins only briefly while it counts more threads than cores, and every fork inherits that count.
    """
    started = threading.Event()

    def hold_a_team() -> None:
        with contextlib.suppress(OSError, AttributeError):
            for library in _gnu_openmps():
                library.GOMP_parallel(ctypes.CDLL(None).getpid, None, (os.cpu_count() or 1) + 1, 0)
        started.set()
        threading.Event().wait()

    threading.Thread(target=hold_a_team, daemon=True).start()
    started.wait()


def _serve(requests: socket.socket) -> NoReturn:
    try:
        os.setpgid(0, 0)  # away from Ctrl-C
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        warnings.simplefilter("ignore")  # a test's filters would make errors of a library's warnings
        _keep_openmp_from_spinning()
        while True:
            request, descriptors, *_ = socket.recv_fds(requests, _LONGEST_REQUEST, 2)
            if not request:
                break
            if not os.fork():
                requests.close()
                _become_a_template(*pickle.loads(request), *descriptors)
                break
            for descriptor in descriptors:
                os.close(descriptor)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)  # never back into the caller's code


def _become_a_template(group: int, variables: dict[str, str], control: int, output: int) -> None:
    os.setpgid(0, group)
    for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    os.environ.update(variables)
    for descriptor, source in enumerate((os.open(os.devnull, os.O_RDONLY), output, output)):
        os.dup2(source, descriptor)
    # A test runner or a notebook has put its own objects there.
    sys.stdout = sys.stderr = os.fdopen(output, "w", buffering=1, errors="backslashreplace")
    worker.main(Connection(control))
