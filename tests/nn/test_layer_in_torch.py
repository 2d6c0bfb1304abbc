"""The layer among torch's own machinery."""

import copy
import io
import pickle

import numpy as np
import pytest
import safetensors.torch
import torch
from levels import assert_close, random_level, scipy_values
from torch import func, nn

from inr.errors import InrError
from inr.kernels import reference
from inr.nn import PatchSpline, SeparableSpline, SplineLevel
from inr.splines.lattice import Lattice

POINTS = torch.rand(30, 2, generator=torch.Generator().manual_seed(0))


@pytest.fixture(params=[None, 4], ids=["global", "patches"])
def level(request):
    return random_level(Lattice.uniform([11, 6], 3, request.param), 3)


@pytest.fixture
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("method", ["forward", "hessian", "on_grid"])
def test_it_compiles_into_one_graph(level, method, fresh_compiler):
    call = getattr(level, method)
    compiled = torch.compile(call, fullgraph=True, backend="aot_eager")
    for count in (30, 7) if method == "forward" else (30,):
        points = POINTS[:count].clone().requires_grad_(method == "forward")
        argument = list(points.T) if method == "on_grid" else points
        inputs = [*level.parameters(), points][: 2 + points.requires_grad]
        results = [[value := way(argument), *torch.autograd.grad(value.sum(), inputs)] for way in (compiled, call)]
        for actual, expected in zip(*results):
            assert_close(actual, expected)


def test_the_reference_compiles_into_one_graph(fresh_compiler):
    layer = SeparableSpline(2, 3, 5, degree=4).double()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert_close(compiled(POINTS), scipy_values(layer, POINTS, (0, 0)), 1e-12)
    order = [(1, 0)]
    slope = torch.compile(lambda x: layer.derivatives(x, order), fullgraph=True, backend="aot_eager")(POINTS)
    assert_close(slope[:, 0], scipy_values(layer, POINTS, (1, 0)), 1e-12)
    layer.refine()
    assert_close(compiled(POINTS), scipy_values(layer, POINTS, (0, 0)), 1e-12)


def test_it_exports(level):
    assert_close(torch.export.export(level, (POINTS,)).module()(POINTS), level(POINTS))


def test_function_transforms_give_the_analytic_derivatives(level):
    assert_close(func.vmap(level)(POINTS), level(POINTS))
    assert_close(func.vmap(func.grad(lambda x: level(x)[0]))(POINTS), level.gradient(POINTS)[:, 0])
    assert_close(func.vmap(func.jacfwd(level))(POINTS), level.gradient(POINTS))
    assert_close(func.vmap(func.hessian(level))(POINTS), level.hessian(POINTS))
    jacobian = torch.autograd.functional.jacobian(level, POINTS[0], vectorize=True)
    assert_close(jacobian, level.gradient(POINTS[0]))


def test_functional_calls_give_gradients_for_each_sample_and_ensembles(level):
    def value(parameters, points):
        return func.functional_call(level, parameters, points).sum()

    parameters = {name: parameter.detach() for name, parameter in level.named_parameters()}
    each = func.vmap(func.grad(value), (None, 0))(parameters, POINTS)
    level(POINTS).sum().backward()
    assert_close(each["coefficients"].sum(0), level.coefficients.grad)
    stacked = {name: torch.stack([parameter, 2 * parameter]) for name, parameter in parameters.items()}
    assert_close(func.vmap(value, (0, None))(stacked, POINTS), level(POINTS).sum() * torch.tensor([1, 8]))
    with pytest.raises(InrError, match="coefficients and weights have shapes"):
        value({"coefficients": torch.zeros(3, 2)}, POINTS)


def test_an_ensemble_of_stacked_modules():
    layers = [SeparableSpline(2, 3, 5) for _ in range(2)]
    values = func.vmap(lambda *state: func.functional_call(layers[0], state, POINTS))(*func.stack_module_state(layers))
    assert_close(values, torch.stack([layer(POINTS) for layer in layers]))


@pytest.mark.parametrize("channels", [1, 9])
def test_autocast_leaves_the_layer_in_full_precision(level, channels):
    level, axes = random_level(level.lattice, 3, channels), list(POINTS.T)
    with torch.autocast("cpu", torch.bfloat16):
        values, grid, mapped = level(POINTS), level.on_grid(axes), func.vmap(level)(POINTS)
    assert values.dtype == grid.dtype == mapped.dtype == torch.float32
    assert_close(values, level(POINTS))
    assert_close(grid, level.on_grid(axes))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 3e-3), (torch.bfloat16, 3e-2)])
@pytest.mark.parametrize("patch", [None, 64])
def test_half_precision_finds_the_spans_of_a_fine_grid(dtype, tolerance, patch):
    level = random_level(Lattice.uniform([4096, 3], 3, patch), 3).to(dtype)
    values = level(POINTS)
    values.sum().backward()
    assert values.dtype == level.coefficients.grad.dtype == dtype
    assert_close(values, scipy_values(level, POINTS, (0, 0)), tolerance)


