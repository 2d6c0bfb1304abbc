"""ONNX files, run by onnxruntime."""

import dataclasses

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from fields import FILES, GOLDEN, assert_agrees, golden, points_for, random_fields, sparse_shape

import inr
from inr.cli import main
from inr.export.onnx import to_onnx
from inr.field.field import Field
from inr.models.record import Record, record_of
from inr.models.spline import Spline
from inr.nn import PatchSpline, SplineNetwork
from inr.splines.network import ACTIVATIONS, Activation


def run(model, points):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return session.run(None, {session.get_inputs()[0].name: points})[0]


def check(field, share=3e-5, dtype=np.float32):
    model, points = to_onnx(record_of(field)), points_for(field).astype(dtype)
    onnx.checker.check_model(model, full_check=True)
    assert_agrees(run(model, points), field(points), share)
    return model


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_golden_file_is_exported_or_refused_by_name(path):
    field = inr.load(path)
    try:
        isinstance(record_of(field).model, Spline) or record_of(field).as_spline()
    except inr.InrError:
        with pytest.raises(inr.InrError, match=record_of(field).model.describe()["model"]):
            to_onnx(record_of(field))
    else:
        check(field)


@pytest.mark.parametrize("dims", [1, 3])
def test_hashed_levels(dims):
    torch.manual_seed(0)
    encoding = inr.nn.SplineEncoding(dims, 40, rank=2, params=2000, hidden=(5,))
    encoding.hashed.table.data.normal_(std=0.01)
    check(inr.Field.from_torch(encoding))


@pytest.mark.parametrize("name", ["line", "degrees", "many axes"])
def test_any_levels_with_an_mlp(name):
    check(random_fields()[name])


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_a_head_with_any_activation(name):
    field, rng = random_fields()["line"], np.random.default_rng(0)
    layers = [(rng.normal(size=(2, 2)).astype(np.float32), np.float32([0.3, -0.2]))]
    check(
        record_of(field).with_model(
            Spline(record_of(field).model.levels, record_of(field).model.bias, layers, [Activation(name, 0.7)] * 2)
        )
    )


def test_one_point_no_points_and_nan():
    field = golden("v1-shape")
    model, middle = to_onnx(record_of(field)), field.bounds.mean(axis=0, keepdims=True).astype(np.float32)
    assert run(model, middle) == pytest.approx(field(middle), abs=1e-5)
    assert run(model, middle[:0]).shape == (0, 1)
    assert np.isnan(run(model, middle * np.float32([1, np.nan, 1]))).all()


def test_a_field_far_from_the_origin_takes_and_gives_float64():
    field = random_fields()["line"]
    frame = dataclasses.replace(field.frame, bounds=field.bounds + 1e7, offset=field.frame.offset + 1e9)
    far = Field(Record(record_of(field).model, frame))
    points = points_for(far)
    assert np.allclose(run(to_onnx(record_of(far)), points) - 1e9, far(points) - 1e9, atol=1e-3)


def test_the_command_and_its_refusals(tmp_path, capsys):
    photo, output = str(GOLDEN / "v1-photo.inrz"), tmp_path / "photo.onnx"
    assert main(["decode", photo, "-o", str(output), "--scale", "2"]) == 1
    assert main(["decode", photo, "-o", str(tmp_path / "photo.glsl")]) == 1
    assert "only a shape" in capsys.readouterr().err and not list(tmp_path.iterdir())
    assert main(["decode", photo, "-o", str(output)]) == 0
    assert run(onnx.load(output), np.float32([[5, 7]]))[0] == pytest.approx(inr.load(photo).to_array()[5, 7], abs=0.51)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_torch_exports_a_model_that_holds_our_layers():
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.coarse, self.fine = SplineNetwork.separable(2, 4, 5, 3, 2, [6]), PatchSpline(1, [0, 3], 9, 6)

        def forward(self, points):
            return self.coarse(points).tanh() + self.fine(points[:, :1])

    model, points = Model().eval(), torch.rand(100, 2)
    program = torch.onnx.export(model, (points[:5],), dynamic_shapes=[{0: "N"}], verbose=False)
    assert np.allclose(run(program.model_proto, points.numpy()), model(points).detach(), atol=1e-5)


def test_empty_patches_take_little_room():
    field, points = sparse_shape()
    model = to_onnx(record_of(field))
    assert model.ByteSize() < 200_000
    assert np.count_nonzero(field(points)) > len(points) / 2
    assert_agrees(run(model, points.astype(np.float32)), field(points), 1e-4)


@pytest.mark.parametrize("decades", [25, 90])
def test_values_that_span_many_decades_do_not_overflow(decades):
    y, x = np.mgrid[:30, :40]
    field = inr.fit(10 ** (decades * np.tanh(2 * np.sin(x / 6) * np.cos(y / 7))), relative_error=0.01)
    points = np.stack([y.ravel(), x.ravel()], axis=1).astype("f4")
    (values,) = onnxruntime.InferenceSession(to_onnx(field).SerializeToString()).run(None, {"points": points})
    np.testing.assert_allclose(values, field(points), rtol=1e-3)
