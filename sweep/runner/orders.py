"""What the parent tells a lane."""

from dataclasses import dataclass, field

from sweep.devices.spec import DeviceSpec
from sweep.judge.diff import Tolerance
from sweep.model.case import Case
from sweep.model.job import Array, DeviceInfo
from sweep.runner.limits import TimeLimits

# Beside chunks, a lane takes these: start the devices and say what they are; only begin their imports.
PROBE, LAUNCH = "probe", "launch"


@dataclass(frozen=True)
class LaneSetup:
    """Told once."""

    devices: list[DeviceSpec]
    environment: dict[str, str]
    landmarks: list[Case] = field(default_factory=list)
    limits: TimeLimits = field(default_factory=TimeLimits)
    tolerance: Tolerance = field(default_factory=Tolerance)
    strict: bool = False
    repeat: int = 1
    # For a look at one case: pass on what the devices print, and put symptoms in the messages.
    verbose: bool = False
    # The operands of the case on the user's own tensors.
    data: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Standing:
    """Told with every chunk: what the run as a whole knows of its devices, by label."""

    infos: dict[str, DeviceInfo]
    baseline: str
    lost: dict[str, str] = field(default_factory=dict)
    answered: set[str] = field(default_factory=set)
