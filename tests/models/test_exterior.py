import numpy as np
import pytest
import solids
import trimesh

from inr.geometry.solid import Solid
from inr.models.exterior import Exterior, choose_anchors
from inr.signals.shape import unit


def cylinder_distance(points):
    return solids.box_distance(np.column_stack([np.hypot(*points[:, :2].T), 0 * points[:, 1], points[:, 2]]))


def exterior_of(mesh):
    solid = Solid(solids.shape(mesh))
    anchors = choose_anchors(solid, solid.shape.box)
    assert anchors.nbytes <= 1024
    return Exterior(anchors, solid.shape.box)


@pytest.mark.parametrize(
    ("mesh", "distance"),
    [
        (solids.sphere, solids.sphere_distance),
        (solids.torus, solids.torus_distance),
        (solids.box, solids.box_distance),
        (lambda: trimesh.creation.cylinder(1, 2, 256), cylinder_distance),
        (solids.rail, lambda p: solids.box_distance(p, (1000, 20, 20))),
        (lambda: solids.box((200, 100, 1), [1e6] * 3), lambda p: solids.box_distance(p, (200, 100, 1), 1e6)),
    ],
)
def test_within_three_per_cent_near_and_far(mesh, distance):
    exterior, rng = exterior_of(mesh()), np.random.default_rng(5)
    radii = np.ptp(exterior.bounds, axis=0).max() * np.exp(rng.uniform(-1, 5, (50_000, 1)))
    points = exterior.bounds.mean(axis=0) + unit(rng.normal(size=(50_000, 3))) * radii
    found = exterior.extend(points, [distance(np.clip(points, *exterior.bounds))])[0]
    np.testing.assert_allclose(found, distance(points), rtol=0.03)
    inside = (np.clip(points, *exterior.bounds) == points).all(axis=1)
    np.testing.assert_array_equal(found[inside], distance(points[inside]))


@pytest.mark.parametrize("shift", [0, -1])
def test_continuous_with_exact_derivatives_even_for_a_poor_fit(shift):
    exterior = exterior_of(solids.sphere())
    wave = np.array([1.0, 2.0, 3.0])

    def fitted(points):
        p = np.clip(points, *exterior.bounds)
        phase = p @ wave
        curvature = -0.1 * np.sin(phase)[:, None, None] * np.outer(wave, wave)
        return 0.4 + shift + 0.1 * np.sin(phase), 0.1 * np.cos(phase)[:, None] * wave, curvature

    def value(points):
        return exterior.extend(points, fitted(points)[:1])[0]

    def gradient(points):
        return exterior.extend(points, fitted(points)[:2])[1]

    points = np.random.default_rng(0).uniform(-2, 2, (500, 3))
    on_box = np.clip(points, *exterior.bounds)
    np.testing.assert_allclose(value(on_box + 1e-7 * (points - on_box)), value(on_box), atol=1e-5)
    np.testing.assert_allclose(gradient(points), solids.gradient_of(value)(points), rtol=1e-3, atol=1e-5)
    hessian = exterior.extend(points, fitted(points))[2]
    np.testing.assert_allclose(hessian, solids.gradient_of(gradient)(points), rtol=1e-2, atol=1e-5)


def test_points_that_are_not_finite_have_no_finite_distance():
    points = np.array([[np.nan, 0, 0], [np.inf, 0, 0], [-np.inf, np.inf, 1], [1e30, 0, 0]])
    found = exterior_of(solids.box()).extend(points, [np.ones(4, np.float32)])[0]
    np.testing.assert_allclose(found, [np.nan, np.inf, np.inf, 1e30], rtol=1e-6)
