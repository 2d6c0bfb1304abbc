"""Penalised least squares for the global layer on scattered samples.

The penalty is the field's norm under a `Prior`, so the fit is a Gaussian process's mean, kept to the layer's rank. Each
axis has modes in which the prior is the identity and the samples' Gram matrix is diagonal. The Hessian for one axis is
then close to a Kronecker product, which preconditions L-BFGS. The terms' weights count as one more axis.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from inr.kernels import cpu
from inr.methods.scattered.prior import Prior
from inr.splines.lattice import Lattice
from inr.splines.level import Level
from inr.splines.products import Terms

_WIDEST = 1100
"""Past this many coefficients the modes are cosines, as if the samples were spread evenly."""
_GRAM_SAMPLES = 1 << 17
_HISTORY = 10


class _Modes:
    """`coefficients = matrix @ modes`, and `seen` is each mode's mean square over the samples."""

    def __init__(self, lattice: Lattice, axis: int, prior: Prior, u: np.ndarray) -> None:
        size, spans = lattice.sides[axis], lattice.spans[axis]
        if size > _WIDEST:
            self._matrix, self._gains = None, np.sqrt(prior.spectrum(axis, size))[:, None]
            self.seen = (
                self._gains[:, 0] ** 2 / size * np.sinc(np.arange(size) / (2 * size)) ** (2 * lattice.degree + 2)
            )
            return
        first, splines = lattice.weights(axis, u[:_GRAM_SAMPLES].astype(np.float64))
        gram = np.zeros((size, size))
        for i, j in itertools.product(range(lattice.degree + 1), repeat=2):
            gram[np.arange(spans) + i, np.arange(spans) + j] += np.bincount(first, splines[:, i] * splines[:, j], spans)
        places = np.arange(size) / spans
        variances, shapes = np.linalg.eigh(prior.covariance(axis, np.abs(places - places[:, None]))[0])
        kept = variances > 1e-15 * variances[-1]
        root = shapes[:, kept] * np.sqrt(variances[kept])
        seen, rotation = np.linalg.eigh(root.T @ gram @ root / len(first))
        self._matrix, self.seen = root @ rotation, seen.clip(0)

    def coefficients(self, modes: np.ndarray) -> np.ndarray:
        from scipy.fft import idct

        return idct(modes * self._gains, axis=0, norm="ortho") if self._matrix is None else self._matrix @ modes

    def gradient(self, gradients: np.ndarray) -> np.ndarray:
        """The transpose of `coefficients`."""
        from scipy.fft import dct

        return (
            dct(gradients, axis=0, norm="ortho") * self._gains if self._matrix is None else self._matrix.T @ gradients
        )


