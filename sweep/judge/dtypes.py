"""The number formats, and rounding to them."""

from dataclasses import dataclass

import numpy as np

from sweep.model.job import Array
from sweep.model.tensors import QUANTIZED_DTYPES


@dataclass(frozen=True)
class Format:
    name: str
    precision: int  # significand bits, the hidden one included
    max_exponent: int
    # The defaults of torch.testing.assert_close.
    rtol: float
    atol: float

    @property
    def unit(self) -> float:
        """The largest relative error of one rounding."""
        return 2.0**-self.precision

    @property
    def largest(self) -> float:
        return (2 - 2 * self.unit) * 2.0**self.max_exponent

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.max_exponent)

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

    def round(self, values: Array) -> Array:
        """Round float64 values once, to nearest even. The half types come back in float32 arrays."""
        if self.name == "float64":
            return values
        with np.errstate(over="ignore"):
            if self.name == "float16":
                values = values.astype(np.float16)
            elif self.name == "bfloat16":
                # NumPy has no bfloat16, and a detour through float32 would round twice.
                last_place = np.maximum(np.frexp(values)[1], 2 - self.max_exponent) - self.precision
                values = np.ldexp(np.rint(np.ldexp(values, -last_place)), last_place)
            return values.astype(np.float32)


@dataclass(frozen=True)
class Integers(Format):
    least: int = 0
    greatest: int = 0

    @classmethod
    def between(cls, name: str, least: int, greatest: int) -> "Integers":
        """Arithmetic on them is exact, which float64's precision stands for."""
        return cls(name, 53, 1023, rtol=0, atol=0, least=least, greatest=greatest)

    def round(self, values: Array) -> Array:
        wide = np.float64 if self.greatest > FLOAT32.whole_numbers else np.float32
        whole: Array = np.clip(np.rint(values), self.least, self.greatest).astype(wide)
        return whole


FLOAT64 = Format("float64", 53, 1023, rtol=1e-7, atol=1e-7)
FLOAT32 = Format("float32", 24, 127, rtol=1.3e-6, atol=1e-5)
FLOAT16 = Format("float16", 11, 15, rtol=1e-3, atol=1e-5)
BFLOAT16 = Format("bfloat16", 8, 127, rtol=1.6e-2, atol=1e-5)
FORMATS = {format.name: format for format in (FLOAT64, FLOAT32, FLOAT16, BFLOAT16)}
for _name, _range in {**QUANTIZED_DTYPES, "int32": (-(2**31), 2**31 - 1)}.items():
    FORMATS[_name] = Integers.between(_name, *_range)
