"""The samples that a cascade is fitted to and checked at. The solid is on the unit cube, and so are all lengths."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from inr.geometry.solid import Solid
from inr.methods.shapes import LevelOptions
from inr.models.frame import Frame
from inr.models.octree import Octree
from inr.models.spline import Spline
from inr.runtime.threads import in_parallel
from inr.splines.lattice import Lattice
from inr.splines.level import Level

Field = Callable[[np.ndarray, int], np.ndarray]

_CUBE = dataclasses.replace(Frame.unit(3, 1), is_shape=True)

_NODES = 1 << 15
"""At a time, so that their temporaries stay in the cache."""
_CREASE = 0.4
"""Of the allowed error: where the prefilter changes a node by more, a sample is drawn beside it."""
_PROBES = 3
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


def joined(*parts: Samples) -> Samples:
    return Samples(*map(np.concatenate, zip(*parts)))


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
    return joined(faces, Samples.of(middles, wide[thin] / 2, np.abs(wide[thin])))


def nodes_of(lattice: Lattice, patches: np.ndarray, count: int | None = None) -> np.ndarray:
    """(N, 3): the centre of each B-spline of each of the `patches`, in order."""
    side = lattice.sides[0]
    corners = np.column_stack(np.unravel_index(patches, lattice.patches)) * side - (lattice.degree - 1) / 2
    return (corners[:, None] + np.indices((count or side,) * 3).reshape(3, -1).T).reshape(-1, 3) / lattice.scale[0]


def wanted_blocks(
    solid: Solid,
    field: Field,
    lattice: Lattice,
    patches: np.ndarray,
    near: float,
    options: LevelOptions,
    sampler: Callable[[np.ndarray, np.ndarray], Samples] | None,
) -> tuple[tuple[np.ndarray, np.ndarray], Samples]:
    """The dense coefficients of what the `field` leaves in the `patches`, and their weights, for an error of about
    `near` at the surface. A `sampler` also turns the nodes' closest points and normals into samples."""
    knot, parts = 1 / lattice.scale[0], {}
    residuals, weights, limits = np.empty((3, len(patches), *lattice.sides), np.float32)

    def work(start: int, stop: int) -> None:
        nodes = nodes_of(lattice, patches[start:stop])
        nodes = nodes if lattice.is_global else np.clip(nodes, 0, 1)  # A level goes on as a constant beyond the box.
        closest, normals, distances = solid.locate(nodes)
        residuals[start:stop].flat = distances - field(nodes, 0)[:, 0]
        allowed = near + options.relative * np.maximum(np.abs(distances) - 0.7 * knot, 0)
        weights[start:stop].flat = options.nodes / (np.square(allowed) + (options.floor * knot) ** 2)
        limits[start:stop].flat = np.where(np.abs(distances) < near, 1, _CREASE * (near + 0.06 * np.abs(distances)))
        if sampler:
            rows = np.flatnonzero(np.abs(distances) < 2 * knot)
            rows = rows[thinned(Samples.of(closest[rows]), options.spacing * knot / 2, rows[:0])]
            parts[start] = sampler(*solid.unburied(closest[rows], normals[rows]))

    in_parallel(work, len(patches), max(1, _NODES // lattice.sides[0] ** 3))
    wanted = prefiltered(lattice, patches, residuals)
    # Where the prefilter does much, the distance has a crease, and the spline may be far off between the nodes.
    bends = np.abs(wanted - residuals, out=residuals)
    rows = np.flatnonzero(bends > limits)
    patch, node = np.divmod(rows, lattice.sides[0] ** 3)
    creases = (
        nodes_of(lattice, patches[:1])[node]
        + (nodes_of(lattice, patches, 1) - nodes_of(lattice, patches[:1], 1))[patch]
    )
    creases = labelled(solid, creases + np.random.default_rng(len(rows)).uniform(-knot / 2, knot / 2, creases.shape))
    return (wanted, weights), joined(creases, *(parts[start] for start in sorted(parts)))


def prefiltered(lattice: Lattice, patches: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The coefficients whose spline nearly has these (patches, side, side, side) `values` at `nodes_of`.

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
