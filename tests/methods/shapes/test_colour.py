"""Colours, from each kind of file to a field and back."""

import numpy as np
import pytest
import solids
import trimesh
from PIL import Image

import inr
from inr.cli import main
from inr.cli.output import summary
from inr.formats.signals import read_signal
from inr.signals.colours import to_srgb

QUICK = {"max_error": 0.02, "tolerance": {"checks": 5000}, "progress": False}
QUAD = "v 0 0 0\nv 1 0 0\nv 1 1 0\nv 0 1 0\n"
PLY = "ply\nformat ascii 1.0\n{}element vertex 4\nproperty float x\nproperty float y\nproperty float z\n{}"
FACE = "element face 1\nproperty list uchar int vertex_indices\n"
RGB = "property uchar red\nproperty uchar green\nproperty uchar blue\n"
RED, BLUE = [1, 0, 0], [0, 0, 1]
FILES = {
    "vertex.obj": "v 0 0 0 1 0 0\nv 1 0 0 1 0 0\nv 1 1 0 0 0 1\nv 0 1 0 0 0 1\nf 1 2 3 4\n",
    "texture.obj": f"mtllib a.mtl\n{QUAD}vt 0 0.25\nvt 0 0.75\nusemtl wood\nf 1/1/1 2/-2 3/2 4/-1\n",
    "vertex.off": "COFF\n4 1 0\n0 0 0 255 0 0 9\n1 0 0 255 0 0 9\n1 1 0 0 0 255 9\n0 1 0 0 0 255 9\n4 0 1 2 3\n",
    "vertex.ply": PLY.format("", RGB + FACE)
    + "end_header\n0 0 0 255 0 0\n1 0 0 255 0 0\n1 1 0 0 0 255\n0 1 0 0 0 255\n4 0 1 2 3\n",
    "texture.ply": PLY.format("comment TextureFile a b.png\n", FACE + "property list uchar float texcoord\n")
    + f"end_header\n{QUAD.replace('v ', '')}4 0 1 2 3 8 0 .25 0 .25 0 .75 0 .75\n",
    "named.xyz": "x y z blue green red\n0 0 0 0 0 255\n0 1 0 255 0 0\n",
    "bare.xyz": "0 0 0 255 0 0\n0 1 0 0 0 255\n",
}


def rainbow():
    ball = solids.sphere(1, 2)
    ball.visual.vertex_colors = np.rint(127 * (1 + ball.vertices)).astype(np.uint8)
    return ball


def at_corners(shape):
    """The places and the colours of the corners of all faces, or of all points."""
    faces = np.arange(len(shape.vertices))[:, None].repeat(3, axis=1) if shape.faces is None else shape.faces
    colours = shape.colours.at(np.arange(len(faces)).repeat(3), np.tile(np.eye(3), (len(faces), 1)))
    return shape.vertices[faces].reshape(-1, 3), colours


@pytest.mark.parametrize("name", FILES)
def test_a_square_is_red_below_and_blue_above(tmp_path, name):
    Image.fromarray(255 * np.uint8([[BLUE], [RED]])).save(tmp_path / "a b.png")
    (tmp_path / "a.mtl").write_text("newmtl wood\nKd 0.8 0.8 0.8\nmap_Kd -s 1 1 1 C:\\maps\\a b.png\n")
    (tmp_path / name).write_text(FILES[name])
    points, colours = at_corners(read_signal(tmp_path / name))
    np.testing.assert_allclose(colours, np.where(points[:, 1:2], BLUE, RED), atol=1e-3)


@pytest.mark.parametrize("suffix", [None, ".glb", ".obj"])
def test_a_texture_follows_a_mirrored_instance(tmp_path, suffix):
    ball, ramp = solids.sphere(1, 1), np.indices((256, 256)).astype(np.uint8)
    texture = Image.fromarray(np.dstack([ramp[1], ramp[0][::-1], 0 * ramp[0]]))
    material = trimesh.visual.material.PBRMaterial(baseColorTexture=texture)
    ball.visual = trimesh.visual.TextureVisuals(0.5 + 0.4 * ball.vertices[:, :2], material)
    source = trimesh.Scene()
    source.add_geometry(ball, transform=np.diag([1, 1, -1, 1]))
    if suffix:
        source.export(source := tmp_path / f"a{suffix}")
    points, colours = at_corners(read_signal(source))
    np.testing.assert_allclose(colours[:, :2], 0.5 + 0.4 * points[:, :2], atol=0.005)


@pytest.mark.parametrize("suffix", [None, ".ply", ".glb"])
def test_the_colours_of_faces_are_read(tmp_path, suffix):
    source = box = solids.box()
    box.visual.face_colors = np.where(box.face_normals[:, 2:] > 0.5, [200, 0, 0], [0, 0, 100]).astype(np.uint8)
    if suffix == ".glb":  # It has a linear colour for each material.
        box.visual = trimesh.visual.TextureVisuals(
            material=trimesh.visual.material.PBRMaterial(baseColorFactor=[51, 0, 0, 255])
        )
    if suffix:
        box.export(source := tmp_path / f"a{suffix}")
    expected = (
        to_srgb([[0.2, 0, 0]] * 36) if suffix == ".glb" else box.visual.face_colors[:, :3].repeat(3, axis=0) / 255
    )
    np.testing.assert_allclose(at_corners(read_signal(source))[1], expected, atol=1e-3)


def test_colours_reach_every_output(tmp_path):
    report = inr.fit(rainbow(), output=tmp_path / "a.inrz", **QUICK).report
    field, points = inr.load(tmp_path / "a.inrz"), trimesh.sample.sample_surface(rainbow(), 2000, seed=0)[0]
    assert report["colour_psnr"] >= 32 and f"colours {report['colour_psnr']:.1f} dB" in summary("a", report)
    assert np.square(field.colour(points) - (1 + points) / 2).mean() < 10**-3.2
    np.testing.assert_allclose(field.colour([[5, 0, 0]]), [[1, 0.5, 0.5]], atol=0.1)
    for name in ("b.ply", "b.glb", "b.obj", None):
        assert (
            not name
            or main(["decode", str(tmp_path / "a.inrz"), "-o", str(tmp_path / name), "--resolution", "24"]) == 0
        )
        points, colours = at_corners(read_signal(tmp_path / name if name else field.to_mesh(24)))
        assert np.abs(colours - (1 + points) / 2).mean() < 0.025
    left, right = field.render(32)[16, [5, 26]].astype(int)
    assert left[2] - left[0] > 25 < right[0] - right[2]


def test_a_cloud_keeps_its_colours_unless_asked_not_to():
    points = solids.cloud(1000).vertices
    cloud = trimesh.PointCloud(points, np.rint(127 * (1 + points)).astype(np.uint8))
    assert np.abs(inr.fit(cloud, **QUICK).colour(points) - (1 + points) / 2).mean() < 0.025
    assert inr.fit(cloud, shape={"colour": False}, **QUICK).to_mesh(16).visual.kind is None


def test_a_texture_that_is_missing_or_elsewhere_is_named(tmp_path):
    (tmp_path / "model").mkdir()
    Image.new("RGB", (2, 2)).save(tmp_path / "private.png")
    (tmp_path / "model/a.mtl").write_text("newmtl wood\nmap_Kd ../private.png\n")
    (tmp_path / "model/a.obj").write_text(FILES["texture.obj"])
    report = inr.fit(tmp_path / "model/a.obj", **QUICK | {"max_error": 0.04}).report
    assert "textures not found: ../private.png" in summary("a", report) and "colour_psnr" not in report
