"""The terms that are summed for one element of each result."""

from math import gcd, prod

from sweep.model.case import Case


def count_terms(case: Case, tensor: str) -> int:
    """At most."""
    if tensor == "grad_bias":
        return case.batch * prod(case.output_size)
    wide, narrow = case.sides
    axes = zip(wide, narrow, case.kernel, case.stride, case.dilation, strict=True)
    if tensor == "grad_weight":
        return case.batch * prod(min(positions, _up(length, s)) for length, positions, _, s, _ in axes)
    if (tensor == "output") != case.transposed:
        taps = prod(min(k, _up(length, d)) for length, _, k, _, d in axes)
    else:
        # Windows are spread back: only the taps in step with the stride land on any one position.
        taps = prod(min(positions, _up(k, s // gcd(s, d))) for _, positions, k, s, d in axes)
    if tensor == "output":
        return case.in_channels // case.groups * taps + len(case.addends(tensor))
    return case.out_channels // case.groups * taps


def _up(length: int, step: int) -> int:
    return -(-length // step)
