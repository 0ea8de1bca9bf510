"""A rule for known failures."""

from dataclasses import dataclass, field

from sweep.model.verdict import Status, Verdict


@dataclass(frozen=True)
class KnownRule:
    """The fields are the keys of a [[known]] table; docs/reference.md says what each means."""

    reason: str
    device: tuple[str, ...]
    where: str
    link: str = ""
    platform: str = ""
    hardware: str = ""
    versions: dict[str, str] = field(default_factory=dict, hash=False)
    kernel: str = ""
    tensors: tuple[str, ...] = ()
    statuses: tuple[str, ...] = ()
    message: str = ""
    cured_by: str = ""
    same_as: str = ""
    alone: bool = False
    timeout: float | None = None
    in_library: bool = False
    examples: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    cause: str = ""
    unless_strict: bool = False
    without_vnni: bool = False

    def __str__(self) -> str:
        return f"{self.reason} ({self.link})" if self.link else self.reason

    def concerns(self, verdict: Verdict) -> bool:
        """The verdict is on a device and a case that the rule is about."""
        has_kernel = verdict.kernel is None or verdict.kernel.startswith(self.kernel)
        return has_kernel and (not self.tensors or verdict.tensor in self.tensors)

    def describes(self, verdict: Verdict) -> bool:
        has_status = not self.statuses or verdict.status.value in self.statuses
        has_cause = self.cause in ("", verdict.cause)
        return self.concerns(verdict) and has_status and has_cause and self.message in verdict.message

    @property
    def covers_faults(self) -> bool:
        """Whether it can be about a call that gives no tensor."""
        return not self.statuses or bool({Status.ERROR, Status.CRASH, Status.TIMEOUT} & set(self.statuses))
