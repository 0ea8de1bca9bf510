"""Finding problems amid other text: the libraries' logs and errors, XLA's programs, benchdnn's files."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from sweep.cases.importers import benchdnn, cudnn, miopen, mlir, onednn, xla
from sweep.cases.importers.attributes import FUSED_DEPTHWISE
from sweep.cases.importers.benchdnn import BatchOptions
from sweep.cases.importers.descriptor import DESCRIPTOR
from sweep.cases.importers.imported import Imported, Irrelevant, Problem, Skip
from sweep.model.errors import BadInput, located, quote
from sweep.model.files import lines_of, open_text

_DEEPEST_INCLUDE = 64
_MOST_CONTINUED = 200
_MAY_BE_BENCHDNN = re.compile(r"--|[io][cdhw][0-9]")
_SURELY_A_CONVOLUTION = re.compile(r"^(?=.*ic[0-9])(?=.*oc[0-9])(?=.*k[dhw][0-9])")
_LIKE_A_DESCRIPTOR = re.compile(r"_*(g|mb|ic|oc|[iokspd][dhw])-?[0-9]+_*[a-z]+-?[0-9]")
# In a performance report the problem is one of several fields.
_FIELD_END = re.compile(r",+(?=--)|(?<=[a-z0-9\"]{2}),(?=[0-9.e+-]+,[0-9.e+-]*[.])")
_PUNCTUATION = ".,;:()[]"
_WORD = re.compile(r"""(?:[^\s"]|"[^"]*"|")+""")
_COMMENT = re.compile(r"(?:^|\s)#.*", re.DOTALL)
_AN_OPTION_THAT_LASTS = re.compile(r"\s*--((dt|cfg|bia-dt)=[bfsu]f?[0-9]|dir=[FB]WD_|[swd]tag=|reset\s+--)")
_NOT_MATCHED = Problem(Irrelevant("--match leaves it out"))
_ONLY_SHAPES = (
    "A descriptor with no option before it has no bias and all gradients; --dir=FWD_B is benchdnn's default."
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class LogReader:
    def __init__(self, imported: Imported, deconv: bool) -> None:
        self._imported = imported
        self._fresh = BatchOptions("deconv" if deconv else "conv")
        self._open: list[Path] = []
        # The options after a file, by those before it: a file that comes twice is read once.
        self._done: dict[tuple[Path, BatchOptions], BatchOptions] = {}

    def read(self, path: Path, options: BatchOptions | None = None) -> BatchOptions:
        """Returns the options that are in force at its end."""
        key = path.resolve(), options or self._fresh
        if key[0] in self._open or len(self._open) > _DEEPEST_INCLUDE:
            chain = " -> ".join(one.name for one in [*self._open, path])
            raise BadInput(f"the batch files include each other ({chain}); remove one --batch")
        if key not in self._done:
            self._open.append(key[0])
            self._done[key] = self._read_lines(path, key[1])
            self._open.pop()
        return self._done[key]

    def _read_lines(self, path: Path, options: BatchOptions) -> BatchOptions:
        prefix = f"{path.name}: " if len(self._open) > 1 else ""
        # The readers of what spans several lines.
        others: dict[Callable[[Path, Imported], None], None] = {}
        commands: list[str] = []
        for number, line in _joined_lines(path):
            place = f"{prefix}line {number}"
            if commands and miopen.starts_with_a_flag(line):
                raise BadInput(f"{place}: it goes on with the command above; end that line with a backslash")
            if commands := miopen.commands_in(line):
                for command in commands:
                    self._add("MIOpenDriver commands", place, miopen.problem(command, "Command [" in line))
            elif "_verbose," in line:
                for problem in onednn.problems_in(line):
                    self._add("a oneDNN log", place, problem)
            elif xla.MARK.search(line):
                others[xla.read_hlo] = None
            elif mlir.MARK.search(line):
                others[mlir.read_mlir] = None
            elif "torch.nn.Conv" in line or "repro this exception" in line:
                others[cudnn.read_errors] = None
            elif cudnn.LOGGED_CALL.search(line):
                self._imported.add("a cuDNN log", place, cudnn.UNREAD_CALL)
            elif _MAY_BE_BENCHDNN.search(line) and "MIOpenDriver" not in line:
                options = self._benchdnn(line, path, place, options)
        for read in others:
            read(path, self._imported)
        return options

    def _add(self, kind: str, place: str, problem: Problem, layer: str = "") -> None:
        self._imported.add(kind, place, problem.found, layer)
        self._imported.leave_out(part for part in problem.left_out if part != FUSED_DEPTHWISE)
        if FUSED_DEPTHWISE in problem.left_out:
            self._imported.add(
                kind, place, Skip("it is the post-op dw of another; give it its own descriptor")
            )

    def _benchdnn(self, line: str, path: Path, place: str, options: BatchOptions) -> BatchOptions:
        words = [word.strip("\"'`") for word in _WORD.findall(_FIELD_END.sub(" ", _COMMENT.sub("", line)))]
        # Options last from line to line in a batch file. A command, or a log's line, stands for itself.
        in_batch = all(word.startswith("-") or _LIKE_A_DESCRIPTOR.match(word) for word in words)
        is_command = "benchdnn" in line or bool({"--conv", "--deconv"} & set(words))
        if not (in_batch or is_command) and _AN_OPTION_THAT_LASTS.match(line):
            stray = next(
                word for word in words if not word.startswith("-") and not _LIKE_A_DESCRIPTOR.match(word)
            )
            cure = "remove it, or the space before it"
            raise BadInput(
                f"{place}: {quote(stray)} is neither an option nor a problem of benchdnn's; {cure}"
            )
        # Older releases do not name the driver in the lines that repeat a problem.
        has_options = in_batch or is_command or any(map(_is_surely_a_convolution, words))
        own = options if in_batch else self._fresh
        for word in words:
            if word.endswith(("benchdnn", "benchdnn.exe", "__REPRO:")):
                own = self._fresh.after("--reset")
            elif word.startswith("--") and has_options:
                own = own.after(word.replace('"', "").replace("'", ""))
                if word.startswith("--batch="):
                    own = self._include(
                        path, word.removeprefix("--batch=").strip("\"'"), place, own, in_batch
                    )
            elif (found := DESCRIPTOR.fullmatch(word.strip(_PUNCTUATION))) and (
                in_batch or is_command or _is_surely_a_convolution(word)
            ):
                if not own.dir:
                    self._imported.remarks[_ONLY_SHAPES] = None
                with located(place):
                    selected = benchdnn.is_selected(word, own)
                descriptor, _, name = found[0].partition("n")
                for problem in benchdnn.problems(descriptor, own):
                    self._add(
                        "benchdnn problems", place, problem if selected else _NOT_MATCHED, name.strip('"')
                    )
            elif (in_batch or is_command) and _LIKE_A_DESCRIPTOR.match(word) and own.is_for_convolutions:
                self._imported.add("benchdnn problems", place, Skip("its descriptor has an unknown key"))
        return own if in_batch else options

    def _include(
        self, path: Path, name: str, place: str, options: BatchOptions, in_batch: bool
    ) -> BatchOptions:
        # benchdnn also looks in its driver's folder, which lies beside the other drivers'.
        folders = path.parent, path.parent.parent / options.driver, Path()
        found = next((folder / name for folder in folders if _is_file(folder / name)), None)
        if found:
            with located(place):
                return self.read(found, options)
        if in_batch and not name.isdecimal():
            raise BadInput(f"{place}: there is no batch file {quote(name)}; put it beside {path.name}")
        if not name.isdecimal() and options.is_for_convolutions:
            self._imported.add("benchdnn problems", place, Skip(f"the batch file {quote(name)} is not here"))
        return options


def _is_surely_a_convolution(word: str) -> bool:
    return bool(DESCRIPTOR.fullmatch(word.strip(_PUNCTUATION)) and _SURELY_A_CONVOLUTION.search(word))


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except (OSError, ValueError):  # a name that is too long
        return False


def _joined_lines(path: Path) -> Iterator[tuple[int, str]]:
    """The lines without colours, and with continued lines as one."""
    begun, first, count = "", 0, 0
    with open_text(path) as file:
        for number, line in enumerate(lines_of(file), 1):
            line = _COLOUR.sub("", line) if "\x1b" in line else line
            if begun and line.lstrip().startswith("#"):
                continue
            first, line = (first, _continued(begun, line)) if begun else (number, line)
            goes_on = "\\" in line and _COMMENT.sub("", line).rstrip().endswith("\\")
            if goes_on and count < _MOST_CONTINUED:
                begun, count = _COMMENT.sub("", line).rstrip()[:-1] or " ", count + 1
            else:
                yield first, line
                begun, count = "", 0
        if begun:
            yield first, begun


def _continued(begun: str, line: str) -> str:
    """benchdnn joins the words at the break with no space. Options and whole problems stay apart here."""
    last, following = begun.split()[-1:], line.split()[:1]
    if not (last and following) or following[0].startswith("-"):
        return f"{begun} {line}"
    ends_a_value = (
        last[0].startswith("--") and "=" in last[0] and (begun.endswith(last[0]) or last[0][-1] in ",:+=")
    )
    ends_a_problem = DESCRIPTOR.fullmatch(last[0] + following[0]) and not all(
        _SURELY_A_CONVOLUTION.search(word) for word in (last[0], following[0])
    )
    is_one_word = ends_a_value and not _SURELY_A_CONVOLUTION.search(following[0])
    return begun.rstrip() + line.lstrip() if is_one_word or ends_a_problem else f"{begun} {line}"
