"""Tensors as sums of outer products, whose cost is linear in the number of axes; CP and Tucker decompositions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from inr.runtime.threads import one_blas_thread

Terms = list[np.ndarray]
"""A matrix (n_d, terms) for each axis. The tensor is the sum over k of the outer product of their k-th columns."""
_NUMBERS_AT_ONCE = 1 << 17


def joined(*parts: Terms) -> Terms:
    """The sum of the tensors."""
    return [np.hstack(factors) for factors in zip(*parts)]


def scaled(terms: Terms, gain: float) -> Terms:
    return [terms[0] * gain, *terms[1:]]


def replaced_in_turn(terms: Terms, others: Terms) -> Terms:
    """The sum over axes d of `terms` with its d-th factors taken from `others`, as a Laplacian acts on a product."""
    return joined(*([*terms[:axis], other, *terms[axis + 1 :]] for axis, other in enumerate(others)))


def inner(left: Terms, right: Terms) -> float:
    return float(math.prod((a.T @ b for a, b in zip(left, right)), start=np.ones(1)).sum())


def expand(terms: Terms) -> np.ndarray:
    """The whole tensor, (n_1, ..., n_D)."""
    first, *rest = terms
    out = np.zeros((len(first), math.prod(map(len, rest))))
    step = max(1, (1 << 22) // out.shape[1])
    for start in range(0, first.shape[1], step):
        part = slice(start, start + step)
        columns = np.ones_like(first[:1, part])
        for factor in rest:
            columns = (columns[:, None] * factor[:, part]).reshape(-1, columns.shape[1])
        out += first[:, part] @ columns.T
    return out.reshape([len(factor) for factor in terms])


def split(tensor: np.ndarray, tolerance: float) -> Terms:
    """The inverse of `expand` by nested SVDs, without the terms that are smaller than `tolerance` times the whole."""
    least, rest = tolerance * np.linalg.norm(tensor), tensor[None]
    factors: Terms = []
    for size in tensor.shape[:-1]:
        left, values, right = np.linalg.svd(rest.reshape(len(rest), size, math.prod(rest.shape[2:])), False)
        parent, child = np.nonzero(values > least)
        factors = [*(factor[:, parent] for factor in factors), left[parent, :, child].T]
        rest = (values[parent, child, None] * right[parent, child]).reshape(len(parent), *rest.shape[2:])
    return [*factors, rest.T]


def transformed(tensor: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Multiply each of the last D axes by its (m_d, n_d) matrix: (..., n_1, ..., n_D) -> (m_1, ..., m_D, ...)."""
    for matrix in reversed(matrices):
        tensor = np.tensordot(matrix, tensor, (1, -1))
    return tensor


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
