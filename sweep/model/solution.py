"""What a check of a module against its reference knows beside its rows."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class SolutionFacts:
    problem: str
    # Of the first input: as the problem gives it, and the largest that was run.
    given_shape: list[int]
    largest_shape: list[int]
    # The first shape that it refused, with its words. None if it took them all.
    specialised: str | None
    # What had its gradient checked, in words, or else why nothing had.
    gradients: str
    has_gradients: bool
    # Whether PyTorch's own convolution ran inside it. None if that could not be seen.
    uses_torch_convolution: bool | None
    # The smallest failing input, in words, if one fails.
    smallest: str | None = None
    caveats: list[str] = field(default_factory=list)

    @property
    def is_cut(self) -> bool:
        return self.given_shape != self.largest_shape
