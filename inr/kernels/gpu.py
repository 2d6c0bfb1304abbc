"""The fused Triton twin of `reference.evaluate`, and its adjoint. The kernels are in `gpu_loops`.

Nothing here reads from the device or, after a lattice's first call, copies to it.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inr.errors import InrError
from inr.kernels import gpu_loops
from inr.kernels.internals import table
from inr.kernels.orders import Orders
from inr.splines.basis import span_polynomials
from inr.splines.lattice import Lattice
from inr.splines.network import Layout, parse

_VALUES_TILE = 16, 32, 4
"""The points and the terms that a program holds at once, and its warps of 32 threads."""
_DERIVATIVES_TILE = 8, 32, 4
"""Smaller, so that a thread's registers do not spill."""
_PATCH_TILE = 8, 4, 1
"""A warp of its own keeps a patch's rank from delaying others."""
_CHANNELS_AT_ONCE = 4


def evaluate(layout: Layout, starts: Any, coefficients: Tensor, weights: Any, points: Tensor, orders: Orders) -> Tensor:
    """`reference.evaluate` for contiguous tensors, float32 but for the points, which may be float64.

    A network must be levels of one rank and one width side by side. One launch serves them all.
    """
    coefficients, weights = _of_all_levels(layout, coefficients, weights)
    width = coefficients.shape[1] if weights is None else math.prod(weights.shape[:-1])
    # Without weights, a point writes only the terms of its own patches.
    blank = coefficients.new_zeros if weights is None or not coefficients.numel() else coefficients.new_empty
    out, channels = blank(len(points), len(orders), width), 1 if weights is None else weights.shape[-2]
    groups = -(-channels // _CHANNELS_AT_ONCE)
    _launch(gpu_loops.forward, groups, layout, starts, coefficients, weights, points, orders, out)
    return out


def adjoint(
    layout: Layout, starts: Any, coefficients: Tensor, weights: Any, points: Tensor, orders: Orders, to: Tensor
) -> tuple[Tensor, Tensor]:
    """The gradients of `sum(to * evaluate(...))` with respect to the coefficients and the weights."""
    gradients = torch.zeros_like(coefficients), coefficients.new_zeros((0, 0) if weights is None else weights.shape)
    inputs = layout, starts, *_of_all_levels(layout, coefficients, weights), points, orders
    _launch(gpu_loops.backward, 1, *inputs, to, *_of_all_levels(layout, *gradients))
    return gradients


def _of_all_levels(layout: Layout, parameters: Tensor, weights: Any) -> tuple[Tensor, Any]:
    """For a network, views of its levels' coefficients, (rows, terms), and of their weights, (levels, width, terms)."""
    if isinstance(layout, Lattice):
        return parameters, weights
    _, terms, _, width = layout.levels[0]
    shape = len(layout.levels), width, terms
    if [level[1:] for level in layout.levels] != [(terms, n * width, (n + 1) * width) for n in range(shape[0])]:
        raise InrError("on a GPU, all levels of an encoding must have one rank and one number of features")
    return parameters[: -math.prod(shape)].view(-1, terms), parameters[-math.prod(shape) :].view(shape)


def _launch(kernel: Any, groups: int, layout: Layout, *arguments: Any) -> None:
    starts, coefficients, weights, points, orders, *others = arguments
    if not coefficients.numel() or not len(points):
        return
    lattice, *levels = _lattices(text := layout.text)
    knots, places = _knots(points.device, points.dtype, text), _places(points.device, torch.int32, text)
    count, terms, warps = _PATCH_TILE if not lattice.is_global else _DERIVATIVES_TILE if orders[1:] else _VALUES_TILE
    width = coefficients.shape[1] if weights is None else weights.shape[-2]
    tensors = points, knots, places, starts, coefficients, coefficients if weights is None else weights, *others
    sizes = len(points), places.shape[1], coefficients.shape[1], width
    tile = {"CHANNELS": 0 if weights is None else min(width, _CHANNELS_AT_ONCE), "POINTS": count, "TERMS": terms}
    with torch.cuda.device_of(points):
        launch = kernel[-(-len(points) // count), groups, 1 + len(levels)]
        fixed = _constants(lattice.degree, lattice.patches, orders)
        launch(*tensors, *sizes, *fixed, **tile, num_warps=warps, enable_fp_fusion=True)


@functools.lru_cache(maxsize=256)
def _constants(degree: int, patches: tuple[int, ...], orders: Orders) -> tuple[Any, ...]:
    """The kernels' arguments from POLYNOMIALS to CUT."""
    capped = np.minimum(orders, degree + 1).ravel().tolist()
    polynomials = np.ravel([span_polynomials(degree, order) for order in range(max(capped) + 1)]).tolist()
    cut = sum(1 << axis for axis, count in enumerate(patches) if count > 1)
    return tuple(polynomials), tuple(capped), len(patches), len(orders), max(capped) + 1, degree + 1, cut


def _lattices(text: str) -> list[Lattice]:
    return [layout] if isinstance(layout := parse(text), Lattice) else layout.lattices


@table
def _places(text: str) -> np.ndarray:
    """`Lattice.places`. For a network, only each axis's first, with the levels' axes and rows one after another."""
    if len(lattices := _lattices(text)) == 1:
        return lattices[0].places
    sides = [side for lattice in lattices for side in lattice.sides]
    return np.array([[(0, row)] for row in np.cumsum([0, *sides[:-1]])])


@table
def _knots(text: str) -> np.ndarray:
    """(levels * D, 3): each axis's scale, shift and last span."""
    return np.hstack([(each.scale, each.shift, np.array(each.spans) - 1) for each in _lattices(text)]).T.copy()
