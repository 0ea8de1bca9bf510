"""The dtypes, with one record for each, and rounding to them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Dtype:
    name: str
    # As MLIR, oneDNN and OpenVINO write it.
    short_name: str
    precision: int  # significand bits, the hidden one included
    smallest_normal: float
    largest: float
    # The defaults of torch.testing.assert_close.
    rtol: float = 0
    atol: float = 0

    @property
    def unit(self) -> float:
        """The largest relative error of one rounding."""
        return 2.0**-self.precision

    @property
    def smallest_subnormal(self) -> float:
        return self.smallest_normal * 2 * self.unit

    @property
    def whole_numbers(self) -> int:
        """Every integer up to this one is exact."""
        return 1 << self.precision

    @property
    def is_half(self) -> bool:
        return self.precision < FLOAT32.precision

    @property
    def carrier(self) -> type[np.floating[Any]]:
        """The type of the arrays in which sweep holds its values."""
        return np.float64 if self.precision > FLOAT32.precision else np.float32

    def round(self, values: NDArray[Any]) -> NDArray[Any]:
        """Round float64 values once, to nearest even."""
        with np.errstate(over="ignore"):
            if self is BFLOAT16:
                # NumPy has no bfloat16, and a detour through float32 would round twice.
                last_place = (
                    np.maximum(np.frexp(values)[1], np.frexp(self.smallest_normal)[1]) - self.precision
                )
                return np.ldexp(np.rint(np.ldexp(values, -last_place)), last_place).astype(np.float32)  # type: ignore[no-any-return]
            return values if self is FLOAT64 else values.astype(self.name).astype(np.float32, copy=False)


@dataclass(frozen=True)
class Integers(Dtype):
    least: int = 0
    greatest: int = 0

    @classmethod
    def between(cls, name: str, short_name: str, least: int, greatest: int) -> "Integers":
        """Arithmetic on them is exact, which the figures of float64 stand for."""
        return cls(name, short_name, 53, FLOAT64.smallest_normal, FLOAT64.largest, 0, 0, least, greatest)

    @property
    def carrier(self) -> type[np.floating[Any]]:
        return np.float64 if self.greatest > FLOAT32.whole_numbers else np.float32

    def round(self, values: NDArray[Any]) -> NDArray[Any]:
        whole: NDArray[Any] = np.clip(np.rint(values), self.least, self.greatest).astype(self.carrier)
        return whole


FLOAT32 = Dtype("float32", "f32", 24, 2.0**-126, (2 - 2**-23) * 2.0**127, rtol=1.3e-6, atol=1e-5)
FLOAT64 = Dtype("float64", "f64", 53, 2.0**-1022, (2 - 2**-52) * 2.0**1023, rtol=1e-7, atol=1e-7)
FLOAT16 = Dtype("float16", "f16", 11, 2.0**-14, 65504.0, rtol=1e-3, atol=1e-5)
BFLOAT16 = Dtype("bfloat16", "bf16", 8, 2.0**-126, (2 - 2**-7) * 2.0**127, rtol=1.6e-2, atol=1e-5)
_FLOATS = (FLOAT32, FLOAT64, FLOAT16, BFLOAT16)
_QUANTIZED = (Integers.between("int8", "s8", -128, 127), Integers.between("uint8", "u8", 0, 255))
# Only the bias of a quantized case has this one.
_INT32 = Integers.between("int32", "s32", -(2**31), 2**31 - 1)

DTYPES = {one.name: one for one in (*_FLOATS, *_QUANTIZED, _INT32)}
FLOAT_DTYPES = tuple(one.name for one in _FLOATS)
# The least and the greatest value of each.
QUANTIZED_DTYPES = {one.name: (one.least, one.greatest) for one in _QUANTIZED}
