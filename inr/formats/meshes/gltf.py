"""The geometry and base colours of a glTF 2.0 scene at rest, as a viewer shows it before any animation plays.

trimesh ignores, without a word, normalised and sparse accessors, morph targets, skins, instancing and triangle fans.
A damaged file raises `ValueError`.
"""

from __future__ import annotations

import base64
import json
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from inr.errors import InrError
from inr.formats.meshes.parts import Part, fans, read_texture, require_size, strips
from inr.runtime.memory import require_memory
from inr.signals.colours import REPEAT, Paint, to_srgb

Json = dict[str, Any]

_TYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
_POINTS, _TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6
_LINES = (1, 2, 3)
_MOVES = ("TRANSLATION", "ROTATION", "SCALE")

_HANDLED = ("KHR_mesh_quantization", "EXT_mesh_gpu_instancing", "KHR_node_visibility")
_HARMLESS = (
    *("KHR_materials_", "EXT_materials_", "ADOBE_materials_", "KHR_texture_", "EXT_texture_", "MSFT_texture_"),
    *("KHR_techniques_", "KHR_lights_", "EXT_lights_", "KHR_audio", "MSFT_audio_", "KHR_animation_pointer", "KHR_xmp"),
    *("KHR_physics_", "KHR_implicit_shapes", "KHR_interactivity", "KHR_node_selectability", "KHR_node_hoverability"),
    *("EXT_mesh_features", "EXT_instance_features", "EXT_structural_metadata", "EXT_mesh_manifold", "FB_ngon_encoding"),
    *("MSFT_lod", "CESIUM_primitive_outline", "GODOT_single_root", "MOZ_", "OMI_", "VRM"),
)
"""Prefixes of the extensions that leave the surface of a scene at rest as it is."""
_COMPRESSIONS = ("KHR_draco_mesh_compression", "EXT_meshopt_compression", "KHR_meshopt_compression")
"""A file that does not require one of these also holds its plain data."""
_GEOMETRIC = ("scenes", "nodes", "meshes", "skins", "accessors", "bufferViews", "buffers")