class PenalisedFit:
    """For float32 `points`, (N, D), in the unit cube and in random order, and `values`, (N, C), of unit variance.

    Its `Terms` are D matrices of modes, and the (C, rank) weights. The share `term_penalty` of the penalty is on
    each term by itself, so that terms do not grow and cancel.
    """

    def __init__(
        self, lattice: Lattice, prior: Prior, points: np.ndarray, values: np.ndarray, term_penalty: float
    ) -> None:
        self._term_penalty = term_penalty
        self.lattice, self.points, self.values = lattice, points, values
        self._modes = [_Modes(lattice, axis, prior, u) for axis, u in enumerate(points.T)]
        self._seen = [*(modes.seen for modes in self._modes), np.ones(values.shape[1])]
        self._value = ((0,) * lattice.dims,)

    def start(self, rank: int, rng: np.random.Generator) -> Terms:
        """Small terms of the smoothest modes."""
        terms = [rng.standard_normal((len(seen), rank)) * (seen / seen.max())[:, None] ** 0.25 for seen in self._seen]
        terms = [factor / np.linalg.norm(factor, axis=0) for factor in terms]
        return [*terms[:-1], terms[-1] * 0.1 / math.sqrt(rank)]

    def level(self, terms: Terms) -> Level:
        coefficients = np.concatenate([modes.coefficients(each) for modes, each in zip(self._modes, terms)])
        starts = np.array([0, coefficients.shape[1]], np.int64)
        return Level(self.lattice, starts, *(np.ascontiguousarray(a, np.float32) for a in (coefficients, terms[-1])))

    def errors(self, level: Level, rows: slice) -> np.ndarray:
        fitted = cpu.evaluate(
            self.lattice, level.starts, level.coefficients, level.weights, self.points[rows], self._value
        )
        return fitted[:, 0] - self.values[rows]

    def improve(self, terms: Terms, weight: float, rows: slice, iterations: int) -> Terms:
        """Lower the squared errors at `rows` plus `weight` times the penalty."""
        terms, count = _balanced(terms), len(self.points[rows])
        rotations, gains = zip(*self._preconditioners(terms, weight, count))
        cuts = np.cumsum([factor.size for factor in terms])[:-1]

        def moved(x: np.ndarray) -> Terms:
            parts = zip(terms, np.split(x, cuts), gains, rotations)
            return [
                factor + (change.reshape(gain.shape) * gain) @ rotation.T for factor, change, gain, rotation in parts
            ]

        def cost(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradients = self._cost(moved(x), weight, rows)
            return value, np.concatenate(
                [(a @ rotation * gain).ravel() for a, rotation, gain in zip(gradients, rotations, gains)]
            )

        with np.errstate(over="ignore", invalid="ignore"):  # A step that overflows is shortened.
            return moved(_descend(cost, np.zeros(sum(factor.size for factor in terms)), 1 / len(terms), iterations))

    def _cost(self, terms: Terms, weight: float, rows: slice) -> tuple[float, Terms]:
        level = self.level(terms)
        errors = self.errors(level, rows)
        arguments = self.lattice, level.starts, level.coefficients, level.weights, self.points[rows], self._value
        to_coefficients, to_weights = cpu.adjoint(*arguments, errors[:, None])
        gradients = [modes.gradient(to_coefficients[self.lattice.rows(d)]) for d, modes in enumerate(self._modes)]
        others = _penalties(terms, self._term_penalty)
        penalty = ((terms[0].T @ terms[0]) * others[0]).sum()
        value = (np.square(errors, dtype=np.float64).sum() + weight * penalty) / 2
        return value, [
            gradient + weight * a @ other for gradient, a, other in zip([*gradients, to_weights], terms, others)
        ]

    def _preconditioners(self, terms: Terms, weight: float, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each axis, the rotation of the terms and the gain of each entry that whiten its Hessian."""
        from scipy.linalg import eigh

        found = []
        masses = _without_each([factor.T @ (seen[:, None] * factor) for factor, seen in zip(terms, self._seen)])
        for seen, mass, penalty in zip(self._seen, masses, _penalties(terms, self._term_penalty)):
            floor = 1e-4 * penalty.diagonal().mean() + 1e-200
            strengths, rotation = eigh(mass + 1e-3 * np.diag(mass.diagonal()), penalty + floor * np.eye(len(mass)))
            found.append((rotation, (count * seen[:, None] * strengths.clip(0) + weight) ** -0.5))
        return found


def _balanced(terms: Terms) -> Terms:
    """The same field, with the terms' sizes in their weights."""
    sizes = [np.linalg.norm(factor, axis=0).clip(1e-30) for factor in terms[:-1]]
    return [*(factor / size for factor, size in zip(terms, sizes)), terms[-1] * np.prod(sizes, axis=0)]


def _penalties(terms: Terms, term_penalty: float) -> list[np.ndarray]:
    """For each axis, the penalty's matrix between terms, given the other axes."""
    shares = 1 - term_penalty + term_penalty * np.eye(terms[0].shape[1])
    return [shares * each for each in _without_each([factor.T @ factor for factor in terms])]


def _without_each(matrices: list[np.ndarray]) -> list[np.ndarray]:
    """The entrywise product of all but the first, of all but the second, and so on."""
    one = np.ones_like(matrices[0])
    before, after = (itertools.accumulate(each, np.multiply, initial=one) for each in (matrices[:-1], matrices[:0:-1]))
    return [a * b for a, b in zip(before, reversed(list(after)))]


def _descend(
    cost: Callable[[np.ndarray], tuple[float, np.ndarray]], x: np.ndarray, scale: float, iterations: int
) -> np.ndarray:
    """L-BFGS that only ever shortens a step. Library line searches give up on a cost that is summed in float32."""
    value, gradient = cost(x)
    history: list[tuple[np.ndarray, np.ndarray, float]] = []
    for _ in range(iterations):
        direction, shares = -gradient, []
        for step, change, curvature in reversed(history):
            shares.append(step @ direction / curvature)
            direction -= shares[-1] * change
        direction *= scale
        for (step, change, curvature), share in zip(history, reversed(shares)):
            direction += (share - change @ direction / curvature) * step
        for length in 0.25 ** np.arange(12):
            new_value, new_gradient = cost(x + length * direction)
            if new_value < value:
                break
        else:
            break
        step, change = length * direction, new_gradient - gradient
        if (curvature := step @ change) > 0:
            history, scale = [*history[1 - _HISTORY :], (step, change, curvature)], curvature / (change @ change)
        x, gradient, value, gain = x + step, new_gradient, new_value, value - new_value
        if gain < 1e-6 * value:
            break
    return x
