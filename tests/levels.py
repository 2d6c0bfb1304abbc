"""Random levels, and their values by SciPy alone."""

import itertools

import numpy as np
import torch
from scipy.interpolate import BSpline

from inr.nn import SplineLevel


def random_level(lattice, rank, channels=1, seed=0):
    """With several patches, each has up to `rank` terms and about a third have none."""
    rng = np.random.default_rng(seed)
    ranks = rng.integers(1, rank + 1, lattice.patches) * (rng.random(lattice.patches) > 0.3)
    ranks.flat[-1] = rank
    torch.manual_seed(seed)
    level = SplineLevel(lattice, ranks, channels)
    torch.nn.init.normal_(level.weights)
    return level


def scipy_spline(coefficients, degree):
    """In knot units, with the coefficients along the first axis."""
    return BSpline(np.arange(-degree, len(coefficients) + 1), coefficients, degree)


def scipy_factors(level, axis):
    """Every term's factor along an axis as a spline over the whole of it, with zeros outside its patch."""
    lattice, starts = level.lattice, level.starts.tolist()
    rows = level.factor(axis).detach().double().numpy()
    whole = np.zeros((lattice.edges[axis][-1], starts[-1]))
    for number, patch in enumerate(itertools.product(*map(range, lattice.patches))):
        low, high = lattice.edges[axis][patch[axis] : patch[axis] + 2]
        whole[low:high, starts[number] : starts[number + 1]] = rows[: high - low, starts[number] : starts[number + 1]]
    return scipy_spline(whole, lattice.degree)


def scipy_values(level, points, order):
    """One derivative at (N, D) points inside the cube: (N, C)."""
    products = 1
    for axis, (scale, shift) in enumerate(zip(level.lattice.scale, level.lattice.shift)):
        t = np.asarray(points, np.float64)[:, axis] * scale + shift
        products = products * scipy_factors(level, axis)(t, order[axis]) * scale ** order[axis]
    return products @ level.weights.detach().double().numpy().T


def assert_close(actual, expected, tolerance=2e-5):
    """To within a share of the largest expected value, as sums of terms of both signs are."""
    actual, expected = (torch.as_tensor(each).detach().double() for each in (actual, expected))
    size = expected.nan_to_num().abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance * size, equal_nan=True)
