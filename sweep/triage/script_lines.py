"""The lines of a repro script that define `run_case()`, and those that compute `expected`."""

from sweep.devices.base import ScriptCall
from sweep.model.case import Case
from sweep.model.dtypes import QUANTIZED_DTYPES
from sweep.model.layouts import lay_out
from sweep.model.roles import SYMBOLS, Tensor
from sweep.model.steps import BORDERS
from sweep.model.text import indented


def run_case_lines(case: Case, call: ScriptCall) -> list[str]:
    """`run_case()` returns the result in float64, its dtype, and the roles of the operands that changed."""
    read, dtype = "widen({}).astype(float)", "dtype_of(result)"
    if call.torch_device:
        read, dtype = "as_array({})", 'str(result.dtype).removeprefix("torch.")'

    def placed(one: Tensor) -> str:
        name, layout = SYMBOLS[one.role], lay_out(one.shape, one.layout)
        if not call.torch_device:
            return f'narrow({name}, "{one.dtype}")'
        if call.has_strides and layout != lay_out(one.shape, "contiguous"):
            how = f"{layout.strides}, {layout.offset}, {layout.storage_size}"
            return f"place({name}, {call.torch_device}, torch.{one.dtype}, {how})"
        return f"place({name}, {call.torch_device}, torch.{one.dtype})"

    rounding = [
        f"{SYMBOLS[one.role]} = {read.format(placed(one._replace(layout='contiguous')))}"
        for one in case.operands
    ]
    given = ", ".join(f'"{role}": ({SYMBOLS[role]}_, {SYMBOLS[role]})' for role in case.roles)
    body = [
        *(f"{SYMBOLS[one.role]}_ = {placed(one)}" for one in case.operands),
        *call.lines,
        f"given = {{{given}}}",
        f"changed = [n for n, (a, b) in given.items() if not np.array_equal({read.format('a')}, b, True)]",
        f"return {read.format('result')}, {dtype}, changed",
    ]
    return [*([] if case.source.whole else rounding), "", "", "def run_case():", *indented(body), ""]


def reference_lines(case: Case, tensor: str) -> list[str]:
    if tensor == "grad_bias":
        return [f"expected = gy.sum(axis={(0, *range(2, 2 + case.rank))})"]
    x = f"x - {case.zero_point}" if case.zero_point else "x"
    x = f"relu({x})" if case.pre == "relu" else x
    gy = f"np.empty({case.shapes['grad_output']})" if tensor == "output" else "gy"
    geometry = (
        f"stride={case.stride}, padding={case.leading_pads}, dilation={case.dilation}, groups={case.groups}"
    )
    if case.pre in BORDERS:
        geometry += f", border={BORDERS[case.pre].source.__name__}"
    sums = f'expected = by_plain_loops("{tensor}", {x}, w, {gy}, transposed={case.transposed}, {geometry})'
    return [sums, *_after_the_sums(case)] if tensor == "output" else [sums]


def _after_the_sums(case: Case) -> list[str]:
    def each(values: str) -> str:
        return f"{values}.reshape{(-1, *[1] * case.rank)}"

    def operand(role: str) -> str:
        if role != "addend":
            return each(SYMBOLS[role])
        if "addend_scale" in case.roles:
            return "(addend - za) * sa"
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
