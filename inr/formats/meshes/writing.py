"""From vertices and faces to a file whose suffix picks the format."""

from __future__ import annotations

import zipfile
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.meshes import threemf
from inr.runtime.files import PathLike, atomic, require_space, suffix
from inr.signals.colours import to_linear
from inr.signals.shape import MESH_OUTPUT_SUFFIXES, METRES, area_vectors, unit

_SINGLE_PRECISION_ERROR = 1e-5  # of the longest side: a tenth of the error of the best fits
_LEAST_BYTES_PER_FACE = {".3mf": 4, ".glb": 18, ".obj": 20, ".ply": 19, ".stl": 50}
_ROWS = 1 << 17  # written at a time, so that a mesh of millions of faces needs no second copy
_ZIP64_FACES = 10_000_000  # Their XML nears 2 GiB. Some slicers cannot read Zip64, so smaller files do without.
_XML = '<?xml version="1.0" encoding="UTF-8"?>\n'
_PACKAGE = "http://schemas.openxmlformats.org/package/2006"
_3MF_PARTS = {
    "[Content_Types].xml": f'<Types xmlns="{_PACKAGE}/content-types">'
    '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
    '<Default Extension="model" ContentType="application/vnd.ms-package.3dmanufacturing-3dmodel+xml"/></Types>',
    "_rels/.rels": f'<Relationships xmlns="{_PACKAGE}/relationships">'
    f'<Relationship Id="model" Target="/3D/3dmodel.model" Type="{threemf.SCHEMAS}/2013/01/3dmodel"/></Relationships>',
}


def write_mesh(
    vertices: np.ndarray,
    faces: np.ndarray,
    path: PathLike,
    length_unit: str | None = None,
    colours: np.ndarray | None = None,
) -> None:
    """Write (V, 3) vertices and (F, 3) faces in the format that the suffix names, wherever the mesh lies.

    With a `length_unit`, GLB is scaled to its metres and 3MF names the unit. The other formats have none.
    PLY, OBJ and GLB keep the vertices' (V, 3) sRGB `colours`, from 0 to 1.
    """
    kind = suffix(path)
    if kind not in MESH_OUTPUT_SUFFIXES:
        raise InrError(f"{path}: not a mesh format that can be written; use one of {', '.join(MESH_OUTPUT_SUFFIXES)}")
    if not len(faces):
        raise InrError(f"{path}: there is no surface to write; try a higher resolution")
    vertices = np.asarray(vertices, np.float64)
    require_space(path, _LEAST_BYTES_PER_FACE[kind] * len(faces))
    if length_unit is not None and (kind == ".glb" or (kind == ".3mf" and length_unit not in threemf.UNITS.values())):
        vertices, length_unit = vertices * METRES[length_unit], "m"
    single = _fits_single_precision(vertices)
    if kind == ".stl" and not single:
        cause = f"STL's 32-bit coordinates cannot hold this mesh, {np.abs(vertices).max():.3g} units from the origin"
        raise InrError(f"{path}: {cause}; write .ply, .obj or .glb")
    with atomic(path) as temporary, open(temporary, "wb") as file:
        if kind == ".3mf":
            _write_3mf(file, vertices, faces, single, length_unit or "mm")
        elif kind == ".stl":
            _write_stl(file, vertices, faces)
        else:
            {".glb": _write_glb, ".obj": _write_obj, ".ply": _write_ply}[kind](file, vertices, faces, single, colours)


def _fits_single_precision(vertices: np.ndarray) -> bool:
    """Whether rounding to float32 neither moves a vertex noticeably nor merges two."""

    def distinct(points: np.ndarray) -> int:
        return int(np.diff(points[np.lexsort(points.T)], axis=0).any(axis=1).sum())

    rounded = vertices.astype(np.float32)
    if np.abs(rounded - vertices).max() > _SINGLE_PRECISION_ERROR * np.ptp(vertices, axis=0).max():
        return False
    kept = distinct(rounded)
    return kept == len(vertices) - 1 or kept == distinct(vertices)


