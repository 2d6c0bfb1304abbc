"""Lapped bases, by Tran's time-domain pre- and post-filters.

A patch's basis is the DCT-II of its own samples. Across each border, the m samples on either side then pass through

    B diag(I, W) B,      B = [[I, J], [J, -I]] / √2,      W = J C4 S⁻¹ C2 J,

where J reverses, and C2 and C4 are the DCT-II and DCT-IV of size m. So each basis function reaches m samples into its
neighbours, and falls smoothly to zero there. The functions of one patch are then made orthonormal.

Decoded samples rest on these numbers, so every sum has a fixed order.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from inr.splines.basis import dct

_FIRST_SCALE = 1.5
_LATER_SCALE = 1.25
"""The diagonal of S. At one the bases would be orthogonal, but would not fall to zero at their ends."""


@functools.cache
def lapped_basis(before: int, width: int, after: int) -> np.ndarray:
    """(before + width + after, width): orthonormal columns by rising frequency, for a patch that overlaps so far."""
    functions = _filtered(before, width, after, is_dual=False)
    return orthonormalised(functions, len(functions))


@functools.cache
def dual_basis(before: int, width: int, after: int) -> np.ndarray:
    """The columns that are biorthogonal to `lapped_basis`, and orthogonal to those of all other patches."""
    functions = _filtered(before, width, after, is_dual=True)
    return functions @ np.linalg.inv(lapped_basis(before, width, after).T @ functions)


def orthonormalised(columns: np.ndarray, rows: int) -> np.ndarray:
    """Modified Gram-Schmidt over the first `rows` rows, in place. The others take the same steps."""
    for k in range(columns.shape[1]):
        columns[:, k] /= np.sqrt(np.cumsum(columns[:rows, k] * columns[:rows, k])[-1])
        projections = np.cumsum(columns[:rows, k, None] * columns[:rows, k + 1 :], axis=0)[-1]
        columns[:, k + 1 :] -= columns[:, k, None] * projections
    return columns


def _filtered(before: int, width: int, after: int, is_dual: bool) -> np.ndarray:
    functions = np.pad(dct(width), ((before, after), (0, 0)))
    for border, m in ((before, before), (before + width, after)):
        if m:
            left, right = functions[border - m : border][::-1], functions[border : border + m]
            even, odd = (left + right) / 2, _product(_odd_filter(m, is_dual), (left - right) / 2)
            left[:], right[:] = even + odd, even - odd
    return functions


def _odd_filter(m: int, is_dual: bool) -> np.ndarray:
    centres = np.arange(m) + 0.5
    dct4 = np.round(np.cos(np.pi * np.outer(centres, centres) / m) * 2.0**30) / 2.0**30 * math.sqrt(2 / m)
    scales = np.where(np.arange(m), _LATER_SCALE, _FIRST_SCALE)
    return _product(dct4 * scales if is_dual else dct4 / scales, dct(m).T)[::-1, ::-1]


def _product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a @ b`. cumsum fixes the order of the sums."""
    return np.cumsum(a[:, :, None] * b, axis=1)[:, -1]
