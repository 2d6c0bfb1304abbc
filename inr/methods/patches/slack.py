"""Errors that cost nothing, so that the model spends no bits on them.

Decoded samples are clipped to the grid's limits, so at a sample on a limit the model u may lie anywhere beyond it. At a
missing sample it may lie anywhere. The solver therefore fits value + s, and after each sweep improves the slack s by a
step of projected successive over-relaxation:

    s ← clip(s - ω · residual),      residual = value + s - u.
"""

from __future__ import annotations

import numpy as np

from inr.runtime.compiling import jit

BELOW, ABOVE = 1, 2
"""Flags: a sample's slack may be negative, or positive."""


@jit
def relax(residual: np.ndarray, slack: np.ndarray, free: np.ndarray, omega: float) -> None:
    """On flat arrays, in place. `free` has each sample's flags."""
    for n in range(len(residual)):
        new = slack[n] - np.float32(omega) * residual[n]
        new = new if free[n] & (BELOW if new < 0 else ABOVE) else np.float32(0)
        residual[n] += new - slack[n]
        slack[n] = new
