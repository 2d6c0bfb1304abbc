import numpy as np
import pytest
import solids
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from inr.geometry.decimation import decimate
from inr.geometry.meshing import adaptive_mesh

CUBE = np.array([[-1.0] * 3, [1.0] * 3])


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
