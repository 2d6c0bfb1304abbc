"""From the parts that a reader found in a file to one checked `Shape`."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.runtime.memory import require_memory
from inr.signals.colours import Colours, Paint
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
    paints: Sequence[Paint] = ()
    paint_of: np.ndarray | int = 0
    """Of each face or point."""

    @property
    def size(self) -> int:
        """The faces, or the points, of all instances."""
        return len(self.vertices if self.faces is None else self.faces) * len(self.transforms)


def assemble(parts: Sequence[Part], name: str, unit: str | None = None) -> Shape:
    """The meshes among `parts` as one, or else their points as one cloud."""
    meshes = [part for part in parts if part.faces is not None and part.size]
    if not (parts := meshes or [part for part in parts if part.size]):
        raise InrError("holds no faces or points (it is empty, truncated or not a mesh); export it again")
    require_size(sum(part.size for part in parts))
    if not meshes:
        points, normals, valid = _joined_clouds(parts)
        return Shape(points, normals=normals, name=name, unit=unit, colours=_joined_colours(parts, valid))
    shape = Shape(*_joined_meshes(meshes), name=name, unit=unit, colours=_joined_colours(meshes))
    if not len(shape.proper_faces):
        raise InrError("no face has any area, so there is no surface; export it again")
    return shape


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


def _joined_clouds(clouds: Sequence[Part]) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """The valid points, their unit normals if the file has any, and which points those are."""
    points = np.concatenate([_placed(cloud.vertices, cloud.transforms).reshape(-1, 3) for cloud in clouds])
    normals = np.concatenate([_placed_normals(cloud) for cloud in clouds])
    length = np.linalg.norm(normals, axis=1)
    has_normal = np.isfinite(length) & (length > 0)
    # Scanners mark a miss by its coordinates or by its normal.
    valid = np.isfinite(points).all(axis=1) & (has_normal | ~has_normal.any())
    if not valid.any():
        raise InrError("no point has finite coordinates; export it again")
    return points[valid], normals[valid] / length[valid, None] if has_normal.any() else None, valid


def _joined_colours(parts: Sequence[Part], kept: Any = ...) -> Colours | None:
    """A part that has none among others that do is white."""
    if not any(part.paints for part in parts):
        return None
    paints, tables = list[Paint](), []
    for part in parts:
        rows, mirrored = np.arange(part.size // len(part.transforms)), np.linalg.det(part.transforms[:, :3, :3]) < 0
        columns = np.broadcast_arrays(len(paints) + part.paint_of, rows, mirrored[:, None])
        tables.append(np.stack(columns, axis=-1, dtype=np.int32).reshape(-1, 3))
        paints += part.paints or [Paint()]
    return Colours(paints, np.concatenate(tables)[kept])


def painted(colours: np.ndarray | None, faces: np.ndarray | None = None) -> list[Paint]:
    """From (N, 3) colours up to 1, 255 or 65,535: of the vertices of `faces`, or else of each face or point."""
    if colours is None:
        return []
    top = 255 if colours.dtype == np.uint8 else next(n for n in (1, 255, np.inf) if not np.nanmax(colours) > 1.01 * n)
    colours = (colours / min(top, 65535)).astype(np.float16)
    return [Paint(colours[:, None] if faces is None else colours.take(faces, axis=0, mode="clip"))]


def read_texture(source: bytes | str, folder: Path, name: str = "") -> Any:
    """For `Paint.texture`, from its bytes or its path. Only a file in the model's `folder` or below it is opened."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(source) if isinstance(source, bytes) else beside(folder, source)) as image:
            return texels_of(image)
    except (OSError, ValueError, Image.DecompressionBombError):
        return name or str(source)


def texels_of(image: Any) -> np.ndarray:
    require_memory(8 * image.width * image.height, "reading a texture")
    is_deep = image.mode.startswith("I")
    return np.asarray(np.asarray(image)[..., None] >> 8 if is_deep else image.convert("RGB"), np.uint8)


def beside(folder: Path, name: str) -> Path:
    """The file that a model names. A path that leads elsewhere is its author's, so only its last part counts."""
    path = PureWindowsPath(name)
    own = folder.joinpath(*path.parts) if not path.anchor and ".." not in path.parts else folder / path.name
    if not (found := next((each for each in (own, folder / path.name) if each.is_file()), None)):
        raise FileNotFoundError(name)
    return found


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
