"""Collections, on families whose members are known in closed form."""

import functools
import os
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from PIL import Image

import inr

SMALL = {"collection": {"rank": 48, "modulation": 32}, "train": {"steps": 300, "batch": 4096}}


def discs(count, seed):
    y, x, r = np.random.default_rng(seed).uniform([5, 5, 2.5], [11, 13, 4.5], (count, 3)).T[..., None, None]
    rows, columns = np.indices((16, 18))
    return np.rint(255 * np.clip(r - np.hypot(rows - y, columns - x), 0, 1)).astype(np.uint8)


@functools.cache
def pictures():
    return inr.fit_collection(discs(200, 0), code=6, **SMALL)


def error(a, b):
    return np.sqrt(np.mean(np.square(np.subtract(a, b, dtype=float))))


def test_new_pictures_are_better_than_by_pca_of_the_same_length():
    collection, seen, new = pictures(), discs(200, 0).reshape(200, -1), discs(20, 1)
    axes = np.linalg.svd(seen - seen.mean(axis=0), full_matrices=False)[2][:6]
    linear = (new.reshape(20, -1) - seen.mean(axis=0)) @ axes.T @ axes + seen.mean(axis=0)
    decoded = [collection.field(collection.encode(each)).to_array() for each in new]
    assert collection.codes.shape == (200, 6) and decoded[0].dtype == np.uint8
    assert error(decoded, new) < 0.7 * error(linear.clip(0, 255), new.reshape(20, -1))


def test_masked_samples_are_ignored_and_inferred():
    collection, picture = pictures(), discs(1, 2)[0]
    mask = np.random.default_rng(0).random(picture.shape) < 0.6
    code = collection.encode(picture, mask)
    np.testing.assert_array_equal(collection.encode(np.where(mask, 77, picture).astype(np.uint8), mask), code)
    assert error(collection.field(code).to_array()[mask], picture[mask]) < 0.5 * picture.std()


def test_a_file_loads_without_torch_and_a_member_is_an_ordinary_field(tmp_path):
    collection = pictures()
    collection.save(tmp_path / "a.inrz")
    program = (
        "import sys, inr; c = inr.load('a.inrz'); a = c.field(c.codes[3]).to_array();"
        "c.field(c.encode(a)).save('b.inrz'); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    np.testing.assert_array_equal(inr.load(tmp_path / "a.inrz").codes, collection.codes)
    assert error(inr.load(tmp_path / "b.inrz").to_array(), discs(200, 0)[3]) < 25


def test_shapes_keep_their_frames_and_a_part_of_a_cloud_is_completed():
    def ellipsoid(radii, centre):
        mesh = trimesh.creation.icosphere(2)
        return trimesh.Trimesh(mesh.vertices * radii + centre, mesh.faces)

    rng = np.random.default_rng(0)
    meshes = [ellipsoid(rng.uniform(30, 60, 3), rng.normal(1e5, 10, 3)) for _ in range(16)]
    collection = inr.fit_collection(
        meshes, code=10, collection={"spans": 12} | SMALL["collection"], train=SMALL["train"]
    )
    new = ellipsoid([40, 52, 45], [1e5 + 5, 1e5, 1e5 - 8])
    part = new.vertices[new.vertices[:, 0] < 1e5 + 15]
    for mesh, code, most in [
        (meshes[2], collection.codes[2], 1),
        (new, collection.encode(new), 1),
        (new, collection.encode(part), 4),
    ]:
        field = collection.field(code)
        assert field.kind == "shape" and np.abs(field(mesh.vertices)).mean() < most and field(mesh.centroid) < -10
        far = mesh.centroid + 300 * np.eye(3)
        np.testing.assert_allclose(field(far)[:, 0], 300 - mesh.extents / 2, rtol=0.04)


def test_the_command_fits_a_folder_in_order_and_other_commands_say_what_the_file_is(folder, command):
    os.makedirs("set/b")
    for name, picture in zip(["10.png", "2.png", "b/1.png"], discs(3, 0)):
        Image.fromarray(picture).save(f"set/{name}")
    assert command("fit set --collection --collection.code 4 --train.steps 5")[0] == 0
    assert inr.load("set.inrz").names == ["2.png", "10.png", "b/1.png"]
    assert command("info set.inrz --json")[1]["members"] == 3
    for line in ("decode set.inrz -o a.png", "view set.inrz -o a.html", "decode set.inrz -o a.onnx"):
        status, _, errors = command(line)
        assert status == 1 and "collection" in errors, line


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (np.zeros((16, 17), np.uint8), "member 2 is 16 x 17"),
        (np.zeros((16, 18, 3), np.uint8), "member 2 is .* 3 channels"),
        (np.zeros((16, 18), np.uint16), "member 2 is .* uint16"),
        (trimesh.creation.box(), "member 2 is a shape"),
    ],
)
def test_a_member_that_is_unlike_the_others_is_refused_by_name(other, cause):
    with pytest.raises(inr.InrError, match=cause):
        inr.fit_collection([*discs(2, 0), other])
    with pytest.raises(inr.InrError, match="the signal is"):
        pictures().encode(other)
