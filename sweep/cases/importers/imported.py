"""What an import found, and what it skipped."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from sweep.model.case import Case
from sweep.model.kinds import Shape
from sweep.model.line import why_invalid
from sweep.model.text import counted

_MOST_REASONS = 50
_DTYPES = {
    "float32": ("f32", "fp32", "float", "single"),
    "float64": ("f64", "fp64", "double"),
    "float16": ("f16", "fp16", "half"),
    "bfloat16": ("bf16", "bfp16"),
}
DTYPE_NAMES = {name: dtype for dtype, others in _DTYPES.items() for name in (dtype, *others)}


class Skip(Exception):
    """A problem that is no case. The reason holds few values, so that reasons can be counted."""


class Irrelevant(Skip):
    """It is no convolution, or its source leaves it out, so nothing goes unchecked without it."""


@dataclass
class Imported:
    kinds: dict[str, None] = field(default_factory=dict)
    cases: dict[Case, None] = field(default_factory=dict)
    problems: int = 0
    remarks: dict[str, None] = field(default_factory=dict)
    _irrelevant: int = 0
    _skipped: Counter[str] = field(default_factory=Counter)
    _first_places: dict[str, str] = field(default_factory=dict)

    def add(self, kind: str, place: str, found: Case | Skip) -> None:
        self.kinds[kind] = None
        self.problems += 1
        if isinstance(found, Case):
            self.cases[found] = None
            return
        self._irrelevant += isinstance(found, Irrelevant)
        reason = str(found)
        if reason not in self._skipped and len(self._skipped) >= _MOST_REASONS:
            reason = "other reasons"
        self._skipped[reason] += 1
        self._first_places.setdefault(reason, place)

    def counts(self) -> dict[str, int]:
        """Of the convolutions."""
        problems, skipped = self.problems - self._irrelevant, self._skipped.total() - self._irrelevant
        return {"problems": problems, "skipped": skipped, "repeated": problems - skipped - len(self.cases)}

    def notes(self) -> list[str]:
        skips = [
            f"Skipped {counted(n, 'problem')}, {'first ' * (n > 1)}at {self._first_places[why]}: {why}"
            for why, n in self._skipped.most_common()
        ]
        return [*skips, *self.remarks]


def grads_for(wanted: Collection[str]) -> str:
    """A case asks for one gradient or all, so two become all."""
    return "all" if len(wanted) > 1 else next(iter(wanted), "none")


def dtype_named(name: str) -> str:
    if name not in DTYPE_NAMES:
        raise Skip(f"the dtype {name[:20]} is not one of PyTorch's four floating-point types")
    return DTYPE_NAMES[name]


def valid_case(transposed: bool, rank: int, with_features: bool = False, **keys: Any) -> Case:
    """Most sources hold what PyTorch could run. Only a table spells out keys that go beyond it."""
    if not 1 <= rank <= 3:
        raise Skip("PyTorch's convolutions have 1 to 3 axes")
    case = Case.of(**keys | {"op": f"conv{'_transpose' * transposed}{rank}d"})
    if reason := why_invalid(case):
        raise Skip(f"PyTorch would refuse it: {reason}")
    if case.features and not with_features:
        raise Skip(f"PyTorch would refuse it: it has {' and '.join(sorted(case.features))}")
    return case


def reach_of(kernel: Sequence[int], dilation: Sequence[int]) -> list[int]:
    return [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]


def case_with_output(transposed: bool, before: Shape, output: Shape, **keys: Any) -> Case:
    """The case that has this leading padding and this output size, which fix all that it computes."""
    reach = reach_of(keys["kernel"], keys["dilation"])
    axes = list(zip(keys["size"], reach, keys["stride"], before, output, strict=True))
    if min(keys["stride"]) < 1:
        raise Skip("PyTorch would refuse it: stride must be at least 1")
    unequal = Skip("PyTorch cannot express its unequal left and right padding")
    if transposed:
        extra = tuple(o - ((n - 1) * s + e - 2 * p) for n, e, s, p, o in axes)
        if any(
            not 0 <= n < max(s, d) for n, s, d in zip(extra, keys["stride"], keys["dilation"], strict=True)
        ):
            raise unequal
        return valid_case(True, len(axes), padding=before, output_padding=extra, **keys)
    if min(output) < 1:
        raise Skip("PyTorch would refuse it: the dilated kernel must fit in the padded input")
    if all((n + 2 * p - e) // s + 1 == o for n, e, s, p, o in axes):
        return valid_case(False, len(axes), padding=before, **keys)
    if all((s, p, o) == (1, (e - 1) // 2, n) for n, e, s, p, o in axes):
        return valid_case(False, len(axes), padding="same", **keys)
    raise unequal
