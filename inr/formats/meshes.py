"""Meshes and oriented point clouds, in and out."""

from __future__ import annotations

import io
import json
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.ply import read_ply
from inr.formats.shape import MESH_OUTPUT_SUFFIXES, SHAPE_SUFFIXES, Shape, area_vectors, unit
from inr.runtime.files import atomic, suffix
from inr.runtime.memory import require_memory

MAX_ELEMENTS = 50_000_000
"""The most faces or points in one shape, counting every instance in a scene."""
MAX_FILE_BYTES = 4 << 30

_BYTES_PER_ELEMENT = 700  # the peak while a face is welded, oriented and put in a tree
_MEMORY_PER_FILE_BYTE = 12  # the peak while text is parsed
_SINGLE_PRECISION_ERROR = 1e-5  # of the longest side: a tenth of the error of the best fits
_GLB_FAN = 6  # a kind of primitive that trimesh skips without a word
_COMPRESSED_GLB = {"KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression"}


def read_shape(path: str | Path) -> Shape:
    """Read a mesh, a scene or an oriented point cloud. Only this file is opened: no texture, material or link."""
    path, kind = Path(path), suffix(path)
    if kind not in SHAPE_SUFFIXES:
        raise InrError(f"{path}: not a mesh format that can be read; use one of {', '.join(SHAPE_SUFFIXES)}")
    try:
        size = path.stat().st_size
        if size > MAX_FILE_BYTES:
            raise InrError(f"{path}: a mesh file may have at most {MAX_FILE_BYTES >> 30} GiB; decimate it first")
        require_memory(size * _MEMORY_PER_FILE_BYTE, f"reading {path}")
        data = path.read_bytes()
    except OSError as error:
        raise InrError(f"{path}: cannot be read ({error.strerror}); check the path") from error
    if not data:
        raise InrError(f"{path}: the file is empty; export the shape again")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return _READERS.get(kind, _read_scene)(data, kind, str(path))
    except (InrError, MemoryError):
        raise
    except Exception as error:  # trimesh's parsers fail with whatever the bad byte happens to cause
        cause = " ".join(str(error).split())[:80] or type(error).__name__
        raise InrError(
            f"{path}: truncated, or not a valid {kind[1:].upper()} file ({cause}); export it again"
        ) from error


def shape_from_trimesh(geometry: Any, name: str = "the shape") -> Shape:
    """A `trimesh.Trimesh`, `Scene` or `PointCloud` as one shape, with every instance in its place."""
    import trimesh

    if isinstance(geometry, trimesh.Scene):
        nodes = [geometry.graph[node] for node in geometry.graph.nodes_geometry]
        parts = [(geometry.geometry[key], transform) for transform, key in nodes]
    else:
        parts = [(geometry, np.eye(4))]
    meshes = [(part, transform) for part, transform in parts if len(getattr(part, "faces", ()))]
    if meshes:
        _require_size(sum(len(mesh.faces) for mesh, _ in meshes), name)
        vertices, faces, start = [], [], 0
        for mesh, transform in meshes:
            _require_indices(mesh.faces, len(mesh.vertices), name)
            mirrored = np.linalg.det(transform[:3, :3]) < 0
            vertices.append(_moved(mesh.vertices, transform))
            faces.append(np.asarray(mesh.faces)[:, :: -1 if mirrored else 1] + start)
            start += len(mesh.vertices)
        return _mesh(np.concatenate(vertices), np.concatenate(faces), name)
    clouds = [(part, transform) for part, transform in parts if len(getattr(part, "vertices", ()))]
    if not clouds:
        raise InrError(f"{name}: holds no faces or points (it is empty, truncated or not a mesh); export it again")
    points = np.concatenate([_moved(cloud.vertices, transform) for cloud, transform in clouds])
    normals = [_stored_normals(cloud) @ np.linalg.inv(transform[:3, :3]) for cloud, transform in clouds]
    return _cloud(points, np.concatenate(normals), name)


def _moved(points: np.ndarray, transform: np.ndarray) -> np.ndarray:
    return np.asarray(points, np.float64) @ transform[:3, :3].T + transform[:3, 3]


def _stored_normals(cloud: Any) -> np.ndarray:
    """trimesh's clouds have no place for normals: they stay among the raw PLY columns, or are set by the user."""
    for attribute in ("normals", "vertex_normals"):
        if np.shape(getattr(cloud, attribute, ())) == np.shape(cloud.vertices):
            return np.asarray(getattr(cloud, attribute), np.float64)
    try:
        columns = cloud.metadata["_ply_raw"]["vertex"]["data"]
        return np.column_stack([columns[key] for key in ("nx", "ny", "nz")]).astype(np.float64)
    except (KeyError, ValueError):
        return np.zeros((len(cloud.vertices), 3))


def _require_size(count: int, name: str) -> None:
    if count > MAX_ELEMENTS:
        raise InrError(f"{name}: {count:,} faces or points are over the limit of {MAX_ELEMENTS:,}; decimate it first")
    require_memory(count * _BYTES_PER_ELEMENT, f"{name}, with {count:,} faces or points,")


