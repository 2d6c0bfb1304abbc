"""The path that a GPU's tensors take through a field, run on the CPU and on the meta device."""

import copy
import gc
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import inr
from inr.bridge import tensor_queries
from inr.bridge.modules import Framed
from inr.errors import InrError
from inr.kernels import autograd
from inr.models.frame import Frame
from inr.nn import SeparableSpline, SplineLevel, SplineNetwork
from inr.splines.lattice import Lattice

GOLDEN = Path(__file__).parents[1] / "golden"
KINDS = ["photo", "line", "time", "samples", "global", "scattered", "shape", "siren"]


@pytest.fixture(autouse=True)
def as_on_a_device(monkeypatch):
    monkeypatch.setattr(tensor_queries, "_on_host", tensor_queries._on_device)


def golden(kind):
    return inr.load(GOLDEN / f"v1-{kind}.inrz")


def about(field, count=300, margin=0.3):
    """Points in the box and round it, and its two corners."""
    low, high = field.bounds
    points = low + (high - low) * np.random.default_rng(0).uniform(-margin, 1 + margin, (count, field.dims))
    return np.concatenate([points, field.bounds])


def assert_as_on_the_host(field, points, tolerance=1e-4):
    for query in (field, field.gradient, field.hessian):
        expected, found = query(points), query(torch.from_numpy(points))
        assert found.dtype == torch.from_numpy(points).dtype
        size = np.nanmax(np.abs(expected)) if query is not field else np.nanmax(expected) - np.nanmin(expected)
        np.testing.assert_allclose(found, expected, rtol=1e-7, atol=tolerance * size)


@pytest.mark.parametrize("kind", KINDS)
def test_queries_agree_with_the_host(kind):
    points = about(field := golden(kind))
    points[0, -1] = np.nan
    assert_as_on_the_host(field, points)


@pytest.mark.parametrize("is_compiled", [True, False])
@pytest.mark.parametrize("ranks", [[0, 0, 0, 0], [0, 0, 0, 2]])
def test_a_nan_is_answered_with_nan_where_there_are_no_terms(ranks, is_compiled, monkeypatch):
    monkeypatch.setattr(autograd, "is_compiled", lambda *_: is_compiled)
    field = inr.Field.from_torch(SplineLevel(Lattice.uniform([13, 13], 3, 8), ranks))
    for query in (field, field.gradient, field.hessian):
        found = query(torch.tensor([[0.1, torch.nan], [0.1, 0.1]]))
        assert found[0].isnan().all() and not found[1].any()


def test_the_reference_in_small_pieces_agrees_too(monkeypatch):
    monkeypatch.setattr(autograd, "is_compiled", lambda *_: False)
    monkeypatch.setattr(tensor_queries, "_NUMBERS_AT_ONCE", 1 << 15)
    assert_as_on_the_host(field := golden("shape"), about(field))


def test_a_device_without_float64_agrees_too(monkeypatch):
    monkeypatch.setattr(tensor_queries, "widest_float", lambda _: torch.float32)
    assert_as_on_the_host(field := golden("shape"), about(field)[:-2].astype(np.float32), 1e-3)


def test_a_long_axis_far_from_the_origin_keeps_its_precision():
    torch.manual_seed(0)
    frame = Frame(np.array([[1e9], [1e9 + 1e6]]), np.array([1e6]), np.ones(1))
    field = inr.Field.from_torch(SplineLevel(Lattice.uniform([200_000]), [1]), SimpleNamespace(frame=frame))
    assert_as_on_the_host(field, about(field), 1e-5)


def test_nothing_varies_along_an_axis_of_no_length():
    frame = Frame(np.array([[0.0, 5], [2, 5]]), np.zeros(1), np.ones(1))
    field = inr.Field.from_torch(SeparableSpline(2, 2, 4), SimpleNamespace(frame=frame))
    assert_as_on_the_host(field, np.array([[1, 5.5], [0.5, 5], [0.2, 4]]))


