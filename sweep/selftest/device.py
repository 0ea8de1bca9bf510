"""`planted:NAME`: a correct kernel with one fault of the catalogue."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sweep.devices.base import Device
from sweep.devices.pytorch import script
from sweep.devices.pytorch.device import TorchDevice
from sweep.judge.dtypes import FORMATS
from sweep.model.case import Case
from sweep.model.errors import BadInput, quote, suggest
from sweep.model.job import Answer, DeviceInfo, Job
from sweep.model.keys import FEATURES
from sweep.model.tensors import SYMBOLS
from sweep.selftest.fault import Call
from sweep.selftest.faults import CATALOGUE

NO_FAULT = "none"


class PlantedKernel:
    def __init__(self, name: str) -> None:
        if name not in (*CATALOGUE, NO_FAULT):
            raise BadInput(f"{quote(name)} is no planted fault; {suggest(name, [*CATALOGUE, NO_FAULT])}")
        self._fault = CATALOGUE.get(name)
        self._cache: dict[Any, Any] = {}

    def forward(self, case: Case, tensors: Mapping[str, Any]) -> Any:
        return self._compute(case, tensors, "output")

    def backward(self, case: Case, tensors: Mapping[str, Any]) -> list[Any]:
        return [self._compute(case, tensors, name) for name in case.tensors[1:]]

    def _compute(self, case: Case, tensors: Mapping[str, Any], name: str) -> Any:
        from sweep.devices.pytorch.tensors import as_array, as_tensor

        call = Call(case, name, tensors, lambda tensor: as_array(tensor, "float64"), self._cache)
        fault = self._fault
        with np.errstate(invalid="ignore"):
            struck = fault and fault.tensor == name and fault.strikes(case, case.flat())
            values = fault.kernel(call) if fault and struck else call.result()
            rounded = np.ascontiguousarray(FORMATS[case.result(name).dtype].round(values))
        return as_tensor(rounded).to(tensors["input"].dtype)


class Planted(TorchDevice):
    case_features = FEATURES

    def start(self) -> DeviceInfo:
        self._kernel = PlantedKernel(self.target.partition(":")[2])
        self.configure()
        return self.open("cpu")

    def run_job(self, job: Job) -> Iterator[dict[str, Answer]]:
        from sweep.devices.pytorch import eager

        return eager.run_job(job, self.device, self._kernel.forward, self._kernel.backward)

    def repro_device(self, info: DeviceInfo) -> list[str]:
        return [
            f"sys.path.insert(0, {str(Path(__file__).parents[2])!r})",
            "from sweep.model.line import parse_line",
            "from sweep.selftest.device import PlantedKernel",
            "",
            f"kernel = PlantedKernel(sys.argv[1] if sys.argv[1:] else {self.target.partition(':')[2]!r})",
            'device = "cpu"',
        ]

    def repro_result(self) -> tuple[str, list[Any]]:
        return Device.repro_result(self)  # a planted kernel takes whole cases, not calls

    def repro_call(self, case: Case, tensor: str) -> list[str]:
        tensors = ", ".join(f'"{role}": {SYMBOLS[role]}_' for role in case.roles)
        call = [
            f'arguments = parse_line("{case}"), {{{tensors}}}',
            "results = [kernel.forward(*arguments), *kernel.backward(*arguments)]",
            f"result = results[{case.tensors.index(tensor)}]",
        ]
        return script.define_run_case(case, call)
