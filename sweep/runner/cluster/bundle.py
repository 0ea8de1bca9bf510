"""What travels to a node: sweep itself, and the user's files."""

import ast
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from sweep.devices.spec import BACKWARD, DeviceSpec
from sweep.model.errors import BadInput

_PACKAGE = Path(__file__).parent.parent.parent
_MOST_BYTES = 2**28
_SOURCES = (".py", ".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hip", ".hpp")
_QUOTED_NAME = re.compile(r"""["']([\w.+-][\w./+ -]{0,199})(?=["'])""")

# The mode and the bytes of each file, by its path below a lane's folder.
Bundle = dict[str, tuple[int, bytes]]


def pack(devices: Sequence[DeviceSpec]) -> Bundle:
    paths = {f"code/sweep/{path.relative_to(_PACKAGE)}": path for path in _PACKAGE.rglob("*.py")}
    for file in (file for spec in devices for file in files_of(spec)):
        needed = needed_by(file)
        if sum(path.stat().st_size for path in needed) > _MOST_BYTES:
            largest = max(needed, key=lambda path: path.stat().st_size)
            raise BadInput(
                f"{file} names over {_MOST_BYTES >> 20} MB of files beside it, which is too much to send to "
                f"the nodes; put {largest.name} on them, and name it by its full path"
            )
        paths |= {str(mirrored(path, Path())): path for path in needed}
    try:
        return {name: (path.stat().st_mode & 0o777, path.read_bytes()) for name, path in paths.items()}
    except OSError as error:
        raise BadInput(f"{error.filename}: {error.strerror}; it is to be sent to the nodes") from None


def mirrored(path: Path | str, root: Path) -> Path:
    """Where a full path of the parent's machine lies below a lane's folder."""
    return root / "files" / os.path.normpath(path).lstrip("/")


def unpacked(spec: DeviceSpec, root: Path) -> DeviceSpec:
    """The device with its files below `root`."""
    if spec.is_a_file:
        spec = replace(spec, target=str(mirrored(spec.target, root)))
    if _backward_file(spec):
        spec = replace(spec, options=spec.options | {BACKWARD: str(mirrored(spec.options[BACKWARD], root))})
    return spec


def files_of(spec: DeviceSpec) -> list[Path]:
    names = [spec.target if spec.is_a_file else "", _backward_file(spec)]
    return [Path(os.path.normpath(name)) for name in names if name]


def _backward_file(spec: DeviceSpec) -> str:
    source = spec.options.get(BACKWARD, "").rpartition(":")[0]
    return source if source.endswith(".py") else ""


def needed_by(file: Path) -> list[Path]:
    """The file, and of those in its folder the modules that it imports and the files that it names in quotes.

    It is only read: it may not import here, where its hardware is absent.
    """
    needed, home = [file], file.parent
    for path in needed:  # it grows on the way
        if path.suffix in _SOURCES and os.access(path, os.R_OK):
            source = path.read_bytes()
            found = [*_named(source, [home, path.parent]), *_imported(source, home)]
            inside = (one for one in map(Path, map(os.path.normpath, found)) if one.is_relative_to(home))
            needed += [one for one in dict.fromkeys(inside) if one not in needed and os.path.isfile(one)]  # noqa: PTH113
    return needed


def _named(source: bytes, folders: list[Path]) -> Iterator[Path]:
    """A name may go with a folder that is named too, as in `here / "csrc" / "conv.cu"`."""
    names = sorted(set(_QUOTED_NAME.findall(source.decode(errors="replace"))))
    folders = [*folders, *filter(os.path.isdir, (one / name for one in folders for name in names))]
    return (folder / name for folder, name in itertools.product(dict.fromkeys(folders), names))


def _imported(source: bytes, home: Path) -> Iterator[Path]:
    """A package travels whole."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    for name in sorted({name.partition(".")[0] for name in names} - {"", "sweep"}):
        for pattern in (f"{name}.py", f"{name}.*so", f"{name}/**/*.py", f"{name}/**/*.so"):
            yield from sorted(home.glob(pattern))