@pytest.mark.parametrize("kind", ["photo", "global", "shape"])
def test_autograd_gives_the_fields_derivatives(kind):
    points = about(field := golden(kind), 20)
    x = torch.tensor(points, requires_grad=True)
    (gradient,) = torch.autograd.grad(field(x)[:, 0].sum(), x, create_graph=True)
    (row,) = torch.autograd.grad(gradient[:, 1].sum(), x)
    for found, expected in ((gradient.detach(), field.gradient(points)[:, 0]), (row, field.hessian(points)[:, 0, 1])):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("kind", ["global", "shape"])
def test_the_callers_modes_change_nothing(kind):
    field, fresh = golden(kind), golden(kind)
    points = torch.from_numpy(about(field, 20)).float()
    expected = field.gradient(points)
    with torch.inference_mode(), torch.autocast("cpu"), torch.device("meta"):
        assert torch.equal(fresh.gradient(points.clone()), expected)
    assert torch.equal(fresh.gradient(points), expected)


@pytest.mark.parametrize("kind", ["photo", "global", "shape"])
def test_any_batch_shape_and_type(kind):
    field = golden(kind)
    dims, channels = field.dims, field.channels
    assert field.hessian(torch.zeros(2, 5, dims)).shape == (2, 5, channels, dims, dims)
    assert field.gradient(torch.zeros(0, dims)).shape == (0, channels, dims)
    np.testing.assert_allclose(field(torch.ones(dims, dtype=torch.int64)), field([1] * dims), rtol=1e-4)
    assert field(torch.ones(1, dims).half()).dtype == torch.half
    with pytest.raises(InrError, match=rf"shape \(N, {dims}\)"):
        field(torch.zeros(4, dims + 1))


class HostTraffic(TorchDispatchMode):
    """Notes each operation that sees an array of the host's."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        if any(
            isinstance(each, torch.Tensor) and each.is_cpu and each.ndim for each in tree_leaves((arguments, result))
        ):
            self.operations.append(operation)
        return result


@pytest.mark.parametrize("kind", ["photo", "global", "shape", "siren"])
def test_nothing_passes_between_host_and_device_after_the_first_query(kind, monkeypatch):
    """A meta tensor holds no numbers, so any wait for one would raise."""
    monkeypatch.setattr(autograd, "suits_triton", lambda _: True)
    field = golden(kind)
    points, module = torch.empty(50, field.dims, device="meta", requires_grad=True), field.to_torch().to("meta")
    for traffic in (first := HostTraffic(), second := HostTraffic()):
        with traffic:
            sum(query(points).sum() for query in (field, field.gradient, field.hessian, module)).backward()
    assert first.operations and not second.operations


def test_the_copy_goes_with_its_field_and_not_into_its_pickle():
    field = inr.Field.from_torch(SeparableSpline(2, 3, 8))
    size = len(pickle.dumps(field))
    field(torch.zeros(1, 2))
    assert len(pickle.dumps(field)) < size + 1000
    gc.collect()
    held = len(tensor_queries._RESIDENT)
    del field
    gc.collect()
    assert len(tensor_queries._RESIDENT) == held - 1


@pytest.mark.parametrize("cast", ["float", "half", "double"])
def test_a_modules_frame_keeps_float64_and_stays_out_of_its_state(cast):
    frame = Frame(np.array([[1e9 + 0.1], [1e9 + 1.1]]), np.array([1e7 + 0.3]), np.ones(1))
    module = getattr(Framed(SplineNetwork([SeparableSpline(1, 2, 4)]), frame), cast)()
    units = torch.rand(9, 1, dtype=torch.float64)
    expected = module.network(units).double() + frame.offset[0]
    torch.testing.assert_close(copy.deepcopy(module)(units + frame.bounds[0, 0]), expected, rtol=0, atol=1e-2)
    assert all(name.startswith("network.") for name in module.state_dict())


def test_a_fields_module_compiles_whole():
    module, points = (field := golden("photo")).to_torch(), torch.from_numpy(about(field, 9)).float()
    torch.testing.assert_close(torch.compile(module, fullgraph=True, backend="aot_eager")(points), module(points))
