"""Distances outside the box in which a shape's field f was fitted.

With p the point x clamped to the box, and A the distance to the nearest of a few anchors on the surface,

    d(x)² = f(p)² + A(x)² - A(p)².

On the box this is f, and far away it tends to A. It is exact for any anchor level with the true nearest point, so flat
and straight parts need hardly any anchors. An error e in f(p) makes one of e f(p) / d(x).
"""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np

from inr.kernels.compiling import inline, jit
from inr.kernels.lanes import LANES, fma, larger, largest, load, splat
from inr.kernels.threads import in_parallel

MAX_ANCHORS = 320
_STEPS = 255
_TRIALS = 40_000
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


class _Solid(Protocol):
    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...


def choose_anchors(solid: _Solid, bounds: np.ndarray, limit: int = MAX_ANCHORS, tolerance: float = 0.01) -> np.ndarray:
    """(K, 3) uint8 positions in the (2, 3) `bounds`, added where the relative error is worst until it is below
    `tolerance` or there are `limit` of them. Any leading part of the list is a good shorter one."""
    bounds = np.asarray(bounds, np.float64)
    sides, rng = bounds[1] - bounds[0], np.random.default_rng(0)
    directions = rng.normal(size=(_TRIALS, 3))
    beyond = sides.max() * np.exp(rng.uniform(np.log(0.02), np.log(10), (_TRIALS, 1)))
    offsets = directions / np.abs(directions).max(axis=1, keepdims=True) * (sides / 2 + beyond)
    points = np.concatenate([bounds.mean(axis=0) + offsets, np.clip(bounds.mean(axis=0) + offsets, *bounds)])
    closest = solid.closest(points)[0]
    candidates = np.clip(np.rint((closest - bounds[0]) / sides * _STEPS), 0, _STEPS).astype(np.uint8)

    # Rows of x, then rows of p; in units of the box.
    true, on_box = (np.sum((points - closest) ** 2, axis=1) / sides.max() ** 2).reshape(2, -1)
    local = np.ascontiguousarray((points - bounds[0]).T / sides.max())
    to_anchors, open_ = np.full((2, _TRIALS), np.inf), np.ones((2, _TRIALS), bool)
    chosen: dict[bytes, np.ndarray] = {}
    pick, error = 0, np.zeros(_TRIALS)
    while len(chosen) < limit:
        open_.flat[pick] = False
        if candidates[pick].tobytes() not in chosen:
            chosen[candidates[pick].tobytes()] = candidates[pick]
            offset = local - (candidates[pick] * sides / sides.max() / _STEPS)[:, None]
            np.minimum(to_anchors, np.einsum("ij,ij->j", offset, offset).reshape(2, -1), out=to_anchors)
            error = np.sqrt((on_box + to_anchors[0] - to_anchors[1]) / true) - 1
        # Too far wants an anchor nearer to x; too near wants one nearer to p.
        need = np.array([error, -error]) * open_
        pick = int(need.argmax())
        if not need.flat[pick] > tolerance:
            break
    return np.array(list(chosen.values()))


