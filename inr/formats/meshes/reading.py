"""Meshes and oriented point clouds, from files and from trimesh objects. Libraries read STL and STEP."""

from __future__ import annotations

import contextlib
import importlib.util
import io
import math
import re
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.meshes.gltf import Document, read_gltf
from inr.formats.meshes.parts import Part, assemble, painted, texels_of
from inr.formats.meshes.ply import read_ply
from inr.formats.meshes.text import read_obj, read_off, read_xyz
from inr.formats.meshes.threemf import read_3mf
from inr.runtime.files import suffix
from inr.runtime.memory import require_memory
from inr.signals.colours import Paint, to_srgb
from inr.signals.shape import METRES, SHAPE_SUFFIXES, Shape

MAX_FILE_BYTES = 4 << 30

_MEMORY_PER_FILE_BYTE = 12  # the peak while text is parsed
_DEFLECTION = 5e-5
"""How far a triangle may lie from a STEP model's surface, over the longest side: half the error of the best fits."""
_ANGLE = 0.25
"""The most radians between neighbouring triangles, which keeps small holes round."""
_STEP_UNITS = {".NANO.": "nm", ".MICRO.": "um", ".MILLI.": "mm", ".CENTI.": "cm", "$": "m", ".KILO.": "km"}
_STEP_UNITS |= {"'INCH'": "inch", "'FOOT'": "foot", "'METRE'": "m", "'CENTIMETRE'": "cm"}
_CONVERT = "import sys, cascadio; cascadio.step_to_glb('in.step', 'out.glb', *map(float, sys.argv[1:]))"


def read_shape(path: str | Path) -> Shape:
    """Read a mesh, a scene or an oriented point cloud. No file outside its folder is opened, and no link."""
    path = Path(path)
    with _named_errors(path), warnings.catch_warnings(action="ignore"):
        parts, unit = _read_parts(path)
        return assemble(parts, str(path), unit)


def buffer_files(path: Path) -> list[Path]:
    """The files that hold a .gltf's arrays."""
    with _named_errors(path):
        return Document(_contents(path), path.parent).buffer_files()


@contextlib.contextmanager
def _named_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InrError as error:
        raise InrError(f"{path}: {error}") from error
    except OSError as error:
        raise InrError(f"{path}: cannot be read ({error.strerror or error}); check the path") from error
    except MemoryError:
        raise
    except Exception as error:  # A parser fails with whatever the bad byte happens to cause.
        cause = " ".join(str(error).split())[:100] or type(error).__name__
        cause = f"it lacks {cause}" if isinstance(error, KeyError) else cause
        kind = suffix(path)[1:].upper()
        raise InrError(f"{path}: truncated, or not a valid {kind} file ({cause}); export it again") from error


def _contents(path: Path) -> bytes:
    size = path.stat().st_size
    if size > MAX_FILE_BYTES:
        raise InrError(f"a mesh file may have at most {MAX_FILE_BYTES >> 30} GiB; decimate it first")
    require_memory(size * _MEMORY_PER_FILE_BYTE, "reading it")
    if not (data := path.read_bytes()):
        raise InrError("the file is empty; export the shape again")
    return data


def _read_parts(path: Path) -> tuple[list[Part], str | None]:
    """The parts, and their unit if the format has one."""
    if (kind := suffix(path)) not in SHAPE_SUFFIXES:
        raise InrError(f"not a mesh format that can be read; use one of {', '.join(SHAPE_SUFFIXES)}")
    data = _contents(path)
    if kind in (".glb", ".gltf"):
        return read_gltf(Document(data, path.parent)), "m"
    if kind == ".3mf":
        return read_3mf(data)
    if kind in (".step", ".stp"):
        return _read_step(data)
    if kind == ".stl":
        return _read_stl(data), None
    if kind in (".obj", ".ply"):
        return [(read_obj if kind == ".obj" else read_ply)(data, path.parent)], None
    return [(read_off if kind == ".off" else read_xyz)(data)], None


def _read_stl(data: bytes) -> list[Part]:
    import trimesh

    size = 84 + 50 * int.from_bytes(data[80:84], "little")  # text in place of the count gives many gigabytes
    if 84 < size <= len(data) < size + 50:  # some writers add a line end or padding
        data = data[:size]
    elif data.lower().rfind(b"endsolid") <= data.lower().rfind(b"endfacet"):
        raise ValueError("it ends before its last face")
    else:
        # trimesh misreads tabs, indents, and a byte-order mark or names in some other encoding.
        data = data.translate(bytes.maketrans(b"\t\r", b" \n"), bytes(range(128, 256)))
        data = re.sub(rb"\n +", b"\n", data.lstrip())
    return _trimesh_parts(trimesh.load_scene(io.BytesIO(data), "stl", process=False))


def shape_from_trimesh(geometry: Any, name: str = "the shape") -> Shape:
    """A `trimesh.Trimesh`, `Scene` or `PointCloud` as one shape, with every instance in its place."""
    try:
        return assemble(_trimesh_parts(geometry), name, _trimesh_unit(geometry))
    except InrError as error:
        raise InrError(f"{name}: {error}") from error


