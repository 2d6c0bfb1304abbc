"""The geometry and the colours in a PLY file.

trimesh drops triangle strips, cannot read binary files that mix triangles with quads, and accepts truncated text.
"""

from __future__ import annotations

import re
import struct
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from inr.formats.meshes.parts import Part, fans, painted, read_texture, strips
from inr.formats.meshes.text import numbers_by_line
from inr.signals.colours import Paint

_TYPES = dict(zip(("char", "uchar", "short", "ushort", "int", "uint", "float", "double"), "bBhHiIfd"))
_TYPES |= dict(zip(("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"), "bBhHiIqQ"))
_TYPES |= {"float32": "f", "float64": "d"}
_COLOURS = ("red", "green", "blue"), ("diffuse_red", "diffuse_green", "diffuse_blue"), ("r", "g", "b")

Property = tuple[str, str, str | None]
"""Name, type of the values and, for a list, type of its length. Types are `struct` codes with a byte order."""
Columns = dict[str, tuple[np.ndarray, np.ndarray]]
"""For each property, the values of all rows end to end, and how many each row has."""
Breaks = np.ndarray | None
"""For a file of text: the offsets in its numbers at which lines end."""


def read_ply(data: bytes, folder: Path) -> Part:
    """A damaged file raises `ValueError`."""
    data = data.removeprefix(b"\xef\xbb\xbf")
    end = re.search(rb"end_header[ \t]*\r?\n", data)
    if data[:3].lower() != b"ply" or end is None:
        raise ValueError("it has no PLY header")
    header = [line.split() for line in data[: end.start()].decode("latin-1").splitlines() if line.strip()]
    encoding = next(words[1] for words in header if words[0] == "format")
    body, breaks = data[end.end() :], None
    if encoding == "ascii":  # Its numbers become a binary body.
        numbers, counts = numbers_by_line(body.rstrip(b"\0\x1a"))
        body, breaks = numbers.astype("<f8").tobytes(), 8 * np.cumsum(np.append(0, counts))
        del numbers

    def code(name: str) -> str:
        return "<d" if encoding == "ascii" else (">" if "big" in encoding else "<") + _TYPES[name]

    layout: list[tuple[str, int, list[Property]]] = []
    for words in header:
        if words[0] == "element":
            layout.append((words[1], int(words[2]), []))
        elif words[0] == "property":
            layout[-1][2].append((words[-1], code(words[-2]), code(words[2]) if words[1] == "list" else None))
    elements, offset = {}, 0
    for name, rows, properties in layout:
        if rows > len(body) - offset and properties:
            raise ValueError("it has fewer rows than its header says")
        if rows and properties:
            elements[name], offset = _element(body, breaks, offset, rows, properties)
    if "vertex" not in elements:
        raise ValueError("it has no vertices")
    vertex = elements["vertex"]
    points = np.column_stack([vertex[key][0] for key in "xyz"]).astype(np.float64)
    triangulators = {"face": fans, "tristrips": strips}
    faces = [split(*_indices(elements[name])) for name, split in triangulators.items() if name in elements]
    normals = np.column_stack([vertex["n" + key][0] for key in "xyz"]).astype(np.float64) if "nx" in vertex else None
    part = Part(points, np.concatenate(faces) if faces else None, normals)
    textures = [" ".join(words[2:]) for words in header if words[:2] == ["comment", "TextureFile"]]
    names = (name.encode("latin-1").decode(errors="replace") for name in textures)
    return _with_paints(part, elements, [read_texture(name, folder) for name in names])


def _with_paints(part: Part, elements: dict[str, Columns], textures: list[Any]) -> Part:
    """A texture comes first, then colours of the faces if those of the vertices are all alike."""
    vertex, face = elements["vertex"], {} if "tristrips" in elements else elements.get("face", {})
    counts = _indices(face)[1] if face else np.zeros(0, int)
    of_vertices, of_faces = _table(vertex, *_COLOURS), _table(face, *_COLOURS)
    corners = fans(np.arange(counts.sum()), counts) if textures or of_faces is not None else counts[:0, None]
    polygons = np.repeat(np.arange(len(counts)), counts)[corners[:, 0]]
    uvs = _table(vertex, ("s", "t"), ("u", "v"), ("texture_u", "texture_v"))
    uvs = uvs if uvs is None or part.faces is None else uvs.take(part.faces, axis=0, mode="clip")
    if textures and "texcoord" in face and len(face["texcoord"][0]) == 2 * counts.sum():
        uvs = face["texcoord"][0].reshape(-1, 2)[corners]
    if textures and uvs is not None and part.faces is not None:
        numbers = face["texnumber"][0][polygons].astype(int).clip(0, len(textures) - 1) if "texnumber" in face else 0
        return replace(part, paints=[Paint(1.0, uvs * [1, -1] + [0, 1], each) for each in textures], paint_of=numbers)
    if of_faces is not None and (of_vertices is None or not np.ptp(of_vertices, axis=0).any()):
        return replace(part, paints=painted(of_faces[polygons]))
    return replace(part, paints=painted(of_vertices, part.faces))


def _table(columns: Columns, *namings: tuple[str, ...]) -> np.ndarray | None:
    """The columns with the first of these sets of names that an element has."""
    names = next((names for names in namings if columns.keys() >= set(names)), None)
    return None if names is None else np.column_stack([columns[name][0] for name in names])


def _element(body: bytes, breaks: Breaks, offset: int, rows: int, properties: list[Property]) -> tuple[Columns, int]:
    """Its columns and its end. It is read in one go if every row's lists are as long as the first row's."""
    first, end = _row_by_row(body, breaks, offset, 1, properties)
    fields: list[tuple] = []
    for name, value, length in properties:
        fields += [(f"{name} length", length)] if length else []
        fields.append((name, value, (len(first[name][0]),)))
    if rows > 1 and rows * (end - offset) <= len(body) - offset and np.dtype(fields).itemsize == end - offset:
        table = np.frombuffer(body, np.dtype(fields), rows, offset)
        if all((table[f"{name} length"] == len(first[name][0])).all() for name, _, length in properties if length):
            columns = {name: (table[name].ravel(), np.broadcast_to(first[name][1], rows)) for name in first}
            return columns, offset + table.nbytes
    return _row_by_row(body, breaks, offset, rows, properties)


def _row_by_row(body: bytes, breaks: Breaks, offset: int, rows: int, properties: list[Property]) -> tuple[Columns, int]:
    chunks: dict[str, list[bytes]] = {name: [] for name, _, _ in properties}
    for _ in range(rows):
        for name, value, length in properties:
            count = 1
            if length:
                count = int(struct.unpack_from(length, body, offset)[0]) if offset < len(body) else -1
                offset += struct.calcsize(length)
            start, offset = offset, offset + count * struct.calcsize(value)
            if count < 0 or offset > len(body):
                raise ValueError("it has fewer rows than its header says")
            chunks[name].append(body[start:offset])
        if breaks is not None:  # MeshLab has written rows with more numbers than the header declares
            offset = int(breaks[np.searchsorted(breaks, offset)])
    columns = {}
    for name, value, _ in properties:
        counts = np.array([len(chunk) for chunk in chunks[name]]) // struct.calcsize(value)
        columns[name] = np.frombuffer(b"".join(chunks[name]), value), counts
    return columns, offset


def _indices(columns: Columns) -> tuple[np.ndarray, np.ndarray]:
    values, counts = columns.get("vertex_indices") or columns["vertex_index"]
    return values.astype(np.int64), counts
