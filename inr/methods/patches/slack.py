"""Errors that cost nothing, so that the model spends no bits on them.

Decoded samples are clipped to the grid's limits, so at a sample on a limit the model u may lie anywhere beyond it. At a
missing sample it may lie anywhere. The solver therefore fits value + s, and after each sweep improves the slack s by a
step of projected successive over-relaxation:

    s ← clip(s - ω · residual),      residual = value + s - u.

The residual takes each change of s exactly. s itself serves only to keep its own sign, so a lower bound on |s| will do.
That bound and the sample's two flags share a uint16.
"""

from __future__ import annotations

import numpy as np

from inr.runtime.compiling import jit

BELOW, ABOVE = 1, 2
"""The lowest two bits: a sample's slack may be negative, or positive. The other 14 are those of the float32 |s|."""
_DROPPED = 15
"""The lowest bits of a float32, which leaves 8 of its fraction."""
_SMALLEST = 70 << 8
"""The bits of 2^-57 without those dropped. They are subtracted, so that 6 bits of exponent reach up to 2^7."""
_LARGEST = (1 << 14) - 1


@jit
def relax(residual: np.ndarray, slack: np.ndarray, omega: float) -> None:
    """On flat arrays, in place."""
    for n in range(len(residual)):
        flags, stored = np.int32(slack[n] & 3), np.int32(slack[n] >> 2)
        size = np.int32(stored + _SMALLEST << _DROPPED if stored else 0).view(np.float32)
        sign = np.float32(-1 if flags == BELOW else 1)
        growth = -sign * np.float32(omega) * residual[n]
        growth = growth if flags == BELOW | ABOVE else max(growth, -size)
        growth = growth if flags else np.float32(0)
        residual[n] += sign * growth
        bits = np.int32((np.float32(size + growth).view(np.int32) >> _DROPPED) - _SMALLEST)
        slack[n] = min(max(bits, np.int32(0)), np.int32(_LARGEST)) << 2 | flags
