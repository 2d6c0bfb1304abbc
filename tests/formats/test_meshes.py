import json
import struct

import numpy as np
import pytest
import solids
import trimesh
from trimesh.transformations import scale_and_translate

from inr.errors import InrError
from inr.formats import meshes
from inr.formats.meshes import read_shape, shape_from_trimesh, write_mesh
from inr.formats.shape import MESH_OUTPUT_SUFFIXES, SHAPE_SUFFIXES
from inr.geometry.solid import Solid

CORNERS = [(x, y, z) for z in (0, 1) for y in (0, 1) for x in (0, 1)]
POLYGONS = [(0, 2, 3), (0, 3, 1), (4, 5, 7, 6), (0, 1, 5, 4), (2, 6, 7, 3), (0, 4, 6, 2), (1, 3, 7, 5)]
EXPORTS = [
    *((kind, {}) for kind in ("obj", "ply", "stl", "off", "glb", "3mf")),
    ("ply", {"encoding": "ascii"}),
    ("stl", {"file_type": "stl_ascii"}),
]


def saved(tmp_path, name, data):
    path = tmp_path / name
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    return path


def volume(shape):
    return solids.mesh(shape.vertices - shape.box.mean(axis=0), shape.faces).volume


def text(rows, start=""):
    return "".join(start + " ".join(map(str, row)) + "\n" for row in rows)


def ply(encoding, element, rows):
    header = (
        f"ply\nformat {encoding} 1.0\nelement vertex 8\nproperty float x\nproperty float y\nproperty float z\n"
        f"element {element} {len(rows)}\nproperty list int int vertex_indices\nend_header\n"
    ).encode()
    rows = [(len(row), *row) for row in rows]
    if encoding == "ascii":
        return header + text(CORNERS + rows).encode()
    order = ">" if "big" in encoding else "<"
    return header + np.array(CORNERS, order + "f4").tobytes() + np.concatenate(rows).astype(order + "i4").tobytes()


def edited_glb(edit):
    data = solids.box().export(file_type="glb")
    end = 20 + int.from_bytes(data[12:16], "little")
    header = json.loads(data[20:end])
    edit(header)
    chunk = json.dumps(header).encode()
    chunk += b" " * (-len(chunk) % 4)
    return data[:8] + struct.pack("<II", 20 + len(chunk) + len(data) - end, len(chunk)) + b"JSON" + chunk + data[end:]


@pytest.mark.parametrize(("kind", "options"), EXPORTS)
def test_every_format_gives_the_mesh(kind, options, tmp_path):
    path = tmp_path / f"pièce 1.{kind.upper()}"
    solids.box((1, 2, 9), (5, 0, 0)).export(path, **options)
    shape = read_shape(path)
    assert volume(shape) == pytest.approx(18)
    assert shape.longest_side == 9
    np.testing.assert_allclose(shape.box, [[0, -5, -5], [10, 5, 5]], atol=1e-9)


@pytest.mark.parametrize(("kind", "options"), EXPORTS[1:])
@pytest.mark.parametrize("share", [0.3, 0.9])
def test_a_truncated_file_is_refused(kind, options, share, tmp_path):
    path = tmp_path / f"cut.{kind}"
    solids.sphere(1, 2).export(path, **options)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InrError, match=rf"cut\.{kind}: truncated"):
        read_shape(path)


@pytest.mark.parametrize("kind", SHAPE_SUFFIXES)
@pytest.mark.parametrize("data", [b"", b"Dear Sir,\nthank you.\n", bytes(range(256)) * 8])
def test_an_empty_or_unrelated_file_is_refused_in_one_line(kind, data, tmp_path):
    with pytest.raises(InrError, match=rf"\A.*odd\{kind}: .*(empty|not a).*\Z"):
        read_shape(saved(tmp_path, f"odd{kind}", data))


@pytest.mark.parametrize("encoding", ["ascii", "binary_little_endian", "binary_big_endian"])
def test_ply_polygons_and_strips(encoding, tmp_path):
    strips = [(4, 0, 5, 1, 7, 3, 6, 2, 4, 0, -1, 0, 2, 1, 3), (4, 5, 6, 7)]
    for element, rows in (("face", POLYGONS), ("tristrips", strips)):
        shape = read_shape(saved(tmp_path, "cube.ply", ply(encoding, element, rows)))
        assert (len(shape.faces), volume(shape)) == (12, pytest.approx(1))


def test_text_polygons_and_rows_with_extra_numbers(tmp_path):
    files = {
        "cube.obj": "mtllib gone.mtl\n" + text(CORNERS, "v ") + text([np.add(row, 1) for row in POLYGONS], "f "),
        "odd.obj": "\ufeff" + text(CORNERS, "v\t") + text([np.add(row, 1) for row in POLYGONS], "  f "),
        "padded.stl": solids.box((1, 1, 1)).export(file_type="stl") + b"\r\n",
        "cube.off": "# a cube\nOFF\n8 7 0\n" + text(CORNERS) + text([(len(row), *row) for row in POLYGONS]),
        "cube.ply": ply("ascii", "face", POLYGONS).replace(b"3 0 2 3\n", b"3 0 2 3 9 9\r\n"),
    }
    for name, data in files.items():
        assert volume(read_shape(saved(tmp_path, name, data))) == pytest.approx(1)


