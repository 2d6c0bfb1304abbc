"""A bounding-box tree over triangles, 16 children to a node, so that one vector operation tests a whole node.

The tree is complete and implicit: node n has the children 16 n + 1 ... 16 n + 16, and the nodes of the last level are
the triangles. Searching is in float32, so coordinates should be of order one; what is found is worked out in float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from inr.formats.shape import area_vectors, unit
from inr.kernels.compiling import inline, jit
from inr.kernels.lanes import LANES, larger, largest, load, smaller, splat, stack_floats, stack_ints, store
from inr.kernels.threads import in_parallel

TOUCHING = 1e-5
"""Surfaces nearer than this touch. It is well above the rounding in files of 32-bit coordinates."""

_PADDING = 1e-6  # round every box, for float32
_NOWHERE = 1e15  # where the boxes of missing children are
_STACK = 8 * LANES
_NODE, _LEAF = 6 * LANES, 12 * LANES
_INTERIOR = 1e-8  # how far inside a triangle a cut must pass
_LANE_NUMBERS = np.arange(LANES, dtype=np.float32)

Vector = tuple[Any, Any, Any]
"""Three numbers, or three sets of lanes."""


class TriangleTree:
    """Queries on (F, 3, 3) float64 triangles, which it keeps in its own order in `triangles`."""

    def __init__(self, triangles: np.ndarray) -> None:
        order = np.arange(len(triangles))
        _order_by_halving((triangles[:, 0] + triangles[:, 1] + triangles[:, 2]).astype(np.float32), order)
        self.triangles = triangles = np.ascontiguousarray(triangles[order])
        a, b, c = triangles.transpose(1, 0, 2)
        self.normals = unit(area_vectors(triangles))
        self._leaves = _in_lanes(np.hstack([a, b - a, c - a, self.normals], dtype=np.float32), "edge")

        boxes = np.hstack([np.minimum(np.minimum(a, b), c) - _PADDING, np.maximum(np.maximum(a, b), c) + _PADDING])
        levels: list[np.ndarray] = []
        while not levels or len(boxes) > 1:
            padded = _in_lanes(boxes.astype(np.float32), "edge")
            levels.insert(0, _in_lanes(boxes.astype(np.float32), "constant", constant_values=_NOWHERE))
            boxes = np.hstack([padded[:, :3].min(axis=2), padded[:, 3:].max(axis=2)])
        starts = [(LANES**depth - 1) // (LANES - 1) for depth in range(len(levels) + 1)]
        self._nodes = np.zeros((starts[-2] + len(levels[-1]), 6, LANES), np.float32)
        for start, level in zip(starts, levels):
            self._nodes[start : start + len(level)] = level
        self._first_triangle = starts[-1]

    def nearest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For (N, 3) points, the (N, 3) closest points and the (N,) indices of their triangles."""
        closest, index = np.empty((len(points), 3)), np.empty(len(points), np.int64)
        self._run(_nearest, (points, closest, index), self._leaves)
        return closest, index

    def crossings(self, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many triangles each ray meets from behind, and from the front. `directions` is (N, 3) or (3,)."""
        counts = np.zeros((len(origins), 2), np.int32)
        self._run(_crossings, (origins, np.array(np.broadcast_to(directions, origins.shape), order="C"), counts))
        return counts[:, 0], counts[:, 1]

    def cuts(self, pieces: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """For (N, 3, 3) triangles, the corners' (N, 3) signed distances from a line along which one of the tree's
        triangles crosses or touches their interior. Zeros where none does."""
        sides = np.zeros((len(pieces), 3))
        self._run(_cuts, (pieces, normals, sides))
        return sides

    def join(self, points: np.ndarray, owners: np.ndarray, labels: np.ndarray, reach: float) -> int:
        """How many labels are left when each point's owner is merged with the labels of the triangles within `reach`."""
        parents = np.arange(labels.max() + 1)
        _join(self._nodes, self._first_triangle, self.triangles, labels, reach, points, owners, parents)
        present = np.unique(labels)
        return int(np.count_nonzero(parents[present] == present))

    def _run(self, kernel: Callable[..., None], rows: tuple[np.ndarray, ...], *extra: np.ndarray) -> None:
        rows = tuple(np.ascontiguousarray(array) for array in rows)
        fixed = (self._nodes, self._first_triangle, self.triangles, *extra)
        in_parallel(lambda start, stop: kernel(*fixed, *(array[start:stop] for array in rows)), len(rows[0]), 4096)


def _in_lanes(rows: np.ndarray, mode: Any, **options: float) -> np.ndarray:
    """(N, K) -> (ceil(N / 16), K, 16)."""
    padded = np.pad(rows, ((0, -len(rows) % LANES), (0, 0)), mode, **options)  # type: ignore[call-overload]
    return np.ascontiguousarray(padded.reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1))


