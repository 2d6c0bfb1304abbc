"""`coefficients` of a fresh layer does all that it does as a parameter."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from levels import assert_close
from torch import func, nn

from inr.kernels import reference
from inr.nn import PatchSpline, SeparableSpline

POINTS = torch.rand(40, 2, generator=torch.Generator().manual_seed(0)).double()
PROGRAMS = []


def program(function):
    PROGRAMS.append(function)
    return function


def loss_of(layer, coefficients=None):
    coefficients = layer.coefficients if coefficients is None else coefficients
    return (layer(POINTS) - 1).square().sum() + coefficients[2:].sin().sum()


def steps(layer, optimiser, held=None):
    for _ in range(2):
        optimiser.zero_grad()
        loss_of(layer, held).backward()
        optimiser.step()
    return [layer.coefficients]


@program
def gradients(layer):
    return torch.autograd.grad(loss_of(layer), [layer.weights, layer.coefficients])


@program
def gradient_of_the_layer_alone(layer):
    (unused,) = torch.autograd.grad(layer.weights.sum(), layer.coefficients, allow_unused=True)
    assert unused is None
    return torch.autograd.grad(layer(POINTS).sum(), layer.coefficients)


@program
def hessian_times_a_vector(layer):
    (gradient,) = torch.autograd.grad(loss_of(layer), layer.coefficients, create_graph=True)
    return torch.autograd.grad(gradient, layer.coefficients, torch.ones_like(gradient))


@program
def backward_to_some_inputs(layer):
    loss_of(layer).backward(inputs=[layer.coefficients])
    assert layer.weights.grad is None
    return [layer.coefficients.grad]


@program
def hooks(layer):
    seen, mask = [], torch.arange(len(layer.coefficients))[:, None] % 2
    handle = layer.coefficients.register_hook(lambda gradient: gradient * mask)
    layer.coefficients.register_hook(lambda gradient: seen.append(gradient.clone()))
    layer.coefficients.register_post_accumulate_grad_hook(lambda each: seen.append(each.grad.clone()))
    loss_of(layer).backward()
    handle.remove()
    loss_of(layer).backward()
    assert len(seen) == 4
    return seen


@program
def views_that_are_held(layer):
    optimiser = torch.optim.Adam([layer.coefficients], 0.1, foreach=True)
    return steps(layer, optimiser, layer.coefficients) + steps(layer, optimiser, layer.factor(1))


@program
def an_optimiser_from_before_a_move_or_a_checkpoint(layer):
    state = copy.deepcopy(layer).store("coefficients").state_dict()
    optimiser = torch.optim.SGD([layer.float().coefficients], 0.1)
    moved = steps(layer.double(), optimiser)[0].clone()
    layer.load_state_dict(state)
    return [moved, *steps(layer, optimiser)]


@program
def a_state_made_of_the_attributes(layer):
    layer.load_state_dict({"starts": layer.starts, "coefficients": layer.coefficients.data, "weights": layer.weights})
    return [layer(POINTS)]


@program
def a_detached_tensor_has_its_own_gradient(layer):
    own = layer.coefficients.detach().requires_grad_()
    own.square().sum().backward()
    own.requires_grad_(False)
    assert layer.coefficients.requires_grad and layer.coefficients.grad is None
    return [own.grad]


@program
def copies(layer):
    file = io.BytesIO()
    torch.save([layer.coefficients, layer.factor(0).detach()], file)
    file.seek(0)
    found = [*torch.load(file, weights_only=True), pickle.loads(pickle.dumps(layer.coefficients))]
    found += copy.deepcopy([layer.coefficients, layer.coefficients.data])
    nn.init.zeros_(layer.coefficients)
    return found


@program
def a_layer_copied_with_its_optimiser(layer):
    return [*steps(*copy.deepcopy((layer, torch.optim.SGD([layer.coefficients], 0.1)))), layer.coefficients]


@program
def tied_layers(layer):
    other = copy.deepcopy(layer)
    other.coefficients = layer.coefficients
    steps(other, torch.optim.SGD([layer.coefficients], 0.1))
    assert len(list(nn.ModuleList([layer, other]).parameters())) == 3
    return [other(POINTS)]


@program
def functional_calls(layer):
    def value(coefficients):
        return func.functional_call(layer, {"coefficients": coefficients}, POINTS).square().sum()

    before, own = list(layer.parameters()), layer.coefficients.detach()
    found = [value(2 * own), func.grad(value)(layer.coefficients), func.vmap(value)(torch.stack([own, 3 * own]))]
    own -= 0.1 * func.grad(value)(own)
    found.append(func.grad(value)(own))
    assert all(a is b for a, b in zip(before, layer.parameters(), strict=True))
    return [*found, layer(POINTS)]


@program
def a_transform_that_closes_over_it(layer):
    whole, part = layer.coefficients, layer.factor(1)
    return [func.grad(lambda x: (x * whole).sum() + (x * part[0]).sum())(torch.ones_like(layer.weights[0]))]


@pytest.mark.parametrize("kind", ["global", "patches"])
@pytest.mark.parametrize("run", PROGRAMS)
def test_a_program_gives_what_it_gives_with_a_parameter(run, kind):
    torch.manual_seed(0)
    layer = (PatchSpline(2, 2, (11, 6), 4) if kind == "patches" else SeparableSpline(2, 3, (11, 6))).double()
    expected = run(copy.deepcopy(layer).store("coefficients"))
    for actual, value in zip(run(layer), expected, strict=True):
        assert_close(actual, value, 1e-5)


def test_it_passes_into_a_compiled_function():
    def values(coefficients, part):
        found = reference.evaluate(layer.lattice, layer.starts, coefficients, layer.weights, POINTS, ((0, 0),))
        return found + part.square().sum()

    torch.compiler.reset()
    layer = SeparableSpline(2, 3, 5).double()
    compiled, held = torch.compile(values, fullgraph=True, backend="aot_eager"), (layer.coefficients, layer.factor(1))
    for _ in range(2):
        fresh = layer.coefficients, layer.factor(1)
        results = compiled(*held), compiled(*fresh), values(*fresh)
        gradients = [torch.autograd.grad(each.sum(), layer.coefficients)[0] for each in results]
        for n in (0, 1):
            assert_close(results[n], results[2], 1e-10)
            assert_close(gradients[n], gradients[2], 1e-10)
        layer.amplitudes.data *= 2


def test_a_compiled_function_changes_it_in_place():
    torch.compiler.reset()
    layer = SeparableSpline(2, 3, 5).double()
    before = layer(POINTS)
    with torch.no_grad():
        torch.compile(lambda coefficients: coefficients.mul_(2), backend="aot_eager")(layer.coefficients)
        torch.compile(lambda: (layer.factor(0).mul_(3), layer.coefficients.div_(4)), backend="aot_eager")()
    assert_close(layer(POINTS), 0.75 * before)


def test_a_write_through_numpy_is_refused_and_not_lost():
    layer = SeparableSpline(2, 3, 5)
    for array in (layer.coefficients.detach().numpy(), np.asarray(layer.factor(0).data)):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1
