import sys

import numpy as np
import pytest
import solids
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from trimesh.transformations import scale_and_translate

from inr.errors import InrError
from inr.formats.meshes import parts, reading
from inr.formats.meshes.reading import read_shape, shape_from_trimesh
from inr.formats.meshes.text import read_obj
from inr.formats.meshes.writing import write_mesh
from inr.geometry.solid import Solid
from inr.signals.shape import MESH_OUTPUT_SUFFIXES, METRES, SHAPE_SUFFIXES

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


@given(st.lists(st.booleans(), min_size=1, max_size=12), st.randoms(use_true_random=False))
def test_an_obj_index_counts_from_the_start_or_back_from_its_own_line(is_face, random):
    lines, count, expected = ["v 0 0 0", "v 1 0 0", "v 2 0 0"], 3, []
    for face in [*is_face, True, False]:
        if face:
            expected.append(random.sample(range(count), 3))
            corners = [str(random.choice([n + 1, n - count])) + random.choice(["", "/1", "//-1"]) for n in expected[-1]]
            lines.append("f " + random.choice([" ", "\t", " \\\n"]).join(corners) + random.choice(["", " # f 1 2 3"]))
        else:
            lines += [f"  v {count} 0 0 0.5 0.5 0.5 # v 9 9 9", "vn 0 0 1", "# from C:\\scans\\"]
            count += 1
    part = read_obj("\n".join(lines).replace("\n", random.choice(["\n", "\r\n", "\r"])).encode())
    assert part.vertices[part.faces, 0].tolist() == expected


def test_obj_indices_from_zero_are_read_only_where_nothing_else_fits(tmp_path):
    assert volume(read_shape(saved(tmp_path, "a.obj", text(CORNERS, "v ") + text(POLYGONS, "f ")))) == pytest.approx(1)
    for face in ("f 0 1 8", "f -9 1 2"):
        with pytest.raises(InrError, match="vertices that it does not have"):
            read_shape(saved(tmp_path, "a.obj", text(CORNERS, "v ") + face))


@pytest.mark.parametrize("head", ["OFF\n6 6 0", "OFF6 6 0", "6 6", "# OFF\nCOFF # colours\n\n6 6 10"])
def test_off_polygons_with_colours(head, tmp_path):
    corners = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0.5, 1.5, 0), (0, 1, 0), (0.5, 0.5, 3)]
    faces = [(5, 4, 3, 2, 1, 0, 0.5, 0.5, 0.5), *((3, n, (n + 1) % 5, 5) for n in range(5))]
    shape = read_shape(saved(tmp_path, "a.off", f"{head}\n{text((*row, 9, 9, 9) for row in corners)}{text(faces)}"))
    assert (len(shape.faces), volume(shape)) == (8, pytest.approx(1.25))


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.obj", text(CORNERS, "v ") + "f 1 2 3\ncstype bezier\nsurf 0 1 0 1 1 2 3 4\n", "free-form"),
        ("a.obj", "v 0,5 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", "0,5"),
        ("a.obj", text(CORNERS, "v ") + "f 1 2 3\nf 1 2", "within a face"),
        ("a.off", "4OFF\n1 0 0\n0 0 0 1\n", "4OFF"),
        ("a.off", "OFF BINARY\n\0\0", "OFF BINARY"),
        ("a.xyz", "x y z nx ny nz\n7 1 2 3 0 0 -1\n", "6 columns, but its rows have 7"),
        ("a.xyz", "x y height nx ny nz\n1 2 3 0 0 -1\n", "one coordinate for each axis"),
        ("a.xyz", "1 2 3 0 0 -1\n1 2 3 0\n", "from 4 to 6 columns"),
        ("a.step", "ISO-10303-21;\nHEADER;", "truncated"),
    ],
)
def test_what_is_not_read_is_refused_by_name(name, data, cause, tmp_path):
    with pytest.raises(InrError, match=cause):
        read_shape(saved(tmp_path, name, data))


@pytest.mark.parametrize(
    ("header", "order", "separator", "point"),
    [
        ("nz,ny,nx,z,y,x", "wvuzyx", ",", "."),
        ("//X Y Z Nx Ny Nz R G B\n50", "xyzuvwrgb", " ", "."),
        ("# a scan\n# normal_x normal_y normal_z x y z", "uvwxyz", " ", "."),
        (",x,y,z,nx,ny,nz", "rxyzuvw", ",", "."),
        ("id, X [mm], Y [mm], Z [mm], Normal X, Normal Y, Normal Z", "rxyzuvw", ", ", "."),
        ('"Normals:0","Normals:1","Normals:2","Points:0","Points:1","Points:2"', "uvwxyz", ",", "."),
        ("Y;X;Z;I;J;K", "yxzuvw", ";", ","),
        ("east\tnorth\tup\tnx\tny\tnz", "xyzuvw", "\t", ","),
        ("Points in x y z order, with normals", "xyzuvw", " ", ","),
    ],
)
def test_xyz_columns_are_taken_by_name(header, order, separator, point, tmp_path):
    cloud = solids.cloud(50)
    expected = np.hstack([cloud.vertices * [1, 2, 3], cloud.normals])
    table = np.hstack([expected, np.full((50, 3), 200)])[:, ["xyzuvwrgb".index(letter) for letter in order]]
    shape = read_shape(
        saved(tmp_path, "a.xyz", f"{header}\n" + text(table).replace(".", point).replace(" ", separator))
    )
    np.testing.assert_allclose(np.hstack([shape.vertices, shape.normals]), expected)


