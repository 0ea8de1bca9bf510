"""What became of one planted fault in a selftest."""

from dataclasses import dataclass


@dataclass
class Catch:
    name: str
    kind: str
    description: str
    # The tensor and the cases that the fault touches.
    needs: str
    needs_strict: bool
    # How many of the config's cases it was tried on.
    tried: int = 0
    # The first case that fails the run, with its status; and the first that would with --strict.
    caught_by: tuple[str, str] | None = None
    strict_by: tuple[str, str] | None = None

    @property
    def is_blind_spot(self) -> bool:
        return not self.caught_by and not (self.needs_strict and self.strict_by)
