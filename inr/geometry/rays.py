"""Where rays first cross the zero set of a distance function, by sphere tracing."""

from __future__ import annotations

import numpy as np

from inr.geometry.meshing import Query
from inr.runtime.compiling import jit
from inr.runtime.threads import in_parallel

_SAFE = 0.87
"""Of the distance: a step. A fitted field may overstate it by 15%."""
_RAYS = 8192
"""These take their steps together, so that each step is one query."""
_DEPTH, _LAST_DEPTH, _LAST_VALUE, _END = range(4)


def first_hits(
    distance: Query, bounds: np.ndarray, origins: np.ndarray, directions: np.ndarray, least: float
) -> np.ndarray:
    """(N,) how far each ray goes until the sign changes in the (2, 3) `bounds`; infinite if it does not.

    `directions` have unit length. Each step is longer by `least`, so a thinner wall may be missed.
    """
    hits = np.full(len(origins), np.inf)

    def work(start: int, stop: int) -> None:
        rays = np.hstack([origins[start:stop], directions[start:stop]])
        with np.errstate(divide="ignore", invalid="ignore"):
            low, high = ((corner - rays[:, :3]) / rays[:, 3:] for corner in bounds)
        enter, leave = np.fmin(low, high).T, np.fmax(low, high).T
        state = np.zeros((len(rays), 4))
        state[:, _DEPTH] = np.maximum(np.maximum(enter[0], enter[1]), np.maximum(enter[2], 0))
        state[:, _END] = np.minimum(np.minimum(leave[0], leave[1]), leave[2])
        live = np.flatnonzero(state[:, _DEPTH] < state[:, _END])
        points = np.clip(rays[live, :3] + state[live, :1] * rays[live, 3:], *bounds)
        while len(live):
            values = np.ascontiguousarray(distance(points), np.float64)
            count = _advance(values, rays, least, state, live, points, hits[start:stop])
            live, points = live[:count], points[:count]

    in_parallel(work, len(origins), _RAYS)
    return hits


@jit
def _advance(
    values: np.ndarray,
    rays: np.ndarray,
    least: float,
    state: np.ndarray,
    live: np.ndarray,
    points: np.ndarray,
    hits: np.ndarray,
) -> int:
    """One step of the `live` rays. Those that go on move to the front, with their next `points`, and are counted."""
    count = 0
    for n in range(len(live)):
        ray, value = live[n], values[n]
        depth, before = state[ray, _DEPTH], state[ray, _LAST_VALUE]
        if value * before < 0 or value == 0:
            hits[ray] = depth - (depth - state[ray, _LAST_DEPTH]) * (value / (value - before) if value else 0.0)
            continue
        state[ray, _LAST_DEPTH], state[ray, _LAST_VALUE] = depth, value
        state[ray, _DEPTH] = depth = depth + _SAFE * abs(value) + least
        for axis in range(3):
            points[count, axis] = rays[ray, axis] + depth * rays[ray, 3 + axis]
        live[count] = ray
        count += depth < state[ray, _END]
    return count
