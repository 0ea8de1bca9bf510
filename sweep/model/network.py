"""What a run on a whole model knows beside its rows. It holds names and figures, and no tensor."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class OutputDiff:
    """How far one of a model's outputs or gradients on a device lies from the reference."""

    device: str
    name: str
    # The largest difference of an element, and the norm of the differences as a share of the reference's.
    # Both are None where the shapes differ or a difference is not finite.
    largest: float | None
    relative: float | None
    # The largest difference from the first device that ran the model.
    from_first: float | None = None
    remark: str = ""


@dataclass(frozen=True)
class NarrowDefault:
    """A library that computes float32 in a narrower type unless it is told not to."""

    device: str
    # The label of the same device with its precision pinned.
    pinned: str
    precision: str
    cure: str


@dataclass(frozen=True)
class Network:
    # The values that its layers were checked on, in words. Empty if only their shapes were.
    data: str
    convolutions: int
    # What the verdict must say even if all passes.
    caveats: list[str] = field(default_factory=list)
    # What the outputs were compared with, in words.
    reference: str = ""
    outputs: list[OutputDiff] = field(default_factory=list)
    defaults: list[NarrowDefault] = field(default_factory=list)
    # The devices that take only single convolutions.
    not_whole: list[str] = field(default_factory=list)
    # Each keeps the run from passing.
    problems: list[str] = field(default_factory=list)
