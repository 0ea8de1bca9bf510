"""oneDNN's problem descriptors, such as `g2mb3ic4ih9oc6oh5kh3sh2ph1n"name"`, both ways."""

import re
from typing import Any

from sweep.cases.importers.imported import Skip, case_with_output
from sweep.model.case import Case
from sweep.model.kinds import AXES

_PAIR = re.compile(r"(g|mb|ic|oc|[iokspd][dhw])(-?[0-9]{1,18})")
DESCRIPTOR = re.compile(rf"(?:_*{_PAIR.pattern}){{2,40}}_*(?:n.*)?")
_DEFAULT_BATCH = 2


def read_descriptor(text: str, transposed: bool, **keys: Any) -> Case:
    """`keys` are those that the descriptor does not hold, or that override it."""
    given = {key: int(value) for key, value in _PAIR.findall(text.partition("n")[0])}
    own = {axis: {key[0]: n for key, n in given.items() if key[1:] == axis} for axis in AXES}
    # A descriptor with one axis, unless that is the width, is square or cubic.
    if own["d"] and not own["h"] and not own["w"]:
        own["h"] = own["w"] = own["d"]
    elif not own["d"] and not own["w"]:
        own["w"] = own["h"]
    names = AXES[0 if own["d"] else 1 if own["h"] else 2 :]
    for key in ("ic", "oc"):
        if key not in given:
            raise Skip(f"its descriptor has no {key}")
    size, kernel, stride, dilation, before, output = zip(
        *(_axis(own[name], name, transposed) for name in names), strict=True
    )
    counts = {"batch": given.get("mb", _DEFAULT_BATCH), "groups": given.get("g") or 1}
    counts |= {"in_channels": given["ic"], "out_channels": given["oc"]}
    geometry = {"size": size, "kernel": kernel, "stride": stride, "dilation": dilation}
    return case_with_output(transposed, before, output, **counts | geometry | keys)


def _axis(given: dict[str, int], name: str, transposed: bool) -> tuple[int, ...]:
    for key in "ik":
        if key not in given:
            raise Skip(f"its descriptor has no {key}{name}")
    # oneDNN's dilation counts the gaps.
    size, kernel, stride, dilation = given["i"], given["k"], given.get("s", 1), given.get("d", 0) + 1
    reach, padding, output = (kernel - 1) * dilation + 1, given.get("p"), given.get("o")
    if stride < 1:
        raise Skip("it is no valid case: stride must be at least 1")
    if not output:
        padding = padding or 0
        span = (size - 1) * stride + reach - 2 * padding
        output = span if transposed else _toward_zero(size + 2 * padding - reach, stride) + 1
    elif padding is None:
        narrow, wide = (size, output) if transposed else (output, size)
        padding = _toward_zero((narrow - 1) * stride + reach - wide, 2)
    return size, kernel, stride, dilation, padding, output


def _toward_zero(number: int, divisor: int) -> int:
    return number // divisor if number >= 0 else -(-number // divisor)


def descriptor_of(case: Case) -> str:
    columns = case.size, case.output_size, case.kernel, case.stride, case.dilation, case.leading_pads
    axes = [
        f"i{a}{n}o{a}{o}k{a}{k}s{a}{s}d{a}{d - 1}p{a}{p}"
        for a, n, o, k, s, d, p in zip(AXES[-case.rank :], *columns, strict=True)
    ]
    groups = f"g{case.groups}" if case.groups > 1 else ""
    return "_".join([f"{groups}mb{case.batch}", f"ic{case.in_channels}oc{case.out_channels}", *axes])
