"""Points, segments and triangles, for compiled code. Coordinates are of order one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from inr.runtime.compiling import inline
from inr.runtime.lanes import LANES, larger, load, smaller, sqrt, with_sign

TOUCHING = 1e-5
"""Surfaces nearer than this touch. It is well above the rounding in files of 32-bit coordinates."""
INTERIOR = 1e-8
"""How far inside a triangle its interior starts."""

Vector = tuple[Any, Any, Any]
"""Three numbers, or three sets of lanes."""


@inline
def row(array: np.ndarray, i: int) -> Vector:
    return array[i, 0], array[i, 1], array[i, 2]


@inline
def corners_of(triangles: np.ndarray, i: int) -> tuple[Vector, Vector, Vector]:
    triangle = triangles[i]
    return row(triangle, 0), row(triangle, 1), row(triangle, 2)


@inline
def load_vector(buffer: np.ndarray, at: int) -> Vector:
    return load(buffer, at), load(buffer, at + LANES), load(buffer, at + 2 * LANES)


@inline
def minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def along(a: Vector, b: Vector, t: Any) -> Vector:
    return a[0] + b[0] * t, a[1] + b[1] * t, a[2] + b[2] * t


@inline
def dot(a: Vector, b: Vector) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def _edge_gaps(offset: Vector, edge: Vector) -> Any:
    gap = along(offset, edge, 0 - smaller(larger(dot(offset, edge) / dot(edge, edge), 0), 1))
    return dot(gap, gap)


@inline
def triangle_gaps(leaves: np.ndarray, at: int, point: Vector) -> Any:
    """Squared distances to a leaf's triangles: to the plane where the point is over one, or else to an edge."""
    ap, normal = minus(point, load_vector(leaves, at)), load_vector(leaves, at + 9 * LANES)
    ab, ac = load_vector(leaves, at + 3 * LANES), load_vector(leaves, at + 6 * LANES)
    bp, bc = minus(ap, ab), minus(ac, ab)
    turned, height = cross(ap, normal), dot(ap, normal)
    over = smaller(smaller(dot(turned, ab), 0 - dot(turned, ac)), dot(cross(bp, normal), bc)) > 0
    to_edges = smaller(smaller(_edge_gaps(ap, ab), _edge_gaps(ap, ac)), _edge_gaps(bp, bc))
    return over * height * height + (1 - over) * to_edges


@inline
def solid_angles(leaves: np.ndarray, at: int, area_vectors: Vector, point: Vector) -> Any:
    """Of a leaf's triangles: 2 atan2(y, x), by Van Oosterom and Strackee's formula. They are positive from behind."""
    a = minus(load_vector(leaves, at), point)
    b, c = along(a, load_vector(leaves, at + 3 * LANES), 1), along(a, load_vector(leaves, at + 6 * LANES), 1)
    u, v, w = sqrt(dot(a, a)), sqrt(dot(b, b)), sqrt(dot(c, c))
    y, x = 2 * dot(a, area_vectors), u * v * w + dot(a, b) * w + dot(b, c) * u + dot(c, a) * v
    # Two halvings bring the tangent under 0.42, where four terms of the arctangent's series are enough.
    tangent = abs(y) / (abs(x) + sqrt(x * x + y * y) + 1e-30)
    tangent = tangent / (1 + sqrt(1 + tangent * tangent))
    square = tangent * tangent
    acute = 4 * tangent * (1 - square * (1 / 3 - square * (1 / 5 - square / 7)))
    return 2 * with_sign(abs(math.pi * (x < 0) - acute), y) * (abs(y) > 0)


@inline
def closest_on(corners: tuple[Vector, Vector, Vector], point: Vector) -> Vector:
    normal = cross(minus(corners[1], corners[0]), minus(corners[2], corners[0]))
    over, best, closest = True, np.inf, corners[0]
    for k in range(3):
        edge, offset = minus(corners[(k + 1) % 3], corners[k]), minus(point, corners[k])
        over &= dot(cross(edge, offset), normal) > 0
        on_edge = along(corners[k], edge, min(max(dot(offset, edge) / dot(edge, edge), 0.0), 1.0))
        gap = minus(point, on_edge)
        if dot(gap, gap) < best:
            best, closest = dot(gap, gap), on_edge
    return along(point, normal, dot(minus(corners[0], point), normal) / dot(normal, normal)) if over else closest


@inline
def trace_on_plane(corners: tuple[Vector, Vector, Vector], origin: Vector, normal: Vector) -> tuple[Vector, Vector]:
    """The start and direction of the segment in which a triangle meets a plane. It has no length if there is none."""
    start, end, count = origin, origin, 0
    for k in range(3):
        a, b = corners[k], corners[(k + 1) % 3]
        above, next_above = dot(minus(a, origin), normal), dot(minus(b, origin), normal)
        if abs(above) <= TOUCHING:
            start, end, count = end, a, count + 1
        elif abs(next_above) > TOUCHING and above * next_above < 0:
            start, end, count = end, along(a, minus(b, a), above / (above - next_above)), count + 1
    return start, minus(end if count == 2 else start, start)


@inline
def share_inside(corners: tuple[Vector, Vector, Vector], normal: Vector, start: Vector, direction: Vector) -> float:
    """How much of a segment in a triangle's plane is in its interior; at most zero if none is."""
    enter, leave = 0.0, 1.0
    for k in range(3):
        inward = cross(normal, minus(corners[(k + 1) % 3], corners[k]))
        depth = dot(minus(start, corners[k]), inward) - INTERIOR * math.sqrt(dot(inward, inward))
        rate = dot(direction, inward)
        if depth <= 0 and depth + rate <= 0:
            return 0.0
        if depth < 0:
            enter = max(enter, -depth / rate)
        elif depth + rate < 0:
            leave = min(leave, -depth / rate)
    return leave - enter
