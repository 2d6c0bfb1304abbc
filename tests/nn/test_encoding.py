"""`SplineEncoding` with its MLP and its hashed levels: in training, and as a field."""

import numpy as np
import pytest
import torch
from levels import assert_close
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import inr
from inr.codec import container
from inr.errors import InrError
from inr.nn import BoundaryMask, SeparableSpline, SplineEncoding, SplineNetwork
from inr.training.callbacks import clip_factors, trainable_levels

POINTS = 2 * torch.rand(200, 2, generator=torch.Generator().manual_seed(0)) - 1
KINDS = {
    "head": {"hidden": (9, 5), "out_features": 2},
    "linear head": {"out_features": 2},
    "hashed": {"params": 1500},
    "hashed with a head": {"params": 1500, "hidden": (7,), "levels": 2, "activation": nn.Tanh},
}


def shaken(**options):
    torch.manual_seed(0)
    encoding = SplineEncoding(2, (48, 20), 2, features=3, bounds=(-1, 1), rank=5, **options)
    for parameter in encoding.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    return encoding


@pytest.mark.parametrize("kind", KINDS)
def test_the_kernels_give_what_the_modules_do_in_double_precision(kind):
    encoding, found = shaken(**KINDS[kind]), []
    for dtype in (torch.float32, torch.float64):
        value, gradient = encoding.to(dtype).value_and_gradient(POINTS)
        x = POINTS.clone().requires_grad_()
        assert_close(torch.autograd.grad(encoding(x)[:, 0].sum(), x)[0], gradient[:, 0], 1e-4)
        assert_close(encoding.on_grid(list(POINTS[:5].T)).diagonal().T, value[:5], 1e-4)
        loss = encoding(POINTS).sin().sum() + gradient.square().mean()
        found.append([value, gradient, *torch.autograd.grad(loss, list(encoding.parameters()))])
    for actual, expected in zip(*found):
        assert_close(actual, expected, 2e-4)


@pytest.mark.parametrize("suffix", [".inrz", ".safetensors"])
@pytest.mark.parametrize("kind", KINDS)
def test_it_keeps_its_values_and_derivatives_in_a_file(tmp_path, kind, suffix):
    encoding, path = shaken(**KINDS[kind]), tmp_path / f"a{suffix}"
    inr.Field.from_torch(encoding).save(path)
    field = inr.load(path)
    for each in (field, inr.Field.from_torch(field.to_torch())):
        assert_close(each(POINTS.numpy()), encoding(POINTS), 1e-3)
    assert_close(field.hessian(POINTS.numpy()), encoding.hessian(POINTS), 2e-3)
    assert_close(field.to_array(resolution=4)[1, 2].ravel(), encoding(torch.tensor([-0.25, 0.25])), 1e-3)


def test_hashed_levels_are_quantised_to_a_target_and_damage_is_refused(tmp_path):
    (field := inr.Field.from_torch(shaken(**KINDS["hashed with a head"]))).save(path := tmp_path / "a.inrz", psnr=35)
    errors = (inr.load(path)(POINTS) - field(POINTS)) / np.ptp(field(POINTS).numpy())
    assert 32 < -10 * errors.square().mean().log10() < 38
    assert path.read_bytes()[4] == 4 and path.stat().st_size < 1500
    frame, (tag, payload) = container.split(path.read_bytes())
    refused = 0
    for place in range(75):
        for byte in (0, 1, 127):
            changed = payload[:place] + bytes([byte]) + payload[place + 1 :]
            try:
                damaged = container.decode(container.assemble([frame, (tag, changed)]))
            except InrError:
                refused += 1
            else:
                assert damaged(POINTS.numpy()).shape == (200, 1)
    assert refused > 40


@pytest.mark.parametrize("params", [3000, 20_000, 10**9])
def test_params_is_the_most_parameters(params):
    encoding = SplineEncoding(2, 100, params=params, hidden=(8,))
    count, dense = sum(map(torch.numel, encoding.parameters())), [(n + 3) ** 2 for n in (12, 25, 50, 100)]
    assert params - 4 < count <= params or list(encoding.hashed.layout.entries) == dense