def _trimesh_parts(geometry: Any) -> list[Part]:
    import trimesh

    if isinstance(geometry, trimesh.Scene):
        nodes = [geometry.graph[node] for node in geometry.graph.nodes_geometry]
        placed = [(geometry.geometry[key], transform) for transform, key in nodes]
    else:
        placed = [(geometry, np.eye(4))]
    parts = {}
    for key, each in {id(each): each for each, _ in placed}.items():
        faces = np.asarray(each.faces) if len(getattr(each, "faces", ())) else None
        if len(getattr(each, "vertices", ())) or faces is not None:
            normals = _stored_normals(each) if faces is None else None
            parts[key] = Part(each.vertices, faces, normals, paints=_trimesh_paints(each, faces))
    return [replace(parts[id(each)], transforms=transform[None]) for each, transform in placed if id(each) in parts]


def _trimesh_paints(geometry: Any, faces: np.ndarray | None) -> list[Paint]:
    visual: Any = getattr(geometry, "visual", None)
    kind = getattr(visual, "kind", None)
    if kind in ("vertex", "face"):
        colours = np.asarray(visual.vertex_colors if kind == "vertex" else visual.face_colors)
        has_colours = colours.ndim == 2 and len(colours)
        return painted(colours[:, :3], faces if kind == "vertex" else None) if has_colours else []
    if kind != "texture" or faces is None:
        return []
    material = visual.material
    image = getattr(material, "baseColorTexture", None) or getattr(material, "image", None)
    uvs = None if visual.uv is None or len(visual.uv) != len(geometry.vertices) else visual.uv[faces] * [1, -1] + [0, 1]
    colour = 1.0 if image or not hasattr(material, "diffuse") else material.diffuse[:3] / 255
    if (factor := getattr(material, "baseColorFactor", None)) is not None:
        colour = to_srgb(factor[:3] / 255)
    return [Paint(colour, uvs, image and texels_of(image))]


def _trimesh_unit(geometry: Any) -> str | None:
    from trimesh.units import unit_conversion

    try:
        metres = unit_conversion(geometry.units, "meters")
    except (AttributeError, KeyError, ValueError):
        return None
    return next((unit for unit, length in METRES.items() if math.isclose(length, metres, rel_tol=1e-6)), None)


def _stored_normals(cloud: Any) -> np.ndarray | None:
    """trimesh's clouds have no place for normals: they stay among the raw PLY columns, or are set by the user."""
    for attribute in ("normals", "vertex_normals"):
        if np.shape(getattr(cloud, attribute, ())) == np.shape(cloud.vertices):
            return np.asarray(getattr(cloud, attribute), np.float64)
    try:
        columns = cloud.metadata["_ply_raw"]["vertex"]["data"]
        return np.column_stack([columns[key] for key in ("nx", "ny", "nz")]).astype(np.float64)
    except (KeyError, ValueError):
        return None


def _read_step(data: bytes) -> tuple[list[Part], str]:
    """The triangles that OpenCASCADE makes of a STEP model, in the unit that it was drawn in; and that unit."""
    if b"ISO-10303-21" not in data[:1024] or b"END-ISO-10303-21" not in data:
        raise ValueError("it does not start and end with ISO-10303-21")
    if importlib.util.find_spec("cascadio") is None:
        raise InrError("STEP files need cascadio: run pip install 'inr[step]'")
    if re.search(rb"=\s*DOCUMENT_FILE\s*\(", data) and re.search(rb"(?i)\.ste?p'", data.partition(b"ENDSEC")[2]):
        raise InrError("it is an assembly whose parts are in other files; export it as one STEP file")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.step").write_bytes(data)
        # The deflection is a length, in millimetres, so a rough mesh must first give the model's size.
        longest_side = assemble(_triangulated(Path(folder), 1e9, 0.5), "").longest_side
        parts = _triangulated(Path(folder), _DEFLECTION * longest_side / METRES["mm"], _ANGLE)
    unit = _length_unit(data)
    from_metres = np.diag([*[1 / METRES[unit]] * 3, 1])
    return [replace(part, transforms=from_metres @ part.transforms) for part in parts], unit


def _triangulated(folder: Path, deflection: float, angle: float) -> list[Part]:
    """In metres. OpenCASCADE gets a process of its own, since it prints to standard output and may crash."""
    output = folder / "out.glb"
    output.unlink(missing_ok=True)
    command = [sys.executable, "-c", _CONVERT, repr(deflection), repr(angle)]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    # After an error it goes on without the entities that it could not read.
    if error := re.search(r"ERR StepFile : ([^*\n]*)", result.stdout):
        raise ValueError(error[1])
    if result.returncode or not output.exists():
        raise ValueError(result.stderr.strip().rpartition("\n")[2] or "OpenCASCADE found no surface in it")
    return read_gltf(Document(output.read_bytes(), folder))


def _length_unit(data: bytes) -> str:
    """The one that the model's contexts name; millimetres if they name several, or an unusual one."""
    text = re.sub(rb"\s+", b"", data).decode("latin-1")
    used = set(",".join(re.findall(r"GLOBAL_UNIT_ASSIGNED_CONTEXT\(\(([^)]*)", text)).split(","))
    units = set()
    for number, entity in re.findall(r";(#\d+)=\(([^;]*LENGTH_UNIT\(\)[^;]*)", text):
        if number in used and (word := re.search(r"(?:CONVERSION_BASED|SI)_UNIT\(([^,]*)", entity)):
            units.add(_STEP_UNITS.get(word[1].upper(), "mm"))
    return units.pop() if len(units) == 1 else "mm"
