"""Splines at several resolutions, as an encoding in place of a hash grid, and the MLP after it."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.kernels import autograd, reference
from inr.kernels.internals import table
from inr.kernels.orders import Orders
from inr.nn.builtin import CheckedSettings, PerAxis
from inr.nn.derivatives import Differentiable, orders_up_to
from inr.nn.level import tensor_grid
from inr.nn.network import Head, fusable, fused
from inr.nn.separable import SeparableSpline, per_axis
from inr.splines.network import HASHED_FEATURES, MAX_HASHED_DIMS, Hashed, Network
from inr.splines.sizes import geometric_grids


class _Start(NamedTuple):
    gain: float
    """Of the coarsest level."""
    decay: int
    """The separable levels' gains fall as this power of their spans."""
    weights: float
    """Over those of a layer on its own. Larger ones change by a smaller share in a step, which is less noisy."""
    output_gain: float
    """On the MLP's result."""


_STARTS = {
    (False, False): _Start(1, 0, 3, 1),
    (False, True): _Start(5, 1, 3, 1 / 4),
    (True, False): _Start(0.003, 1, 9, 1),
    (True, True): _Start(5, 2, 3, 1 / 16),
}
"""By whether there are three dimensions or more, and whether there is an MLP.

A shape needs quiet fine levels, whose gradients would satisfy an eikonal loss with the wrong signs. It also needs a
small result: else a step of the last bias is larger than the distances near its surface.
"""
_HASHED_GAIN = 25.0
"""Of the first hashed level, over that of the coarsest. An entry moves by only the learning rate in a step."""
_GROWTH = 10.0
"""A step of Adam at 0.01 changes a gain by up to 10%."""
_HASHED_GROWTH = 3.0
"""With hashed levels, which start near their final gains."""
_HASHED_LEVELS = 4
_HASHED_DEGREE = 2
"""The lowest with a continuous gradient. In 3-D a point reads 27 coefficients of a level, and not 64."""
_START_ENTRY = 1e-4
_repeated = table(np.repeat)


class HashedLevels(CheckedSettings):
    """The features of a `Hashed` layout on the unit cube, side by side."""

    def __init__(self, layout: Hashed) -> None:
        super().__init__(**layout._asdict())
        self.fields: Any = tuple(layout)  # Plain, for torch.compile.
        self.table = nn.Parameter(_START_ENTRY * torch.randn(sum(layout.entries), HASHED_FEATURES))

    @property
    def layout(self) -> Hashed:
        return Hashed(*self.fields)

    def checked_table(self) -> Tensor:
        """For a kernel, which checks no bounds."""
        if self.table.shape != (shape := (sum(self.layout.entries), HASHED_FEATURES)):
            raise InrError(f"the table has the shape {tuple(self.table.shape)}, and these levels need {shape}")
        return self.table

    def forward(self, units: Tensor, orders: Orders) -> Tensor:
        """(N, D) -> (N, K, width)"""
        table, width = self.checked_table(), self.layout.width
        network = Network(units.shape[1], (), (width,), (("identity", 0.0),), 0, width, False, self.fields)
        if autograd.is_compiled(network, table, None, units, orders):
            return autograd.evaluate(network, None, table.new_empty(0), table, units, orders)
        return reference.hashed(self.layout, table, units, orders)

    def extra_repr(self) -> str:
        return f"grids={self.layout.grids}, entries={self.layout.entries}"


