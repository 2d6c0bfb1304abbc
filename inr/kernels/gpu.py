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
from torch.nn.functional import pad

from inr.errors import InrError
from inr.kernels import gpu_loops
from inr.kernels.orders import Orders
from inr.kernels.tables import table
from inr.splines.basis import span_polynomials
from inr.splines.lattice import Lattice
from inr.splines.network import Network


class Tile(NamedTuple):
    """The points and the terms that a program holds at once, and its warps of 32 threads."""

    points: int
    terms: int
    warps: int
    step: int = 1
    """A thread takes so many of a patch's terms in place of each one, where it can load them as a vector."""


# Small enough to leave a thread registers for derivatives. A warp of its own keeps a patch's rank from delaying others.
FORWARD_TILES = {"global": Tile(16, 32, 4), "dense": Tile(16, 2, 1, 4), "sparse": Tile(32, 1, 1, 4)}
BACKWARD_TILES = {"global": Tile(16, 32, 4), "dense": Tile(4, 8, 1), "sparse": Tile(8, 4, 1)}
DENSE_RANK = 5
"""The mean number of terms from which a level's patches count as dense."""
LEAST_PADDED = 1 << 18
"""Points, from which wider loads repay a padded copy of the coefficients."""
_ALIGNMENT = 16
"""Triton loads four numbers at once only if it knows that the rows start at multiples of this."""
_CHANNELS_AT_ONCE = 4
_MOST_WIDE_OUTPUTS = 4
"""Derivatives times channels, up to which a thread has registers for more terms."""


def evaluate(
    lattice: Lattice | Network,
    starts: Any,
    coefficients: Tensor,
    weights: Tensor | None,
    points: Tensor,
    orders: Orders,
) -> Tensor:
    """`reference.evaluate` for contiguous tensors, float32 but for the points, which may be float64.

    A network must be levels of one rank and one width side by side. One launch serves them all.
    """
    if isinstance(lattice, Network):
        out = coefficients.new_empty(len(points), len(orders), lattice.width)
        factors, weights = _stacked(lattice, coefficients)
        tile, groups = FORWARD_TILES["global"], -(-len(weights[0]) // _CHANNELS_AT_ONCE)
        if len(points):
            kernel = gpu_loops.forward[-(-len(points) // tile.points), groups, len(weights)]
            _launch(kernel, tile, lattice, None, factors, weights, points, orders, out, STEP=1)
        return out
    blank = coefficients.new_empty if weights is not None or lattice.is_global else coefficients.new_zeros
    out = blank(len(points), len(orders), coefficients.shape[1] if weights is None else len(weights))
    if not coefficients.numel() or not len(points):
        return out.zero_()
    groups = 1 if weights is None else -(-len(weights) // _CHANNELS_AT_ONCE)
    tile = FORWARD_TILES[_kind(lattice, starts, coefficients)]
    is_wide = tile.step > 1 and weights is not None and len(orders) * len(weights) <= _MOST_WIDE_OUTPUTS
    if lattice.is_global or is_wide:
        coefficients, weights = _aligned(coefficients, weights, points)
    step = tile.step if is_wide and not coefficients.shape[1] % _ALIGNMENT else 1
    inputs = lattice, starts, coefficients, weights, points, orders, out
    kernel = gpu_loops.forward[-(-len(points) // tile.points), groups]
    _launch(kernel, tile._replace(terms=tile.terms * step), *inputs, STEP=step)
    return out


def adjoint(
    lattice: Lattice | Network,
    starts: Any,
    coefficients: Tensor,
    weights: Tensor | None,
    points: Tensor,
    orders: Orders,
    cotangent: Tensor,
) -> tuple[Tensor, Tensor]:
    """The gradients of `sum(cotangent * evaluate(...))` with respect to the coefficients and the weights."""
    if isinstance(lattice, Network):
        gradient, tile = torch.zeros_like(coefficients), BACKWARD_TILES["global"]
        tensors = *_stacked(lattice, coefficients), points, orders, cotangent, *_stacked(lattice, gradient)
        if len(points):
            kernel = gpu_loops.backward[-(-len(points) // tile.points), 1, len(lattice.levels)]
            _launch(kernel, tile, lattice, None, *tensors)
        return gradient, gradient.new_empty(0, 0)
    terms = coefficients.shape[1]
    if lattice.is_global:
        coefficients, weights = _aligned(coefficients, weights, points)
    gradients = torch.zeros_like(coefficients), coefficients.new_zeros((0, 0) if weights is None else weights.shape)
    if not terms or not len(points):
        return gradients
    inputs = lattice, starts, coefficients, weights, points, orders, cotangent, *gradients
    tile = BACKWARD_TILES[_kind(lattice, starts, coefficients)]
    _launch(gpu_loops.backward[(-(-len(points) // tile.points),)], tile, *inputs)
    if coefficients.shape[1] == terms:
        return gradients
    return gradients[0][:, :terms].contiguous(), gradients[1][:, :terms].contiguous()


def _stacked(network: Network, parameters: Tensor) -> tuple[Tensor, Tensor]:
    """Views of all levels' coefficients, (rows, terms), and of their weights, (levels, width, terms)."""
    _, terms, _, width = network.levels[0]
    shape = len(network.levels), width, terms
    if [level[1:] for level in network.levels] != [(terms, n * width, (n + 1) * width) for n in range(shape[0])]:
        raise InrError("on a GPU, all levels of an encoding must have one rank and one number of features")
    return parameters[: -math.prod(shape)].view(-1, terms), parameters[-math.prod(shape) :].view(shape)


def _kind(lattice: Lattice, starts: Tensor, coefficients: Tensor) -> str:
    if lattice.is_global:
        return "global"
    return "dense" if coefficients.shape[1] >= DENSE_RANK * (len(starts) - 1) else "sparse"


def _aligned(coefficients: Tensor, weights: Tensor | None, points: Tensor) -> tuple[Tensor, Tensor | None]:
    """With further terms that are zero, if that makes the loads wider."""
    rows, terms = coefficients.shape
    missing = -terms % _ALIGNMENT
    is_worthwhile = missing and len(points) >= max(LEAST_PADDED, terms) and rows * (terms + missing) < 2**31
    if weights is None or not is_worthwhile:
        return coefficients, weights
    return pad(coefficients, (0, missing)), pad(weights, (0, missing))


def _launch(
    kernel: Any,
    tile: Tile,
    layout: Lattice | Network,
    starts: Tensor | None,
    coefficients: Tensor,
    weights: Tensor | None,
    points: Tensor,
    orders: Orders,
    *others: Any,
    **constants: int,
) -> None:
    text, lattice = layout.text, layout.lattices[0] if isinstance(layout, Network) else layout
    knots, places = table("knots", points.device, points.dtype, text), table("places", points.device, torch.int32, text)
    width = coefficients.shape[1] if weights is None else weights.shape[-2]
    with torch.cuda.device_of(points):
        kernel(
            *(points, knots, places, starts, coefficients, coefficients if weights is None else weights, *others),
            *(len(points), places.shape[1], coefficients.shape[1], width),
            **_constants(lattice.degree, lattice.patches, orders),
            **constants,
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
