"""A closed-form start for the global layer on a grid, which saves most of the steps of gradient descent."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from inr.nn.network import SplineNetwork
from inr.splines.basis import span_weights
from inr.training.callbacks import normalise_factors

_MOST_SAMPLES = 1 << 22
_MOST_SIDE = 4096
_PASSES = 12
_PROBES = 1 << 14
_RIDGE = 1e-3
_HIDDEN_SPREAD = 1.0


@torch.no_grad()
def start_from_grid(network: SplineNetwork, values: Tensor) -> float:
    """Set a network of one global layer to a least-squares fit of `values`, (n_1, ..., n_D, C). In 2-D with one
    channel that tends to the truncated SVD. Returns the root mean square error."""
    layer, channels = network.splines[0], network.out_features
    thinning = max(1.0, (values.numel() / _MOST_SAMPLES) ** (1 / layer.dims))
    picks = [np.linspace(0, n - 1, min(_MOST_SIDE, math.ceil(n / thinning))).round() for n in values.shape[:-1]]
    units = [pick / max(n - 1, 1) for pick, n in zip(picks, values.shape)]
    for axis, pick in enumerate(picks):
        values = values.index_select(axis, torch.from_numpy(pick).long())
    *factors, weights = _alternate(values, layer.weights.shape[1])
    for axis, (u, spans, factor) in enumerate(zip(units, layer.lattice.spans, factors)):
        layer.factor(axis).copy_(_spline_through(u, spans, layer.lattice.degree, factor))
    # A little noise revives empty terms.
    layer.coefficients.add_(1e-4 * layer.coefficients.std() * torch.randn_like(layer.coefficients))
    layer.weights[:channels] = weights
    normalise_factors(layer)
    # Each hidden unit starts as a random mixture of the terms, with the strong ones counting for more.
    strength = layer.weights[:channels].norm(dim=0).sqrt() + 1e-6
    layer.weights[channels:] = torch.randn_like(layer.weights[channels:]) * (
        _HIDDEN_SPREAD * strength / strength.norm()
    )
    probes = [torch.randint(len(u), (_PROBES,)) for u in units]
    points = torch.stack([torch.from_numpy(u).float()[rows] for u, rows in zip(units, probes)], dim=1)
    return float((layer(points)[:, :channels] - values[tuple(probes)]).square().mean().sqrt())


@torch.no_grad()
def start_near_constant(network: SplineNetwork) -> None:
    """Small terms of nearly flat factors, which leave no noise between sparse samples."""
    layer = network.splines[0]
    layer.coefficients.normal_(1, 0.1)
    layer.weights.normal_(std=0.1 / math.sqrt(layer.weights.shape[1]))


def _alternate(values: Tensor, rank: int) -> list[Tensor]:
    """A CP decomposition by alternating least squares: one (n, rank) matrix for each axis of `values`."""
    factors = [torch.nn.functional.normalize(torch.randn(n, rank), dim=0) for n in values.shape]
    for _ in range(_PASSES):
        for axis in range(values.ndim):
            others = [torch.nn.functional.normalize(f, dim=0) for d, f in enumerate(factors) if d != axis]
            gram = math.prod((f.T @ f for f in others), start=torch.ones(rank, rank)).double()
            gram += _RIDGE * torch.eye(rank)
            contracted = _contract(values.movedim(axis, 0), others)
            factors = [*others[:axis], torch.linalg.solve(gram, contracted.double().T).T.float(), *others[axis:]]
    return factors


def _contract(values: Tensor, factors: list[Tensor]) -> Tensor:
    """Sum all axes but the first against their factors, the longest first since it is a matrix product: (n, rank)."""
    longest = max(range(len(factors)), key=lambda d: len(factors[d]))
    result = values.movedim(1 + longest, -1) @ factors[longest]
    for factor in reversed(factors[:longest] + factors[longest + 1 :]):
        result = (result * factor).sum(-2)
    return result


def _spline_through(units: np.ndarray, spans: int, degree: int, samples: Tensor) -> Tensor:
    """Least squares, with a slight penalty on differences that settles the coefficients which no sample touches."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    first, weights = span_weights(units * spans, spans, degree)
    columns, size = first[:, None] + np.arange(degree + 1), spans + degree
    design = sparse.csr_array(
        (weights.ravel(), columns.ravel(), np.arange(0, weights.size + 1, degree + 1)), (len(units), size)
    )
    differences = sparse.eye_array(size - 1, size, k=1) - sparse.eye_array(size - 1, size)
    normal = design.T @ design + 1e-3 * differences.T @ differences
    return torch.from_numpy(splu(normal.tocsc()).solve(design.T @ samples.double().numpy())).float()