def test_a_concave_polygon_leaves_its_notch_empty(tmp_path):
    outline = [(2, 0), (2, 1), (1, 1), (1, 2), (0, 2), (0, 0)]
    walls = [(i + 1, (i + 1) % 6 + 1, (i + 1) % 6 + 7, i + 7) for i in range(6)]
    data = text([(x, y, z) for z in (0, 1) for x, y in outline], "v ") + text(
        [range(6, 0, -1), range(7, 13), *walls], "f "
    )
    solid = Solid(read_shape(saved(tmp_path, "ell.obj", data)))
    points = np.random.default_rng(0).uniform(-0.5, 2.5, (3000, 3))
    arms = [solids.box_distance(points, sides, np.divide(sides, 2)) for sides in ((2, 1, 1), (1, 2, 1))]
    np.testing.assert_allclose(np.maximum(solid.signed_distance(points), 0), np.maximum(np.min(arms, 0), 0), atol=1e-6)


@pytest.mark.parametrize("kind", ["glb", "3mf"])
def test_a_scene_has_every_instance_in_place(kind, tmp_path):
    scene = trimesh.Scene()
    scene.add_geometry(solids.box(), geom_name="part", node_name="first")
    scene.graph.update("second", matrix=scale_and_translate((-2, 1, 1), (10, 0, 0)), geometry="part")
    scene.export(tmp_path / f"scene.{kind}")
    for shape in (shape_from_trimesh(scene), read_shape(tmp_path / f"scene.{kind}")):
        assert volume(shape) == pytest.approx(24)
        np.testing.assert_allclose(shape.extent, [[-1, -1, -1], [12, 1, 1]])


def test_geometry_that_is_elsewhere_or_compressed_is_refused(tmp_path):
    with pytest.raises(InrError, match="another file"):
        read_shape(saved(tmp_path, "a.glb", edited_glb(lambda h: h["buffers"][0].update(uri="other.bin"))))
    with pytest.raises(InrError, match="triangle fans"):
        read_shape(saved(tmp_path, "a.glb", edited_glb(lambda h: h["meshes"][0]["primitives"][0].update(mode=6))))
    draco = edited_glb(lambda h: h.update(extensionsRequired=["KHR_draco_mesh_compression"]))
    with pytest.raises(InrError, match="draco"):
        read_shape(saved(tmp_path, "a.glb", draco))


def test_oriented_clouds(tmp_path):
    cloud = solids.cloud(50)
    points, normals, colours = 3 * cloud.vertices + 7, cloud.normals, np.full((50, 3), 200)
    table = text(np.hstack([points, normals]))
    columns = text([["x"], ["y"], ["z"], ["nx"], ["ny"], ["nz"]], "property double ")
    files = {
        "plain.xyz": table,
        "coloured.xyz": "X,Y,Z,R,G,B,Nx,Ny,Nz\n" + text(np.hstack([points, colours, normals])).replace(" ", ","),
        "cloud.obj": text(points, "v ") + text(normals, "vn "),
        "cloud.ply": f"ply\nformat ascii 1.0\nelement vertex 50\n{columns}end_header\n{table}",
    }
    shapes = [read_shape(saved(tmp_path, name, data)) for name, data in files.items()]
    for shape in (*shapes, shape_from_trimesh(trimesh.load(tmp_path / "cloud.ply"))):
        assert shape.faces is None
        np.testing.assert_allclose(np.hstack([shape.vertices, shape.normals]), np.hstack([points, normals]))
    with pytest.raises(InrError, match="without faces or normals"):
        read_shape(saved(tmp_path, "bare.xyz", text(np.hstack([points, colours]))))


def test_broken_faces_and_oversized_meshes_are_refused(tmp_path, monkeypatch):
    with pytest.raises(InrError, match="vertices that it does not have"):
        read_shape(saved(tmp_path, "a.ply", ply("ascii", "face", [(0, 1, 8)])))
    with pytest.raises(InrError, match="NaN"):
        read_shape(saved(tmp_path, "a.obj", "v 0 0 0\nv 1 0 0\nv 0 nan 0\nf 1 2 3\n"))
    monkeypatch.setattr(meshes, "MAX_ELEMENTS", 11)
    with pytest.raises(InrError, match="over the limit of 11"):
        shape_from_trimesh(solids.box())


@pytest.mark.parametrize("kind", MESH_OUTPUT_SUFFIXES)
@pytest.mark.parametrize("offset", [0, 1e6 + 0.123])
def test_a_written_mesh_keeps_its_precision_or_is_refused(kind, offset, tmp_path):
    mesh, path = solids.sphere(1, 2), tmp_path / f"out{kind}"
    if offset and kind == ".stl":
        with pytest.raises(InrError, match=r"write \.ply"):
            write_mesh(mesh.vertices + offset, mesh.faces, path)
        assert not list(tmp_path.iterdir())
        return
    write_mesh(mesh.vertices + offset, mesh.faces, path)
    np.testing.assert_allclose(trimesh.load_mesh(path).triangles - offset, mesh.triangles, atol=1e-6)
    shape = read_shape(path)
    np.testing.assert_allclose(shape.vertices[shape.faces] - offset, mesh.triangles, atol=1e-6)
