"""Penalised least squares for the global layer on scattered samples.

The penalty is the field's norm under a `Prior`, so the fit is a Gaussian process's mean, kept to the layer's rank. Each
axis has modes in which the prior is the identity and the samples' Gram matrix is diagonal. The Hessian for one axis is
then close to a Kronecker product, which preconditions L-BFGS. The terms' weights count as one more axis.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial import polynomial
from scipy.fft import dct, idct
from scipy.linalg import cho_factor, cho_solve, eigh
from scipy.optimize import minimize

from inr.kernels import cpu
from inr.splines.lattice import Lattice
from inr.splines.level import Level
from inr.splines.products import Terms

_CLUSTERS = 10
_DENSE_SIDE = 60
"""With more samples than this along a side, the few that are looked at could miss a kink."""
_WIDEST = 1100
"""Past this many coefficients the modes are cosines, as if the samples were spread evenly."""
_GRAM_SAMPLES = 1 << 17
_HISTORY = 10


@dataclass(frozen=True)
class Prior:
    """A Gaussian process. Its covariance is the product over axes of 1 - share + share * Matérn(distance / length)."""

    smoothness: int
    """The Matérn kernel's ν, less a half."""
    lengths: np.ndarray
    shares: np.ndarray
    noise: float
    """Its variance, over the signal's."""

    def covariance(self, axis: int, distances: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One axis's factor, and its derivatives by the log of the length and by the logit of the share."""
        p, share = self.smoothness, self.shares[axis]
        series = [math.comb(p, j) * 2**j / math.perm(2 * p, j) for j in range(p + 1)]
        z = distances * (math.sqrt(2 * p + 1) / self.lengths[axis])
        decay = share * np.exp(-np.minimum(z, 200))
        varying = polynomial.polyval(z, series) * decay
        by_length = z * (varying - polynomial.polyval(z, polynomial.polyder(series)) * decay)
        return 1 - share + varying, by_length, (1 - share) * (varying - share)

    def spectrum(self, axis: int, size: int) -> np.ndarray:
        """The variances of the orthonormal DCT of `size` equally spaced values of one axis's factor."""
        p, share = self.smoothness, self.shares[axis]
        power = (1 + (np.pi * np.arange(size) * self.lengths[axis]) ** 2 / (2 * p + 1)) ** -(p + 1.0)
        return size * (share * power / power.sum() + (1 - share) * (np.arange(size) == 0))


def likeliest_prior(points: np.ndarray, values: np.ndarray, samples: int) -> Prior:
    """For (N, D) points of the unit cube, in random order, and their (N, C) values of unit variance.
    The likelihood is that of about `samples` of them."""
    (count, dims), rows = points.shape, _telling_rows(points, samples)
    x, y = points[rows].astype(np.float64), values[rows].astype(np.float64)
    pairs = np.triu_indices(len(x), 1)
    distances = np.abs(x[pairs[0]] - x[pairs[1]]).T.copy()
    usual = np.r_[[math.log(0.5)] * dims, [0.0] * dims, math.log(1e-3)]
    precision = np.r_[[0.5] * dims, [0.25] * dims, 0.02]  # Against wild guesses from a few dozen samples.

    def prior_at(theta: np.ndarray, smoothness: int) -> Prior:
        return Prior(smoothness, np.exp(theta[:dims]), 1 / (1 + np.exp(-theta[dims:-1])), math.exp(theta[-1]))

    def cost(theta: np.ndarray, smoothness: int) -> tuple[float, np.ndarray]:
        value, gradient = _likelihood_cost(prior_at(theta, smoothness), distances, pairs, y)
        return value + precision @ (theta - usual) ** 2 / 2, gradient + precision * (theta - usual)

    limits = [(-math.log(max(count, 20)), 3.0)] * dims + [(-8.0, 8.0)] * dims + [(math.log(1e-11), 5.0)]
    fits, start = {}, usual - np.r_[[1.0] * dims, [0.0] * dims, -2.0]
    for smoothness in (1, 2, 0) if count ** (1 / dims) > _DENSE_SIDE else (1, 2, 5, 0):
        options = {"maxfun": 40, "ftol": 1e-4}
        fits[smoothness] = minimize(cost, start, (smoothness,), "L-BFGS-B", True, bounds=limits, options=options)
        best = min(fits, key=lambda each: fits[each].fun)
        start = fits[best].x
    return prior_at(start, best)


def _telling_rows(points: np.ndarray, count: int) -> np.ndarray:
    """Half at random, and half in tight clusters, which tell fine detail from noise."""
    if len(points) <= count:
        return np.arange(len(points))
    size = count // 2 // _CLUSTERS
    near = [np.argpartition(np.square(points - centre).sum(axis=1), size)[:size] for centre in points[:_CLUSTERS]]
    return np.unique(np.concatenate([np.arange(count // 2), *near]))


def _likelihood_cost(prior: Prior, distances: np.ndarray, pairs: tuple, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The negative log likelihood at the best amplitude, and its gradient. `distances` is (D, pairs of samples)."""
    factors = [prior.covariance(axis, each) for axis, each in enumerate(distances)]
    matrix, channels = np.eye(len(y)) * (1 + prior.noise), y.shape[1]
    matrix[pairs] = product = math.prod(factor for factor, _, _ in factors)
    root = cho_factor(matrix, check_finite=False)
    inverse = cho_solve(root, np.eye(len(y)), check_finite=False)
    dual_weights = inverse @ y
    amplitude = max((dual_weights * y).mean(), 1e-30)
    to_covariance = channels * inverse - dual_weights @ dual_weights.T / amplitude
    shared = to_covariance[pairs] * product
    gradient = [(shared / factor[0]) @ factor[which] for which in (1, 2) for factor in factors]
    value = y.size * math.log(amplitude) / 2 + channels * np.log(np.diag(root[0])).sum()
    return value, np.r_[gradient, prior.noise * np.trace(to_covariance) / 2]


class _Modes:
    """`coefficients = matrix @ modes`, and `seen` is each mode's mean square over the samples."""

    def __init__(self, lattice: Lattice, axis: int, prior: Prior, u: np.ndarray) -> None:
        size, spans = lattice.sides[axis], lattice.spans[axis]
        if size > _WIDEST:
            self._matrix, self._gains = None, np.sqrt(prior.spectrum(axis, size))[:, None]
            blur = np.sinc(np.arange(size) / (2 * size)) ** (2 * lattice.degree + 2)
            self.seen = self._gains[:, 0] ** 2 / size * blur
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
        return idct(modes * self._gains, axis=0, norm="ortho") if self._matrix is None else self._matrix @ modes

    def gradient(self, values: np.ndarray) -> np.ndarray:
        """The transpose of `coefficients`."""
        return dct(values, axis=0, norm="ortho") * self._gains if self._matrix is None else self._matrix.T @ values


class PenalisedFit:
    """For float32 `points`, (N, D), in the unit cube and in random order, and `values`, (N, C), of unit variance.

    Its `Terms` are D matrices of modes, and the (C, rank) weights. The share `alone` of the penalty is on
    each term by itself, so that terms do not grow and cancel.
    """

    def __init__(self, lattice: Lattice, prior: Prior, points: np.ndarray, values: np.ndarray, alone: float) -> None:
        self.lattice, self.points, self.values, self._alone = lattice, points, values, alone
        self._modes = [_Modes(lattice, axis, prior, u) for axis, u in enumerate(points.T)]
        self._seen = [*(modes.seen for modes in self._modes), np.ones(values.shape[1])]

    def start(self, rank: int, rng: np.random.Generator) -> Terms:
        """Small terms of the smoothest modes."""
        terms = [rng.standard_normal((len(seen), rank)) * (seen / seen.max())[:, None] ** 0.25 for seen in self._seen]
        terms = [factor / np.linalg.norm(factor, axis=0) for factor in terms]
        return [*terms[:-1], terms[-1] * 0.1 / math.sqrt(rank)]

    def level(self, terms: Terms) -> Level:
        coefficients = np.concatenate([modes.coefficients(each) for modes, each in zip(self._modes, terms)])
        starts = np.array([0, coefficients.shape[1]], np.int64)
        return Level(self.lattice, starts, *(np.ascontiguousarray(a, np.float32) for a in (coefficients, terms[-1])))

    def errors(self, terms: Terms, rows: slice) -> np.ndarray:
        return cpu.evaluate(*self._arguments(terms, rows))[:, 0] - self.values[rows]

    def _arguments(self, terms: Terms, rows: slice) -> tuple[Lattice, Any, Any, Any, Any, Any]:
        level, only_value = self.level(terms), ((0,) * self.lattice.dims,)
        return self.lattice, level.starts, level.coefficients, level.weights, self.points[rows], only_value

    def improve(self, terms: Terms, weight: float, rows: slice, iterations: int) -> Terms:
        """Lower the squared errors at `rows` plus `weight` times the penalty."""
        sizes = [np.linalg.norm(factor, axis=0).clip(1e-30) for factor in terms[:-1]]  # These move into the weights.
        terms = [*(factor / size for factor, size in zip(terms, sizes)), terms[-1] * np.prod(sizes, axis=0)]
        rotations, gains = zip(*self._preconditioners(terms, weight, len(self.points[rows])))
        cuts = np.cumsum([factor.size for factor in terms])[:-1]

        def moved(x: np.ndarray) -> Terms:
            parts = zip(terms, np.split(x, cuts), gains, rotations)
            return [factor + (step.reshape(gain.shape) * gain) @ rotation.T for factor, step, gain, rotation in parts]

        def cost(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradients = self._cost(moved(x), weight, rows)
            whitened = [(a @ rotation * gain).ravel() for a, rotation, gain in zip(gradients, rotations, gains)]
            return value, np.concatenate(whitened)

        with np.errstate(over="ignore", invalid="ignore"):  # A step that overflows is shortened.
            return moved(_descend(cost, np.zeros(sum(factor.size for factor in terms)), 1 / len(terms), iterations))

    def _cost(self, terms: Terms, weight: float, rows: slice) -> tuple[float, Terms]:
        arguments = self._arguments(terms, rows)
        errors = cpu.evaluate(*arguments)[:, 0] - self.values[rows]
        to_coefficients, to_weights = cpu.adjoint(*arguments, errors[:, None])
        gradients = [modes.gradient(to_coefficients[self.lattice.rows(d)]) for d, modes in enumerate(self._modes)]
        others = self._penalties(terms)
        penalty = ((terms[0].T @ terms[0]) * others[0]).sum()
        value = (np.square(errors, dtype=np.float64).sum() + weight * penalty) / 2
        return value, [own + weight * a @ other for own, a, other in zip([*gradients, to_weights], terms, others)]

    def _penalties(self, terms: Terms) -> list[np.ndarray]:
        """For each axis, the penalty's matrix between terms, given the other axes."""
        shares = 1 - self._alone + self._alone * np.eye(terms[0].shape[1])
        return [shares * each for each in _without_each([factor.T @ factor for factor in terms])]

    def _preconditioners(self, terms: Terms, weight: float, count: int) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each axis, the rotation of the terms and the gain of each entry that whiten its Hessian."""
        found = []
        masses = _without_each([factor.T @ (seen[:, None] * factor) for factor, seen in zip(terms, self._seen)])
        for seen, mass, penalty in zip(self._seen, masses, self._penalties(terms)):
            floor = 1e-4 * penalty.diagonal().mean() + 1e-200
            strengths, rotation = eigh(mass + 1e-3 * np.diag(mass.diagonal()), penalty + floor * np.eye(len(mass)))
            found.append((rotation, (count * seen[:, None] * strengths.clip(0) + weight) ** -0.5))
        return found


def _without_each(matrices: list[np.ndarray]) -> list[np.ndarray]:
    """The entrywise product of all but the first, of all but the second, and so on."""
    one = np.ones_like(matrices[0])
    before, after = (itertools.accumulate(each, np.multiply, initial=one) for each in (matrices[:-1], matrices[:0:-1]))
    return [a * b for a, b in zip(before, reversed(list(after)))]


def _descend(cost: Callable[..., tuple[float, np.ndarray]], x: np.ndarray, scale: float, iterations: int) -> np.ndarray:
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
