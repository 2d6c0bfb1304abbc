"""The fused Triton twin of `reference.evaluate`, and its adjoint. The kernels are in `gpu_loops`.

Nothing here reads from the device or, after a lattice's first call, copies to it.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from inr.kernels import gpu_loops
from inr.kernels.orders import Orders
from inr.kernels.tables import table
from inr.splines.basis import span_polynomials
from inr.splines.lattice import Lattice


class Tile(NamedTuple):
    """The points and the terms that a program holds at once, and its warps of 32 threads."""

    points: int
    terms: int
    warps: int


GLOBAL_TILE = Tile(16, 32, 4)
PATCH_TILE = Tile(32, 4, 4)
SORTED_TILE = Tile(16, 32, 4)
MANY_POINTS = 1 << 18
"""From so many on, a global layer's kernels take long enough to repay the launches that pad and sort."""
RUN = 32
"""The sorted points whose gradients are summed before they are added to memory."""
COPIES = 1
_MOST_SORTED_DIMS = 4
"""Sorting takes a pass for each axis, and each pass evaluates the factors of all axes."""
_ALIGNMENT = 16
"""Triton loads four numbers at once only if it knows that the rows start at multiples of this."""
_CHANNELS_AT_ONCE = 4
_BALL_POINTS = 128


def evaluate(
    lattice: Lattice, starts: Tensor, coefficients: Tensor, weights: Tensor | None, points: Tensor, orders: Orders
) -> Tensor:
    """`reference.evaluate` for contiguous tensors, float32 but for the points, which may be float64."""
    blank = coefficients.new_empty if weights is not None or lattice.is_global else coefficients.new_zeros
    out = blank(len(points), len(orders), coefficients.shape[1] if weights is None else len(weights))
    if not coefficients.numel() or not len(points):
        return out.zero_()
    groups = 1 if weights is None else -(-len(weights) // _CHANNELS_AT_ONCE)
    tile = GLOBAL_TILE if lattice.is_global else PATCH_TILE
    inputs = lattice, starts, *_aligned(lattice, coefficients, weights, points), points, orders
    _launch(gpu_loops.forward[-(-len(points) // tile.points), groups], tile, *inputs, out)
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
    terms = coefficients.shape[1]
    coefficients, weights = _aligned(lattice, coefficients, weights, points)
    gradients = (
        coefficients.new_zeros(COPIES, *coefficients.shape),
        coefficients.new_zeros(COPIES, *((0, 0) if weights is None else weights.shape)),
    )
    inputs = lattice, starts, coefficients, weights, points, orders, cotangent, *gradients
    if terms and _repays_sorting(lattice, weights, points):
        tile = SORTED_TILE
        programs = -(-len(points) // (tile.points * RUN)), -(-coefficients.shape[1] // tile.terms)
        for axis, keys in enumerate(_sorting_keys(lattice, points)):
            _launch(gpu_loops.backward_sorted[programs], tile, *inputs, keys.argsort(), RUN, AXIS=axis)
    elif terms and len(points):
        tile = GLOBAL_TILE if lattice.is_global else PATCH_TILE
        _launch(
            gpu_loops.backward[(-(-len(points) // tile.points),)],
            tile,
            *inputs,
            COPIES,
            gradients[0][0].numel(),
            gradients[1][0].numel(),
        )
    gradients = tuple(g.sum(0) if COPIES > 1 else g[0] for g in gradients)
    return gradients[0][:, :terms].contiguous(), gradients[1][:, :terms].contiguous()


def nearest_balls(points: Tensor, balls: Tensor, wanted: Tensor) -> Tensor:
    """`exterior_torch.nearest_balls` for float32 tensors. Where a point is not `wanted`, the result is any ball."""
    out = points.new_empty(len(points), dtype=torch.int32)
    _launch_on_balls(gpu_loops.nearest_balls, points, balls, wanted.contiguous().view(torch.uint8), out)
    return out


def exterior_distances(units: Tensor, balls: Tensor, sides: Tensor, values: Tensor) -> Tensor:
    """`DeviceExterior.extend` for the values alone, in one pass. `sides` are the box's, in the values' units."""
    out = values.new_empty(len(values))
    _launch_on_balls(gpu_loops.exterior_distances, units, balls, sides, values.contiguous(), out)
    return out


def _aligned(
    lattice: Lattice, coefficients: Tensor, weights: Tensor | None, points: Tensor
) -> tuple[Tensor, Tensor | None]:
    """With further terms that are zero, if that makes the loads wider."""
    missing = -coefficients.shape[1] % _ALIGNMENT
    if not missing or weights is None or not lattice.is_global or len(points) < MANY_POINTS:
        return coefficients, weights
    return pad(coefficients, (0, missing)), pad(weights, (0, missing))


def _repays_sorting(lattice: Lattice, weights: Tensor | None, points: Tensor) -> bool:
    """It takes about a run of points in each span to save atomic additions."""
    return (
        lattice.is_global
        and lattice.dims <= _MOST_SORTED_DIMS
        and (weights is None or len(weights) <= _CHANNELS_AT_ONCE)
        and len(points) >= max(MANY_POINTS, RUN * max(lattice.spans))
    )


def _sorting_keys(lattice: Lattice, points: Tensor) -> Tensor:
    """(D, N): the points' spans, in the fewest bytes, as a radix sort takes a pass for each. A key that is wrong, as at
    the end of an axis, costs time but no accuracy."""
    most = max(lattice.spans)
    dtype = torch.uint8 if most <= 1 << 8 else torch.int16 if most <= 1 << 15 else torch.int32
    scale, shift, _ = table("knots", points.device, points.dtype, lattice.text).split(1, dim=1)
    return torch.addcmul(shift, points.T, scale).to(dtype, memory_format=torch.contiguous_format)


def _launch(
    kernel: Any,
    tile: Tile,
    lattice: Lattice,
    starts: Tensor,
    coefficients: Tensor,
    weights: Tensor | None,
    points: Tensor,
    orders: Orders,
    *others: Any,
    **constants: int,
) -> None:
    """The first of the `others` is the result or its cotangent."""
    knots = table("knots", points.device, points.dtype, lattice.text)
    places = table("places", points.device, torch.int32, lattice.text)
    with torch.cuda.device_of(points):
        kernel(
            *(points, knots, places, starts, coefficients, coefficients if weights is None else weights, *others),
            *(len(points), places.shape[1], coefficients.shape[1], others[0].shape[2]),
            **_constants(lattice.degree, lattice.patches, orders),
            **constants,
            CHANNELS=0 if weights is None else min(len(weights), _CHANNELS_AT_ONCE),
            POINTS=tile.points,
            TERMS=tile.terms,
            num_warps=tile.warps,
            enable_fp_fusion=True,
        )


def _launch_on_balls(kernel: Any, points: Tensor, balls: Tensor, *others: Tensor) -> None:
    if len(points):
        inputs = points.contiguous(), balls.contiguous(), *others, len(points), len(balls)
        with torch.cuda.device_of(points):
            kernel[(-(-len(points) // _BALL_POINTS),)](*inputs, POINTS=_BALL_POINTS, enable_fp_fusion=True)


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