class SplineEncoding(Differentiable):
    """The outputs of splines at several resolutions, side by side, and perhaps an MLP on them:
    (..., dims) -> (..., out_features).

    Each level is multiplied by a learned gain, and the result is `output_gain * head(features)`. The gains start so
    that Adam at 0.003 to 0.03 suits both a picture and the small distances near a shape's surface.

    Separable levels go furthest with few parameters, but cost in proportion to their rank. So `params` adds capacity as
    four hashed levels of quadratic B-splines, whose cost is constant. They have 1/8, 1/4, 1/2 and all of the `finest`
    spans, and the separable levels then end at 1/16.

    Args:
        dims: The number of coordinates.
        finest: The spans of the last level, for all axes or for each.
        coarsest: Those of the first level, if that is not finer. The levels between are in geometric steps.
        levels: The number of separable levels: 4, or 1 with `params`.
        features: The outputs of each separable level. A hashed level has 4.
        bounds: (low, high) of the coordinates, each for all axes or for each.
        rank: The terms of each separable level: 32, or 16 with `params`.
        degree: Of their B-splines. They have `degree - 1` continuous derivatives, and hashed levels have one.
        params: The most parameters in all, with hashed levels.
        hidden: The widths of the MLP's hidden layers. On a CPU, it is one operation with the levels.
        out_features: The outputs of the MLP, 1 by default. With neither this nor `hidden`, there is no MLP.
        activation: Makes the module after each hidden layer.
    """

    def __init__(
        self,
        dims: int,
        finest: PerAxis = 256,
        coarsest: PerAxis = 16,
        levels: int | None = None,
        features: int = 8,
        bounds: Any = (0, 1),
        rank: int | None = None,
        degree: int = 3,
        *,
        params: int | None = None,
        hidden: Sequence[int] = (),
        out_features: int | None = None,
        activation: Callable[[], nn.Module] = nn.SiLU,
    ) -> None:
        super().__init__()
        levels = (4 if params is None else 1) if levels is None else levels
        rank = (32 if params is None else 16) if rank is None else rank
        if not isinstance(hidden, Sequence):
            raise InrError(f"hidden is {hidden}; give the width of each layer, as in hidden=(64, 64)")
        counts = {"levels": levels, "features": features, "params": params, "out_features": out_features}
        for name, count in (*counts.items(), *(("a hidden width", each) for each in hidden)):
            if count is not None and (not isinstance(count, numbers.Integral) or count < 1):
                raise InrError(f"{name} is {count}; it must be a whole number of at least 1")
        hashed_levels = 0 if params is None else _HASHED_LEVELS
        octaves = [[max(1, n >> k) for n in per_axis(finest, dims, "finest")] for k in range(hashed_levels, -1, -1)]
        ends = zip(per_axis(coarsest, dims, "coarsest"), octaves[0])
        grids = np.transpose([geometric_grids(min(low, high), high, levels) for low, high in ends]).tolist()
        self.levels = nn.ModuleList(SeparableSpline(dims, rank, grid, degree, features, bounds) for grid in grids)
        self.bounds = self.splines[0].bounds
        has_head = bool(hidden or out_features)
        start = _STARTS[dims > 2, has_head]
        for layer in self.splines:
            layer.weights.data *= start.weights
        gains = [(max(grids[0]) / max(grid)) ** start.decay for grid in grids]
        gains += [_HASHED_GAIN / (2**n if dims > 2 else 1) for n in range(hashed_levels)]
        self._start_gains, self.output_gain = tuple(start.gain * each for each in gains), float(start.output_gain)
        self.growth = nn.Parameter(torch.zeros(len(gains)))
        self._rate = _GROWTH if params is None else _HASHED_GROWTH

        self.dims, self._widths = dims, (features,) * levels + (HASHED_FEATURES,) * hashed_levels
        widths = [sum(self._widths), *hidden, *([out_features or 1] if has_head else [])]
        modules = [each for sizes in itertools.pairwise(widths) for each in (activation(), nn.Linear(*sizes))]
        self.head, self.out_features = nn.Sequential(*modules[1:]), widths[-1]
        fine = [[spans + 1 for spans in grid] for grid in octaves[1:]]  # With half a span beyond each end.
        self.hashed = None if params is None else HashedLevels(self._hashed_within(params, fine))

    def _hashed_within(self, params: int, grids: list[list[int]]) -> Hashed:
        """The levels share the table equally, but none takes more entries than it has coefficients."""
        if self.dims > MAX_HASHED_DIMS:
            raise InrError(f"hashed levels take up to {MAX_HASHED_DIMS} dimensions; drop params, and raise rank")
        others = sum(parameter.numel() for parameter in self.parameters())
        least = others + HASHED_FEATURES * len(grids) * (grids[-1][-1] + _HASHED_DEGREE)
        if not least <= params < 1 << 32:
            raise InrError(f"params is {params:,}; for these sizes it must be from {least:,} to 2^32")
        left, entries = (int(params) - others) // HASHED_FEATURES, []
        for n, grid in enumerate(grids):
            entries.append(min(math.prod(spans + _HASHED_DEGREE for spans in grid), left // (len(grids) - n)))
            left -= entries[-1]
        return Hashed(_HASHED_DEGREE, tuple(map(tuple, grids)), tuple(entries))

    @property
    def splines(self) -> list[SeparableSpline]:
        return cast(list[SeparableSpline], list(self.levels))

    def forward(self, points: Tensor) -> Tensor:
        orders = orders_up_to(self.dims, 0)
        if head := self._fusable(points, orders):
            return self._evaluate(points, orders, head).squeeze(-2)
        return self.output_gain * self.head(self.encode(points)) if len(self.head) else self.encode(points)

    def encode(self, points: Tensor) -> Tensor:
        """The features before the MLP: (..., dims) -> (..., width)."""
        return self._evaluate(points, orders_up_to(self.dims, 0), None).squeeze(-2)

    def on_grid(self, axes: Sequence[Tensor]) -> Tensor:
        """The result on the tensor grid of D vectors of coordinates: (n_1, ..., n_D, out_features)."""
        if self.hashed is not None or len(self.head):
            return self(tensor_grid(axes))
        return torch.cat([gain * layer.on_grid(axes) for layer, gain in self.with_gains()], -1)

    def smoothness(self, order: int | None = None) -> Tensor:
        """A penalty to add to a loss: the mean over the levels of `SeparableSpline.smoothness`, with their gains."""
        if self.hashed is not None:
            raise InrError("hashed levels have no exact smoothness; penalise `gradient(points)` at random points")
        return torch.stack([gain.square() * layer.smoothness(order) for layer, gain in self.with_gains()]).mean()

    def with_gains(self) -> list[tuple[SeparableSpline, Tensor]]:
        """Each separable level, and the number that its outputs are multiplied by."""
        grown = (self._rate * self.growth).exp().unbind()
        return [(layer, start * each) for layer, start, each in zip(self.splines, self._start_gains, grown)]

    def feature_gains(self) -> Tensor:
        """The gain of each feature's level."""
        device, dtype = self.growth.device, self.growth.dtype
        levels = _repeated(device, torch.int64, tuple(range(len(self._widths))), self._widths)
        starts = _repeated(device, dtype, self._start_gains, self._widths)
        return starts * (self._rate * self.growth).exp().index_select(0, levels)

    def _derivatives(self, points: Tensor, orders: Orders) -> Tensor:
        head = self._fusable(points, orders)
        is_analytic = head or not len(self.head)
        return self._evaluate(points, orders, head) if is_analytic else super()._derivatives(points, orders)

    def _fusable(self, points: Tensor, orders: Orders) -> Head | None:
        head = fusable(self.head, points, orders)
        starts_linear = head is not None and head.layers and head.activations[0].name == "identity"
        return head if starts_linear and self.splines[0]._is_compiled(points, orders) else None

    def _evaluate(self, points: Tensor, orders: Orders, head: Head | None) -> Tensor:
        splines, gains = self.splines, self.feature_gains()
        starts = list(itertools.accumulate(self._widths, initial=0))

        def evaluate(units: Tensor) -> Tensor:
            if head:  # The gains join the first matrix, which is smaller than the features.
                (matrix, bias), *others = head.layers
                scaled = Head([(matrix * gains, bias), *others], head.activations)
                return self.output_gain * fused(splines, starts, units, orders, scaled, self.hashed)
            if not splines[0]._is_compiled(units, orders):
                parts = [layer._at_units(units, layer.weights, orders) for layer in splines]
            elif units.is_cpu:
                return fused(splines, starts, units, orders, Head(), self.hashed) * gains
            else:
                parts = [fused(splines, starts[: len(splines) + 1], units, orders, Head(), None)]
            parts += [] if self.hashed is None else [self.hashed(units, orders)]
            return (torch.cat(parts, -1) if parts[1:] else parts[0]) * gains

        return splines[0]._through_unit_cube(points, orders, evaluate)
