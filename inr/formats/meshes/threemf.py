"""The geometry that a 3MF package builds, by the core specification and the production extension.

trimesh loses items that have a path or share a part number, and ignores every other extension without a word.
"""

from __future__ import annotations

import functools
import io
import re
import zipfile
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from inr.errors import InrError
from inr.formats.meshes.parts import Part, require_size
from inr.runtime.memory import require_memory
from inr.signals.colours import Paint

UNITS = {"micron": "um", "millimeter": "mm", "centimeter": "cm", "inch": "inch", "foot": "foot", "meter": "m"}
SCHEMAS = "http://schemas.microsoft.com/3dmanufacturing"

_PRODUCTION = f"{SCHEMAS}/production/2015/06"
_EXTENSIONS = (_PRODUCTION, f"{SCHEMAS}/material/2015/02", f"{SCHEMAS}/trianglesets/2021/07")
"""Those that a file may require. Materials and sets of triangles move nothing."""
_ELEMENTS = ("mesh", "vertices", "triangles", "components", "metadatagroup", "metadata", "trianglesets")
"""What an object or its mesh may contain."""
_SLICER_SETTINGS = ("metadata/model_settings.config", "metadata/slic3r_pe_model.config")
_SLICER_VOLUMES = re.compile(
    rb'subtype="(negative_part|modifier_part|support_\w+)"|value="(NegativeVolume|ParameterModifier|Support[BE]\w+)"'
)
"""Slicers store these as ordinary meshes, and say only in their own settings that they are not material."""
_CURA_MESHES = re.compile(r"(?:\w+:)?((anti_overhang|support|infill|cutting)_mesh)")
"""Cura says so in the metadata of the object."""
_IS_SLICED = "it is a slicer's project with a {} volume; export the model alone, as 3MF or STL"
_MEMORY_PER_XML_BYTE = 12

_Key = tuple[str, str]
"""An object's part of the package, and its id there."""
_Reference = tuple[_Key, np.ndarray]


class _Model(NamedTuple):
    unit: str
    objects: dict[str, ElementTree.Element]
    items: list[_Reference]
    colours: dict[str, list[str]]
    """By the id of their group, as in #RRGGBB."""


