"""Reading `-d cpu,onednn=off,xla`."""

import difflib
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sweep.devices import registry
from sweep.devices.backward.device import Decomposed
from sweep.devices.backward.function import ByFunction
from sweep.devices.base import Device
from sweep.devices.kernel_file import takes_numpy
from sweep.model.errors import BadInput, located, quote, suggest
from sweep.model.files import expanded
from sweep.model.text import printable

BACKWARD = "backward"
DECOMPOSED = "decomposed"


@dataclass(frozen=True)
class DeviceSpec:
    label: str  # the `device` column
    argument: str  # names the same device after -d
    back_end: str
    target: str  # a torch device string, a back end's name or a file's full path
    options: dict[str, str]  # without the defaults
    python: str | None = None  # the full path of another environment's interpreter
    # The parent looks this up, as another environment may have a plug-in's module without its entry point.
    plug_in: str | None = None
    # The descriptor of a snapshot from which its processes are forked, in the place of fresh ones.
    origin: int | None = None

    @property
    def device_class(self) -> type[Device]:
        return registry.load_class(self.back_end, self.plug_in)

    def device(self) -> Device:
        own = {key: value for key, value in self.options.items() if key != BACKWARD}
        device = self.device_class(self.target, own)
        if backward := self.options.get(BACKWARD):
            return (Decomposed if backward == DECOMPOSED else ByFunction)(device, backward)
        return device

    @property
    def pack_size(self) -> int:
        return self.device_class.pack_size_with(self.options)

    @property
    def packs_in_turn(self) -> bool:
        return self.device_class.packs_in_turn

    @property
    def takes_twins(self) -> bool:
        return self.device_class.takes_twins

    @property
    def graph_size(self) -> int:
        """How many cases it compiles together."""
        return 1 if self.packs_in_turn else self.pack_size

    @property
    def is_a_file(self) -> bool:
        return self.back_end in (registry.FILE, registry.ARRAY_FILE)

    @property
    def runs_own_code(self) -> bool:
        """Whether a failure may be the user's doing: it is a file, or has a function for `backward=`."""
        return self.is_a_file or self.options.get(BACKWARD, DECOMPOSED) != DECOMPOSED

    @property
    def unprofiled(self) -> "DeviceSpec | None":
        """The same device without its profiler, if that is on."""
        option = self.device_class.without_profiler
        return other if option and (other := self.with_option(option)) != self else None

    def with_option(self, item: str) -> "DeviceSpec":
        """The same device, under the same label, with one KEY=VALUE more."""
        key, _, value = (part.strip() for part in item.partition("="))
        return replace(self, options=_read_options(self.device_class, self.options | {key: value}))


def parse_devices(
    texts: Sequence[str], folder: Path = Path(), results: Path | None = None
) -> list[DeviceSpec]:
    """Device files and interpreters are found from `folder`. Stored `results` are the last device."""

    def is_file(text: str) -> bool:
        return text.endswith(".py") and (folder / text).is_file()

    written: list[tuple[str, dict[str, str]]] = []
    for text in texts:
        for item in [text] if is_file(text) else [item.strip() for item in text.split(",")]:
            key, equals, value = (part.strip() for part in item.partition("="))
            if not item:
                raise BadInput(f"device {quote(text)}: an item is empty; remove the stray comma")
            if not equals or is_file(item):
                written.append((item, {}))
            elif not written:
                raise BadInput(f"device {quote(text)}: an option follows its device, as in cpu,{item}")
            elif key in written[-1][1]:
                raise BadInput(f"device {quote(text)}: {key} is given twice; remove one")
            else:
                written[-1][1][key] = value
    specs: dict[str, DeviceSpec] = {}
    for target, options in (one for one in written if not (results and one == (registry.STORED_NAME, {}))):
        with located(f"device {quote(target)}"):
            spec = _spec(target, options, folder)
            if specs.setdefault(spec.label, spec) is not spec:
                raise BadInput(f"two devices are called {quote(spec.label)}; remove one, or add name=OTHER")
    name = registry.STORED_NAME
    return [
        *specs.values(),
        *([DeviceSpec(name, name, registry.STORED, str(results), {})] if results else []),
    ]


def find_label(written: str, specs: Sequence[DeviceSpec], role: str = "baseline") -> str:
    """The device meant by its label, its items in any order, or its name alone where that is unique."""
    for matches in (
        [spec for spec in specs if spec.label == printable(written)],
        [spec for spec in specs if set(spec.argument.split(",")) == set(written.split(","))],
        [spec for spec in specs if spec.argument.partition(",")[0] == written],
    ):
        if len(matches) == 1:
            return matches[0].label
    labels = ", ".join(quote(spec.label) for spec in specs)
    cure = "add it with -d, or use" if role == "baseline" else "use"
    raise BadInput(f"{role} {quote(written)} is not one of the run's devices; {cure} {labels}")


