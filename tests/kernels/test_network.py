"""The fused kernels of networks and of hashed levels against their references, and those against plain formulas."""

import math

import numpy as np
import pytest
import torch
from levels import assert_close
from scipy.interpolate import NdBSpline
from torch import nn

from inr.kernels import autograd, cpu_hashed, cpu_network, reference
from inr.kernels.orders import up_to
from inr.nn import PatchSpline, SeparableSpline, SplineNetwork
from inr.nn.network import ResidualMLP
from inr.splines.lattice import Lattice
from inr.splines.network import ACTIVATIONS, IDENTITY, SILU, Activation, Hashed, Network


def random_network(rng, name):
    """Of any widths, with levels and an addend that cover any parts of z."""
    direct = int(rng.integers(2) * rng.integers(1, 20))
    widths = [direct + int(rng.integers(1, 80)), *rng.integers(1, 70, rng.integers(3)).tolist(), direct or 3]
    ranges = [sorted(rng.choice(widths[0] + 1, 2, replace=False).tolist()) for _ in range(rng.integers(4))]
    levels = [(Lattice.uniform(rng.integers(1, 9, 2)).text, int(rng.integers(1, 40)), *each) for each in ranges]
    activations = [Activation(name, 0.7)] * (len(widths) - 1) + [IDENTITY if direct else Activation(name, 1.3)]
    added = int(rng.integers(widths[0] + 1))
    return Network(2, tuple(levels), tuple(widths), tuple(activations), direct, added, bool(rng.integers(2)))


def assert_twins(layout, learned, points, orders):
    """In values, and in gradients for one random cotangent."""
    found = []
    for way, dtype in ((autograd.evaluate, torch.float32), (autograd._by_reference, torch.float64)):
        own = [None if each is None else each.to(dtype).requires_grad_() for each in learned]
        values = way(layout, None, *own, points.to(dtype), orders)
        cotangent = torch.randn(values.shape, generator=torch.Generator().manual_seed(1)).to(dtype)
        found.append([values, *torch.autograd.grad(values, [each for each in own if each is not None], cotangent)])
    for actual, expected in zip(*found):
        assert_close(actual, expected, 1e-4)


@pytest.mark.parametrize("highest", [0, 1])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_network_agrees_with_its_reference(name, highest, monkeypatch):
    rng, orders = np.random.default_rng([ACTIVATIONS.index(name), highest]), up_to(2, highest)
    torch.manual_seed(0)
    for count, most_kept in ((0, 1 << 30), (1, 1 << 30), (77, 0), (601, 1 << 30)):
        monkeypatch.setattr(cpu_network, "_MOST_KEPT", most_kept)
        network = random_network(rng, name)
        parameters = 0.4 * torch.randn(sum(map(math.prod, network.shapes)))
        addend = 3 * torch.randn(count, len(orders), network.added) if network.added else None
        assert_twins(network, (parameters, addend), 1.2 * torch.rand(count, 2) - 0.1, orders)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_is_right_from_tiny_to_huge_and_passes_nan_on(name):
    x = torch.tensor([0, 1e-6, 1e-3, 0.3, 2, 9, 50, 1e4, 1e30, np.nan])
    x, network = torch.cat([x, -x]), Network(2, (), (1,), (Activation(name, 0.7),), 0, 1)
    arguments = torch.zeros(1), x[:, None, None], torch.zeros(len(x), 2), up_to(2, 0)
    expected = reference.network(network, *(each.double() for each in arguments[:3]), arguments[3]).float()
    torch.testing.assert_close(
        autograd.evaluate(network, None, *arguments),
        expected,
        rtol=3e-6,
        atol=3e-7 * (name[0] in "gs") + 1e-12,
        equal_nan=True,
    )


