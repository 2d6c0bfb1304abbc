"""Changes to the residual, so that the model spends no bits on errors that cost nothing.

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
from inr.runtime.lanes import LANES, larger, load_some, store_some
from inr.runtime.threads import in_parallel

BELOW, ABOVE = 1, 2
"""The lowest two bits: a sample's slack may be negative, or positive. The other 14 are those of the float32 |s|."""
_DROPPED = 15
"""The lowest bits of a float32, which leaves 8 of its fraction."""
_SMALLEST = 70 << 8
"""The bits of 2^-57 without those dropped. They are subtracted, so that 6 bits of exponent reach up to 2^7."""
_LARGEST = (1 << 14) - 1
_FILTER_SHARE = 0.7
"""Of the filter's change. Not all of it will recur after the patches are quantised again."""
_CENTRE, _REACH = 1.05, 0.55
"""In bounds: the error that has the most weight, and how far from it the weight falls to zero."""
_PEAK = 2.6
_DAMPING = 0.35


def relax(residual: np.ndarray, slack: np.ndarray | None, omega: float) -> None:
    """One step, in place. `slack` is None if no sample has any."""
    if slack is not None:
        values, flat = residual.reshape(-1), slack.reshape(-1)
        in_parallel(lambda start, stop: _relax(values[start:stop], flat[start:stop], omega), len(values), 1 << 19)


@jit
def _relax(residual: np.ndarray, slack: np.ndarray, omega: float) -> None:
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


@jit
def reweigh(residual: np.ndarray, changes: np.ndarray, bound: float) -> None:
    """Turn least squares toward the samples that need a correction, on flat arrays and in place.

    An error well inside the bound costs nothing, and one far outside costs about the same wherever it lies. So, as in
    one step of iteratively reweighted least squares, the residual is scaled up near the bound and down elsewhere.
    `changes` is what the bilateral filter adds to the model, since the corrections come after it.
    """
    for n in range(0, len(residual), LANES):
        count = len(residual) - n
        error = load_some(residual, n, count) - _FILTER_SHARE * load_some(changes, n, count)
        distance = (abs(error) / bound - _CENTRE) / _REACH
        weight = _PEAK * larger(1 - distance * distance, 0)
        store_some(residual, n, error * (1 + _DAMPING * (weight - 1)), count)
