"""What a check found out about a tensor, as values, and the one place where they are put into words."""

import re
from collections.abc import Sequence
from enum import Enum, unique
from typing import Any, NamedTuple

from sweep.model.calls import CALLS, TRAINING
from sweep.model.text import counted, printable

_NUMBERS = re.compile(
    r"(?<=\w)<[^ ]*>|0[xX][0-9a-fA-F]+|[\[(][-0-9, ]*[\])]"
    # Hexadecimal with no prefix, but not a short name such as f32.
    r"|(?<![^\W_])(?<!line )-?(?!b?f[0-9]{1,2}\b)"
    r"((?=[a-fA-F]*[0-9])[0-9a-fA-F]+|[a-fA-F]{6,})(?![^\W_]|\.[0-9])"
    r"|(?<![A-Za-z])(?<!line )(?<![0-9])-?[0-9][0-9.x]*"
)
_ERRORS = "{count:,} of {total:,} elements HOW: {index} is {actual!s}, expected {expected!s}"


@unique
class Fact(Enum):
    """Call one with its details to get a Note. Words that end in a space lead into the next note."""

    # What the device answered.
    SAID = "{text}"
    WRONG_SHAPE = "shape {actual}, expected {expected}"
    WRONG_DTYPE = "dtype {actual}, expected {expected}"
    REORDERED = "equal to the reference {order}"
    CHANGED_OPERANDS = "the call changed its operands: {roles}"
    WRONG = _ERRORS.replace("HOW", "wrong")
    IMPRECISE = _ERRORS.replace("HOW", "off by more than rounding")
    OVER_TOLERANCE = _ERRORS.replace("HOW", "over the tolerance")
    NEVER_WRITTEN = "{count:,} hold the NaN that fresh memory is filled with: probably never written"
    OVERFLOW = "overflow of a partial sum made {elements} infinite"
    ALL_ZERO = "all zero"
    LOST_DIGITS = "{part} lost the leading digits: the error is {share:.0%} of the values"
    TOO_LARGE = "the error is {share:.1%} of the values, where narrow arithmetic stays below {usual:.1%}"
    OUTLIERS = "{elements} err by far more than narrow arithmetic does"
    BIASED = "the errors lean to one side by {share:.1%} of the values, which rounding does not"
    ONE_SIDED = "its values are rounded {direction} and not to the nearest, by {share:.2%} on average"
    LAYER_OVERFLOWS = (
        "the layer overflows {dtype}, which is no bug of the device: {count:,} of {total:,} elements are "
        "past {largest:.5g}, up to {reached:.3g}; scale the layer down, or give it a wider dtype"
    )
    OPERAND_OVERFLOWS = (
        "its {role} overflows {dtype}, which is no bug of the device: it reaches {reached:.3g}; scale the "
        "model down, or give this layer a wider dtype"
    )
    SUM_OVERFLOWS = (
        "the bias of channel {channel} is {bias:,}, so its sum can pass 32 bits; the quantizer should give "
        "that channel's weights a larger scale"
    )
    IN_THE_MODEL = (
        "it passes alone, but in the whole model, as the library reads the file, the device first parts "
        "from the reference here{more}"
    )
    LOST = (
        "{count:,} of {total:,} elements are finite but depend on a NaN or an infinity: {index} is {actual!s}"
    )
    LEAKED = "non-finite values leaked to other samples or channels in {elements}"
    SPREAD = "non-finite values spread to {more_elements} of their samples and channels"
    CROSSED_GROUPS = (
        "a NaN crossed to its sample's other groups, as the zeros of a block-diagonal weight make it"
    )
    STRAYED = "the call wrote outside its own tensors, {where}"
    SYMPTOM = "symptom: {symptom}\n{picture}"
    TRACEBACK = "{frames}"
    # Why the operands could have hidden a bug.
    WIDE_BOUND = "the bounds cannot exclude a bug here"
    MOSTLY_ZERO = "thinned operands leave most of this tensor zero"
    FEW_POSITIONS = "thinned operands leave many positions out of this tensor's sums"
    NOTHING_FINITE = "no finite element is left to check"
    SOME_TERMS = "the sums are too long to ask about every term"
    MOSTLY_HIDDEN = "an activation or the range of the dtype hides most elements, on other operands too"
    # What further calls showed.
    SATURATION = "further calls show that only sums of two products saturate at 16 bits, {whether}"
    CALLED = "{how}, "
    NEEDS_ALIGNMENT = (
        'it needs aligned operands; if it should not, write CASE_FEATURES = ["misaligned"] to have this fail'
    )
    UNHIDDEN = "on operands that show what was clipped or set to zero, "
    WINOGRAD = (
        "further calls show rounding and no misplaced term, as from a Winograd or FFT algorithm whose tiles "
        "are large or held in TF32 or a half type"
    )
    REPEATS_DIFFERED = "repeats differed, and this is the worst"
    RERUN_CONVICTED = "in a rerun on {other}integers, "
    BEFORE_THE_RERUN = "before that, "
    RERUN_PASSED = "a rerun on {other}integers found no bug"
    PASSED_ALONE = "only sometimes, or only after other cases: it passed when rerun alone in a fresh process"
    SLOW_FIRST_CALL = "passed its reruns, after a slow first call: {text}"
    PROFILER_CRASHED = (
        "the profiler crashed here, so this process goes on without it and names no more kernels"
    )
    FAILED_AFTER = "passes alone, but failed after `{case}`"
    SOMETIMES_ALONE = "only sometimes, even alone in a fresh process: "
    SOMETIMES = "only sometimes: it passed {count} reruns alone in a fresh process: "
    HARMS_ITSELF = (
        "only sometimes: it passes as a process's first call, and no one earlier case is the cause: "
    )
    AFTER_SEVERAL = "it passes alone, but not after the {count} cases from `{case}` on: "
    CASES_PASS = (
        "only sometimes, or only after other cases: the cases from here to `{case}` pass one by one: "
    )
    HALVES_PASS = (
        "only sometimes, or only after other cases: the cases from here to `{case}` pass in two halves: "
    )
    BREAKS_CASE = "it harms a later case: it passes, but `{case}` then fails in the same process: {text}"
    KNOWN = "known: {rule}"
    LIBRARY_BUG = "a known bug of the library: {rule}"

    def __call__(self, **details: Any) -> "Note":
        return Note(self, details)

    @property
    def tag(self) -> str:
        return self.name.lower()


