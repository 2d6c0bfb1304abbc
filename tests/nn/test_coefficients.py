"""`coefficients` of a layer of amplitudes can be read, differentiated and assigned, and never loses a write."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from levels import assert_close
from torch import func, nn

from inr.errors import InrError
from inr.nn import PatchSpline, SeparableSpline

POINTS = torch.rand(40, 2, generator=torch.Generator().manual_seed(0))


@pytest.fixture(params=["global", "patches"])
def layer(request):
    torch.manual_seed(0)
    return PatchSpline(2, 2, (11, 6), 4) if request.param == "patches" else SeparableSpline(2, 3, (11, 6))


def test_a_penalty_on_them_trains_the_amplitudes(layer):
    layer.double()
    assert torch.autograd.gradcheck(lambda _: layer.factor(1).sin().sum(), layer.amplitudes, fast_mode=True)
    held = layer.coefficients
    assert_close(torch.autograd.grad(held[1:].square().sum(), held)[0][1:], 2 * held[1:])
    torch.compiler.reset()
    compiled = torch.compile(lambda: layer.coefficients.square().sum(), fullgraph=True, backend="aot_eager")
    assert_close(*(torch.autograd.grad(each, layer.amplitudes)[0] for each in (compiled(), held.square().sum())))


def test_assignment_changes_the_parameter_in_place(layer):
    before, parameter = layer(POINTS), layer.amplitudes
    layer.coefficients = 2 * layer.coefficients
    assert layer.amplitudes is parameter
    assert_close(layer(POINTS), 4 * before)
    with pytest.raises(InrError, match="shape"):
        layer.coefficients = torch.ones(3)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: nn.init.constant_(layer.coefficients, 2),
        lambda layer: nn.init.xavier_normal_(layer.coefficients),
        lambda layer: layer.factor(1)[:, 0].zero_(),
        lambda layer: layer.coefficients.__setitem__(-3, 5),
        lambda layer: layer.factor(0).data.mul_(3),
        lambda layer: layer.coefficients.detach().T.unbind()[0].add_(1),
        lambda layer: setattr(layer.coefficients, "data", torch.ones(layer.coefficients.shape)),
        lambda layer: torch.add(layer.coefficients, 1, out=layer.coefficients.data),
        lambda layer: torch._foreach_mul_([layer.coefficients], 2),
        lambda layer: nn.functional.relu(layer.coefficients, inplace=True),
        lambda layer: layer.coefficients.detach().numpy().fill(1),
        lambda layer: np.asarray(layer.factor(0).data).fill(1),
        lambda layer: setattr(layer, "coefficients", nn.Parameter(torch.ones(layer.coefficients.shape))),
        lambda layer: torch.optim.Adam([layer.coefficients]),
        lambda layer: func.grad(lambda c: func.functional_call(layer, {"coefficients": c}, POINTS).sum())(layer.stored),
    ],
)
def test_a_write_that_would_be_lost_is_refused(layer, change):
    before = layer(POINTS)
    with torch.no_grad(), pytest.raises((InrError, ValueError), match=r"store\(|read-only|non-leaf"):
        change(layer)
    assert torch.equal(layer(POINTS), before)


def test_what_is_computed_or_copied_from_them_is_an_ordinary_tensor(layer):
    torch.save(layer.coefficients, file := io.BytesIO())
    copies = [torch.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(layer.coefficients))]
    copies += [copy.deepcopy(layer.coefficients), layer.coefficients.clone(), layer.coefficients + 0]
    for each in copies:
        assert type(each) is torch.Tensor and torch.equal(each, layer.coefficients)
    assert type(layer.coefficients.max(0).values) is torch.Tensor and "[" in repr(layer.coefficients)
    assert torch.zeros_like(layer.coefficients).add_(layer.coefficients).any()
