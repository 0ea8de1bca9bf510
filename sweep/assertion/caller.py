"""The process that makes the assertion: its switches, and whether a fork of it can stand for it."""

import os
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from sweep.devices.libraries import holds_a_gpu_driver
from sweep.devices.pytorch.device import AUTO_THREADS

# No kernel waits for the threads of test runners, notebooks, debuggers and allocators.
_IDLE_PACKAGES = {"execnet", "pytest_timeout", "ipykernel", "IPython", "debugpy", "pydevd", "tqdm"}
_IDLE_NAMES = ("jemalloc", "ZMQbg")
_SECONDS_FOR_A_THREAD_TO_GO = 0.05

# The threads that sweep's own libraries have started here.
_our_threads: set[int] = set()


def switches() -> dict[str, str]:
    """PyTorch's, as a device's options, where they are not those options' defaults."""
    if not (torch := sys.modules.get("torch")):
        return {}
    options = {} if torch.backends.mkldnn.enabled else {"onednn": "off"}
    if torch.get_num_threads() != AUTO_THREADS:
        options["threads"] = str(torch.get_num_threads())
    # It is deprecated, and cannot be read once its successor has been set.
    with suppress(RuntimeError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options |= {"tf32": "on"} if torch.backends.cuda.matmul.allow_tf32 else {}
    return options


def cannot_be_forked() -> bool:
    """A GPU's driver refuses a fork, and on macOS so do the system's libraries."""
    return sys.platform != "linux" or holds_a_gpu_driver()


def has_threads_that_a_fork_lacks() -> bool:
    """Ask just after forking, for which some libraries end theirs."""
    if _busy_threads():
        time.sleep(_SECONDS_FOR_A_THREAD_TO_GO)
    return bool(_busy_threads())


def _busy_threads() -> set[int]:
    idle = {threading.get_native_id(), *_our_threads}
    by_ident = {one.ident: one.native_id for one in threading.enumerate()}
    unlisted = 0
    for ident, frame in sys._current_frames().items():
        packages = {
            one.f_globals.get("__name__", "").partition(".")[0] for one, _ in traceback.walk_stack(frame)
        }
        if packages & _IDLE_PACKAGES:
            idle.add(by_ident.get(ident) or 0)
            unlisted += ident not in by_ident
    others = sorted(number for number, name in _threads().items() if not name.startswith(_IDLE_NAMES))
    # A thread that was started without `threading` does not tell its number.
    return set([number for number in others if number not in idle][unlisted:])


def _threads() -> dict[int, str]:
    names = {}
    for path in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # it has just ended
            names[int(path.parent.name)] = path.read_text(errors="replace")
    return names


@contextmanager
def noting_our_threads() -> Iterator[None]:
    """The block must run no code of the user's in this process."""
    before = _threads()
    try:
        yield
    finally:
        _our_threads.update(_threads().keys() - before.keys())


@contextmanager
def left_as_it_was() -> Iterator[None]:
    """The block may start a device in this process, whose switches are restored after it."""
    import torch

    backends, threads = torch.backends, torch.get_num_threads()
    flags = [
        (backends.mkldnn, "enabled"),
        (backends.cudnn, "allow_tf32"),
        (backends.cuda.matmul, "allow_tf32"),
    ]
    with warnings.catch_warnings(), patch.dict(os.environ), patch.object(sys, "path", sys.path[:]):
        warnings.simplefilter("ignore")
        before = []
        for owner, name in flags:
            with suppress(RuntimeError):
                before.append((owner, name, getattr(owner, name)))
        try:
            yield
        finally:
            torch.set_num_threads(threads)
            for owner, name, value in before:
                if getattr(owner, name) != value:
                    setattr(owner, name, value)
