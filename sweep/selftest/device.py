"""`planted:NAME` is a correct kernel with one fault of the catalogue, and `control:NAME` has none."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from sweep.devices.base import Device
from sweep.devices.pytorch.device import GUARD, TorchDevice
from sweep.model.case import Case
from sweep.model.dtypes import DTYPES
from sweep.model.errors import BadInput, quote, suggest
from sweep.model.job import Answer, DeviceInfo, Job
from sweep.model.keys import FEATURES
from sweep.model.roles import OPERAND_OF, SYMBOLS
from sweep.selftest.controls import control_named
from sweep.selftest.fault import KernelCall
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

        call = KernelCall(case, name, tensors, lambda tensor: as_array(tensor, "float64"), self._cache)
        fault = self._fault
        with np.errstate(invalid="ignore"):
            struck = fault and fault.tensor == name and fault.strikes(case, case.flat())
            values = fault.kernel(call) if fault and struck else call.result()
            rounded = np.ascontiguousarray(DTYPES[case.result(name).dtype].round(values))
        return as_tensor(rounded).to(tensors["input"].dtype)


class ControlKernel:
    def __init__(self, name: str) -> None:
        self.control = control_named(name)

    def forward(self, case: Case, tensors: Mapping[str, Any]) -> Any:
        for name in case.tensors[1:]:
            tensors[OPERAND_OF[name]].requires_grad_()
        self._output = self.control.forward(case, tensors)
        return self._output

    def backward(self, case: Case, tensors: Mapping[str, Any]) -> list[Any]:
        from sweep.devices.pytorch.eager import by_autograd

        return list(by_autograd(case, tensors, self._output)) if case.tensors[1:] else []


class Planted(TorchDevice):
    options = (GUARD,)
    case_features = FEATURES - {"sampled"}
    kernel_class: ClassVar[type[PlantedKernel | ControlKernel]] = PlantedKernel

    def start(self) -> DeviceInfo:
        self._kernel: Any = self.kernel_class(self.target.partition(":")[2])
        self.configure()
        return self.open("cpu")

    def run_job(self, job: Job) -> Iterator[dict[str, Answer]]:
        return self.run_by(job, self._kernel.forward, self._kernel.backward)

    def script_device(self, info: DeviceInfo) -> list[str]:
        kind = self.kernel_class.__name__
        return [
            f"sys.path.insert(0, {str(Path(__file__).parents[2])!r})",
            "from sweep.model.line import parse_line",
            f"from sweep.selftest.device import {kind}",
            "",
            f"kernel = {kind}(sys.argv[1] if sys.argv[1:] else {self.target.partition(':')[2]!r})",
            'device = "cpu"',
        ]

    def script_expression(self) -> str:
        return Device.script_expression(self)  # a planted kernel takes whole cases, not calls

    def script_lines(self, case: Case, tensor: str) -> list[str]:
        tensors = ", ".join(f'"{role}": {SYMBOLS[role]}_' for role in case.roles)
        return [
            f'arguments = parse_line("{case}"), {{{tensors}}}',
            "results = [kernel.forward(*arguments), *kernel.backward(*arguments)]",
            f"result = results[{case.tensors.index(tensor)}]",
        ]


class ControlDevice(Planted):
    case_features = frozenset()
    kernel_class = ControlKernel

    def start(self) -> DeviceInfo:
        return replace(super().start(), narrow_float32=self._kernel.control.narrow)

    def declines(self, case: Case) -> str | None:
        reason: str | None = self._kernel.control.limit(case)
        return reason
