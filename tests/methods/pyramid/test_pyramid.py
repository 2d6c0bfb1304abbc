"""The pyramid of basis functions against SciPy's B-splines and analytic distances."""

import numpy as np
import pytest
import solids
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import BSpline

import inr
from inr.codec.pyramid.model import ROUND, pyramid_spline, wrong_signs
from inr.codec.pyramid.section import NO_SIGNS, decode_functions, encode_pyramid
from inr.methods.pyramid.descent import RESIDUAL, ROWS, WEIGHT, PyramidLevel, Rule, morton_keys
from inr.models.frame import Frame
from inr.models.record import record_of
from inr.runtime.lanes import LANES

QUICKLY = settings(max_examples=15, deadline=None, derandomize=True)
CUBIC = BSpline.basis_element(np.arange(-2, 3), extrapolate=False)


def random_places(rng, count, levels):
    """Crowded towards the faces of the cube, and as far beyond them as is allowed."""
    level, kind = rng.choice(levels, count), rng.integers(4, size=count)
    spans = (2 << level)[:, None]
    nodes = np.clip(np.rint(rng.uniform(-0.2, 1.2, (count, 3)) * spans), -1, spans + 1).astype(int)
    nodes = np.where(kind[:, None] == np.arange(3), np.maximum(nodes, 0) // 2 * 2, nodes)
    return np.unique(np.column_stack([level, nodes, kind]), axis=0)


def functions_at(places, points):
    """(points, basis functions)"""
    knots = points[:, None] * (2 << places[:, :1]) - places[:, 1:4]
    return np.nan_to_num(CUBIC(knots / (1 + (places[:, 4:] == np.arange(3))))).prod(axis=2)


def at(spline, points):
    return spline.level_sum(Frame.unit(3, 1), points, 0)[:, 0, 0]


@QUICKLY
@given(st.integers(0, 10**6), st.integers(1, 9))
def test_the_spline_is_the_sum_of_the_functions(seed, levels):
    rng = np.random.default_rng(seed)
    places = random_places(rng, 60, levels)
    values = rng.normal(size=len(places))
    near = (places[:, 1:4] + rng.uniform(-2, 2, (5, len(places), 3))) / (2 << places[:, :1])
    points = np.clip(near.reshape(-1, 3), 0, 1)
    np.testing.assert_allclose(
        at(pyramid_spline(places, values), points), functions_at(places, points) @ values, atol=2e-5
    )


@QUICKLY
@given(st.integers(0, 10**6), st.integers(1, 10), st.sampled_from([0, 1, 300]), st.sampled_from([2, 50, 2**24]))
def test_functions_come_back_from_their_bytes(seed, levels, count, largest):
    rng = np.random.default_rng(seed)
    places, steps = random_places(rng, count, levels), rng.integers(256, size=levels)
    integers = rng.integers(1, largest, len(places)) * rng.choice([-1, 1], len(places))
    signs = NO_SIGNS.copy()
    signs[tuple(rng.integers(len(signs), size=(3, count)))] = rng.choice([-1, 1], count)
    read_places, read_integers, read_steps, read_signs = decode_functions(
        encode_pyramid(places, integers, steps, signs)
    )
    read = np.unique(np.column_stack([read_places, read_integers]), axis=0)
    np.testing.assert_array_equal(read, np.column_stack([places, integers]))
    np.testing.assert_array_equal(read_steps, steps)
    np.testing.assert_array_equal(read_signs, signs)


def test_functions_that_are_all_alike_are_not_taken_for_damage():
    nodes = np.indices((33,) * 3).reshape(3, -1).T
    places = np.column_stack([np.full(len(nodes), 4), nodes, np.full(len(nodes), ROUND)])
    payload = encode_pyramid(places, np.ones(len(nodes), int), np.full(5, 100), NO_SIGNS)
    assert len(decode_functions(payload)[1]) == len(nodes)


@pytest.mark.parametrize("level", [1, 4, 7])
def test_descent_reaches_the_least_squares_fit(level):
    rng = np.random.default_rng(level)
    places = random_places(rng, 25, [level])
    near = (places[:, 1:4] + rng.uniform(-4, 4, (200, len(places), 3))) / (2 << level)
    points = np.clip(near.reshape(-1, 3), 0, 1).astype(np.float32)
    points = points[np.argsort(morton_keys(points))]
    table = np.zeros((ROWS, len(points) + LANES), np.float32)
    targets, weights = rng.normal(size=len(points)), rng.uniform(0.5, 2, len(points))
    table[:, : len(points)] = *points.T, weights, targets
    level = PyramidLevel(level, places.astype(np.int32), np.ones((len(places), 2)), morton_keys(points))
    for _ in range(300):
        level.sweep(table, Rule(multiplier=1e-9, step=1, knee=1, firmness=0), everywhere=True)
    design, roots = functions_at(level.places, points.astype(float)), np.sqrt(table[WEIGHT, : len(points)])
    best = np.linalg.lstsq(design * roots[:, None], targets * roots)[0]
    np.testing.assert_allclose(design @ level.values, design @ best, atol=0.01)
    np.testing.assert_allclose(table[RESIDUAL, : len(points)], targets - design @ level.values, atol=1e-3)


def test_distances_away_from_the_surface_follow_from_it():
    """The stored field is the squared radius, which is no distance, and has a floater in a corner."""
    nodes = np.indices((19,) * 3).reshape(3, -1).T - 1
    places = np.column_stack([np.full(len(nodes), 3), nodes, np.full(len(nodes), ROUND)])
    values = (np.square(nodes / 16 - 0.5).sum(axis=1) - 1 / 16**2 - 0.3**2) / 0.6
    values[(nodes == 2).all(axis=1)] = -3
    at_nodes = solids.sphere_distance((np.indices(NO_SIGNS.shape).reshape(3, -1).T - 1) / 64, 0.3, 0.5)
    signs = wrong_signs(places, values, at_nodes.reshape(NO_SIGNS.shape))
    plain, spline = pyramid_spline(places, values), pyramid_spline(places, values, signs)
    points = np.random.default_rng(0).random((20_000, 3))
    true = solids.sphere_distance(points, 0.3, 0.5)
    away = (np.abs(true) > 0.06) & (true > -0.27)
    assert (at(plain, points) * true)[away].min() < 0
    assert np.abs(at(spline, points) - true)[away].max() < 1e-3
    surface = 0.5 + 0.3 * (points - 0.5) / np.linalg.norm(points - 0.5, axis=1, keepdims=True)
    assert np.abs(at(spline, surface)).max() < 1e-5


def compact(mesh, **keys):
    return inr.fit(mesh, "sdf-compact", train={"steps": 600}, shape={"labels": 40_000}, progress=False, **keys)


def test_a_compact_torus_has_its_analytic_distances_and_normals(tmp_path):
    compact(solids.torus(), bytes=2500).save(tmp_path / "a.inrz")
    field, rng = inr.load(tmp_path / "a.inrz"), np.random.default_rng(0)
    assert "basis_functions" in record_of(field).model.describe()["levels"][0]
    points, side = rng.uniform(*field.bounds, (5000, 3)), solids.torus().extents.max()
    assert np.abs(field(points)[:, 0] - solids.torus_distance(points)).mean() < 0.0015 * side
    outside = points / np.abs(points).max(axis=1, keepdims=True) * field.bounds[1] * np.geomspace(1, 20, 5000)[:, None]
    assert np.abs(field(outside)[:, 0] / solids.torus_distance(outside) - 1).max() < 0.03
    mesh = field.to_mesh(64)
    assert mesh.is_watertight and mesh.euler_number == 0
    errors = field.gradient(mesh.vertices)[:, 0] - solids.gradient_of(solids.torus_distance)(mesh.vertices)
    assert np.median(np.linalg.norm(errors, axis=1)) < 0.08

    field.save(tmp_path / "a.safetensors")
    np.testing.assert_array_equal(inr.load(tmp_path / "a.safetensors")(points), field(points))
    copied = inr.Field.from_torch(field.to_torch(), like=field)
    np.testing.assert_allclose(copied(outside), field(outside), atol=1e-5)


def test_a_compact_fit_keeps_to_its_parameters_whatever_the_threads(monkeypatch):
    fields = []
    for threads in "13":
        monkeypatch.setenv("INR_THREADS", threads)
        fields.append(compact(solids.box((2, 1, 1)), params=1600))
    assert 1200 < fields[0].parameters <= 1600
    assert record_of(fields[0]).encoded.section == record_of(fields[1]).encoded.section
    assert fields[0].report["surface_distance"] < 3e-3 and fields[0].report["components"] == 1


def test_too_few_bytes_for_a_compact_shape_are_refused():
    with pytest.raises(inr.InrError, match="the least that the fit reached"):
        compact(solids.box(), bytes=60)
