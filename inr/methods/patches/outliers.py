"""Turns least squares toward what a bounded fit pays for: the samples that need a correction.

An error well inside the bound costs nothing, and one far outside costs about the same wherever it lies. Only those near
the bound are worth moving. So, as in one step of iteratively reweighted least squares, the residual is scaled up there
and down elsewhere. The errors are those after the bilateral filter, since the corrections come after it too.
"""

from __future__ import annotations

import numpy as np

from inr.runtime.compiling import jit
from inr.runtime.lanes import LANES, larger, load_some, store_some

_FILTER_SHARE = 0.7
"""Of the filter's change. Not all of it will recur after the patches are quantised again."""
_CENTRE, _REACH = 1.05, 0.55
"""In bounds: the error that has the most weight, and how far from it the weight falls to zero."""
_PEAK = 2.6
_DAMPING = 0.35


@jit
def reweigh(residual: np.ndarray, changes: np.ndarray, bound: float) -> None:
    """On flat arrays, in place. `changes` is what the filter adds to the model."""
    for n in range(0, len(residual), LANES):
        count = len(residual) - n
        error = load_some(residual, n, count) - _FILTER_SHARE * load_some(changes, n, count)
        distance = (abs(error) / bound - _CENTRE) / _REACH
        weight = _PEAK * larger(1 - distance * distance, 0)
        store_some(residual, n, error * (1 + _DAMPING * (weight - 1)), count)
