"""What another package needs to add a device. docs/kernels.md shows how."""

from sweep.devices.base import Absent, Option, Unavailable
from sweep.devices.call import Call
from sweep.devices.runtime import Runtime

__all__ = ["Absent", "Call", "Option", "Runtime", "Unavailable"]
