import numpy as np
import pytest
import solids
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from inr.errors import InrError
from inr.geometry.solid import Solid
from inr.geometry.tree import TriangleTree
from inr.signals.shape import Shape, unit


def solid_of(mesh):
    return Solid(solids.shape(mesh))


def points_in(bounds, count=4000):
    return np.random.default_rng(1).uniform(*bounds, (count, 3))


@pytest.mark.parametrize(
    ("mesh", "distance", "tolerance"),
    [
        (solids.sphere, solids.sphere_distance, 2e-3),
        (solids.torus, solids.torus_distance, 2e-3),
        (solids.box, solids.box_distance, 1e-6),
        (solids.rail, lambda p: solids.box_distance(p, (1000, 20, 20)), 1e-3),
        (solids.hollow, lambda p: np.maximum(solids.box_distance(p), -solids.box_distance(p, (1, 1, 1))), 1e-6),
    ],
)
def test_distances_and_normals_are_the_analytic_ones(mesh, distance, tolerance):
    solid = solid_of(mesh())
    points = np.concatenate([points_in(solid.shape.box), points_in(3 * solid.shape.extent)])
    np.testing.assert_allclose(solid.signed_distance(points), distance(points), atol=tolerance)
    closest = solid.closest(points)[0]
    np.testing.assert_allclose(np.linalg.norm(closest - points, axis=1), np.abs(distance(points)), atol=tolerance)
    surface, normals = solid.sample_surface(2000, np.random.default_rng(0))
    np.testing.assert_allclose(distance(surface), 0, atol=tolerance)
    np.testing.assert_allclose(normals, solids.gradient_of(distance)(surface), atol=0.08)


def test_distances_agree_with_libigl():
    import igl

    mesh = solids.sphere(1, 5)
    vertices = mesh.vertices * (1 + 0.3 * np.sin(7 * mesh.vertices[:, [1, 2, 0]]))
    solid = Solid(Shape(vertices, np.array(mesh.faces)))
    points = points_in(solid.shape.box)
    expected = np.sqrt(igl.point_mesh_squared_distance(points, vertices, np.array(mesh.faces))[0])
    np.testing.assert_allclose(np.abs(solid.signed_distance(points)), expected, atol=1e-6)


@pytest.mark.parametrize("kind", solids.NO_INSIDE)
def test_winding_numbers_agree_with_libigl(kind):
    import igl

    mesh = solids.NO_INSIDE[kind]()
    points = np.concatenate(
        [points_in(2 * mesh.bounds + [[-1], [1]]), mesh.triangles_center + 1e-4 * mesh.face_normals]
    )
    expected = igl.winding_number(np.array(mesh.vertices), np.array(mesh.faces), points)
    np.testing.assert_allclose(TriangleTree(np.array(mesh.triangles)).winding(points), expected, atol=0.01)


@pytest.mark.parametrize("kind", solids.IMPERFECT)
def test_an_imperfect_mesh_gives_its_clean_twin(kind):
    imperfect, clean = map(solid_of, solids.IMPERFECT[kind]())
    np.testing.assert_allclose(imperfect.shape.box, clean.shape.box, atol=1e-4)
    tolerance = 5e-3 if "holed" in kind or "lidless" in kind else 1e-4
    points = points_in(clean.shape.box)
    np.testing.assert_allclose(imperfect.signed_distance(points), clean.signed_distance(points), atol=tolerance)
    surface, normals = imperfect.sample_surface(2000, np.random.default_rng(0))
    np.testing.assert_allclose(clean.signed_distance(surface), 0, atol=tolerance)
    assert np.mean(np.sum(normals * clean.closest(surface)[1], axis=1) > 0.9) > 0.98
    assert imperfect.components == clean.components


@pytest.mark.parametrize("kind", solids.NO_INSIDE)
def test_a_mesh_with_no_inside_is_a_shell(kind):
    import igl

    mesh = solids.NO_INSIDE[kind]()
    solid = Solid(solids.shape(mesh), thickness=0.02)
    points = np.concatenate([points_in(solid.shape.box), mesh.triangles_center])
    unsigned = np.sqrt(igl.point_mesh_squared_distance(points, np.array(mesh.vertices), np.array(mesh.faces))[0])
    np.testing.assert_allclose(solid.signed_distance(points), unsigned - 0.01, atol=1e-5)
    surface = solid.sample_surface(2000, np.random.default_rng(0))[0]
    np.testing.assert_allclose(solid.signed_distance(surface), 0, atol=1.1e-3)