def _require_indices(faces: np.ndarray, vertices: int, name: str) -> None:
    if len(faces) and not 0 <= faces.min() <= faces.max() < vertices:
        raise InrError(f"{name}: faces use vertices that it does not have (it has {vertices:,}); export it again")


def _mesh(vertices: np.ndarray, faces: np.ndarray, name: str) -> Shape:
    if not np.isfinite(vertices).all(axis=1)[faces].all():
        raise InrError(f"{name}: some faces have NaN or infinite corners; delete them and export it again")
    shape = Shape(vertices, np.asarray(faces, np.int64), name=name)
    if not len(shape.proper_faces):
        raise InrError(f"{name}: no face has any area, so there is no surface; export it again")
    return shape


def _cloud(points: np.ndarray, normals: np.ndarray | None, name: str) -> Shape:
    if normals is None or not normals.any():
        raise InrError(
            f"{name}: points without faces or normals have no inside; "
            "estimate oriented normals (MeshLab and Open3D can) and save x y z nx ny nz as PLY or XYZ"
        )
    _require_size(len(points), name)
    length = np.linalg.norm(normals, axis=1)
    valid = np.isfinite(points).all(axis=1) & np.isfinite(length) & (length > 0)  # scanners mark misses in both ways
    if not valid.any():
        raise InrError(f"{name}: no point has finite coordinates and a normal; export it again")
    return Shape(points[valid], normals=normals[valid] / length[valid, None], name=name)


def _read_scene(data: bytes, kind: str, name: str) -> Shape:
    import trimesh

    # An empty resolver leaves trimesh no way to open whatever the file refers to.
    scene = trimesh.load_scene(io.BytesIO(data), kind[1:], resolver={}, process=False, skip_materials=True)
    return shape_from_trimesh(scene, name)


def _read_glb(data: bytes, kind: str, name: str) -> Shape:
    if data[:4] != b"glTF" or len(data) < int.from_bytes(data[8:12], "little"):
        raise ValueError("the header does not match the contents")
    header = json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])
    if compression := _COMPRESSED_GLB.intersection(header.get("extensionsRequired", ())):
        raise InrError(f"{name}: its meshes are compressed with {min(compression)}; export it without compression")
    if any(not buffer.get("uri", "data:").startswith("data:") for buffer in header.get("buffers", ())):
        raise InrError(f"{name}: its geometry is in another file, which is not followed; export a self-contained GLB")
    if any(part.get("mode") == _GLB_FAN for mesh in header.get("meshes", ()) for part in mesh["primitives"]):
        raise InrError(f"{name}: it has triangle fans, which cannot be read; export it as plain triangles")
    return _read_scene(data, kind, name)


def _plain(text: bytes) -> bytes:
    """Without what trimesh misreads: tabs, indents, and a byte-order mark or names in some other encoding."""
    return re.sub(rb"\n +", b"\n", text.translate(bytes.maketrans(b"\t", b" "), bytes(range(128, 256))).lstrip())


def _read_stl(data: bytes, kind: str, name: str) -> Shape:
    size = 84 + 50 * int.from_bytes(data[80:84], "little")  # text in place of the count gives many gigabytes
    if 84 < size <= len(data) < size + 50:  # some writers add a line end or padding
        return _read_scene(data[:size], kind, name)
    if data.lower().rfind(b"endsolid") <= data.lower().rfind(b"endfacet"):
        raise ValueError("it ends before its last face")
    return _read_scene(_plain(data), kind, name)


def _read_obj(data: bytes, kind: str, name: str) -> Shape:
    data = _plain(data)
    if re.search(rb"^f\s", data, re.MULTILINE) or not re.search(rb"^vn\s", data, re.MULTILINE):
        return _read_scene(data, kind, name)
    # trimesh drops the normals of a file without faces.
    rows = (re.findall(rb"^%b\s(.*)" % key, data, re.MULTILINE) for key in (b"v", b"vn"))
    points, normals = (np.loadtxt(lines, usecols=(0, 1, 2), ndmin=2) for lines in rows)
    return _cloud(points, normals if len(normals) == len(points) else None, name)


def _read_off(data: bytes, kind: str, name: str) -> Shape:
    data = _plain(data)
    rows = [
        row for row in re.sub(rb"#.*|\A[^#]*?OFF|^\w*OFF", b"", data, flags=re.MULTILINE).splitlines() if row.strip()
    ]
    vertices, faces = map(int, rows[0].split()[:2])
    if len(rows) <= vertices + faces:
        raise ValueError("it has fewer rows than its header says")
    return _read_scene(data, kind, name)


def _read_ply(data: bytes, kind: str, name: str) -> Shape:
    vertices, faces, normals = read_ply(data)
    if faces is None:
        return _cloud(vertices, normals, name)
    _require_size(len(faces), name)
    _require_indices(faces, len(vertices), name)
    return _mesh(vertices, faces, name)


