"""A fresh layer: its amplitudes, its bounds, and the models that are built of it."""

import numpy as np
import pytest
import torch
from levels import assert_close, scipy_factors, scipy_values
from torch import func

from inr import Field
from inr.errors import InrError
from inr.nn import BoundaryMask, PatchSpline, SeparableSpline, SplineEncoding, SplineNetwork

POINTS = torch.rand(40, 2, generator=torch.Generator().manual_seed(0))
BOX = (-1, 3), (1, 7)


def shaken(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return module


@pytest.fixture(params=["global", "long", "patches"])
def layer(request):
    torch.manual_seed(0)
    grid = (700, 5) if request.param == "long" else (11, 6)
    return PatchSpline(2, 2, grid, 4) if request.param == "patches" else SeparableSpline(2, 3, grid)


def test_the_coefficients_are_those_of_the_b_splines(layer):
    before = layer(POINTS)
    assert [name for name, _ in layer.named_parameters()] == ["amplitudes", "weights"]
    assert_close(before, scipy_values(layer, POINTS, (0, 0)))
    parameter = layer.amplitudes
    assert layer.store("coefficients").coefficients is parameter
    assert_close(layer(POINTS), before)


@pytest.mark.parametrize("dims", [1, 3, 10])
def test_it_starts_smooth_and_small_whatever_the_rank(dims):
    torch.manual_seed(0)
    for rank in (16, 512):
        layer = SeparableSpline(dims, rank, 50, out_features=30)
        values = scipy_factors(layer, 0)(np.arange(0.05, 50, 0.1))
        np.testing.assert_allclose(np.sqrt(np.square(values).mean(0)), rank ** (-0.5 / dims), rtol=1e-3)
        assert np.diff(values[::10], axis=0).std() < 0.4 * rank ** (-0.5 / dims)
        assert layer(torch.rand(2000, dims)).std().item() == pytest.approx(0.04, rel=0.4)


@pytest.mark.parametrize("lr", [0.003, 0.03])
def test_plain_adam_finds_detail_at_any_usual_rate(lr):
    torch.manual_seed(0)
    layer, x = SeparableSpline(2, 8, 48), torch.linspace(0, 1, 64)
    target = 0.3 * torch.sin(40 * x[:, None] ** 2 + 25 * x)[..., None]
    optimiser = torch.optim.Adam(layer.parameters(), lr)
    for _ in range(150):
        optimiser.zero_grad()
        (loss := (layer.on_grid([x, x]) - target).square().mean()).backward()
        optimiser.step()
    assert loss < 0.01 * target.var()


MODELS = {
    "layer": lambda **box: SeparableSpline(2, 3, 5, out_features=9, **box),
    "patches": lambda **box: PatchSpline(2, 2, 9, 4, **box),
    "levels": lambda **box: SplineNetwork([SeparableSpline(2, 3, 5, **box), PatchSpline(2, 2, 9, 4, **box)]),
    "mlp": lambda **box: SplineNetwork.separable(2, 3, 5, 3, 2, (4, 4), **box),
    "mask": lambda **box: BoundaryMask(SplineNetwork.separable(2, 3, 5, **box), SeparableSpline(2, 1, 2, **box)),
    "encoding": lambda **box: SplineEncoding(2, (20, 9), 4, 3, 2, rank=3, **box),
}


def built(name, **box):
    torch.manual_seed(0)
    return shaken(MODELS[name](**box)).double()


@pytest.mark.parametrize("name", MODELS)
def test_derivatives_in_a_box_are_those_of_the_values_on_the_unit_cube(name):
    model, unit, (low, high) = built(name, bounds=BOX), built(name), torch.tensor(BOX).double()
    points = low + POINTS * (high - low)

    def expected(x):
        return unit((x - low) / (high - low))

    value, gradient = model.value_and_gradient(points)
    assert_close(value, expected(points), 1e-10)
    assert_close(gradient, func.vmap(func.jacrev(expected))(points), 1e-10)
    hessian = func.vmap(func.jacrev(func.jacrev(expected)))(points)
    with torch.inference_mode():
        assert_close(model.hessian(points.clone()), hessian, 1e-10)
    assert_close(model.derivatives(points, [(0, 2)])[:, 0], hessian[..., 1, 1], 1e-10)
    trained = next(parameter for parameter in model.parameters() if parameter.ndim == 2)
    assert torch.autograd.grad(gradient.square().sum(), trained)[0].any()
    if name != "mask":
        assert_close(model.on_grid(list(points.T)).diagonal().T, value, 1e-10)
    if name in ("layer", "patches"):
        assert_close(model.on_grid(list(points.T), (0, 1)).diagonal().T, gradient[..., 1], 1e-10)
    if name in ("layer", "levels", "mlp", "mask"):
        count = sum(map(torch.numel, model.parameters()))
        assert_close(model.refine(2)(points), value, 1e-10)
        assert sum(map(torch.numel, model.parameters())) > count


def test_points_of_another_box_are_not_clamped_in_silence(recwarn):
    points = 2 * torch.rand(500, 2) - 1
    SeparableSpline(2, 3, 5, bounds=(-1, 1))(points)
    assert not recwarn
    with pytest.warns(UserWarning, match=r"bounds=\(-1, 1\)"):
        SeparableSpline(2, 3, 5)(points)
    with pytest.raises(RuntimeError, match="bounds is"):
        SeparableSpline(2, 3, 5).load_state_dict(SeparableSpline(2, 3, 5, bounds=(-1, 1)).state_dict())


@pytest.mark.parametrize("bounds", [(1, 0), (0, np.inf), (0, 1, 2), ((0, 0, 0), 1), 1, "ab"])
def test_senseless_bounds_are_refused(bounds):
    with pytest.raises(InrError, match="bounds are"):
        SeparableSpline(2, 3, 5, bounds=bounds)


def test_an_encodings_levels_and_its_smoothness():
    encoding = built("encoding")
    assert [layer.grid for layer in encoding.splines] == [(4, 4), (8, 6), (20, 9)]
    assert encoding(POINTS).shape == (40, encoding.out_features) == (40, 6)
    x, squares = (torch.arange(720).double() + 0.5) / 720, []
    for layer, gain in encoding.with_gains():
        for d, order in enumerate([(2, 0), (0, 2)]):
            squares.append((gain * layer.on_grid([x, x], order) / layer.grid[d] ** 2).square())
    assert_close(encoding.smoothness(), torch.stack(squares).mean(), 1e-3)


def test_an_encoding_in_three_dimensions_starts_with_small_slopes_and_grows_to_its_signal():
    torch.manual_seed(0)
    encoding, points = SplineEncoding(3, 32, 4, features=1, rank=8), torch.rand(500, 3)
    slopes = encoding.gradient(points).square().mean((0, 2)).sqrt()
    assert slopes.max() < 0.02
    optimiser, signal = torch.optim.Adam(encoding.parameters(), 0.01), torch.sin(4 * points.sum(1))
    for _ in range(120):
        optimiser.zero_grad()
        (error := (encoding(points).sum(1) - signal).square().mean()).backward()
        optimiser.step()
    assert error < 0.05 * signal.square().mean()
    assert_close(Field.from_torch(encoding)(points.numpy()), encoding(points), 1e-4)
