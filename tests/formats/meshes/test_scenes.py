"""glTF and 3MF files, written here by hand from their specifications."""

import base64
import json
import struct
import zipfile

import numpy as np
import pytest
import solids
import trimesh
from hypothesis import given
from hypothesis import strategies as st

from inr.errors import InrError
from inr.formats.meshes.gltf import Document, read_gltf
from inr.formats.meshes.parts import assemble
from inr.formats.meshes.reading import read_shape
from inr.formats.reading import source_files

CUBE = solids.box((1, 1, 1))
QUARTER_TURN = [0, 0, 0.5**0.5, 0.5**0.5]
TYPES = {"i1": 5120, "u1": 5121, "i2": 5122, "u2": 5123, "u4": 5125, "f4": 5126}


class Scene:
    """Starts as one node with a unit cube."""

    def __init__(self):
        self.data = b""
        self.tree = {"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "accessors": [], "bufferViews": []}
        self.primitive = {
            "attributes": {"POSITION": self.add(CUBE.vertices)},
            "indices": self.add(CUBE.faces.ravel(), "u2"),
        }
        self.node = {"mesh": 0}
        self.tree |= {"nodes": [self.node], "meshes": [{"primitives": [self.primitive]}]}

    def view(self, array, dtype, **more):
        data = np.asarray(array).astype(f"<{dtype}").tobytes()
        self.tree["bufferViews"].append({"buffer": 0, "byteOffset": len(self.data), "byteLength": len(data), **more})
        self.data += data + bytes(-len(data) % 4)
        return len(self.tree["bufferViews"]) - 1

    def add(self, array, dtype="f4", **more):
        kind = {1: "SCALAR", 3: "VEC3", 4: "VEC4", 16: "MAT4"}[np.size(array[0])]
        accessor = {"bufferView": self.view(array, dtype), "componentType": TYPES[dtype], "count": len(array)}
        self.tree["accessors"].append(accessor | {"type": kind} | more)
        return len(self.tree["accessors"]) - 1

    def text(self, **buffer):
        return json.dumps(self.tree | {"buffers": [{"byteLength": len(self.data), **buffer}]}).encode()

    def glb(self):
        text = self.text()
        text += b" " * (-len(text) % 4)
        body = struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(self.data), b"BIN") + self.data
        return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body

    def read(self):
        return assemble(read_gltf(Document(self.glb(), None)), "scene")


def check(shape, low, high, volume):
    np.testing.assert_allclose(shape.extent, np.broadcast_arrays(low, high, [0, 0, 0])[:2], atol=1e-6)
    assert np.linalg.det(shape.vertices[shape.faces]).sum() / 6 == pytest.approx(volume, rel=1e-5)


@pytest.mark.parametrize(("dtype", "low", "high"), [("i1", -128, 127), ("i2", -32767, 32767), ("u2", 0, 65535)])
def test_normalised_positions_with_a_stride(dtype, low, high):
    scene, stored = Scene(), np.where(CUBE.vertices > 0, high, low)
    view = scene.view(np.pad(stored, ((0, 0), (0, 1))), dtype, byteStride=4 * int(dtype[1]))
    scene.primitive["attributes"]["POSITION"] = scene.add(stored, dtype, bufferView=view, normalized=True)
    scene.tree["extensionsRequired"] = ["KHR_mesh_quantization", "KHR_texture_basisu"]
    check(scene.read(), -(low < 0), 1, 8 if low else 1)


def test_only_the_visible_nodes_of_the_chosen_scene_count():
    scene, hidden = Scene(), {"KHR_node_visibility": {"visible": False}}
    scene.tree["nodes"] += [
        {"camera": 0, "mesh": 0, "translation": [5, 0, 0], "children": [2, 3]},
        {"mesh": 0, "translation": [0, 3, 0], "scale": [-1, 1, 1]},
        {"mesh": 0, "translation": [0, 0, 9], "extensions": hidden},
    ]
    scene.tree |= {"scene": 1, "scenes": [{"nodes": [0]}, {"nodes": [1]}]}
    check(scene.read(), [4.5, -0.5, -0.5], [5.5, 3.5, 0.5], 2)


def test_instances_are_placed_before_their_node():
    scene = Scene()
    values = {"TRANSLATION": [[0, 0, 0], [3, 0, 0]], "ROTATION": [QUARTER_TURN] * 2, "SCALE": [[1, 1, 1], [2, 1, 1]]}
    attributes = {key: scene.add(value) for key, value in values.items()}
    scene.node |= {"scale": [10, 1, 1], "extensions": {"EXT_mesh_gpu_instancing": {"attributes": attributes}}}
    check(scene.read(), [-5, -1, -0.5], [35, 1, 0.5], 30)


