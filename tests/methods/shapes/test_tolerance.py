"""Fits to a tolerance, and their default meshes, against exact distances."""

import numpy as np
import pytest
import solids
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import inr
from inr.cli.output import summary
from inr.formats.signals import read_signal
from inr.geometry.decimation import decimate
from inr.geometry.octree import adaptive_mesh
from inr.geometry.solid import Solid
from inr.methods.shapes.sampling import smoothed

CUBE = np.array([[-1.0] * 3, [1.0] * 3])
TILT = trimesh.transformations.euler_matrix(0.3, 0.2, 0.5)


def meshed(distance, tolerance, cell, smallest):
    gradient = solids.gradient_of(distance)
    vertices, faces, _ = adaptive_mesh(distance, lambda p: (distance(p), gradient(p)), CUBE, tolerance, cell, smallest)
    return solids.mesh(vertices, faces)


@settings(derandomize=True, deadline=None, max_examples=4)
@given(st.integers(0, 2**32))
def test_a_wall_far_thinner_than_the_largest_cell_is_meshed_whole(seed):
    rotation, sides = Rotation.random(rng=np.random.default_rng(seed)).as_matrix(), (0.3, 0.2, 0.004)

    def distance(points):
        return np.minimum(solids.box_distance(points @ rotation, sides), solids.sphere_distance(points, 0.2, 0.6))

    mesh = meshed(distance, 1e-3, 0.0028, 0.001)
    assert mesh.is_watertight and mesh.is_winding_consistent
    assert (mesh.body_count, mesh.euler_number) == (2, 4)
    assert np.abs(distance(mesh.triangles_center)).max() < 2e-3
    assert mesh.volume == pytest.approx(np.prod(sides) + 4 / 3 * np.pi * 0.2**3, rel=0.01)


def test_decimation_keeps_the_topology_and_stays_near():
    fine = solids.joined(solids.torus().subdivide(), solids.box(centre=(4, 0, 0)).subdivide().subdivide().subdivide())
    mesh = solids.mesh(*decimate(np.array(fine.vertices), fine.faces, np.full(len(fine.vertices), 2e-3)))
    assert mesh.is_watertight and mesh.is_winding_consistent and mesh.euler_number == 2
    assert len(mesh.faces) < len(fine.faces) / 3
    centres = mesh.triangles_center
    assert (
        np.abs(np.minimum(solids.torus_distance(centres), solids.box_distance(centres, centre=(4, 0, 0)))).max() < 6e-3
    )


@pytest.mark.parametrize("across", [-0.3, -2.0, 0.7])
def test_smoothing_a_wall_keeps_every_sign(across):
    distances = np.linspace(-12, 12, 2401)
    found = smoothed(distances, np.full(len(distances), across), 1.0)
    np.testing.assert_allclose(np.sign(np.round(found, 9)), np.sign(np.round(distances, 9)))
    np.testing.assert_allclose(found[[0, -1]], distances[[0, -1]], atol=1e-4)


def test_a_thin_fin_survives_in_the_field_and_in_the_mesh(tmp_path):
    part = solids.joined(solids.box((10, 10, 10)), solids.box((92, 6, 0.25), (49, 0, 0))).apply_transform(TILT)
    report = inr.fit(part, max_error=0.3, output=tmp_path / "a.inrz", progress=False).report
    field = inr.load(tmp_path / "a.inrz")
    middle = np.random.default_rng(0).uniform([5, -2.8, 0], [94.8, 2.8, 0], (5000, 3))
    assert field(trimesh.transform_points(middle, TILT)).max() < 0
    mesh = field.to_mesh().apply_transform(TILT.T)
    assert mesh.is_watertight and (mesh.body_count, mesh.euler_number) == (1, 2)
    assert mesh.volume == pytest.approx(1000 + 90 * 6 * 0.25, rel=0.03)
    block, fin = (
        solids.box_distance(mesh.vertices, (10, 10, 10)),
        solids.box_distance(mesh.vertices, (92, 6, 0.25), (49, 0, 0)),
    )
    assert np.abs(np.minimum(block, fin)).max() <= report["max_error"] + 1e-6 <= 0.3
    assert f"worst distance {report['max_error']:.3g}" in summary("a", report)


@settings(derandomize=True, deadline=None, max_examples=6)
@given(st.integers(0, 2**32), st.floats(1e-4, 3e-3), st.sampled_from([1, -1]))
def test_widening_opens_a_gap_or_thickens_a_wall_and_moves_nothing_else(seed, across, side):
    rng, width = np.random.default_rng(seed), 4e-3
    turn = np.eye(4)
    turn[:3, :3] = Rotation.random(rng=rng).as_matrix()
    block = solids.box((1, 1, 0.2), (0, 0, -0.1 - across / 2))
    other = solids.box((0.1, 0.1, 0.1), (0, 0, 0.05 + across / 2)) if side > 0 else solids.box((0.1, 0.1, across))
    solid = Solid(
        read_signal(solids.joined(block.apply_translation((0, 0, min(side, 0) / 9)), other).apply_transform(turn))
    )
    wide = solid.widened(width, solid.narrow_places(width, 20_000))
    middle = trimesh.transform_points(rng.uniform(-0.04, 0.04, (500, 3)) * [1, 1, 0], turn)
    np.testing.assert_allclose(wide.signed_distance(middle), side * (0.6 * width - across / 2), rtol=0.01)
    surface = wide.unburied(*wide.sample_surface(20_000, rng))[0]
    moved = np.abs(solid.signed_distance(surface))
    assert moved.max() < 0.601 * width
    assert moved[np.abs(trimesh.transform_points(surface, turn.T)).max(axis=1) > 0.07].max() < 1e-9


def test_parts_that_nearly_touch_stay_apart():
    pair = solids.joined(solids.box((10, 3, 1)), solids.box((2, 2, 1), (0, 0, 1.001))).apply_transform(TILT)
    field = inr.fit(pair, max_error=0.08, shape={"labels": 30_000}, progress=False)
    middle = np.random.default_rng(0).uniform([-1, -1, 0.5005], [1, 1, 0.5005], (2000, 3))
    assert field(trimesh.transform_points(middle, TILT)).min() > 0
    mesh = field.to_mesh()
    assert (mesh.body_count, mesh.euler_number) == (2, 4) and field.report["max_error"] <= 0.08


def test_a_wall_past_the_limit_is_refused_by_place_and_option():
    with pytest.raises(inr.InrError, match=r"near \(.*\) a wall is under .* across.*params"):
        inr.fit(solids.box((100, 4, 0.005)), shape={"labels": 20_000}, descent={"sweeps": 2}, progress=False)


def test_the_result_line_tells_what_changed():
    report = {"max_error": 2.0, "components": 4483, "input_components": 2, "thickness": 0.5, "inverted": 1}
    line = summary("a", report)
    assert "4,483 pieces where the input has 2" in line and "0.5 thick" in line and "--shape.room" in line
    assert "tolerance" not in summary("a", report | {"tolerance": 2.0})
    assert "worst distance 2, over the tolerance of 1.5" in summary("a", report | {"tolerance": 1.5})
    report |= {"components": 2, "euler_number": -2, "input_euler_number": 4}
    assert "Euler number -2 where the input has 4" in summary("a", report)