def _spec(written: str, options: dict[str, str], folder: Path) -> DeviceSpec:
    back_end = registry.back_end_of(written)
    target = reachable = written
    if back_end == registry.FILE:
        path = folder / expanded(written)
        if not path.is_file():
            raise BadInput(f"there is no file {path.absolute()}; check the path")
        back_end = registry.ARRAY_FILE if takes_numpy(path) else back_end
        target, reachable = str(path.absolute()), written if folder == Path() else str(path)
    elif written == registry.STORED_NAME:
        raise BadInput(
            "this is the results stored beside your tensors; add output, and use `sweep case --data`"
        )
    elif back_end == registry.OTHER_TORCH and (
        not re.fullmatch(r"[a-z_]+(:\d+)?", written) or _is_a_typo(written)
    ):
        cure = suggest("cuda" if written == "gpu" else written, [*registry.named_back_ends(), "FILE.py"])
        raise BadInput(f"this is neither a device's name nor a .py file; {cure}")

    name = options.pop("name", None)
    if name is not None and not (name and name.isprintable()):
        raise BadInput(f"name={quote(name)} cannot be a label; use one line of text")
    python = options.pop("python", None)
    interpreter = None if python is None else _interpreter(python, folder)
    plug_in = registry.plug_in_of(back_end)
    chosen = _read_options(registry.load_class(back_end, plug_in), options)
    label = _with_options(written, chosen | {"python": python})
    placed = chosen | ({BACKWARD: located_backward(chosen[BACKWARD], folder)} if BACKWARD in chosen else {})
    reach = chosen | {"python": python} if folder == Path() else placed | {"python": interpreter}
    argument = _with_options(reachable, reach)
    argument += f",name={name}" if name else ""
    return DeviceSpec(name or printable(label), argument, back_end, target, placed, interpreter, plug_in)


def _is_a_typo(written: str) -> bool:
    """Only torch knows its devices, but it takes seconds to ask. Short names such as npu are all alike."""
    name = written.partition(":")[0]
    return name == "gpu" or (
        len(name) > 3 and bool(difflib.get_close_matches(name, registry.named_back_ends(), cutoff=0.7))
    )


def _read_options(device: type[Device], options: Mapping[str, str]) -> dict[str, str]:
    """The options come back sorted, and without the defaults."""
    known = {option.name: option for option in device.options}
    chosen: dict[str, str] = {}
    for key, value in sorted(options.items()):
        if key == BACKWARD:
            chosen |= {key: backward} if (backward := read_backward(value)) else {}
        elif key not in known:
            cure = suggest(key, [*known, BACKWARD, "name", "python"])
            raise BadInput(f"unknown option {quote(f'{key}={value}')}; {cure}")
        elif (value := known[key].read(value)) != known[key].default:
            chosen[key] = value
    return chosen


def _with_options(device: str, options: Mapping[str, str | None]) -> str:
    return ",".join([device, *(f"{key}={value}" for key, value in sorted(options.items()) if value)])


def _interpreter(written: str, folder: Path) -> str:
    """It takes a path, an environment's folder or a command. Links stay: they make a venv what it is."""
    path = (folder / expanded(written)).absolute()
    found = written and (shutil.which(path / "bin" / "python") or shutil.which(path))
    if not found and "/" not in written:
        found = shutil.which(written)
    if not found:
        raise BadInput(f"python={written}: {path} is no program; name an interpreter, as in .venv/bin/python")
    return str(found)


def read_backward(written: str) -> str | None:
    """Returns None for the default, which is the device's own gradients."""
    if written.lower() in ("own", DECOMPOSED):
        return DECOMPOSED if written.lower() == DECOMPOSED else None
    source, _, name = written.rpartition(":")
    if not name.isidentifier() or not (
        source.endswith(".py") or all(map(str.isidentifier, source.split(".")))
    ):
        cure = f"use own, {DECOMPOSED}, MODULE:FUNCTION or FILE.py:FUNCTION"
        raise BadInput(f"{quote(written)} is no value for {BACKWARD}; {cure}")
    return written


def located_backward(value: str, folder: Path) -> str:
    """The value with the full path of its file, if it names one."""
    source, _, name = value.rpartition(":")
    if not source.endswith(".py"):
        return value
    path = (folder / expanded(source)).absolute()
    if not path.is_file():
        raise BadInput(f"{BACKWARD}={value}: there is no file {path}; check the path")
    return f"{path}:{name}"
