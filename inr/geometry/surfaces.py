"""The surfaces that bound a `Solid`: its faces less what is buried, lids over the holes, and shells round open sheets.

Coordinates are centred, and make the longest side one.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np

from inr.geometry.orienting import random_points
from inr.geometry.tree import TriangleTree
from inr.geometry.triangles import TOUCHING
from inr.runtime.memory import require_memory
from inr.signals.shape import areas, by_rows, norms, unit

Located = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For N points: the (N, 3) nearest points of a surface, its (N, 3) normals there, and the (N,) signed distances."""
Winding = Callable[[np.ndarray], np.ndarray]
"""(N, 3) points -> (N,) winding numbers. The solid is where they exceed a half."""

# A box without its top has lids of a fifth of its area, and half a sphere of a half.
MOST_LID = 0.4
_STRAIGHT = 1 - 1e-6
"""The cosine of an angle that is zero but for rounding."""
_MARGIN = 0.1
"""Where the winding numbers beside a face are further than this from a half, no lid is near."""
OFF_FACE = 3e-4
"""A point that is nearer to a face belongs to that, and not to a lid."""
_SLIVER = 1e-7  # pieces narrower than this have no normal to speak of
LID_CELL = 1 / 128  # of the longest side: how closely lids, and the lines where they meet faces, are followed
_LID_CELLS = 128
_PIECE_BYTES = 500


class Triangles:
    """A surface with no sides."""

    def __init__(self, tree: TriangleTree) -> None:
        self.tree = tree
        self._cumulative_area = np.cumsum(areas(tree.triangles))
        self.area = float(self._cumulative_area[-1])

    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        closest, index = self.tree.nearest(points)
        return closest, self.tree.normals[index]

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        index = draw(self._cumulative_area, count, rng)
        return random_points(self.tree.triangles[index], rng), self.tree.normals[index]


class Boundary(Triangles):
    """The triangles between a solid and empty space. The last so many that the tree was given are `lids` over holes.

    It `is_plain` if they are the faces of a closed mesh, as they came.
    """

    def __init__(self, tree: TriangleTree, winding: Winding, lids: int, is_closed: bool, is_plain: bool) -> None:
        super().__init__(tree)
        self._winding, self.is_plain = winding, is_plain
        self._doubt = 10 * TOUCHING if is_closed else 2 * LID_CELL
        """How far the boundary may be from the triangles."""
        self.is_lid = tree.order >= len(tree.order) - lids

    def contains(self, points: np.ndarray) -> np.ndarray:
        return self._winding(points) > 0.5

    def locate(self, points: np.ndarray) -> Located:
        """Straight over or under its nearest face of a plain mesh, a point is on the side that the normal tells."""
        closest, index = self.tree.nearest(points)
        normals = self.tree.normals[index]
        distances, heights = norms(points - closest), np.einsum("ij,ij->i", points - closest, normals)
        is_inside = heights < 0
        is_known = (np.abs(heights) >= _STRAIGHT * distances) & self.is_plain
        # Two points whose empty balls overlap are on the same side, so one answer serves a chain of them.
        is_linked = norms(points[1:] - points[:-1]) < 0.99 * (distances[1:] + distances[:-1]) - self._doubt
        chains = np.cumsum(np.append(False, ~is_linked))[: len(points)]
        sides = np.bincount(chains, is_known * (2.0 * is_inside - 1))
        rows = np.searchsorted(chains, np.flatnonzero(sides == 0))
        sides[chains[rows]] = self.contains(points[rows])
        return closest, normals, np.where(np.where(is_known, is_inside, sides[chains] > 0), -distances, distances)

    def is_vague(self, points: np.ndarray) -> np.ndarray:
        """Whether each point is where the triangles follow the boundary only roughly: by a lid, which has none if it is
        small; or on a face that a lid or another face buries in part."""
        closest, index = self.tree.nearest(points)
        distances, is_vague = norms(points - closest), self.is_lid[index]
        rows = np.flatnonzero(~is_vague & (distances > OFF_FACE) & (distances < LID_CELL))
        is_vague[rows] = np.abs(self._winding(points[rows]) - 0.5) < 0.25
        rows = np.flatnonzero(~is_vague & (distances < TOUCHING))
        steps = 3 * TOUCHING * self.tree.normals[index[rows]]
        behind, in_front = self._winding(closest[rows] - steps), self._winding(closest[rows] + steps)
        is_vague[rows] = (behind < 0.5 + _MARGIN) | (in_front > 0.5 - _MARGIN)
        return is_vague & (distances < LID_CELL)


