"""Tensors as sums of outer products, whose cost is linear in the number of axes."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

Terms = list[np.ndarray]
"""A matrix (n_d, terms) for each axis. The tensor is the sum over k of the outer product of their k-th columns."""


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
