"""A shape's own queries, and the octree that answers them."""

import functools

import numpy as np
import pytest
import solids
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import inr
from inr.codec.cascade import cubic_lattice, level_of_terms
from inr.kernels.orders import hessian_positions
from inr.models import octree
from inr.models.frame import Frame
from inr.models.spline import Spline

RNG = np.random.default_rng(0)
TOLERANCE = 0.008


@functools.cache
def torus():
    return inr.fit(solids.torus(), max_error=TOLERANCE, tolerance={"checks": 10_000}, progress=False)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(0, 2**32), st.integers(1, 20), st.sampled_from([4, 8, 12]), st.sampled_from([50, 60_000]))
def test_an_octree_gives_the_sum_of_its_levels(seed, spans, side, most):
    rng, levels = np.random.default_rng(seed), []
    for lattice in (cubic_lattice(spans << n, side) for n in range(4)):
        patches = np.sort(rng.integers(np.prod(lattice.patches), size=9))
        levels.append(level_of_terms(lattice, patches, rng.normal(size=(3 * side, 9)), rng.normal(size=9)))
    spline, frame = (
        Spline(levels, np.zeros(1, "f4"), []),
        Frame(np.array([[1.0] * 3, [3] * 3]), np.zeros(1), np.full(1, 2.0), is_shape=True),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(octree, "_MOST_BLOCKS", most)
        tree, points = octree.Octree.of(spline, frame), rng.uniform(0.9, 3.1, (3000, 3))
    found, outside = tree.derivatives(points, 2)
    expected = 2 * spline.level_sum(frame, points, 2)[:, [0, 1, 2, 3, *np.ravel(hessian_positions(3))], 0]
    assert (np.abs(found - expected) <= 1e-4 * np.abs(expected).max(axis=0)).all()
    assert outside == np.count_nonzero((np.abs(points - 2) > 1).any(axis=1))
    axes = list(np.sort(rng.uniform(1, 3, (3, 9))))
    np.testing.assert_allclose(tree.values_at(frame, axes), spline.values_at(frame, axes), atol=1e-4)


def test_closest_points_are_on_the_surface_and_nearest():
    points = RNG.uniform(-3, 3, (40, 50, 3))
    points[0, 0] = np.nan
    closest = torus().closest_point(points)
    assert np.isnan(closest[0, 0]).all()
    points, closest = points.reshape(-1, 3)[1:], closest.reshape(-1, 3)[1:]
    assert np.abs(solids.torus_distance(closest)).max() < TOLERANCE
    np.testing.assert_allclose(
        np.linalg.norm(points - closest, axis=1), np.abs(solids.torus_distance(points)), atol=TOLERANCE
    )


def test_rays_hit_the_first_surface_from_outside_and_inside():
    origins = [[-9, 0, 0], [0, 0, 0], [1, 0, 0], [0, 0, 5], [1, 0, 5], [3, 0, 0]]
    directions = [[2, 0, 0], [0, -1, 0], [0, 0, 1], [0, 0, -1], [0, 0, -1], [1, 0, 0]]
    expected = [7.7, 0.7, 0.3, np.inf, 4.7, np.inf]
    np.testing.assert_allclose(torus().raycast(origins, directions), expected, atol=TOLERANCE)
    assert torus().raycast(torch.zeros(4, 3), [1, 0, 0]).tolist() == pytest.approx([0.7] * 4, abs=TOLERANCE)
    with pytest.raises(inr.InrError, match="direction is zero"):
        torus().raycast(origins, [0, 0, 0])


@pytest.mark.parametrize(("level", "resolution"), [(0.5, None), (-0.1, 48)])
def test_an_offset_surface_may_reach_beyond_the_box(level, resolution):
    mesh = torus().to_mesh(resolution, level=level)
    assert mesh.is_watertight and mesh.euler_number == 0
    np.testing.assert_allclose(solids.torus_distance(mesh.vertices), level, atol=TOLERANCE + 0.05 * abs(level))


def test_only_a_shape_has_these_queries():
    with pytest.raises(inr.InrError, match="only a shape"):
        inr.fit(np.eye(8), progress=False).closest_point([[0, 0, 0]])
    with pytest.raises(inr.InrError, match="no colours"):
        torus().colour([[0, 0, 0]])