def test_a_sheet_on_a_solid_is_kept():
    back = solids.mesh([[-1, 0, 1], [1, 0, 1], [1, 0, 3], [-1, 0, 3]], [[0, 1, 2], [0, 2, 3]])
    solid = Solid(solids.shape(solids.joined(solids.box(), back)), thickness=0.1)
    np.testing.assert_allclose(
        solid.signed_distance(np.array([[0, 0, 2.5], [0, 0.5, 2.5], [0, 0, 0]])), [-0.05, 0.45, -1]
    )
    assert solid.components == 1


def test_a_room_is_turned_unless_its_air_is_to_stay_outside():
    shape = solids.shape(solids.joined(solids.inverted(solids.box((5, 4, 3))), solids.box((1, 1, 1))))
    points, turned, room = np.array([[1.5, 1, 0], [0, 0, 0]]), Solid(shape), Solid(shape, is_room=True)
    np.testing.assert_allclose([turned.signed_distance(points), room.signed_distance(points)], [[-1, 0.5], [1, -0.5]])
    assert turned.was_inverted and solid_of(solids.inverted(solids.box())).was_inverted
    assert not room.was_inverted and not solid_of(solids.box()).was_inverted


def test_no_surface_is_left_where_a_pin_enters_a_large_face():
    solid = solid_of(solids.joined(solids.box(), solids.box((0.02, 0.02, 1), (0.3, 0.1, 1))))
    distances = solid.signed_distance(np.array([[0.3, 0.1, 1], [0.3, 0.1, 0.6], [0.3, 0.1, 0.5]]))
    np.testing.assert_allclose(distances, -np.hypot(0.01, [0, 0.4, 0.5]), atol=1e-6)
    assert solid.components == 1


def test_a_face_that_a_part_touches_at_its_centre_leaves_no_hole():
    block = trimesh.creation.box(bounds=[[0, 0, -1], [1, 1, 0]])
    centre = block.triangles_center[block.face_normals[:, 2].argmax()]
    tilted = trimesh.creation.box(bounds=[centre - [1e-3, 1e-3, 0], centre + 0.1])
    tilted.vertices[:, 2] += 1e-3 * (tilted.vertices - tilted.bounds[0])[:, :2].sum(axis=1)
    points = points_in([[0.1, 0.1, -0.05], [0.9, 0.9, -0.01]])
    points = points[np.linalg.norm(points[:, :2] - centre[:2], axis=1) > 0.05]
    np.testing.assert_allclose(solid_of(block + tilted).signed_distance(points), points[:, 2], atol=1e-4)


def test_overlapping_spheres_are_sampled_by_visible_area():
    solid = solid_of(solids.joined(solids.sphere(), solids.sphere().apply_translation((1, 0, 0))))
    assert solid.signed_distance(np.array([[0.5, 0, 0]])) == pytest.approx(-(0.75**0.5), abs=2e-3)
    x = solid.sample_surface(20_000, np.random.default_rng(0))[0][:, 0]
    # On a sphere, area is uniform along an axis.
    np.testing.assert_allclose(np.histogram(x, 6, (-1, 2))[0] / len(x), 1 / 6, atol=0.01)


def test_a_thin_plate_keeps_its_walls_and_holes():
    solid = solid_of(solids.drilled_plate())
    distances = solid.signed_distance(np.array([[0, 0, 0], [50, 0, 0], [20, 20, 0.75], [80, 0, -0.4]]))
    np.testing.assert_allclose(distances, [-0.5, 5 * np.cos(np.pi / 32), 0.25, -0.1], atol=1e-4)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 2**32), st.sampled_from([1e-4, 1, 1e3]), st.sampled_from([0, 1e6]))
