"""What the compiled solver may spend, passed to it as one array. Prices are in squared steps of error."""

from __future__ import annotations

import numpy as np

PER_BIT, PER_PARAMETER, GROWTH = range(3)

BIT_PRICE = 0.13
"""Near ln(2) / 6, the error that a bit buys from a uniform quantiser at high rates."""
_PARAMETER_PRICE = 6.0
"""So far above a step's own error of 1/12 that rounding takes little from a budget of parameters."""
_GROWTH = 3
"""New terms in one visit. Terms that grow slowly settle into fewer."""


def prices(by_parameter: bool, markups: np.ndarray) -> np.ndarray:
    """(C, 3), with each channel's price times its markup."""
    table = np.zeros((len(markups), 3), np.float32)
    table[:, PER_PARAMETER if by_parameter else PER_BIT] = markups * (_PARAMETER_PRICE if by_parameter else BIT_PRICE)
    table[:, GROWTH] = _GROWTH
    return table