def read_3mf(data: bytes) -> tuple[list[Part], str]:
    """The parts, and their unit."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    entries = {_part_name(entry.filename): entry for entry in archive.infolist()}

    def read(name: str) -> bytes:
        if name not in entries:
            raise ValueError(f"it has no part {name}")
        require_memory(entries[name].file_size * _MEMORY_PER_XML_BYTE, f"reading its part {name}")
        return archive.read(entries[name])

    links = ElementTree.fromstring(read("_rels/.rels")) if "_rels/.rels" in entries else ()
    targets = (link.attrib["Target"] for link in links if link.get("Type") == f"{SCHEMAS}/2013/01/3dmodel")
    for name in entries.keys() & _SLICER_SETTINGS:
        if found := _SLICER_VOLUMES.search(read(name)):
            raise InrError(_IS_SLICED.format((found[1] or found[2]).decode()))
    model_in = functools.cache(lambda name: _read_model(read(name), name))
    root = model_in(_part_name(next(targets, "3D/3dmodel.model")))

    @functools.cache
    def contents(key: _Key) -> tuple[Part | None, list[_Reference]]:
        model = model_in(key[0])
        if model.unit != root.unit:
            raise InrError(f"its parts have different units, {root.unit} and {model.unit}; export it again")
        if key[1] not in model.objects:
            raise ValueError(f"it has no object {key[1]}")
        return _read_object(model.objects[key[1]], key[0], model.colours)

    @functools.cache
    def size(key: _Key) -> int:
        mesh, components = contents(key)
        return max(1, (mesh.size if mesh else 0) + sum(size(inner) for inner, _ in components))

    require_size(sum(size(key) for key, _ in root.items))  # Nested components multiply, so count before placing any.
    places, stack = defaultdict(list), root.items[::-1]
    while stack:
        key, transform = stack.pop()
        places[key].append(transform)
        stack += [(inner, transform @ matrix) for inner, matrix in reversed(contents(key)[1])]
    parts = [replace(mesh, transforms=np.array(places[key])) for key in places if (mesh := contents(key)[0])]
    return parts, root.unit


def _part_name(target: str) -> str:
    return unquote(target).replace("\\", "/").lstrip("/").lower()


def _read_model(xml: bytes, name: str) -> _Model:
    events = ElementTree.iterparse(io.BytesIO(xml), ["start-ns"])
    namespaces = dict(declaration for _, declaration in events)
    model = events.root  # type: ignore[attr-defined]
    for prefix in model.get("requiredextensions", "").split():
        if (namespace := namespaces.get(prefix, prefix)) not in _EXTENSIONS:
            raise InrError(f"it requires the extension {namespace}, which is not read; export it as plain meshes")
    if (unit := model.get("unit", "millimeter")) not in UNITS:
        raise ValueError(f"its unit is {unit}")
    objects = {element.attrib["id"]: element for element in model.iterfind("{*}resources/{*}object")}
    groups = [*model.iterfind("{*}resources/{*}basematerials"), *model.iterfind("{*}resources/{*}colorgroup")]
    colours = {group.get("id"): [each.get("displaycolor") or each.get("color") for each in group] for group in groups}
    items = [_reference(item, name) for item in model.iterfind("{*}build/{*}item")]
    return _Model(UNITS[unit], objects, items, colours)


def _reference(element: ElementTree.Element, name: str) -> _Reference:
    matrix = np.eye(4)
    if transform := element.get("transform"):
        matrix[:3] = np.array(transform.split(), np.float64).reshape(4, 3).T  # 3MF's matrices act on rows.
    path = element.get(f"{{{_PRODUCTION}}}path")
    return (_part_name(path) if path else name, element.attrib["objectid"]), matrix


def _read_object(element: Element, name: str, colours: dict[str, list[str]]) -> tuple[Part | None, list[_Reference]]:
    for child in (*element, *element.iterfind("{*}mesh/*")):
        if (tag := child.tag.rpartition("}")[2]) not in _ELEMENTS:
            raise InrError(f"it has a {tag} element, which is not read; export it as plain meshes")
    for entry in element.iterfind("{*}metadatagroup/{*}metadata"):
        is_set = (entry.text or "").strip().lower() in ("true", "1")
        if is_set and (found := _CURA_MESHES.fullmatch(entry.get("name", ""))):
            raise InrError(_IS_SLICED.format(found[1]))
    for attribute, value in element.attrib.items():
        if (key := attribute.rpartition("}")[2]) in ("meshresolution", "modelresolution") and value != "fullres":
            raise InrError(f"a mesh only stands in for its object ({key} is {value}); export it as plain meshes")
    components = [_reference(each, name) for each in element.iterfind("{*}components/{*}component")]
    if element.find("{*}mesh") is None:
        return None, components
    points = element.iterfind("{*}mesh/{*}vertices/{*}vertex")
    rows = element.findall("{*}mesh/{*}triangles/{*}triangle")
    vertices = np.array([point.attrib[key] for point in points for key in "xyz"], np.float64).reshape(-1, 3)
    faces = np.array([row.attrib[key] for row in rows for key in ("v1", "v2", "v3")], np.int64).reshape(-1, 3)
    return Part(vertices, faces, paints=_paints(element, rows, colours)), components


def _paints(element: Element, rows: list[Element], colours: dict[str, list[str]]) -> list[Paint]:
    """From base materials and groups of colours. Faces that have a texture or a mixture are white."""
    if not (groups := {row.get("pid", element.get("pid")) for row in rows} - {None}):
        return []
    codes = []
    for row in rows:
        group, first = colours.get(row.get("pid", element.get("pid", "")), []), row.get("p1", element.get("pindex", 0))
        codes += ["".join(group[int(row.get(key, first)) :][:1])[1:7] or "FFFFFF" for key in ("p1", "p2", "p3")]
    corners = np.frombuffer(bytes.fromhex("".join(codes)), np.uint8).reshape(-1, 3, 3) / np.float16(255)
    return [Paint(corners, texture="its 3MF textures and mixtures" if groups - colours.keys() else None)]
