"""Finding a config and reading its text."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sweep.model.errors import BadInput, quote, suggest
from sweep.model.files import encoding_of, expanded
from sweep.model.job import Array

MAX_BYTES = 64 * 2**20
DEFAULT_CONFIG = "quick"


@dataclass(frozen=True)
class Source:
    """A config's text. `path` is None for a shipped config and for cases given directly."""

    name: str
    text: str
    path: Path | None = None
    # The operands, by role, of its case on the user's own tensors.
    data: Mapping[str, Array] = field(default_factory=dict)


def shipped_folder() -> Path:
    # A wheel holds the configs inside the package, a checkout beside it.
    package = Path(__file__).parent.parent
    return package / "configs" if (package / "configs").is_dir() else package.parent / "configs"


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_folder().glob("*.toml"))}


def read_source(name: str) -> Source:
    shipped = shipped_configs()
    path = expanded(name)
    if name in shipped and not path.is_file():
        return Source(name, shipped[name].read_text(encoding="utf-8"))
    try:
        return read_file(path, name, "a TOML file or a file of case lines")
    except FileNotFoundError:
        cure = suggest(path.stem, shipped) if path.parent == Path() else "check the path"
        if name.startswith("conv") and "=" in name:
            cure = "to run one case line, use `sweep case`"
        raise BadInput(f"config {quote(name)} is neither a file nor a shipped config; {cure}") from None


def read_file(path: Path, name: str, kind: str) -> Source:
    """Leaves FileNotFoundError to the caller, who knows the cure."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except FileNotFoundError:
        raise
    except OSError as error:
        raise BadInput(f"{name}: {error.strerror}; name {kind}") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"{name}: the limit for a config is {MAX_BYTES // 2**20} MiB; split it or use grids")
    return Source(name, _decode(data, name), path.absolute())


def _decode(data: bytes, name: str) -> str:
    # Keys and values are ASCII, so a byte of another encoding is in a comment or is refused later.
    text = data.decode(encoding_of(data), errors="replace")
    if "\0" in text:
        raise BadInput(f"{name}: this is not a text file; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")
