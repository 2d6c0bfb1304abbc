"""exp, log and sinh from IEEE additions, products and quotients alone.

A C library's own differ in the last bit between machines, and decoded samples must not. Each works in place on a
float64 vector.
"""

from __future__ import annotations

import math

import numpy as np

from inr.runtime.compiling import inline, jit

_LN2 = 0.6931471805599453
_LN2_HIGH = 0.6931471803691238
"""Its last 21 bits are zero, so its product with an exponent is exact."""
_LN2_LOW = 1.9082149292705877e-10
_LARGEST_EXPONENT = 709.0
_EXP_SERIES = tuple(1 / math.factorial(n) for n in range(13, 0, -1))
_ATANH_SERIES = tuple(1 / n for n in range(21, 0, -2))
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD


@inline
def _expm1(x: float) -> float:
    """e^x = 2^k e^r with |r| <= ln(2) / 2, for x >= 0."""
    x = x if x < _LARGEST_EXPONENT else _LARGEST_EXPONENT
    k = np.floor(x / _LN2 + 0.5)
    r = (x - k * _LN2_HIGH) - k * _LN2_LOW
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = (series + coefficient) * r
    power = np.int64((np.int64(k) + 1023) << 52).view(np.float64)
    return power * series + (power - 1)


@jit
def expm1(values: np.ndarray) -> None:
    """e^x - 1, for x >= 0."""
    for n in range(len(values)):
        values[n] = _expm1(values[n])


@jit
def sinh(values: np.ndarray) -> None:
    for n in range(len(values)):
        e = _expm1(abs(values[n]))
        values[n] = math.copysign(0.5 * (e + e / (e + 1)), values[n])


@jit
def log1p(values: np.ndarray) -> None:
    """ln(1 + x) = k ln(2) + 2 atanh((m - 1) / (m + 1)) with 1 + x = 2^k m, for x >= 0."""
    for n in range(len(values)):
        bits = np.float64(1 + values[n]).view(np.int64)
        k = (bits - _SQRT_HALF_BITS) >> 52
        excess = np.int64(bits - (k << 52)).view(np.float64) - 1 if k else values[n]
        t = excess / (excess + 2)
        series = 0.0
        for coefficient in _ATANH_SERIES:
            series = series * (t * t) + coefficient
        values[n] = k * _LN2 + 2 * t * series
