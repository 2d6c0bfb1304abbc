"""Distances outside the box in which a shape's field f was fitted.

A few anchors, balls that touch the surface from within, stand in for the shape as seen from outside. With A the
distance to the nearest of them and p the point x clamped to the box,

    d(x)² = f(p)² + A(x)² - A(p)².

On the box this is f, and far away it tends to A. Flat and straight parts along the axes are exact from their corners
alone, and round ones take one ball. An error e in f(p) makes one of e f(p) / d(x).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from inr.runtime.compiling import inline, jit
from inr.runtime.lanes import LANES, fma, larger, largest, load, smaller, splat, sqrt, total
from inr.runtime.threads import in_parallel
from inr.signals.shape import CORNERS, norms, unit

if TYPE_CHECKING:
    from inr.geometry.solid import Solid

MAX_ANCHORS = 1024

_STEPS = 255  # across the box; a radius has as many across half of it
_TRIALS = 2048 * LANES
_TRIES = 4  # for one trial, which may need an anchor for x and another for p
_PATIENCE = 40  # steps without a gain
_FEW = 128  # anchors; not worth a second search
# Boxes and cylinders do best with anchors only at the ends of their straight lines. Moving a point to each corner
# of the box, or to both its faces along one axis, finds those.
_SHIFTS = [2 * CORNERS - 1, *(np.array([axis, -axis]) for axis in np.eye(3))]
_DEPTHS = np.array([0, *np.geomspace(0.008, 0.45, 15)])  # of the box's side
_BULGE = 0.008  # by how much of the true distance a ball may be too near; no later ball can undo that
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)


def choose_anchors(solid: Solid, bounds: np.ndarray, limit: int = MAX_ANCHORS, tolerance: float = 0.017) -> np.ndarray:
    """(K, 4) uint8 centres and radii in the (2, 3) `bounds`, added where the relative error is worst until it is below
    `tolerance` or there are `limit` of them."""
    search = _Search(solid, np.asarray(bounds, np.float64), tolerance)
    best = search.grow(limit, None)
    for shifts in _SHIFTS:
        if best[0] > 1.25 * tolerance or len(best[1]) > _FEW:
            other = search.grow(limit if best[0] > tolerance else len(best[1]), shifts)
            best = min(best, other, key=lambda result: (result[0], len(result[1])))
    return best[1]


class _Search:
    def __init__(self, solid: Solid, bounds: np.ndarray, tolerance: float) -> None:
        self._solid, self._bounds, self._tolerance = solid, bounds, tolerance
        x, scale = _trial_points(solid, bounds), np.ptp(bounds, axis=0).max()
        self._pairs = np.array([x, np.clip(x, *bounds)])
        # For x and for p: three coordinates, the true distance and the distance to the anchors. A column is a trial.
        self._trials = np.empty((2, 5, _TRIALS), np.float32)
        self._trials[:, :3] = ((self._pairs - bounds.mean(axis=0)) / scale).transpose(0, 2, 1)
        self._trials[:, 3] = [norms(side - solid.closest(side)[0]) / scale for side in self._pairs]

    def grow(self, limit: int, shifts: np.ndarray | None) -> tuple[float, np.ndarray]:
        """The least error on the way, or the tolerance if that is met, and the anchors that give it."""
        trials = self._trials
        trials[:, 4] = 1e3
        chosen: dict[bytes, np.ndarray] = {}
        tries, error, worst, best = np.zeros(_TRIALS, np.uint8), np.ones(_TRIALS), 0, (np.inf, 0)
        gained = count = 0
        for step in range(2 * limit):
            # Too far wants an anchor that is nearer to x; too near, one that is nearer to p.
            side = int(error[worst] < 0)
            anchors = self._best_ball(worst, side) if shifts is None else self._ends(worst, side, shifts)
            for anchor, ball in zip(anchors, _balls(anchors, self._bounds).astype(np.float32)):
                if len(chosen) < limit:
                    chosen[anchor.tobytes()] = anchor
                    gaps = norms((trials[:, :3] - ball[:3, None]).mT) - ball[3]
                    np.minimum(trials[:, 4], gaps, out=trials[:, 4])
            error = np.sqrt(np.abs(trials[1, 3] ** 2 + trials[0, 4] ** 2 - trials[1, 4] ** 2)) / trials[0, 3] - 1
            best = min(best, (max(float(np.abs(error).max()), self._tolerance), len(chosen)))
            tries[worst] += 1
            worst = int(np.abs(error * (tries < _TRIES)).argmax())
            gained = step if best[1] == len(chosen) > count else gained
            hopeless, count = step > (gained if shifts is None else best[1]) + _PATIENCE, len(chosen)
            if len(chosen) == limit or best[0] <= self._tolerance or hopeless:
                break
        return best[0], np.array(list(chosen.values())[: best[1]])

    def _ends(self, trial: int, side: int, shifts: np.ndarray) -> np.ndarray:
        probes = np.where(shifts, np.where(shifts > 0, *self._bounds[::-1]), self._pairs[side, trial])
        return _anchors_under(self._solid, self._bounds, probes, _DEPTHS[:1])

    def _best_ball(self, trial: int, side: int) -> np.ndarray:
        """(1, 4): of the balls that halve the error in a trial's distance, the best for all trials."""
        anchors = _anchors_under(self._solid, self._bounds, self._pairs[[side, 1 - side], trial], _DEPTHS)
        balls = _balls(anchors, self._bounds).astype(np.float32)
        *point, true, gap = self._trials[side, :, trial]
        useful = norms(balls[:, :3] - point) - balls[:, 3] < (gap + true) / 2
        useful[0] = True
        losses = np.empty(useful.sum())
        _losses(self._trials, balls[useful], losses)
        return anchors[useful][[losses.argmin()]]


