"""The lines of a repro script that call torch. They mirror `eager` and `user_calls`."""

from collections.abc import Mapping, Sequence

from sweep.model.case import NAMES, OPERAND_OF, TENSORS, Case
from sweep.model.tensors import lay_out, layout_name


def switches(settings: Mapping[str, str], threads: int, platform: str) -> list[str]:
    lines = [f"torch.set_num_threads({threads})"]
    if settings.get("onednn") == "off":
        lines.append("torch.backends.mkldnn.enabled = False")
    if "tf32" in settings and platform != "cpu":
        on = settings["tf32"] == "on"
        lines.append(f"torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = {on}")
    return lines


def operands_of(case: Case) -> str:
    return f"x_, w_, {'b_' if case.bias else None}"


def by_autograd(case: Case, call: str, tensor: str) -> list[str]:
    """Lines that set `result`, from the expression for the forward call."""
    if case.grads == "none":
        return [f"result = {call}"]
    leaves = ", ".join(f"{NAMES[OPERAND_OF[name]]}_" for name in case.tensors[1:])
    lines = [f"leaves = [one.requires_grad_() for one in [{leaves}]]"]
    if tensor == "output":
        return [*lines, f"result = {call}"]
    gradient = f"result = gradients[{case.tensors.index(tensor) - 1}]"
    return [*lines, f"output = {call}", "gradients = torch.autograd.grad(output, leaves, gy_)", gradient]


def functional(case: Case, tensor: str, function: str) -> list[str]:
    options = ", ".join(f"{key}={value!r}" for key, value in case.keywords.items())
    return by_autograd(case, f"{function}({operands_of(case)}, {options})", tensor)


def of_a_file(case: Case, tensor: str) -> list[str]:
    """What the file defines is looked up as the script runs, so that any corrected file will do."""
    call = f"call_as_it_takes(kernel.{case.op}, ({operands_of(case)}), {case.keywords})"
    if tensor == "output":
        return by_autograd(case, call, tensor)
    return [
        'if hasattr(kernel, "convolution_backward"):',
        *(f"    {line}" for line in like_aten(case, tensor, "kernel.convolution_backward")),
        "else:",
        *(f"    {line}" for line in by_autograd(case, call, tensor)),
    ]


def like_aten(case: Case, tensor: str, function: str) -> list[str]:
    """Lines that set `result`, from a function with the signature of `aten.convolution_backward`."""
    # aten's padding is the same on both sides, so the input takes the rest of `same`.
    extra = [side for before, after in reversed(case.pads) for side in (0, after - before)]
    source = f"torch.nn.functional.pad(x_, {extra})" if any(extra) else "x_"
    numbers = [list(case.stride), list(case.leading_pads), list(case.dilation), case.transposed]
    numbers += [list(case.output_padding), case.groups, [name in case.tensors for name in TENSORS[1:]]]
    crop = f"[..., {', '.join(f':{n}' for n in case.size)}]" if any(extra) and tensor == "grad_input" else ""
    return [
        f"options = {[case.out_channels] if case.bias else None}, {', '.join(map(str, numbers))}",
        f"gradients = {function}(gy_, {source}, w_, *options)",
        f"result = gradients[{TENSORS.index(tensor) - 1}]{crop}",
    ]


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


def compute(case: Case, call: Sequence[str], strides: bool = True, device: str = "device") -> list[str]:
    """Rounds the operands to the dtype, and defines `run_case()`."""
    roles = case.roles
    names = ", ".join(NAMES[role] for role in roles)
    dtype = f"torch.{case.dtype}"
    lines = []
    if case.fill in ("normal", "uniform") and case.dtype != "float64":
        lines += [f"{names} = (as_array(place(one, {device}, {dtype})) for one in [{names}])"]
    lines += ["", "", "def run_case():"]
    for role in roles:
        layout = lay_out(case.shapes[role], layout_name(case, role) if strides else "contiguous")
        plain = layout == lay_out(case.shapes[role], "contiguous")
        how = "" if plain else f", {layout.strides}, {layout.offset}, {layout.storage_size}"
        lines.append(f"    {NAMES[role]}_ = place({NAMES[role]}, {device}, {dtype}{how})")
    given = ", ".join(f'"{role}": ({NAMES[role]}_, {NAMES[role]})' for role in roles)
    return [
        *lines,
        *(f"    {line}" for line in call),
        f"    given = {{{given}}}",
        "    changed = [n for n, (a, b) in given.items() if not np.array_equal(as_array(a), b, True)]",
        '    return as_array(result), str(result.dtype).removeprefix("torch."), changed',
        "",
    ]
