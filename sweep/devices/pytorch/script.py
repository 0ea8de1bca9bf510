"""The lines of a repro script that call torch."""

from collections.abc import Mapping, Sequence

from sweep.devices.pytorch.calling import BACKWARD_ROLES, FORWARD_ROLES, aten_numbers
from sweep.devices.pytorch.guard import ALIGNMENT
from sweep.model.case import Case
from sweep.model.roles import OPERAND_OF, PLAIN_ROLES, SYMBOLS
from sweep.model.text import indented


def switches(settings: Mapping[str, str], threads: int) -> list[str]:
    lines = [f"torch.set_num_threads({threads})"]
    if settings.get("onednn") == "off":
        lines.append("torch.backends.mkldnn.enabled = False")
    if settings.get("cudnn") == "off":
        lines.append("torch.backends.cudnn.enabled = False")
    if "tf32" in settings:
        on = settings["tf32"] == "on"
        lines += ["import warnings", 'warnings.filterwarnings("ignore", ".*TF32")']
        lines.append(f"torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = {on}")
    return lines


def by_autograd(case: Case, tensor: str, function: str) -> list[str]:
    """Lines that set `result`, from the expression for a forward function."""
    operands = [f"{SYMBOLS[role]}_" if role in case.roles else "None" for role in FORWARD_ROLES]
    operands += [f"{role}={SYMBOLS[role]}_" for role in case.roles if role not in PLAIN_ROLES]
    call = (
        f"{function}({', '.join([*operands, *(f'{key}={value!r}' for key, value in case.keywords.items())])})"
    )
    if not case.tensors[1:]:
        return [f"result = {call}"]
    leaves = ", ".join(f"{SYMBOLS[OPERAND_OF[name]]}_" for name in case.tensors[1:])
    lines = [f"leaves = [one.requires_grad_() for one in [{leaves}]]"]
    if tensor == "output":
        return [*lines, f"result = {call}"]
    gradient = f"result = gradients[{case.tensors.index(tensor) - 1}]"
    return [*lines, f"output = {call}", "gradients = torch.autograd.grad(output, leaves, gy_)", gradient]


def by_function(case: Case, function: str) -> str:
    """The expression for the three gradients, from a function like `aten.convolution_backward`."""
    given = [*(f"{SYMBOLS[role]}_" for role in BACKWARD_ROLES), *map(str, aten_numbers(case, case.tensors))]
    return f"like_aten({function}, {', '.join(given)})"


def under_guard(case: Case, call: Sequence[str], aligned: bool) -> list[str]:
    """The call with margins around its results, then with a closed page after each operand, and before it."""
    place = f"at_end, alignment={ALIGNMENT if aligned else 1}"
    moves = [f"{SYMBOLS[role]}_ = beside_a_page({SYMBOLS[role]}_, {place})" for role in case.roles]
    return [
        "with with_margins() as hit:",
        *indented(call),
        "for side in hit.values():",
        '    sys.exit(f"BUG: the call wrote {side} of a block that it allocated")',
        "for at_end in (True, False):",
        *indented([*moves, *call]),
    ]


def as_a_function(forward: Sequence[str]) -> list[str]:
    return ["def convolve(x_, w_, b_):", *indented([*forward, "return result"])]


def in_a_loop(name: str, case: Case, tensor: str) -> list[str]:
    """Lines that set `result`, from `convolve` and the function of loop.py that has this name."""
    leaves = [f"{SYMBOLS[OPERAND_OF[one]]}_.requires_grad_()" for one in case.tensors[1:]]
    given = f"[x_, w_, {'b_' if case.bias else None}], {'gy_' if leaves else None}"
    return [*leaves, f"result = {name}(convolve, {given})[{case.tensors.index(tensor)}]"]


def file_module(name: str, path: str) -> list[str]:
    """Lines that run a user's file as the module `name`. `path` is an expression."""
    return [
        "import pathlib, types",
        "",
        f"path = pathlib.Path({path}).absolute()",
        "sys.path.insert(0, str(path.parent))",
        f'{name} = sys.modules["{name}_under_test"] = types.ModuleType("{name}_under_test")',
        f"{name}.__file__ = str(path)",
        f'exec(compile(path.read_bytes(), path, "exec"), vars({name}))',
    ]
