"""Fits to a tolerance, and their default meshes, against exact distances."""

import json
import subprocess
import sys

import igl
import numpy as np
import pytest
import solids
import trimesh

import inr
from inr.cli import main
from inr.cli.output import summary

TILT = trimesh.transformations.euler_matrix(0.3, 0.2, 0.5)
QUICK = {"tolerance": {"checks": 20_000}, "progress": False}


def distances(points, mesh):
    return np.sqrt(igl.point_mesh_squared_distance(*map(np.array, (points, mesh.vertices, mesh.faces)))[0])


def hausdorff(first, second):
    def points(mesh):
        return np.concatenate([mesh.vertices, trimesh.sample.sample_surface(mesh, 20_000, seed=0)[0]])

    return max(distances(points(first), second).max(), distances(points(second), first).max())


def test_a_default_fit_keeps_its_promise_at_every_distance(tmp_path, capsys):
    part, rng = solids.box((2, 1, 0.4)).apply_transform(TILT), np.random.default_rng(0)
    field, tolerance = inr.fit(part, output=tmp_path / "a.inrz", progress=False), 0.001 * part.extents.max()
    assert main(["info", str(tmp_path / "a.inrz"), "--json"]) == 0
    told = json.loads(capsys.readouterr().out)
    assert told["tolerance"] == pytest.approx(tolerance) and told["margin_99"] <= 0.05 and told["margin"] <= 0.15
    surface = trimesh.sample.sample_surface(part, 30_000, seed=0)[0]
    for spread in (0.002, 0.01, 0.05, 0.3):
        points = np.clip(surface + rng.normal(0, spread, surface.shape), *field.bounds)
        true = solids.box_distance(points @ TILT[:3, :3], (2, 1, 0.4))
        excess = (np.abs(field(points)[:, 0] - true) - tolerance) / np.abs(true)
        assert np.quantile(excess, 0.99) <= 0.05 and excess.max() <= 0.15
    mesh = field.to_mesh()
    assert mesh.is_watertight and mesh.euler_number == 2 and hausdorff(mesh, part) <= tolerance
    assert field.report["max_error"] <= tolerance


def test_a_fit_imports_no_torch():
    code = (
        "import sys, trimesh, inr; inr.fit(trimesh.creation.box(), max_error=0.05); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_thin_fin_survives_in_the_field_and_in_the_mesh():
    part = solids.joined(solids.box((10, 10, 10)), solids.box((92, 6, 0.25), (49, 0, 0))).apply_transform(TILT)
    field = inr.fit(part, max_error=0.3, **QUICK)
    middle = np.random.default_rng(0).uniform([5, -2.8, 0], [94.8, 2.8, 0], (5000, 3))
    assert field(trimesh.transform_points(middle, TILT)).max() < 0
    mesh = field.to_mesh()
    assert mesh.is_watertight and (mesh.body_count, mesh.euler_number) == (1, 2)
    assert mesh.volume == pytest.approx(1000 + 90 * 6 * 0.25, rel=0.02)
    assert distances(mesh.vertices, part).max() <= 0.3
    assert f"worst distance {field.report['max_error']:.3g}" in summary("a", field.report)


def test_parts_that_nearly_touch_stay_apart():
    pair = solids.joined(solids.box((10, 3, 1)), solids.box((2, 2, 1), (0, 0, 1.001))).apply_transform(TILT)
    field = inr.fit(pair, max_error=0.08, **QUICK)
    middle = np.random.default_rng(0).uniform([-1, -1, 0.5005], [1, 1, 0.5005], (2000, 3))
    assert field(trimesh.transform_points(middle, TILT)).min() > 0
    mesh = field.to_mesh()
    assert (mesh.body_count, mesh.euler_number) == (2, 4) and hausdorff(mesh, pair) <= 0.08
    assert "gaps widened to 0.064" in summary("a", field.report)


def test_a_wall_past_the_limit_is_thickened_unless_a_target_forbids_it():
    foil, keys = solids.box((100, 4, 0.005)), {"tolerance": {"checks": 20_000, "finest": 500}, "progress": False}
    field = inr.fit(foil, **keys)
    assert field(np.random.default_rng(0).uniform([-49, -1.5, 0], [49, 1.5, 0], (2000, 3))).max() < 0
    assert "walls thickened to 0.12" in summary("a", field.report)
    with pytest.raises(inr.InrError, match=r"walls or gaps under 0.12 across.*params"):
        inr.fit(foil, max_error=0.1, **keys)


def test_more_sheets_than_the_patches_can_hold_get_a_larger_tolerance():
    field = inr.fit(solids.sheet(), tolerance={"checks": 5000, "patches": 2000}, progress=False)
    assert "tolerance raised to 0.016" in summary("a", field.report)
    assert field.report["tolerance"] == pytest.approx(0.016) and field(solids.sheet().triangles_center).max() < 0


def test_too_much_detail_is_refused():
    with pytest.raises(inr.InrError, match=r"too much fine detail.*larger max_error"):
        inr.fit(solids.sphere(1, 2), max_error=3e-5, tolerance={"checks": 5000, "patches": 300}, progress=False)


def test_an_open_tube_is_a_sheet_with_no_lids():
    can = trimesh.creation.cylinder(0.5, 2, sections=24)
    tube = solids.without(can, np.abs(can.face_normals[:, 2]) > 0.5)
    tube.remove_unreferenced_vertices()
    field = inr.fit(tube, max_error=0.03, **QUICK)
    assert field([[0, 0, 0], [0, 0, 1]]).min() > 0.4
    mesh = field.to_mesh()
    assert mesh.euler_number == 0 and hausdorff(mesh, tube) <= 0.03


@pytest.mark.parametrize("slope", [1, 0.2])
def test_a_function_takes_the_place_of_a_mesh(slope):
    """Inside a union, the least of two distances is only a bound."""

    def union(points):
        return slope * np.minimum(*(solids.sphere_distance(points, 1, (x, 0, 0)) for x in (-0.5, 0.5)))

    field = inr.fit(union, "sdf", bounds=(-2, 2), max_error=0.01, **QUICK)
    points = np.random.default_rng(0).uniform(-2, 2, (5000, 3))
    outside = points[union(points) > 0]
    np.testing.assert_allclose(field(outside)[:, 0], union(outside) / slope, rtol=0.05, atol=0.01)
    assert field([0, 0, 0]) == pytest.approx(-(0.75**0.5), rel=0.1)
    assert np.abs(union(field.to_mesh().vertices)).max() < 0.01 * slope < field.report["evaluations"]


def test_a_function_that_is_no_distance_is_refused():
    with pytest.raises(inr.InrError, match="nowhere negative"):
        inr.fit(lambda x: 1 + x[:, 0] ** 2, "sdf", bounds=(-1, 1))
    with pytest.raises(inr.InrError, match=r"maps \(N, 3\) to \(N,\)"):
        inr.fit(lambda x: x, "sdf", bounds=(-1, 1))


def test_the_result_line_tells_what_changed():
    report = {
        "max_error": 2.0,
        "worst_to_fit": 0.1,
        "components": 4483,
        "input_components": 2,
        "thickness": 0.5,
        "inverted": 1,
    }
    line = summary("a", report)
    assert "4,483 pieces where the input has 2" in line and "0.5 thick" in line and "--shape.room" in line
    assert "tolerance" not in summary("a", report | {"tolerance": 2.0})
    assert "worst distance 2, over the tolerance of 1.5" in summary("a", report | {"tolerance": 1.5})
    report |= {"components": 2, "euler_number": -2, "input_euler_number": 4}
    assert "Euler number -2 where the input has 4" in summary("a", report)
