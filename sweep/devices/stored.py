"""The device `file`: results that some engine computed earlier, kept in an .npz file."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from sweep.devices.base import Device, Reply
from sweep.model.job import Answer, Computed, DeviceInfo, Job, NoResult
from sweep.model.keys import FEATURES
from sweep.model.row import Status
from sweep.model.tensors import TENSORS


class Stored(Device):
    case_features = FEATURES

    def load(self) -> None:
        with np.load(self.target, allow_pickle=False) as file:
            self._results = {name: file[name] for name in TENSORS if name in file}

    def start(self) -> DeviceInfo:
        digest = hashlib.sha256(b"".join(array.tobytes() for array in self._results.values())).hexdigest()
        return DeviceInfo("file", "unknown", {}, files={Path(self.target).name: digest})

    def run(self, jobs: Sequence[Job]) -> Iterator[Reply]:
        for index, job in enumerate(jobs):
            yield index, {name: self._answer(job, name) for name in job.case.tensors}

    def _answer(self, job: Job, name: str) -> Answer:
        if not job.case.source.supplied or name not in self._results:
            return NoResult(Status.UNSUPPORTED, f"the file holds no {name}")
        # In the case's dtype, whatever the array's: a file cannot hold bfloat16.
        values, dtype = self._results[name], job.case.result(name).dtype
        wide = np.float64 if "float64" in (dtype, values.dtype.name) else np.float32
        return Computed(np.array(values, wide, order="C"), dtype)
