"""Holding a run's folder for writing."""

import fcntl
import itertools
import os
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from sweep.model.errors import BadInput, IncompleteRun
from sweep.store.folder import RunFolder

RESULTS = Path("results")


def check_destination(folder: RunFolder, resume: bool) -> None:
    if folder.holds_a_run() and not resume:
        raise BadInput(
            f"{folder.path} already holds a run; go on with it by --resume, or choose another --out"
        )
    nearest = next(path for path in (folder.path, *folder.path.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise BadInput(
            f"--out {folder.path}: {nearest} is not a folder that you can write to; choose another"
        )


def new_folder(config_name: str) -> RunFolder:
    """A folder under results/ that no other run has, even one started in the same second."""
    stem = re.sub(r"[^\w.-]+", "_", Path(config_name).stem)[:60]
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{stem}"
    paths = (RESULTS / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    with disk_errors(RESULTS):
        RESULTS.mkdir(exist_ok=True)
        while True:
            with suppress(FileExistsError):
                (path := next(paths)).mkdir()
                return RunFolder(path)


@contextmanager
def locked(folder: RunFolder) -> Iterator[None]:
    """Keep other runs out. The system lets go of the lock however this process ends."""
    with disk_errors(folder.path):
        folder.path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder.path, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(
                f"another run is writing to {folder.path}; wait for it, or choose another --out"
            ) from None
        except OSError:
            pass  # some network file systems have no locks
        yield
    finally:
        os.close(descriptor)


@contextmanager
def disk_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        cause = getattr(error, "strerror", None) or error
        raise IncompleteRun(
            f"cannot write to {path} ({cause}); if the disk is full, free some space"
        ) from None
    except sqlite3.DatabaseError as error:
        raise IncompleteRun(f"the rows in {path} are damaged ({error}); start a new run") from None
