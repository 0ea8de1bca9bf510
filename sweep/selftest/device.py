"""`planted:NAME` is a correct kernel with one fault of the catalogue, and `control:NAME` has none."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from sweep.devices.base import Device
from sweep.devices.pytorch import script
from sweep.devices.pytorch.device import OWN_GUARD, TorchDevice
from sweep.model.case import Case
from sweep.model.dtypes import DTYPES
from sweep.model.errors import BadInput, quote, suggest
from sweep.model.job import Answer, DeviceInfo, Job
from sweep.model.keys import FEATURES
from sweep.model.roles import ATEN_GRADIENTS, SYMBOLS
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
        output = self._compute(case, tensors, "output")
        self._cache["last_forward"] = tensors
        return output

    def backward(self, case: Case, tensors: Mapping[str, Any]) -> list[Any]:
        return [self._compute(case, tensors, name) for name in case.tensors[1:]]

    def _compute(self, case: Case, tensors: Mapping[str, Any], name: str) -> Any:
        from sweep.devices.pytorch.tensors import as_array, as_tensor

        call = KernelCall(case, name, tensors, lambda tensor: as_array(tensor, "float64"), self._cache)
        fault = self._fault
        with np.errstate(invalid="ignore"):
            struck = fault and fault.tensor == name and fault.strikes(case, case.flat())
            values = fault.kernel(call) if fault and struck else call.result()
            if not isinstance(values, np.ndarray):
                return values
            rounded = np.ascontiguousarray(DTYPES[case.result(name).dtype].round(values))
        return as_tensor(rounded).to(tensors["input"].dtype)


class ControlKernel:
    # Autograd gives its gradients.
    backward = None

    def __init__(self, name: str) -> None:
        self.control = control_named(name)

    def forward(self, case: Case, tensors: Mapping[str, Any]) -> Any:
        return self.control.forward(case, tensors)


class Planted(TorchDevice):
    options = (OWN_GUARD,)
    deployed = None  # type: ignore[assignment]  # a planted kernel takes whole cases, and no module's calls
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
        return [
            f'arguments = parse_line("{case}"), {_by_role(case)}',
            "results = [kernel.forward(*arguments), *kernel.backward(*arguments)]",
            f"result = results[{case.tensors.index(tensor)}]",
        ]

    def script_convolve(self, case: Case) -> list[str]:
        arguments = f'parse_line("{case}"), {_by_role(case)}'
        named = f"dict(zip({case.tensors[1:]}, kernel.backward({arguments})))"
        backward = f"lambda gy_, x_, w_, b_: map({named}.get, {ATEN_GRADIENTS})"
        return [f"convolve = with_backward(lambda x_, w_, b_: kernel.forward({arguments}), {backward})"]


def _by_role(case: Case) -> str:
    return "{" + ", ".join(f'"{role}": {SYMBOLS[role]}_' for role in case.roles) + "}"


class ControlDevice(Planted):
    case_features = frozenset()
    kernel_class = ControlKernel

    def start(self) -> DeviceInfo:
        return replace(super().start(), narrow_float32=self._kernel.control.narrow, may_need_alignment=True)

    def script_lines(self, case: Case, tensor: str) -> list[str]:
        operands = "dict(input=x, weight=w, bias=b)"
        return script.by_autograd(
            case, tensor, f'(lambda x, w, b, **_: kernel.forward(parse_line("{case}"), {operands}))'
        )

    def script_convolve(self, case: Case) -> list[str]:
        return TorchDevice.script_convolve(self, case)

    def declines(self, case: Case) -> str | None:
        reason: str | None = self._kernel.control.limit(case)
        return reason
