"""The values of one operand, with the same bits on every machine.

They come from PCG64's raw stream, the only one that NumPy promises to keep, by integer arithmetic and
the floating-point operations that IEEE 754 fixes to the bit: + - * and the square root.
"""

import hashlib
from collections.abc import Callable, Hashable
from functools import lru_cache
from math import prod
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from sweep.model.dtypes import DTYPES, Dtype
from sweep.model.fills import FILLS
from sweep.model.job import Array
from sweep.model.kinds import Shape

_BLOCK = 2**15
_LARGEST_CACHED = 2**16
# Gives Tukey's lambda distribution, at lambda = 1/8, a variance of 1.
_NORMAL_SCALE = 5.3867
_NONFINITE_ROLES = (("input", "grad_output"), ("weight",))  # for an even seed, and for an odd one
_ZERO_ROLES = ("weight", "input", "grad_output")  # by the seed


def largest_integer(dtype: Dtype) -> int:
    """A power of two."""
    return 1 if dtype.is_half else 4


def fill_array(role: str, shape: Shape, fill: str, dtype: str, thinning: int, seed: int) -> Array:
    """A read-only operand in which about one value in `thinning`, a power of two, is not zero."""
    return shared(_generate, shape, role, fill, dtype, thinning, seed)


def shared(make: Callable[..., Array], shape: Shape, *more: Hashable) -> Array:
    """The read-only result of `make(shape, *more)`. Equal operands are one array, which a compiler needs."""
    if prod(shape) <= _LARGEST_CACHED:
        return _cached(make, shape, *more)
    if (values := _in_use.get(key := (make, shape, *more))) is None:
        values = _in_use[key] = _read_only(make, shape, *more)
    return values


def _read_only(make: Callable[..., Array], *arguments: Any) -> Array:
    values = make(*arguments)
    values.flags.writeable = False
    return values


def _generate(shape: Shape, role: str, fill: str, dtype: str, thinning: int, seed: int) -> Array:
    assert not FILLS[fill].supplied
    base = FILLS[fill].drawn_as or fill
    name = f"{role} {'x'.join(map(str, shape))} {base} {seed}"
    stream = np.random.PCG64(int.from_bytes(hashlib.sha256(name.encode()).digest()[:16], "little"))
    values = np.empty(prod(shape), DTYPES[dtype].carrier)
    for start in range(0, values.size, _BLOCK):
        block = values[start : start + _BLOCK]
        bits = stream.random_raw(block.size)
        if base == "integers":
            block[:] = _integers(bits, largest_integer(DTYPES[dtype]), thinning)
        else:
            block[:] = 1 if fill == "ones" else DTYPES[dtype].round(_reals(bits, base))
    if fill == "nonfinite" and role in _NONFINITE_ROLES[seed % 2] and len(shape) > 1 and values.size:
        _plant_nonfinite(values.reshape(*shape[:2], -1))
    elif fill == "zeros" and role == _ZERO_ROLES[seed % 3]:
        values[:] = 0
    return values.reshape(shape)


_cached = lru_cache(maxsize=512)(_read_only)
# A large operand is shared too, but not kept for the purpose.
_in_use: WeakValueDictionary[tuple[Any, ...], Array] = WeakValueDictionary()


def _integers(bits: Array, largest: int, thinning: int) -> Array:
    """A value is never zero unless thinned, so that every term of a sum shows."""
    # Bit 1 is the sign, the bits above it the magnitude, and those from 17 on decide the thinning.
    low = bits.astype(np.int8)
    values = ((low >> 2 & largest - 1) + 1) * (1 - (low & 2))
    return values if thinning == 1 else values * (bits >> np.uint64(17) & np.uint64(thinning - 1) == 0)


def _plant_nonfinite(values: Array) -> None:
    """They go to the two ends of one channel of one sample, where a read past a neighbour's border lands."""
    plane = values[len(values) // 2, 0]
    plane[len(plane) // 2], plane[-1], plane[0] = -np.inf, np.inf, np.nan


def _reals(bits: Array, fill: str) -> Array:
    uniform: Array = ((bits >> np.uint64(12)).astype(np.float64) + 0.5) * 2.0**-52
    if fill == "uniform":
        return uniform
    # Close to a normal distribution without a logarithm, whose last bit differs between processors.
    normal: Array = (_eighth_root(uniform) - _eighth_root(1 - uniform)) * _NORMAL_SCALE
    return normal


def _eighth_root(values: Array) -> Array:
    root: Array = np.sqrt(np.sqrt(np.sqrt(values)))
    return root
