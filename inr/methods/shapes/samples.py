"""The samples that a cascade is fitted to and checked at. The solid is on the unit cube, and so are all lengths."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from inr.geometry.solid import Solid
from inr.models.frame import Frame
from inr.models.octree import Octree
from inr.models.spline import Spline
from inr.runtime.threads import in_parallel
from inr.splines.lattice import Lattice
from inr.splines.level import Level

Field = Callable[[np.ndarray, int], np.ndarray]
Sampler = Callable[[np.ndarray, np.ndarray], "Samples"]
"""Takes points of the surface, and their normals."""

_CUBE = dataclasses.replace(Frame.unit(3, 1), is_shape=True)

_NODES = 1 << 15
"""At a time, so that their temporaries stay in the cache."""
_PROBES = 6
"""Steps of the ball that shrinks into a wall. One is enough between parallel faces."""
_PARALLEL = 0.25
"""1 - cos of the widest wedge that counts as a wall, 41°. A spline can follow a wider one to its tip."""


class Samples(NamedTuple):
    points: np.ndarray
    distances: np.ndarray
    """Zero on the surface."""
    widths: np.ndarray
    """Of the thin wall or gap that a point bounds or is in the middle of; otherwise zero."""

    @staticmethod
    def of(points: np.ndarray, distances: np.ndarray | float = 0.0, widths: np.ndarray | float = 0.0) -> Samples:
        columns = (np.broadcast_to(column, len(points)).astype(np.float32) for column in (distances, widths))
        return Samples(np.ascontiguousarray(points, np.float32), *columns)

    def take(self, rows: np.ndarray) -> Samples:
        return Samples(*(column.take(rows, axis=0) for column in self))

    def joined(self, *others: Samples) -> Samples:
        return Samples(*map(np.concatenate, zip(self, *others)))


def field_of(levels: list[Level], coarser: Field | None = None) -> Field:
    """Their sum, as a function of (N, 3) points and of 0 or 1: (N, 1) values, or (N, 4) with the gradient.

    The levels come after those of a `coarser` field, if that is given.
    """
    spline = Spline(levels, np.zeros(1, np.float32), [])
    if coarser is not None:
        return lambda points, n: coarser(points, n) + spline.level_sum(_CUBE, np.ascontiguousarray(points), n)[..., 0]
    if (octree := Octree.of(spline, _CUBE)) is None:
        return lambda points, highest: spline.level_sum(_CUBE, np.ascontiguousarray(points), highest)[..., 0]
    return lambda points, highest: octree.derivatives(np.ascontiguousarray(points), highest)[0].astype(np.float32)


def labelled(solid: Solid, points: np.ndarray) -> Samples:
    points = np.clip(points, 0, 1)
    return Samples.of(points, solid.signed_distance(points))


def empty_balls(solid: Solid, points: np.ndarray, normals: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Balls touch the surface at the `points`, with signed `radii` along the `normals`. Each shrinks until it holds no
    other face, by r ← (r + distance at its centre) / 2, and its centre is then on a crease of the distance."""
    radii, moving = radii.copy(), np.arange(len(radii))
    for _ in range(_PROBES):
        old = radii[moving]
        free = solid.signed_distance(points[moving] + old[:, None] * normals[moving]) / old
        radii[moving] = old * np.maximum((1 + free) / 2, 1e-3)
        moving = moving[free < 0.95]
    return radii


def across(solid: Solid, field: Field, points: np.ndarray, normals: np.ndarray, reach: float) -> np.ndarray:
    """(N,) along the normal to the far face: negative for a wall, positive for a gap, and zero if none is in `reach`.

    Exact distances are computed only where the `field` does not already show that there is none.
    """
    found = np.zeros(len(points))
    for way in (reach, -reach):
        rows = np.flatnonzero(field(points + way * normals, 0)[:, 0] / way < 0.6)
        radii = empty_balls(solid, points[rows], normals[rows], np.full(len(rows), way))
        rows, radii = (each[np.abs(radii) < reach / 2] for each in (rows, radii))
        middle, beyond = (solid.signed_distance(points[rows] + n * radii[:, None] * normals[rows]) for n in (1, 2))
        is_wall = (middle / radii > 0.9) & (np.abs(beyond / radii) < _PARALLEL)
        is_wall &= (found[rows] == 0) | (-2 * radii < found[rows])
        found[rows[is_wall]] = 2 * radii[is_wall]
    thin = np.flatnonzero(found)
    found[thin[solid.is_vague(points[thin])]] = 0
    return found


