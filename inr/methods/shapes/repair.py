"""Topology repair, the last step of a fit to a budget: a few more coefficients that take its floaters away."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np

from inr.codec import container
from inr.codec.repaired import BYTES_EACH, HEADER_BYTES, MOST_REPAIRS, REPAIRABLE, encode_repaired, stored
from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.geometry.meshing import Query, extract_mesh
from inr.geometry.orienting import label_vertices
from inr.geometry.solid import Solid
from inr.methods.base import Target
from inr.models.frame import Frame
from inr.models.record import DEFAULT_RESOLUTION, Record
from inr.models.sparse import NUMBERS_EACH, with_coefficients
from inr.models.spline import Spline
from inr.splines.lattice import Lattice

_UNIT = Frame.unit(3, 1)
_ROUNDS, _MOST_FLOATERS = 6, 1000
"""A fit with more pieces than this is beyond repair."""
_LARGEST, _DEEPEST, _WIDEST_GAP = 24, 1.5, 4
"""In cells. A larger piece, or one that is truly there to this depth, or one further from the rest, is left alone."""
_MARGIN = 0.03


def room_left(field: Record, target: Target, budget: int) -> int:
    """How many more repairs the budget has room for. It is negative if the budget is overspent."""
    if target.bytes is not None:
        header = 0 if field.encoded and field.encoded.tag == Tag.REPAIRED else HEADER_BYTES
        return (target.bytes - len(container.encode(field)) - header) // BYTES_EACH
    return ((target.params or budget) - field.parameters) // NUMBERS_EACH


def repaired(field: Record, solid: Solid, most: int) -> Record:
    """`field` is as it will be stored. If it needs no repairs, it is returned itself."""
    encoded = field.encoded
    if encoded is None or encoded.tag not in REPAIRABLE:
        return field
    spline = field.model.as_spline()
    sizes = spline.levels[-1].lattice.sizes
    if most < 1 or math.prod(sizes) >= 1 << 32:
        return field
    resolutions = sorted({DEFAULT_RESOLUTION, field.mesh_resolution})
    true, most = solid.in_unit_cube.signed_distance, min(most, MOST_REPAIRS)
    indices, values = find_repairs(spline, true, solid.components, resolutions, most)
    if not len(values):
        return field
    payload = encode_repaired(encoded.section, sizes, indices, values)
    return field.with_model(Encoded(Tag.REPAIRED, payload, field.frame))


def find_repairs(
    spline: Spline, true: Query, pieces: int, resolutions: Iterable[int], most: int
) -> tuple[np.ndarray, np.ndarray]:
    """The (N, 3) indices and the values of at most so many coefficients to add to the last level of `spline`, so that
    its meshes have no more `pieces` than the shape whose distances are `true`. All is on the unit cube.

    If the pieces cannot all be repaired, these leave the fewest.
    """
    indices, values = np.empty((0, 3), int), np.empty(0)
    best, fewest = (indices, values), np.inf
    for _ in range(_ROUNDS):
        repaired = with_coefficients(spline, indices, values)

        def distance(points: np.ndarray, repaired: Spline = repaired) -> np.ndarray:
            return repaired.derivatives(_UNIT, points, 0)[:, 0, 0]

        floaters = [floater for cells in resolutions for floater in _floaters(distance, true, pieces, cells)]
        if len(floaters) < fewest:
            best, fewest = (indices, values), len(floaters)
        if not floaters or len(values) == most:
            break
        for points, wanted in floaters:
            for index, value in _flips(spline.levels[-1].lattice, points, distance(points), wanted):
                if len(values) < most:
                    indices, values = np.vstack([indices, index]), np.append(values, value)
    return best


def _floaters(distance: Query, true: Query, pieces: int, cells: int) -> Iterable[tuple[np.ndarray, float]]:
    """For each piece too many: nodes of the mesh's lattice, and a distance that they should reach.

    A floater is taken away, and a crevice that has closed into a cavity is filled. A chip of a thin part is joined on.
    """
    vertices, faces = extract_mesh(distance, _UNIT.bounds, cells)
    if not len(faces):
        return
    labels, vertices = label_vertices(faces), vertices * cells
    excess = labels.max() + 1 - pieces
    if not 0 < excess <= _MOST_FLOATERS:
        return
    volumes, found = np.bincount(labels[faces[:, 0]], np.linalg.det(vertices[faces])), []
    for label, own in enumerate(np.split(vertices[np.argsort(labels)], np.cumsum(np.bincount(labels))[:-1])):
        if np.ptp(own, axis=0).max() <= _LARGEST and label != np.abs(volumes).argmax():
            sign = -np.sign(volumes[label])
            nodes = np.unique(np.concatenate([np.floor(own + 1e-6), np.ceil(own - 1e-6)]), axis=0)
            if len(nodes := nodes[sign * distance(nodes / cells) > 0]):
                found.append((np.max(sign * true(nodes / cells)) * cells, label, sign, own, nodes))
    # Those that are least there in truth.
    for depth, label, sign, own, nodes in sorted(found, key=lambda piece: piece[0])[:excess]:
        if sign < 0 < depth:
            if len(bridge := _bridge(own, nodes, vertices[labels != label])):
                yield bridge / cells, -_MARGIN / cells
        elif depth < _DEEPEST:
            yield nodes / cells, -sign * _MARGIN / cells


def _bridge(own: np.ndarray, nodes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """A staircase of nodes from the nearest of `nodes`, inside the vertices `own`, past the nearest of `others`."""
    others = others[((others > own.min(axis=0) - _WIDEST_GAP) & (others < own.max(axis=0) + _WIDEST_GAP)).all(axis=1)]
    if not len(others):
        return others
    gaps = np.linalg.norm(nodes[:, None] - others, axis=2)
    first, last = np.unravel_index(gaps.argmin(), gaps.shape)
    path, ends = [np.rint(nodes[first])], [np.floor(others[last] + 1e-6), np.ceil(others[last] - 1e-6)]
    while (left := ends[0] - path[-1]).any():
        axis = np.abs(left).argmax()
        path.append(path[-1] + np.eye(3)[axis] * np.sign(left))
    return np.array(path + ends)


def _flips(
    lattice: Lattice, points: np.ndarray, values: np.ndarray, wanted: float
) -> Iterable[tuple[np.ndarray, float]]:
    """Coefficients that take the `values` at `points` to `wanted` or beyond, the furthest first."""
    firsts, splines = zip(*(lattice.weights(axis, points[:, axis]) for axis in range(3)))
    rows = np.arange(len(points))
    while values[worst := (values / wanted).argmin()] / wanted < 0.5:
        index = np.array([first[worst] + own[worst].argmax() for first, own in zip(firsts, splines)])
        heights = np.ones(len(points))
        for place, first, own in zip(index, firsts, splines):
            heights *= np.pad(own, ((0, 0), (1, 1)))[rows, np.clip(place - first + 1, 0, lattice.degree + 2)]
        value = float(stored((wanted - values[worst]) / heights[worst]))
        values = values + value * heights
        yield index, value
