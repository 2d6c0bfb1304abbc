"""The solver's model of the bit rate, and its multipliers λ.

J = distortion + λ · bits, or + λ · parameters. Distortion and λ are in units of Δ², the squared step.
"""

from __future__ import annotations

import numpy as np

PER_BIT, PER_PARAMETER = range(2)

BIT_LAMBDA = 0.115
"""ln(2) / 6, which is -d(distortion)/d(bits) of a uniform quantiser at high rates."""
_PARAMETER_LAMBDA = 6.0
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
"""What is expected of a dense entry among zeros; and how much of its own size is, since a large entry takes fewer bits
than its neighbours alone predict."""
LEAST_BITS = 8
"""An empty patch is skipped if its residual's energy is below λ times this many bits."""


def lambda_table(by_parameter: bool, scales: np.ndarray) -> np.ndarray:
    """(C, 2), with each channel's λ per bit and per parameter, times its scale."""
    table = np.zeros((len(scales), 2), np.float32)
    table[:, PER_PARAMETER if by_parameter else PER_BIT] = scales * (_PARAMETER_LAMBDA if by_parameter else BIT_LAMBDA)
    return table
