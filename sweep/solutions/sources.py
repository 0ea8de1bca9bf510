"""Where a reference and a solution come from. Their methods run in the workers."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from sweep.devices.base import Unavailable
from sweep.devices.pytorch.script import file_module
from sweep.devices.user_code import describe, load_module
from sweep.model.errors import BadInput, located
from sweep.model.text import one_line
from sweep.solutions.calls import built

_SIGNS_OF_A_GPU = ("CUDA", "cuda", "NVIDIA", "nvcc", "0 active drivers")


@dataclass(frozen=True)
class Pair(ABC):
    # Whether the modules can be built again, with other weights.
    has_seeds: ClassVar[bool]
    problem: str
    name: str

    @abstractmethod
    def inputs(self, seed: int) -> list[Any]: ...

    @abstractmethod
    def reference(self, seed: int) -> Any:
        """A new module on the CPU."""

    @abstractmethod
    def solution(self, seed: int) -> Any: ...

    @abstractmethod
    def hashes(self) -> dict[str, str]:
        """It loads the solution, which may compile for minutes."""

    @abstractmethod
    def script_lines(self, seed: int) -> list[str]:
        """They set `reference` and `solution`."""


def needs_a_gpu(message: str, platform: str) -> bool:
    return platform == "cpu" and any(sign in message for sign in _SIGNS_OF_A_GPU)


def without_a_gpu(name: str, message: str) -> Unavailable:
    return Unavailable(f"{name} needs a GPU ({one_line(message)[:200]}); check it on a machine that has one")


@cache
def _loaded(name: str, path: Path, needs: tuple[str, ...]) -> Any:
    with located(name):
        loaded = load_module(path, f"sweep_{needs[0].lower()}_file")
        for missing in (one for one in needs if not callable(getattr(loaded.module, one, None))):
            other = (
                "; give the problem first, and then the solution"
                if hasattr(loaded.module, "ModelNew")
                else ""
            )
            raise BadInput(f"it defines no {missing}{other or ', as KernelBench asks; add it'}")
    return loaded


@dataclass(frozen=True)
class Files(Pair):
    has_seeds = True
    problem_path: Path
    path: Path

    @property
    def _problem(self) -> Any:
        return _loaded(self.problem, self.problem_path, ("Model", "get_init_inputs", "get_inputs"))

    @property
    def _solution(self) -> Any:
        return _loaded(self.name, self.path, ("ModelNew",))

    def inputs(self, seed: int) -> list[Any]:
        return list(self._built(self.problem, self._problem.module.get_inputs, seed, takes_arguments=False))

    def reference(self, seed: int) -> Any:
        return self._built(self.problem, self._problem.module.Model, seed)

    def solution(self, seed: int) -> Any:
        return self._built(self.name, self._solution.module.ModelNew, seed)

    def _built(self, file: str, make: Any, seed: int, takes_arguments: bool = True) -> Any:
        try:
            return built(make, self._problem.module.get_init_inputs if takes_arguments else list, seed)
        except Exception as error:
            call = f"{make.__name__}({'*get_init_inputs()' if takes_arguments else ''})"
            raise BadInput(
                f"{file}: {call} raises {one_line(describe(error))}; make that call work"
            ) from None

    def hashes(self) -> dict[str, str]:
        return {**self._problem.files, **self._solution.files}

    def script_lines(self, seed: int) -> list[str]:
        return [
            *file_module("problem", repr(str(self.problem_path))),
            *file_module("mine", f"sys.argv[1] if sys.argv[1:] else {str(self.path)!r}")[1:],
            f"reference = built(problem.Model, problem.get_init_inputs, {seed})",
            f"solution = built(mine.ModelNew, problem.get_init_inputs, {seed})",
        ]


@dataclass(frozen=True)
class Built(Pair):
    """Modules that exist already. The file defines `module`, `reference` and `inputs`."""

    has_seeds = False
    path: Path

    @property
    def _members(self) -> Any:
        return _loaded(self.name, self.path, ("module", "reference")).module

    def inputs(self, seed: int) -> list[Any]:
        return list(self._members.inputs)

    def reference(self, seed: int) -> Any:
        return copy.deepcopy(self._members.reference).cpu()

    def solution(self, seed: int) -> Any:
        return self._members.module

    def hashes(self) -> dict[str, str]:
        return dict(_loaded(self.name, self.path, ("module", "reference")).files)

    def script_lines(self, seed: int) -> list[str]:
        place = f"pathlib.Path(__file__).parents[1] / {self.path.name!r}"
        return [*file_module("mine", place), "reference, solution = mine.reference.cpu(), mine.module"]