class ShellSurface:
    """The boundary of the union of a `core`, if there is one, and of the points within `radius` of a `sheet`."""

    def __init__(self, core: Boundary | None, sheet: Triangles, radius: float) -> None:
        self._core, self._sheet, self._radius = core, sheet, radius
        self.area = 2 * sheet.area + (core.area if core else 0)

    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._radius or self._core is None:
            return self.locate(points)[:2]
        # Without a shell, no side has to be known.
        (closest, normals), (on_core, core_normals) = self._sheet.closest(points), self._core.closest(points)
        is_core = (norms(points - on_core) < norms(points - closest))[:, None]
        return np.where(is_core, on_core, closest), np.where(is_core, core_normals, normals)

    def locate(self, points: np.ndarray) -> Located:
        """Of the part with the lower signed distance. Where the parts overlap, that point may lie in the other."""
        middle, normals = self._sheet.closest(points)
        heights = norms(points - middle)
        normals = np.where(heights[:, None] > 1e-9, unit(points - middle), normals)
        located = middle + self._radius * normals, normals, heights - self._radius
        if self._core is not None:
            of_core = self._core.locate(points)
            is_core = of_core[2] < located[2]
            for ours, theirs in zip(located, of_core):
                ours[is_core] = theirs[is_core]
        return located

    def contains(self, points: np.ndarray) -> np.ndarray:
        inside = norms(points - self._sheet.closest(points)[0]) < self._radius
        return inside if self._core is None else inside | self._core.contains(points)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        on_shell = rng.binomial(count, min(1, 2 * self._sheet.area / self.area))
        points, normals = self._sheet.sample(on_shell, rng)
        normals = normals * rng.choice([-1, 1], (on_shell, 1))
        rows = np.hstack([points + self._radius * normals, normals])
        if self._core is not None:
            rows = np.concatenate([rows, np.hstack(self._core.sample(count - on_shell, rng))])
        # A point that is buried gives way to a copy of another.
        is_buried = self.locate(np.ascontiguousarray(rows[:, :3]))[2] < -(TOUCHING + self._radius / 10)
        if not is_buried.all():
            rows[is_buried] = rows[rng.choice(np.flatnonzero(~is_buried), is_buried.sum())]
        rows = rng.permutation(rows)
        return rows[:, :3], rows[:, 3:]