class Document:
    """A file's JSON and its arrays. Other files are read when they are needed, and only from `folder` or below it."""

    def __init__(self, data: bytes, folder: Path) -> None:
        chunks = _chunks(data) if data.startswith(b"glTF") else {b"JSON": memoryview(data)}
        self.tree: Json = json.loads(bytes(chunks[b"JSON"]).rstrip(b"\0"))
        self._folder = folder
        self._binary = chunks.get(b"BIN\0", memoryview(b""))
        self._buffers: dict[int, memoryview] = {}
        self._arrays: dict[int, np.ndarray] = {}
        self._images: dict[int, Any] = {}
        _check_version(str(self.tree["asset"]["version"]))

    def buffer_files(self) -> list[Path]:
        uris = [buffer.get("uri", "data:") for buffer in self.tree.get("buffers", ())]
        return [self._file(uri) for uri in uris if not uri.startswith("data:")]

    def accessor(self, index: int) -> np.ndarray:
        """(count, width) float64"""
        if index in self._arrays:
            return self._arrays[index]
        accessor = self.tree["accessors"][index]
        dtype = np.dtype(_TYPES[accessor["componentType"]])
        shape = accessor["count"], _WIDTHS[accessor["type"]]
        stored = self._view(accessor, dtype, shape) if "bufferView" in accessor else 0
        require_memory(8 * shape[0] * shape[1], "one of its arrays")
        values = np.full(shape, stored, np.float64)
        if sparse := accessor.get("sparse"):
            count, indices = sparse["count"], sparse["indices"]
            rows = self._view(indices, np.dtype(_TYPES[indices["componentType"]]), (count, 1))
            values[rows[:, 0]] = self._view(sparse["values"], dtype, (count, shape[1]))
        if accessor.get("normalized") and dtype.kind != "f":
            values = np.maximum(values / np.iinfo(dtype).max, -1)
        return self._arrays.setdefault(index, values)

    def image(self, index: int) -> Any:
        """For `Paint.texture`."""
        if index not in self._images:
            image = self.tree["images"][index] if index >= 0 else {}
            uri, name = image.get("uri", "data:"), image.get("name", f"image {index}")
            data = base64.b64decode(uri.partition(",")[2]) if uri.startswith("data:") else None
            if "bufferView" in image:
                size = self.tree["bufferViews"][image["bufferView"]]["byteLength"]
                data = self._view(image, np.dtype("u1"), (1, size)).tobytes()
            source, name = (unquote(uri), "") if data is None else (data, name)
            self._images[index] = read_texture(source, self._folder, name)
        return self._images[index]

    def _view(self, place: Json, dtype: np.dtype, shape: tuple[int, int]) -> np.ndarray:
        view = self.tree["bufferViews"][place["bufferView"]]
        data = self._buffer(view["buffer"])[view.get("byteOffset", 0) :][: view["byteLength"]]
        row, offset = shape[1] * dtype.itemsize, place.get("byteOffset", 0)
        stride = view.get("byteStride") or row
        if offset < 0 or stride < row or offset + (shape[0] - 1) * stride + row > len(data):
            raise ValueError("an array reaches past the end of its buffer")
        return np.ndarray(shape, dtype, data, offset, (stride, dtype.itemsize))

    def _buffer(self, index: int) -> memoryview:
        if index not in self._buffers:
            uri = self.tree["buffers"][index].get("uri")
            if uri is None:
                self._buffers[index] = self._binary if index == 0 else memoryview(b"")
            elif uri.startswith("data:"):
                self._buffers[index] = memoryview(base64.b64decode(uri.partition(",")[2]))
            elif (path := self._file(uri)).is_file():
                require_memory(path.stat().st_size, f"reading {path}")
                self._buffers[index] = memoryview(path.read_bytes())
            else:
                raise InrError(f"its geometry is in another file, {path}, which is missing; put it there")
        return self._buffers[index]

    def _file(self, uri: str) -> Path:
        relative = Path(os.path.normpath(unquote(uri).replace("\\", "/")))
        if ":" in uri or relative.anchor or ".." in relative.parts:
            raise InrError(f"its geometry is outside its folder, in {uri[:80]}; export a self-contained GLB")
        return self._folder / relative


def _chunks(data: bytes) -> dict[bytes, memoryview]:
    _check_version(str(int.from_bytes(data[4:8], "little")))
    end = int.from_bytes(data[8:12], "little")
    if len(data) < end:
        raise ValueError("the header does not match the contents")
    chunks: dict[bytes, memoryview] = {}
    start = 12
    while start + 8 <= end:
        length = int.from_bytes(data[start : start + 4], "little")
        chunks.setdefault(data[start + 4 : start + 8], memoryview(data)[start + 8 : start + 8 + length])
        start += 8 + length
    return chunks


def _check_version(version: str) -> None:
    if version.partition(".")[0] != "2":
        raise InrError(f"it is glTF {version[:10]}, and only glTF 2 is read; export it again")


def read_gltf(document: Document) -> list[Part]:
    """In metres."""
    tree = document.tree
    _check_extensions(tree)
    nodes = tree.get("nodes") or [{"mesh": n} for n in range(len(tree.get("meshes", ())))]
    children = {child for node in nodes for child in node.get("children", ())}
    roots = [n for n in range(len(nodes)) if n not in children]
    worlds = dict(_walk(nodes, roots))
    if tree.get("scenes"):
        roots = tree["scenes"][tree.get("scene", 0)].get("nodes", ())
    parts, size = [], 0
    for index, world in _walk(nodes, roots, visible_only=True):
        node = nodes[index]
        for primitive in tree["meshes"][node["mesh"]]["primitives"] if "mesh" in node else ():
            if "POSITION" in primitive["attributes"] and primitive.get("mode") not in _LINES:
                part = _part(document, node, primitive)
                if "skin" in node and "JOINTS_0" in primitive["attributes"]:
                    part = _skinned(document, part, primitive["attributes"], tree["skins"][node["skin"]], worlds)
                else:
                    copies = _extension(node, "EXT_mesh_gpu_instancing").get("attributes", {})
                    moves = {key.lower(): document.accessor(copies[key]) for key in _MOVES if key in copies}
                    part = replace(part, transforms=world @ _matrices(moves))
                size += part.size
                require_size(size)
                parts.append(part)
    return parts


