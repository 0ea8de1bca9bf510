"""`planted:NAME`: a correct kernel with one fault of the catalogue."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from sweep.devices.pytorch import TorchDevice
from sweep.judge.dtypes import FORMATS
from sweep.model.case import Case
from sweep.model.errors import BadInput, quote, suggest
from sweep.model.job import Answer, DeviceInfo, Job
from sweep.selftest.fault import Call
from sweep.selftest.faults import CATALOGUE

NO_FAULT = "none"


class Planted(TorchDevice):
    def start(self) -> DeviceInfo:
        name = self.target.partition(":")[2]
        if name not in (*CATALOGUE, NO_FAULT):
            raise BadInput(f"{quote(name)} is no planted fault; {suggest(name, [*CATALOGUE, NO_FAULT])}")
        self._fault = CATALOGUE.get(name)
        self._cache: dict[Any, Any] = {}
        self.configure()
        return self.open("cpu")

    def run_job(self, job: Job) -> Iterator[dict[str, Answer]]:
        from sweep.devices import eager

        return eager.run_job(
            job,
            self.device,
            lambda case, tensors: self.compute(case, tensors, "output"),
            lambda case, tensors: [self.compute(case, tensors, name) for name in case.tensors[1:]],
        )

    def compute(self, case: Case, tensors: Mapping[str, Any], name: str) -> Any:
        from sweep.devices.tensors import as_array, as_tensor

        call = Call(case, name, tensors, lambda tensor: as_array(tensor, "float64"), self._cache)
        fault = self._fault
        with np.errstate(invalid="ignore"):
            struck = fault and fault.tensor == name and fault.strikes(case, case.flat())
            values = fault.kernel(call) if fault and struck else call.result()
            rounded = np.ascontiguousarray(FORMATS[case.dtype].round(values))
        return as_tensor(rounded).to(tensors["input"].dtype)