def test_copies_give_the_same_values(level):
    fresh, file = copy.deepcopy(level), io.BytesIO()
    nn.init.zeros_(fresh.coefficients)
    torch.save(level.state_dict(), file)
    file.seek(0)
    fresh.load_state_dict(torch.load(file, weights_only=True))
    for other in (fresh, copy.deepcopy(level), pickle.loads(pickle.dumps(level))):
        assert torch.equal(other(POINTS), level(POINTS))


def test_a_table_first_made_in_inference_mode_serves_training():
    level = random_level(Lattice.uniform([13, 2], 2, 3), 2).double()
    with torch.inference_mode():
        expected = level.hessian(POINTS), level.factor_rms()
    found = level.hessian(POINTS), level.factor_rms()
    (found[0].sum() + found[1].sum()).backward()
    assert all(map(torch.equal, found, expected))


def test_a_step_of_the_global_layer_never_reads_from_its_device():
    """Reading a tensor on the meta device is an error."""
    layer, points = SeparableSpline(2, 3, 5).to("meta"), POINTS.to("meta")
    (layer.hessian(points).sum() + layer.on_grid(list(points.T)).sum() + layer.factor_rms().sum()).backward()
    assert layer.amplitudes.grad.shape == (16, 3)
    assert reference.basis(layer.lattice, 0, points[:, 0])[1].is_meta


def test_it_learns_as_the_first_layer_of_a_network_and_behind_a_warp():
    torch.manual_seed(0)
    points = torch.rand(1000, 2)
    target = torch.sin(9 * points[:, :1] * points[:, 1:])
    for is_warped in (False, True):
        torch.manual_seed(1)  # Behind a warp, about one start in six ends in a local minimum.
        warp = [nn.Linear(2, 2), nn.Sigmoid()] if is_warped else []
        network = nn.Sequential(*warp, SeparableSpline(2, 8, 8, out_features=8), nn.SiLU(), nn.Linear(8, 1))
        optimiser = torch.optim.Adam(network.parameters(), 2e-2)
        for _ in range(300):
            optimiser.zero_grad()
            (loss := (network(points) - target).square().mean()).backward()
            optimiser.step()
        assert loss < 0.02 * target.var()
        assert all(parameter.grad.any() for parameter in network.parameters())


def test_an_ensemble_with_patches():
    layers = [PatchSpline(2, np.array([[0, 5], [1, 0]]), 5, 4) for _ in range(2)]
    parameters, buffers = func.stack_module_state(layers)
    values = func.vmap(lambda *state: func.functional_call(layers[0], state, POINTS))(parameters, buffers)
    values.sum().backward()
    for n, layer in enumerate(layers):
        assert_close(values[n], scipy_values(layer, POINTS, (0, 0)))
        assert_close(parameters["amplitudes"].grad[n], torch.autograd.grad(layer(POINTS).sum(), layer.amplitudes)[0])


@pytest.mark.parametrize(
    ("saved", "other", "message"),
    [
        (SeparableSpline(2, 3, (12, 8)), SeparableSpline(2, 3, (8, 12)), r"0.grid is \[12, 8\] .* and \[8, 12\]"),
        (SeparableSpline(2, 3, 8, 3), SeparableSpline(2, 3, 9, 2), "0.degree is 3 .* and 2"),
        (SeparableSpline(2, 3, 9), SeparableSpline(3, 3, 5), "0.grid is"),
        (PatchSpline(2, 2, 9, 7), PatchSpline(2, 2, 10, 7), "0.grid is"),
        (SeparableSpline(1, 1, 4), SplineLevel(Lattice(3, ((0, 7),), (4.0,), (0.5,)), [1]), "0.shift is"),
    ],
)
def test_a_state_dict_does_not_load_into_other_settings_of_the_same_shape(saved, other, message):
    before = other.coefficients.clone()
    assert saved.coefficients.shape == before.shape
    state = safetensors.torch.load(safetensors.torch.save(nn.Sequential(saved).state_dict()))
    with pytest.raises(RuntimeError, match=message):
        nn.Sequential(other).load_state_dict(state)
    assert torch.equal(other.coefficients, before)


@pytest.mark.parametrize("change", ["no settings", "averaged"])
def test_a_state_dict_loads_without_settings_or_after_averaging(level, change):
    state = level.state_dict()
    if change == "averaged":
        state = {name: 0.25 * tensor + 0.75 * tensor for name, tensor in state.items()}
    else:
        state = {name: state[name] for name in ("coefficients", "weights")}
    names, fresh = list(state), copy.deepcopy(level)
    nn.init.zeros_(fresh.coefficients)
    fresh.load_state_dict(state)
    assert_close(fresh(POINTS), level(POINTS))
    assert list(state) == names


def test_a_state_dict_serves_a_functional_call(level):
    assert torch.equal(func.functional_call(level, level.state_dict(), POINTS), level(POINTS))
