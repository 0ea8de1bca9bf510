"""What an import found, and what it skipped."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from math import isclose
from typing import Any, NamedTuple

from sweep.model.case import Case
from sweep.model.dtypes import QUANTIZED_DTYPES
from sweep.model.kinds import Shape
from sweep.model.line import why_invalid
from sweep.model.steps import LEAKY_SLOPE
from sweep.model.text import counted

_MOST_REASONS, _MOST_LAYERS = 50, 1000
_DTYPES = {
    "float32": ("f32", "fp32", "float", "single"),
    "float64": ("f64", "fp64", "double"),
    "float16": ("f16", "fp16", "half"),
    "bfloat16": ("bf16", "bfp16"),
    "int8": ("s8", "i8", "qint8"),
    "uint8": ("u8", "ui8", "quint8"),
}
DTYPE_NAMES = {name: dtype for dtype, others in _DTYPES.items() for name in (dtype, *others)}
# In the name of an op, in any library.
CONVOLUTION = re.compile(r"conv(?!e[rxy])", re.IGNORECASE)


class Skip(Exception):
    """A problem that is no case. The reason holds few values, so that reasons can be counted."""


class Irrelevant(Skip):
    """It is no convolution, or its source leaves it out, so nothing goes unchecked without it."""


class Problem(NamedTuple):
    found: Case | Skip
    # What its case goes without.
    left_out: Sequence[str] = ()


@dataclass
class Imported:
    kinds: dict[str, None] = field(default_factory=dict)
    # Each with the names of its layers.
    cases: dict[Case, dict[str, None]] = field(default_factory=dict)
    # Those whose source names their fill.
    with_a_fill: set[Case] = field(default_factory=set)
    remarks: dict[str, None] = field(default_factory=dict)
    _problems: int = 0
    _repeated: int = 0
    _left_out: Counter[str] = field(default_factory=Counter)
    _skipped: Counter[str] = field(default_factory=Counter)
    _ignored: Counter[str] = field(default_factory=Counter)
    _first_places: dict[str, str] = field(default_factory=dict)

    def add(self, kind: str, place: str, found: Case | Skip, layer: str = "") -> None:
        self.kinds[kind] = None
        self._problems += not isinstance(found, Irrelevant)
        if isinstance(found, Case):
            self._repeated += found in self.cases
            self.add_beside(found, layer)
            return
        reasons = self._ignored if isinstance(found, Irrelevant) else self._skipped
        reason = str(found)
        if reason not in reasons and len(reasons) >= _MOST_REASONS:
            reason = "other reasons"
        reasons[reason] += 1
        self._first_places.setdefault(reason, place)

    def add_beside(self, case: Case, layer: str = "") -> None:
        """A further case of a problem that was added."""
        names = self.cases.setdefault(case, {})
        if layer and len(names) < _MOST_LAYERS:
            names[layer] = None

    def leave_out(self, parts: Iterable[str]) -> None:
        """Notes what the case of one problem goes without."""
        self._left_out.update(set(parts))

    def counts(self) -> dict[str, int]:
        """How many convolutions were found, skipped and repeated."""
        return {"problems": self._problems, "skipped": self._skipped.total(), "repeated": self._repeated}

    def notes(self) -> list[str]:
        notes = [
            f"{verb} {counted(n, noun)}, {'first at' if n > 1 else 'at'} {self._first_places[why]}: {why}"
            for verb, noun, reasons in (
                ("Skipped", "convolution", self._skipped),
                ("Ignored", "item", self._ignored),
            )
            for why, n in reasons.most_common()
        ]
        parts = [
            f"{part} ({counted(n, 'time')})"
            for part, n in sorted(self._left_out.items(), key=lambda one: (-one[1], one[0]))
        ]
        if parts:
            more = ", and more" if len(parts) > _MOST_REASONS else ""
            notes.append(f"Left out, as a case cannot hold them: {', '.join(parts[:_MOST_REASONS])}{more}.")
        return [*notes, *self.remarks]


def grads_for(wanted: Collection[str]) -> str:
    """A case asks for one gradient or all, so two become all."""
    return "all" if len(wanted) > 1 else next(iter(wanted), "none")


def about_a_slope(slope: float | None = None) -> list[str]:
    """What a case leaves out of a leaky relu with this slope."""
    if slope is None or isclose(slope, LEAKY_SLOPE, rel_tol=1e-3):
        return []
    return [f"a leaky relu's own slope, for which {LEAKY_SLOPE} stands"]


def dtype_named(name: str) -> str:
    if name not in DTYPE_NAMES:
        raise Skip(f"the dtype {name[:20]} is none of the four floating-point types, int8 or uint8")
    return DTYPE_NAMES[name]


def dtype_of_operands(of_input: str, of_weight: str) -> str:
    dtype = dtype_named(of_input)
    if dtype_named(of_weight) != ("int8" if dtype in QUANTIZED_DTYPES else dtype):
        raise Skip("a case has no input and weight of different dtypes")
    return dtype


def valid_case(transposed: bool, rank: int, **keys: Any) -> Case:
    if not 1 <= rank <= 3:
        raise Skip("a case has 1 to 3 axes")
    case = Case.of(**keys | {"op": f"conv{'_transpose' if transposed else ''}{rank}d"})
    if reason := why_invalid(case):
        raise Skip(f"it is no valid case: {reason}")
    return case


def reach_of(kernel: Sequence[int], dilation: Sequence[int]) -> list[int]:
    return [d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True)]


def case_with_output(transposed: bool, before: Shape, output: Shape, **keys: Any) -> Case:
    """The case that has this leading padding and this output size, in PyTorch's own terms where they do."""
    reach = reach_of(keys["kernel"], keys["dilation"])
    axes = list(zip(keys["size"], reach, keys["stride"], before, output, strict=True))
    if min(keys["stride"]) < 1:
        raise Skip("it is no valid case: stride must be at least 1")
    if transposed:
        ends = [_transposed_end(*axis, d) for axis, d in zip(axes, keys["dilation"], strict=True)]
        after, keys["output_padding"] = zip(*ends, strict=True)
        return valid_case(True, len(axes), padding=before, padding_after=after, **keys)
    if min(output) < 1:
        raise Skip("it is no valid case: the dilated kernel must fit in the padded input")
    after = tuple(_plain_end(*axis) for axis in axes)
    if after != before and all((s, p, o) == (1, (e - 1) // 2, n) for n, e, s, p, o in axes):
        return valid_case(False, len(axes), padding="same", **keys)
    return valid_case(False, len(axes), padding=before, padding_after=after, **keys)


def _plain_end(size: int, reach: int, stride: int, before: int, output: int) -> int:
    """Any padding within one stride gives that output. The leading one is preferred, and then none."""
    least = (output - 1) * stride + reach - size - before
    return before if least <= before < least + stride else min(max(least, 0), least + stride - 1)


def _transposed_end(
    size: int, reach: int, stride: int, before: int, output: int, dilation: int
) -> tuple[int, int]:
    """The padding after, and the output padding."""
    cropped = (size - 1) * stride + reach - before - output
    after = next((n for n in (before, 0) if 0 <= n - cropped < max(stride, dilation)), cropped)
    return after, after - cropped
