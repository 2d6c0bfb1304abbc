"""A shape's distances outside its box, on a torch device: the twin of `models.exterior`, which has the formula.

Every point is worked on, as picking out those outside would make the host wait.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from inr.models.exterior import Exterior

_PAIRS_AT_ONCE = 1 << 24


class DeviceExterior:
    """Lengths are in the longest side of the box, from its low corner, so that float32 is enough."""

    def __init__(self, anchors: np.ndarray, bounds: np.ndarray, device: torch.device, dtype: torch.dtype) -> None:
        balls = Exterior(anchors, bounds)._balls[: len(anchors)] - np.append(bounds[0], 0)
        self._side = float(np.ptp(bounds, axis=0).max())
        self._balls = torch.tensor(balls / self._side, dtype=torch.float32, device=device)
        self._sides = torch.tensor(np.ptp(bounds, axis=0) / self._side, dtype=dtype, device=device)

    def extend(self, units: Tensor, derivatives: Sequence[Tensor]) -> list[Tensor]:
        """From f, (N,), and perhaps its gradient and Hessian, at (N, 3) points of the unit cube: the same for d."""
        clamped = units.clamp(0, 1)
        free = units == clamped
        outside = ~free.all(1)
        pair = [(each * self._sides).float() for each in (units, clamped)]
        (u, from_x, bend_x), (v, from_p, bend_p) = (self._from_nearest(point) for point in pair)
        f = derivatives[0] / self._side
        square = f * f.abs() + (from_x - from_p) * (from_x + from_p)
        d = square.abs().sqrt()
        results = [d.copysign(square) * self._side]
        if len(derivatives) > 1:
            of_f = derivatives[1]
            on_box = free * (f.abs()[:, None] * of_f - from_p[:, None] * v)
            results.append(gradient := (from_x[:, None] * u + on_box) / d[:, None])
        if len(derivatives) > 2:
            curved = f.abs()[:, None, None] * derivatives[2] * self._side
            on_box = _square(of_f, f.sign()) + curved - _of_ball(v, bend_p)
            total = _of_ball(u, bend_x) + free[:, None] * free[..., None] * on_box - _square(gradient, square.sign())
            results.append(total / (d * self._side)[:, None, None])
        return [new.where(outside.view(-1, *[1] * n), old) for n, (new, old) in enumerate(zip(results, derivatives))]

    def _from_nearest(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Of the nearest ball: the offset from its centre as a unit vector, the distance A, and its radius over that to
        its centre."""
        ball = self._balls[_nearest_balls(points, self._balls)]
        offset = points - ball[:, :3]
        length = offset.square().sum(1).sqrt().clamp(min=1e-30)
        return offset / length[:, None], length - ball[:, 3], ball[:, 3] / length


def _nearest_balls(points: Tensor, balls: Tensor) -> Tensor:
    """For (N, 3) points and (K, 4) centres and radii, the number of the ball whose surface is nearest: (N,)."""
    parts = points.split(max(1, _PAIRS_AT_ONCE // len(balls)))
    return torch.cat([((part[:, None] - balls[:, :3]).norm(dim=2) - balls[:, 3]).argmin(1) for part in parts])


def _square(vectors: Tensor, gains: Tensor) -> Tensor:
    return gains[:, None, None] * vectors[:, None] * vectors[..., None]


def _of_ball(direction: Tensor, bend: Tensor) -> Tensor:
    """The Hessian of A² / 2."""
    return torch.diag_embed((1 - bend)[:, None].expand(-1, 3)) + _square(direction, bend)
