"""Finding and reading a config: TOML with grids, listed cases and options, or a plain list of case lines."""

import re
import stat
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweep.cases import settings
from sweep.cases.expression import Expression
from sweep.cases.grid import Alternatives
from sweep.cases.inline_grid import EXAMPLE as GRID
from sweep.cases.inline_grid import as_toml, is_a_grid
from sweep.model.calls import ALL_CALLS
from sweep.model.case import Case
from sweep.model.errors import BadInput, located, quote, suggest
from sweep.model.files import expanded, open_text
from sweep.model.job import Array
from sweep.model.keys import DEFAULTS, RANKS
from sweep.model.layers import COMMENT, layer_names
from sweep.model.line import EXAMPLE, parse_line
from sweep.model.text import one_line, shorten

MAX_BYTES = 64 * 2**20
DEFAULT_CONFIG = "quick"
_LONGEST_NAME = 100
# In a list that has this line, a case that names no fill is on whole numbers alone, as in a report.
CANONICAL = "# canonical lines"
# In a folder of captured tensors: a line for each convolution that has no file.
UNSAVED = "unsaved.txt"
_ABOUT_A_GRID = {"name": settings.TEXT, "share": settings.SHARE, "limit": settings.COUNT}
_STARTS_AS_TOML = re.compile(r"""\[|(?!op\s*=\s*conv)["']?[\w.-]+["']?\s*=""")


@dataclass(frozen=True)
class Source:
    """A config's text. `path` is None for a shipped config and for cases given directly."""

    name: str
    text: str
    path: Path | None = None
    # The operands, by role, of its case on the user's own tensors.
    data: Mapping[str, Array] = field(default_factory=dict)
    # For a folder of such tensors: the file of each case line.
    files: Mapping[str, Path] = field(default_factory=dict)
    # The file or folder that holds results too, which the device `file` gives.
    results: Path | None = None
    # For the lines of `sweep.capture`: as in a Config.
    notes: Sequence[str] = ()
    imported: Mapping[str, int] = field(default_factory=dict)


class Captured(list[str]):
    """Case lines that remember the convolutions which gave none."""

    notes: Sequence[str] = ()
    imported: Mapping[str, int] = {}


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
    if is_a_grid(name):
        return Source(shorten(one_line(name), _LONGEST_NAME), as_toml(name))
    try:
        return read_file(path, name, "a TOML file or a file of case lines")
    except FileNotFoundError:
        cure = suggest(path.stem, shipped) if path.parent == Path() else "check the path"
        if "=" in name or name in RANKS:
            cure = f"write a grid with its op first, as in {GRID!r}"
        raise BadInput(f"config {quote(name)} is neither a file nor a shipped config; {cure}") from None


def read_file(path: Path, name: str, kind: str) -> Source:
    """It leaves FileNotFoundError to the caller, who knows the cure."""
    if stat.S_ISDIR(path.stat().st_mode):
        raise BadInput(f"{name} is a folder; name {kind}")
    with located(name), open_text(path) as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise BadInput(f"{name}: the limit for a config is {MAX_BYTES // 2**20} MiB; split it or use grids")
    if "\0" in text:
        raise BadInput(f"{name}: this is not a text file; save it as UTF-8")
    return Source(name, text, path.absolute())


@dataclass(frozen=True)
class GridTable:
    """One [[grid]] as written."""

    origin: str
    keys: dict[str, Alternatives]
    where: Expression | None = None
    name: str = ""
    # Its part of a sample, against the other grids'.
    share: float = 1
    # The most cases that a sample takes of it, for a grid whose cases are slow.
    limit: int | None = None


@dataclass
class Config:
    source: Source
    cases: list[Case] = field(default_factory=list)
    # Those of the listed cases that name their fill.
    with_a_fill: set[Case] = field(default_factory=set)
    grids: list[GridTable] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    # What an import found and skipped, in words and in counts.
    notes: list[str] = field(default_factory=list)
    imported: dict[str, int] = field(default_factory=dict)

    @property
    def insisted(self) -> set[str]:
        """The lines of the listed cases that ask for all the further calls."""
        if ALL_CALLS not in self.source.text or _is_toml(self.source):
            return set()
        marked = (text.partition("#")[0] for text in self.source.text.split("\n") if ALL_CALLS in text)
        return {parse_line(line).line for line in marked if line.strip()}

    @property
    def layers(self) -> dict[Case, list[str]]:
        """The names come from the comments of a list of case lines."""
        found: dict[Case, list[str]] = {}
        is_named = COMMENT in self.source.text and not _is_toml(self.source)
        if not is_named:
            return found
        for text in self.source.text.split("\n"):
            line, _, names = text.partition(COMMENT)
            if names and (line := line.partition("#")[0].strip()):
                found.setdefault(parse_line(line), []).extend(layer_names(names.strip()))
        return found


