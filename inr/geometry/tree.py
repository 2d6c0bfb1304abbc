"""A bounding-box tree over triangles, 16 children to a node, so that one vector operation tests a whole node.

The tree is complete and implicit: node n has the children 16 n + 1 ... 16 n + 16, and the nodes of the last level are
the triangles. Searching is in float32, so coordinates should be of order one; what is found is worked out in float64.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from inr.geometry import triangles as primitives
from inr.geometry.components import root
from inr.geometry.triangles import TOUCHING, Vector, along, closest_on, corners_of, cross, dot, load_vector, minus, row
from inr.runtime.compiling import inline, jit, leading_zeros
from inr.runtime.lanes import LANES, larger, largest, load, smaller, splat, sqrt, stack_floats, stack_ints, store, total
from inr.runtime.threads import in_parallel
from inr.signals.shape import area_vectors, by_rows, norms, unit

_PADDING = 1e-6  # round every box, for float32
_NOWHERE = 1e15  # where the boxes of missing children are
_ANYWHERE = 1e14  # nearer than those
_SPECK = 1e-6  # the side of the triangle that stands for a point
_FAR = 1.2  # diagonals of its box, from which a node is distant
_STACK = 8 * LANES
_NODE, _LEAF = 6 * LANES, 12 * LANES
_LANE_BITS = 2 ** np.arange(LANES, dtype=np.float32)


class _Arrays(NamedTuple):
    nodes: np.ndarray
    first: int
    """The number of the node that is the first triangle."""
    triangles: np.ndarray
    leaves: np.ndarray


class TriangleTree:
    """Queries on (F, 3, 3) float64 triangles, which it keeps in its own `order` in `triangles`."""

    def __init__(self, triangles: np.ndarray) -> None:
        self.order = order = np.arange(len(triangles))
        _order_by_halving(np.float32(triangles[:, 0] + triangles[:, 1] + triangles[:, 2]), order)
        self.triangles = triangles = triangles.take(order, axis=0)
        self.normals = by_rows(lambda rows: unit(area_vectors(rows)), triangles)
        leaves = _in_lanes(np.hstack([by_rows(_corner_and_edges, triangles), self.normals], dtype="f4"), "edge")

        boxes = by_rows(_boxes, triangles)
        levels: list[np.ndarray] = []
        while not levels or len(boxes) > 1:
            padded = _in_lanes(boxes, "edge")
            levels.insert(0, _in_lanes(boxes, "constant", constant_values=_NOWHERE))
            boxes = np.hstack([padded[:, :3].min(axis=2), padded[:, 3:].max(axis=2)])
        self._arrays = _Arrays(_as_nodes(levels), (LANES ** len(levels) - 1) // (LANES - 1), triangles, leaves)

    def nearest(self, points: np.ndarray, reach: float = _ANYWHERE) -> tuple[np.ndarray, np.ndarray]:
        """For (N, 3) points, the (N, 3) closest points and the (N,) indices of their triangles.

        Where no triangle is within `reach`, the answer is a point of any one.
        """
        closest, index = np.empty((len(points), 3)), np.empty(len(points), np.int64)
        self._run(_nearest, (points, closest, index), float(reach))
        return closest, index

    def crossings(self, origins: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many triangles each ray meets from behind, and from the front. `directions` is (N, 3) or (3,)."""
        counts = np.zeros((len(origins), 2), np.int32)
        self._run(_crossings, (origins, np.array(np.broadcast_to(directions, origins.shape), order="C"), counts))
        return counts[:, 0], counts[:, 1]

    def winding(self, points: np.ndarray) -> np.ndarray:
        """(N,) the solid angle that the triangles fill, over 4 π. A distant node counts as one small face (Barill and
        others, "Fast winding numbers for soups and clouds", 2018)."""
        numbers = np.empty(len(points))
        self._run(_winding, (points, numbers), self._dipoles)
        return numbers

    @functools.cached_property
    def _dipoles(self) -> np.ndarray:
        """For each node's children: the centres of their areas, and the sums of their area vectors."""
        sizes = norms(vectors := area_vectors(self.triangles))[:, None]
        sums, levels = np.hstack([sizes * self.triangles.mean(axis=1), vectors, sizes]), list[np.ndarray]()
        while not levels or len(sums) > 1:
            children = _in_lanes(sums, "constant")
            levels.insert(0, np.hstack([children[:, :3] / (children[:, 6:] + 1e-300), children[:, 3:6]]))
            sums = children.sum(axis=2)
        return _as_nodes(levels)

    def cuts(self, pieces: np.ndarray, normals: np.ndarray) -> np.ndarray:
        """For (N, 3, 3) triangles, the corners' (N, 3) signed distances from a line along which one of the tree's
        triangles crosses or touches their interior. Zeros where none does."""
        sides = np.zeros((len(pieces), 3))
        self._run(_cuts, (pieces, normals, sides))
        return sides

    def join(self, points: np.ndarray, owners: np.ndarray, labels: np.ndarray, reach: float) -> int:
        """How many labels are left when each point's owner is merged with those of the triangles within `reach`."""
        parents = np.arange(labels.max() + 1)
        _join(self._arrays, labels, reach, points, owners, parents)
        present = np.unique(labels)
        return int(np.count_nonzero(parents[present] == present))

    def _run(self, kernel: Callable[..., None], rows: tuple[np.ndarray, ...], *extra: Any) -> None:
        rows = tuple(np.ascontiguousarray(array) for array in rows)
        fixed = (self._arrays, *extra)
        in_parallel(lambda start, stop: kernel(*fixed, *(array[start:stop] for array in rows)), len(rows[0]), 4096)