class Exterior:
    """Turns what the field gives at `clamp(points)` into what holds at `points`. Inside the box nothing changes.

    For (N, 3) points, f is (N,), its gradient (N, 3) and its Hessian (N, 3, 3); results keep the type of f.
    """

    def __init__(self, anchors: np.ndarray, bounds: np.ndarray) -> None:
        self.bounds = np.array(bounds, np.float64)
        sides = self.bounds[1] - self.bounds[0]
        anchors = np.pad(np.asarray(anchors).reshape(-1, 3), ((0, -len(anchors) % LANES), (0, 0)), "edge")
        self._anchors = self.bounds[0] + anchors / _STEPS * sides
        # The nearest anchor to x has the greatest a·x - |a|² / 2.
        local = (anchors / _STEPS - 0.5) * sides / sides.max()
        table = np.column_stack([local, -0.5 * np.sum(local**2, axis=1)]).astype(np.float32)
        self._table = np.ascontiguousarray(table.reshape(-1, LANES, 4).transpose(0, 2, 1))

    def clamp(self, points: np.ndarray) -> np.ndarray:
        return np.clip(points, *self.bounds)

    def value(self, points: np.ndarray, value: np.ndarray) -> np.ndarray:
        return self._extend(points, value, np.empty((0, 3), value.dtype))[0]

    def gradient(self, points: np.ndarray, value: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        return self.value_and_gradient(points, value, gradient)[1]

    def value_and_gradient(
        self, points: np.ndarray, value: np.ndarray, gradient: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """d ∇d = x - a + M (f ∇f - p + b), with a and b the anchors nearest x and p, and M the axes not clamped."""
        return self._extend(points, value, np.array(gradient, value.dtype, order="C"))

    def hessian(self, points: np.ndarray, value: np.ndarray, gradient: np.ndarray, hessian: np.ndarray) -> np.ndarray:
        """d ∇²d = I - M + M (∇f ∇fᵀ + f ∇²f) M - ∇d ∇dᵀ."""
        free = self.clamp(points) == points
        out = ~free.all(axis=1)
        free, f, slope = free[out], value[out], gradient[out]
        d, direction = self.value_and_gradient(points[out], f, slope)
        of_field = np.sign(f)[:, None, None] * _outer(slope) + np.abs(f)[:, None, None] * hessian[out]
        of_square = np.eye(3) * ~free[:, None] + _outer(free) * of_field
        result = hessian.copy()
        result[out] = (of_square - np.sign(d)[:, None, None] * _outer(direction)) / np.abs(d)[:, None, None]
        return result

    def _extend(self, points: np.ndarray, value: np.ndarray, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, value = np.ascontiguousarray(points, np.float64), np.array(value, order="C")
        if points.shape != (len(value), 3) or value.ndim != 1 or gradient.shape not in ((0, 3), points.shape):
            raise ValueError(f"points {points.shape}, values {value.shape} and gradients {gradient.shape} do not match")

        def work(start: int, stop: int) -> None:
            rows = slice(start, stop)
            _extend(self._table, self._anchors, self.bounds, points[rows], value[rows], gradient[rows])

        in_parallel(work, len(points), 1 << 15)
        return value, gradient


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[:, :, None] * vectors[:, None, :]


@inline
def _nearest_anchor(table: np.ndarray, x: float, y: float, z: float) -> int:
    best, block = splat(-np.inf), splat(0)
    for i in range(len(table)):
        at = 4 * LANES * i
        score = fma(load(table, at + 2 * LANES), z, load(table, at + 3 * LANES))
        score = fma(load(table, at), x, fma(load(table, at + LANES), y, score))
        block, best = larger((score > best) * i, block), larger(score, best)
    return int(largest(fma(block, LANES, load(_LANE_NUMBERS, 0)) * (1 - (best < largest(best)))))


@jit
def _extend(
    table: np.ndarray, anchors: np.ndarray, bounds: np.ndarray, points: np.ndarray, value: np.ndarray, slope: np.ndarray
) -> None:
    """In place. Squares carry the sign of their root, so that d is continuous even where a poor fit makes f negative."""
    low, high = (bounds[0, 0], bounds[0, 1], bounds[0, 2]), (bounds[1, 0], bounds[1, 1], bounds[1, 2])
    cx, cy, cz = (low[0] + high[0]) / 2, (low[1] + high[1]) / 2, (low[2] + high[2]) / 2
    scale = 1 / max(high[0] - low[0], high[1] - low[1], high[2] - low[2])
    for i in range(len(points)):
        x = points[i, 0], points[i, 1], points[i, 2]
        p = min(max(x[0], low[0]), high[0]), min(max(x[1], low[1]), high[1]), min(max(x[2], low[2]), high[2])
        if x[0] == p[0] and x[1] == p[1] and x[2] == p[2]:
            continue
        a = _nearest_anchor(table, (x[0] - cx) * scale, (x[1] - cy) * scale, (x[2] - cz) * scale)
        b = _nearest_anchor(table, (p[0] - cx) * scale, (p[1] - cy) * scale, (p[2] - cz) * scale)
        f = np.float64(value[i])
        square = f * abs(f)
        for k in range(3):
            square += (x[k] - anchors[a, k]) ** 2 - (p[k] - anchors[b, k]) ** 2
        d = math.sqrt(abs(square))
        value[i] = math.copysign(d, square)
        if len(slope):
            for k in range(3):
                through_p = abs(f) * slope[i, k] - (p[k] - anchors[b, k])
                slope[i, k] = (x[k] - anchors[a, k] + (x[k] == p[k]) * through_p) / d
