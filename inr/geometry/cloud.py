"""The surface that a point cloud samples, as a mesh. Inside this module, the cloud's longest side is about one."""

from __future__ import annotations

import dataclasses

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from inr.errors import InrError
from inr.geometry.components import label_sides, sums_by
from inr.geometry.surfaces import MOST_LID
from inr.geometry.tree import TriangleTree
from inr.runtime.compiling import jit
from inr.signals.shape import Shape, by_rows, in_batches, norms, perpendicular, unit

_NEIGHBOURS = 8
_STRAY = 3.0
"""A point is a stray if its neighbours are so many times further than usual, and do not lie in a plane with it."""
_SHAPELESS = 0.6
"""Where neighbourhoods of every size are so thick for their width, the noise hides the tangent planes."""
_CELLS = 96, 320
"""The fewest and the most, along the longest side."""
_FAR_CELLS = 40
_PLANE_POINTS = 14
"""The neighbours from which a normal is estimated."""
_TRIALS = 600
_FLAT = 0.45
"""A neighbourhood that is thicker than this for its width lies within the noise, and tells no plane."""


def meshed(cloud: Shape) -> Shape:
    """Strays are left out and noise is averaged out. The `notes` of the mesh tell of both."""
    points, first = np.unique(cloud.vertices, axis=0, return_index=True)
    if len(points) <= 2 * _NEIGHBOURS:
        raise InrError(f"{cloud.name}: {len(points)} points are too few to make a surface; give a denser cloud")
    kept = np.flatnonzero(~_strays(points))
    centre, side, strays = points[kept].mean(axis=0), np.ptp(points[kept], axis=0).max(), len(points) - len(kept)
    points, normals = (points[kept] - centre) / side, None if cloud.normals is None else cloud.normals[first[kept]]
    near, is_sheet = _Neighbourhoods(points), False
    if normals is None and near.thickness > _SHAPELESS:
        vertices, faces, noise = _envelope(points, near.radius(128) / 2)
    else:
        rows, points, noise = near.averaged()
        vertices, faces, is_sheet = _tangent_surface(points, None if normals is None else normals[rows])
    notes = {name: value for name, value in (("noise", float(noise * side)), ("strays", strays)) if value}
    mesh = {"vertices": centre + side * vertices, "faces": faces, "is_sheet": is_sheet, "notes": cloud.notes | notes}
    return dataclasses.replace(cloud, normals=None, colours=None, **mesh)


