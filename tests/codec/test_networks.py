import functools
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import BSpline, NdBSpline, RegularGridInterpolator

import inr
from inr import InrError, nn
from inr.bridge.stored import architecture_of, to_network
from inr.codec import container
from inr.codec.architectures import Architecture
from inr.codec.building import build, sized
from inr.codec.networks import NetworkQuantiser
from inr.codec.tags import Tag
from inr.models.frame import Frame
from inr.models.record import record_of
from inr.nn.builtin import Request
from inr.nn.level import tensor_grid

ARCHITECTURES = {
    "dense": Architecture("dense", 2, 2, (3, 4, 5)),
    "additive": Architecture("kan", 2, 2, (3, 5)),
    "kan": Architecture("kan", 2, 2, (3, 5, 3, 4)),
    "path": Architecture("separable", 2, 2, (3, 3, 2, 4, 5, 6)),
    "siren": Architecture("siren", 2, 2, (8, 2)),
    "hashgrid": Architecture("hashgrid", 2, 2, (300, 32)),
    "small-hashgrid": Architecture("hashgrid", 2, 2, (300, 32, 3, 8)),
    "fourier": Architecture("fourier", 2, 2, (8, 2, 10)),
    "masked": Architecture("separable", 2, 2, (3, 3, 1, 4, 5, 6, 3), (2, 2, 3, 3)),
}
POINTS = np.random.default_rng(0).random((40, 2))


def trained(name):
    torch.manual_seed(0)
    module = build(ARCHITECTURES[name])
    for parameter in module.parameters():
        parameter.data += (0.01 if name == "siren" else 0.3) * torch.randn_like(parameter)
    return module


def knots(spans, degree):
    return np.arange(-degree, spans + degree + 1) / spans


def test_the_dense_grid_is_scipys_tensor_product_spline():
    module = trained("dense")
    spline = NdBSpline((knots(4, 3), knots(5, 3)), module.coefficients.detach().double().numpy(), 3)
    np.testing.assert_allclose(module(torch.tensor(POINTS)).detach(), spline(POINTS), atol=1e-5)
    hessian = inr.Field.from_torch(module).hessian(POINTS)
    np.testing.assert_allclose(hessian[:, :, 0, 1], spline(POINTS, nu=(1, 1)), atol=1e-4)


def test_a_kan_layer_is_a_sum_of_scipys_splines():
    module = trained("additive")
    coefficients = module.layers[0].coefficients.detach().double().numpy()
    expected = sum(BSpline(knots(5, 3), c, 3)(x) for c, x in zip(coefficients, POINTS.T))
    np.testing.assert_allclose(module(torch.tensor(POINTS)).detach(), expected, atol=1e-5)


def test_the_hash_grid_interpolates_its_tables():
    module, seen = trained("hashgrid"), []
    module.mlp.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach()))
    module(torch.tensor(POINTS))
    i, j = np.indices((33, 33))
    for level, cells, entries in ((0, 16, (i + 17 * j)[:17, :17]), (15, 32, (i ^ j * 2654435761) % 2**32 % 300)):
        table = module.features[level].detach().numpy().T[entries]
        expected = RegularGridInterpolator([np.linspace(0, 1, cells + 1)] * 2, table.astype(float))(POINTS)
        np.testing.assert_allclose(seen[0][:, 2 * level : 2 * level + 2], expected, atol=1e-5)


@pytest.mark.parametrize("kind", ["siren", "hashgrid"])
def test_a_peer_fills_its_budget(kind):
    assert 48_000 < sum(p.numel() for p in build(sized(kind, Request([512] * 3), 1, 50_000)).parameters()) <= 50_000
    with pytest.raises(InrError, match="needs"):
        sized(kind, Request([512] * 3), 1, 5)


