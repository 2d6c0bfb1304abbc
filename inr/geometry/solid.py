"""The solid that a person sees in a mesh or a point cloud, and true distances to it."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from inr.errors import InrError
from inr.geometry import surfaces
from inr.geometry.components import label_components, sums_by
from inr.geometry.orienting import euler_number, label_vertices, orient, random_points, rim, sheets, weld
from inr.geometry.surfaces import LID_CELL, Boundary, Located, ShellSurface, Triangles, Winding, solid_sides
from inr.geometry.tree import TriangleTree
from inr.geometry.triangles import TOUCHING
from inr.signals.shape import CORNERS, FILL, QUADS, Shape, area_vectors, areas, in_batches, norms, unit

_ORDERED = 1 << 15
"""So few points are taken as they come, if the first of them are neighbours."""
_THICKNESS = 0.008
_SEAM = 0.0006
_ROOM_WALLS = 0.02
"""Shares of the longest side."""
_RAY = np.array([0.9986295348, 0.0437016024, 0.0287821753])  # near an axis meets few boxes; along one, many edges
_STEEP = 0.6
"""The most cosine between the lid of an opening and the faces round it."""
_LEAST_PIECE = 0.001
_MOST_LOOSE = 0.3
_MOST_FRACTION = 0.23
"""Beside a box without its top, the winding number is 0.17 from a whole number; beside half a sphere, 0.25."""


class Solid:
    """The union of a shape's parts, with cavities kept and holes spanned, whatever the winding of its faces.

    Points are (N, 3) and, like distances, in the shape's own frame and units.

    Args:
        shape: A mesh, or a cloud with or without normals.
        thickness: Of the shell that an open surface becomes.
        is_room: Whether faces that look inward bound air, with solid walls behind them.
    """

    def __init__(self, shape: Shape, thickness: float | None = None, is_room: bool = False) -> None:
        if shape.faces is None and is_room:
            raise InrError(f"{shape.name}: shape.room needs a mesh, whose faces tell the air from the walls; drop it")
        self.shape, self.is_room = _in_a_block(shape) if is_room else as_mesh(shape), is_room
        self._centre, self._scale = self.shape.extent.mean(axis=0), self.shape.longest_side
        vertices, reach = (self.shape.vertices - self._centre) / self._scale, (thickness or np.inf) / self._scale / 2
        self._parts = _MeshParts(vertices, self.shape.proper_faces, shape.name, min(_SEAM, reach), self.shape.is_sheet)
        self.euler_number, self.was_inverted = self._parts.euler_number, self._parts.was_inverted
        self.thickness = 0.0 if self._parts.sheet is None else thickness or _THICKNESS * self._scale
        """Zero if the shape has no open surface."""
        if self.thickness > 0.08 * self._scale:
            raise InrError(f"{shape.name}: a shell {self.thickness:g} thick overfills its box; lower shape.thickness")
        self._surface = self._with_shell(self.thickness)

    @functools.cached_property
    def bare(self) -> Solid:
        """With open surfaces as the input has them, of no thickness."""
        bare = copy.copy(self)
        bare._surface = self._with_shell(0)
        return bare

    @functools.cached_property
    def in_unit_cube(self) -> Solid:
        """The same solid, moved and scaled so that its box is the unit cube."""
        unit = copy.copy(self)
        vars(unit).pop("bare", None)
        unit._centre, unit._scale, unit.thickness = np.full(3, 0.5), FILL, self.thickness * FILL / self._scale
        return unit

    def signed_distance(self, points: np.ndarray) -> np.ndarray:
        """(N,) distances to the boundary, negative inside."""
        return self._scale * self._each(lambda local: self._surface.locate(local)[2:], points)[0]

    def locate(self, points: np.ndarray) -> Located:
        """`closest` and `signed_distance` at once."""
        closest, normals, distances = self._each(self._surface.locate, points)
        return self._centre + self._scale * closest, normals, self._scale * distances

    def contains(self, points: np.ndarray) -> np.ndarray:
        """(N,) whether each point is inside."""
        return self._each(lambda local: [self._contains(local)], points)[0]

    def closest(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (N, 3) nearest points of the boundary, and its (N, 3) outward unit normals there."""
        closest, normals = self._each(self._surface.closest, points)
        return self._centre + self._scale * closest, normals

    def sample_surface(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """(n, 3) independent points, uniform on the boundary, and its (n, 3) outward unit normals there."""
        points, normals = self._surface.sample(n, rng)
        return self._centre + self._scale * points, normals

    def sample_features(self, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Up to n points that uniform ones miss: a mesh's vertices, points of its edges and of its small faces."""
        points, normals = self._parts.features(n, rng)
        points = self._centre + self._scale * points
        if self._parts.sheet is None:
            return points, normals
        return self.unburied(*self.closest(points + 1e-6 * self._scale * rng.normal(size=points.shape)))

    def sample_both(self, n: int, features: int, rng: np.random.Generator) -> list[np.ndarray]:
        """`sample_surface`, and then `sample_features`."""
        return [np.concatenate(each) for each in zip(self.sample_surface(n, rng), self.sample_features(features, rng))]

    def is_vague(self, points: np.ndarray) -> np.ndarray:
        """(N,) whether each point is where the input leaves the boundary in doubt, as where a hole is spanned."""
        core, sheet, thickness = self._parts.core, self._parts.sheet, self.thickness / self._scale
        if core is None or core.is_plain:
            return np.zeros(len(points), bool)

        def query(local: np.ndarray) -> list[np.ndarray]:
            is_vague = np.ones(len(local), bool)
            if sheet is not None:  # Beside a sheet, the boundary is its shell.
                is_vague = norms(local - sheet.tree.nearest(local, thickness)[0]) > thickness
            is_vague[is_vague] = core.is_vague(local[is_vague])
            return [is_vague]

        return self._each(query, points)[0]

    def unburied(self, points: np.ndarray, normals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of what `closest` gave, all but the points where a shell overlaps another part."""
        if self._parts.sheet is None:
            return points, normals
        kept = np.abs(self.signed_distance(points)) < 1e-5 * self._scale
        return points[kept], normals[kept]

    @property
    def area(self) -> float:
        return self._surface.area * self._scale**2

    @functools.cached_property
    def seen_area(self) -> float:
        """The area as seen at 64 cells to a side of the box: both faces of a thin wall count as one."""
        cell = self._scale / FILL / 64
        cells = np.floor((self.sample_surface(60_000, np.random.default_rng(0))[0] - self._centre) / cell)
        return len(np.unique(cells @ [128**2, 128, 1])) * cell**2 / 1.4  # A surface crosses 1.4 cells for each.

    @functools.cached_property
    def components(self) -> int:
        """The connected pieces of the boundary: overlapping parts make one, and a cavity adds one."""
        if (parts := self._parts).components is not None:
            return parts.components
        tree = TriangleTree(np.concatenate([part.tree.triangles for part in (parts.core, parts.sheet) if part]))
        corners = tree.triangles.reshape(-1, 3)
        vertices, faces = weld(corners, np.arange(len(corners)).reshape(-1, 3))
        labels = label_vertices(faces)[faces[:, 0]]
        points = vertices[np.unique(rim(faces))]  # Where parts were cut, or meet a lid.
        if parts.sheet is not None:  # It is joined to whatever lies within its shell.
            points = np.concatenate([points, parts.sheet.sample(200_000, np.random.default_rng(0))[0]])
        reach = max(0.75 * (self.thickness / self._scale), 10 * TOUCHING)
        return tree.join(points, labels[tree.nearest(points)[1]], labels, reach)

    @property
    def volume(self) -> float | None:
        """If the input is a closed mesh."""
        return None if self._parts.volume is None else self._parts.volume * self._scale**3

    def _with_shell(self, thickness: float) -> Boundary | ShellSurface:
        core, sheet = self._parts.core, self._parts.sheet
        surface = core if sheet is None else ShellSurface(core, sheet, thickness / self._scale / 2)
        assert surface is not None
        return surface

    def _contains(self, local: np.ndarray) -> np.ndarray:
        inside = (np.abs(local) < np.ptp(self.shape.extent, axis=0) / self.shape.longest_side / 2 + 0.04).all(axis=1)
        inside[inside] = self._surface.contains(local[inside])
        return inside

    def _each(self, query: Callable[[np.ndarray], Sequence[np.ndarray]], points: np.ndarray) -> list[np.ndarray]:
        """`query` in the unit frame, on all cores. Neighbours go together, so that the trees stay in the cache."""
        local = (np.asarray(points, np.float64) - self._centre) / self._scale
        if not np.isfinite(local).all():
            raise InrError("a point has NaN or infinite coordinates, so it has no distance; leave it out")
        if len(local) <= _ORDERED and np.abs(np.diff(local[:64], axis=0)).sum() < 2:
            return list(query(local))
        x, y, z = np.clip((local + 0.5) * 40, 0, 39).astype(np.uint16).T
        order = np.argsort((z * 40 + y) * 40 + x, kind="stable")
        results = in_batches(lambda rows: query(local.take(rows, axis=0)), order, _ORDERED // 4)
        order[order.copy()] = np.arange(len(order))
        return [result.take(order, axis=0) for result in results]


def as_mesh(shape: Shape) -> Shape:
    if not shape.longest_side > 0:
        raise InrError(f"{shape.name}: all its points are in one place, so it has no inside; export it again")
    if shape.faces is not None:
        return shape
    from inr.geometry.cloud import meshed

    return meshed(shape)


def _in_a_block(room: Shape) -> Shape:
    """With a box round it that faces outward. The room is then a cavity, and what stands in it is solid."""
    low, high = room.extent + _ROOM_WALLS * room.longest_side * np.array([[-1], [1]])
    vertices = np.concatenate([room.vertices, low + CORNERS * (high - low)])
    faces = np.concatenate([room.faces, len(room.vertices) + np.array(QUADS)[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)])
    return dataclasses.replace(room, vertices=vertices, faces=faces)


class _MeshParts:
    """A mesh as the boundary of a solid, its `core`, and the open `sheet` that bounds nothing. Either may be None.

    Loose triangles within `reach` of the core, such as slivers at a seam, are taken for part of it.
    """

    def __init__(self, vertices: np.ndarray, faces: np.ndarray, name: str, reach: float, is_sheet: bool) -> None:
        self.core: Boundary | None = None
        self.euler_number: int | None = None
        """V - E + F, if the input is a closed manifold mesh whose parts do not meet."""
        self.volume: float | None = None
        self.components: int | None = None
        vertices, faces = weld(vertices, faces)
        faces, edges, self.was_inverted = orient(vertices, faces)  # Whether all faces looked inward.
        loose = [np.empty((0, 3, 3))]
        # If the open sheets that seem to bound a solid leave no proper one, they are all loose.
        for are_all_loose in (True,) if is_sheet else (False, True):
            if len(edges):
                is_loose = _are_loose(vertices, faces, edges, are_all_loose)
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
            self.euler_number = self.volume = self.components = None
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
        pieces, normals = surfaces.cut_at_crossings(whole, name)
        covers = np.empty((0, 3, 3))
        if not closed:
            pieces, normals = surfaces.halved(pieces, normals, winding, LID_CELL)
            used = vertices[np.unique(faces)]
            covers = surfaces.lids(vertices[edges], np.array([used.min(axis=0), used.max(axis=0)]), winding)
        behind, in_front = _beside(pieces, normals, winding)
        if (hidden := ~behind | in_front).any():  # One that shows in part would leave a hole, where signs leak through.
            halves = surfaces.halved(pieces[hidden], normals[hidden], winding, _LEAST_PIECE)
            pairs = zip((pieces, normals, behind, in_front), (*halves, *_beside(*halves, winding)))
            pieces, normals, behind, in_front = (np.concatenate([old[~hidden], new]) for old, new in pairs)
        visible = behind & ~in_front
        if areas(covers).sum() >= surfaces.MOST_LID * areas(pieces)[visible].sum():
            return pieces if closed else None
        unchanged = len(pieces) == len(faces) and visible.all() and not len(covers)
        tree = whole if unchanged else TriangleTree(np.concatenate([pieces[visible], covers]))
        self.core = Boundary(tree, winding, len(covers), closed, closed and unchanged)
        if closed:
            self.volume = float(np.einsum("ij,ij->", area_vectors(pieces[visible]), pieces[visible, 0])) / 3
        if unchanged and closed:  # Its faces are still welded, and it has no seams.
            self.components = len(np.unique(label_vertices(faces)[faces[:, 0]]))
            self.euler_number = euler_number(faces)
        is_loose = ~behind & ~in_front
        if is_loose.any():
            # The fan of a concave polygon covers its notch twice, both ways up. That is part of a closed boundary.
            sheet, _, is_open = sheets(faces)
            owners = sheet[whole.order[whole.nearest(pieces.mean(axis=1))[1]]]
            is_loose &= (is_open | (np.bincount(owners, visible, len(is_open)) == 0))[owners]
        return pieces[is_loose]

    def features(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Corners, points uniform along the edges, and points of faces that are chosen whatever their size."""
        triangles, normals, corners, lengths = self._edges
        corners, starts = rng.permutation(corners)[: count // 2], triangles.reshape(-1, 3)
        along, faces = surfaces.draw(lengths, count // 3, rng), rng.integers(len(triangles), size=count // 6)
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


def _are_loose(vertices: np.ndarray, faces: np.ndarray, edges: np.ndarray, all_open: bool) -> np.ndarray:
    """Which faces are in open sheets that bound nothing, or in `all_open` ones. Beside the boundary of a solid the
    winding number is nearly whole, however many sheets make it up. Beside a flat sheet alone, it is a half."""
    sheet, _, is_open = sheets(faces)
    if all_open:
        return is_open[sheet]
    whole, rows = TriangleTree(vertices[faces]), np.flatnonzero(is_open[sheet])
    vectors = area_vectors(triangles := vertices[faces[rows]])
    winding = _open_winding(vertices, faces, edges, whole)
    beside = winding(triangles.mean(axis=1) + TOUCHING * unit(vectors))
    fractions = np.abs(beside - np.rint(beside))
    excess = np.bincount(sheet[rows], (fractions - _MOST_FRACTION) * norms(vectors), len(is_open))
    mouths = np.bincount(sheet[_mouths(vertices, faces, edges, winding)], minlength=len(is_open))
    return ((excess > 0) | (mouths > 1))[sheet]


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
    sums = functools.partial(sums_by, loops)
    openings, centres = sums(np.cross(starts, ends)) / 2, sums(lengths * (starts + ends) / 2) / sums(lengths)
    cosines = np.abs(np.einsum("ij,ij->i", unit(area_vectors(vertices[faces[owners]])), unit(openings)[loops]))
    is_steep = (sums(lengths * (cosines[:, None] - _STEEP)) < 0)[:, 0] & (norms(openings) > LID_CELL**2 / 4)
    steps = unit(openings) * np.sqrt(norms(openings))[:, None] / 20
    inner, outer = winding(centres + steps), winding(centres - steps)
    return np.asarray(owners[first[is_steep & (np.abs(inner - outer) < 0.25) & (np.abs(inner - 0.5) < 0.15)]])


def _counted_winding(tree: TriangleTree) -> Winding:
    """Of a closed mesh, exactly: the faces through which a ray leaves, less those through which it enters."""
    return lambda points: np.subtract(*tree.crossings(points, _RAY))


def _open_winding(vertices: np.ndarray, faces: np.ndarray, edges: np.ndarray, tree: TriangleTree) -> Winding:
    """Fans over the holes close the mesh, so that its faces can be counted and only the fans need solid angles."""
    if len(edges) > len(faces) // 4:
        return tree.winding
    hole = np.unique(label_components(edges[:, 0], edges[:, 1], len(vertices))[edges[:, 0]], return_inverse=True)[1]
    centres = sums_by(hole, vertices[edges[:, 0]]) / np.bincount(hole)[:, None]
    vertices, fans = np.concatenate([vertices, centres]), np.column_stack([edges, len(vertices) + hole])
    of_faces, of_fans = _counted_winding(tree), _counted_winding(covers := TriangleTree(vertices[fans]))
    return lambda points: of_faces(points) - of_fans(points) + covers.winding(points)
