"""What another process needs in order to unpickle a user's objects: where their modules and libraries lie."""

import importlib
import importlib.util
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from sweep.devices.user_code import is_users_file


def surroundings(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Only names and paths of code, and no value of any module.

    `namespace` is that of the user's call. The modules that it has imported may register ops.
    """
    files = {name: _file_of(one) for name, one in list(sys.modules.items()) if name != "__main__"}
    torch = sys.modules.get("torch")
    return {
        "path": [str(Path(entry).absolute()) for entry in sys.path],
        "files": {name: (path,) for name, path in files.items() if path},
        "imports": [one.__name__ for one in namespace.values() if type(one) is ModuleType],
        "libraries": sorted(torch.ops.loaded_libraries) if torch else [],
    }


def take_over(stored: Mapping[str, Any]) -> None:
    sys.path[:] = dict.fromkeys([*stored["path"], *sys.path[1:]])
    sys.meta_path.append(_ByFile(stored["files"]))
    for module in stored.get("imports", ()):
        with suppress(ImportError):
            importlib.import_module(module)
    for library in stored.get("libraries", ()):
        importlib.import_module("torch").ops.load_library(library)


def _file_of(module: object) -> str:
    """Empty unless the module is the user's."""
    path = vars(module).get("__file__") if type(module) is ModuleType else None
    is_theirs = isinstance(path, str) and is_users_file(path) and Path(path).is_absolute()
    return str(path) if is_theirs and Path(str(path)).is_file() else ""


class _ByFile:
    """Finds the modules that no entry of sys.path leads to, as under pytest's `--import-mode=importlib`."""

    def __init__(self, files: Mapping[str, tuple[str, ...]]) -> None:
        self._files = files

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name in self._files:
            return importlib.util.spec_from_file_location(name, self._files[name][0])
        is_a_parent = any(other.startswith(f"{name}.") for other in self._files)
        return ModuleSpec(name, None, is_package=True) if is_a_parent else None
