"""The layer's mathematics."""

import itertools

import numpy as np
import pytest
import torch
from levels import assert_close, random_level, scipy_factors, scipy_spline, scipy_values

from inr.errors import InrError
from inr.kernels import reference
from inr.kernels.orders import up_to
from inr.nn import PatchSpline, SeparableSpline
from inr.nn.level import tensor_grid
from inr.splines.lattice import Lattice

GLOBAL, PATCHES = Lattice.uniform([5, 8]), Lattice.uniform([11, 6], 3, 4)
both_lattices = pytest.mark.parametrize("lattice", [GLOBAL, PATCHES], ids=["global", "patches"])


def random_points(count, dims, dtype=torch.float32):
    return torch.rand(count, dims, generator=torch.Generator().manual_seed(0), dtype=dtype)


@pytest.mark.parametrize("patch", [None, 5])
@pytest.mark.parametrize(("dims", "degree"), [(1, 5), (2, 4), (3, 3), (4, 2), (6, 1)])
def test_values_and_derivatives_match_scipy(dims, degree, patch):
    level = random_level(Lattice.uniform([7, 3, 9, 1, 2, 5][:dims], degree, patch), 3, 2).double()
    points = torch.cat([random_points(20, dims, torch.float64), torch.zeros(1, dims), torch.ones(1, dims)])
    gradient, hessian, unit = level.gradient(points), level.hessian(points), np.eye(dims, dtype=int)
    assert_close(level(points), scipy_values(level, points, [0] * dims), 1e-12)
    for i, j in itertools.product(range(dims), repeat=2):
        assert_close(gradient[..., i], scipy_values(level, points, unit[i]), 1e-12)
        assert_close(hessian[..., i, j], scipy_values(level, points, unit[i] + unit[j]), 1e-12)


@both_lattices
@pytest.mark.parametrize("channels", [1, 9])
def test_the_compiled_layer_matches_scipy_at_points_of_any_shape(lattice, channels):
    level, points = random_level(lattice, 3, channels), random_points(24, 2)
    expected = scipy_values(level, points, (0, 0))
    assert_close(level(points.view(2, 3, 4, 2)), expected.reshape(2, 3, 4, channels))
    assert_close(level(points[0].double()), expected[0])
    assert_close(level.products(points) @ level.weights.T, expected)
    assert level(points[:0]).shape == (0, channels)


@both_lattices
def test_outside_the_cube_the_layer_is_constant_along_the_clamped_axis(lattice):
    level = random_level(lattice, 3)
    outside, edge = torch.tensor([[1.5, 0.9], [0.9, -np.inf]]), torch.tensor([[1.0, 0.9], [0.9, 0.0]])
    assert torch.equal(level(outside), level(edge))
    assert_close(level.gradient(outside), level.gradient(edge) * torch.tensor([[[0, 1]], [[1, 0]]]))


def test_the_value_and_two_derivatives_are_continuous_across_patches():
    level = random_level(PATCHES, 4).double()
    knots = torch.stack([torch.arange(1, 11).double() / 11, random_points(10, 1, torch.float64)[:, 0]], 1)
    step = torch.tensor([1e-10, 0], dtype=torch.float64)
    for order in [(0, 0), (1, 0), (2, 0), (1, 1)]:
        assert_close(level.derivatives(knots - step, (order,)), level.derivatives(knots + step, (order,)), 1e-7)
    jump = level.derivatives(knots - step, ((3, 0),)) - level.derivatives(knots + step, ((3, 0),))
    assert jump.abs().max() > 1


def physics_loss(level, points):
    """An eikonal and a Laplacian term, by autograd alone."""
    (slope,) = torch.autograd.grad(level(points).square().sum(), points, create_graph=True)
    laplacian = sum(torch.autograd.grad(slope[:, d].sum(), points, create_graph=True)[0][:, d] for d in range(2))
    return (slope.norm(dim=1) - 1).square().mean() + 1e-3 * laplacian.square().mean()


def gradient_penalty(level, points):
    gradients = torch.autograd.grad(level(points).square().sum(), list(level.parameters()), create_graph=True)
    return sum(gradient.square().sum() for gradient in gradients)


@both_lattices
@pytest.mark.parametrize("loss", [physics_loss, gradient_penalty])
def test_repeated_backward_through_the_kernels_matches_the_reference(lattice, loss):
    results = []
    for dtype in (torch.float32, torch.float64):
        level, points = random_level(lattice, 3).to(dtype), random_points(40, 2).to(dtype).requires_grad_()
        results.append(torch.autograd.grad(loss(level, points), [points, *level.parameters()]))
    for actual, expected in zip(*results):
        assert_close(actual, expected, 1e-4)