def on_surface(solid: Solid, points: np.ndarray, normals: np.ndarray, widths: np.ndarray, least: float) -> Samples:
    """With the middles of thin walls and gaps. Those of `widths`, from `across`, that are under `least` get that."""
    thin = np.flatnonzero(widths)
    wide = np.sign(widths) * np.maximum(np.abs(widths), least)
    middles = points[thin] + widths[thin, None] / 2 * normals[thin]
    # What is widened also goes on past its rim, where a rounded corner would pinch it off, but not into the other side.
    rows, rng = np.flatnonzero(wide[thin] != widths[thin]), np.random.default_rng(len(points))
    moved = middles[rows] + least * np.cross(normals[thin[rows]], rng.uniform(-1, 1, (len(rows), 3)))
    is_free = solid.signed_distance(moved) / wide[thin[rows]] > -0.05
    middles[rows[is_free]] = moved[is_free]
    faces = Samples.of(points + (widths - wide)[:, None] / 2 * normals, 0.0, np.abs(wide))
    return faces.joined(Samples.of(middles, wide[thin] / 2, np.abs(wide[thin])))


class Nodes:
    """The centres of the B-splines in the `patches` of a level. Arrays of them are (patches, side, side, side).

    `wanted` has the coefficients of what the `field` leaves. A `sampler` also makes `samples` of the near nodes.
    """

    def __init__(
        self, solid: Solid, field: Field, lattice: Lattice, patches: np.ndarray, sampler: Sampler | None = None
    ) -> None:
        side, self._knot, parts = lattice.sides[0], 1 / lattice.scale[0], {}
        self._corners = np.column_stack(np.unravel_index(patches, lattice.patches)) * side - (lattice.degree - 1) / 2
        self._offsets = np.indices(lattice.sides).reshape(3, -1).T.copy()
        self.depths, residuals = (np.empty((len(patches), *lattice.sides), np.float32) for _ in range(2))
        """The sizes of the distances."""

        def work(start: int, stop: int) -> None:
            nodes = (self._corners[start:stop, None] + self._offsets).reshape(-1, 3) * self._knot
            nodes = nodes if lattice.is_global else np.clip(nodes, 0, 1)  # The field is constant beyond the box.
            closest, normals, distances = solid.locate(nodes)
            residuals[start:stop].flat[:] = distances - field(nodes, 0)[:, 0]
            self.depths[start:stop].flat[:] = np.abs(distances)
            if sampler:
                rows = np.flatnonzero(np.abs(distances) < 2 * self._knot)
                parts[start] = sampler(closest[rows], normals[rows])

        in_parallel(work, len(patches), max(1, _NODES // side**3))
        self.samples = [parts[start] for start in sorted(parts)]
        self.wanted = prefiltered(lattice, patches, residuals)
        self.bends = np.abs(self.wanted - residuals, out=residuals)
        """What the prefilter changed. It is large at a crease, where the spline may be far off between the nodes."""

    def weights(self, gain: float, near: float, relative: float, floor: float) -> np.ndarray:
        """gain / σ², where σ² = (near + relative · distance)² + (floor · knot)²."""
        allowed = near + relative * np.maximum(self.depths - np.float32(0.7 * self._knot), 0)
        return np.asarray(gain / (np.square(allowed) + (floor * self._knot) ** 2), np.float32)

    def beside(self, is_chosen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random point in the cell about each chosen node."""
        patch, node = np.divmod(np.flatnonzero(is_chosen), len(self._offsets))
        return (self._corners[patch] + self._offsets[node] + rng.uniform(-0.5, 0.5, (len(node), 3))) * self._knot


def prefiltered(lattice: Lattice, patches: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The coefficients whose spline nearly has these (patches, side, side, side) `values` at their nodes.

    Subtracting second differences undoes the blur of the B-splines. Beyond the `patches`, values go on linearly.
    """
    places = np.unravel_index(patches, lattice.patches)
    for axis in range(3):
        lines = np.moveaxis(values, axis + 1, 0)
        bends = np.empty_like(lines)
        bends[1:-1] = lines[2:] + lines[:-2] - 2 * lines[1:-1]
        for end, inner, way in (0, 1, -1), (-1, -2, 1):
            wanted = patches + way * lattice.patches[0] ** (2 - axis)
            rows = np.searchsorted(patches[:-1], wanted)
            is_there = (patches[rows] == wanted) & (places[axis][rows] == places[axis] + way)
            bends[end] = (lines[-1 - end][rows] + lines[inner] - 2 * lines[end]) * is_there[:, None, None]
        values = np.moveaxis(lines - np.float32((lattice.degree + 1) / 20) * bends, 0, axis + 1)
    return np.ascontiguousarray(values)


def thinned(samples: Samples, voxel: float, first: np.ndarray) -> np.ndarray:
    """The rows of one sample of the surface and one of a middle in each voxel. The rows `first` go first."""
    is_wanted = (samples.distances == 0) | (samples.widths > 0)
    rows = np.concatenate([np.flatnonzero(is_wanted), first[is_wanted[first]]])
    x, y, z = (samples.points.take(rows, axis=0) * np.float32(1 / voxel)).astype(np.int64).T
    table = np.full(4 * len(rows) + 1, -1, np.int32)
    table[(x * 73856093 + y * 19349663 + z * 83492791 + (samples.distances[rows] != 0) * 39916801) % len(table)] = rows
    return np.sort(table[table >= 0])
