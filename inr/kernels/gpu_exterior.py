"""A shape's distances outside its box, in one Triton kernel. `field.exterior_torch` is its reference."""

# ruff: noqa: ANN001, ANN201, ANN202, RUF005
# mypy: disable-error-code="no-untyped-def, assignment, misc, var-annotated"
# Triton reads annotations as types of its own, and builds tuples by adding them.

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

_POINTS = 128


def extend(units: Tensor, balls: Tensor, sides: Tensor, side: float, derivatives: Sequence[Tensor]) -> list[Tensor]:
    """`DeviceExterior.extend`, in place where the `derivatives` are contiguous."""
    results = [each.contiguous() for each in derivatives]
    if len(units):
        inputs = units.contiguous(), balls, sides, side, tuple(results), len(units), len(balls)
        with torch.cuda.device_of(units):
            kernel[(-(-len(units) // _POINTS),)](*inputs, POINTS=_POINTS, enable_fp_fusion=True)
    return results


@triton.jit
def _from_nearest(point, balls, most):
    """Of the nearest ball: the unit vector from its centre, the distance A, and its radius over that to its centre."""
    best, nearest = tl.full(point[0].shape, float("inf"), tl.float32), tl.zeros(point[0].shape, tl.int32)
    for k in range(most):
        gap = _from_centre(point, balls + 4 * k)[1] - tl.load(balls + 4 * k + 3)
        nearest, best = tl.where(gap < best, k, nearest), tl.minimum(gap, best)
    offset, length = _from_centre(point, balls + 4 * nearest)
    length, radius = tl.maximum(length, 1e-30), tl.load(balls + 4 * nearest + 3)
    return (offset[0] / length, offset[1] / length, offset[2] / length), length - radius, radius / length


@triton.jit
def _from_centre(point, ball):
    x, y, z = point[0] - tl.load(ball), point[1] - tl.load(ball + 1), point[2] - tl.load(ball + 2)
    return (x, y, z), tl.sqrt(x * x + y * y + z * z)


@triton.jit
def _signed(value, like):
    return tl.where(like < 0, -value, value)


@triton.jit(do_not_specialize=["count", "most"])
def kernel(units, balls, sides, side, derivatives, count, most, POINTS: tl.constexpr):
    """A program whose points are all inside the box only reads them. Lengths are in the longest side, `side`."""
    n = tl.program_id(0).to(tl.int64) * POINTS + tl.arange(0, POINTS)
    x, p, free = (), (), ()
    for d in tl.static_range(3):
        unit = tl.load(units + 3 * n + d, n < count, 0.0)
        clamped = tl.minimum(tl.maximum(unit, 0.0), 1.0)
        x = x + ((unit * tl.load(sides + d)).to(tl.float32),)
        p = p + ((clamped * tl.load(sides + d)).to(tl.float32),)
        free = free + (unit == clamped,)
    outside = ~(free[0] & free[1] & free[2])
    if tl.max(outside.to(tl.int32)):
        u, from_x, bend_x = _from_nearest(x, balls, most)
        v, from_p, bend_p = _from_nearest(p, balls, most)
        f = tl.load(derivatives[0] + n, outside, 1.0) / side
        square = f * tl.abs(f) + (from_x - from_p) * (from_x + from_p)
        distance = tl.sqrt(tl.abs(square))
        tl.store(derivatives[0] + n, _signed(distance, square) * side, outside)
        of_f, of_d = (), ()
        for j in tl.static_range(3 if len(derivatives) > 1 else 0):
            of_f = of_f + (tl.load(derivatives[1] + 3 * n + j, outside, 0.0),)
            on_box = tl.where(free[j], tl.abs(f) * of_f[j] - from_p * v[j], 0.0)
            of_d = of_d + ((from_x * u[j] + on_box) / distance,)
            tl.store(derivatives[1] + 3 * n + j, of_d[j], outside)
        for j in tl.static_range(3 if len(derivatives) > 2 else 0):
            for k in tl.static_range(3):
                entry = derivatives[2] + 9 * n + 3 * j + k
                at_x = (1 - bend_x) * (1 if j == k else 0) + bend_x * u[j] * u[k]
                at_p = (1 - bend_p) * (1 if j == k else 0) + bend_p * v[j] * v[k]
                of_field = _signed(of_f[j] * of_f[k], f) + tl.abs(f) * tl.load(entry, outside, 0.0) * side
                total = at_x + tl.where(free[j] & free[k], of_field - at_p, 0.0) - _signed(of_d[j] * of_d[k], square)
                tl.store(entry, total / (distance * side), outside)