def _read_xyz(data: bytes, kind: str, name: str) -> Shape:
    """Rows of x y z and further columns, of which the normals are the three neighbours that have unit length."""
    rows = data.decode("utf-8-sig").replace(",", " ").replace(";", " ").strip().splitlines()
    titled = len(rows[0].split()) == 1 or rows[0].lstrip(' "')[0].isalpha()  # a count of points, or column names
    table = np.loadtxt(rows[titled:], comments=("#", "//"), ndmin=2)
    if table.shape[1] < 3:
        raise ValueError("it has fewer than three columns")
    for start in range(table.shape[1] - 3, 2, -1):
        normals = table[:, start : start + 3]
        length = np.linalg.norm(normals, axis=1)
        if (normals < 0).any() and np.quantile(np.abs(length[length > 0] - 1), 0.9) < 0.02:
            return _cloud(table[:, :3], normals, name)
    unscaled = table.shape[1] == 6 and (table[:, 3:] < 0).any()  # colours are never negative
    return _cloud(table[:, :3], table[:, 3:] if unscaled else None, name)


_READERS = {
    ".glb": _read_glb,
    ".obj": _read_obj,
    ".off": _read_off,
    ".ply": _read_ply,
    ".stl": _read_stl,
    ".xyz": _read_xyz,
}


def write_mesh(vertices: np.ndarray, faces: np.ndarray, path: str | Path) -> None:
    """Write (V, 3) vertices and (F, 3) faces in the format that the suffix names, wherever the mesh lies."""
    kind = suffix(path)
    if kind not in MESH_OUTPUT_SUFFIXES:
        raise InrError(f"{path}: not a mesh format that can be written; use one of {', '.join(MESH_OUTPUT_SUFFIXES)}")
    if not len(faces):
        raise InrError(f"{path}: there is no surface to write; try a higher resolution")
    vertices = np.asarray(vertices, np.float64)
    single = _fits_single_precision(vertices)
    if kind == ".stl" and not single:
        raise InrError(
            f"{path}: STL's 32-bit coordinates cannot hold this mesh, {np.abs(vertices).max():.3g} units "
            "from the origin; write .ply, .obj or .glb"
        )
    with atomic(path) as temporary, open(temporary, "wb") as file:
        _WRITERS[kind](file, vertices, faces, single)


def _fits_single_precision(vertices: np.ndarray) -> bool:
    """Whether rounding to float32 neither moves a vertex noticeably nor merges two."""

    def distinct(points: np.ndarray) -> int:
        return int(np.diff(points[np.lexsort(points.T)], axis=0).any(axis=1).sum())

    rounded = vertices.astype(np.float32)
    if np.abs(rounded - vertices).max() > _SINGLE_PRECISION_ERROR * np.ptp(vertices, axis=0).max():
        return False
    kept = distinct(rounded)
    return kept == len(vertices) - 1 or kept == distinct(vertices)


_ROWS = 1 << 17  # written at a time, so that a mesh of millions of faces needs no second copy


def _write_ply(file: Any, vertices: np.ndarray, faces: np.ndarray, single: bool) -> None:
    properties = "".join(f"property {'float' if single else 'double'} {axis}\n" for axis in "xyz")
    file.write(
        f"ply\nformat binary_little_endian 1.0\nelement vertex {len(vertices)}\n{properties}"
        f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n".encode()
    )
    file.write(vertices.astype("<f4" if single else "<f8").tobytes())
    records = np.empty(len(faces), [("count", "u1"), ("corners", "<i4", 3)])
    records["count"], records["corners"] = 3, faces
    file.write(records.tobytes())


def _write_obj(file: Any, vertices: np.ndarray, faces: np.ndarray, single: bool) -> None:
    number = b" %.9g" if single else b" %.17g"
    for line, table in ((b"v" + 3 * number + b"\n", vertices), (b"f %d %d %d\n", faces + 1)):
        for start in range(0, len(table), _ROWS):
            rows = table[start : start + _ROWS]
            file.write(line * len(rows) % tuple(rows.ravel().tolist()))


def _write_stl(file: Any, vertices: np.ndarray, faces: np.ndarray, single: bool) -> None:
    file.write(bytes(80) + len(faces).to_bytes(4, "little"))
    for start in range(0, len(faces), _ROWS):
        triangles = vertices[faces[start : start + _ROWS]]
        records = np.zeros(len(triangles), [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("unused", "<u2")])
        records["normal"], records["corners"] = unit(area_vectors(triangles)), triangles
        file.write(records.tobytes())


def _write_glb(file: Any, vertices: np.ndarray, faces: np.ndarray, single: bool) -> None:
    """Vertices are float32, but a node's transform is text: it carries the offset of a distant mesh."""
    import trimesh

    offset = np.zeros(3) if single else vertices.mean(axis=0)
    scene = trimesh.Scene()
    mesh = trimesh.Trimesh(vertices - offset, faces, process=False)
    scene.add_geometry(mesh, transform=trimesh.transformations.translation_matrix(offset))
    file.write(scene.export(file_type="glb"))


_WRITERS = {".glb": _write_glb, ".obj": _write_obj, ".ply": _write_ply, ".stl": _write_stl}
