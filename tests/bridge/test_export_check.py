"""An export is the module, or it is refused."""

import numpy as np
import pytest
import torch
from levels import assert_close
from torch import nn
from torch.nn.utils import parametrizations, prune

import inr
from inr.errors import InrError
from inr.nn import BoundaryMask, SeparableSpline, SplineEncoding, SplineNetwork
from inr.signals.grid import Grid

POINTS = torch.rand(60, 2, generator=torch.Generator().manual_seed(0))


class Occupancy(SeparableSpline):
    def forward(self, points):
        return super().forward(points).sigmoid()


def hooked(module, part=lambda module: module, gain=2.0):
    part(module).register_forward_hook(lambda _, __, values: values * torch.tensor(gain))
    return module


def unequal():
    layer = SeparableSpline(2, 4, 5, out_features=2)
    layer.weights.data[0] *= 1e6
    return layer


@pytest.mark.parametrize(
    "make",
    [
        lambda: Occupancy(2, 4, 5),
        lambda: hooked(SeparableSpline(2, 4, 5)),
        lambda: hooked(unequal(), gain=[1, 1.02]),
        lambda: hooked(nn.Sequential(SplineEncoding(2, 8, 4, 2), nn.Linear(16, 1)), lambda each: each[1]),
        lambda: hooked(SplineNetwork.separable(2, 4, 5), lambda each: each.levels[0]),
        lambda: hooked(inr.nn.Siren(2, 1, 8, 2)),
        lambda: hooked(torch.compile(SeparableSpline(2, 4, 5), backend="eager")),
        lambda: hooked(inr.Field.from_torch(SeparableSpline(2, 4, 5)).to_torch()),
    ],
)
def test_a_module_that_computes_something_else_is_refused(make):
    with pytest.raises(InrError, match="computes something other"):
        inr.Field.from_torch(make())


def test_with_its_signal_such_a_module_is_kept_as_code(tmp_path):
    model, like = Occupancy(2, 4, 5), inr.Field.from_torch(SeparableSpline(2, 1, 1))
    field = inr.Field.from_torch(model, like)
    with pytest.raises(InrError, match="safetensors"):
        field.save(tmp_path / "a.inrz")
    field.save(tmp_path / "a.safetensors")
    assert_close(inr.nn.load_weights(tmp_path / "a.safetensors", Occupancy(2, 4, 5))(POINTS), model(POINTS))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("is_residual", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        parametrizations.orthogonal,
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
        lambda linear: prune.l1_unstructured(linear, "weight", 0.5),
    ],
)
def test_a_reparametrised_head_is_exported_as_its_last_step_left_it(change, is_residual):
    torch.manual_seed(0)
    if is_residual:
        model = SplineNetwork.separable(2, 4, 5, hidden=(4, 4))
    else:
        model = nn.Sequential(SeparableSpline(2, 4, 5, out_features=4), nn.Linear(4, 4), nn.Dropout(), nn.Linear(4, 1))
    change(next(each for each in model.modules() if isinstance(each, nn.Linear)))
    optimiser = torch.optim.Adam(model.parameters(), 0.1)
    for _ in range(2):
        model(POINTS).sum().backward()
        optimiser.step()
    field = inr.Field.from_torch(model)
    assert all(each.training for each in model.modules())
    assert_close(field(POINTS), model.eval()(POINTS))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_rounding_errors_are_not_taken_for_a_difference(dtype):
    torch.manual_seed(0)
    model = nn.Sequential(SeparableSpline(2, 8, 300, out_features=8), nn.Linear(8, 2), nn.Linear(2, 2, bias=False))
    model[1].weight.data[1], model[1].bias.data[1] = 1.00001 * model[1].weight[0], model[1].bias[0]
    if dtype.itemsize > 2:  # The first output is what little is left of two that cancel.
        model[2].weight.data[0] = torch.tensor([1, -1])
    assert inr.Field.from_torch(model.to(dtype)).channels == 2


def test_a_displacement_keeps_the_grid_and_the_affine_of_its_volume(tmp_path):
    samples = np.random.default_rng(0).normal(500, 90, (6, 7, 8)).astype(np.float32)
    samples[0, 0, 0] = np.nan
    volume = inr.fit(Grid.of(samples, "xyz", spacing=(0.5, 2.0, 3.0), origin=(4.0, 5.0, 6.0), unit="mm"), max_error=0)
    model = SeparableSpline(3, 4, 3, out_features=3)
    inr.Field.from_torch(model, like=volume).save(tmp_path / "a.inrz")
    field = inr.load(tmp_path / "a.inrz")
    assert np.array_equal(field.affine, volume.affine) and field.unit == "mm"
    assert_close(field.to_array(), model.on_grid([torch.linspace(0, 1, n) for n in samples.shape]), 1e-3)


def test_a_mask_fixes_the_chosen_faces_alone():
    torch.manual_seed(0)
    lift = SeparableSpline(2, 2, 3)
    mask = BoundaryMask(SplineNetwork.separable(2, 3, 4), lift, [(0, "low"), (1, "low"), (1, "high")])
    for axis, end, is_fixed in ((0, 0, True), (0, 1, False), (1, 0, True), (1, 1, True)):
        face = POINTS.index_fill(1, torch.tensor(axis), end)
        assert torch.equal(mask(face), lift(face)) == is_fixed
    for faces in ([0], [(0, 1)], [(2, "low")]):
        with pytest.raises(InrError, match="faces are"):
            BoundaryMask(lift, faces=faces)(POINTS)
