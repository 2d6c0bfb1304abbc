"""Separable layers at several resolutions, as an encoding in place of a hash grid."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.kernels.orders import Orders
from inr.nn.bounds import Bounds
from inr.nn.derivatives import Differentiable, orders_up_to
from inr.nn.separable import SeparableSpline, per_axis
from inr.splines.sizes import geometric_grids

_START_WEIGHTS = 3.0
"""Over those of a layer on its own."""
_SMALL_GAIN = 0.003
"""The coarsest level's start, from three dimensions on."""
_SMALL_GAIN_WEIGHTS = 9.0
"""`_START_WEIGHTS` there. Larger weights change by a smaller share in a step, which makes the features less noisy."""
_GROWTH = 10.0
"""A step of Adam at 0.01 changes a gain by up to 10%."""


class SplineEncoding(Differentiable):
    """The outputs of `levels` separable layers, side by side: (..., dims) -> (..., out_features).

    Each level is multiplied by a learned gain. From three dimensions on, the gains start small and inversely
    proportional to the levels' spans, so that all levels have the same small slope. Under a loss on a distance and its
    gradient, larger features are noise that a head learns to ignore, and the inside of the shape then stays at zero.

    Args:
        dims: The number of coordinates.
        finest: The spans of the last level, for all axes or for each.
        coarsest: Those of the first level, if that is not finer. The levels between are in geometric steps.
        levels: The number of resolutions.
        features: The outputs of each level, so `out_features` is `levels * features`.
        bounds: (low, high) of the coordinates, each for all axes or for each.
        rank: The terms of each level. It sets the capacity, as the size of its table does for a hash grid.
        degree: Of the B-splines. The features have `degree - 1` continuous derivatives.
    """

    def __init__(
        self,
        dims: int,
        finest: int | Sequence[int] = 256,
        coarsest: int | Sequence[int] = 16,
        levels: int = 4,
        features: int = 8,
        bounds: Any = (0, 1),
        rank: int = 32,
        degree: int = 3,
    ) -> None:
        super().__init__()
        for name, count in (("levels", levels), ("features", features)):
            if not isinstance(count, numbers.Integral) or count < 1:
                raise InrError(f"{name} is {count}; it must be a whole number of at least 1")
        ends = zip(per_axis(coarsest, dims, "coarsest"), per_axis(finest, dims, "finest"))
        grids = np.transpose([geometric_grids(min(low, high), high, levels) for low, high in ends])
        self.dims, self.out_features = dims, levels * features
        self.levels = nn.ModuleList(SeparableSpline(dims, rank, grid, degree, features, bounds) for grid in grids)
        starts_small, spans = dims > 2, grids.max(axis=1)
        for layer in self.splines:
            layer.weights.data *= _SMALL_GAIN_WEIGHTS if starts_small else _START_WEIGHTS
        self._start_gains = (_SMALL_GAIN * spans[0] / spans).tolist() if starts_small else [1.0] * levels
        self.growth = nn.Parameter(torch.zeros(levels))

    @property
    def splines(self) -> list[SeparableSpline]:
        return cast(list[SeparableSpline], list(self.levels))

    @property
    def bounds(self) -> Bounds:
        return self.splines[0].bounds

    def forward(self, points: Tensor) -> Tensor:
        return self._derivatives(points, orders_up_to(self.dims, 0)).squeeze(-2)

    def on_grid(self, axes: Sequence[Tensor]) -> Tensor:
        """The features on the tensor grid of D vectors of coordinates: (n_1, ..., n_D, out_features)."""
        return torch.cat([gain * layer.on_grid(axes) for layer, gain in self.with_gains()], -1)

    def smoothness(self, order: int | None = None) -> Tensor:
        """A penalty to add to a loss: the mean over the levels of `SeparableSpline.smoothness`, with their gains."""
        return torch.stack([gain.square() * layer.smoothness(order) for layer, gain in self.with_gains()]).mean()

    def with_gains(self) -> list[tuple[SeparableSpline, Tensor]]:
        """Each level, and the number that its outputs are multiplied by."""
        grown = (_GROWTH * self.growth).exp().unbind()
        return [(layer, start * each) for layer, start, each in zip(self.splines, self._start_gains, grown)]

    def _derivatives(self, points: Tensor, orders: Orders) -> Tensor:
        return self.splines[0].through_unit_cube(
            points,
            orders,
            lambda u: torch.cat([v.at_units(u, g * v.weights, orders) for v, g in self.with_gains()], -1),
        )
