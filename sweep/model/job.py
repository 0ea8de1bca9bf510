"""What goes to a device and what comes back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweep.model.case import Case
from sweep.model.notes import FORWARD_ONLY, UNDECLARED, cause_of_error
from sweep.model.verdict import Status

Array = NDArray[Any]

# Of the switches in a device's `flags`, those that only pick a card or a folder on one machine.
PLACEMENT_SWITCHES = r"ZE_AFFINITY_MASK|ONEAPI_DEVICE_SELECTOR|MIOPEN_\w+_(PATH|DIR)"
# Bytes of all ones are a NaN in each of the four dtypes, and not the one that arithmetic makes.
POISON_BYTE = 0xFF
NVIDIA_PLATFORMS = ("cuda", "tensorrt")
_identity = attrgetter(
    "platform", "hardware", "versions", "flags", "files", "narrow_float32", "max_processes"
)


@dataclass(frozen=True)
class Job:
    """A case with the values of its operands, by role.

    The arrays are in C order and may be shared with other jobs, so nobody writes to them. They are
    float64 for a float64 or int32 operand and else float32, which holds the other types' values exactly.
    """

    case: Case
    operands: dict[str, Array]
    # For a rerun on other data: the case of the plan that it is run for.
    rerun_of: Case | None = None
    # The file that its operands were read from, for a folder of the user's own.
    origin: str = ""
    # By role: the power of two by which the whole numbers of a factor were multiplied, where that is not 1.
    gains: Mapping[str, float] = field(default_factory=dict)
    # The way in which the device is to call it, by its name in model/calls.py. Empty for a plain call.
    call: str = ""
    # By role: the largest value of an operand of the user's that had to be clipped to the case's dtype.
    too_large: Mapping[str, float] = field(default_factory=dict)

    @property
    def planned(self) -> Case:
        return self.rerun_of or self.case

    @property
    def forward(self) -> "Job":
        """The same without its gradients."""
        case = replace(self.case, grads="none")
        return replace(self, case=case, operands={role: self.operands[role] for role in case.roles})


@dataclass(frozen=True)
class Computed:
    """A tensor as the device returned it; `dtype` is the device's, as the array may be wider."""

    values: Array
    dtype: str
    kernel: str | None = None
    changed_operands: tuple[str, ...] = ()
    # Where the call wrote outside its own tensors, in words.
    strayed: str = ""
    # Why the integer kernel did not run, for a quantized case.
    not_in_int8: str = ""


@dataclass(frozen=True)
class NoResult:
    """Why there is no tensor."""

    status: Status
    message: str
    # For a crash: the signal or the exit code. For `unsupported`: FORWARD_ONLY or UNDECLARED, if it is one.
    ending: str = ""
    # For an error: the frames in the user's own files.
    traceback: str = ""

    @property
    def cause(self) -> str:
        """What tells this failure from others of its status, and stays the same from case to case."""
        if self.status is Status.ERROR:
            return cause_of_error(self.message)
        return "shape" if self.status is Status.WRONG_SHAPE else self.ending


Answer = Computed | NoResult
NO_GRADIENTS = NoResult(
    Status.UNSUPPORTED, "the device is forward only; see backward=decomposed", FORWARD_ONLY
)


def undeclared(reason: str, cure: str) -> NoResult:
    """The answer for a tensor that no stated limit excuses, which makes the run incomplete."""
    return NoResult(Status.UNSUPPORTED, f"{reason}; {cure}", UNDECLARED)


@dataclass(frozen=True)
class DeviceInfo:
    """What a started device says of itself. A run can be resumed only while this stays the same."""

    platform: str
    hardware: str
    versions: dict[str, str]
    flags: dict[str, str] = field(default_factory=dict)
    # The SHA-256 of each file of the user's that the device runs.
    files: dict[str, str] = field(default_factory=dict)
    # The options ask for narrow arithmetic in float32, so `imprecise` is no failure there.
    narrow_float32: bool = False
    # How many processes may hold this platform's hardware at once.
    max_processes: int | None = None
    # That number follows from the GPUs that the process sees, and is no limit of the whole machine.
    is_per_gpu: bool = False
    # Its processor multiplies 8-bit pairs into 16-bit sums, so saturation is no failure.
    saturates: bool = False
    # Lines for the run's summary.
    remarks: tuple[str, ...] = ()
    # The SHA-256 of each shared library that those files load. None in a run that did not record them.
    libraries: dict[str, str] | None = field(default_factory=dict)
    # The groups of further calls that it takes, and whether each of those costs a compilation.
    calls: tuple[str, ...] = ()
    compiles_each_call: bool = False
    # It is a user's kernel that has not declared misaligned operands, so it may refuse them or crash.
    may_need_alignment: bool = False
    # The type that its library would compute float32 in on this hardware, if it were left to its defaults.
    narrow_default: str = ""

    def differs_from(self, earlier: "DeviceInfo") -> bool:
        """A library that only one of them has may be one that the file builds when it is first called."""
        now, before = self.libraries or {}, earlier.libraries or {}
        is_rebuilt = any(now[name] != before[name] for name in now.keys() & before.keys())
        return is_rebuilt or _identity(self) != _identity(earlier)

    def sharers(self, infos: Iterable["DeviceInfo | None"]) -> int:
        """How many of these devices, itself among them, need a place on the same scarce hardware."""
        alike = NVIDIA_PLATFORMS if self.platform in NVIDIA_PLATFORMS else (self.platform,)
        return sum(one.platform in alike for one in infos if one and one.max_processes)


def count_poison(values: Array) -> int:
    """It goes by the first two bytes, which are all that a half type leaves when it is widened."""
    bits = values[np.isnan(values)].view(f"u{values.itemsize}")
    return int(np.count_nonzero(bits >> (8 * values.itemsize - 16) == POISON_BYTE * 0x101))
