"""Callables as a device file, by which they reach a worker and can be run again later.

A closure, a lambda and whatever a script or a notebook defines travel by value. A module's own functions are
imported afresh, since importing may register an op or load a library.
"""

import ctypes
import hashlib
import importlib.util
import io
import os
import pickle
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from sweep.devices.user_code import is_users_file
from sweep.model.errors import BadInput

FILE = "kernel.py"
_TEXT = '''\
"""What was given to sweep.assert_correct, as a device file. The SHA-256 of its pickle is {}."""

from sweep.assertion.transport import restore

globals().update(restore(__file__, "kernel.pickle"))
'''
# A larger number may be an address, which means nothing in another process.
_LARGEST_SETTING = 2**20


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It also takes what ctypes has loaded, which the worker loads again."""

    def reducer_override(self, one: Any) -> Any:
        if isinstance(one, ctypes.CDLL):
            path = Path(one._name).absolute() if "/" in (one._name or "") else one._name
            return type(one), (path,), {name: f for name, f in vars(one).items() if _library_of(f)}
        if library := _library_of(one):
            return _c_function, (library, one.__name__, one.argtypes, one.restype)
        if isinstance(one, type) and issubclass(one, ctypes._Pointer):
            return ctypes.POINTER, (one._type_,)
        if isinstance(one, type) and hasattr(one, "_dtype_") and issubclass(one, ctypes.c_void_p):
            pointer: Any = one
            return np.ctypeslib.ndpointer, (pointer._dtype_, pointer._ndim_, pointer._shape_, pointer._flags_)
        return super().reducer_override(one)


def _library_of(function: Any) -> ctypes.CDLL | None:
    kept = (function._objects or {}).values() if isinstance(function, ctypes._CFuncPtr) else ()  # type: ignore[attr-defined]
    return next((one for one in kept if isinstance(one, ctypes.CDLL)), None)


def _c_function(library: ctypes.CDLL, name: str, argtypes: Any, restype: Any) -> Any:
    function = library[name]
    function.argtypes, function.restype = argtypes, restype
    return function


def _dumps(value: object) -> bytes:
    _Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def pack(members: Mapping[str, Any]) -> dict[str, bytes]:
    """The files, by their names."""
    for name, value in members.items():
        try:
            _dumps(value)
        except Exception as error:
            raise BadInput(
                f"{name} cannot be sent to a worker process ({error}); create that object inside the "
                "function, or define both at the top level of a module"
            ) from None
    modules = {name: one for name, one in list(sys.modules.items()) if _file_of(one) and name != "__main__"}
    data = pickle.dumps(
        {
            "path": [str(Path(entry).absolute()) for entry in sys.path],
            # With their times, so that a resumed run notices an edit.
            "files": {
                name: (path := _file_of(one), Path(path).stat().st_mtime) for name, one in modules.items()
            },
            "settings": {name: dict(_settings_of(one)) for name, one in modules.items()},
            "members": _dumps(dict(members)),
        }
    )
    return {FILE: _TEXT.format(hashlib.sha256(data).hexdigest()).encode(), "kernel.pickle": data}


def _file_of(module: object) -> str:
    """Empty unless the module is the user's."""
    path = vars(module).get("__file__") if type(module) is ModuleType else None
    is_theirs = isinstance(path, str) and is_users_file(path) and os.path.isabs(path) and Path(path).is_file()  # noqa: PTH117
    return str(path) if is_theirs else ""


def _settings_of(module: ModuleType) -> Iterator[tuple[str, bytes]]:
    """What a test may have patched. Importing the module again would silently undo that."""
    for name, value in list(vars(module).items()):
        is_a_function = isinstance(value, FunctionType | partial)
        is_its_own = is_a_function and (value.__module__, getattr(value, "__name__", "")) == (
            module.__name__,
            name,
        )
        if not name.startswith("_") and (_is_plain(value) or (is_a_function and not is_its_own)):
            with suppress(Exception):
                yield name, _dumps(value)


def _is_plain(value: object, depth: int = 3) -> bool:
    if type(value) in (tuple, list, dict) and depth:
        items = value.items() if isinstance(value, dict) else value
        return all(one is None or _is_plain(one, depth - 1) for one in items)  # type: ignore[attr-defined]
    return type(value) in (bool, float, str) or (type(value) is int and abs(value) < _LARGEST_SETTING)


class _ByFile:
    """Finds the modules that no entry of sys.path leads to, as under pytest's `--import-mode=importlib`."""

    def __init__(self, files: Mapping[str, tuple[str, float]]) -> None:
        self._files = files

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name in self._files:
            return importlib.util.spec_from_file_location(name, self._files[name][0])
        is_a_parent = any(other.startswith(f"{name}.") for other in self._files)
        return ModuleSpec(name, None, is_package=True) if is_a_parent else None


def restore(file: str, name: str) -> dict[str, Any]:
    """In the worker: what `pack` was given."""
    stored = pickle.loads(Path(file).with_name(name).read_bytes())
    sys.path[:] = dict.fromkeys([*stored["path"], *sys.path[1:]])
    sys.meta_path.append(_ByFile(stored["files"]))
    members: dict[str, Any] = pickle.loads(stored["members"])
    for module, settings in stored["settings"].items():
        if module in sys.modules:
            vars(sys.modules[module]).update({key: pickle.loads(data) for key, data in settings.items()})
    return members
