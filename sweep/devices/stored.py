"""The device `file`: results that some engine computed earlier, kept in .npz files."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from sweep.devices.base import Device, Reply
from sweep.model.job import Answer, Array, Computed, DeviceInfo, Job, NoResult
from sweep.model.keys import FEATURES
from sweep.model.roles import TENSORS
from sweep.model.verdict import Status


def _results_in(path: str | Path) -> dict[str, Array]:
    with np.load(path, allow_pickle=False) as file:
        return {name: file[name] for name in TENSORS if name in file}


class Stored(Device):
    case_features = FEATURES

    def load(self) -> None:
        self._results = {} if Path(self.target).is_dir() else _results_in(self.target)

    def start(self) -> DeviceInfo:
        target, hashes = Path(self.target), {}
        for path in sorted(target.glob("[!.]*.[nN][pP][zZ]")) if target.is_dir() else [target]:
            hashes[path.name] = hashlib.sha256(
                b"".join(one.tobytes() for one in _results_in(path).values())
            ).hexdigest()
        return DeviceInfo("file", "unknown", {}, files=hashes)

    def run(self, jobs: Mapping[int, Job]) -> Iterator[Reply]:
        for index, job in jobs.items():
            # A rerun has other operands than those that the results are of.
            results = {} if job.rerun_of else _results_in(job.origin) if job.origin else self._results
            yield index, {name: self._answer(job, name, results) for name in job.case.tensors}

    def _answer(self, job: Job, name: str, results: Mapping[str, Array]) -> Answer:
        if not job.case.source.supplied or name not in results:
            return NoResult(Status.UNSUPPORTED, f"the file holds no {name}")
        # In the case's dtype, whatever the array's: a file cannot hold bfloat16.
        values, dtype = results[name], job.case.result(name).dtype
        wide = np.float64 if "float64" in (dtype, values.dtype.name) else np.float32
        return Computed(np.array(values, wide, order="C"), dtype)
