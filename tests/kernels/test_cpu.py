import subprocess
import sys

import numpy as np
import pytest
import torch
from levels import assert_close, random_level

from inr.kernels import autograd, reference
from inr.kernels.orders import up_to
from inr.splines.lattice import Lattice

NARROW_ENDS = Lattice(3, ((0, 1, 4, 9, 11), (0, 7), (0, 2, 6)), (7.5, 4.0, 2.5), (0.25, 0.0, 0.5))
# The lattice, the rank, the channels (0 for the bare products) and the orders.
CASES = {
    "line": (Lattice.uniform([7], 5), 3, 1, up_to(1, 2)),
    "linear": (Lattice.uniform([5, 1], 1), 17, 3, up_to(2, 2)),
    "cubic": (Lattice.uniform([9, 4, 6], 3), 37, 1, up_to(3, 0)),
    "whole lanes": (Lattice.uniform([9, 4, 6], 3), 32, 1, up_to(3, 0)),
    "an encoding's level": (Lattice.uniform([9, 4, 6], 3), 32, 8, up_to(3, 1)),
    "products": (Lattice.uniform([3, 5, 2, 4], 2), 19, 0, up_to(4, 1)),
    "six axes": (Lattice.uniform([2, 3, 1, 4, 2, 3], 4), 5, 2, ((0,) * 6, (1, 0, 0, 2, 0, 0))),
    "patches": (Lattice.uniform([14, 9, 11], 3, 4), 5, 1, up_to(3, 0)),
    "narrow ends": (NARROW_ENDS, 35, 5, up_to(3, 1)),
    "patch products": (Lattice.uniform([9, 6], 2, 2), 18, 0, ((1, 1),)),
    "five axes of patches": (Lattice.uniform([2] * 5, 1, 1), 2, 1, up_to(5, 0)),
}


def both_ways(case, points):
    """The values and the two gradients by the kernel, and by the reference in double precision."""
    lattice, rank, channels, orders = CASES[case]
    level, results = random_level(lattice, rank, channels or 1), []
    for evaluate, dtype in ((autograd.evaluate, torch.float32), (reference.evaluate, torch.float64)):
        level.to(dtype)
        weights = level.weights if channels else None
        values = evaluate(lattice, level.starts, level.coefficients, weights, points.to(dtype), orders)
        cotangent = torch.randn(values.shape, generator=torch.Generator().manual_seed(1))
        learned = [level.coefficients, level.weights][: 1 + bool(channels)]
        results.append([values, *torch.autograd.grad(values, learned, cotangent.to(dtype))])
    return zip(*results)


def points_for(case, count):
    return torch.rand(count, CASES[case][0].dims, generator=torch.Generator().manual_seed(count))


@pytest.mark.parametrize("count", [0, 1, 33, 4099])
@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients_match_the_reference(case, count):
    for actual, expected in both_ways(case, points_for(case, count)):
        assert_close(actual, expected)


@pytest.mark.parametrize("case", CASES)
def test_points_on_the_boundary_on_knots_and_outside(case):
    special = torch.tensor([0, 1, 0.5, 0.25, -1e-9, 1 + 1e-6, -3, 1e30, np.inf, -np.inf, 0.3, 1 - 1e-7])
    points = special[(points_for(case, 200) * len(special)).long()]
    for actual, expected in both_ways(case, points):
        assert expected.isfinite().all()
        assert_close(actual, expected)


@pytest.mark.parametrize("case", [case for case in CASES if case != "patch products"])
def test_nan_gives_nan_at_that_point_alone(case):
    points = points_for(case, 70)
    points[::3, -1] = np.nan
    actual, expected = next(both_ways(case, points))
    assert actual[::3].isnan().all() and actual[1::3].isfinite().all()
    assert_close(actual, expected)


@pytest.mark.parametrize("case", ["cubic", "patches"])
def test_a_value_depends_on_neither_its_batch_nor_the_threads(case, monkeypatch):
    level, points = random_level(*CASES[case][:2]), points_for(case, 9001)
    values = level(points)
    assert torch.equal(values[77:78], level(points[77:78]))
    assert torch.equal(values, level(points.T.contiguous().T))
    monkeypatch.setenv("INR_THREADS", "1")
    assert torch.equal(values, level(points))


def test_gradients_repeat_to_the_bit():
    level, points = random_level(*CASES["cubic"][:2]), points_for("cubic", 20_000)
    first, *others = (torch.autograd.grad(level(points).sum(), level.coefficients)[0] for _ in range(4))
    assert all(torch.equal(first, other) for other in others)


def test_a_level_without_terms_is_zero():
    level = random_level(CASES["patches"][0], 1)
    level = type(level)(level.lattice, np.zeros(level.lattice.patches, int))
    for dtype in (torch.float32, torch.float64):
        values = level.to(dtype)(points_for("patches", 9))
        assert values.shape == (9, 1) and not values.any()
        values.sum().backward()


def test_the_operations_pass_torchs_own_checks():
    level, points = random_level(*CASES["cubic"][:2]), points_for("cubic", 5)
    arguments = (level.lattice.text, level.starts, level.coefficients, level.weights, points, [0, 0, 0])
    checks = ("test_schema", "test_autograd_registration", "test_faketensor")
    torch.library.opcheck(torch.ops.inr.evaluate.default, (*arguments, True), test_utils=checks)
    torch.library.opcheck(
        torch.ops.inr.adjoint.default, (*arguments, torch.ones(5, 1, 1), torch.empty(0, 0)), test_utils=checks
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_the_layer_leaves_the_compiler_unloaded_and_survives_a_fork():
    script = """
import os, signal, sys, torch
from inr.nn import SeparableSpline
layer, points = SeparableSpline(3, 4, 5), torch.rand(9000, 3)
values = layer(points)
values.sum().backward()
assert "torch._dynamo" not in sys.modules
if not os.fork():
    signal.alarm(20)
    os._exit(int((layer(points).detach().numpy() != values.detach().numpy()).any()))
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("case", ["an encoding's level", "products", "narrow ends"])
def test_a_cotangent_may_have_any_strides(case):
    lattice, rank, channels, orders = CASES[case]
    level, points = random_level(lattice, rank, channels or 1), points_for(case, 4099)
    weights = level.weights if channels else None
    values = autograd.evaluate(lattice, level.starts, level.coefficients, weights, points, orders)
    wider = torch.randn(*values.shape[:2], 3 * values.shape[2])
    for cotangent in (wider.chunk(3, -1)[1], wider[..., ::3], wider[:1, :1, : values.shape[2]].expand_as(values)):
        pair = cotangent, cotangent.contiguous()
        assert torch.equal(*(torch.autograd.grad(values, level.coefficients, each, True)[0] for each in pair))
