"""From the parts that a reader found in a file to one checked `Shape`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from inr.errors import InrError
from inr.runtime.memory import require_memory
from inr.signals.shape import Shape

MAX_ELEMENTS = 50_000_000
"""The most faces or points in one shape, counting every instance in a scene."""

_BYTES_PER_ELEMENT = 700  # the peak while a face is welded, oriented and put in a tree


@dataclass(frozen=True)
class Part:
    """A mesh, or a cloud if it has no `faces`, and every place where it stands."""

    vertices: np.ndarray
    """(V, 3)"""
    faces: np.ndarray | None = None
    """(F, 3)"""
    normals: np.ndarray | None = None
    """(V, 3), of any length."""
    transforms: np.ndarray = field(default_factory=lambda: np.eye(4)[None])
    """(K, 4, 4): a matrix for each instance, which acts on columns."""

    @property
    def size(self) -> int:
        """The faces, or the points, of all instances."""
        return len(self.vertices if self.faces is None else self.faces) * len(self.transforms)


def assemble(parts: Sequence[Part], name: str, unit: str | None = None) -> Shape:
    """The meshes among `parts` as one, or else their points as one cloud."""
    if meshes := [part for part in parts if part.faces is not None and part.size]:
        require_size(sum(part.size for part in meshes))
        shape = Shape(*_joined_meshes(meshes), name=name, unit=unit)
        if not len(shape.proper_faces):
            raise InrError("no face has any area, so there is no surface; export it again")
        return shape
    if clouds := [part for part in parts if part.faces is None and part.size]:
        require_size(sum(part.size for part in clouds))
        points, normals = _joined_clouds(clouds)
        return Shape(points, normals=normals, name=name, unit=unit)
    raise InrError("holds no faces or points (it is empty, truncated or not a mesh); export it again")


def require_size(count: int) -> None:
    if count > MAX_ELEMENTS:
        raise InrError(f"{count:,} faces or points are over the limit of {MAX_ELEMENTS:,}; decimate it first")
    require_memory(count * _BYTES_PER_ELEMENT, f"with {count:,} faces or points, it")


def _joined_meshes(meshes: Sequence[Part]) -> tuple[np.ndarray, np.ndarray]:
    all_vertices, all_faces, start = [], [], 0
    for mesh in meshes:
        vertices, faces = np.asarray(mesh.vertices), np.asarray(mesh.faces, np.int64)
        if not 0 <= faces.min() <= faces.max() < len(vertices):
            raise InrError(f"faces use vertices that it does not have (it has {len(vertices):,}); export it again")
        if len(vertices) > faces.size:  # Many parts may index one long list of vertices.
            used, corners = np.unique(faces, return_inverse=True)
            vertices, faces = vertices[used], corners.reshape(-1, 3)
        placed = _placed(vertices, mesh.transforms)
        if not np.isfinite(placed).all(axis=(0, 2))[faces].all():
            raise InrError("some faces have NaN or infinite corners; delete them and export it again")
        mirrored = np.linalg.det(mesh.transforms[:, :3, :3]) < 0
        firsts = start + len(vertices) * np.arange(len(mesh.transforms))
        all_faces.append(np.where(mirrored[:, None, None], faces[:, ::-1], faces) + firsts[:, None, None])
        all_vertices.append(placed.reshape(-1, 3))
        start += len(all_vertices[-1])
    return np.concatenate(all_vertices), np.concatenate([faces.reshape(-1, 3) for faces in all_faces])


def _joined_clouds(clouds: Sequence[Part]) -> tuple[np.ndarray, np.ndarray | None]:
    """The valid points, and their unit normals if the file has any."""
    points = np.concatenate([_placed(cloud.vertices, cloud.transforms).reshape(-1, 3) for cloud in clouds])
    normals = np.concatenate([_placed_normals(cloud) for cloud in clouds])
    length = np.linalg.norm(normals, axis=1)
    has_normal = np.isfinite(length) & (length > 0)
    # Scanners mark a miss by its coordinates or by its normal.
    valid = np.isfinite(points).all(axis=1) & (has_normal | ~has_normal.any())
    if not valid.any():
        raise InrError("no point has finite coordinates; export it again")
    return points[valid], normals[valid] / length[valid, None] if has_normal.any() else None


def _placed(points: np.ndarray, transforms: np.ndarray) -> np.ndarray:
    """(V, 3) -> (K, V, 3)"""
    return np.asarray(points, np.float64) @ transforms[:, :3, :3].mT + transforms[:, None, :3, 3]


def _placed_normals(cloud: Part) -> np.ndarray:
    if cloud.normals is None:
        return np.zeros((cloud.size, 3))
    return (cloud.normals @ np.linalg.pinv(cloud.transforms[:, :3, :3])).reshape(-1, 3)


def fans(corners: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Polygons as triangles about their first corners. `corners` has all polygons end to end, with `counts` in each."""
    if (counts == 3).all():
        return corners.reshape(-1, 3)
    first = np.repeat(np.cumsum(counts) - counts, counts)
    last = np.flatnonzero(np.arange(len(corners)) - first >= 2)
    return np.column_stack([corners[first[last]], corners[last - 1], corners[last]])


def strips(corners: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Strips as triangles. A strip ends with its row or at -1, and every second triangle in it is reversed."""
    corners = np.insert(corners, np.cumsum(counts) - counts, -1)
    position = np.arange(len(corners))
    place = position - np.maximum.accumulate(np.where(corners < 0, position, 0))
    last = np.flatnonzero(place >= 3)
    even = 1 - place[last] % 2
    return np.column_stack([corners[last - 2 + even], corners[last - 1 - even], corners[last]])
