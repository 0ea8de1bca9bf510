"""Between jobs and calls."""

from collections.abc import Sequence
from dataclasses import fields

from sweep.devices.call import Array, Call, dtype_of, narrow, op_of, widen
from sweep.model.case import NAMES, Case
from sweep.model.job import Computed, Job


def _form(case: Case, tensor: str, operands: dict[str, Array]) -> Call:
    before, after = zip(*case.pads, strict=True)
    numbers = case.stride, before, after, case.output_padding, case.dilation, case.groups
    return Call(tensor, case.transposed, *numbers, case.shapes["grad_output"], operands)


def _roles(case: Case, tensor: str) -> list[str]:
    return [role for role in case.roles if role != "grad_output" or tensor != "output"]


def call_of(job: Job, tensor: str) -> Call:
    case = job.case
    return _form(
        case, tensor, {NAMES[role]: narrow(job.operands[role], case.dtype) for role in _roles(case, tensor)}
    )


def job_of(call: Call) -> Job:
    """For a call whose padding is the same on both sides."""
    x, w = call.operands["x"], call.operands["w"]
    case = Case.of(
        op=op_of(call),
        batch=x.shape[0],
        in_channels=x.shape[1],
        out_channels=call.output_shape[1],
        size=x.shape[2:],
        kernel=w.shape[2:],
        padding=call.before,
        bias="b" in call.operands,
        dtype=call.dtype,
        grads="none" if call.tensor == "output" else call.tensor.removeprefix("grad_"),
        **{key: getattr(call, key) for key in ("stride", "output_padding", "dilation", "groups")},
    )
    return Job(case, {role: widen(call.operands[NAMES[role]]) for role in case.roles})


def snapshot(call: Call) -> dict[str, bytes]:
    return {role: call.operands[name].tobytes() for role, name in NAMES.items() if name in call.operands}


def computed(result: Array, changed: Sequence[str] = ()) -> Computed:
    return Computed(widen(result), dtype_of(result), changed_operands=tuple(changed))


def script_lines(case: Case, tensor: str, expression: str) -> list[str]:
    """Defines a repro script's `run_case()`, from the expression that gives the result of `call`."""
    form = _form(case, tensor, {})
    names = [NAMES[role] for role in _roles(case, tensor)]
    given = ", ".join(names)
    rounding = f'{given} = (widen(narrow(one, "{case.dtype}")).astype(float) for one in [{given}])'
    return [
        *[rounding] * (case.fill in ("normal", "uniform") and case.dtype != "float64"),
        "",
        "",
        "def run_case():",
        f"    given = dict({', '.join(f'{name}={name}' for name in names)})",
        "    call = Call(",
        *(f"        {field.name}={getattr(form, field.name)!r}," for field in fields(Call)[:-1]),
        f'        operands={{name: narrow(one, "{case.dtype}") for name, one in given.items()}},',
        "    )",
        f"    result = {expression}",
        "    changed = [n for n in given if not np.array_equal(widen(call.operands[n]), given[n], True)]",
        "    return widen(result).astype(float), dtype_of(result), changed",
        "",
    ]


# What the lines of `script_lines` use.
SCRIPT_NEEDS = (Call, dtype_of, narrow, widen)