def speck_tree(points: np.ndarray) -> TriangleTree:
    """A tree of points. Unlike a k-d tree, it is quick far from them."""
    return TriangleTree(points[:, None] + _SPECK * np.eye(3))


def _corner_and_edges(triangles: np.ndarray) -> np.ndarray:
    a, b, c = triangles.transpose(1, 0, 2)
    return np.hstack([a, b - a, c - a], dtype=np.float32)


def _boxes(triangles: np.ndarray) -> np.ndarray:
    a, b, c = triangles.transpose(1, 0, 2)
    low, high = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)
    return np.hstack([low - _PADDING, high + _PADDING], dtype=np.float32)


def _in_lanes(rows: np.ndarray, mode: Any, **options: float) -> np.ndarray:
    """(N, K) -> (ceil(N / 16), K, 16)."""
    padded = np.pad(rows, ((0, -len(rows) % LANES), (0, 0)), mode, **options)
    return np.ascontiguousarray(padded.reshape(-1, LANES, rows.shape[1]).transpose(0, 2, 1))


def _as_nodes(levels: list[np.ndarray]) -> np.ndarray:
    """One float32 array, from the root's level down. All but the last are filled up with zeros."""
    full = [np.pad(level, ((0, LANES**n - len(level)), (0, 0), (0, 0))) for n, level in enumerate(levels[:-1])]
    return np.concatenate([*full, levels[-1]], dtype=np.float32)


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
def _box(nodes: np.ndarray, node: int) -> tuple[Vector, Vector]:
    """The lowest and the highest corners of a node's children."""
    return load_vector(nodes, node * _NODE), load_vector(nodes, node * _NODE + 3 * LANES)


@inline
def _box_gaps(nodes: np.ndarray, node: int, low: Vector, high: Vector) -> Any:
    """Squared distances from the box `low ... high` to a node's children."""
    below, above = minus(_box(nodes, node)[0], high), minus(low, _box(nodes, node)[1])
    x, y, z = larger(below[0], above[0]), larger(below[1], above[1]), larger(below[2], above[2])
    gap = larger(x, 0), larger(y, 0), larger(z, 0)
    return dot(gap, gap)


