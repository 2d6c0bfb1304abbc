"""Floaters of a fitted surface go, and true ones stay."""

import numpy as np
import pytest
import solids
import trimesh

from inr.codec import container
from inr.codec.repaired import encode_repaired, stored
from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.field.field import Field
from inr.methods.shapes.repair import find_repairs
from inr.models.frame import Frame
from inr.models.record import Record, record_of
from inr.models.sparse import level_of, with_coefficients
from inr.models.spline import Spline
from inr.splines.lattice import Lattice

CELLS = 48
FRAME = Frame(np.array([[0.0] * 3, [1.0] * 3]), np.zeros(1), np.ones(1), is_shape=True)


def ball(points):
    return solids.sphere_distance(points, 0.25, 0.5)


def speck(points, centre=(0.9, 0.5, 0.5)):
    return solids.sphere_distance(points, 0.035, np.array(centre))


def with_pin(points):
    return np.minimum(ball(points), solids.box_distance(points - [0.7, 0.5, 0.5], sides=(0.4, 0.02, 0.02)))


def field_of(distance, coefficients=None):
    """A spline whose coefficients are the distances at their nodes."""
    indices = np.indices((CELLS + 3,) * 3).reshape(3, -1).T
    lines, axes = np.arange(len(indices)) // (CELLS + 3), np.full(len(indices), 2)
    level = level_of(Lattice.uniform([CELLS] * 3, 3, 8), indices, distance((indices - 1) / CELLS), lines, axes)
    spline = Spline([level], np.zeros(1, np.float32), [])
    return Field(Record(spline if coefficients is None else with_coefficients(spline, *coefficients), FRAME))


def pieces(field):
    return trimesh.Trimesh(*record_of(field).mesh_arrays(CELLS)).body_count


@pytest.mark.parametrize(
    ("fitted", "true", "has_tip"),
    [
        (lambda x: np.minimum(ball(x), speck(x)), ball, False),
        (lambda x: np.maximum(ball(x), -speck(x, (0.5, 0.5, 0.5))), ball, False),
        (lambda x: np.minimum(ball(x), speck(x, (0.83, 0.5, 0.5))), with_pin, True),
    ],
    ids=["floater", "cavity", "chip"],
)
def test_a_floater_is_repaired(fitted, true, has_tip):
    broken = field_of(fitted)
    field = field_of(fitted, find_repairs(record_of(broken).model, true, 1, [CELLS], 100))
    assert (pieces(broken), pieces(field)) == (2, 1)
    assert (field([[0.83, 0.5, 0.5]]) < 0) == has_tip
    elsewhere = np.random.default_rng(0).uniform(0, 0.35, (500, 3))
    np.testing.assert_allclose(field(elsewhere), broken(elsewhere), atol=1e-6)


def test_a_small_part_that_is_truly_there_stays_while_a_floater_goes():
    def true(points):
        return np.minimum(ball(points), speck(points) + 0.005)

    def fitted(points):
        return np.minimum(true(points), speck(points, (0.1, 0.5, 0.5)))

    assert not len(find_repairs(record_of(field_of(true)).model, true, 2, [CELLS], 100)[1])
    field = field_of(fitted, find_repairs(record_of(field_of(fitted)).model, true, 2, [CELLS], 100))
    assert field([[0.9, 0.5, 0.5]]) < 0 < field([[0.1, 0.5, 0.5]])


def test_repairs_survive_a_file():
    plain = container.decode(container.encode(record_of(field_of(ball))))
    indices, values = np.array([[3, 40, 7], [50, 0, 25]]), stored(np.array([0.3, -0.02]))
    payload = encode_repaired(plain.encoded.section, [CELLS + 3] * 3, indices, values)
    data = container.encode(Record(Encoded(Tag.REPAIRED, payload, FRAME), FRAME))
    assert (container.encode(record_of(plain))[4], data[4]) == (1, 2)
    nodes = np.array([[2, 39, 6]]) / CELLS
    assert (container.decode(data)(nodes) - plain(nodes)).item() == pytest.approx(0.3 * (2 / 3) ** 3, rel=1e-3)
