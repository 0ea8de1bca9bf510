"""What a planted fault is, and what it has to work with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from sweep.cases.expression import Expression
from sweep.judge.mistakes import compute_with
from sweep.model.case import Case
from sweep.model.job import Array
from sweep.model.keys import OPERAND_FEATURES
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

    def as_tensor(self, values: Array) -> Any:
        return self.given["input"].new_tensor(values.tolist()).reshape(values.shape)

    def unwritten(self) -> Array:
        return self.read(self.given["input"].new_empty(self.shape))


def zeroed(values: Array, *index: Any) -> Array:
    values[index] = 0
    return values


# It gives the values, or a torch tensor where its memory matters.
Kernel = Callable[[KernelCall], Any]


@dataclass(frozen=True)
class PlantedFault:
    """`kernel` computes `tensor` for the cases in `where`; all else is computed correctly."""

    kernel: Kernel
    tensor: str
    where: str
    # It is tried only on a config that has cases with this feature; if empty, cases with none.
    feature: str
    # It shows only in one of the further calls that a few cases of a run get.
    needs_further_calls: bool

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
        is_its_kind = self.feature in (case.features - OPERAND_FEATURES or [""])
        return is_its_kind and self.tensor in case.tensors and self._condition.holds(keys)


def fault(
    tensor: str, where: str = "true", feature: str = "", needs_further_calls: bool = False
) -> Callable[[Kernel], PlantedFault]:
    return lambda kernel: PlantedFault(kernel, tensor, where, feature, needs_further_calls)