@inline
def _lowest(bits: int) -> int:
    return 63 - leading_zeros(bits & -bits)


@inline
def _bits(flags: Any) -> int:
    """Lanes of zeros and ones as the bits of a number."""
    return int(total(flags * load(_LANE_BITS, 0)))


@inline
def _push(stack: Any, top: int, node: int, wanted: Any) -> int:
    """Stack the children whose lane in `wanted` is one."""
    bits = _bits(wanted)
    while bits:
        stack[top] = LANES * node + 1 + _lowest(bits)
        top, bits = top + 1, bits & bits - 1
    return top


@inline
def _least(values: Any) -> tuple[float, int]:
    least = -largest(0 - values)
    return least, _lowest(_bits(1 - (values > least)))


@jit
def _nearest(tree: _Arrays, reach: float, points: np.ndarray, closest: np.ndarray, index: np.ndarray) -> None:
    nodes, first, triangles, leaves = tree
    stack, gaps, child_gaps = stack_ints(_STACK), stack_floats(_STACK), stack_floats(LANES)
    first_leaf, found = (first - 1) // LANES, 0
    for i in range(len(points)):
        point = splat(points[i, 0]), splat(points[i, 1]), splat(points[i, 2])
        # The leaf that was nearest to the last point gives a good bound to start with.
        best, top = np.float32(reach * reach), 2
        stack[0], stack[1], gaps[0], gaps[1] = 0, first_leaf + found // LANES, 0, 0
        while top:
            top -= 1
            node = stack[top]
            if not gaps[top] < best:
                continue
            if node >= first_leaf:
                least, lane = _least(primitives.triangle_gaps(leaves, (node - first_leaf) * _LEAF, point))
                if least < best:
                    best, found = least, min((node - first_leaf) * LANES + lane, len(triangles) - 1)
                continue
            children = _box_gaps(nodes, node, point, point)
            bits = _bits(children < best)
            store(child_gaps, 0, children)
            nearest = 1 << _least(children)[1] if bits & bits - 1 else bits
            while bits:  # The nearest goes on top.
                lane = _lowest(bits ^ nearest if bits != nearest else bits)
                stack[top], gaps[top] = LANES * node + 1 + lane, child_gaps[lane]
                top, bits = top + 1, bits ^ 1 << lane
        closest[i, 0], closest[i, 1], closest[i, 2] = closest_on(corners_of(triangles, found), row(points, i))
        index[i] = found


@inline
def _boxes_hit(nodes: np.ndarray, node: int, origin: Vector, inverse: Vector) -> Any:
    low, high = minus(_box(nodes, node)[0], origin), minus(_box(nodes, node)[1], origin)
    enter, leave = splat(0), splat(1e6)
    for k in range(3):
        enter = larger(smaller(low[k] * inverse[k], high[k] * inverse[k]), enter)
        leave = smaller(larger(low[k] * inverse[k], high[k] * inverse[k]), leave)
    return (enter < leave) * (load(nodes, node * _NODE) < 1e6)


@jit
def _crossings(tree: _Arrays, origins: np.ndarray, rays: np.ndarray, counts: np.ndarray) -> None:
    (nodes, first, triangles, _), stack = tree, stack_ints(_STACK)
    for i in range(len(origins)):
        origin, ray = row(origins, i), row(rays, i)
        inverse = 1 / ray[0], 1 / ray[1], 1 / ray[2]
        stack[0], top = 0, 1
        while top:
            top -= 1
            node = stack[top]
            if node < first:
                top = _push(stack, top, node, _boxes_hit(nodes, node, origin, inverse))
                continue
            a, b, c = corners_of(triangles, node - first)
            a, b, c = minus(a, origin), minus(b, origin), minus(c, origin)
            # Two triangles get exactly opposite values for their common edge, so no ray slips between them.
            side = dot(cross(a, b), ray) > 0
            if side == (dot(cross(b, c), ray) > 0) == (dot(cross(c, a), ray) > 0):
                normal = cross(minus(b, a), minus(c, a))
                if dot(a, normal) * dot(ray, normal) > 0:
                    counts[i, 0 if side else 1] += 1


