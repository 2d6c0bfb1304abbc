"""What the solver may spend, and how it reckons bits, for the kernel and its torch twin alike.

Prices are in squared steps of error.
"""

from __future__ import annotations

import numpy as np

PER_BIT, PER_PARAMETER = range(2)

BIT_PRICE = 0.13
"""Near ln(2) / 6, the error that a bit buys from a uniform quantiser at high rates."""
_PARAMETER_PRICE = 6.0
"""So far above a step's own error of 1/12 that rounding takes little from a budget of parameters."""
NEW_TERMS = 3
"""In one visit. Terms that grow slowly settle into fewer."""
PASSES = 4
"""Over a new term, before the one that quantises it."""
TERM_ROUNDING, DENSE_ROUNDING = 0.38, 0.4
"""Below a half, because small entries cost more bits than they save error."""
HEAD_BITS = 4
"""Of a term or a dense block."""
ENTRY_BITS, NONZERO_BITS, OCTAVE_BITS = 0.3, 1.9, 1.4
"""Of a factor's entry q: for being there, for not being zero, and times log2(1 + |q|)."""
LEAST_MEAN, OWN_SHARE = 0.025, 0.2
"""What is expected of a dense entry among zeros; and how much of its own size is, since a large entry is not as dear as
its neighbours alone would make it."""
LEAST_BITS = 8
"""An empty patch is passed over if its residual would not pay for so many."""


def prices(by_parameter: bool, markups: np.ndarray) -> np.ndarray:
    """(C, 2), with each channel's price times its markup."""
    table = np.zeros((len(markups), 2), np.float32)
    table[:, PER_PARAMETER if by_parameter else PER_BIT] = markups * (_PARAMETER_PRICE if by_parameter else BIT_PRICE)
    return table
