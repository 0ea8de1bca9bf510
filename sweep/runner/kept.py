"""What devices answered while a sample was drawn, kept so that the run need not ask again."""

import hashlib
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

from sweep.model.case import Case
from sweep.model.job import Job
from sweep.runner import wire
from sweep.runner.outcome import Outcome

_MOST_BYTES = 2**30


class KeptOutcomes:
    """A lane gets a copy, and the folder goes with the original."""

    def __init__(self) -> None:
        self._folder, self._bytes = Path(tempfile.mkdtemp(prefix="sweep-")), 0
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def _path(self, label: str, case: Case) -> Path:
        return self._folder / hashlib.sha256(ascii((label, case.line)).encode()).hexdigest()

    def add(self, label: str, case: Case, outcome: Outcome) -> None:
        if self._bytes < _MOST_BYTES:
            self._bytes += self._path(label, case).write_bytes(wire.dumps(outcome))

    def in_the_place_of(
        self, run: Callable[[Sequence[Job]], list[Outcome]], label: str, jobs: Sequence[Job]
    ) -> list[Outcome]:
        """Each is used once, so that a repeat is a new call."""
        kept: dict[int, Outcome] = {}
        for place, job in enumerate(jobs):
            if not (job.rerun_of or job.call) and (path := self._path(label, job.case)).exists():
                kept[place] = pickle.loads(path.read_bytes())
                path.unlink()
        others = [place for place in range(len(jobs)) if place not in kept]
        kept |= zip(others, run([jobs[place] for place in others]) if others else [], strict=False)
        answered = next((place for place in range(len(jobs)) if place not in kept), len(jobs))
        return [kept[place] for place in range(answered)]
