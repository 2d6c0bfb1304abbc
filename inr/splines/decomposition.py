"""Decompositions of a dense tensor: CP by alternating least squares, and Tucker by the higher-order SVD."""

from __future__ import annotations

import math

import numpy as np

from inr.runtime.blas import one_blas_thread
from inr.splines.products import Terms

_NUMBERS_AT_ONCE = 1 << 17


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


def hosvd(tensor: np.ndarray, error: float) -> tuple[np.ndarray, list[np.ndarray]]:
    """The higher-order SVD, truncated one axis after another to a root mean square `error`.

    Returns the core, and for each axis an orthonormal matrix (n_d, r_d) whose columns have falling singular values.
    """
    allowed, factors = error**2 * tensor.size / tensor.ndim, []
    with one_blas_thread():
        for _ in range(tensor.ndim):
            rows = tensor.reshape(len(tensor), -1)
            vectors, energies = _left_singular(rows)
            rank = max(1, np.count_nonzero(np.cumsum(energies[::-1]) > allowed))
            factors.append(vectors[:, :rank].astype(tensor.dtype))
            tensor = (rows.T @ factors[-1]).reshape(*tensor.shape[1:], rank)
    return tensor, factors


def _left_singular(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vectors and the squared values. A Gram matrix squares the condition number, so it is summed in float64."""
    if rows.shape[0] > rows.shape[1]:
        vectors, values, _ = np.linalg.svd(rows.astype(np.float64), full_matrices=False)
        return vectors, values**2
    step = max(len(rows), _NUMBERS_AT_ONCE // len(rows))
    parts = (rows[:, start : start + step].astype(np.float64) for start in range(0, rows.shape[1], step))
    energies, vectors = np.linalg.eigh(sum(part @ part.T for part in parts))
    return vectors[:, ::-1], energies[::-1].clip(0)
