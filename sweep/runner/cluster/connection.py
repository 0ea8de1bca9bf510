"""Joining a Ray cluster or starting one, with nothing said to the outside."""

import contextlib
import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path

from sweep.model.errors import BadInput, IncompleteRun

LOCAL = "local"
_CONNECT_SECONDS = 10
# The least that Ray takes, and far more than the orders need.
_OBJECT_STORE_BYTES = 2**28


def private_head_environment(home: Path) -> dict[str, str]:
    """The variables for a head that only this machine can reach, and that reaches nothing else."""
    # Even with reporting off, a head asks the clouds' metadata servers where it is, unless it finds this.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # Ray would make one itself, and say so.
    (home / ".ray").mkdir(mode=0o700)
    (token := home / ".ray" / "auth_token").touch(mode=0o600)
    token.write_text(secrets.token_hex(32))
    return {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Or some heads would report that reporting is off.
        "RAY_USAGE_STATS_REPORT_URL": "nowhere",
        # Despite its name, this keeps Ray to the loopback address on any system.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # Ray prints its news of nodes to standard output, which is for results.
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        variables, options = {"RAY_USAGE_STATS_ENABLED": "0"}, {}
        if address == LOCAL:
            variables = private_head_environment(Path(stack.enter_context(tempfile.TemporaryDirectory())))
            options = {"include_dashboard": False, "object_store_memory": _OBJECT_STORE_BYTES}
        with _environment(variables), _own_handler_kept():
            import ray

            if not ray.is_initialized():
                _check_answers(address)
                stack.callback(ray.shutdown)
                try:
                    ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
                except Exception as error:
                    raise _unreachable(address, str(error).strip()) from None
            elif address != "auto":
                raise BadInput("this process has called ray.init already; use that cluster with ray='auto'")
        yield


def _check_answers(address: str) -> None:
    """Ray itself would go on trying for minutes."""
    host, _, port = address.rpartition(":")
    try:
        if host:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise _unreachable(address, getattr(error, "strerror", None) or str(error)) from None


def _unreachable(address: str, cause: str) -> IncompleteRun:
    cure = "run this on a node of a cluster that `ray start` made, or use --ray local"
    return IncompleteRun(f"--ray {address}: {cause}" + ("" if address == LOCAL else f"; {cure}"))


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(before)


@contextlib.contextmanager
def _own_handler_kept() -> Iterator[None]:
    """Ray's handler of SIGTERM would exit before the rows so far are written."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