def test_an_xyz_point_with_an_empty_cell_is_left_out(tmp_path):
    shape = read_shape(saved(tmp_path, "a.xyz", "x,y,z,nx,ny,nz\n1,2,3,,,\n,2,3,0,0,1\n4,5,6,0,0,1,\n"))
    assert shape.vertices.tolist() == [[4, 5, 6]]


def step_ball(radius, prefix):
    return f"""ISO-10303-21;
HEADER; FILE_DESCRIPTION((''),'2;1'); FILE_NAME('ball.step','',(''),(''),'','','');
FILE_SCHEMA(('AUTOMOTIVE_DESIGN')); ENDSEC; DATA;
#1=APPLICATION_CONTEXT(''); #2=PRODUCT_CONTEXT('',#1,''); #3=PRODUCT('','','',(#2));
#4=PRODUCT_DEFINITION_FORMATION('','',#3); #5=PRODUCT_DEFINITION_CONTEXT('',#1,''); #6=PRODUCT_DEFINITION('','',#4,#5);
#7=PRODUCT_DEFINITION_SHAPE('','',#6); #8=SHAPE_DEFINITION_REPRESENTATION(#7,#9);
#9=ADVANCED_BREP_SHAPE_REPRESENTATION('',(#10),#20); #10=MANIFOLD_SOLID_BREP('',#11); #11=CLOSED_SHELL('',(#12));
#12=ADVANCED_FACE('',(#13),#17,.T.); #13=FACE_BOUND('',#14,.T.); #14=VERTEX_LOOP('',#15); #15=VERTEX_POINT('',#16);
#16=CARTESIAN_POINT('',(0.,0.,-{radius})); #17=SPHERICAL_SURFACE('',#18,{radius}); #18=AXIS2_PLACEMENT_3D('',#19,$,$);
#19=CARTESIAN_POINT('',(0.,0.,0.));
#20=(GEOMETRIC_REPRESENTATION_CONTEXT(3) GLOBAL_UNIT_ASSIGNED_CONTEXT((#21,#22)) REPRESENTATION_CONTEXT('',''));
#21=(LENGTH_UNIT() NAMED_UNIT(*) SI_UNIT({prefix},.METRE.)); #22=(NAMED_UNIT(*) PLANE_ANGLE_UNIT() SI_UNIT($,.RADIAN.));
ENDSEC; END-ISO-10303-21;
"""


@pytest.mark.parametrize(("radius", "prefix", "unit"), [(0.2, ".MILLI.", "mm"), (20.0, "$", "m")])
def test_step_is_meshed_to_a_share_of_its_size_in_its_own_unit(radius, prefix, unit, tmp_path, monkeypatch):
    pytest.importorskip("cascadio")
    monkeypatch.setattr(reading, "_DEFLECTION", 1e-3)
    shape = read_shape(saved(tmp_path, "ball.STP", step_ball(radius, prefix)))
    sag = 1 - np.linalg.norm(shape.vertices[shape.proper_faces].mean(axis=1), axis=1) / radius
    assert shape.unit == unit and sag.min() > 0 and 5e-4 < sag.max() < 6e-3


def test_step_without_its_extra_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cascadio", None)
    with pytest.raises(InrError, match=r"pip install 'inr\[step\]'"):
        read_shape(saved(tmp_path, "ball.step", step_ball(1.0, "$")))


@pytest.mark.parametrize(("unit", "metres"), [("mm", 0.04), ("inch", 1.016), ("nm", 4e-8), (None, 40)])
def test_a_unit_survives_in_the_formats_that_have_one(unit, metres, tmp_path):
    cube = solids.box((40, 40, 40))
    for name in ("a.glb", "a.stl", "a.3mf"):
        write_mesh(cube.vertices, cube.faces, tmp_path / name, unit)
    assert trimesh.load(tmp_path / "a.glb").extents == pytest.approx([metres] * 3, rel=1e-6)
    assert read_shape(tmp_path / "a.stl").longest_side == 40
    for shape in (read_shape(tmp_path / "a.3mf"), shape_from_trimesh(trimesh.load(tmp_path / "a.3mf", process=False))):
        assert shape.longest_side * METRES[shape.unit] == pytest.approx(metres if unit else 0.04, rel=1e-6)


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
    assert read_shape(saved(tmp_path, "bare.xyz", text(np.hstack([points, colours])))).normals is None
    assert read_shape(saved(tmp_path, "flow.xyz", b"x y z vx vy vz\n1 2 3 0 0 -7\n")).normals is None


def test_broken_faces_and_oversized_meshes_are_refused(tmp_path, monkeypatch):
    with pytest.raises(InrError, match="vertices that it does not have"):
        read_shape(saved(tmp_path, "a.ply", ply("ascii", "face", [(0, 1, 8)])))
    with pytest.raises(InrError, match="NaN"):
        read_shape(saved(tmp_path, "a.obj", "v 0 0 0\nv 1 0 0\nv 0 nan 0\nf 1 2 3\n"))
    monkeypatch.setattr(parts, "MAX_ELEMENTS", 11)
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