def _check_extensions(tree: Json) -> None:
    """Refuse any that is not known to be harmless, if it is required or stands where geometry is described."""
    holders = [tree, *(item for key in _GEOMETRIC for item in tree.get(key, ()))]
    holders += [primitive for mesh in tree.get("meshes", ()) for primitive in mesh["primitives"]]
    required = set(tree.get("extensionsRequired", ()))
    present = {name for holder in holders for name in holder.get("extensions") or ()}
    displacing = {name for name in tree.get("extensionsUsed", ()) if "displacement" in name}
    for name in sorted(required | displacing | present.difference(_COMPRESSIONS)):
        if name in _COMPRESSIONS:
            raise InrError(f"its meshes are compressed with {name}; export it without compression")
        if name in displacing or not (name in _HANDLED or name.startswith(_HARMLESS)):
            raise InrError(f"it uses the extension {name}, which may change its geometry; export it without that")


def _walk(nodes: list[Json], roots: Any, visible_only: bool = False) -> Iterator[tuple[int, np.ndarray]]:
    """Each node under `roots`, with its matrix to the world."""
    stack, seen = [(root, np.eye(4)) for root in reversed(roots)], set()
    while stack:
        index, parent = stack.pop()
        if index in seen or index < 0:
            raise ValueError("its nodes do not form a tree")
        seen.add(index)
        node = nodes[index]
        if visible_only and not _extension(node, "KHR_node_visibility").get("visible", True):
            continue
        world = parent @ (np.reshape(node["matrix"], (4, 4)).T if "matrix" in node else _matrices(node)[0])
        yield index, world
        stack += [(child, world) for child in reversed(node.get("children", ()))]


def _extension(node: Json, name: str) -> Json:
    return (node.get("extensions") or {}).get(name, {})


def _matrices(moves: Json) -> np.ndarray:
    """T R S as (K, 4, 4), from K or one of each. A rotation is a quaternion (x, y, z, w)."""
    matrices = np.eye(4)[None]
    if (scale := moves.get("scale")) is not None:
        matrices = matrices * np.insert(np.reshape(scale, (-1, 1, 3)).astype(np.float64), 3, 1, axis=2)
    if (rotation := moves.get("rotation")) is not None:
        from scipy.spatial.transform import Rotation

        linear = Rotation.from_quat(np.reshape(rotation, (-1, 4))).as_matrix()
        matrices = (np.pad(linear, ((0, 0), (0, 1), (0, 1))) + np.diag([0, 0, 0, 1])) @ matrices
    if (translation := moves.get("translation")) is not None:
        matrices = matrices + np.pad(np.reshape(translation, (-1, 3, 1)), ((0, 0), (0, 1), (3, 0)))
    return matrices