@pytest.mark.parametrize(("dims", "degree", "highest"), [(1, 3, 0), (2, 2, 2), (3, 2, 0)])
def test_hashed_levels_agree_with_their_reference(dims, degree, highest):
    torch.manual_seed(0)
    hashed = Hashed(degree, ((3, 5, 4)[:dims], (40, 17, 23)[:dims]), (300, 71))
    points = torch.randint(-200, 4300, (2500, dims)) / 4096  # These fall in the same spans in any precision.
    table, orders = torch.randn(371, 4, dtype=torch.float64, requires_grad=True), up_to(dims, highest)
    expected = reference.hashed(hashed, table, points.double(), orders)
    assert_close(cpu_hashed.evaluate(hashed, table.detach().float().numpy(), points.numpy(), orders), expected, 1e-4)
    expected.backward(cotangent := torch.randn(expected.shape))
    assert_close(cpu_hashed.adjoint(hashed, points.numpy(), orders, cotangent.numpy()), table.grad, 1e-4)


@pytest.mark.parametrize("most_kept", [0, 1 << 30])
def test_a_network_takes_hashed_levels_as_its_addend(most_kept, monkeypatch):
    monkeypatch.setattr(cpu_network, "_MOST_KEPT", most_kept)
    torch.manual_seed(0)
    hashed, level = Hashed(2, ((3, 5), (40, 17)), (35, 71)), (Lattice.uniform([4, 3]).text, 5, 0, 6)
    network = Network(2, (level,), (12, 7, 2), (IDENTITY, SILU, IDENTITY), 0, 8, False, tuple(hashed))
    learned = 0.4 * torch.randn(sum(map(math.prod, network.shapes))), torch.randn(106, 4)
    assert_twins(network, learned, torch.randint(4096, (1500, 2)) / 4096, up_to(2, 1))


def test_a_table_with_room_for_all_is_a_tensor_product_spline():
    table, points = torch.randn(5 * 7, 4).double(), torch.rand(30, 2).double()
    spline = NdBSpline((np.arange(-2.5, 5) / 2, np.arange(-2.5, 7) / 4), table.view(5, 7, 4).numpy(), 2)
    found = reference.hashed(Hashed(2, ((3, 5),), (35,)), table, points, up_to(2, 1))
    assert_close(found, np.stack([spline(points, nu=order) for order in up_to(2, 1)], 1), 1e-10)


def test_hashing_spreads_the_coefficients_evenly_over_the_table():
    points, ones = np.random.default_rng(0).random((100_000, 3), np.float32), np.ones((100_000, 1, 4), np.float32)
    gradient = cpu_hashed.adjoint(Hashed(2, ((30, 30, 30),), (2000,)), points, up_to(3, 0), ones)
    assert gradient[40:-40].std() < 0.25 * gradient.mean()


def mixed_network():
    torch.manual_seed(0)
    box = {"out_features": 22, "bounds": (-1, 2)}
    levels = [SeparableSpline(2, 19, 5, **box), PatchSpline(2, 2, 9, 4, **box), SeparableSpline(2, 3, 7, 2, **box)]
    network = SplineNetwork(levels, ResidualMLP([20, 9], 2))
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return network


def test_a_fused_network_is_its_modules_to_the_second_order():
    network, points, found = mixed_network(), 3 * torch.rand(90, 2) - 1, []
    for dtype in (torch.float32, torch.float64):
        value, gradient = network.to(dtype).value_and_gradient(points)
        loss = (
            value.square().sum()
            + (gradient.norm(dim=-1) - 1).square().sum()
            + network.on_grid(list(points.T[:, :5])).sum()
        )
        first = torch.autograd.grad(loss, list(network.parameters()), create_graph=True)
        second = torch.autograd.grad(sum(each.square().sum() for each in first), list(network.parameters()))
        found.append([value, gradient, *first, *second])
    for actual, expected in zip(*found):
        assert_close(actual, expected, 1e-4)


def test_a_hook_or_a_reparametrisation_is_not_fused_away():
    points = torch.rand(9, 2)
    for change in (
        lambda network: network.residual[1].register_forward_hook(lambda _, __, values: 2 * values),
        lambda network: network.levels[0].register_forward_pre_hook(lambda _, given: 2 * given[0]),
        lambda network: nn.utils.parametrize.register_parametrization(network.residual[1], "weight", nn.Tanh()),
    ):
        before = (network := mixed_network())(points)
        change(network)
        assert not torch.allclose(network(points), before)
        assert_close(network(points), network.double()(points))
