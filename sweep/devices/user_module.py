"""Importing a user's device file."""

import hashlib
import sys
import traceback
from pathlib import Path
from types import ModuleType

from sweep.devices.base import Unavailable
from sweep.model.errors import BadInput


def load_module(path: Path, module_name: str = "sweep_device_file") -> tuple[ModuleType, dict[str, str]]:
    """The module, and the SHA-256 of it and of the modules that it imported from its own folder."""
    module = sys.modules[module_name] = ModuleType(module_name)
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))
    before = set(sys.modules)
    try:
        source = path.read_bytes()
        # From the very bytes that are hashed: cached bytecode can miss an edit made within the same second.
        exec(compile(source, str(path), "exec", dont_inherit=True), module.__dict__)
    except ImportError as error:
        raise Unavailable(f"{_describe(error, path)}; install what the file imports") from None
    except (Exception, SystemExit) as error:
        raise BadInput(f"{_describe(error, path)}; the file must import without an error") from None

    hashes = {path.name: hashlib.sha256(source).hexdigest()}
    for name in sorted(set(sys.modules) - before):
        file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
        if file.is_relative_to(path.parent) and file.is_file():
            relative = file.relative_to(path.parent)
            # Only what the file's folder made importable: not libraries or generated code somewhere below it.
            if relative.parts[0].partition(".")[0] == name.partition(".")[0]:
                hashes[str(relative)] = hashlib.sha256(file.read_bytes()).hexdigest()
    return module, hashes


def _describe(error: BaseException, path: Path) -> str:
    lines = [
        frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
    ]
    return f"{f'line {lines[-1]}: ' if lines else ''}{type(error).__name__}: {error}"
