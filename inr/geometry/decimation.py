"""Fewer triangles for the same closed surface, by half-edge collapses that keep its topology."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from inr.geometry.triangles import cross, dot, minus, row
from inr.runtime.compiling import inline, jit
from inr.runtime.lanes import stack_ints

_MOST_VALENCE = 12
_LEAST_QUALITY = 0.08
"""Of a new triangle: twice its area over the sum of its squared edges, which is at most 0.29."""
_LEAST_GAIN = 0.04
"""A pass that removes a smaller share of the faces is the last."""


def decimate(vertices: np.ndarray, faces: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The surface moves by about `allowed`, (V,), at most. The vertices that are left have not moved."""
    faces, errors = np.array(faces, np.int32, order="C"), np.zeros(len(vertices))
    while True:
        starts = np.append(0, np.cumsum(np.bincount(faces.ravel(), minlength=len(vertices))))
        corners = np.empty(faces.size, np.int32)
        _list_corners(faces.ravel(), starts.copy(), corners)
        _collapse(vertices, faces.ravel(), (starts, corners), allowed, errors, np.zeros(len(vertices), np.bool_))
        before, faces = len(faces), faces[faces[:, 0] >= 0]
        if len(faces) > (1 - _LEAST_GAIN) * before:
            break
    used = np.bincount(faces.ravel(), minlength=len(vertices)) > 0
    return vertices[used], (np.cumsum(used, dtype=np.int32) - 1)[faces]


@jit
def _list_corners(faces: np.ndarray, ends: np.ndarray, corners: np.ndarray) -> None:
    for corner in range(len(faces)):
        corners[ends[faces[corner]]] = corner
        ends[faces[corner]] += 1


@inline
def _after(faces: np.ndarray, corner: int, steps: int) -> int:
    return faces[corner - corner % 3 + (corner + steps) % 3]


@inline
def _shared_neighbours(faces: np.ndarray, corners: np.ndarray, ring: Any, count: int) -> int:
    shared = 0
    for corner in corners:
        for n in range(count):
            shared += ring[n] == _after(faces, corner, 1)
    return shared


@inline
def _shift(vertices: np.ndarray, vertex: int, onto: int, ring: Any, following: Any, count: int) -> float:
    """How far the surface moves if `vertex` goes to `onto`. It is infinite if a triangle would be thin or fold over."""
    old, new, shift = row(vertices, vertex), row(vertices, onto), 0.0
    for n in range(count):
        if ring[n] != onto and following[n] != onto:
            a, b = row(vertices, ring[n]), row(vertices, following[n])
            u, v, w = minus(a, new), minus(b, new), minus(b, a)
            normal, before = cross(u, v), cross(minus(a, old), minus(b, old))
            area, old_area = math.sqrt(dot(normal, normal)), math.sqrt(dot(before, before))
            old_edges = dot(minus(a, old), minus(a, old)) + dot(minus(b, old), minus(b, old)) + dot(w, w)
            is_thin = area < min(_LEAST_QUALITY, old_area / old_edges) * (dot(u, u) + dot(v, v) + dot(w, w))
            if is_thin or dot(normal, before) <= 0.7 * area * old_area:
                return np.inf
            shift = max(shift, abs(dot(normal, minus(old, new))) / area)
    return shift


@jit
def _collapse(
    vertices: np.ndarray, faces: np.ndarray, lists: Any, allowed: np.ndarray, errors: np.ndarray, locked: np.ndarray
) -> None:
    """One pass. A collapse locks the vertices round it, whose lists of corners it has outdated."""
    starts, corners = lists
    ring, following = stack_ints(_MOST_VALENCE), stack_ints(_MOST_VALENCE)
    for vertex in range(len(vertices)):
        own = corners[starts[vertex] : starts[vertex + 1]]
        if locked[vertex] or not 3 <= len(own) <= _MOST_VALENCE:
            continue
        for n in range(len(own)):
            ring[n], following[n] = _after(faces, own[n], 1), _after(faces, own[n], 2)
        best, least = -1, allowed[vertex] - errors[vertex]
        for n in range(len(own)):
            others = corners[starts[ring[n]] : starts[ring[n] + 1]]
            if not locked[ring[n]] and 7 <= len(own) + len(others) <= _MOST_VALENCE + 4:
                shift = _shift(vertices, vertex, ring[n], ring, following, len(own))
                if shift < least and _shared_neighbours(faces, others, ring, len(own)) == 2:  # The link condition.
                    best, least = ring[n], shift
        if best < 0:
            continue
        errors[best] = max(errors[best], errors[vertex] + least)
        for n in range(len(own)):
            locked[ring[n]] = True
            faces[own[n]] = best
            if best == ring[n] or best == following[n]:
                faces[own[n] - own[n] % 3] = -1
