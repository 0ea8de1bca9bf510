"""The lines of a repro script that call torch."""

from collections.abc import Mapping, Sequence

from sweep.devices.pytorch.calling import BACKWARD_ROLES, FORWARD_ROLES, aten_numbers
from sweep.model.case import Case
from sweep.model.roles import ATEN_GRADIENTS, OPERAND_OF, PLAIN_ROLES, SYMBOLS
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


def by_function(case: Case, tensor: str, function: str) -> str:
    """The line that sets `result`, from a function with the signature of `aten.convolution_backward`."""
    given = [*(f"{SYMBOLS[role]}_" for role in BACKWARD_ROLES), *map(str, aten_numbers(case, case.tensors))]
    return f"result = like_aten({function}, {', '.join(given)})[{ATEN_GRADIENTS.index(tensor)}]"


def on_both_sides(case: Case, call: Sequence[str]) -> list[str]:
    """The call twice: with a closed page after each operand, and with one before it."""
    moves = [f"{SYMBOLS[role]}_ = beside_a_page({SYMBOLS[role]}_, at_end)" for role in case.roles]
    return ["for at_end in (True, False):", *indented([*moves, *call])]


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
