"""The zero set of a distance function as a closed mesh whose cells are small only where its walls and edges need that.

An octree is split round the surface. The centres of its leaves are the nodes of a dual grid of hexahedra, some of them
degenerate, and marching cubes on those leaves no cracks (Schaefer and Warren, "Dual marching cubes", 2004).
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable

import numpy as np

from inr.errors import InrError
from inr.geometry.meshing import Query
from inr.runtime.memory import require_memory
from inr.runtime.threads import borrowing
from inr.signals.function import Function
from inr.signals.shape import CORNERS, Shape, in_batches, norms, unit

QueryWithGradient = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
"""(N, 3) points -> (N,) distances and (N, 3) gradients."""

_EDGES = [(corner, corner | 4 >> axis, axis) for axis in range(3) for corner in range(8) if not corner & 4 >> axis]
_FACES = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)]
"""Anticlockwise, as seen from outside."""
_BESIDE = np.array([way for way in itertools.product((-1, 0, 1), repeat=3) if way.count(0) in (1, 2)])
_LARGEST = 1 / 90
"""The largest cell with surface in it, over the side of the bounds."""
_WALL = 1.25
"""Between cells of two sizes, an edge of the dual grid reaches across this many of the larger."""
_SHARP_EDGE = 1.5
"""Cells are not made smaller than so many tolerances for an edge, which no size would make smooth."""
_HEXAGON = np.array([(math.cos(n * math.pi / 3), math.sin(n * math.pi / 3)) for n in range(6)])
_REACH = 1.0
"""In cells: the radius of the probes in the tangent plane, which then enclose all the surface in a cell."""
_CHORD = 1.6
"""How much further the surface is from those probes than from a triangle."""
_KINK = 0.3
"""In cells. A surface so far from a probe has a sharp edge."""
_NODE_BYTES = 100
_ROOT_STEPS = 5


def adaptive_mesh(
    distance: Query,
    with_gradient: QueryWithGradient,
    bounds: np.ndarray,
    tolerance: float,
    cell: float,
    smallest: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(V, 3) vertices, (F, 3) outward faces, and the (V,) size of the cell that each vertex came from.

    The mesh is within about `tolerance` of the zero set. Cells are `cell` times a power of two, down to `smallest`.
    """
    tree = _Octree(distance, with_gradient, np.asarray(bounds, np.float64), tolerance, cell, smallest)
    hexahedra = _dual_cells(tree)
    if not len(hexahedra):
        return np.empty((0, 3)), np.empty((0, 3), np.int32), np.empty(0)
    return _march(tree, hexahedra, distance)


