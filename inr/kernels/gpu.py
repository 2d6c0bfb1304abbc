"""The fused Triton twin of `reference.evaluate`, and its adjoint. The kernels are in `gpu_loops`.

Nothing here reads from the device or, after a lattice's first call, copies to it.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from inr.errors import InrError
from inr.kernels import gpu_loops
from inr.kernels.orders import Orders
from inr.kernels.tables import lattices_of, table
from inr.splines.basis import span_polynomials
from inr.splines.lattice import Lattice
from inr.splines.network import Network


class Tile(NamedTuple):
    """The points and the terms that a program holds at once, and its warps of 32 threads."""

    points: int
    terms: int
    warps: int


_VALUES_TILE = Tile(16, 32, 4)
_DERIVATIVES_TILE = Tile(8, 32, 4)
"""Smaller, so that a thread's registers do not spill."""
_PATCH_TILE = Tile(8, 4, 1)
"""A warp of its own keeps a patch's rank from delaying others."""
_CHANNELS_AT_ONCE = 4


def evaluate(
    layout: Lattice | Network, starts: Any, coefficients: Tensor, weights: Any, points: Tensor, orders: Orders
) -> Tensor:
    """`reference.evaluate` for contiguous tensors, float32 but for the points, which may be float64.

    A network must be levels of one rank and one width side by side. One launch serves them all.
    """
    coefficients, weights = _of_all_levels(layout, coefficients, weights)
    width = coefficients.shape[1] if weights is None else math.prod(weights.shape[:-1])
    # Without weights, a point writes only the terms of its own patches.
    blank = coefficients.new_zeros if weights is None or not coefficients.numel() else coefficients.new_empty
    out, groups = blank(len(points), len(orders), width), 1 if weights is None else weights.shape[-2]
    _launch(
        gpu_loops.forward, -(-groups // _CHANNELS_AT_ONCE), layout, starts, coefficients, weights, points, orders, out
    )
    return out


def adjoint(
    layout: Lattice | Network,
    starts: Any,
    coefficients: Tensor,
    weights: Any,
    points: Tensor,
    orders: Orders,
    to: Tensor,
) -> tuple[Tensor, Tensor]:
    """The gradients of `sum(to * evaluate(...))` with respect to the coefficients and the weights."""
    gradients = torch.zeros_like(coefficients), coefficients.new_zeros((0, 0) if weights is None else weights.shape)
    inputs = layout, starts, *_of_all_levels(layout, coefficients, weights), points, orders
    _launch(gpu_loops.backward, 1, *inputs, to, *_of_all_levels(layout, *gradients))
    return gradients


def _of_all_levels(layout: Lattice | Network, parameters: Tensor, weights: Any) -> tuple[Tensor, Any]:
    """For a network, views of its levels' coefficients, (rows, terms), and of their weights, (levels, width, terms)."""
    if isinstance(layout, Lattice):
        return parameters, weights
    _, terms, _, width = layout.levels[0]
    shape = len(layout.levels), width, terms
    if [level[1:] for level in layout.levels] != [(terms, n * width, (n + 1) * width) for n in range(shape[0])]:
        raise InrError("on a GPU, all levels of an encoding must have one rank and one number of features")
    return parameters[: -math.prod(shape)].view(-1, terms), parameters[-math.prod(shape) :].view(shape)


def _launch(kernel: Any, groups: int, layout: Lattice | Network, *arguments: Any) -> None:
    starts, coefficients, weights, points, orders, *others = arguments
    if not coefficients.numel() or not len(points):
        return
    text, lattices = layout.text, lattices_of(layout)
    lattice = lattices[0]
    knots, places = table("knots", points.device, points.dtype, text), table("places", points.device, torch.int32, text)
    tile = _PATCH_TILE if not lattice.is_global else _DERIVATIVES_TILE if orders[1:] else _VALUES_TILE
    width = coefficients.shape[1] if weights is None else weights.shape[-2]
    with torch.cuda.device_of(points):
        kernel[-(-len(points) // tile.points), groups, len(lattices)](
            *(points, knots, places, starts, coefficients, coefficients if weights is None else weights, *others),
            *(len(points), places.shape[1], coefficients.shape[1], width),
            **_constants(lattice.degree, lattice.patches, orders),
            CHANNELS=0 if weights is None else min(width, _CHANNELS_AT_ONCE),
            POINTS=tile.points,
            TERMS=tile.terms,
            num_warps=tile.warps,
            enable_fp_fusion=True,
        )


@functools.lru_cache(maxsize=256)
def _constants(degree: int, patches: tuple[int, ...], orders: Orders) -> dict[str, Any]:
    capped = np.minimum(orders, degree + 1)
    depth = int(capped.max()) + 1
    cut = sum(1 << axis for axis, count in enumerate(patches) if count > 1)
    return {
        "POLYNOMIALS": tuple(np.ravel([span_polynomials(degree, order) for order in range(depth)]).tolist()),
        "ORDERS": tuple(capped.ravel().tolist()),
        "DIMS": len(patches),
        "OUTPUTS": len(orders),
        "DEPTH": depth,
        "TAPS": degree + 1,
        "CUT": cut,
    }
