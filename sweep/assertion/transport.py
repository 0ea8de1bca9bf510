"""The assertion's functions as a device file.

In the calling process and its forks the file gives those very functions. Anywhere else it unpickles them,
which imports their modules afresh and so may give another kernel. `check.py` trusts that only with proof.
"""

import ctypes
import hashlib
import importlib.util
import io
import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np

from sweep.devices.surroundings import surroundings, take_over

FILE, _PICKLE = "kernel.py", "kernel.pickle"
_TEXT = f'''\
"""What was given to sweep.assert_correct, as a device file. The SHA-256 of its pickle is {{}}."""

from sweep.assertion.transport import restore

globals().update(restore(__file__, "{_PICKLE}"))
'''
_WITHDRAWN = 'raise RuntimeError("only the test that made this run has its kernel; run that test again")\n'

# The functions of the assertions under way, by their device file.
_handed_over: dict[str, Mapping[str, Any]] = {}


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """It also takes PyTorch's registered ops and what ctypes has loaded, which the worker looks up again."""

    def reducer_override(self, one: Any) -> Any:
        if type(one).__module__ == "torch._ops" and (name := _name_among_ops(one)) is not None:
            return _torch_op, (name,)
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


def _name_among_ops(one: Any) -> str | None:
    """The name of `torch.ops`, one of its namespaces, an op or an overload."""
    if isinstance(one, ModuleType):
        return one.__name__.removeprefix("torch.")
    return f"ops.{one}" if type(one).__name__ in ("OpOverload", "OpOverloadPacket") else None


def _torch_op(name: str) -> Any:
    return attrgetter(name)(importlib.import_module("torch"))


def _library_of(function: Any) -> ctypes.CDLL | None:
    kept = (function._objects or {}).values() if isinstance(function, ctypes._CFuncPtr) else ()  # type: ignore[attr-defined]
    return next((one for one in kept if isinstance(one, ctypes.CDLL)), None)


def _c_function(library: ctypes.CDLL, name: str, argtypes: Any, restype: Any) -> Any:
    function = library[name]
    function.argtypes, function.restype = argtypes, restype
    return function


@contextmanager
def handed_over(members: Mapping[str, Any], namespace: Mapping[str, Any], folder: Path) -> Iterator[str]:
    """Writes the device's files. Gives the reason why no other process can load them, if there is one.

    `namespace` is that of the call. The modules that it has imported may register a function's ops.
    """
    folder.mkdir()
    data, problem = b"", ""
    try:
        data = _pickle_of(members, namespace)
        (folder / _PICKLE).write_bytes(data)
    except Exception as error:
        problem = f"the functions cannot be sent to another ({error})"
    # What picks the device's class and the form of its scripts has to stand in the text.
    lines = [f"ARRAYS = {members['ARRAYS']!r}\n"] if "ARRAYS" in members else []
    lines += ['convolution = globals()["convolution"]\n'] if "convolution" in members else []
    (folder / FILE).write_text(_TEXT.format(hashlib.sha256(data).hexdigest()) + "".join(lines))
    _handed_over[key := str((folder / FILE).absolute())] = members
    try:
        yield problem
    finally:
        del _handed_over[key]


def withdraw(folder: Path) -> None:
    """Withdraws files that would run another kernel than the one that failed."""
    (folder / _PICKLE).unlink(missing_ok=True)
    (folder / FILE).write_text(_WITHDRAWN)


def _pickle_of(members: Mapping[str, Any], namespace: Mapping[str, Any]) -> bytes:
    _Pickler(buffer := io.BytesIO()).dump(dict(members))
    return pickle.dumps(surroundings(namespace) | {"members": buffer.getvalue()})


def restore(file: str, name: str) -> Mapping[str, Any]:
    """What the device file defines."""
    if file in _handed_over:
        return _handed_over[file]
    stored = pickle.loads(Path(file).with_name(name).read_bytes())
    take_over(stored)
    members: dict[str, Any] = pickle.loads(stored["members"])
    return members
