"""Where runs and reports may be written, and holding a run's folder meanwhile."""

import fcntl
import itertools
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path

from sweep.model.errors import BadInput, IncompleteRun
from sweep.model.files import expanded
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


def check_report_paths(paths: Iterable[Path | None], reading: Iterable[Path | None]) -> None:
    """A report replaces an earlier one, but never rows or another report of the same command."""
    taken = {expanded(path).resolve() for path in reading if path}
    for path in filter(None, paths):
        real = expanded(path).resolve()
        run = RunFolder(real.parent)
        files = (run.manifest, run.parquet, run.csv, run.order, run.journal, run.findings)
        own = run.holds_a_run() and real in files
        if own or real in taken or real.is_dir():
            raise BadInput(f"{path} is {'a folder' if real.is_dir() else 'in use'}; name another file")
        nearest = next(parent for parent in real.parents if os.path.lexists(parent))
        if not nearest.is_dir():
            raise BadInput(f"{path}: {nearest} is not a folder; name another file")
        taken.add(real)


def write_report(path: Path, text: str) -> None:
    """It writes in place, so that a device file works, and one that a CI server has made."""
    path = expanded(path)
    with disk_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        # Opening it afresh would empty the log that standard output goes to.
        with path.open("ab" if path.parent == Path("/dev") else "wb") as file:
            file.write(text.encode(errors="backslashreplace"))


def new_folder(config_name: str) -> RunFolder:
    stem = re.sub(r"[^\w.-]+", "_", Path(config_name).stem)[:60]
    return unused_folder(RESULTS, f"{datetime.now():%Y%m%d-%H%M%S}-{stem}")


def unused_folder(parent: Path, name: str) -> RunFolder:
    """One that no other run has, even one started in the same second."""
    paths = (parent / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    with disk_errors(parent):
        parent.mkdir(parents=True, exist_ok=True)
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
