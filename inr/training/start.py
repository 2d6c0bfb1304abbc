"""A closed-form start for the global layer on a grid, which saves most of the steps of gradient descent."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.nn.network import SplineNetwork
from inr.nn.separable import SeparableSpline
from inr.runtime.threads import one_blas_thread
from inr.splines.basis import span_weights
from inr.splines.products import cp_als
from inr.training.callbacks import normalise_factors

_MOST_SAMPLES = 1 << 22
_MOST_SIDE = 4096
_PROBES = 1 << 14


def global_layer(model: nn.Module) -> SeparableSpline | None:
    """The model itself if it is a global layer, or the only level of a `SplineNetwork` if that is one."""
    levels = model.splines if type(model) is SplineNetwork else [model]
    return levels[0] if len(levels) == 1 and type(levels[0]) is SeparableSpline else None


@torch.no_grad()
def start_from_grid(
    model: SplineNetwork | SeparableSpline, values: Tensor, passes: int = 12, ridge: float = 1e-3
) -> float:
    """Set a global layer, or a network of one, to a least-squares fit of `values`, (n_1, ..., n_D, C). In 2-D with one
    channel that tends to the truncated SVD. `passes` and `ridge` are those of `cp_als`.

    Returns the root mean square error.
    """
    layer, channels = global_layer(model), model.out_features
    if layer is None or values.shape[layer.dims :] != (channels,):
        raise InrError(f"a start needs one global layer whose axes and outputs are those of {tuple(values.shape)}")
    thinning = max(1.0, (values.numel() / _MOST_SAMPLES) ** (1 / layer.dims))
    picks = [np.linspace(0, n - 1, min(_MOST_SIDE, math.ceil(n / thinning))).round() for n in values.shape[:-1]]
    units = [pick / max(n - 1, 1) for pick, n in zip(picks, values.shape)]
    for axis, pick in enumerate(picks):
        values = values.cpu().index_select(axis, torch.from_numpy(pick).long())
    start = [torch.randn(n, layer.weights.shape[1]).numpy() for n in values.shape]
    with one_blas_thread():
        *factors, weights = cp_als(values.numpy(), start, passes, ridge)
    axes = zip(units, layer.lattice.spans, factors)
    coefficients = torch.cat([_spline_through(u, spans, layer.lattice.degree, factor) for u, spans, factor in axes])
    # A little noise revives empty terms.
    layer.set_coefficients(coefficients + 1e-4 * coefficients.std() * torch.randn_like(coefficients))
    layer.weights[:channels] = torch.from_numpy(weights)
    normalise_factors(layer)
    # Each hidden unit starts as a random mixture of the terms, with the strong ones counting for more.
    strength = layer.weights[:channels].norm(dim=0).sqrt() + 1e-6
    layer.weights[channels:] = torch.randn_like(layer.weights[channels:]) * (strength / strength.norm())
    probes = [torch.randint(len(u), (_PROBES,)) for u in units]
    points = torch.stack([torch.from_numpy(u).float()[rows] for u, rows in zip(units, probes)], dim=1)
    points = torch.tensor(layer.bounds[0]).lerp(torch.tensor(layer.bounds[1]), points).to(layer.weights.device)
    return float((layer(points)[:, :channels].cpu() - values[tuple(probes)]).square().mean().sqrt())


@torch.no_grad()
def start_near_constant(network: SplineNetwork) -> None:
    """Small terms of nearly flat factors, which leave no noise between sparse samples."""
    layer = network.splines[0]
    layer.set_coefficients(torch.empty_like(layer.stored).normal_(1, 0.1))
    layer.weights.normal_(std=0.1 / math.sqrt(layer.weights.shape[1]))


def _spline_through(units: np.ndarray, spans: int, degree: int, samples: np.ndarray) -> Tensor:
    """Least squares, with a slight penalty on differences that settles the coefficients which no sample touches."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    first, weights = span_weights(units * spans, spans, degree)
    columns, size = first[:, None] + np.arange(degree + 1), spans + degree
    rows = np.arange(0, weights.size + 1, degree + 1)
    design = sparse.csr_array((weights.ravel(), columns.ravel(), rows), (len(units), size))
    differences = sparse.eye_array(size - 1, size, k=1) - sparse.eye_array(size - 1, size)
    normal = design.T @ design + 1e-3 * differences.T @ differences
    return torch.from_numpy(splu(normal.tocsc()).solve(design.T @ samples)).float()
