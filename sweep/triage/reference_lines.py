"""The lines of a repro script that compute `expected`, with plain loops."""

from typing import Any

from sweep.model.case import Case
from sweep.model.steps import BORDERS
from sweep.model.tensors import OPERAND_OF, QUANTIZED_DTYPES, SYMBOLS


def reference_needs(case: Case) -> list[Any]:
    """The functions that those lines call."""
    border = [BORDERS[case.pre].source] if case.pre in BORDERS else []
    return [*border, *(step.reference for step in case.post_steps)]


def reference_lines(case: Case, tensor: str) -> list[str]:
    if tensor == "grad_bias":
        return [f"expected = gy.sum(axis={(0, *range(2, 2 + case.rank))})"]
    x = f"(x - {case.zero_point})" if case.zero_point else "x"
    x = f"np.maximum({x}, 0)" if case.pre == "relu" else x
    lines = ["# The reference: plain loops in float64.", *([f"taken = {x}"] if x != "x" else [])]
    lines += _sums(case, tensor, "x" if x == "x" else "taken")
    return lines + _after_the_sums(case) if tensor == "output" else lines


def _sums(case: Case, tensor: str, x: str) -> list[str]:
    # Windows slide over the wide tensor, and the narrow one has an element for each.
    wide, narrow = ("gy", x) if case.transposed else (x, "gy")
    result = SYMBOLS[OPERAND_OF[tensor]]
    letters = {wide: "nc", narrow: "nk", "w": "kc"}
    places = {
        wide: "(slice(None), c, *at)",
        narrow: "(slice(None), k, *window)",
        "w": "(k, slice(None), *tap)",
    }
    factors = [name for name in (x, "gy", "w") if name != result]
    sizes = case.sides
    filters, channels = case.shapes["weight"][0] // case.groups, case.shapes["weight"][1]
    formula = ",".join(letters[name] for name in factors) + "->" + letters[result]
    border = [f"            at = {case.pre}(at, np.array({case.size}))"] if case.pre in BORDERS else []
    return [
        f"expected = np.zeros({case.result(tensor).shape})",
        f"for group in range({case.groups}):",
        f"    c = slice(group * {channels}, (group + 1) * {channels})",
        f"    k = slice(group * {filters}, (group + 1) * {filters})",
        f"    for window in np.ndindex{sizes[1]}:",
        f"        for tap in np.ndindex{case.kernel}:",
        f"            at = np.multiply(window, {case.stride}) - {case.leading_pads}",
        f"            at += np.multiply(tap, {case.dilation})",
        *border,
        f"            if (at >= 0).all() and (at < {sizes[0]}).all():",
        f'                terms = np.einsum("{formula}", {", ".join(f"{n}[{places[n]}]" for n in factors)})',
        f"                expected[{places[result]}] += terms",
    ]


def _after_the_sums(case: Case) -> list[str]:
    def each(values: str) -> str:
        return f"{values}.reshape{(-1, *[1] * case.rank)}"

    def operand(role: str) -> str:
        if role != "addend":
            return each(SYMBOLS[role])
        return "(addend - zy) * sy" if case.is_quantized else "addend"

    bias = [f"expected += {each('b')}"] if case.bias else []
    fused = [
        f"expected = {step.reference.__name__}({', '.join(['expected', *map(operand, step.roles)])})"
        for step in case.post_steps
    ]
    if not case.is_quantized:
        return bias + fused
    stored = f"expected = np.clip(expected / sy + zy, *{QUANTIZED_DTYPES[case.dtype]})  # not yet rounded"
    return [*bias, f"expected *= {each('(sx * sw)')}", *fused, stored]
