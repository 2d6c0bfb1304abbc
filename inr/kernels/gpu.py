"""The fused Triton twin of `reference.evaluate`, and its adjoint. The kernels are in `gpu_loops`.

Nothing here reads from the device or, after a lattice's first call, copies to it.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inr.kernels import gpu_loops
from inr.kernels.orders import Orders
from inr.kernels.tables import table
from inr.splines.basis import span_polynomials
from inr.splines.lattice import Lattice

_CHANNELS_AT_ONCE = 4
GLOBAL_TILE, PATCH_TILE = (16, 32), (32, 4)
"""The points and the terms that a program of 128 threads holds at once. Patches have few terms."""
_BALL_POINTS = 128


def evaluate(
    lattice: Lattice, starts: Tensor, coefficients: Tensor, weights: Tensor | None, points: Tensor, orders: Orders
) -> Tensor:
    """`reference.evaluate` for contiguous tensors, float32 but for the points, which may be float64."""
    blank = coefficients.new_empty if weights is not None or lattice.is_global else coefficients.new_zeros
    out = blank(len(points), len(orders), coefficients.shape[1] if weights is None else len(weights))
    if not coefficients.numel():
        return out.zero_()
    groups = 1 if weights is None else -(-len(weights) // _CHANNELS_AT_ONCE)
    _launch(gpu_loops.forward, groups, lattice, starts, coefficients, weights, points, orders, out)
    return out


def adjoint(
    lattice: Lattice,
    starts: Tensor,
    coefficients: Tensor,
    weights: Tensor | None,
    points: Tensor,
    orders: Orders,
    cotangent: Tensor,
) -> tuple[Tensor, Tensor]:
    """The gradients of `sum(cotangent * evaluate(...))` with respect to the coefficients and the weights."""
    gradients = torch.zeros_like(coefficients), coefficients.new_zeros((0, 0) if weights is None else weights.shape)
    if coefficients.numel():
        _launch(gpu_loops.backward, 1, lattice, starts, coefficients, weights, points, orders, cotangent, *gradients)
    return gradients


def nearest_balls(points: Tensor, balls: Tensor, wanted: Tensor) -> Tensor:
    """`nn.exterior.nearest_balls` for float32 tensors. Where a point is not `wanted`, the result is any ball."""
    out = points.new_empty(len(points), dtype=torch.int32)
    if len(points):
        inputs = points.contiguous(), balls.contiguous(), wanted.contiguous().view(torch.uint8)
        with torch.cuda.device_of(points):
            launch = gpu_loops.nearest_balls[(-(-len(points) // _BALL_POINTS),)]
            launch(*inputs, out, len(points), len(balls), POINTS=_BALL_POINTS, enable_fp_fusion=True)
    return out


def _launch(
    kernel: Any,
    groups: int,
    lattice: Lattice,
    starts: Tensor,
    coefficients: Tensor,
    weights: Tensor | None,
    points: Tensor,
    orders: Orders,
    *results: Tensor,
) -> None:
    if not len(points):
        return
    knots = table("knots", points.device, points.dtype, lattice.text)
    places = table("places", points.device, torch.int32, lattice.text)
    channels = 0 if weights is None else min(len(weights), _CHANNELS_AT_ONCE)
    block, terms = GLOBAL_TILE if lattice.is_global else PATCH_TILE
    with torch.cuda.device_of(points):
        kernel[-(-len(points) // block), groups](
            *(points, knots, places, starts, coefficients, coefficients if weights is None else weights, *results),
            *(len(points), places.shape[1], coefficients.shape[1], results[0].shape[2]),
            **_constants(lattice.degree, lattice.patches, orders),
            CHANNELS=channels,
            POINTS=block,
            TERMS=terms,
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
        "CORNERS": 1 << cut.bit_count(),
    }
