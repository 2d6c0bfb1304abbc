import numpy as np
import pytest
import solids
from scipy.stats import norm

from inr.geometry.solid import Solid
from inr.measures.shapes import ShapeTest


def ball(radius=1.0, centre=(0, 0, 0)):
    return lambda points: solids.sphere_distance(points, radius, centre)


@pytest.fixture(scope="module")
def sphere_test():
    return ShapeTest(Solid(solids.shape(solids.sphere(1, 5))))


def test_a_swollen_sphere_has_the_closed_form_measures(sphere_test):
    found = sphere_test.measure(ball(1.01), solids.gradient_of(ball()))
    uniform = 0.2 * np.pi / 6 * 0.9**3
    assert found["iou_near"] == pytest.approx(
        (0.4 + uniform) / (0.8 * norm.cdf(0.01 / 0.011) + uniform * 1.03), abs=0.01
    )
    assert found["iou"] == pytest.approx(1.01**-3, abs=0.002)
    for key in ("surface_distance", "box_error", "worst_to_fit", "worst_from_fit"):
        assert found[key] == pytest.approx(0.005, abs=2e-4)
    assert found["normal_error"] < 1
    assert found["components"] == found["input_components"] == 1


def test_a_floater_shows(sphere_test):
    def field(points):
        return np.minimum(ball()(points), ball(0.05, (0.9, 0.9, 0.9))(points))

    found = sphere_test.measure(field, solids.gradient_of(field))
    assert (found["components"], found["input_components"]) == (2, 1)
    assert found["worst_from_fit"] == pytest.approx((0.9 * 3**0.5 + 0.05 - 1) / 2, abs=1e-3)
    assert found["worst_to_fit"] < 2e-4


def test_a_lost_pin_shows_though_the_field_is_near_zero_on_it():
    def field(points):
        pin = solids.box_distance(points, (0.04, 0.04, 2), (0, 0, 1))
        return np.minimum(ball()(points), np.abs(pin) + 1e-3)

    solid = Solid(solids.shape(solids.joined(solids.sphere(), solids.box((0.04, 0.04, 2), (0, 0, 1)))))
    found = ShapeTest(solid).measure(field, solids.gradient_of(field))
    assert found["worst_to_fit"] == pytest.approx(1 / 3, abs=0.01)
    assert found["worst_from_fit"] == pytest.approx(0.02 / 3, abs=1e-3)  # the sphere under the pin


def test_a_field_with_no_surface_scores_nothing(sphere_test):
    found = sphere_test.measure(lambda p: np.ones(len(p)), np.zeros_like)
    assert found["iou_near"] == found["iou"] == found["components"] == 0
    assert found["surface_distance"] == pytest.approx(3**0.5 / 0.9)


def test_the_seed_fixes_the_test_points(sphere_test):
    scores = [ShapeTest(sphere_test.solid, seed).iou_near(ball(1.001)) for seed in (0, 1)]
    assert sphere_test.iou_near(ball(1.001)) == scores[0] != scores[1]