@pytest.mark.parametrize(
    ("saved", "other", "message"),
    [
        (nn.DenseSpline(2, 8, 3), nn.DenseSpline(2, 9, 2), "degree is 3"),
        (nn.AdditiveKAN(2, 8, 3), nn.AdditiveKAN(2, 9, 2), "layers.0.degree is 3"),
        (nn.HashGrid(2, 1, 64, 32), nn.HashGrid(2, 1, 64, 40), "cells is"),
        (nn.HashGrid(2, 1, 64, 32), nn.HashGrid(3, 1, 64, 32), "dims is 2"),
    ],
)
def test_a_state_dict_does_not_load_into_other_settings_of_the_same_shapes(saved, other, message):
    with pytest.raises(RuntimeError, match=message):
        other.load_state_dict(saved.state_dict())
    assert not other.load_state_dict(dict(saved.named_parameters())).missing_keys


@pytest.mark.parametrize("name", ["dense", "additive", "kan", "path"])
def test_a_tensor_grid_gives_the_values_of_its_points(name):
    module, axes = trained(name), [torch.rand(5), torch.rand(3)]
    torch.testing.assert_close(module.on_grid(axes), module(tensor_grid(axes)), atol=1e-5, rtol=0)


@pytest.mark.parametrize("suffix", [".inrz", ".safetensors"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_file_keeps_values_and_derivatives(tmp_path, name, suffix):
    module = trained(name)
    assert architecture_of(module) == ARCHITECTURES[name]
    like = inr.datamodules.ScatteredDataModule([[1, -2], [3, 2]], [[0, 0], [1, 1]])
    inr.Field.from_torch(module, like).save(tmp_path / f"a{suffix}")
    field, x = inr.load(tmp_path / f"a{suffix}"), POINTS * [2, 4] + [1, -2]
    assert field.parameters == sum(p.numel() for p in module.parameters())
    module.double()

    def true(x):
        return module(torch.tensor((x - [1, -2]) / [2, 4])).detach().numpy() + 0.5

    def slopes(function):
        return lambda x: np.stack([function(x + h) - function(x - h) for h in 1e-5 * np.eye(2)], axis=-1) / 2e-5

    for query, expected in ((field, true), (field.gradient, slopes(true)), (field.hessian, slopes(slopes(true)))):
        close = np.isclose(query(x), expected(x), atol=1e-3 * np.abs(expected(x)).max())
        assert close.mean() > (
            0.9 if "hashgrid" in name or name == "fourier" else 0.999
        )  # A difference may straddle a kink.
    np.testing.assert_allclose(field.to_torch()(torch.tensor(x)).detach(), true(x), atol=1e-4)
    np.testing.assert_allclose(field.to_array(resolution=4)[1, 2], true(np.array([[2.5, 0.5]]))[0], atol=1e-4)
    assert field(np.zeros((0, 2))).shape == (0, 2)
    assert not field.gradient([[9.0, 0.0]])[..., 0].any()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_gradient_at_a_corner_is_that_just_inside(name):
    module, x = (
        trained(name).double(),
        torch.tensor([[0, 1], [1e-9, 1 - 1e-9]], dtype=torch.float64, requires_grad=True),
    )
    torch.testing.assert_close(*torch.autograd.grad(module(x).sum(), x)[0], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("name", "version"), [("hashgrid", 1), ("small-hashgrid", 3), ("fourier", 3)])
def test_a_file_has_the_lowest_version_that_knows_its_network(name, version):
    assert container.encode(record_of(inr.Field.from_torch(trained(name))))[4] == version


def test_a_bare_layer_is_read_without_torch(tmp_path):
    inr.fit(inr.Poisson(1), model={"grid": 4}, output=tmp_path / "a.inrz")
    code = "import inr, sys\ninr.load('a.inrz').to_array()\nassert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@functools.cache
def sections(name):
    frame = container.split(container.encode(record_of(inr.Field.from_torch(trained(name)))))[0]
    return frame, NetworkQuantiser(to_network(trained(name)), Frame.unit(2, 2)).section(1e-3)[1]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(list(ARCHITECTURES)), st.integers(0, 40), st.integers(0, 255), st.booleans())
def test_a_damaged_network_is_refused_or_usable(name, place, byte, cut):
    frame, payload = sections(name)
    damaged = payload[:place] + bytes([byte]) + (b"" if cut else payload[place + 1 :])
    try:
        field = container.decode(container.assemble([frame, (Tag.NETWORK, damaged)]))
    except InrError:
        return
    with np.errstate(all="ignore"):
        assert field(POINTS).shape == (40, 2)
