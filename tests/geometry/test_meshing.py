import numpy as np
import pytest
import solids
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from inr.errors import InrError
from inr.formats.meshes.writing import write_mesh
from inr.geometry.meshing import extract_mesh
from inr.viz.rendering import render

CUBE = np.array([[-1.5] * 3, [1.5] * 3])


def closed_mesh(distance, bounds=CUBE, resolution=64):
    mesh = solids.mesh(*extract_mesh(distance, bounds, resolution))
    assert mesh.is_watertight
    assert mesh.is_winding_consistent
    return mesh


@pytest.mark.parametrize(
    ("distance", "volume", "euler"),
    [
        (solids.sphere_distance, 4 / 3 * np.pi, 2),
        (solids.torus_distance, 2 * np.pi**2 * 0.3**2, 0),
        (lambda p: solids.box_distance(p, (1.5, 1.5, 1.5)), 1.5**3, 2),  # faces on the samples
        (lambda p: np.abs(solids.sphere_distance(p)) - 0.2, 4 / 3 * np.pi * (1.2**3 - 0.8**3), 4),
        (lambda p: p[:, 2], 13.5, 2),  # reaches the bounds
        (lambda p: np.full(len(p), -9.0), 27, 2),
    ],
)
def test_volume_and_genus_survive_an_stl_file(distance, volume, euler, tmp_path):
    mesh = closed_mesh(distance)
    write_mesh(mesh.vertices, mesh.faces, tmp_path / "out.stl")
    back = trimesh.load_mesh(tmp_path / "out.stl")
    assert back.is_watertight
    assert back.euler_number == euler
    assert back.volume == pytest.approx(volume, rel=0.01)


@pytest.mark.parametrize("sides", [(200, 100, 1), (1000, 20, 20)])
def test_thin_shapes_far_away_keep_their_frame(sides):
    bounds = 1e6 + np.array([[-0.55], [0.55]]) * sides
    mesh = closed_mesh(lambda p: solids.box_distance(p, sides, 1e6), bounds, 100)
    np.testing.assert_allclose(mesh.extents, sides, rtol=0.03)
    np.testing.assert_allclose(mesh.bounds.mean(axis=0), 1e6, atol=0.05)


def test_only_the_neighbourhood_of_the_surface_is_sampled():
    counts = []

    def counted(points):
        counts.append(len(points))
        return solids.sphere_distance(points, 0.1)

    vertices, _ = extract_mesh(counted, CUBE, 1024)
    np.testing.assert_allclose(solids.sphere_distance(vertices, 0.1), 0, atol=3e-5)
    assert sum(counts) < 1024**3 / 300


def test_the_surface_is_followed_where_the_field_is_far_too_steep():
    def wire(points):
        return 50 * solids.box_distance(points, (2.6, 0.06, 0.06), (0, 0.09, 0.09))

    mesh = closed_mesh(lambda p: np.minimum(wire(p), solids.sphere_distance(p, 0.3)))
    assert mesh.extents[0] == pytest.approx(2.6, abs=0.1)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 2**32), st.integers(5, 36), st.booleans())
def test_noise_gives_a_closed_mesh(seed, resolution, ties):
    values = np.random.default_rng(seed).normal(size=(resolution + 1,) * 3)
    values = np.rint(values) if ties else values
    bounds = np.array([[0] * 3, [resolution] * 3])
    assert closed_mesh(lambda p: values[tuple(np.rint(p).astype(int).T)], bounds, resolution).volume > 0


def test_no_solid_gives_no_faces_and_a_bad_resolution_an_error():
    assert extract_mesh(lambda p: np.ones(len(p)), CUBE, 32)[1].shape == (0, 3)
    with pytest.raises(InrError, match="resolution of 0"):
        extract_mesh(solids.sphere_distance, CUBE, 0)


def test_a_sphere_is_drawn_as_a_framed_disc_lit_from_the_upper_left():
    def distance(points):
        return solids.sphere_distance(points, 0.4, (0.7, -0.5, 0.2))

    picture = render(distance, solids.gradient_of(distance), CUBE, 64)
    assert (picture.shape, picture.dtype) == ((64, 64, 3), np.uint8)
    radius = np.hypot(*np.meshgrid(*[np.arange(64) - 31.5] * 2))
    assert (picture[radius > 31] == 255).all()
    assert (picture[radius < 28, 2] < 230).all()
    assert picture[20, 20].mean() > picture[48, 48].mean() + 50


def test_an_empty_field_is_drawn_blank():
    assert (render(lambda p: np.ones(len(p)), np.zeros_like, CUBE, 8) == 255).all()
