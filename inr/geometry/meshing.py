"""The zero set of a distance function as a closed mesh, sampled only near the surface.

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
from inr.runtime.compiling import jit
from inr.runtime.lanes import stack_ints
from inr.runtime.memory import require_memory
from inr.runtime.threads import borrowing
from inr.signals.function import Function
from inr.signals.shape import CORNERS, QUADS, Shape, in_batches, norms, perpendicular

Query = Callable[[np.ndarray], np.ndarray]
"""(N, 3) float64 points -> (N,) distances, negative inside, or (N, 3) gradients."""
QueryWithGradient = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

MAX_RESOLUTION = 8192

_EDGES = [(corner, corner | 4 >> axis, axis) for axis in range(3) for corner in range(8) if not corner & 4 >> axis]
_THINNEST = 32
"""Cells across the shortest side of flat bounds."""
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
_INSIDE, _OUTSIDE, _PARENT = 1, 2, 4
"""Flags of a node: whether a leaf under it is inside, whether one is outside, and whether it has children."""
_STACK = 9 * 27 * 21


def extract_mesh(distance: Query, bounds: np.ndarray, resolution: int) -> tuple[np.ndarray, np.ndarray]:
    """(V, 3) float64 vertices and (F, 3) faces of the solid `distance < 0` within the (2, 3) `bounds`.

    The mesh is watertight and faces outward; with no solid it is empty. `resolution` counts the cells along the longest
    side. Each piece of surface that is found is followed to its end, so `distance` need only be roughly one.
    """
    if not 2 <= resolution <= MAX_RESOLUTION:
        raise InrError(f"a mesh resolution of {resolution} is out of range; give one from 2 to {MAX_RESOLUTION}")
    low, sides = bounds[0], np.ptp(bounds, axis=0)
    counts = np.maximum(np.ceil(sides / sides.max() * resolution - 1e-6), min(resolution, _THINNEST))
    spacing = sides / counts
    # Lengths are in cells, and the centres of the smallest leaves are whole numbers. The outermost ones are outside.
    inner, finest = np.array([[0.005] * 3, counts - 0.005]), math.ceil(math.log2(resolution + 1))
    local = _closed(lambda nodes: distance(low + spacing * nodes) / spacing.max(), inner)

    def examine(cells: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
        [values] = in_batches(lambda rows: [local((rows + 0.5) * size - 0.5)], cells)
        return values, ((np.abs(values) < 1.25 * size + 0.5) | (size > resolution / 32)) & (size > 1)

    tree = _Octree(np.full(3, -0.5), 2**finest, examine)
    while True:
        hexahedra = tree.dual_cells()
        if not len(coarse := np.unique(hexahedra[(tree.depths < finest)[hexahedra]])):
            vertices, faces, _ = _march(tree, hexahedra, local)
            return low + spacing * vertices, faces
        for depth in np.unique(tree.depths[coarse]):
            tree.split(coarse[tree.depths[coarse] == depth])


def adaptive_mesh(
    distance: Query, gradient: QueryWithGradient, bounds: np.ndarray, tolerance: float, cell: float, smallest: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `extract_mesh`, with cells that are small only where walls and edges need that, and with the (V,) size of the
    cell that each vertex came from.

    The mesh is within about `tolerance` of the zero set. Cells are `cell` times a power of two, down to `smallest`.
    """
    side, bounded = np.ptp(bounds, axis=0).max(), _closed(distance, bounds)
    whole = cell * 2 ** math.ceil(math.log2(1.1 * side / cell))
    origin = bounds.mean(axis=0) - 0.5013 * whole  # Odd, so that flat faces miss the centres.

    def each(cells: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values = bounded(centres := origin + (cells + 0.5) * size)
        split, thin = (np.abs(values) < size) | (size > side / 16), np.zeros(len(cells), bool)
        if size <= _LARGEST * side:
            near = np.flatnonzero(split)
            split[near] = False
            if size / 2 >= smallest:
                split[near], thin[near] = _too_coarse(distance, gradient, centres[near], size, tolerance)
        return values, split, thin

    def examine(cells: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
        values, split, thin = in_batches(functools.partial(each, size=size), cells)
        # A pin or a hole may meet a flat face in a cell whose centre sees only that face.
        return values, split | _with_neighbours(cells, thin, (np.abs(values) < size) & ~split)

    tree = _Octree(origin, whole, examine)
    return _march(tree, tree.dual_cells(), distance)


def function_mesh(function: Function, tolerance: float | None, share: float) -> tuple[Shape, float]:
    """Of a signed distance, or of a lower bound on one, closed by its bounds. Also gives how far it may be off: the
    `tolerance`, or else this `share` of its longest side."""
    if (function.dims, function.channels) != (3, 1):
        raise InrError(f"a signed distance maps (N, 3) to (N,), not (N, {function.dims}) to (N, {function.channels})")
    bounds, gain = function.bounds, 1.0
    side = np.ptp(bounds, axis=0).max()
    distance = _closed(lambda points: gain * function(points)[:, 0] if len(points) else np.empty(0), bounds)

    def with_gradient(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = distance((points + step * np.eye(4, 3, -1)[:, None]).reshape(-1, 3)).reshape(4, -1)
        return values[0], (values[1:] - values[0]).T / step

    # A first look gives its size, and how steep it is. It need not see every wall.
    step, outer = side / 2000, bounds + side * np.array([[-0.02], [0.02]])
    with borrowing("", 1):  # The caller's code may not be safe on several threads.
        units = np.random.default_rng(0).random((50_000, 3))
        values = function(function.at(units))[:, 0]
        near = function.at(0.999 * units[np.argsort(np.abs(values))[:1000]])
        rises = [function(near + way) - function(near) for way in np.diag(np.ptp(bounds, axis=0) / 2000)]
        gain = 1 / max(np.quantile(norms(np.hstack(rises) * 2000 / np.ptp(bounds, axis=0)), 0.9), 1e-30)
        rough = adaptive_mesh(distance, with_gradient, outer, side / 200, side / 100, side / 500)[0]
        tolerance = tolerance or share * (np.ptp(rough, axis=0).max() if len(rough) else side)
        step = tolerance / 2
        vertices, faces, _ = adaptive_mesh(distance, with_gradient, outer, tolerance, side / 100, 1.5 * tolerance)
    if not len(faces):
        raise InrError(f"the function is nowhere negative in {bounds.tolist()}; a signed distance is negative inside")
    return Shape(vertices, faces, name="the function", notes={"evaluations": function.evaluations}), tolerance


def _closed(distance: Query, bounds: np.ndarray) -> Query:
    """Of the part of the solid within the `bounds`. `distance` is asked only there, and its NaN is outside."""
    centre, half = bounds.mean(axis=0)[:, None], np.ptp(bounds, axis=0)[:, None] / 2

    def bounded(points: np.ndarray) -> np.ndarray:
        beyond = (np.abs(np.subtract(points.T, centre, order="C")) - half).max(axis=0)
        values = distance(np.clip(points, *bounds) if beyond.max(initial=0) > 0 else points)
        return np.maximum(np.nan_to_num(values, nan=half.max()), beyond)

    return bounded


def project(distance: Query, gradient: Query, points: np.ndarray, reach: float, steps: int = 4) -> np.ndarray:
    """(N, 3) points moved towards the zero set by Newton steps `-d g / |g|²`, each at most `reach` long."""
    for _ in range(steps):
        gradients = np.asarray(gradient(points), np.float64)
        length = np.maximum(norms(gradients), 1e-12)
        points = points - gradients * (np.clip(distance(points) / length, -reach, reach) / length)[:, None]
    return points


class _Octree:
    """Node n has its centre's value, its depth, its `cells` at that depth, and eight children from `first[n]` on.

    `examine` takes cells and their size, and gives the values at their centres and whether to split them.
    """

    def __init__(self, origin: np.ndarray, size: float, examine: Callable[..., tuple[np.ndarray, np.ndarray]]) -> None:
        self._origin, self._size, self._examine = origin, float(size), examine
        self.values, self.depths = np.zeros(1, np.float32), np.zeros(1, np.int8)
        self.cells, self.first = np.zeros((1, 3), np.int32), np.zeros(1, np.int32)
        self.split(np.zeros(1, int))

    def split(self, nodes: np.ndarray) -> None:
        """These leaves of one depth, and then those of their children that need it."""
        while len(nodes):
            count, depth = len(self.first), self.depths[nodes[0]] + 1
            require_memory(_NODE_BYTES * (count + 8 * len(nodes)), "a mesh with cells as small as these")
            self.first[nodes] = count + 8 * np.arange(len(nodes))
            cells = (2 * self.cells[nodes, None] + CORNERS).reshape(-1, 3)
            values, is_split = self._examine(cells, np.ldexp(self._size, -depth))
            self.values = np.concatenate([self.values, values], dtype=np.float32)
            self.cells = np.concatenate([self.cells, cells])
            self.depths = np.pad(self.depths, (0, len(cells)), constant_values=depth)
            self.first = np.pad(self.first, (0, len(cells)))
            nodes = count + np.flatnonzero(is_split)

    def sizes(self, nodes: np.ndarray) -> np.ndarray:
        return np.ldexp(self._size, -self.depths[nodes])

    def centres(self, nodes: np.ndarray) -> np.ndarray:
        return self._origin + (self.cells.take(nodes, axis=0) + 0.5) * self.sizes(nodes)[..., None]

    def dual_cells(self) -> np.ndarray:
        """(N, 8): the leaves round each vertex of the octree at which some are inside and some outside."""
        flags = np.where(self.values < 0, np.uint8(_INSIDE), np.uint8(_OUTSIDE))
        out = np.empty((19 * len(flags) // 8, 8), np.int32)  # A split adds at most 19 vertices.
        return out[: _find_dual_cells(self.first, flags, _ways_down(), out)]


@functools.cache
def _ways_down() -> np.ndarray:
    """A search holds eight nodes round a cell, a face, an edge or a vertex. Along the axes that this extends in, both
    nodes are the same one, and there are three ways down: into either half, or to the plane between them.

    For those axes as three bits and for each way, this has the eight children and their bits; after the last way, -1.
    """
    table = np.full((8, 27, 9), -1)
    for bits, extends in enumerate(CORNERS):
        ways = np.array([*itertools.product(*([(0, 0), (1, 1), (0, 1)] if each else [(1, 0)] for each in extends))])
        table[bits, : len(ways), :8] = ways[:, np.arange(3), CORNERS] @ [4, 2, 1]
        table[bits, : len(ways), 8] = (ways[..., 0] == ways[..., 1]) @ [4, 2, 1]
    return table


@jit
def _find_dual_cells(first: np.ndarray, flags: np.ndarray, ways: np.ndarray, out: np.ndarray) -> int:
    for node in range(len(first) - 1, -1, -1):
        if first[node]:
            flags[node] = _PARENT
            for child in range(8):
                flags[node] |= flags[first[node] + child]
    stack, own, top, count = stack_ints(_STACK), stack_ints(9), 9, 0
    for n in range(9):
        stack[n] = 7 * (n == 8)
    while top:
        top -= 9
        for n in range(9):
            own[n] = stack[top + n]
        for way in ways[own[8]]:
            if way[8] < 0:
                break
            found, stack[top + 8] = 0, way[8]
            for n in range(8):
                stack[top + n] = first[own[n]] + way[n] if first[own[n]] else own[n]
                found |= flags[stack[top + n]]
            if found == _INSIDE | _OUTSIDE and not way[8]:
                for n in range(8):
                    out[count, n] = stack[top + n]
                count += 1
            top += 9 * (found == _INSIDE | _OUTSIDE | _PARENT)
    return count


def _too_coarse(
    distance: Query, gradient: QueryWithGradient, points: np.ndarray, size: float, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Whether the surface by each cell's centre bends too much for it, and whether at a wall, a gap or an edge."""
    for _ in range(2):  # Newton steps.
        values, gradients = gradient(points)
        lengths = norms(gradients) + 1e-6
        normals = gradients / lengths[:, None]
        points = points - np.clip(values / lengths, -size, size)[:, None] * normals
    across = _WALL * size * np.abs(normals).max(axis=1, keepdims=True) * normals
    thin = (distance(points - across) >= 0) | (distance(points + across) <= 0)
    if size / 2 < _SHARP_EDGE * tolerance:
        return thin, thin
    rest, bends = np.flatnonzero(~thin), np.zeros(len(thin))
    probes = points[rest, None] + _REACH * size * _HEXAGON @ perpendicular(normals[rest])
    around = distance(probes.reshape(-1, 3)).reshape(-1, len(_HEXAGON))
    bends[rest] = np.abs(around - distance(points[rest])[:, None]).max(axis=1) / lengths[rest]
    is_bent = bends > _CHORD * tolerance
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


@functools.cache
def _loops(case: int) -> list[list[int]]:
    """The edges that each piece of surface crosses, in order. The low eight bits of `case` tell which corners are
    inside; the next six, whether two opposite corners of a face are joined through the inside."""
    numbers = {frozenset(edge[:2]): n for n, edge in enumerate(_EDGES)}
    following = {}
    for n, face in enumerate(QUADS):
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
    cases = np.packbits(tree.values[hexahedra] < 0, axis=1, bitorder="little")[:, 0].astype(np.uint16)
    for n, (a, b, c, d) in enumerate(QUADS):
        diagonals = 1 << a | 1 << c, 1 << b | 1 << d
        rows = np.flatnonzero(np.isin(cases & sum(diagonals), diagonals))
        centres = tree.centres(hexahedra[rows][:, sorted((a, b, c, d))]).mean(axis=1)
        cases[rows[distance(centres) < 0]] |= 256 << n
    return cases


def _march(tree: _Octree, hexahedra: np.ndarray, distance: Query) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    def crossings(rows: np.ndarray, edge: int) -> tuple[np.ndarray, np.ndarray]:
        """An edge of the dual grid has the number of one face of its smaller leaf. Also gives the other leaf."""
        low, high, axis = rows[:, _EDGES[edge][0]], rows[:, _EDGES[edge][1]], _EDGES[edge][2]
        is_high = tree.depths[high] > tree.depths[low]
        return 6 * np.where(is_high, high, low).astype(np.int64) + 2 * axis + is_high, np.where(is_high, low, high)

    if not len(hexahedra):
        return np.empty((0, 3)), np.empty((0, 3), np.int32), np.empty(0)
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
        if any(sum(set(_EDGES[edge][:2]) <= set(face) for edge in loop) > 2 for face in QUADS):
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
    share = np.clip((a * at_b - b * at_a) / (at_b - at_a), 0.002, 0.998)  # So that no two vertices merge in float32.
    return start + share[:, None] * step