@jit
def _winding(tree: _Arrays, dipoles: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    nodes, stack, first_leaf = tree.nodes, stack_ints(_STACK), (tree.first - 1) // LANES
    for i in range(len(points)):
        point, angles = (splat(points[i, 0]), splat(points[i, 1]), splat(points[i, 2])), splat(0.0)
        stack[0], top = 0, 1
        while top:
            top -= 1
            node = stack[top]
            (low, high), (centres, vectors) = _box(nodes, node), _box(dipoles, node)
            if node >= first_leaf:
                angles += primitives.solid_angles(tree.leaves, (node - first_leaf) * _LEAF, vectors, point)
                continue
            is_near = _box_gaps(nodes, node, point, point) < _FAR**2 * dot(minus(high, low), minus(high, low))
            offsets = minus(centres, point)
            squares = dot(offsets, offsets) + 1e-20
            angles += (1 - is_near) * dot(offsets, vectors) / (squares * sqrt(squares))
            top = _push(stack, top, node, is_near)
        out[i] = total(angles) / (4 * math.pi)


@inline
def _next_in_box(tree: _Arrays, low: Vector, high: Vector, stack: Any, top: int) -> tuple[int, int]:
    """Go on with a search: the next triangle whose box meets `low ... high`, or -1, and the stack's new height."""
    while top:
        top -= 1
        if stack[top] >= tree.first:
            return stack[top] - tree.first, top
        top = _push(stack, top, stack[top], _box_gaps(tree.nodes, stack[top], low, high) < TOUCHING**2)
    return -1, 0


@jit
def _cuts(tree: _Arrays, pieces: np.ndarray, normals: np.ndarray, sides: np.ndarray) -> None:
    stack = stack_ints(_STACK)
    for i in range(len(pieces)):
        corners, normal = corners_of(pieces, i), row(normals, i)
        a, b, c = corners
        low = min(a[0], b[0], c[0]), min(a[1], b[1], c[1]), min(a[2], b[2], c[2])
        high = max(a[0], b[0], c[0]), max(a[1], b[1], c[1]), max(a[2], b[2], c[2])
        stack[0], top, best = 0, 1, 0.0
        while top:
            other, top = _next_in_box(tree, low, high, stack, top)
            if other < 0:
                break
            start, direction = primitives.trace_on_plane(corners_of(tree.triangles, other), a, normal)
            length = math.sqrt(dot(direction, direction))
            inside = length * primitives.share_inside(corners, normal, start, direction) if length > 0 else 0.0
            if inside > 10 * primitives.INTERIOR:
                across = along((0.0, 0.0, 0.0), cross(normal, direction), 1 / length)
                u, v, w = dot(minus(a, start), across), dot(minus(b, start), across), dot(minus(c, start), across)
                score = inside * min(max(u, v, w), -min(u, v, w))  # long, even cuts leave the fewest pieces
                if score > best:
                    best, sides[i, 0], sides[i, 1], sides[i, 2] = score, u, v, w


@jit
def _join(
    tree: _Arrays, labels: np.ndarray, reach: float, points: np.ndarray, owners: np.ndarray, parents: np.ndarray
) -> None:
    stack = stack_ints(_STACK)
    for i in range(len(points)):
        point = row(points, i)
        low, high = minus(point, (reach, reach, reach)), minus(point, (-reach, -reach, -reach))
        stack[0], top = 0, 1
        while top:
            other, top = _next_in_box(tree, low, high, stack, top)
            if other >= 0 and root(parents, labels[other]) != root(parents, owners[i]):
                gap = minus(point, closest_on(corners_of(tree.triangles, other), point))
                if dot(gap, gap) < reach * reach:
                    parents[root(parents, labels[other])] = root(parents, owners[i])
