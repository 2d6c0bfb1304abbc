"""The Galerkin solution as a sum of products, by alternating minimisation of the energy.

With the other axes' factors held, the energy is quadratic in one axis's, and splits into a small system for each mode.
Only 1-D Gram matrices are formed, so a sweep's cost is linear in the number of axes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from inr.splines.products import Terms

_DAMPING = 1e-11
"""Holds back terms that would otherwise grow and cancel each other, which float32 could not store."""
_Grams = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Over some of the axes: the terms' mass and energy matrices, and their products with the load's terms."""


def with_new_term(terms: Terms, eigenvalues: Sequence[np.ndarray], rng: np.random.Generator) -> Terms:
    """The same function, with one more term: smooth, random, and zero along the first axis."""
    columns = [rng.standard_normal(len(each)) * np.sqrt(each[0] / each) for each in eigenvalues]
    return [
        np.column_stack([factor, column / np.linalg.norm(column) * bool(axis)])
        for axis, (factor, column) in enumerate(zip(terms, columns))
    ]


def sweep(terms: Terms, eigenvalues: Sequence[np.ndarray], load: Terms) -> tuple[Terms, float]:
    """Solve for each axis in turn. Returns the new terms, and the energy of all the changes.

    The first axis carries the terms' sizes, and the others' factors have unit length.
    """
    terms, rank, gain = list(terms), terms[0].shape[1], 0.0
    before: _Grams = np.ones((rank, rank)), np.zeros((rank, rank)), np.ones((load[0].shape[1], rank))
    after = [before]
    for axis in range(len(terms) - 1, 0, -1):
        after.append(_extended(after[-1], terms[axis], eigenvalues[axis], load[axis]))
    sizes = np.ones(rank)
    for axis, others in enumerate(reversed(after)):
        mass, energy, projected_load = _product(before, others)
        systems, old = eigenvalues[axis][:, None, None] * mass + energy, terms[axis] * sizes
        residual = load[axis] @ projected_load - eigenvalues[axis][:, None] * (old @ mass) - old @ energy
        change = np.linalg.solve(systems * (1 + _DAMPING * np.eye(rank)), residual[..., None])[..., 0]
        gain += float((change * residual).sum())
        sizes = np.linalg.norm(old + change, axis=0)
        terms[axis] = np.where(sizes > 0, old + change, np.eye(len(old), 1)) / np.where(sizes > 0, sizes, 1)
        before = _extended(before, terms[axis], eigenvalues[axis], load[axis])
    return [terms[0] * sizes, *terms[1:]], gain


def energy_of(terms: Terms, eigenvalues: Sequence[np.ndarray]) -> float:
    """The integral of the squared gradient, with the penalty."""
    grams: _Grams = np.ones(1), np.zeros(1), np.ones(1)
    for factor, each in zip(terms, eigenvalues):
        grams = _extended(grams, factor, each, factor[:, :1])
    return float(grams[1].sum())


def _extended(grams: _Grams, factor: np.ndarray, eigenvalues: np.ndarray, load: np.ndarray) -> _Grams:
    return _product(grams, (factor.T @ factor, factor.T @ (eigenvalues[:, None] * factor), load.T @ factor))


def _product(a: _Grams, b: _Grams) -> _Grams:
    return a[0] * b[0], a[0] * b[1] + a[1] * b[0], a[2] * b[2]
