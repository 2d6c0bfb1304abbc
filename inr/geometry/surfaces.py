"""The surface behind the `Solid` of a mesh, in coordinates that are centred and make its longest side one."""

from __future__ import annotations

import functools

import numpy as np

from inr.errors import InrError
from inr.geometry.boundary import LID_CELL, Winding, cut_at_crossings, halved, lids, solid_sides
from inr.geometry.components import label_components
from inr.geometry.orienting import euler_number, label_vertices, orient, random_points, rim, sheets, weld
from inr.geometry.tree import TriangleTree
from inr.geometry.triangles import TOUCHING
from inr.signals.shape import area_vectors, areas, norms, unit

Located = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For N points: the (N, 3) nearest points of a surface, its (N, 3) normals there, and the (N,) signed distances."""

_RAY = np.array([0.9986295348, 0.0437016024, 0.0287821753])  # near an axis meets few boxes; along one, many edges
# A box without its top has lids of a fifth of its area, and half a sphere of a half.
MOST_LID = 0.4
_STRAIGHT = 1 - 1e-6
"""The cosine of an angle that is zero but for rounding."""
_MARGIN = 0.1
"""Where the winding numbers beside a face are further than this from a half, no lid is near."""
OFF_FACE = 3e-4
"""A point that is nearer to a face belongs to that, and not to a lid."""
_STEEP = 0.6
"""The most cosine between the lid of an opening and the faces round it."""
_LEAST_PIECE = 0.001
_MOST_LOOSE = 0.3
_MOST_FRACTION = 0.23
"""Beside a box without its top, the winding number is 0.17 from a whole number; beside half a sphere, 0.25."""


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


class MeshParts:
    """A mesh as the boundary of a solid, its `core`, and the open `sheet` that bounds nothing. Either may be None.

    Loose triangles within `reach` of the core, such as slivers at a seam, are taken for part of it.
    """

    def __init__(self, vertices: np.ndarray, faces: np.ndarray, name: str, reach: float, is_sheet: bool) -> None:
        self.core: Boundary | None = None
        self.euler_number: int | None = None
        """V - E + F, if the input is a closed manifold mesh whose parts do not meet."""
        self.volume: float | None = None
        self._components: int | None = None
        vertices, faces = weld(vertices, faces)
        faces, edges, self.was_inverted = orient(vertices, faces)  # Whether all faces looked inward.
        loose = [np.empty((0, 3, 3))]
        # If the open sheets that seem to bound a solid leave no proper one, they are all loose.
        for are_all_loose in (True,) if is_sheet else (False, True):
            if len(edges):
                sheet, _, is_open = sheets(faces)
                is_loose = (is_open if are_all_loose else _loose_sheets(vertices, faces, edges, sheet, is_open))[sheet]
                loose.append(vertices[faces[is_loose]])
                faces = faces[~is_loose]
                edges = rim(faces) if len(faces) else edges[:0]
            if len(faces) and (rest := self._bound(vertices, faces, edges, name)) is not None:
                loose.append(rest)
                break
        triangles = np.concatenate(loose)
        if self.core is not None and len(triangles):
            probes = np.concatenate([triangles, triangles.mean(axis=1, keepdims=True)], axis=1).reshape(-1, 3)
            heights = norms(probes - self.core.closest(probes)[0]).reshape(-1, 4)
            triangles = triangles[heights.max(axis=1) > reach]
        self.sheet = Triangles(TriangleTree(triangles)) if len(triangles) else None
        if self.sheet is not None:
            self.euler_number = self.volume = self._components = None
        elif self.core is None:
            raise InrError(f"{name}: its faces cancel each other, so it has no surface; export it again")
        self.was_inverted &= self.core is not None

    def _bound(self, vertices: np.ndarray, faces: np.ndarray, edges: np.ndarray, name: str) -> np.ndarray | None:
        """Make the core, and return the triangles with solid on neither side; or None, if there is no proper solid."""
        whole, closed = TriangleTree(vertices[faces]), not len(edges)
        winding = _counted_winding(whole) if closed else _open_winding(vertices, faces, edges, whole)
        if not closed:  # A sample tells if much has solid on neither side, before a soup is cut into millions.
            behind, in_front = solid_sides(*Triangles(whole).sample(2000, np.random.default_rng(0)), winding)
            if np.sum(~behind & ~in_front) > _MOST_LOOSE * np.sum(behind & ~in_front):
                return None
        pieces, normals = cut_at_crossings(whole, name)
        covers = np.empty((0, 3, 3))
        if not closed:
            pieces, normals = halved(pieces, normals, winding, LID_CELL)
            used = vertices[np.unique(faces)]
            covers = lids(vertices[edges], np.array([used.min(axis=0), used.max(axis=0)]), winding)
        behind, in_front = _beside(pieces, normals, winding)
        if (hidden := ~behind | in_front).any():  # One that shows in part would leave a hole, where signs leak through.
            halves = halved(pieces[hidden], normals[hidden], winding, _LEAST_PIECE)
            pairs = zip((pieces, normals, behind, in_front), (*halves, *_beside(*halves, winding)))
            pieces, normals, behind, in_front = (np.concatenate([old[~hidden], new]) for old, new in pairs)
        visible = behind & ~in_front
        if areas(covers).sum() >= MOST_LID * areas(pieces)[visible].sum():
            return pieces if closed else None
        unchanged = len(pieces) == len(faces) and visible.all() and not len(covers)
        tree = whole if unchanged else TriangleTree(np.concatenate([pieces[visible], covers]))
        self.core = Boundary(tree, winding, len(covers), closed, closed and unchanged)
        if closed:
            self.volume = float(np.einsum("ij,ij->", area_vectors(pieces[visible]), pieces[visible, 0])) / 3
        if unchanged and closed:  # Its faces are still welded, and it has no seams.
            self._components = len(np.unique(label_vertices(faces)[faces[:, 0]]))
            self.euler_number = euler_number(faces)
        is_loose = ~behind & ~in_front
        if is_loose.any():
            # The fan of a concave polygon covers its notch twice, both ways up. That is part of a closed boundary.
            sheet, _, is_open = sheets(faces)
            owners = sheet[whole.order[whole.nearest(pieces.mean(axis=1))[1]]]
            is_loose &= (is_open | (np.bincount(owners, visible, len(is_open)) == 0))[owners]
        return pieces[is_loose]

    def is_vague(self, points: np.ndarray, thickness: float) -> np.ndarray:
        """`Boundary.is_vague`, but for the points within `thickness` of a sheet."""
        is_vague = np.full(len(points), self.core is not None and not self.core.is_plain)
        if self.sheet is not None:
            is_vague &= norms(points - self.sheet.tree.nearest(points, thickness)[0]) > thickness
        if self.core is not None:
            is_vague[is_vague] = self.core.is_vague(points[is_vague])
        return is_vague

    def count_components(self, reach: float) -> int:
        """A sheet is joined to whatever lies within `reach` of it."""
        if self._components is not None:
            return self._components
        tree = TriangleTree(np.concatenate([part.tree.triangles for part in (self.core, self.sheet) if part]))
        corners = tree.triangles.reshape(-1, 3)
        vertices, faces = weld(corners, np.arange(len(corners)).reshape(-1, 3))
        labels = label_vertices(faces)[faces[:, 0]]
        points = vertices[np.unique(rim(faces))]  # Where parts were cut, or meet a lid.
        if self.sheet is not None:
            points = np.concatenate([points, self.sheet.sample(200_000, np.random.default_rng(0))[0]])
        return tree.join(points, labels[tree.nearest(points)[1]], labels, max(0.75 * reach, 10 * TOUCHING))

    def features(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Corners, points uniform along the edges, and points of faces that are chosen whatever their size."""
        triangles, normals, corners, lengths = self._edges
        corners, starts = rng.permutation(corners)[: count // 2], triangles.reshape(-1, 3)
        along, faces = draw(lengths, count // 3, rng), rng.integers(len(triangles), size=count // 6)
        on_edges = starts[along] + rng.random((len(along), 1)) * (triangles[along // 3, along % 3 - 1] - starts[along])
        points = np.concatenate([starts[corners], on_edges, random_points(triangles[faces], rng)])
        return points, normals[np.r_[corners // 3, along // 3, faces]]

    @functools.cached_property
    def _edges(self) -> tuple[np.ndarray, ...]:
        """All triangles, their normals, one corner for each vertex, and the running sum of the edges' lengths."""
        trees = [part.tree for part in (self.core, self.sheet) if part]
        triangles, normals = (np.concatenate(each) for each in zip(*((tree.triangles, tree.normals) for tree in trees)))
        corners = np.unique(np.einsum("ijk,k->ij", triangles, _RAY), return_index=True)[1]
        return triangles, normals, corners, np.cumsum(norms(np.roll(triangles, 1, axis=1) - triangles))


def _beside(pieces: np.ndarray, normals: np.ndarray, winding: Winding) -> tuple[np.ndarray, np.ndarray]:
    return solid_sides((pieces[:, 0] + pieces[:, 1] + pieces[:, 2]) / 3, normals, winding)


def _loose_sheets(
    vertices: np.ndarray, faces: np.ndarray, edges: np.ndarray, sheet: np.ndarray, is_open: np.ndarray
) -> np.ndarray:
    """Which of the `sheets` are open and bound nothing. Beside the boundary of a solid the winding number is nearly
    whole, however many sheets make it up. Beside a flat sheet alone, it is a half."""
    whole, rows = TriangleTree(vertices[faces]), np.flatnonzero(is_open[sheet])
    vectors = area_vectors(triangles := vertices[faces[rows]])
    winding = _open_winding(vertices, faces, edges, whole)
    beside = winding(triangles.mean(axis=1) + TOUCHING * unit(vectors))
    fractions = np.abs(beside - np.rint(beside))
    excess = np.bincount(sheet[rows], (fractions - _MOST_FRACTION) * norms(vectors), len(is_open))
    mouths = np.bincount(sheet[_mouths(vertices, faces, edges, winding)], minlength=len(is_open))
    return np.asarray((excess > 0) | (mouths > 1))


def _mouths(vertices: np.ndarray, faces: np.ndarray, edges: np.ndarray, winding: Winding) -> np.ndarray:
    """A face at each opening that the surface meets steeply, and that nothing covers. A tube has two or more; round a
    hole in a scan, the surface runs on into the lid."""
    keys = (faces << 32 | faces[:, [1, 2, 0]]).ravel()
    order = np.argsort(keys)
    owners = order[np.searchsorted(keys[order], edges[:, 0] << 32 | edges[:, 1])] // 3
    loops = label_components(edges[:, 0], edges[:, 1], len(vertices))[edges[:, 0]]
    _, first, loops = np.unique(loops, return_index=True, return_inverse=True)
    starts, ends = vertices[edges[:, 0]], vertices[edges[:, 1]]
    lengths = norms(ends - starts)[:, None]

    def sums(rows: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(loops, column) for column in rows.T])

    openings, centres = sums(np.cross(starts, ends)) / 2, sums(lengths * (starts + ends) / 2) / sums(lengths)
    cosines = np.abs(np.einsum("ij,ij->i", unit(area_vectors(vertices[faces[owners]])), unit(openings)[loops]))
    is_steep = (sums(lengths * (cosines[:, None] - _STEEP)) < 0)[:, 0] & (norms(openings) > LID_CELL**2 / 4)
    steps = unit(openings) * np.sqrt(norms(openings))[:, None] / 20
    inner, outer = winding(centres + steps), winding(centres - steps)
    return np.asarray(owners[first[is_steep & (np.abs(inner - outer) < 0.25) & (np.abs(inner - 0.5) < 0.15)]])


def draw(cumulative: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Indices drawn in proportion to their weights. Searching in sorted order stays in the cache."""
    return rng.permutation(np.searchsorted(cumulative, np.sort(rng.random(count)) * cumulative[-1]))


def _counted_winding(tree: TriangleTree) -> Winding:
    """Of a closed mesh, exactly: the faces through which a ray leaves, less those through which it enters."""
    return lambda points: np.subtract(*tree.crossings(points, _RAY))


def _open_winding(vertices: np.ndarray, faces: np.ndarray, edges: np.ndarray, tree: TriangleTree) -> Winding:
    """Fans over the holes close the mesh, so that its faces can be counted and only the fans need solid angles."""
    if len(edges) > len(faces) // 4:
        return tree.winding
    hole = np.unique(label_components(edges[:, 0], edges[:, 1], len(vertices))[edges[:, 0]], return_inverse=True)[1]
    centres = np.column_stack([np.bincount(hole, axis) / np.bincount(hole) for axis in vertices[edges[:, 0]].T])
    vertices, fans = np.concatenate([vertices, centres]), np.column_stack([edges, len(vertices) + hole])
    of_faces, of_fans = _counted_winding(tree), _counted_winding(covers := TriangleTree(vertices[fans]))
    return lambda points: of_faces(points) - of_fans(points) + covers.winding(points)