@inline
def _row(array: np.ndarray, i: int) -> Vector:
    return array[i, 0], array[i, 1], array[i, 2]


@inline
def _corners(triangles: np.ndarray, i: int) -> tuple[Vector, Vector, Vector]:
    triangle = triangles[i]
    return _row(triangle, 0), _row(triangle, 1), _row(triangle, 2)


@inline
def _lanes(buffer: np.ndarray, at: int) -> Vector:
    return load(buffer, at), load(buffer, at + LANES), load(buffer, at + 2 * LANES)


@inline
def _minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def _along(a: Vector, b: Vector, t: Any) -> Vector:
    return a[0] + b[0] * t, a[1] + b[1] * t, a[2] + b[2] * t


@inline
def _dot(a: Vector, b: Vector) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def _cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@jit
def _order_by_halving(centres: np.ndarray, order: np.ndarray) -> None:
    """Permute both so that every aligned run of 2^k >= 32 has its halves apart along its longest axis."""
    size = LANES
    while size < len(order):
        size *= 2
    while size > LANES:
        for start in range(0, len(order) - size // 2, size):
            stop = min(start + size, len(order))
            axis, longest = 0, -1.0
            for k in range(3):
                low = high = centres[start, k]
                for i in range(start, stop):
                    low, high = min(low, centres[i, k]), max(high, centres[i, k])
                if high - low > longest:
                    axis, longest = k, high - low
            _select(centres, order, axis, start, stop - 1, start + size // 2)
        size //= 2


@inline
def _select(centres: np.ndarray, order: np.ndarray, axis: int, left: int, right: int, middle: int) -> None:
    """Quickselect. The pivot is scattered, as files hold their faces in regular patterns."""
    while left < right:
        pivot = centres[left + (left * 7919 + right * 104729) // 13 % (right - left + 1), axis]
        i, j = left, right
        while i <= j:
            while centres[i, axis] < pivot:
                i += 1
            while centres[j, axis] > pivot:
                j -= 1
            if i <= j:
                order[i], order[j] = order[j], order[i]
                for k in range(3):
                    centres[i, k], centres[j, k] = centres[j, k], centres[i, k]
                i, j = i + 1, j - 1
        if j < middle:
            left = i
        if middle < i:
            right = j


@inline
def _box_gaps(nodes: np.ndarray, node: int, low: Vector, high: Vector) -> Any:
    """Squared distances from the box `low ... high` to a node's children."""
    below, above = _minus(_lanes(nodes, node * _NODE), high), _minus(low, _lanes(nodes, node * _NODE + 3 * LANES))
    x, y, z = larger(below[0], above[0]), larger(below[1], above[1]), larger(below[2], above[2])
    gap = larger(x, 0), larger(y, 0), larger(z, 0)
    return _dot(gap, gap)


@inline
def _push(stack: Any, top: int, node: int, wanted: Any) -> int:
    """Stack the children whose lane in `wanted` is one, without a branch."""
    flags = stack_floats(LANES)
    store(flags, 0, wanted)
    for lane in range(LANES):
        stack[top] = LANES * node + 1 + lane
        top += flags[lane] > 0
    return top


@inline
def _least(values: Any) -> tuple[float, int]:
    least = -largest(0 - values)
    return least, int(largest(load(_LANE_NUMBERS, 0) * (1 - (values > least))))


@inline
def _edge_gaps(offset: Vector, edge: Vector) -> Any:
    gap = _along(offset, edge, 0 - smaller(larger(_dot(offset, edge) / _dot(edge, edge), 0), 1))
    return _dot(gap, gap)


@inline
def _triangle_gaps(leaves: np.ndarray, at: int, point: Vector) -> Any:
    """Squared distances to a leaf's triangles: to the plane where the point is over one, or else to an edge."""
    ap, normal = _minus(point, _lanes(leaves, at)), _lanes(leaves, at + 9 * LANES)
    ab, ac = _lanes(leaves, at + 3 * LANES), _lanes(leaves, at + 6 * LANES)
    bp, bc = _minus(ap, ab), _minus(ac, ab)
    turned, height = _cross(ap, normal), _dot(ap, normal)
    over = smaller(smaller(_dot(turned, ab), 0 - _dot(turned, ac)), _dot(_cross(bp, normal), bc)) > 0
    to_edges = smaller(smaller(_edge_gaps(ap, ab), _edge_gaps(ap, ac)), _edge_gaps(bp, bc))
    return over * height * height + (1 - over) * to_edges


@inline
def _closest_on(corners: tuple[Vector, Vector, Vector], point: Vector) -> Vector:
    normal = _cross(_minus(corners[1], corners[0]), _minus(corners[2], corners[0]))
    over, best, closest = True, np.inf, corners[0]
    for k in range(3):
        edge, offset = _minus(corners[(k + 1) % 3], corners[k]), _minus(point, corners[k])
        over &= _dot(_cross(edge, offset), normal) > 0
        on_edge = _along(corners[k], edge, min(max(_dot(offset, edge) / _dot(edge, edge), 0.0), 1.0))
        gap = _minus(point, on_edge)
        if _dot(gap, gap) < best:
            best, closest = _dot(gap, gap), on_edge
    return _along(point, normal, _dot(_minus(corners[0], point), normal) / _dot(normal, normal)) if over else closest


@jit
def _nearest(
    nodes: np.ndarray,
    first: int,
    triangles: np.ndarray,
    leaves: np.ndarray,
    points: np.ndarray,
    closest: np.ndarray,
    index: np.ndarray,
) -> None:
    stack, gaps, child_gaps = stack_ints(_STACK), stack_floats(_STACK), stack_floats(LANES)
    first_leaf = (first - 1) // LANES
    for i in range(len(points)):
        point = splat(points[i, 0]), splat(points[i, 1]), splat(points[i, 2])
        best, found = np.float32(1e29), 0  # nearer than any missing child
        stack[0], gaps[0], top = 0, 0, 1
        while top:
            top -= 1
            node = stack[top]
            if not gaps[top] < best:
                continue
            if node >= first_leaf:
                least, lane = _least(_triangle_gaps(leaves, (node - first_leaf) * _LEAF, point))
                if least < best:
                    best, found = least, min((node - first_leaf) * LANES + lane, len(triangles) - 1)
                continue
            children = _box_gaps(nodes, node, point, point)
            least, nearest = _least(children)
            if least < best:
                store(child_gaps, 0, children)
                for lane in range(LANES):
                    stack[top], gaps[top] = LANES * node + 1 + lane, child_gaps[lane]
                    top += (child_gaps[lane] < best) & (lane != nearest)
                stack[top], gaps[top] = LANES * node + 1 + nearest, least
                top += 1
        closest[i, 0], closest[i, 1], closest[i, 2] = _closest_on(_corners(triangles, found), _row(points, i))
        index[i] = found


@inline
def _boxes_hit(nodes: np.ndarray, node: int, origin: Vector, inverse: Vector) -> Any:
    low, high = _minus(_lanes(nodes, node * _NODE), origin), _minus(_lanes(nodes, node * _NODE + 3 * LANES), origin)
    enter, leave = splat(0), splat(1e6)
    for k in range(3):
        enter = larger(smaller(low[k] * inverse[k], high[k] * inverse[k]), enter)
        leave = smaller(larger(low[k] * inverse[k], high[k] * inverse[k]), leave)
    return (enter < leave) * (load(nodes, node * _NODE) < 1e6)


@jit
def _crossings(
    nodes: np.ndarray, first: int, triangles: np.ndarray, origins: np.ndarray, rays: np.ndarray, counts: np.ndarray
) -> None:
    stack = stack_ints(_STACK)
    for i in range(len(origins)):
        origin, ray = _row(origins, i), _row(rays, i)
        inverse = 1 / ray[0], 1 / ray[1], 1 / ray[2]
        stack[0], top = 0, 1
        while top:
            top -= 1
            node = stack[top]
            if node < first:
                hit = _boxes_hit(nodes, node, origin, inverse)
                top = _push(stack, top, node, hit) if largest(hit) > 0 else top
                continue
            a, b, c = _corners(triangles, node - first)
            a, b, c = _minus(a, origin), _minus(b, origin), _minus(c, origin)
            # Two triangles get exactly opposite values for their common edge, so no ray slips between them.
            side = _dot(_cross(a, b), ray) > 0
            if side == (_dot(_cross(b, c), ray) > 0) == (_dot(_cross(c, a), ray) > 0):
                normal = _cross(_minus(b, a), _minus(c, a))
                if _dot(a, normal) * _dot(ray, normal) > 0:
                    counts[i, 0 if side else 1] += 1


@inline
def _next_in_box(nodes: np.ndarray, first: int, low: Vector, high: Vector, stack: Any, top: int) -> tuple[int, int]:
    """Go on with a search: the next triangle whose box meets `low ... high`, or -1, and the stack's new height."""
    while top:
        top -= 1
        if stack[top] >= first:
            return stack[top] - first, top
        top = _push(stack, top, stack[top], _box_gaps(nodes, stack[top], low, high) < TOUCHING**2)
    return -1, 0


@inline
def _trace_on_plane(corners: tuple[Vector, Vector, Vector], origin: Vector, normal: Vector) -> tuple[Vector, Vector]:
    """The start and direction of the segment in which a triangle meets a plane. It has no length if there is none."""
    start, end, count = origin, origin, 0
    for k in range(3):
        a, b = corners[k], corners[(k + 1) % 3]
        above, next_above = _dot(_minus(a, origin), normal), _dot(_minus(b, origin), normal)
        if abs(above) <= TOUCHING:
            start, end, count = end, a, count + 1
        elif abs(next_above) > TOUCHING and above * next_above < 0:
            start, end, count = end, _along(a, _minus(b, a), above / (above - next_above)), count + 1
    return start, _minus(end if count == 2 else start, start)


@inline
def _share_inside(corners: tuple[Vector, Vector, Vector], normal: Vector, start: Vector, direction: Vector) -> float:
    """How much of a segment in a triangle's plane is in its interior; at most zero if none is."""
    enter, leave = 0.0, 1.0
    for k in range(3):
        inward = _cross(normal, _minus(corners[(k + 1) % 3], corners[k]))
        depth = _dot(_minus(start, corners[k]), inward) - _INTERIOR * math.sqrt(_dot(inward, inward))
        rate = _dot(direction, inward)
        if depth <= 0 and depth + rate <= 0:
            return 0.0
        if depth < 0:
            enter = max(enter, -depth / rate)
        elif depth + rate < 0:
            leave = min(leave, -depth / rate)
    return leave - enter


@jit
def _cuts(
    nodes: np.ndarray, first: int, triangles: np.ndarray, pieces: np.ndarray, normals: np.ndarray, sides: np.ndarray
) -> None:
    stack = stack_ints(_STACK)
    for i in range(len(pieces)):
        corners, normal = _corners(pieces, i), _row(normals, i)
        a, b, c = corners
        low = min(a[0], b[0], c[0]), min(a[1], b[1], c[1]), min(a[2], b[2], c[2])
        high = max(a[0], b[0], c[0]), max(a[1], b[1], c[1]), max(a[2], b[2], c[2])
        stack[0], top, best = 0, 1, 0.0
        while top:
            other, top = _next_in_box(nodes, first, low, high, stack, top)
            if other < 0:
                break
            start, direction = _trace_on_plane(_corners(triangles, other), a, normal)
            length = math.sqrt(_dot(direction, direction))
            inside = length * _share_inside(corners, normal, start, direction) if length > 0 else 0.0
            if inside > 10 * _INTERIOR:
                across = _along((0.0, 0.0, 0.0), _cross(normal, direction), 1 / length)
                u, v, w = _dot(_minus(a, start), across), _dot(_minus(b, start), across), _dot(_minus(c, start), across)
                score = inside * min(max(u, v, w), -min(u, v, w))  # long, even cuts leave the fewest pieces
                if score > best:
                    best, sides[i, 0], sides[i, 1], sides[i, 2] = score, u, v, w


@inline
def _root(parents: np.ndarray, label: int) -> int:
    while parents[label] != label:
        parents[label] = parents[parents[label]]
        label = parents[label]
    return label


@jit
def _join(
    nodes: np.ndarray,
    first: int,
    triangles: np.ndarray,
    labels: np.ndarray,
    reach: float,
    points: np.ndarray,
    owners: np.ndarray,
    parents: np.ndarray,
) -> None:
    stack = stack_ints(_STACK)
    for i in range(len(points)):
        point = _row(points, i)
        low, high = _minus(point, (reach, reach, reach)), _minus(point, (-reach, -reach, -reach))
        stack[0], top = 0, 1
        while top:
            other, top = _next_in_box(nodes, first, low, high, stack, top)
            if other >= 0 and _root(parents, labels[other]) != _root(parents, owners[i]):
                gap = _minus(point, _closest_on(_corners(triangles, other), point))
                if _dot(gap, gap) < reach * reach:
                    parents[_root(parents, labels[other])] = _root(parents, owners[i])
