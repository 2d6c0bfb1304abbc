"""Whole fits on small budgets, against analytic distances."""

import functools
import json

import nrrd
import numpy as np
import pytest
import solids
import trimesh
from PIL import Image

import inr
from inr.cli import main
from inr.errors import InrError
from inr.models.record import record_of

QUICK = {"train": {"steps": 100, "batch": 4096}, "shape": {"labels": 60_000}, "progress": False}
FAR = np.array([1e6, -2e6, 3e6])
SHAPES = {
    "sphere": (solids.sphere, solids.sphere_distance, 0),
    "box": (lambda: solids.box((2, 1, 1)), functools.partial(solids.box_distance, sides=(2, 1, 1)), 0),
    "torus": (solids.torus, solids.torus_distance, 1),
}


@functools.cache
def fitted(name):
    return inr.fit(SHAPES[name][0](), params=15_000, **QUICK)


def in_box(field, count=5000):
    return np.random.default_rng(0).uniform(*field.bounds, (count, 3))


def genus(mesh):
    return (2 - mesh.euler_number) // 2


@pytest.mark.parametrize("name", SHAPES)
def test_distances_and_normals_are_the_analytic_ones(name):
    (make, distance, _), field = SHAPES[name], fitted(name)
    side, points = make().extents.max(), in_box(field)
    assert field.parameters <= 15_000
    assert np.abs(field(points)[:, 0] - distance(points)).mean() < 0.003 * side
    surface = trimesh.sample.sample_surface(make(), 5000, seed=0)[0]
    assert np.abs(field(surface)[:, 0] - distance(surface)).mean() < 1e-3 * side
    errors = np.linalg.norm(field.gradient(surface)[:, 0] - solids.gradient_of(distance)(surface), axis=1)
    assert np.median(errors) < 0.06
    assert field.report["components"] == 1


@pytest.mark.parametrize("name", SHAPES)
def test_distances_hold_out_to_ten_times_the_size(name):
    distance, field, rng = SHAPES[name][1], fitted(name), np.random.default_rng(0)
    directions = rng.uniform(-1, 1, (5000, 3))
    points = directions / np.abs(directions).max(axis=1, keepdims=True) * field.bounds[1]
    points *= np.geomspace(1, 20, len(points))[:, None]
    assert np.abs(field(points)[:, 0] / distance(points) - 1).max() < 0.03
    assert np.median(np.linalg.norm(field.gradient(points)[:, 0] - solids.gradient_of(distance)(points), axis=1)) < 0.1


@pytest.mark.parametrize("name", ["unmerged and inconsistent", "holed and inverted", "overlapping"])
def test_an_imperfect_mesh_gives_the_solid_of_its_clean_twin(name):
    imperfect, clean = solids.IMPERFECT[name]()
    mesh = inr.fit(imperfect, params=15_000, **QUICK).to_mesh(64)
    assert (mesh.body_count, genus(mesh)) == (1, genus(clean))
    assert mesh.volume == pytest.approx(clean.volume, rel=0.015)


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".stl", ".glb"])
def test_a_round_trip_keeps_volume_genus_and_frame(tmp_path, suffix):
    fitted("torus").save(tmp_path / "a.inrz")
    assert main(["decode", str(tmp_path / "a.inrz"), "-o", str(tmp_path / f"a{suffix}"), "--resolution", "64"]) == 0
    mesh = trimesh.load_mesh(tmp_path / f"a{suffix}")
    assert mesh.is_watertight and genus(mesh) == 1
    assert mesh.volume == pytest.approx(solids.torus().volume, rel=0.01)
    np.testing.assert_allclose(mesh.bounds, solids.torus().bounds, atol=0.01)


def test_a_thin_plate_far_from_the_origin_keeps_its_walls_and_holes():
    plate = solids.drilled_plate()
    keys = QUICK | {"train": {"steps": 200, "batch": 4096}}
    mesh = inr.fit(plate.copy().apply_translation(FAR), params=60_000, **keys).to_mesh().apply_translation(-FAR)
    assert (mesh.body_count, genus(mesh)) == (1, 2)
    assert mesh.volume == pytest.approx(plate.volume, rel=0.03)
    np.testing.assert_allclose(mesh.bounds, plate.bounds, atol=0.4)