class Note(NamedTuple):
    fact: Fact
    details: dict[str, Any]


# The facts that a stored row names in its column `notes`.
TAGGED = (Fact.CHANGED_OPERANDS, Fact.NEVER_WRITTEN, Fact.OVERFLOW, Fact.LEAKED, Fact.SPREAD)
# The `cause` of a wrong tensor whose call wrote to its operands.
CHANGED_OPERANDS = "the call changed its operands"
# The other causes of a tensor that is wrong or imprecise, with their words in a finding.
WINOGRAD, NAN_ACROSS_GROUPS, STRAY_WRITE = "winograd", "nan_across_groups", "stray_write"
SATURATION, LOST_DIGITS, ONE_SIDED = "saturation", "lost_digits", "one_sided_rounding"
IN_THE_MODEL, SUM_OVERFLOW = "in_the_model", "sum_overflow"
NAMED_CAUSES = {
    IN_THE_MODEL: "a fault that shows only in the whole model",
    SUM_OVERFLOW: "an overflow of a 32-bit sum",
    CHANGED_OPERANDS: CHANGED_OPERANDS,
    WINOGRAD: "the rounding of a Winograd or FFT algorithm",
    NAN_ACROSS_GROUPS: "a NaN that crosses groups",
    SATURATION: "the saturation of 16-bit sums",
    LOST_DIGITS: "a loss of more digits than rounding takes",
    STRAY_WRITE: "a write outside the call's own tensors",
    ONE_SIDED: "rounding that always goes one way",
    **{name: way.words for name, way in CALLS.items() if way.group == TRAINING},
}
# The causes of an unsupported tensor: a gradient of a device that has none, and a limit that nobody declared.
FORWARD_ONLY, UNDECLARED = "forward_only", "undeclared"
# A correct algorithm can have these. Each has shipped rules of its name.
ACCEPTABLE_CAUSES = (WINOGRAD, NAN_ACROSS_GROUPS, SATURATION)
_BLOCKS = (Fact.SYMPTOM, Fact.TRACEBACK)
# A detail with one of these names is a number, which is said with its noun.
_NOUNS = {"elements": "element", "more_elements": "more element"}


def in_words(notes: Sequence[Note]) -> str:
    """A symptom ends in a map, so like a traceback it comes last and starts a line."""
    text, separator = "", ""
    for fact, details in sorted(notes, key=lambda note: note.fact in _BLOCKS):
        nouns = {name: counted(details[name], noun) for name, noun in _NOUNS.items() if name in details}
        text += ("\n" if fact in _BLOCKS else separator) + fact.value.format(**details | nouns)
        separator = "" if fact.value.endswith(" ") else "; "
    return printable(text)


def cause_of_error(message: str) -> str:
    """The first line of a library's message, without what changes from case to case."""
    return _NUMBERS.sub("N", printable(message).partition("\n")[0])
