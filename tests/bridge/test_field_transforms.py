"""A field under torch.func, on the host's path and on a device's."""

from pathlib import Path

import numpy as np
import pytest
import torch
from torch import func
from torch.autograd import forward_ad

import inr
from inr.bridge import tensor_queries
from inr.errors import InrError

GOLDEN = Path(__file__).parents[1] / "golden"


@pytest.fixture(autouse=True, params=["host", "device"])
def path(request, monkeypatch):
    if request.param == "device":
        monkeypatch.setattr(tensor_queries, "_on_host", tensor_queries._on_device)


def field_and_points(kind):
    field = inr.load(GOLDEN / f"v1-{kind}.inrz")
    low, high = field.bounds
    return field, torch.from_numpy(low + (high - low) * np.random.default_rng(0).uniform(-0.1, 1.1, (6, field.dims)))


def assert_close(found, expected):
    np.testing.assert_allclose(found.detach(), expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("kind", ["photo", "shape", "siren"])
def test_transforms_give_the_analytic_derivatives(kind):
    field, x = field_and_points(kind)
    value, gradient, hessian = field.derivatives(x.numpy(), 2)
    assert_close(func.vmap(field, in_dims=1)(x.T), value)
    assert_close(func.vmap(func.vmap(field.hessian))(x.view(2, 3, -1)).flatten(0, 1), hessian)
    assert_close(func.grad(lambda x: func.vmap(field)(x)[:, 0].sum())(x), gradient[:, 0])
    assert_close(func.vmap(func.hessian(field))(x), hessian)
    for outer in (func.jacrev, func.jacfwd):
        assert_close(func.vmap(outer(field))(x), gradient)
        assert_close(outer(field.gradient)(x[0]), hessian[0])
        for inner in (func.jacrev, func.jacfwd):
            assert_close(outer(inner(field))(x[0]), hessian[0])


def test_autograd_passes_through_vmap_and_in_forward_mode():
    field, x = field_and_points("photo")
    gradient = field.gradient(x.numpy())
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(field(forward_ad.make_dual(x, torch.ones_like(x)))).tangent
    assert_close(tangent, gradient.sum(2))
    func.vmap(field)(x.requires_grad_()).sum().backward()
    assert_close(x.grad, gradient.sum(1))


def test_an_infinite_point_is_clamped_also_when_it_is_differentiated():
    field, x = field_and_points("photo")
    x[0, 0] = torch.inf
    assert_close(func.vmap(field)(x), field(x.numpy()))


def test_vmap_over_the_coordinates_of_one_point_is_refused():
    field, x = field_and_points("photo")
    with pytest.raises(InrError, match="single number"):
        func.vmap(field)(x[0])
