"""Fields of every kind, for the tests of whatever evaluates one without Python."""

from pathlib import Path

import numpy as np
import torch
from levels import random_level

import inr
from inr.field.field import Field
from inr.models.frame import Frame
from inr.models.record import Record, record_of
from inr.models.spline import Spline
from inr.nn import ResidualMLP, SplineNetwork
from inr.splines.lattice import Lattice
from inr.splines.level import Level

GOLDEN = Path(__file__).parent / "golden"
FILES = sorted(GOLDEN.glob("*.inrz"))


def golden(name):
    return inr.load(GOLDEN / f"{name}.inrz")


def random_field(lattices, channels=1, hidden=(), seed=0):
    """Levels with an MLP, on a box that is not the unit cube."""
    levels = [random_level(lattice, 6, channels + sum(hidden[:1]), seed) for lattice in lattices]
    network, rng = SplineNetwork(levels, ResidualMLP(hidden, channels) if hidden else None), np.random.default_rng(seed)
    for parameter in [network.bias, *(network.residual.parameters() if hidden else ())]:
        torch.nn.init.normal_(parameter, std=0.5)
    low = rng.normal(size=lattices[0].dims)
    bounds = np.array([low, low + rng.uniform(0.5, 3, len(low))])
    frame = Frame(bounds, rng.normal(size=channels), rng.uniform(1, 9, channels))
    return Field(Record(record_of(inr.Field.from_torch(network)).model, frame))


def random_fields():
    """Several degrees, with and without patches, in few and many dimensions."""
    uniform = Lattice.uniform
    return {
        "line": random_field([uniform([23], 2, 4)], 2),
        "degrees": random_field([uniform([9, 13], degree, 6) for degree in (1, 3, 5)], 5, (7, 5)),
        "many axes": random_field([uniform([3] * 6, 3), uniform([7, 1, 8, *[1] * 3], 3, 4)]),
    }


def thin_wall(steepness):
    """A wall across the unit cube at z = 1/2, 1e-4 thick, whose distances are `steepness` times the true ones."""
    factors = np.float32([[1], [1], [1], [1], [0.5], [0], [0.5]])
    level = Level(Lattice.uniform([1, 1, 2], 1), np.arange(2), factors, np.float32([[steepness]]))
    frame = Frame(np.array([[0.0] * 3, [1.0] * 3]), np.zeros(1), np.ones(1), is_shape=True)
    return Field(Record(Spline([level], np.float32([-5e-5 * steepness]), []), frame))


def sparse_shape():
    """Two million patches, of which a few have terms; and some points in those."""
    rng, lattice = np.random.default_rng(0), Lattice.uniform([509] * 3, 3, 4)
    used, ranks = np.array([0, 7, 8, 999_999, 128**3 - 1]), np.zeros(128**3, np.int64)
    ranks[used] = 2, 5, 1, 4, 3
    coefficients, weights = (rng.normal(size=(rows, ranks.sum())).astype(np.float32) for rows in (12, 1))
    level = Level(lattice, np.append(0, np.cumsum(ranks)), coefficients, weights)
    knots = 4 * np.transpose(np.unravel_index(used, lattice.patches)) + rng.uniform(-3, 4, (18, len(used), 3))
    frame = Frame(np.array([[0.0] * 3, [1.0] * 3]), np.zeros(1), np.ones(1), is_shape=True)
    return Field(Record(Spline([level], np.zeros(1, np.float32), []), frame)), np.clip(knots.reshape(-1, 3) / 509, 0, 1)


def points_for(field, count=300):
    """Some lie on the faces of the box. For a shape some lie beyond it."""
    reach = 0.4 if field.frame.is_shape else 0.03
    units = np.random.default_rng(0).uniform(-reach, 1 + reach, (count, field.dims))
    units[count // 3 :] = np.clip((units[count // 3 :] - 0.5) * 1.06 / (1 + 2 * reach) + 0.5, 0, 1)
    return field.bounds[0] + units * np.ptp(field.bounds, axis=0)


def assert_agrees(actual, expected, share):
    """Each channel is right to within this share of its range, or of a value that is larger than most."""
    actual, known = np.asarray(actual, np.float64), np.isfinite(expected)
    assert actual.shape == expected.shape
    assert known.mean() > 0.3
    low, middle, high = np.nanquantile(np.moveaxis(expected, 1, 0).reshape(expected.shape[1], -1), [0, 0.5, 1], axis=1)
    allowed = share * np.maximum(high - low, 0.01 * np.abs(middle)).reshape(-1, *[1] * (expected.ndim - 2)) + 1e-30
    assert (np.abs(actual - expected) / allowed)[known].max() <= 1
