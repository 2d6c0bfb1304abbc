"""How smooth scattered samples are, as the Gaussian process that makes a few hundred of them most likely."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

_CLUSTERS = 10
_DENSE_SIDE = 60
"""With more samples than this along a side, the few that are looked at could miss a kink."""


@dataclass(frozen=True)
class Prior:
    """The covariance is the product over axes of 1 - share + share * Matérn(distance / length)."""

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
    from scipy.optimize import minimize

    (count, dims), rows = points.shape, _telling_rows(points, samples)
    x, y = points[rows].astype(np.float64), values[rows].astype(np.float64)
    pairs = np.triu_indices(len(x), 1)
    distances = np.abs(x[pairs[0]] - x[pairs[1]]).T.copy()
    usual = np.r_[[math.log(0.5)] * dims, [0.0] * dims, math.log(1e-3)]
    precision = np.r_[[0.5] * dims, [0.25] * dims, 0.02]  # Against wild guesses from a few dozen samples.

    def prior_at(theta: np.ndarray, smoothness: int) -> Prior:
        return Prior(smoothness, np.exp(theta[:dims]), 1 / (1 + np.exp(-theta[dims:-1])), math.exp(theta[-1]))

    def cost(theta: np.ndarray, smoothness: int) -> tuple[float, np.ndarray]:
        value, gradient = _negative_log_likelihood(prior_at(theta, smoothness), distances, pairs, y)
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


def _negative_log_likelihood(
    prior: Prior, distances: np.ndarray, pairs: tuple[np.ndarray, ...], y: np.ndarray
) -> tuple[float, np.ndarray]:
    """The negative log likelihood at the best amplitude, and its gradient. `distances` is (D, pairs of samples)."""
    from scipy.linalg import cho_factor, cho_solve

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
