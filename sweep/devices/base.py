"""What a back end provides: arrays and cases in, arrays out."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from sweep.devices import host
from sweep.model.case import Case
from sweep.model.errors import BadInput, SweepError, quote, suggest
from sweep.model.job import Answer, DeviceInfo, Job, NoResult
from sweep.model.keys import OPERAND_FEATURES
from sweep.model.verdict import Status

if TYPE_CHECKING:
    from sweep.devices.kernel_file import KernelFile

# A job's index in its pack, and some of its tensors.
Reply = tuple[int, dict[str, Answer]]

ON_OFF = ("on", "off")
_SPELLINGS = {"true": "on", "yes": "on", "1": "on", "false": "off", "no": "off", "0": "off"}
_LARGEST_COUNT = 1024


class Unavailable(SweepError):
    """The device cannot run on this machine. The message says why, and the cure."""


class Absent(Unavailable):
    """Its library or its hardware is not there at all. Only then may a default device be left out."""


@dataclass(frozen=True)
class Option:
    """The first choice is the default. `counts` takes a whole number too, and `names` any name."""

    name: str
    choices: tuple[str, ...]
    help: str
    counts: bool = False
    names: bool = False

    @property
    def default(self) -> str:
        return self.choices[0]

    def read(self, written: str) -> str:
        value = written.lower()
        if self.counts and value.isdecimal() and len(value) < 9 and 1 <= int(value) <= _LARGEST_COUNT:
            return str(int(value))
        value = _SPELLINGS.get(value, value)
        if value not in self.choices and not (self.names and re.fullmatch(r"[a-z][a-z0-9_.]*", value)):
            cure = f"use a number from 1 to {_LARGEST_COUNT}" if self.counts else suggest(value, self.choices)
            raise BadInput(f"{quote(written)} is no value for {self.name}; {cure}")
        return value


SHAPES = Option(
    "shapes", ("static", "dynamic"), "dynamic leaves the batch and size free, and runs others first"
)
PROFILE = Option("profile", ON_OFF[::-1], "name each implementation that ran in the `kernel` column")


# The meaning of a crash of any kind within a profiler's own code.
PROFILER = "in the profiler"
# The same within a call whose operands were only moved to where guard pages need them.
MISALIGNED = "it cannot take operands at the addresses that guard pages need"


@dataclass(frozen=True)
class Suspicion:
    """Within this block, a bad memory access means `meaning`."""

    meaning: str
    # A worker sets this, to tell its lane in advance.
    announce: ClassVar[Callable[[str], None]] = lambda _: None

    def __enter__(self) -> None:
        Suspicion.announce(self.meaning)

    def __exit__(self, *_: object) -> None:
        Suspicion.announce("")


class ScriptCall(NamedTuple):
    """Lines of a repro script that set `result`, from operands that are named as x_ and w_ are."""

    lines: list[str]
    # The expression for the torch device that holds the operands. Without one they are NumPy arrays.
    torch_device: str = ""
    has_strides: bool = True


class Device(ABC):
    """Its module must import without the framework: the parent process reads the class attributes."""

    options: ClassVar[tuple[Option, ...]] = ()
    # How many jobs one call of `run` may get.
    pack_size: ClassVar[int] = 1
    # It compiles a case and its twin once, so that they count as one job.
    takes_twins: ClassVar[bool] = False
    # A pack's jobs run one after the other, as they would alone, and not as one compiled graph.
    packs_in_turn: ClassVar[bool] = False
    # The option that turns its profiler off, if it has one that changes no result and that may crash.
    without_profiler: ClassVar[str] = ""
    # For a library that may narrow float32 by default: the option that lets it, and how a user stops it.
    as_deployed: ClassVar[str] = ""
    how_to_pin: ClassVar[str] = ""
    # The features of a case that it understands. It is never given a case that has any other.
    case_features: frozenset[str] = frozenset()

    def __init__(self, target: str, settings: Mapping[str, str]) -> None:
        self.target = target
        self.settings = {option.name: option.default for option in self.options} | dict(settings)

    @classmethod
    def pack_size_with(cls, options: Mapping[str, str]) -> int:
        """`options` are without the defaults."""
        return cls.pack_size

    @abstractmethod
    def load(self) -> None:
        """Import the framework. Fresh processes are forked from here, so start no threads and no hardware."""

    def load_own_code(self) -> "KernelFile | None":
        """Load the user's file, once. If that leaves its process fit to be forked, later workers share it."""
        return None

    @abstractmethod
    def start(self) -> DeviceInfo:
        """Apply the settings and take hold of the hardware, or raise Unavailable."""

    def replies(self, pack: Sequence[Job]) -> Iterator[Reply]:
        """The one way to ask a device. It would ignore a feature that it does not know, so it gets none."""
        taken = {}
        for index, job in enumerate(pack):
            unknown = ", ".join(sorted(job.case.features - OPERAND_FEATURES - frozenset(self.case_features)))
            reason = f"the device does not take cases with {unknown}" if unknown else self.declines(job.case)
            if reason:
                yield index, dict.fromkeys(job.case.tensors, NoResult(Status.UNSUPPORTED, reason))
            else:
                taken[index] = job
        if taken:
            yield from self.run(taken)

    def declines(self, case: Case) -> str | None:
        """Why the device does not take this case, if it does not."""
        return None

    @abstractmethod
    def run(self, jobs: Mapping[int, Job]) -> Iterator[Reply]:
        """Yield each tensor of each job, by its place in the pack. What is yielded survives a later crash."""

    def survives(self, error: BaseException) -> bool:
        """Whether its process is fit for use after `run` has raised this. After a CUDA error it is not."""
        return False

    def info(self, platform: str, hardware: str, versions: dict[str, str], **more: Any) -> DeviceInfo:
        """What `start` returns, with the facts that are the same for every library."""
        flags = self.settings | host.library_switches()
        saturates = platform == "cpu" and host.saturates_int8()
        return DeviceInfo(platform, hardware, versions, flags, saturates=saturates, **more)

    # Its part of a repro script. The script gets a copy of each of sweep's functions that these lines name.

    def script_setup(self, info: DeviceInfo) -> list[str]:
        """The lines that import and configure the library. `sys` and `np` are there."""
        return [f"sys.exit({f'{type(self).__name__} writes no repro scripts: define run_case() by hand'!r})"]

    def script_call(self, case: Case, tensor: str) -> ScriptCall:
        return ScriptCall([])

    def script_further_call(self, name: str, case: Case, tensor: str) -> ScriptCall:
        """The same for one of the calls that its `DeviceInfo.calls` names."""
        return self.script_call(case, tensor)

    def script_expression(self) -> str:
        """The expression that computes the Call named `call`, which `backward=` needs."""
        return f"sys.exit({f'{type(self).__name__} writes no repro scripts for backward='!r})"

    def script_functions(self) -> list[Callable[..., Any]]:
        """The library's own adapter, if the lines name one."""
        return []