def test_a_sparse_morph_target_has_its_nodes_weight():
    scene, right = Scene(), np.flatnonzero(CUBE.vertices[:, 0] > 0)
    indices = {"bufferView": scene.view(right, "u1"), "componentType": TYPES["u1"]}
    sparse = {"count": 4, "indices": indices, "values": {"bufferView": scene.view([[4, 0, 0]] * 4, "f4")}}
    scene.primitive["targets"] = [{"POSITION": scene.add(CUBE.vertices, sparse=sparse)}]
    del scene.tree["accessors"][-1]["bufferView"]
    check(scene.read(), -0.5, 0.5, 1)
    scene.tree["meshes"][0]["weights"] = [1]
    check(scene.read(), -0.5, [4.5, 0.5, 0.5], 5)
    scene.node["weights"] = [0.5]
    check(scene.read(), -0.5, [2.5, 0.5, 0.5], 3)


def test_a_skin_follows_its_joints_and_not_its_node():
    scene, is_right = Scene(), CUBE.vertices[:, :1] > 0
    scene.primitive["attributes"]["JOINTS_0"] = scene.add([[0, 1, 0, 0]] * 8, "u1")
    weights = np.where(is_right, [204, 51, 0, 0], [255, 0, 0, 0])
    scene.primitive["attributes"]["WEIGHTS_0"] = scene.add(weights, "u1", normalized=True)
    unbind = trimesh.transformations.translation_matrix([0, -7, 0]).T
    scene.tree["skins"] = [{"joints": [1, 2], "inverseBindMatrices": scene.add([unbind, unbind])}]
    scene.node |= {"skin": 0, "scale": [9, 9, 9]}
    scene.tree["nodes"] += [{"translation": [0, 7, 0], "children": [2]}, {"translation": [10, 0, 0]}]
    scene.tree["scenes"][0]["nodes"] = [0, 1]
    check(scene.read(), -0.5, [2.5, 0.5, 0.5], 3)


def test_strips_fans_and_points():
    scene = Scene()
    octahedron = {"POSITION": scene.add(np.vstack([np.eye(3), -np.eye(3)]))}
    pieces = {6: [2, 0, 1, 3, 4, 0], 5: [0, 4, 5, 3], 4: [5, 3, 1, 5, 1, 0], 1: [0, 1]}
    scene.tree["meshes"][0]["primitives"] = [
        {"attributes": octahedron, "mode": mode, "indices": scene.add(corners, "u1")}
        for mode, corners in pieces.items()
    ]
    check(scene.read(), -1, 1, 4 / 3)
    scene.tree["meshes"][0]["primitives"] = [{"attributes": octahedron | {"NORMAL": octahedron["POSITION"]}, "mode": 0}]
    scene.node["rotation"] = QUARTER_TURN
    np.testing.assert_allclose(scene.read().normals, scene.read().vertices, atol=1e-9)


@given(st.integers(0, 2**32))
def test_nested_transforms_agree_with_trimesh(seed):
    scene, rng = Scene(), np.random.default_rng(seed)
    rotation = rng.normal(size=4)
    scene.node |= {"translation": rng.normal(size=3).tolist(), "scale": rng.uniform(0.5, 2, 3).tolist()}
    scene.node |= {"rotation": (rotation / np.linalg.norm(rotation)).tolist()}
    matrix = trimesh.transformations.random_rotation_matrix(rng.random(3), translate=True)
    scene.tree["nodes"].append({"matrix": matrix.T.ravel().tolist(), "children": [0]})
    scene.tree["scenes"][0]["nodes"] = [1]
    expected = trimesh.load_mesh(trimesh.util.wrap_as_stream(scene.glb()), "glb", process=False)
    np.testing.assert_allclose(scene.read().vertices, expected.vertices, atol=1e-6)


@pytest.mark.parametrize(
    ("place", "change", "cause"),
    [
        ("tree", {"extensionsRequired": ["KHR_draco_mesh_compression"]}, "compressed with KHR_draco"),
        ("tree", {"extensionsRequired": ["ACME_new"]}, "ACME_new"),
        ("tree", {"extensions": {"CESIUM_RTC": {"center": [1, 2, 3]}}}, "CESIUM_RTC"),
        ("tree", {"extensionsUsed": ["KHR_materials_displacement"]}, "displacement"),
        ("tree", {"asset": {"version": "1.0"}}, "glTF 1.0"),
        ("primitive", {"extensions": {"KHR_gaussian_splatting": {}}}, "KHR_gaussian_splatting"),
        ("node", {"extensions": {"ACME_bend": {}}}, "ACME_bend"),
        ("node", {"children": [0]}, "do not form a tree"),
    ],
)
def test_gltf_features_that_are_not_read_are_refused_by_name(place, change, cause, tmp_path):
    scene = Scene()
    getattr(scene, place).update(change)
    (tmp_path / "a.glb").write_bytes(scene.glb())
    with pytest.raises(InrError, match=rf"a\.glb: .*{cause}"):
        read_shape(tmp_path / "a.glb")


