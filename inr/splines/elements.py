"""Splines as finite elements, in the basis that makes -d²/dx² diagonal, and separable Galerkin solutions."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from inr.splines.basis import design_matrix, gauss_rule
from inr.splines.products import Terms, joined, scaled

_DAMPING = 1e-11
"""Holds back terms that would otherwise grow and cancel each other, which float32 could not store."""
_Grams = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Over some of the axes: the terms' mass and energy matrices, and their products with the load's terms."""


class Elements:
    """`spans` B-splines' spans on [0, 1], which stands for a side of the given `length`.

    With no `penalty` the space is the splines that vanish at both ends: the boundary mask, folded into the basis. With
    one it is all the splines, and the energy gains `penalty` times their squares at the ends. The space's modes are
    orthonormal, and -d²/dx² multiplies each by its rate.
    """

    def __init__(self, spans: int, degree: int, length: float, penalty: float | None) -> None:
        from scipy.linalg import eigh, null_space

        self.spans, self.degree, self._length, self._penalty = spans, degree, length, penalty or 0.0
        nodes, weights = gauss_rule(spans, max(degree, 3) + 1)
        self.nodes, self.weights = np.r_[0, nodes, 1], np.r_[0, weights, 0]
        """(Q,): the Gauss nodes, between the two ends."""
        values, derivatives = self.splines(0), self.splines(1)
        self.gram = values.T @ (self.weights[:, None] * values)
        self.stiffness = derivatives.T @ (self.weights[:, None] * derivatives) / length**2
        """Of the B-splines, like `gram`, and without the penalty."""
        ends = values[[0, -1]]
        space = null_space(ends) if penalty is None else np.eye(spans + degree)
        energy = self.stiffness + self._penalty / length**2 * ends.T @ ends
        self.eigenvalues, modes = eigh(space.T @ energy @ space, space.T @ self.gram @ space)
        self.modes = space @ modes
        """(spans + degree, modes): the B-spline coefficients of each."""
        self.mass_rows = (values @ self.modes).T * self.weights
        """(modes, Q): from a function's values at the nodes to its integrals against the modes."""

    def splines(self, order: int) -> np.ndarray:
        """(Q, spans + degree): the B-splines, or a derivative of them, at the nodes."""
        return design_matrix(self.nodes * self.spans, self.spans, self.degree, order) * self.spans**order

    @functools.cached_property
    def energy_rows(self) -> np.ndarray:
        """(modes, Q): from the values of u to the integrals of u' v', with the penalty, for each mode v.

        By parts that is [u v'] - the integral of u v'', which needs no derivative of u, and a degree of two or more.
        """
        rows, ends = -self.splines(2) * self.weights[:, None], [0, -1]
        rows[ends] = self.splines(1)[ends] * [[-1], [1]] + self._penalty * self.splines(0)[ends]
        return (rows @ self.modes).T / self._length**2

    @functools.cached_property
    def line_rows(self) -> np.ndarray:
        """(spans + degree, 2): from values at the ends to the coefficients of the straight line between them."""
        along = (np.arange(self.spans + self.degree) - (self.degree - 1) / 2) / self.spans
        return np.stack([1 - along, along], axis=1)

    @functools.cached_property
    def bubble_rows(self) -> np.ndarray:
        """(spans + degree, Q): from values at the nodes to the spline nearest to what is left after that line."""
        masked = elements(self.spans, self.degree, self._length, None)
        rows = masked.modes @ masked.mass_rows
        rows[:, [0, -1]] -= rows @ np.stack([1 - self.nodes, self.nodes], axis=1)
        return rows

    @functools.cached_property
    def fit_rows(self) -> np.ndarray:
        """(spans + degree, Q): from values at the nodes to the nearest spline with the same values at the ends."""
        rows = self.bubble_rows.copy()
        rows[:, [0, -1]] += self.line_rows
        return rows


elements = functools.lru_cache(maxsize=8)(Elements)


def with_new_term(terms: Terms, eigenvalues: Sequence[np.ndarray], rng: np.random.Generator) -> Terms:
    """The same function, with one more term: smooth, random, and zero along the first axis."""
    columns = [rng.standard_normal(len(each)) * np.sqrt(each[0] / each) for each in eigenvalues]
    return joined(terms, scaled([column[:, None] / np.linalg.norm(column) for column in columns], 0))


def sweep(terms: Terms, eigenvalues: Sequence[np.ndarray], load: Terms) -> tuple[Terms, float]:
    """Solve for each axis in turn. Returns the new terms, and the energy of all the changes.

    With the other axes' factors held, the energy is quadratic in one axis's, and splits into a small system for each
    mode. Only 1-D Gram matrices are formed, so the cost is linear in the number of axes. The first axis carries the
    terms' sizes, and the others' factors have unit length.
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