def _part(document: Document, node: Json, primitive: Json) -> Part:
    """The primitive with its morph targets at their default weights."""
    weights = node.get("weights", document.tree["meshes"][node["mesh"]].get("weights", ()))

    def morphed(attribute: str) -> np.ndarray:
        values = document.accessor(primitive["attributes"][attribute])
        for weight, target in zip(weights, primitive.get("targets", ())):
            if weight and attribute in target:
                values = values + weight * document.accessor(target[attribute])
        return values

    vertices, mode = morphed("POSITION"), primitive.get("mode", _TRIANGLES)
    indices = document.accessor(primitive["indices"]) if "indices" in primitive else np.arange(len(vertices))
    corners = indices.astype(np.int64).ravel()
    if mode == _POINTS:
        normals = morphed("NORMAL")[corners] if "NORMAL" in primitive["attributes"] else None
        return Part(vertices[corners], normals=normals, paints=_paints(document, primitive, corners[:, None]))
    split = {_TRIANGLES: lambda corners, _: corners.reshape(-1, 3), _STRIP: strips, _FAN: fans}[mode]
    faces = split(corners, np.array([len(corners)]))
    return Part(vertices, faces, paints=_paints(document, primitive, faces))


def _paints(document: Document, primitive: Json, faces: np.ndarray) -> list[Paint]:
    """The base colour: its factor and the vertices' colours, which are linear, times its texture."""
    tree, attributes = document.tree, primitive["attributes"]
    material = tree["materials"][primitive["material"]] if "material" in primitive else {}
    base: Any = _extension(material, "KHR_materials_pbrSpecularGlossiness") or material.get("pbrMetallicRoughness", {})
    colours = np.array(base.get("baseColorFactor", base.get("diffuseFactor", [1, 1, 1]))[:3], float)
    if "COLOR_0" in attributes:
        colours = (colours * document.accessor(attributes["COLOR_0"])[:, :3]).take(faces, axis=0, mode="clip")
    info = base.get("baseColorTexture", base.get("diffuseTexture", {}))
    moved = _extension(info, "KHR_texture_transform")
    if not info or (name := f"TEXCOORD_{moved.get('texCoord', info.get('texCoord', 0))}") not in attributes:
        return [] if np.all(colours == 1) else [Paint(to_srgb(colours))]
    cos, sin = np.cos(moved.get("rotation", 0)), np.sin(moved.get("rotation", 0))
    uvs = document.accessor(attributes[name]) * moved.get("scale", 1)
    uvs = uvs @ [[cos, -sin], [sin, cos]] + moved.get("offset", 0)
    texture = tree["textures"][info["index"]]
    sampler = tree["samplers"][texture["sampler"]] if "sampler" in texture else {}
    holders = texture, *texture.get("extensions", {}).values()
    source = next((each["source"] for each in holders if "source" in each), -1)
    wraps = sampler.get("wrapS", REPEAT), sampler.get("wrapT", REPEAT)
    return [Paint(to_srgb(colours), uvs.take(faces, axis=0, mode="clip"), document.image(source), wraps)]


def _skinned(document: Document, part: Part, attributes: Json, skin: Json, worlds: dict[int, np.ndarray]) -> Part:
    """x' = Σ weight · joint's world matrix · its inverse bind matrix · x. The mesh's own node does not move it."""
    if part.faces is None:
        raise InrError("it has points with a skin; apply the pose, and export it again")
    matrices = np.array([worlds[joint] for joint in skin["joints"]])
    if "inverseBindMatrices" in skin:
        matrices = matrices @ document.accessor(skin["inverseBindMatrices"])[: len(matrices)].reshape(-1, 4, 4).mT
    sets = [key.removeprefix("JOINTS_") for key in attributes if key.startswith("JOINTS_")]
    joints = np.hstack([document.accessor(attributes[f"JOINTS_{n}"]) for n in sets]).astype(np.int64)
    weights = np.hstack([document.accessor(attributes[f"WEIGHTS_{n}"]) for n in sets])
    weights = weights / weights.sum(axis=1, keepdims=True)
    points, vertices = np.insert(part.vertices, 3, 1, axis=1), np.zeros(part.vertices.shape)
    for joint, weight in zip(np.where(weights > 0, joints, 0).T, weights.T):
        vertices += weight[:, None] * np.einsum("nij,nj->ni", matrices[joint, :3], points)
    return replace(part, vertices=vertices)
