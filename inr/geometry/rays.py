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
_DEPTH, _LAST_DEPTH, _LAST_VALUE, _END = range(6, 10)
"""The columns of a ray after its origin and its direction."""


def first_hits(
    distance: Query, bounds: np.ndarray, origins: np.ndarray, directions: np.ndarray, least: float
) -> np.ndarray:
    """(N,) how far each ray goes until the sign changes in the (2, 3) `bounds`; infinite if it does not.

    `directions` have unit length. Each step is longer by `least`, so a thinner wall may be missed.
    """
    hits = np.full(len(origins), np.inf)

    def work(start: int, stop: int) -> None:
        own = origins[start:stop], directions[start:stop]
        rays = np.hstack([*own, np.zeros((stop - start, 4))])
        with np.errstate(divide="ignore", invalid="ignore"):
            low, high = np.divide(bounds[..., None] - own[0].T, own[1].T, order="C")
        rays[:, _DEPTH], rays[:, _END] = np.fmin(low, high).max(axis=0, initial=0), np.fmax(low, high).min(axis=0)
        live = np.flatnonzero(rays[:, _DEPTH] < rays[:, _END])
        points = np.clip(rays[live, :3] + rays[live, _DEPTH, None] * rays[live, 3:6], *bounds)
        while len(live):
            values = np.ascontiguousarray(distance(points), np.float64)
            count = _advance(values, rays, least, live, points, hits[start:stop])
            live, points = live[:count], points[:count]

    in_parallel(work, len(origins), _RAYS)
    return hits


@jit
def _advance(
    values: np.ndarray, rays: np.ndarray, least: float, live: np.ndarray, points: np.ndarray, hits: np.ndarray
) -> int:
    """One step of the `live` rays. Those that go on move to the front, with their next `points`, and are counted."""
    count = 0
    for n in range(len(live)):
        ray, value = live[n], values[n]
        depth, before = rays[ray, _DEPTH], rays[ray, _LAST_VALUE]
        if value * before < 0 or value == 0:
            hits[ray] = depth - (depth - rays[ray, _LAST_DEPTH]) * (value / (value - before) if value else 0.0)
            continue
        rays[ray, _LAST_DEPTH], rays[ray, _LAST_VALUE] = depth, value
        rays[ray, _DEPTH] = depth = depth + _SAFE * abs(value) + least
        for axis in range(3):
            points[count, axis] = rays[ray, axis] + depth * rays[ray, 3 + axis]
        live[count] = ray
        count += depth < rays[ray, _END]
    return count