def _balls(anchors: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """(K, 4) centres about the middle of the box, and radii, in units of its longest side."""
    sides = np.ptp(bounds, axis=0)
    return (anchors / _STEPS - [0.5, 0.5, 0.5, 0]) * np.append(sides / sides.max(), 0.5)


def _trial_points(solid: Solid, bounds: np.ndarray) -> np.ndarray:
    """Points outside the box. Most are where the surface comes close to it, as errors there are large and local."""
    rng, sides = np.random.default_rng(0), bounds[1] - bounds[0]
    directions = rng.uniform(-1, 1, (2 * _TRIALS, 3))
    directions /= np.abs(directions).max(axis=1, keepdims=True)
    on_box = bounds.mean(axis=0) + directions * sides / 2
    gaps = np.maximum(norms(on_box - solid.closest(on_box)[0]), 0.01 * sides.max())
    picks = rng.choice(len(gaps), _TRIALS, p=1 / gaps / np.sum(1 / gaps))
    reach = np.where(rng.random(_TRIALS) < 0.8, 3 * gaps[picks], 10 * sides.max())
    beyond = np.exp(rng.uniform(np.log(0.2 * gaps[picks]), np.log(reach)))
    return bounds.mean(axis=0) + directions[picks] * (sides / 2 + beyond[:, None])


def _anchors_under(solid: Solid, bounds: np.ndarray, probes: np.ndarray, depths: np.ndarray) -> np.ndarray:
    """Anchors at each depth under the surface nearest to each probe."""
    sides = bounds[1] - bounds[0]
    touching = np.repeat(solid.closest(probes)[0], len(depths), axis=0)
    depths, probes = np.tile(depths, len(probes))[:, None], np.repeat(probes, len(depths), axis=0)
    centres = touching - depths * sides.max() * unit(probes - touching)
    steps = np.clip(np.rint((centres - bounds[0]) / sides * _STEPS), 0, _STEPS)
    centres = bounds[0] + steps / _STEPS * sides
    radii = np.sum((touching - centres) * unit(probes - centres), axis=1)
    radii = np.clip(radii, 0, np.minimum(centres - bounds[0], bounds[1] - centres).min(axis=1))
    radii[depths[:, 0] == 0] = 0  # a bare point is always allowed
    return np.column_stack([steps, np.rint(radii / sides.max() * 2 * _STEPS)]).astype(np.uint8)


@inline
def _gap(x: Any, y: Any, z: Any, radius: Any) -> Any:
    return sqrt(fma(x, x, fma(y, y, z * z))) - radius


@inline
def _with_ball(trials: np.ndarray, at: int, ball: np.ndarray) -> tuple[Any, Any, Any]:
    """For 16 trials: the true distance, that to the anchors and one more ball, and that ball's shortfall."""
    x, y, z = load(trials, at), load(trials, at + _TRIALS), load(trials, at + 2 * _TRIALS)
    true, gap = load(trials, at + 3 * _TRIALS), _gap(x - ball[0], y - ball[1], z - ball[2], ball[3])
    return true, smaller(gap, load(trials, at + 4 * _TRIALS)), true - gap


@jit
def _losses(trials: np.ndarray, balls: np.ndarray, losses: np.ndarray) -> None:
    """With each ball added, the sum of the fourth powers of the relative errors in d²."""
    for i in range(len(balls)):
        loss = splat(0)
        for at in range(0, _TRIALS, LANES):
            d, from_x, excess = _with_ball(trials, at, balls[i])
            f, from_p, _ = _with_ball(trials, at + 5 * _TRIALS, balls[i])
            error = (f * f + from_x * from_x - from_p * from_p) / (d * d) - 1
            if balls[i, 3] > 0 and largest(excess - _BULGE * d) > 0:
                loss = splat(np.inf)
                break
            loss += (error * error) * (error * error)
        losses[i] = total(loss)


class Exterior:
    """Turns what the field gives at the points clamped to the box into what holds at the points themselves.

    For (N, 3) points, f is (N,), its gradient (N, 3) and its Hessian (N, 3, 3); results keep the type of f.
    """

    def __init__(self, anchors: np.ndarray, bounds: np.ndarray) -> None:
        self.bounds = np.array(bounds, np.float64)
        balls = _balls(np.pad(anchors, ((0, -len(anchors) % LANES), (0, 0)), "edge"), self.bounds)
        self._table = np.ascontiguousarray(balls.reshape(-1, LANES, 4).transpose(0, 2, 1), np.float32)
        self._balls = balls * np.ptp(self.bounds, axis=0).max() + np.append(self.bounds.mean(axis=0), 0)

    def extend(self, points: np.ndarray, derivatives: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Given [f], [f, gradient] or [f, gradient, Hessian], return as many derivatives of d."""
        table = np.hstack([each.reshape(len(points), 3**n) for n, each in enumerate(derivatives)], dtype=np.float64)
        self.extend_in_place(points, table)
        parts = zip(np.hsplit(table, [1, 4]), derivatives)
        return tuple(part.reshape(each.shape).astype(each.dtype) for part, each in parts)

    def extend_in_place(self, points: np.ndarray, table: np.ndarray) -> None:
        """`extend`, for float64 derivatives side by side: (N, 1, 4 or 13)."""
        arrays, points = (self._table, self._balls, self.bounds), np.ascontiguousarray(points, np.float64)
        in_parallel(lambda start, stop: _extend(*arrays, points[start:stop], table[start:stop]), len(points), 1 << 15)


@inline
def _nearest(table: np.ndarray, balls: np.ndarray, point: Any, centre: Any, scale: float) -> tuple[Any, float, float]:
    """Of the nearest ball: the unit vector from its centre, the distance A, and its radius over that to its centre."""
    x, y, z = (point[0] - centre[0]) * scale, (point[1] - centre[1]) * scale, (point[2] - centre[2]) * scale
    best, block = splat(np.inf), splat(0)
    for i in range(len(table)):
        at = 4 * LANES * i
        dx, dy, dz = load(table, at) - x, load(table, at + LANES) - y, load(table, at + 2 * LANES) - z
        gap = _gap(dx, dy, dz, load(table, at + 3 * LANES))
        block, best = larger((gap < best) * i, block), smaller(gap, best)
    ball = balls[int(largest(fma(block, LANES, load(_LANE_NUMBERS, 0)) * (1 - (best > -largest(0 - best)))))]
    x, y, z = point[0] - ball[0], point[1] - ball[1], point[2] - ball[2]
    length = math.sqrt(x * x + y * y + z * z)
    inverse = 1 / max(length, 1e-300)
    return (x * inverse, y * inverse, z * inverse), length - ball[3], ball[3] * inverse


@jit
def _extend(table: np.ndarray, balls: np.ndarray, bounds: np.ndarray, points: np.ndarray, rows: np.ndarray) -> None:
    """In place, by differentiating d² / 2; nothing at p varies along a clamped axis.

    Squares carry the sign of their root, so that d is continuous even where a poor f is negative.
    """
    low, high = (bounds[0, 0], bounds[0, 1], bounds[0, 2]), (bounds[1, 0], bounds[1, 1], bounds[1, 2])
    centre = (low[0] + high[0]) / 2, (low[1] + high[1]) / 2, (low[2] + high[2]) / 2
    scale = 1 / max(high[0] - low[0], high[1] - low[1], high[2] - low[2])
    for i in range(len(points)):
        x = points[i, 0], points[i, 1], points[i, 2]
        p = min(max(x[0], low[0]), high[0]), min(max(x[1], low[1]), high[1]), min(max(x[2], low[2]), high[2])
        free = x[0] == p[0], x[1] == p[1], x[2] == p[2]
        if free[0] and free[1] and free[2]:
            continue
        u, from_x, bend_x = _nearest(table, balls, x, centre, scale)
        v, from_p, bend_p = _nearest(table, balls, p, centre, scale)
        f = rows[i, 0]
        square = f * abs(f) + from_x * from_x - from_p * from_p
        d = math.sqrt(abs(square))
        rows[i, 0] = math.copysign(d, square)
        if rows.shape[1] == 1:
            continue
        of_f = rows[i, 1], rows[i, 2], rows[i, 3]
        for j in range(3):
            rows[i, 1 + j] = (from_x * u[j] + free[j] * (abs(f) * of_f[j] - from_p * v[j])) / d
        for j in range(3 if rows.shape[1] > 4 else 0):
            for k in range(3):
                at_x = (j == k) * (1 - bend_x) + bend_x * u[j] * u[k]
                at_p = (j == k) * (1 - bend_p) + bend_p * v[j] * v[k]
                of_field = math.copysign(1, f) * of_f[j] * of_f[k] + abs(f) * rows[i, 4 + 3 * j + k]
                of_d = math.copysign(1, square) * rows[i, 1 + j] * rows[i, 1 + k]
                rows[i, 4 + 3 * j + k] = (at_x + (free[j] and free[k]) * (of_field - at_p) - of_d) / d
