"""A user's own Python file: importing it, spotting misnamed functions, and saying where it raised."""

import ast
import difflib
import dis
import hashlib
import os
import re
import sys
import time
import traceback
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from sweep.devices.base import Unavailable
from sweep.devices.libraries import hash_libraries, loaded_libraries, named_libraries
from sweep.model.errors import BadInput
from sweep.model.job import NoResult
from sweep.model.verdict import Status

_NEAR = 0.85
_SHOWN_FRAMES = 8
_NOT_THE_USERS = (f"{Path(__file__).parent.parent}/", f"{Path(os.__file__).parent}/", "<")


class Loaded(NamedTuple):
    module: ModuleType
    # The SHA-256 of it and of the modules that it imports from its own folder.
    files: dict[str, str]
    libraries: dict[str, str]


def load_module(path: Path, module_name: str = "sweep_device_file") -> Loaded:
    module = sys.modules[module_name] = ModuleType(module_name)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    # A file's time can lag behind the clock.
    before, libraries, began = set(sys.modules), loaded_libraries(), time.time() - 0.05
    try:
        source = path.read_bytes()
        # From the very bytes that are hashed: cached bytecode can miss an edit made within the same second.
        exec(compile(source, str(path), "exec", dont_inherit=True), module.__dict__)
    except ImportError as error:
        raise Unavailable(f"{_describe(error, path)}; install what the file imports") from None
    except (Exception, SystemExit) as error:
        problem = f"{_describe(error, path)}; the file must import without an error"
        # The message names the line already, so only calls from it need a traceback.
        calls = f"\n{_traceback(error)}" if len(_users_frames(error)) > 1 else ""
        raise BadInput(problem + calls) from None

    hashes = {path.name: hashlib.sha256(source).hexdigest()}
    for name in sorted(set(sys.modules) - before):
        file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
        if file.is_relative_to(path.parent) and file.is_file():
            relative = file.relative_to(path.parent)
            # Only what the file's folder made importable: not libraries or generated code somewhere below it.
            if relative.parts[0].partition(".")[0] == name.partition(".")[0]:
                hashes[str(relative)] = hashlib.sha256(file.read_bytes()).hexdigest()
    pending = [path.parent / name for name in hashes if name.endswith(".py")]
    for file in pending:  # it grows on the way
        for other in _named_modules(file, path.parent):
            if (name := str(other.relative_to(path.parent))) not in hashes:
                hashes[name] = hashlib.sha256(other.read_bytes()).hexdigest()
                pending.append(other)
    named = (named_libraries(path.parent / name) for name in hashes if name.endswith(".py"))
    libraries = (loaded_libraries() - libraries).union(*named)
    return Loaded(module, hashes, hash_libraries(libraries, path.parent.resolve(), began))


def _named_modules(file: Path, home: Path) -> Iterator[Path]:
    """The modules below `home` that a file names, since a function imports only when it is called."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):
        return  # importing it will say so
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
            start = file.joinpath(*[".."] * level) if level else home
            for alias in node.names:
                parts = f"{package}.{alias.name}".strip(".").split(".")
                for stem in (Path(os.path.normpath(start), *parts[: n + 1]) for n in range(len(parts))):
                    both = (stem.with_name(f"{stem.name}.py"), stem / "__init__.py")
                    yield from (one for one in both if one.is_file() and one.is_relative_to(home))


def check_syntax(path: Path) -> None:
    """This runs in the parent, which can tell at once."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            ast.parse(path.read_bytes(), path.name)
    except SyntaxError as error:
        raise BadInput(f"SyntaxError: {error}; the file must import without an error") from None
    except (OSError, ValueError):
        pass  # the worker says what is wrong


def _describe(error: BaseException, path: Path) -> str:
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    return f"{f'line {lines[-1]}: ' if lines else ''}{type(error).__name__}: {error}"


def near_misses(module: ModuleType, names: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    """Each function that nothing calls, with the missing names that it may have been meant to have.

    A name that is as near to one that the file defines is taken for a helper of that one.
    """
    tree = ast.parse(Path(module.__file__ or "").read_bytes())
    used = {one.id for one in ast.walk(tree) if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Load)}
    for own, value in list(vars(module).items()):
        if (
            callable(value)
            and not isinstance(value, type)
            and own not in (*names, *used)
            and own == own.strip("_")
        ):
            scores = {name: _nearness(own, name) for name in names}
            nearest = [name for name in names if scores[name] == max(_NEAR, *scores.values())]
            if nearest and not any(hasattr(module, name) for name in nearest):
                yield own, nearest


def _nearness(one: str, other: str) -> float:
    return difflib.SequenceMatcher(None, _usual(one), _usual(other)).ratio()


def _usual(name: str) -> str:
    """The name in the usual words and order, so that `transposed_conv2d` and `deconv2d` are one."""
    name = re.sub(r"[^a-z0-9]", "", name.lower()).replace("convolution", "conv")
    rest, marks = re.subn(r"transposed?|de(?=conv)", "", name)
    return rest.replace("conv", "convtranspose", 1) if marks else name


def is_raised_on_purpose(error: BaseException) -> bool:
    """Whether a `raise` statement outside PyTorch began it, in Python or in Cython."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if not last or last.tb_frame.f_globals.get("__name__", "").partition(".")[0] == "torch":
        return False
    code = last.tb_frame.f_code
    return code.co_filename.endswith(".pyx") or dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def is_users_file(path: str) -> bool:
    return not path.startswith(_NOT_THE_USERS) and "site-packages" not in path


def _users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if is_users_file(frame.filename) and Path(frame.filename).is_file()]


def _traceback(error: BaseException) -> str:
    """It shows only the user's code, and of a deep recursion only its end."""
    frames = traceback.format_list(_users_frames(error)[-_SHOWN_FRAMES:])
    return "".join(["Traceback (most recent call last):\n", *frames]).rstrip() if frames else ""


def describe(error: BaseException) -> str:
    text, users = f"{type(error).__name__}: {error}".strip().removesuffix(":"), _users_frames(error)
    return f"{text} ({Path(users[-1].filename).name}, line {users[-1].lineno})" if users else text


def failure_of(error: BaseException) -> NoResult:
    return NoResult(Status.ERROR, describe(error), traceback=_traceback(error))