def draw(cumulative: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices drawn in proportion to their weights. Searching in sorted order stays in the cache."""
    return rng.permutation(np.searchsorted(cumulative, np.sort(rng.random(count)) * cumulative[-1]))


def cut_at_crossings(tree: TriangleTree, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The tree's triangles in (N, 3, 3) pieces that no triangle passes through, with their (N, 3) normals."""
    pieces, normals = tree.triangles, tree.normals
    done: list[tuple[np.ndarray, np.ndarray]] = []
    while len(pieces):
        wide = by_rows(lambda rows: 2 * areas(rows) > _SLIVER * edge_lengths(rows).max(axis=1), pieces)
        if not wide.all():
            pieces, normals = pieces[wide], normals[wide]
        sides = tree.cuts(pieces, normals)
        cut = sides.any(axis=1)
        if not (done or cut.any()):
            return pieces, normals
        done.append((pieces[~cut], normals[~cut]))
        count = sum(len(piece) for piece, _ in done) + 3 * int(cut.sum())
        require_memory(count * _PIECE_BYTES, f"cutting {name} where its faces cross")
        pieces, normals = _split(pieces[cut], sides[cut]), np.tile(normals[cut], (3, 1))
    return np.concatenate([piece for piece, _ in done]), np.concatenate([normal for _, normal in done])


def edge_lengths(triangles: np.ndarray) -> np.ndarray:
    """(N, 3) the length of the edge that starts at each corner."""
    return norms(triangles[:, [1, 2, 0]] - triangles)


def _starting_at(corner: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(N, 3, ...) -> (3, N, ...), with each row's corners rotated so that `corner` is first."""
    return rows[np.arange(len(rows)), (corner + np.arange(3)[:, None]) % 3]


def _split(triangles: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Three triangles for each, cut where the linear function with the values `sides` at the corners is zero."""
    positive = sides > 0
    alone = np.argmax(positive != (positive.sum(axis=1, keepdims=True) == 2), axis=1)
    (a, b, c), (u, v, w) = _starting_at(alone, triangles), _starting_at(alone, sides[..., None])
    ab, ac = a + (b - a) * u / (u - v), a + (c - a) * u / (u - w)
    return np.concatenate([np.stack(corners, axis=1) for corners in ((a, ab, ac), (ab, b, c), (ab, c, ac))])


def solid_sides(points: np.ndarray, normals: np.ndarray, winding: Winding) -> tuple[np.ndarray, np.ndarray]:
    """Whether there is solid just behind each point of a surface, and just in front."""
    return winding(points - TOUCHING * normals) > 0.5, winding(points + TOUCHING * normals) > 0.5


def halved(pieces: np.ndarray, normals: np.ndarray, winding: Winding, least: float) -> tuple[np.ndarray, np.ndarray]:
    """Pieces that are partly boundary are halved until no edge is over `least`. They arise where the lid of a hole runs
    into a face, and where the gap between two nearly parallel faces closes."""
    probes = np.vstack([0.02 + 0.94 * np.eye(3), 0.49 - 0.47 * np.eye(3), np.full(3, 1 / 3)])
    done = []
    while len(pieces):
        lengths = by_rows(edge_lengths, pieces)
        mixed = lengths.max(axis=1) > least
        points = (probes @ pieces[mixed]).reshape(-1, 3)
        behind, in_front = solid_sides(points, np.repeat(normals[mixed], len(probes), axis=0), winding)
        boundary = (behind & ~in_front).reshape(-1, len(probes))
        mixed[mixed] = boundary.any(axis=1) & ~boundary.all(axis=1)
        done.append((pieces[~mixed], normals[~mixed]))
        a, b, c = _starting_at(lengths[mixed].argmax(axis=1), pieces[mixed])  # The longest edge is cut.
        pieces = np.concatenate([np.stack(half, axis=1) for half in ((a, (a + b) / 2, c), ((a + b) / 2, b, c))])
        normals = np.tile(normals[mixed], (2, 1))
    return np.concatenate([piece for piece, _ in done]), np.concatenate([normal for _, normal in done])


def lids(rim: np.ndarray, extent: np.ndarray, winding: Winding) -> np.ndarray:
    """(N, 3, 3) triangles that span the holes with the (E, 2, 3) edges `rim`, within the (2, 3) `extent`.

    A lid is where the winding number passes a half smoothly; on a face it jumps.
    """
    from scipy.spatial import KDTree
    from skimage.measure import marching_cubes

    sides = np.maximum(extent[1] - extent[0], LID_CELL) * 1.0618  # odd, so that flat faces miss the nodes
    origin, spacing = extent.mean(axis=0) - 0.5037 * sides, sides / _LID_CELLS
    rim = (rim - origin) / spacing
    counts = np.ceil(4 * norms(rim[:, 1] - rim[:, 0])).astype(np.int64) + 1
    along = (np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)) / np.repeat(counts - 1, counts)
    starts, ends = np.repeat(rim, counts, axis=0).transpose(1, 0, 2)
    rim_points = starts + along[:, None] * (ends - starts)

    def at(nodes: np.ndarray) -> np.ndarray:
        return winding(origin + spacing * nodes)

    inside, searched = _search_lattice(at, rim_points)
    if not inside.any():
        return np.empty((0, 3, 3))
    points, faces, _, _ = marching_cubes(np.where(inside, np.float32(-1), np.float32(1)), 0.0, method="lorensen")
    faces = faces[searched[tuple(points[faces].mean(axis=1).astype(np.int64).T)]]
    low, high = np.floor(points).astype(np.float64), np.ceil(points).astype(np.float64)
    for steps, most in (2, 0.7), (6, 0.1):  # Most crossings are at faces, and are soon seen to be.
        used, faces = np.unique(faces, return_inverse=True)
        low, high, jumps = _bisect(at, low[used], high[used], steps)
        faces = faces[(jumps < most)[faces].any(axis=1)]
    points, on_lid = (low + high) / 2, jumps < most
    # Triangles from a lid to a face would cut the corner between them, unless they end on the rim.
    gap, nearest = KDTree(rim_points).query(points, distance_upper_bound=2)
    snap = ~on_lid & np.isfinite(gap)
    points[snap] = rim_points[nearest[snap]]
    triangles = origin + spacing * points[faces]
    return triangles[areas(triangles) > _SLIVER**2]


def _search_lattice(winding: Winding, rim_points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which nodes are inside and which cells were searched, coarse to fine, round the rim and where a lid may be."""
    from scipy.ndimage import maximum_filter

    values = np.full((_LID_CELLS + 1,) * 3, np.nan, np.float32)
    cells = np.ones((_LID_CELLS // 8,) * 3, bool)
    windows = list(itertools.product((slice(None, -1), slice(1, None)), repeat=3))
    for stride in (8, 4, 2, 1):
        level = values[::stride, ::stride, ::stride]
        needed = np.zeros(level.shape, bool)
        for window in windows:
            needed[window] |= cells
        needed &= np.isnan(level)
        level[needed] = winding(np.argwhere(needed) * float(stride))
        if stride > 1:
            corners = np.array([level[window][cells] for window in windows])
            fractional = (np.abs(corners - np.rint(corners)) > 0.15).any(axis=0)
            cells[cells] = fractional & (corners.min(axis=0) <= 0.5) & (corners.max(axis=0) > 0.5)
            cells[tuple((rim_points // stride).astype(np.int64).T)] = True
            cells = maximum_filter(cells.repeat(2, axis=0).repeat(2, axis=1).repeat(2, axis=2), 3)
    return values > 0.5, cells


def _bisect(winding: Winding, low: np.ndarray, high: np.ndarray, steps: int) -> tuple[np.ndarray, ...]:
    """Nearer pairs of points between which the winding number passes a half, and how much it differs between them."""
    at_low, at_high = winding(low), winding(high)
    for _ in range(steps):
        middle = (low + high) / 2
        value = winding(middle)
        lower = (value > 0.5) == (at_low > 0.5)
        low, at_low = np.where(lower[:, None], middle, low), np.where(lower, value, at_low)
        high, at_high = np.where(lower[:, None], high, middle), np.where(lower, at_high, value)
    return low, high, np.abs(at_high - at_low)