@pytest.mark.parametrize(
    ("dims", "options", "message"),
    [
        (2, {"params": 100}, "must be from"),
        (2, {"params": 1e6}, "whole number"),
        (6, {"params": 10**6}, "up to 5 dimensions"),
        (2, {"hidden": 64}, r"hidden=\(64, 64\)"),
        (2, {"hidden": (8, 0)}, "hidden width"),
    ],
)
def test_senseless_sizes_are_refused(dims, options, message):
    with pytest.raises(InrError, match=message):
        SplineEncoding(dims, **options)


def test_a_state_dict_does_not_load_into_other_hashed_grids():
    saved, other = (SplineEncoding(2, finest, params=6000) for finest in (200, 201))
    with pytest.raises(RuntimeError, match="grids is"):
        other.load_state_dict(saved.state_dict())


def test_hashed_levels_learn_noise_that_separable_ones_cannot():
    torch.manual_seed(0)
    points = torch.rand(1500, 2)
    values, errors = torch.randn(1500, 1), []
    for options in ({"params": 9000}, {"rank": 4}):
        encoding = SplineEncoding(2, 48, hidden=(16,), **{"rank": 4} | options)
        optimiser = torch.optim.Adam(encoding.parameters(), 0.01)
        for _ in range(80):
            optimiser.zero_grad()
            (error := (encoding(points) - values).square().mean()).backward()
            optimiser.step()
        errors.append(error)
    assert errors[0] < 0.4 * errors[1]


@pytest.mark.parametrize("kind", ["head", "hashed with a head"])
def test_it_compiles_into_one_graph(kind):
    torch.compiler.reset()
    encoding = shaken(**KINDS[kind])
    for dtype in (torch.float32, torch.float64):
        results = torch.compile(encoding.to(dtype), fullgraph=True, backend="aot_eager")(POINTS), encoding(POINTS)
        assert_close(*results)
        assert_close(*(torch.autograd.grad(each.sum(), encoding.growth)[0] for each in results))


@pytest.mark.parametrize(
    "make", [lambda: shaken(**KINDS["hashed with a head"]), lambda: SplineNetwork.separable(2, 3, 4, hidden=(4,))]
)
def test_a_later_step_neither_reads_from_its_device_nor_sends_to_it(make):
    """A CUDA graph needs both. Reading a tensor on the meta device is an error."""

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            assert not any(isinstance(each, torch.Tensor) and each.is_cpu and each.ndim for each in args), func
            assert func is not torch.ops.aten.lift_fresh.default
            return func(*args, **kwargs or {})

    def step():
        sum(each.sum() for each in model.value_and_gradient(points)).backward()
        for level in trainable_levels(model):
            clip_factors(level, 1.0)

    model, points = make().to("meta"), POINTS.to("meta")
    step()
    with Watch():
        step()
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize("target", [{}, {"psnr": 50}])
@pytest.mark.parametrize("kind", ["layer", "residual", "head"])
def test_each_output_is_quantised_on_its_own_scale(tmp_path, kind, target):
    torch.manual_seed(0)
    layer, scales = SeparableSpline(2, 8, 8, out_features=3, bounds=(-1, 1)), torch.tensor([[1], [1e-7], [0]])
    model = {
        "layer": layer,
        "residual": SplineNetwork.separable(2, 8, 8, 3, 3, (6,), bounds=(-1, 1)),
        "head": nn.Sequential(layer, nn.Linear(3, 6), nn.Tanh(), nn.Linear(6, 3, bias=False), nn.Tanh()),
    }[kind]
    for last in [each.weight for each in model.modules() if isinstance(each, nn.Linear)][-1:]:
        last.data = torch.randn_like(last) * scales
    if kind != "head":
        trainable_levels(model)[0].weights.data[:3] *= scales
    (field := inr.Field.from_torch(model)).save(tmp_path / "a.inrz", **target)
    errors = (inr.load(tmp_path / "a.inrz")(POINTS) - field(POINTS)).std(0)
    assert (errors <= (0.05 if target else 2e-4) * field(POINTS).std(0)).all()


@pytest.mark.parametrize("make", [SplineNetwork.separable, SeparableSpline])
def test_a_mask_of_some_faces_is_kept_in_a_file(tmp_path, make):
    mask = BoundaryMask(make(2, 3, 4), SeparableSpline(2, 2, 3), faces=[(0, "low"), (1, "high")])
    inr.Field.from_torch(mask).save(path := tmp_path / "a.inrz")
    assert path.read_bytes()[4] == 4
    assert_close(inr.load(path)(POINTS.abs()), mask(POINTS.abs()))