def _write_ply(file: Any, vertices: np.ndarray, faces: np.ndarray, single: bool, colours: Any) -> None:
    properties = "".join(f"property {'float' if single else 'double'} {axis}\n" for axis in "xyz")
    properties += "".join(f"property uchar {name}\n" for name in ("red", "green", "blue") if colours is not None)
    file.write(
        f"ply\nformat binary_little_endian 1.0\nelement vertex {len(vertices)}\n{properties}"
        f"element face {len(faces)}\nproperty list uchar int vertex_indices\nend_header\n".encode()
    )
    rows = np.ascontiguousarray(vertices, "<f4" if single else "<f8").view(np.uint8)
    file.write((rows if colours is None else np.hstack([rows, np.rint(255 * colours).astype(np.uint8)])).tobytes())
    records = np.empty(len(faces), [("count", "u1"), ("corners", "<i4", 3)])
    records["count"], records["corners"] = 3, faces
    file.write(records.tobytes())


def _write_obj(file: Any, vertices: np.ndarray, faces: np.ndarray, single: bool, colours: Any) -> None:
    number = b" %.9g" if single else b" %.17g"
    table = vertices if colours is None else np.hstack([vertices, colours])
    _write_rows(file, b"v" + 3 * number + (table.shape[1] - 3) * b" %.4f" + b"\n", table)
    _write_rows(file, b"f %d %d %d\n", faces + 1)


def _write_rows(file: Any, line: bytes, table: np.ndarray) -> None:
    for start in range(0, len(table), _ROWS):
        rows = table[start : start + _ROWS]
        file.write(line * len(rows) % tuple(rows.ravel().tolist()))


def _write_3mf(file: Any, vertices: np.ndarray, faces: np.ndarray, single: bool, length_unit: str) -> None:
    word = {ours: theirs for theirs, ours in threemf.UNITS.items()}[length_unit]
    number = b"%.9g" if single else b"%.17g"
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, text in _3MF_PARTS.items():
            with archive.open(name, "w") as part:  # Unlike writestr, this stores no time of day.
                part.write((_XML + text).encode())
        with archive.open("3D/3dmodel.model", "w", force_zip64=len(faces) > _ZIP64_FACES) as part:
            part.write(f'{_XML}<model unit="{word}" xmlns="{threemf.SCHEMAS}/core/2015/02">'.encode())
            part.write(b'<resources><object id="1" type="model"><mesh><vertices>\n')
            _write_rows(part, b'<vertex x="%b" y="%b" z="%b"/>\n' % (number, number, number), vertices)
            part.write(b"</vertices><triangles>\n")
            _write_rows(part, b'<triangle v1="%d" v2="%d" v3="%d"/>\n', faces)
            part.write(b'</triangles></mesh></object></resources><build><item objectid="1"/></build></model>\n')


def _write_stl(file: Any, vertices: np.ndarray, faces: np.ndarray) -> None:
    file.write(bytes(80) + len(faces).to_bytes(4, "little"))
    for start in range(0, len(faces), _ROWS):
        triangles = vertices[faces[start : start + _ROWS]]
        records = np.zeros(len(triangles), [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("unused", "<u2")])
        records["normal"], records["corners"] = unit(area_vectors(triangles)), triangles
        file.write(records.tobytes())


def _write_glb(file: Any, vertices: np.ndarray, faces: np.ndarray, single: bool, colours: Any) -> None:
    """Vertices are float32, but a node's transform is text: it carries the offset of a distant mesh."""
    import trimesh

    offset = np.zeros(3) if single else vertices.mean(axis=0)
    scene = trimesh.Scene()
    linear = None if colours is None else np.rint(255 * to_linear(colours)).astype(np.uint8)
    mesh = trimesh.Trimesh(vertices - offset, faces, vertex_colors=linear, process=False)
    scene.add_geometry(mesh, transform=trimesh.transformations.translation_matrix(offset))
    file.write(scene.export(file_type="glb"))
