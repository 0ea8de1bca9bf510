"""What a planted fault is, and what it has to work with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sweep.cases.expression import Expression
from sweep.judge.mistakes import compute_with
from sweep.model.case import Case
from sweep.model.job import Array
from sweep.model.kinds import Shape


@dataclass(frozen=True)
class KernelCall:
    """A request for one tensor of a case."""

    case: Case
    tensor: str
    # The torch tensors as the kernel got them, by role, and how to read one.
    given: Mapping[str, Any]
    read: Callable[[Any], Array]
    # Lasts as long as the process.
    cache: dict[Any, Any]

    def __getitem__(self, role: str) -> Array:
        return self.read(self.given[role])

    @property
    def shape(self) -> Shape:
        return self.case.result(self.tensor).shape

    def result(self, **changes: Any) -> Array:
        """The right result for other operands or keys, cut or padded to the shape that was asked for."""
        return compute_with(self.case, {role: self[role] for role in self.given}, self.tensor, **changes)

    def with_keys(self, **changes: Any) -> Case:
        return replace(self.case, **changes)

    def misread(self, role: str) -> Array:
        """An operand as a kernel sees it that takes its memory for contiguous."""
        tensor = self.given[role]
        return self.read(tensor.as_strided([tensor.numel()], [1])).reshape(tensor.shape)

    def unwritten(self) -> Array:
        return self.read(self.given["input"].new_empty(self.shape))


def zeroed(values: Array, *index: Any) -> Array:
    values[index] = 0
    return values


Kernel = Callable[[KernelCall], Array]


@dataclass(frozen=True)
class PlantedFault:
    """`kernel` computes `tensor` for the cases in `where`; all else is computed correctly."""

    kernel: Kernel
    tensor: str
    where: str
    # It is tried only on a config that has cases with this feature; if empty, cases with none.
    feature: str
    # The device option without which it does not show.
    option: str

    @property
    def name(self) -> str:
        return self.kernel.__name__

    @property
    def kind(self) -> str:
        return self.kernel.__module__.rpartition(".")[2]

    @property
    def description(self) -> str:
        return self.kernel.__doc__ or ""

    @cached_property
    def _condition(self) -> Expression:
        return Expression(self.where, self.name)

    def strikes(self, case: Case, keys: Mapping[str, Any]) -> bool:
        """`keys` are the case's flat ones."""
        is_its_kind = self.feature in (case.features or [""])
        return is_its_kind and self.tensor in case.tensors and self._condition.holds(keys)


def fault(
    tensor: str, where: str = "true", feature: str = "", option: str = ""
) -> Callable[[Kernel], PlantedFault]:
    return lambda kernel: PlantedFault(kernel, tensor, where, feature, option)
