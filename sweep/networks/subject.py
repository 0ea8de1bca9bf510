"""What a comparison needs of a model, whatever its format."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from sweep.devices.base import Device
from sweep.model.errors import SweepError
from sweep.model.job import Array

# By their names.
Tensors = dict[str, Array]


class Place(NamedTuple):
    """A tensor on the way through the model."""

    words: str
    # The convolution whose result it is, if it is one.
    layer: str = ""


@dataclass
class Traced:
    """What one run of the model showed. The operands of its convolutions are in the subject's folder."""

    places: list[Place] = field(default_factory=list)
    # The dtypes that it computes in.
    dtypes: set[str] = field(default_factory=set)
    input_words: str = "your input"
    reference_words: str = ""
    notes: list[str] = field(default_factory=list)
    # Whether it has convolutions whose operands cannot be seen.
    has_hidden_layers: bool = False


class OutOfReach(SweepError):
    """The model's own values cannot be had, so only its shapes can be checked."""


@dataclass(frozen=True)
class Subject(ABC):
    """Its methods run in the workers of devices, so that a model which crashes ends no run."""

    # The device on which `trace` and `reference` run.
    tracer: ClassVar[str]
    name: str
    # It is private, and goes when the run ends.
    folder: Path

    @property
    def layers(self) -> Path:
        """A file for each convolution, in the model's order and in the format of `sweep.capture`."""
        return self.folder / "layers"

    @abstractmethod
    def trace(self, device: Device) -> Traced: ...

    @abstractmethod
    def reference(self, device: Device, noise: float = 0, stop: int | None = None) -> Tensors:
        """The outputs. With `stop`, the tensors that tell whether all is well up to that place."""

    @abstractmethod
    def run(self, device: Device, stop: int | None = None) -> Tensors | None:
        """The same as the device would deploy it, or None if the device takes no model of this kind."""
