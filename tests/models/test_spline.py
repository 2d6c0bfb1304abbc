"""The NumPy twin that answers a field's queries, against the torch network."""

import numpy as np
import pytest
import torch
from levels import assert_close, random_level
from torch import func

import inr
from inr.bridge.stored import from_spline, to_spline
from inr.field.field import Field
from inr.models import spline
from inr.models.frame import Frame
from inr.models.record import Record, record_of
from inr.nn import ResidualMLP, SplineNetwork
from inr.splines.lattice import Lattice

BOUNDS = np.array([[-2.0, 1e6], [3.0, 1e6 + 0.5]])


@pytest.fixture(params=[(), (3,), (7, 5)], ids=["bare", "shallow", "deep"])
def network(request):
    hidden, lattices = request.param, [Lattice.uniform([5, 8]), Lattice.uniform([11, 6], 3, 4)]
    levels = [random_level(lattice, 3, 2 + sum(hidden[:1])) for lattice in lattices]
    network = SplineNetwork(levels, ResidualMLP(hidden, 2) if hidden else None)
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    return network.double()


@pytest.fixture
def field(network, monkeypatch):
    monkeypatch.setattr(spline, "_ADDEND_AT_ONCE", 200)  # Several pieces, even for few points.
    monkeypatch.setattr(spline, "_SAMPLES_AT_ONCE", 200)
    return Field(Record(to_spline(network), Frame(BOUNDS, np.zeros(2), np.ones(2))))


def test_values_gradients_and_hessians(network, field):
    def in_box(point):
        return network((point - torch.tensor(BOUNDS[0])) / torch.tensor(BOUNDS[1] - BOUNDS[0]))

    points = BOUNDS[0] + np.random.default_rng(0).uniform(-0.1, 1.1, (70, 2)) * (BOUNDS[1] - BOUNDS[0])
    for query, twin in ((field, in_box), (field.gradient, func.jacrev(in_box)), (field.hessian, func.hessian(in_box))):
        expected = func.vmap(twin)(torch.tensor(points))
        assert_close(query(points), expected)
        assert query(points[:0]).shape == (0, *expected.shape[1:])


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (37, 2)])
def test_grids(network, field, shape):
    units = [np.linspace(0, 1, n) for n in shape]
    values = record_of(field).model.values_at(
        field.frame, [low + u * (high - low) for u, low, high in zip(units, *BOUNDS)]
    )
    assert_close(values, network.on_grid([torch.tensor(u) for u in units]).movedim(-1, 0))


@pytest.mark.parametrize("dims", [1, 3, 4])
def test_grids_of_other_dimensions(dims):
    level = random_level(Lattice.uniform([7] * dims, 2, 4), 3, 2)
    field, units = inr.Field.from_torch(level), [np.linspace(0, 1, 5 + d) for d in range(dims)]
    expected = level.double().on_grid([torch.tensor(u) for u in units])
    assert_close(record_of(field).model.values_at(field.frame, units), expected.movedim(-1, 0))


def test_the_round_trip_keeps_the_network(network):
    points = torch.rand(20, 2)
    assert_close(from_spline(to_spline(network)).double()(points), network(points))
