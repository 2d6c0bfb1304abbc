import os

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

import inr
from inr.formats.reading import grid_from_array
from inr.models.record import record_of
from inr.viz.pictures import field_panels, grid_panels

pytestmark = pytest.mark.usefixtures("folder")

NOISE = np.random.default_rng(0)


def test_a_report_shows_the_original_the_reconstruction_and_the_error(picture, command):
    original = np.asarray(Image.open(picture(size=(200, 768))))
    decoded = inr.fit("a.png", output="a.inrz", psnr=20).to_array()
    status, figures, _ = command("eval a.inrz a.png --report report.png --json")
    assert (status, figures) == command("eval a.inrz a.png --json")[:2]
    sheet = np.asarray(Image.open("report.png"))
    first, second, third = (sheet[36:236, left : left + 768] for left in (12, 792, 1572))
    assert np.array_equal(first, original)
    assert np.array_equal(second, decoded)
    errors = np.abs(decoded.astype(int) - original).max(axis=-1)
    assert np.corrcoef(errors.ravel(), third.sum(axis=-1).ravel())[0, 1] > 0.95
    assert sheet[240:].min() < 50  # The figures' ink.


def test_a_report_never_replaces_the_input(picture, command):
    inr.fit(picture(), output="a.inrz", psnr=20)
    assert "overwrite the input" in command("eval a.inrz a.png --report a.png")[2]
    assert "is a picture" in command("eval a.inrz a.png --report a.txt")[2]
    assert sorted(os.listdir()) == ["a.inrz", "a.png"]


def test_a_shape_in_a_report(command):
    trimesh.creation.icosphere(2).export("ball.ply")
    inr.fit("ball.ply", output="ball.inrz", max_error=0.03)
    assert command("eval ball.inrz ball.ply --report report.png")[0] == 0
    sheet = np.asarray(Image.open("report.png"))
    for left in (12, 408, 804):
        covered = (sheet[36:420, left : left + 384] != 255).any(axis=-1).mean()
        assert covered == pytest.approx(np.pi / 4 / 1.1**2, abs=0.06)


@pytest.mark.parametrize(
    ("shape", "axes", "dtype", "planes"),
    [
        ((1, 1), "yx", "uint8", 1),
        ((1, 900), "yx", "uint8", 1),
        ((700,), "x", "float32", 1),
        ((9, 11, 4), "yxc", "uint8", 1),
        ((7, 9, 11), "cyx", "float32", 1),
        ((3, 9, 11, 3), "tyxc", "uint8", 1),
        ((5, 6, 7, 2), "xyzt", "float32", 3),
    ],
)
def test_any_grid_can_be_shown(shape, axes, dtype, planes):
    array = NOISE.uniform(0, 255, shape).astype(dtype)
    if dtype == "float32":
        array.flat[::17] = np.nan
    field = inr.fit(array, axes=axes, psnr=20)
    assert len(field_panels(record_of(field), 64)) == planes
    rows = grid_panels(record_of(field), 64, grid_from_array(array, axes))
    assert [len(row) for row in rows] == [3] * planes
    assert all(max(panel.pixels.shape[:2]) == 64 for row in rows for panel in row)


def test_one_wrong_sample_shows_in_a_shrunken_error():
    array = np.zeros((300, 500), np.uint8)
    field = inr.fit(array, psnr=20)
    array[299, 1] = 200
    ((*_, error),) = grid_panels(record_of(field), 50, grid_from_array(array))
    assert error.note == "0 to 200"
    assert error.pixels[-1, 0].sum() > 300 > 20 > error.pixels[0, -1].sum()


@pytest.mark.parametrize("dims", [1, 2, 5])
def test_a_field_shows_itself_and_takes_tensors(dims):
    points = NOISE.random((300, dims))
    field = inr.fit(
        points=points,
        values=np.sin(3 * points).prod(axis=1),
        model={"rank": 2, "grid": 4},
        train={"steps": 20, "optimiser": "adam"},
    )
    assert field_panels(record_of(field), 64)[0].pixels.std() > 5
    tensor = torch.tensor(0.1 + 0.8 * points[:12].reshape(3, 4, dims), requires_grad=True)
    array = tensor.detach().numpy()
    for query in (field, field.gradient, field.hessian):
        assert torch.equal(query(tensor).detach(), torch.from_numpy(query(array)))
    (slope,) = torch.autograd.grad(field(tensor).sum(), tensor, create_graph=True)
    assert np.allclose(slope.detach(), field.gradient(array)[..., 0, :])
    assert np.allclose(torch.autograd.grad(slope[..., 0].sum(), tensor)[0], field.hessian(array)[..., 0, 0, :])
    assert field(tensor.detach().float()).dtype == torch.float32