def test_a_gltf_has_its_arrays_inside_it_or_in_its_folder(tmp_path):
    scene, path = Scene(), tmp_path / "model" / "a.gltf"
    path.parent.mkdir()
    for place in (tmp_path, path.parent):
        (place / "a b.bin").write_bytes(scene.data)
    for uri in ("data:application/octet-stream;base64," + base64.b64encode(scene.data).decode(), "./a%20b.bin"):
        path.write_bytes(scene.text(uri=uri))
        check(read_shape(path), -0.5, 0.5, 1)
    assert source_files(path) == [path, path.with_name("a b.bin")]
    causes = dict.fromkeys(["../a b.bin", "%2E%2E/a b.bin", str(tmp_path / "a b.bin")], "outside its folder")
    for uri, cause in (causes | {"gone.bin": "gone.bin, which is missing"}).items():
        path.write_bytes(scene.text(uri=uri))
        with pytest.raises(InrError, match=cause):
            read_shape(path)


SCHEMAS = "http://schemas.microsoft.com/3dmanufacturing"
MESH = (
    "<mesh><vertices>"
    + "".join(f'<vertex x="{x}" y="{y}" z="{z}"/>' for x, y, z in CUBE.vertices)
    + "</vertices><triangles>"
    + "".join(f'<triangle v1="{a}" v2="{b}" v3="{c}"/>' for a, b, c in CUBE.faces)
    + "</triangles></mesh>"
)
ONE_CUBE = f'<object id="1">{MESH}</object>'
MOVED = 'transform="1 0 0 0 1 0 0 0 1 3 0 0"'


def model(objects=ONE_CUBE, items='<item objectid="1"/>', attributes=""):
    spaces = f'xmlns="{SCHEMAS}/core/2015/02" xmlns:p="{SCHEMAS}/production/2015/06" xmlns:b="{SCHEMAS}/beamlattice"'
    return f"<model {spaces} {attributes}><resources>{objects}</resources><build>{items}</build></model>"


def read_package(folder, root, others=None):
    link = f'<Relationships><Relationship Target="/3D/Main.model" Type="{SCHEMAS}/2013/01/3dmodel"/></Relationships>'
    with zipfile.ZipFile(folder / "a.3mf", "w") as archive:
        for name, text in {"_rels/.rels": link, "3D/main.model": root, **(others or {})}.items():
            archive.writestr(name, text)
    return read_shape(folder / "a.3mf")


def test_3mf_items_with_one_part_number_or_a_path(tmp_path):
    shape = read_package(
        tmp_path, model(items=f'<item objectid="1" partnumber="A"/><item objectid="1" partnumber="A" {MOVED}/>')
    )
    check(shape, -0.5, [3.5, 0.5, 0.5], 2)
    assert shape.unit == "mm"
    turned = '<component objectid="1" transform="0 1 0 -2 0 0 0 0 1 0 0 0"/>'
    other = model(f'{ONE_CUBE}<object id="2"><components>{turned}</components></object>', attributes='unit="inch"')
    items = f'<item objectid="1"/><item objectid="2" p:path="/3D/a%20b.model" {MOVED}/>'
    root = model(items=items, attributes='unit="inch" requiredextensions="p"')
    shape = read_package(tmp_path, root, {"3D/a%20b.model": other})
    check(shape, -0.5, [4, 0.5, 0.5], 3)
    assert shape.unit == "inch"


DOUBLING = "".join(
    f'<object id="{n + 1}"><components>' + 2 * f'<component objectid="{n}"/>' + "</components></object>"
    for n in range(1, 40)
)


@pytest.mark.parametrize(
    ("root", "others", "cause"),
    [
        (model(attributes='requiredextensions="p b"'), None, "extension .*beamlattice"),
        (model(ONE_CUBE.replace("</mesh>", "<b:beamlattice/></mesh>")), None, "beamlattice element"),
        (model('<object id="1"><b:booleanshape/></object>'), None, "booleanshape element"),
        (model(ONE_CUBE.replace('id="1"', 'id="1" b:meshresolution="lowres"')), None, "lowres"),
        (model(), {"Metadata/model_settings.config": '<part id="2" subtype="negative_part">'}, "negative_part"),
        (model(items='<item objectid="1"/><item objectid="7"/>'), None, "no object 7"),
        (model(items='<item objectid="1" p:path="/b"/>'), {"b": model(attributes='unit="inch"')}, "different units"),
        (model(ONE_CUBE + DOUBLING, '<item objectid="40"/>'), None, "over the limit"),
    ],
    ids=range(8),
)
def test_3mf_features_that_are_not_read_are_refused_by_name(root, others, cause, tmp_path):
    with pytest.raises(InrError, match=rf"a\.3mf: .*{cause}"):
        read_package(tmp_path, root, others)
