"""Manufactured problems on the unit cube: a chosen solution that is zero on the faces, and the f that gives it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from inr.signals.equations import Poisson, SumOfProducts

_Profile = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
"""A function of (D, N) coordinates: its value, its gradient, (D, N), and its Laplacian."""
_STEEPNESS = 20


def manufactured(name: str | None, dims: int) -> Poisson:
    """By default the smooth problem or, where its f could not be integrated, the sum of products."""
    name = name or ("smooth" if dims <= 3 else "products")
    if name in ("rank-one", "products"):
        return _products(1 if name == "rank-one" else 4, dims)
    return _under_sines(_peak if name == "smooth" else _front, dims)


def _products(rank: int, dims: int) -> Poisson:
    """Each factor is sin(πx) exp(a (x - 1/2)), with a slant a of its own."""

    def factor(a: float, x: np.ndarray) -> np.ndarray:
        return np.sin(np.pi * x) * np.exp(a * (x - 0.5))

    def curvature(a: float, x: np.ndarray) -> np.ndarray:
        return ((np.pi**2 - a**2) * np.sin(np.pi * x) - 2 * a * np.pi * np.cos(np.pi * x)) * np.exp(a * (x - 0.5))

    slants = 3 * np.sin(1 + 2.4 * np.arange(rank * dims) ** 2).reshape(rank, dims)
    exact = SumOfProducts([functools.partial(factor, a) for a in row] for row in slants)
    f = SumOfProducts(
        [functools.partial(curvature if d == axis else factor, a) for d, a in enumerate(row)]
        for row in slants
        for axis in range(dims)
    )
    return Poisson(f, exact=exact)


def _under_sines(profile: _Profile, dims: int) -> Poisson:
    """u = profile(x) * the product of sin(π x_d)"""

    def exact(points: np.ndarray) -> np.ndarray:
        return profile(points.T)[0] * np.sin(np.pi * points).prod(axis=1)

    def f(points: np.ndarray) -> np.ndarray:
        x = points.T.copy()
        value, gradient, laplacian = profile(x)
        crossed = 2 * np.pi * (gradient / np.tan(np.pi * x)).sum(axis=0)
        return (dims * np.pi**2 * value - crossed - laplacian) * np.sin(np.pi * x).prod(axis=0)

    return Poisson(f, dims=dims, exact=exact)


def _peak(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """1 / (1 + 16 |y|² + 48 (the sum of y)² / D), with y = x - 0.4: a peak that is tilted against the axes."""
    y = x - 0.4
    gradient = 32 * y + 96 * y.mean(axis=0)
    value = 1 / (1 + (y * gradient).sum(axis=0) / 2)
    return value, -(value**2) * gradient, value**2 * (2 * value * np.square(gradient).sum(axis=0) - 32 * len(x) - 96)


def _front(x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A tanh across the cube's diagonal."""
    rate = _STEEPNESS / math.sqrt(len(x))
    value = np.tanh(rate * (x - 0.5).sum(axis=0))
    return value, np.broadcast_to(rate * (1 - value**2), x.shape), -2 * _STEEPNESS**2 * value * (1 - value**2)
