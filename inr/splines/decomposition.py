"""The CP decomposition of a dense tensor, by alternating least squares."""

from __future__ import annotations

import math

import numpy as np

from inr.splines.products import Terms


def cp_als(tensor: np.ndarray, start: Terms, passes: int, ridge: float) -> Terms:
    """Minimise ‖tensor - Σ_k ⊗_d A_d[:, k]‖² + ridge · Σ_k Π_d ‖A_d[:, k]‖², one axis at a time.

    `start` has a matrix (n_d, rank) for each of two or more axes, and a pass solves for each of them once. In the
    result, the last axis carries the terms' sizes, and the columns of the others have unit length. The ridge keeps
    terms from growing large and cancelling.
    """
    factors, identity = list(start), np.eye(start[0].shape[1])
    for _ in range(passes):
        for axis in range(tensor.ndim):
            others = [each / (np.linalg.norm(each, axis=0) + 1e-30) for d, each in enumerate(factors) if d != axis]
            gram = math.prod(each.T @ each for each in others) + ridge * identity
            solved = np.linalg.solve(gram, _contracted(tensor, axis, others).T).T
            factors = [*others[:axis], solved.astype(tensor.dtype), *others[axis:]]
    return factors


def _contracted(tensor: np.ndarray, axis: int, others: Terms) -> np.ndarray:
    """Sum the other axes against their factors, the longest first since it is a matrix product: (n_axis, rank)."""
    longest = max(range(len(others)), key=lambda d: len(others[d]))
    result = np.tensordot(np.moveaxis(tensor, axis, 0), others[longest], (1 + longest, 0))
    for factor in reversed(others[:longest] + others[longest + 1 :]):
        result = np.einsum("...nk,nk->...k", result, factor)
    return result