def _is_toml(source: Source) -> bool:
    return bool(_STARTS_AS_TOML.match(next(_lines(source), (0, ""))[1]))


def parse_config(source: Source) -> Config:
    config = _parse_toml(source) if _is_toml(source) else _case_lines(source)
    if not config.cases and not config.grids:
        raise BadInput(f"{source.name}: it holds no case; add a [[grid]], or case lines such as {EXAMPLE!r}")
    return config


def read_case_file(name: str) -> Config:
    """It may be empty."""
    try:
        return _case_lines(read_file(Path(name), name, "a file of case lines"))
    except FileNotFoundError:
        raise BadInput(f"there is no file {name} of case lines; check the path") from None


def _lines(source: Source) -> Iterator[tuple[int, str]]:
    bare = (line.partition("#")[0].strip() for line in source.text.split("\n"))
    return ((number, line) for number, line in enumerate(bare, 1) if line)


def _case_lines(source: Source) -> Config:
    config = Config(source, notes=[*source.notes], imported={**source.imported})
    _list_cases(config, ((line, f"{source.name}: line {number}") for number, line in _lines(source)))
    if CANONICAL in source.text.split("\n"):
        config.with_a_fill = set(config.cases)
    return config


def read_toml(source: Source) -> dict[str, Any]:
    try:
        return tomllib.loads(source.text)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{source.name}: {_toml_problem(error, source.text)}") from None


def _parse_toml(source: Source) -> Config:
    config = Config(source)
    for key, value in read_toml(source).items():
        origin = f"{source.name}: {key} = {quote(value)}"
        name = "devices" if key == "device" else key.replace("-", "_")
        items = value if isinstance(value, list) else [value]
        if name == "cases":
            _list_cases(config, ((line, f"{source.name}: case {n}") for n, line in enumerate(items, 1)))
        elif name == "grid":
            config.grids = [_grid(table, f"{source.name}: grid {n}") for n, table in enumerate(items, 1)]
        elif name == "also" and source.path:
            with located(origin):
                config.options[name] = settings.paths(value, source.path.parent)
        elif name in settings.NAMES:
            with located(origin):
                config.options[name] = settings.read_option(name, value)
        elif name in DEFAULTS:
            raise BadInput(f"{origin}: this is a key of a case; move it below a [[grid]] line")
        else:
            cure = suggest(key, ["grid", "cases", *settings.NAMES])
            raise BadInput(f"{origin}: unknown key {quote(key)}; {cure}")
    return config


def _toml_problem(error: Exception, text: str) -> str:
    place = re.search(r"line (\d+)", str(error))
    shown = ""
    if place:
        shown = " in " + quote(text.split("\n")[int(place[1]) - 1].strip())
    return (
        f"not valid TOML: {error}{shown}; check its brackets, and put words and expressions in plain quotes"
    )


def _list_cases(config: Config, lines: Iterable[tuple[object, str]]) -> None:
    """Each line comes with the place where it stands."""
    without_a_fill: set[Case] = set()
    for line, origin in lines:
        with located(f"{origin}: {quote(line)}"):
            if not isinstance(line, str):
                raise BadInput(f"a case is a line in quotes, as in {EXAMPLE!r}")
            config.cases.append(case := parse_line(line))
        (config.with_a_fill if "fill" in line else without_a_fill).add(case)
    config.with_a_fill -= without_a_fill


def _grid(table: object, origin: str) -> GridTable:
    if not isinstance(table, dict):
        raise BadInput(f"{origin}: {quote(table)} is no table; start each grid with a [[grid]] line")
    keys, where, about = {}, None, {}
    for key, value in table.items():
        written_at = f"{origin}: {key} = {quote(value)}"
        if key == "where":
            if not isinstance(value, str):
                raise BadInput(f'{written_at}: use one condition in quotes, as in "stride > 1 and bias"')
            where = Expression(value, written_at)
        elif key in _ABOUT_A_GRID:
            with located(written_at):
                about[key] = _ABOUT_A_GRID[key](value)
        elif key in (*settings.NAMES, "cases"):
            raise BadInput(
                f"{written_at}: this belongs to the whole config; move it above the first [[grid]]"
            )
        else:
            keys[key] = Alternatives.read(key, value, written_at)
    return GridTable(origin, keys, where, **about)