@both_lattices
def test_the_reference_matches_finite_differences_twice(lattice):
    level = random_level(lattice, 2, 2).double()

    def evaluate(coefficients, weights, points):
        return reference.evaluate(lattice, level.starts, coefficients, weights, points, up_to(2, 1))

    inputs = (level.coefficients, level.weights, random_points(5, 2, torch.float64).requires_grad_())
    assert torch.autograd.gradcheck(evaluate, inputs, fast_mode=True, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(evaluate, inputs, fast_mode=True)


@pytest.mark.parametrize("lattice", [GLOBAL, PATCHES, Lattice.uniform([4], 2), Lattice.uniform([4, 2, 3], 5)])
@pytest.mark.parametrize("order", [0, 1])
def test_a_tensor_grid_matches_scipy(lattice, order):
    level = random_level(lattice, 3, 2).double()
    axes, orders = [random_points(3 + d, 1)[:, 0] for d in range(lattice.dims)], [order] * lattice.dims
    points = tensor_grid(axes)
    expected = scipy_values(level, points.flatten(0, -2), orders).reshape(*points.shape[:-1], 2)
    assert_close(level.on_grid(axes, orders), expected, 1e-12)
    assert level.on_grid([axis[:0] for axis in axes]).shape == (*[0] * lattice.dims, 2)


@pytest.mark.parametrize("degree", range(1, 6))
def test_refinement_keeps_the_function(degree):
    layer, points = SeparableSpline(2, 3, (4, 5), degree, 2).double(), random_points(50, 2)
    before = layer(points)
    assert layer.refine((2, 3)).grid == (8, 15)
    assert_close(layer(points), before, 1e-12)
    SeparableSpline(2, 3, (8, 15), degree, 2).load_state_dict(layer.state_dict())


def test_a_rank_one_field_is_recovered_exactly():
    torch.manual_seed(0)
    layer, points = SeparableSpline(2, 1, 3).double(), random_points(400, 2, torch.float64)
    layer.set_coefficients(torch.ones_like(layer.stored))

    def error(points):
        return layer(points)[:, 0] - (1 + points[:, 0] ** 3) * (2 - points[:, 1] ** 2)

    def closure():
        optimiser.zero_grad()
        (loss := 1e6 * error(points).square().sum()).backward()
        return loss

    optimiser = torch.optim.LBFGS(layer.parameters(), max_iter=300, line_search_fn="strong_wolfe")
    optimiser.step(closure)
    assert error(torch.rand(500, 2, dtype=torch.float64)).abs().max() < 1e-6


@pytest.mark.parametrize("degree", range(1, 6))
def test_factor_rms_matches_quadrature(degree):
    level = random_level(Lattice.uniform([1, 9], degree), 4)
    for axis, spans in enumerate(level.lattice.spans):
        values = scipy_factors(level, axis)((np.arange(20_000) + 0.5) / 20_000 * spans)
        assert_close(level.factor_rms()[axis], np.sqrt(np.square(values).mean(0)))


def test_a_patchs_factor_rms_is_over_its_own_width():
    level = random_level(PATCHES, 3)
    for axis, side in enumerate(PATCHES.sides):
        whole = np.pad(scipy_factors(level, axis).c, ((3, 3), (0, 0)))
        values = scipy_spline(whole, 3)(np.arange(0, len(whole) - 3, 1e-3))
        assert_close(level.factor_rms()[axis], np.sqrt(np.square(values).sum(0) * 1e-3 / side))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SeparableSpline(0, 4, 8), "dims is 0"),
        (lambda: SeparableSpline(2.0, 4, 8), "dims is 2.0"),
        (lambda: SeparableSpline(2, 0, 8), "rank is 0"),
        (lambda: SeparableSpline(2, 4, (8, 8, 8)), "each of the 2 axes"),
        (lambda: SeparableSpline(2, 4, 8.5), "grid is 8.5"),
        (lambda: SeparableSpline(2, 4, 8, degree=7), "degree is 7"),
        (lambda: SeparableSpline(2, 4, 8, degree=2.5), "degree is 2.5"),
        (lambda: SeparableSpline(2, 4, 8, out_features=0), "out_features is 0"),
        (lambda: PatchSpline(2, np.ones((3, 3), int), 8, 8), r"\(2, 2\) patches"),
        (lambda: PatchSpline(2, np.ones((3, 2), int), (8, 16), 8), r"\(2, 3\) patches"),
        (lambda: PatchSpline(2, 1.5, 8, 8), "whole"),
        (lambda: SeparableSpline(2, 4, 8)(torch.rand(5, 3)), r"shape \(5, 3\)"),
        (lambda: SeparableSpline(2, 4, 8)(np.zeros((5, 2))), "ndarray"),
        (lambda: SeparableSpline(2, 4, 8).on_grid([torch.rand(5)]), "each of the 2 axes"),
        (lambda: SeparableSpline(2, 4, 8).on_grid([torch.rand(5, 2)] * 2), "vector"),
        (lambda: SeparableSpline(2, 4, 8).derivatives(torch.rand(5, 2), [(1, 0, 0), (1,)]), "orders"),
        (lambda: SeparableSpline(2, 4, 8).derivatives(torch.rand(5, 2), [(1, -1)]), "orders"),
        (lambda: SeparableSpline(2, 4, 8).derivatives(torch.rand(5, 2), (1, 0)), "orders"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InrError, match=message):
        call()
