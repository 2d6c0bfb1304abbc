"""The geometry and base colours of a glTF 2.0 scene at rest, as a viewer shows it before any animation plays.

trimesh ignores, without a word, normalised and sparse accessors, morph targets, skins, instancing and triangle fans.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.meshes.gltf_data import Document, Json
from inr.formats.meshes.parts import Part, fans, require_size, strips
from inr.signals.colours import REPEAT, Paint, to_srgb

_POINTS, _TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6
_LINES = (1, 2, 3)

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
                    part = replace(part, transforms=world @ _instances(document, node))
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
        if "matrix" in node:
            world = parent @ np.reshape(node["matrix"], (4, 4)).T
        else:
            world = parent @ _matrices(node.get("translation"), node.get("rotation"), node.get("scale"))[0]
        yield index, world
        stack += [(child, world) for child in reversed(node.get("children", ()))]


def _extension(node: Json, name: str) -> Json:
    return (node.get("extensions") or {}).get(name, {})


def _matrices(translation: Any, rotation: Any, scale: Any) -> np.ndarray:
    """T R S as (K, 4, 4), from K or one of each. A rotation is a quaternion (x, y, z, w)."""
    matrices = np.eye(4)[None]
    if scale is not None:
        matrices = matrices * np.insert(np.reshape(scale, (-1, 1, 3)).astype(np.float64), 3, 1, axis=2)
    if rotation is not None:
        from scipy.spatial.transform import Rotation

        linear = Rotation.from_quat(np.reshape(rotation, (-1, 4))).as_matrix()
        matrices = (np.pad(linear, ((0, 0), (0, 1), (0, 1))) + np.diag([0, 0, 0, 1])) @ matrices
    if translation is not None:
        matrices = matrices + np.pad(np.reshape(translation, (-1, 3, 1)), ((0, 0), (0, 1), (3, 0)))
    return matrices


def _instances(document: Document, node: Json) -> np.ndarray:
    attributes = _extension(node, "EXT_mesh_gpu_instancing").get("attributes", {})
    keys = "TRANSLATION", "ROTATION", "SCALE"
    return _matrices(*(document.accessor(attributes[key]) if key in attributes else None for key in keys))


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
    if "indices" in primitive:
        corners = document.accessor(primitive["indices"]).astype(np.int64).ravel()
    else:
        corners = np.arange(len(vertices))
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