def test_a_cloud_gives_its_solid(tmp_path, capsys):
    cloud = solids.cloud(2000)
    np.savetxt(tmp_path / "a.xyz", np.hstack([cloud.vertices, cloud.normals]))
    field = inr.fit(tmp_path / "a.xyz", max_error=0.005, tolerance={"checks": 10_000}, progress=False)
    points = in_box(field)
    assert np.abs(field(points)[:, 0] - solids.sphere_distance(points)).mean() < 0.006
    assert np.abs(field(cloud.vertices)).mean() < 1e-3
    assert np.linalg.norm(field.gradient(cloud.vertices)[:, 0] - cloud.normals, axis=1).mean() < 0.05


def test_a_distance_grid_has_its_origin_and_spacing(tmp_path):
    fitted("box").save(tmp_path / "a.inrz")
    for name in ("a.nrrd", "a.npy"):
        assert main(["decode", str(tmp_path / "a.inrz"), "-o", str(tmp_path / name), "--resolution", "24"]) == 0
    values, header = nrrd.read(str(tmp_path / "a.nrrd"))
    points = header["space origin"] + np.indices(values.shape).reshape(3, -1).T @ header["space directions"]
    assert np.abs(values.ravel() - SHAPES["box"][1](points)).mean() < 0.005
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), values)


def test_a_picture_of_a_sphere_is_a_shaded_disc(tmp_path):
    fitted("sphere").save(tmp_path / "a.inrz")
    assert main(["decode", str(tmp_path / "a.inrz"), "-o", str(tmp_path / "a.png"), "--resolution", "96"]) == 0
    picture = np.asarray(Image.open(tmp_path / "a.png")).astype(int)
    covered = np.abs(picture - picture[:, :1]).sum(axis=2) > 12
    assert covered.sum() == pytest.approx(np.pi / 4 * covered.any(axis=0).sum() * covered.any(axis=1).sum(), rel=0.05)
    assert covered.mean() > 0.2 and picture[covered].std(axis=0).min() > 10


def test_eval_shows_a_lost_pin(tmp_path, capsys):
    fitted("box").save(tmp_path / "a.inrz")
    solids.joined(solids.box((2, 1, 1)), solids.box((0.03, 0.03, 0.6), (0, 0, 0.5))).export(tmp_path / "pinned.stl")
    assert main(["eval", str(tmp_path / "a.inrz"), str(tmp_path / "pinned.stl"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["worst_to_fit"] == pytest.approx(0.3 / 2, rel=0.1)


@pytest.mark.parametrize(("recipe", "most"), [("sdf", 2500), ("sdf-compact", 5000)])
def test_bytes_are_a_promise(tmp_path, recipe, most):
    keys = QUICK if recipe == "sdf" else QUICK | {"train": {"steps": 250}}  # A pyramid has no batch.
    field = inr.fit(solids.torus(), recipe, bytes=most, output=tmp_path / "a.inrz", **keys)
    assert 0.6 * most < (tmp_path / "a.inrz").stat().st_size <= most
    assert field.report["surface_distance"] < 1e-3 and field.report["components"] == 1


def test_a_given_layer_is_the_one_that_is_trained():
    model = {"rank": 12, "grid": [40, 40, 20], "degree": 2, "residual": True, "hidden": [4]}
    field = inr.fit(solids.torus(), model=model, **QUICK | {"train": {"steps": 250, "batch": 4096}})
    described = record_of(field).model.describe()
    assert described["levels"][-1] == {"grid": [40, 40, 20], "degree": 2, "patches": [1, 1, 1], "terms": 12}
    assert described["mlp"] == [4]
    assert field.report["iou_near"] > 0.85


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"params": 50}, "too few for a shape"),
        ({"params": 9000, "model": {"rank": 64, "grid": 128}}, "too few for rank 64"),
        ({"recipe": "sdf-compact", "model": {"residual": True}}, "a pyramid has its own levels"),
    ],
)
def test_what_cannot_be_fitted_is_refused(keys, message):
    with pytest.raises(InrError, match=message):
        inr.fit(solids.box(), **keys, progress=False)