def test_any_union_of_boxes_in_any_frame(seed, scale, offset):
    rng = np.random.default_rng(seed)
    sides, centres, turns = rng.uniform(0.3, 2, (3, 3)), rng.uniform(-0.5, 0.5, (3, 3)), Rotation.random(3, rng)

    def union(points):
        return np.min([solids.box_distance(turns[i].inv().apply(points - centres[i]), sides[i]) for i in range(3)], 0)

    corners = [turns[i].apply(np.array(solids.box(sides[i]).vertices)) + centres[i] for i in range(3)]
    solid = solid_of(solids.joined(*(solids.mesh(part * scale + offset, solids.box().faces) for part in corners)))
    points = rng.uniform(-1.5, 1.5, (1000, 3))
    found, bound = solid.signed_distance(points * scale + offset) / scale, union(points)
    np.testing.assert_allclose(found[bound > 0], bound[bound > 0], atol=1e-4)
    assert (found <= bound + 1e-4).all()  # inside, the union's boundary is no nearer than any part's
    np.testing.assert_allclose(union((solid.sample_surface(1000, rng)[0] - offset) / scale), 0, atol=1e-4)


@pytest.mark.parametrize("side", [1, -1])
def test_a_cloud_gives_the_surface_that_it_samples(side):
    cloud = solids.cloud()
    solid = Solid(Shape(cloud.vertices, normals=side * cloud.normals))
    points = points_in(solid.shape.box)
    np.testing.assert_allclose(solid.signed_distance(points), solids.sphere_distance(points), atol=3e-3)
    surface, normals = solid.sample_surface(2000, np.random.default_rng(0))
    np.testing.assert_allclose(solids.sphere_distance(surface), 0, atol=4e-4)
    np.testing.assert_allclose(normals, unit(surface), atol=0.02)
    assert solid.components == 1


def test_a_gap_in_a_cloud_is_spanned():
    points = solids.cloud().vertices
    kept = points[points[:, 2] < 0.8]
    along = np.linspace([0, 0, 0.3], [0, 0, 1.1], 200)
    distances = Solid(Shape(kept, normals=kept)).signed_distance(along)
    np.testing.assert_allclose(distances, along[:, 2] - 0.8, atol=0.03)


def test_a_cloud_of_one_side_is_a_shell():
    points = solids.cloud().vertices[2000:]
    solid = Solid(Shape(points, normals=points), thickness=0.05)
    np.testing.assert_allclose(solid.signed_distance(np.array([[0, 0, 1], [0, 0, 0.5]])), [-0.025, 0.475], atol=3e-3)


@pytest.mark.parametrize("has_normals", [False, True])
def test_a_cloud_with_no_or_mixed_normals_is_oriented(has_normals):
    rng = np.random.default_rng(0)
    points, normals = solid_of(solids.torus()).sample_surface(8000, rng)
    solid = Solid(Shape(points, normals=normals * rng.choice([-1, 1], (8000, 1)) if has_normals else None))
    probes = points_in(solid.shape.extent)
    np.testing.assert_allclose(solid.signed_distance(probes), solids.torus_distance(probes), atol=0.02)


@pytest.mark.parametrize("noise", [0.008, 0.03])
def test_noise_is_averaged_out_and_strays_are_left_out(noise):
    rng, sides = np.random.default_rng(0), (1, 0.6, 0.3)
    points = solid_of(solids.box(sides)).sample_surface(15_000, rng)[0] + rng.normal(0, noise, (15_000, 3))
    solid = Solid(Shape(np.concatenate([points, rng.uniform(-2, 2, (100, 3))])))
    assert np.abs(solids.box_distance(solid.sample_surface(2000, rng)[0], sides)).mean() < noise / 3
    assert solid.components == 1 and solid.volume == pytest.approx(np.prod(sides), rel=0.15)
    assert solid.shape.notes["noise"] == pytest.approx(noise, rel=0.4) and 90 < solid.shape.notes["strays"] < 130


@pytest.mark.parametrize(("cap", "is_solid"), [(False, False), (True, True)])
def test_a_tube_is_a_sheet_unless_an_end_is_covered(cap, is_solid):
    can = trimesh.creation.cylinder(0.2, 2)
    tube = solids.without(can, np.abs(can.face_normals[:, 2]) > 0.5)
    solid = solid_of(solids.joined(tube, solids.box((1, 1, 0.2), (0, 0, 1.1))) if cap else tube)
    assert (solid.signed_distance(np.zeros((1, 3))) < 0) == is_solid


def test_points_that_are_not_finite_are_refused():
    with pytest.raises(InrError, match="NaN"):
        solid_of(solids.box()).signed_distance(np.array([[0, np.nan, 0]]))