def _strays(points: np.ndarray) -> np.ndarray:
    spacings, neighbours = KDTree(points, balanced_tree=False).query(points, 2 * _NEIGHBOURS, workers=-1)
    radii = spacings[:, _NEIGHBOURS // 2]
    around = np.median(radii[neighbours[:, 1:]], axis=1)
    is_stray = radii > _STRAY * np.minimum(around, np.median(spacings[:, -1]))
    is_stray[is_stray] = _thickness(points[neighbours[is_stray]]) > _SHAPELESS / 2
    is_stray |= radii > 2 * _STRAY * around
    return is_stray if is_stray.mean() < 0.5 else np.zeros(len(points), bool)


def _lattice(points: np.ndarray, cell: float, margin: float) -> tuple[np.ndarray, tuple[int, ...]]:
    """Its origin and its nodes."""
    return points.min(axis=0) - margin, tuple(((np.ptp(points, axis=0) + 2 * margin) / cell).astype(int) + 2)


def _contour(values: np.ndarray, origin: np.ndarray, cell: float) -> tuple[np.ndarray, np.ndarray]:
    values[np.abs(values) < cell / 1000] = cell / 1000  # So that no two vertices merge.
    for axis in range(3):
        np.moveaxis(values, axis, 0)[[0, -1]] = cell
    if values.min() > 0:
        raise InrError("the cloud's points enclose nothing and lie on no surface; give a denser cloud")
    vertices, faces, _, _ = marching_cubes(values, 0.0)
    return origin + cell * vertices.astype(np.float64), faces.astype(np.int64)


def _envelope(points: np.ndarray, blur: float) -> tuple[np.ndarray, np.ndarray, float]:
    """The solid inside the ridge of the points' density, and their noise, σ.

    The density falls to half its peak at 1.18 σ outside the ridge. Where two faces blur into one, less is taken off.
    """
    cell = max(blur / 2, 1 / 160)
    origin, nodes = _lattice(points, cell, 4 * blur)
    knots, counts = (points - origin) / cell, np.zeros(nodes, np.float32)
    np.add.at(counts, tuple(np.rint(knots).astype(int).T), 1)
    density, window = ndimage.gaussian_filter(counts, blur / cell), round(8 * blur / cell) | 1
    peaks = ndimage.gaussian_filter(ndimage.maximum_filter(density, window), window / 4)
    peaks = np.maximum(peaks, np.average(density, weights=counts) / 2)
    inside = ndimage.binary_fill_holes(density > 0.45 * peaks)
    depths = ndimage.distance_transform_edt(inside) - ndimage.distance_transform_edt(~inside)
    depths = ndimage.gaussian_filter(cell * (depths - np.sign(depths) / 2), 1.2)
    heights = -ndimage.map_coordinates(depths, knots.T, order=1)
    noise = float(np.median(heights[heights > 0])) / 0.39  # The median excess of a normal deviate past 1.18.
    thickest = ndimage.gaussian_filter(ndimage.maximum_filter(depths, window), window / 4)
    return *_contour(np.clip(0.5 * thickest, 0, 1.18 * np.hypot(noise, blur)) - depths, origin, cell), noise


def _tangent_surface(points: np.ndarray, normals: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, bool]:
    """The zero set of the blended heights over the points' tangent planes, and whether it is an open sheet.

    Away from the points, their winding number takes over, which spans the gaps of a scan.
    """
    spacings, neighbours = KDTree(points, balanced_tree=False).query(points, _NEIGHBOURS + 1, workers=-1)
    if normals is None or np.mean(np.einsum("ij,ij->i", normals, normals[neighbours[:, 1]]) < -0.5) > 0.1:
        normals = _oriented_normals(points, normals)
    radii = np.minimum(spacings[:, -1], 2 * np.median(spacings[neighbours, -1], axis=1))
    areas = np.pi * radii**2 / _NEIGHBOURS
    normals = normals * np.copysign(1, areas @ np.einsum("ij,ij->i", normals, points - areas @ points / areas.sum()))
    # Over a closed surface the normals add up to nothing; what is left is the area of the opening.
    is_sheet = bool(norms(areas @ normals) > MOST_LID * areas.sum())
    cell = 1 / np.clip(4 / np.median(radii), *_CELLS)
    origin, nodes = _lattice(points, cell, 3.4 * cell)
    knots, radii = (points - origin) / cell, np.clip(radii / cell, 2, 12)
    far = 0 if is_sheet else _far_field(knots, normals, areas / cell**2, nodes)
    offsets = np.zeros(len(points))
    for _ in range(3):  # The blend lies outside a curved surface, so each plane is moved by what is left at its point.
        weights, sums = np.full(nodes, 1e-3, np.float32), np.zeros(nodes, np.float32)
        _blend((np.ascontiguousarray(knots), np.ascontiguousarray(normals), offsets), radii, sums, weights)
        heights = (sums + np.float32(1e-3) * far) / weights
        offsets -= np.clip(ndimage.map_coordinates(heights, knots.T, order=1), -radii / 8, radii / 8)
    vertices, faces = _contour(heights * np.float32(cell), origin, cell)
    if is_sheet:
        places = (vertices - origin) / cell
        distances, nearest = KDTree(knots).query(places, distance_upper_bound=12, workers=-1)
        is_inner = ((places > 1) & (places < np.array(nodes) - 2)).all(axis=1)
        faces = faces[(is_inner & (distances < 0.6 * np.append(radii, 0)[nearest]))[faces].all(axis=1)]
    return vertices, faces, is_sheet


def _far_field(points: np.ndarray, normals: np.ndarray, areas: np.ndarray, nodes: tuple[int, ...]) -> np.ndarray:
    """A few cells times a half less the winding number, at all `nodes`, from a coarser lattice. Each point stands for
    an equilateral triangle."""
    corners = np.array([[2, 0], [-1, 3**0.5], [-1, -(3**0.5)]]) / 27**0.25
    tree = TriangleTree(points[:, None] + np.sqrt(areas)[:, None, None] * corners @ perpendicular(normals))
    axes = [np.linspace(0, count - 1, 8 + _FAR_CELLS * count // max(nodes)) for count in nodes]
    values = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    values = (4 - 8 * tree.winding(values.reshape(-1, 3)).clip(0, 1)).astype(np.float32).reshape(values.shape[:3])
    for axis, count in zip(axes, nodes):
        hats = np.float32(1 - np.abs(axis[:, None] - np.arange(count)) / axis[1]).clip(0)
        values = np.tensordot(values, hats, (0, 0))
    return values


@jit
def _blend(planes: tuple[np.ndarray, ...], radii: np.ndarray, sums: np.ndarray, weights: np.ndarray) -> None:
    """Each point adds the height over its plane to the nodes about it, with the weight (1 - r² / R²)⁸."""
    knots, normals, offsets = planes
    for n in range(len(knots)):
        x, y, z, reach = knots[n, 0], knots[n, 1], knots[n, 2], 1.5 * radii[n]
        for i in range(max(int(x - reach) + 1, 0), min(int(x + reach) + 1, sums.shape[0])):
            for j in range(max(int(y - reach) + 1, 0), min(int(y + reach) + 1, sums.shape[1])):
                for k in range(max(int(z - reach) + 1, 0), min(int(z + reach) + 1, sums.shape[2])):
                    weight = max(1 - ((i - x) ** 2 + (j - y) ** 2 + (k - z) ** 2) / reach**2, 0.0) ** 8
                    height = (i - x) * normals[n, 0] + (j - y) * normals[n, 1] + (k - z) * normals[n, 2]
                    sums[i, j, k] += weight * (height + offsets[n])
                    weights[i, j, k] += weight


class _Neighbourhoods:
    """Each of a cloud's (N, 3) points with its k nearest, for the k at which a quadric best predicts a point that it
    has not seen. That error is the noise."""

    def __init__(self, points: np.ndarray) -> None:
        self._points, self._tree = points, KDTree(points, balanced_tree=False)
        self._trials = points[:: len(points) // _TRIALS + 1]
        sizes = [_PLANE_POINTS << n for n in range(7) if _PLANE_POINTS << n < len(points) / 8] or [_PLANE_POINTS]
        groups = points[self._tree.query(self._trials, sizes[-1] + 1, workers=-1)[1]]
        thicknesses = np.array([np.median(_thickness(groups[:, :size])) for size in sizes])
        self.thickness = float(thicknesses.min())
        sizes = sizes[np.argmax(thicknesses <= max(_FLAT, self.thickness)) :]
        places = [_onto_quadric(groups[:, 0], groups[:, 1 : size + 1]) for size in sizes]
        errors = np.median(norms(places - groups[:, 0]), axis=1)
        self._size, self._noise = sizes[np.argmin(errors)], float(min(errors)) / 0.6745

    def radius(self, count: int) -> float:
        """The usual distance to the neighbour of that rank."""
        return float(np.median(self._tree.query(self._trials, [min(count, len(self._points))])[0]))

    def averaged(self) -> tuple[np.ndarray, np.ndarray, float]:
        """The rows of as many points as are then worth keeping, those points on their quadrics, and the noise."""
        rows = np.arange(len(self._points))
        if self._size == _PLANE_POINTS:
            return rows, self._points, 0.0

        def moved(points: np.ndarray) -> list[np.ndarray]:
            for _ in range(2):  # Without its own point at first, which may be a stray.
                points = _onto_quadric(points, self._points[self._tree.query(points, self._size + 1)[1][:, 1:]])
            return [points]

        rows = np.random.default_rng(0).permutation(rows)[: len(rows) * 2 * _PLANE_POINTS // self._size]
        return rows, in_batches(moved, self._points[rows], 2**17 // self._size)[0], self._noise


def _thickness(groups: np.ndarray) -> np.ndarray:
    """(N, K, 3) -> (N,) the least standard deviation over the middle one."""
    offsets = groups - groups.mean(axis=1, keepdims=True)
    least, middle, _ = np.linalg.eigvalsh(offsets.mT @ offsets).clip(1e-30).T
    return np.sqrt(least / middle)


def _onto_quadric(points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(N, 3) points, each moved along the normal to the least-squares quadric of its (K, 3) group."""
    centres = groups.mean(axis=1, keepdims=True)
    axes = np.linalg.eigh((groups - centres).mT @ (groups - centres))[1]
    heights, u, v = np.moveaxis((groups - points[:, None]) @ axes, -1, 0)
    radii = np.hypot(u, v).max(axis=1, keepdims=True) + 1e-30
    u, v = u / radii, v / radii
    basis = np.stack([np.ones_like(u), u, v, u * u, u * v, v * v], axis=1)
    weighted = basis * (1.1 - u * u - v * v)[:, None]
    fitted = np.linalg.solve(weighted @ basis.mT + 1e-4 * np.eye(6), weighted @ heights[..., None])
    return points + fitted[:, 0] * axes[:, :, 0]


def _oriented_normals(points: np.ndarray, given: np.ndarray | None) -> np.ndarray:
    """(N, 3) unit normals that agree with their neighbours', and point out of each connected part.

    A missing normal is that of the least-squares plane through the nearest points. Signs then pass along a minimum
    spanning tree, whose edges cost least where two normals are most surely related (Hoppe and others, 1992).
    """
    count = len(points)
    lengths, neighbours = KDTree(points, balanced_tree=False).query(points, _PLANE_POINTS + 1, workers=-1)
    normals = by_rows(lambda group: _plane_normals(points[group]), neighbours) if given is None else given

    def agreement(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cosine between two normals, with one reflected along their chord as on a circle through both points; and
        how far the chord leaves their planes, as it does across a thin wall."""
        chords = unit(points[second] - points[first])
        one, other = (np.einsum("ij,ij->i", chords, normals[end]) for end in (first, second))
        return np.einsum("ij,ij->i", normals[first], normals[second]) - one * other, (np.abs(one) + np.abs(other)) / 2

    first, second = np.repeat(np.arange(count), _PLANE_POINTS), neighbours[:, 1:].ravel()
    cosines, across = agreement(first, second)
    costs = 1.001 - np.abs(cosines) + across
    tree = minimum_spanning_tree(coo_array((costs, (first, second)), shape=(count, count))).tocoo()
    first, second = tree.row.astype(np.int64), tree.col.astype(np.int64)
    upright, flipped = label_sides(first, second, agreement(first, second)[0] < 0, count)
    normals, parts = np.where((flipped < upright)[:, None], -normals, normals), np.minimum(upright, flipped)
    centres = sums_by(parts, points)[parts] / np.bincount(parts)[parts, None]
    volumes = np.bincount(parts, lengths[:, -1] ** 2 * np.einsum("ij,ij->i", normals, points - centres))
    return np.where((volumes < 0)[parts, None], -normals, normals)


def _plane_normals(groups: np.ndarray) -> np.ndarray:
    """(N, K, 3) -> (N, 3). Each group's first point is its own, and nearer points weigh more."""
    squares = np.square(groups - groups[:, :1]).sum(axis=2, keepdims=True)
    weights = np.exp(-2 * squares / squares[:, -1:])
    offsets = groups - (weights * groups).sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)
    return np.linalg.eigh((weights * offsets).mT @ offsets)[1][:, :, 0]