class _Octree:
    """Node n has its centre's value, its depth, its `cells` at that depth, and eight children from `first[n]` on."""

    def __init__(
        self,
        distance: Query,
        with_gradient: QueryWithGradient,
        bounds: np.ndarray,
        tolerance: float,
        cell: float,
        smallest: float,
    ) -> None:
        self._distance, self._with_gradient, self._tolerance = distance, with_gradient, tolerance
        self._bounds, self._smallest = bounds, smallest
        self._smallest_at_edges = _SHARP_EDGE * tolerance
        side = np.ptp(bounds, axis=0).max()
        self._size = cell * 2 ** math.ceil(math.log2(1.1 * side / cell))
        self._origin = bounds.mean(axis=0) - 0.5013 * self._size  # Odd, so that flat faces miss the centres.
        levels: list[tuple[np.ndarray, ...]] = []
        cells, count = np.zeros((1, 3), np.int32), 1
        while len(cells):
            size = self._size / 2 ** len(levels)
            values, split, thin = in_batches(functools.partial(self._examine, size=size), cells)
            # A pin or a hole may meet a flat face in a cell whose centre sees only that face.
            split |= _with_neighbours(cells, thin, (np.abs(values) < size) & ~split)
            first = np.where(split, count + 8 * (np.cumsum(split) - 1), -1).astype(np.int32)
            levels.append((values, np.full(len(cells), len(levels), np.int8), cells, first))
            count += 8 * int(split.sum())
            require_memory(_NODE_BYTES * count, "meshing the shape's thinnest walls")
            cells = (2 * cells[split, None] + CORNERS).reshape(-1, 3)
        self.values, self.depths, self.cells, self.first = map(np.concatenate, zip(*levels))
        self.signs = np.where(self.values < 0, 1, 2).astype(np.uint8)
        """1 if all the leaves under a node are inside, 2 if all are outside, or else 3."""
        for depth in reversed(range(len(levels))):
            parents = np.flatnonzero((self.depths == depth) & (self.first >= 0))
            self.signs[parents] = np.bitwise_or.reduce(self.signs[self.first[parents, None] + np.arange(8)], axis=1)

    def sizes(self, nodes: np.ndarray) -> np.ndarray:
        return np.ldexp(self._size, -self.depths[nodes])

    def centres(self, nodes: np.ndarray) -> np.ndarray:
        return self._origin + (self.cells[nodes] + 0.5) * self.sizes(nodes)[..., None]

    def _examine(self, cells: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values at the cells' centres, and the results of `_too_coarse` for those near the surface."""
        (low, high), side = self._bounds, np.ptp(self._bounds, axis=0).max()
        centres = self._origin + (cells + 0.5) * size
        inside = np.clip(centres, low, high)
        values, beyond = np.nan_to_num(self._distance(inside), nan=side), norms(centres - inside)
        values = np.where(beyond > 0, np.maximum(values, 0) + beyond, values).astype(np.float32)
        split, thin = (np.abs(values) < size) | (size > side / 16), np.zeros(len(cells), bool)
        if size <= _LARGEST * side:
            near = np.flatnonzero(split)
            split[near] = False
            if size / 2 >= self._smallest:
                split[near], thin[near] = self._too_coarse(centres[near], size)
        return values, split, thin

    def _too_coarse(self, centres: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
        """Whether the surface by each cell bends too much for it, and whether that is at a wall, a gap or an edge."""
        points = centres
        for _ in range(2):  # Newton steps.
            values, gradients = self._with_gradient(points)
            slopes = norms(gradients) + 1e-6
            normals, moves = gradients / slopes[:, None], np.clip(values / slopes, -size, size)
            points = points - moves[:, None] * normals
        across = _WALL * size * np.abs(normals).max(axis=1, keepdims=True) * normals
        thin = (self._distance(points - across) >= 0) | (self._distance(points + across) <= 0)
        if size / 2 < self._smallest_at_edges:
            return thin, thin
        rest = np.flatnonzero(~thin)
        points, normals, level = points[rest], normals[rest], self._distance(points[rest])
        first = unit(np.cross(normals, np.eye(3)[np.abs(normals).argmin(axis=1)]))
        tangents = _REACH * size * np.stack([first, np.cross(normals, first)], axis=1)
        around = self._distance((points[:, None] + _HEXAGON @ tangents).reshape(-1, 3)).reshape(-1, len(_HEXAGON))
        bends = np.zeros(len(centres))
        bends[rest] = np.abs(around - level[:, None]).max(axis=1) / slopes[rest]
        is_bent = bends > _CHORD * self._tolerance
        return thin | is_bent, thin | (is_bent & (bends > _KINK * size))


def _with_neighbours(cells: np.ndarray, marked: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Which of the `candidates` share a face or an edge with a `marked` cell."""
    found = np.zeros(len(cells), bool)
    if marked.any():
        strides = np.array([1 << 40, 1 << 20, 1])
        known, keys = np.sort(cells[marked] @ strides), cells[candidates] @ strides
        is_beside = np.zeros(len(keys), bool)
        for step in _BESIDE @ strides:
            is_beside |= known[np.searchsorted(known[:-1], keys + step)] == keys + step
        found[candidates] = is_beside
    return found


def _dual_cells(tree: _Octree) -> np.ndarray:
    """(N, 8): the leaves round each vertex of the octree at which some are inside and some outside.

    The search holds eight nodes round a cell, a face, an edge or a vertex. Along the axes that this extends in, both
    nodes are the same one, and there are three ways down: into either half, or to the plane between them.
    """
    is_leaf = tree.first < 0
    base = np.where(is_leaf, np.arange(len(is_leaf), dtype=np.int32), tree.first)
    flags = tree.signs | np.uint8(4) * ~is_leaf

    def descend(nodes: np.ndarray, ways: list[np.ndarray]) -> list[np.ndarray]:
        """The rows that are all leaves, and what the others hold for each of the `ways` down."""
        own = flags.take(nodes)
        is_mixed, goes_on = _bytes_of(own, 1) & _bytes_of(own, 2), _bytes_of(own, 4)
        rows = np.flatnonzero(is_mixed & goes_on)
        starts, has_children = base.take(nodes.take(rows, axis=0)), own.take(rows, axis=0) >> 2
        return [nodes.compress(is_mixed & ~goes_on, axis=0), *(starts + has_children * children for children in ways)]

    pending: dict[tuple[bool, ...], list[np.ndarray]] = {(True, True, True): [np.zeros((1, 8), np.int32)]}
    done = [np.empty((0, 8), np.int32)]
    for extends in sorted(itertools.product((True, False), repeat=3), key=sum, reverse=True):
        ways = list(itertools.product(*([(0, 0), (1, 1), (0, 1)] if each else [(1, 0)] for each in extends)))
        children = [(np.array(way)[np.arange(3), CORNERS] @ [4, 2, 1]).astype(np.uint8) for way in ways]
        while pending.get(extends):
            leaves, *deeper = in_batches(
                functools.partial(descend, ways=children), np.concatenate(pending.pop(extends))
            )
            done += [] if any(extends) else [leaves]
            for (x, y, z), nodes in zip(ways, deeper if len(deeper[0]) else ()):
                pending.setdefault((x[0] == x[1], y[0] == y[1], z[0] == z[1]), []).append(nodes)
    return np.concatenate(done)


def _bytes_of(rows: np.ndarray, bit: int) -> np.ndarray:
    """Whether any of the eight bytes in each row has this bit."""
    return np.asarray(rows.view(np.uint64)[:, 0] & np.uint64(bit * 0x0101010101010101) != 0)


@functools.cache
def _loops(case: int) -> list[list[int]]:
    """The edges that each piece of surface crosses, in order. The low eight bits of `case` tell which corners are
    inside; the next six, whether two opposite corners of a face are joined through the inside."""
    numbers = {frozenset(edge[:2]): n for n, edge in enumerate(_EDGES)}
    following = {}
    for n, face in enumerate(_FACES):
        crossed = [(a, b) for a, b in zip(face, face[1:] + face[:1]) if (case >> a ^ case >> b) & 1]
        for place, (a, b) in enumerate(crossed):
            if case >> b & 1:
                other = crossed[(place + (-1 if case >> 8 + n & 1 else 1)) % len(crossed)]
                following[numbers[frozenset((a, b))]] = numbers[frozenset(other)]
    loops = []
    while following:
        loop = [next(iter(following))]
        while (edge := following.pop(loop[-1])) != loop[0]:
            loop.append(edge)
        loops.append(loop)
    return loops


def _cases(tree: _Octree, hexahedra: np.ndarray, distance: Query) -> np.ndarray:
    """For `_loops`. An ambiguous face is decided by the field at its centre, which keeps thin walls and gaps whole."""
    inside = tree.values[hexahedra] < 0
    cases = np.packbits(inside, axis=1, bitorder="little")[:, 0].astype(np.uint16)
    for n, (a, b, c, d) in enumerate(_FACES):
        rows = np.flatnonzero(
            (inside[:, a] == inside[:, c]) & (inside[:, b] == inside[:, d]) & (inside[:, a] != inside[:, b])
        )
        centres = tree.centres(hexahedra[rows][:, sorted((a, b, c, d))]).mean(axis=1)
        cases[rows[distance(centres) < 0]] |= 256 << n
    return cases


def _march(tree: _Octree, hexahedra: np.ndarray, distance: Query) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    def crossings(rows: np.ndarray, edge: int) -> tuple[np.ndarray, np.ndarray]:
        """An edge of the dual grid has the number of one face of its smaller leaf. Also gives the other leaf."""
        low, high, axis = rows[:, _EDGES[edge][0]], rows[:, _EDGES[edge][1]], _EDGES[edge][2]
        is_high = tree.depths[high] > tree.depths[low]
        return 6 * np.where(is_high, high, low).astype(np.int64) + 2 * axis + is_high, np.where(is_high, low, high)

    cases = _cases(tree, hexahedra, distance)
    order = np.argsort(cases, kind="stable")
    numbers, polygons = np.zeros(6 * len(tree.values), np.int32), []
    for group in np.split(order, np.flatnonzero(np.diff(cases[order])) + 1):
        rows = hexahedra[group]
        for loop in _loops(int(cases[group[0]])):
            keys, others = map(np.column_stack, zip(*(crossings(rows, edge) for edge in loop)))
            numbers[keys] = others
            polygons.append((loop, keys))
    used = np.flatnonzero(numbers)  # The root, node 0, is no leaf.
    [vertices] = in_batches(lambda keys: [_roots(tree, keys // 6, numbers[keys], distance)], used)
    sizes = tree.sizes(used // 6)
    numbers[used] = np.arange(len(used))

    faces, centres, count = [], [(vertices, sizes)], len(used)
    for loop, keys in polygons:
        corners = numbers[keys]
        hubs = corners[:, 0]
        # A fan from one corner could put an edge in an ambiguous face, where the next cell may put it too.
        if any(sum(set(_EDGES[edge][:2]) <= set(face) for edge in loop) > 2 for face in _FACES):
            hubs = np.arange(count, count := count + len(corners), dtype=np.int32)
            centres.append((vertices[corners].mean(axis=1), sizes[corners].min(axis=1)))
        for a, b in zip(corners.T, np.roll(corners, -1, axis=1).T):
            faces.append(np.column_stack([hubs, a, b])[(hubs != a) & (a != b) & (b != hubs)])
    vertices, sizes = map(np.concatenate, zip(*centres))
    return vertices, np.concatenate(faces), sizes


def _roots(tree: _Octree, first: np.ndarray, second: np.ndarray, distance: Query) -> np.ndarray:
    """The zero between the centres of each two leaves, by the Illinois form of false position."""
    start = tree.centres(first)
    step = tree.centres(second) - start
    a, b = np.zeros(len(first)), np.ones(len(first))
    at_a, at_b = tree.values[first].astype(np.float64), tree.values[second].astype(np.float64)
    for _ in range(_ROOT_STEPS):
        share = (a * at_b - b * at_a) / (at_b - at_a)
        value = distance(start + share[:, None] * step)
        crossed = (value < 0) != (at_b < 0)
        a, at_a = np.where(crossed, b, a), np.where(crossed, at_b, at_a / 2)
        b, at_b = share, value
    return start + np.clip(b, 0.002, 0.998)[:, None] * step  # So that no two vertices merge in float32.


def function_mesh(function: Function, tolerance: float | None, share: float) -> tuple[Shape, float]:
    """The surface of a signed distance, or of a lower bound on one, closed by its bounds. Also gives how far it may be
    off: the `tolerance`, or else this `share` of its longest side."""
    if (function.dims, function.channels) != (3, 1):
        raise InrError(f"a signed distance maps (N, 3) to (N,), not (N, {function.dims}) to (N, {function.channels})")
    bounds, gain = function.bounds, 1.0
    side = np.ptp(bounds, axis=0).max()

    def distance(points: np.ndarray) -> np.ndarray:
        inside = np.clip(points, *bounds)
        values = gain * function(inside)[:, 0] if len(points) else np.empty(0)
        beyond = np.abs(points - bounds.mean(axis=0)) - np.ptp(bounds, axis=0) / 2
        return np.maximum(
            values + norms(points - inside), np.maximum(np.maximum(beyond[:, 0], beyond[:, 1]), beyond[:, 2])
        )

    def with_gradient(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = distance((points + step * np.eye(4, 3, -1)[:, None]).reshape(-1, 3)).reshape(4, -1)
        return values[0], (values[1:] - values[0]).T / step

    # A first look gives its size, and how steep it is. It need not see every wall.
    step, outer = side / 2000, bounds + side * np.array([[-0.02], [0.02]])
    with borrowing("", 1):  # The caller's code may not be safe on several.
        seen = np.indices((41,) * 3).reshape(3, -1).T / 40 * np.ptp(bounds, axis=0) + bounds[0]
        values, gradients = with_gradient(seen)
        nearest = np.argsort(np.abs(values))[:1000]
        gain = 1 / max(np.quantile(norms(gradients[nearest]), 0.9), 1e-30)
        rough = adaptive_mesh(distance, with_gradient, outer, side / 200, side / 100, side / 500)[0]
        tolerance = tolerance or share * (np.ptp(rough, axis=0).max() if len(rough) else side)
        step = tolerance / 2
        vertices, faces, _ = adaptive_mesh(distance, with_gradient, outer, tolerance, side / 100, 1.5 * tolerance)
    if not len(faces):
        raise InrError(f"the function is nowhere negative in {bounds.tolist()}; a signed distance is negative inside")
    return Shape(vertices, faces, name="the function", notes={"evaluations": function.evaluations}), tolerance
