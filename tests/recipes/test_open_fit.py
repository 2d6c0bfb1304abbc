"""`inr.fit` with a caller's own model, loss, callbacks and datamodule."""

import csv
import signal
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
import trimesh
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import inr
from inr.nn import SeparableSpline, Siren
from inr.training import predict

pytestmark = pytest.mark.usefixtures("folder")

WAVES = np.sin(np.arange(24)[:, None] / 5 + np.arange(32) / 7).astype(np.float32)
QUICK = {"steps": 150, "batch": 512}


def layer(dims=2):
    torch.manual_seed(0)
    return SeparableSpline(dims, 8, 4)


def absolute_error(model, batch):
    return (predict(model, batch) - batch["values"]).abs().mean()


class Count(pl.Callback):
    def __init__(self, stop=None):
        self.steps, self.stop = 0, stop

    def on_train_batch_end(self, *_):
        self.steps += 1
        if self.steps == self.stop:
            signal.raise_signal(signal.SIGINT)


class Slopes(pl.LightningDataModule):
    """Two batches of points with the gradient of sin(3x) y there, and never its values."""

    def train_dataloader(self):
        x, y = torch.rand(2, 512, generator=torch.Generator().manual_seed(0))
        slopes = torch.stack([3 * torch.cos(3 * x) * y, torch.sin(3 * x)], 1)
        return DataLoader(TensorDataset(torch.stack([x, y], 1), slopes), batch_size=256)


def slope_error(model, batch):
    return (model.value_and_gradient(batch[0])[1][:, 0] - batch[1]).square().mean()


def test_the_model_is_trained_in_place_and_the_target_is_met():
    model, count = layer(), Count()
    field = inr.fit(WAVES, model=model, callbacks=[count], psnr=25, output="a.inrz", train=QUICK | {"lr": 0.1})
    assert count.steps == 150
    assert inr.evaluate(inr.load("a.inrz"), WAVES)["psnr"] == pytest.approx(field.report["psnr"])
    assert field.report["psnr"] >= 25
    assert inr.evaluate(inr.Field.from_torch(model, like=field), WAVES)["psnr"] >= 25


def test_the_loss_decides_the_result():
    def shifted(model, batch):
        return (predict(model, batch) - batch["values"] - 0.1).square().mean()

    field = inr.fit(WAVES, loss=shifted, train=QUICK, tracking={"csv": "a.csv"})
    assert np.median(field.to_array() - WAVES) == pytest.approx(0.1 * np.ptp(WAVES), rel=0.15)
    assert float(list(csv.DictReader(Path("a.csv").read_text().splitlines()))[-1]["loss"]) < 1e-3


def test_a_fit_of_ones_own_resumes_to_the_same_bytes():
    def fit(name, stop=None, loss=absolute_error):
        keys = {"train": {"steps": 20, "batch": 256}, "output": name, "resume": True}
        inr.fit(WAVES, model=layer(), loss=loss, callbacks=[count := Count(stop)], **keys)
        return count.steps

    fit("whole.inrz")
    with pytest.raises(KeyboardInterrupt):
        fit("a.inrz", stop=7)
    with pytest.raises(inr.InrError, match="other options"):
        fit("a.inrz", loss=slope_error)
    assert fit("a.inrz") == 13
    assert Path("a.inrz").read_bytes() == Path("whole.inrz").read_bytes()


def test_a_datamodule_of_ones_own_is_cycled_and_judged_by_its_loss():
    count = Count()
    field = inr.fit(Slopes(), model=layer(), loss=slope_error, callbacks=[count], train={"steps": 301, "lr": 0.1})
    assert count.steps == 301
    assert field.report["loss"] < 2e-3
    assert field.report["bytes"] < 4 * field.parameters
    assert np.diff(field([[0.5, 0.1], [0.5, 0.9]])[:, 0]) == pytest.approx(0.8 * np.sin(1.5), abs=0.03)


def test_a_module_that_only_its_code_can_build_is_saved_as_weights():
    def make():
        return nn.Sequential(nn.Linear(2, 8), nn.LayerNorm(8), nn.Linear(8, 1))

    with pytest.raises(inr.InrError, match="safetensors"):
        inr.fit(WAVES, model=make(), output="a.inrz")
    field = inr.fit(WAVES, model=make(), output="a.safetensors", train={"steps": 5})
    assert np.array_equal(inr.nn.load_weights("a.safetensors", make()).to_array(), field.to_array())


@pytest.mark.parametrize(
    ("keys", "metric"),
    [
        ({"source": trimesh.creation.icosphere(1), "shape": {"labels": 5000}}, "iou_near"),
        ({"points": np.random.default_rng(0).random((50, 3)), "values": np.arange(50.0)}, "psnr"),
        ({"recipe": "poisson", "pde": {"dims": 3}}, "weak_residual"),
    ],
)
def test_other_signals_take_a_model_too(keys, metric):
    model = Siren(3, 1, 8, 1)
    before = next(model.parameters()).clone()
    assert metric in inr.fit(model=model, train={"steps": 2}, **keys).report
    assert not torch.equal(next(model.parameters()), before)


def test_callbacks_see_the_solvers_sweeps_and_change_no_byte():
    inr.fit(WAVES, psnr=50, output="plain.inrz")
    inr.fit(WAVES, psnr=50, output="watched.inrz", callbacks=[count := Count()])
    assert count.steps >= 7
    assert Path("plain.inrz").read_bytes() == Path("watched.inrz").read_bytes()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"model": layer(), "recipe": "image"}, "image-global"),
        ({"model": layer(), "params": 10}, "params is 10"),
        ({"model": layer(), "model.rank": 3}, "module of your own"),
        ({"model": SeparableSpline(2, 4, 8, out_features=3)}, "3 outputs"),
        ({"model": layer(3)}, "2"),
        ({"model": "siren"}, "torch.nn.Module"),
        ({"loss": "l1"}, "function"),
        ({"source": Slopes()}, "model="),
        ({"source": Slopes(), "model": layer(), "psnr": 30}, "true samples"),
    ],
)
def test_what_cannot_work_is_refused(keys, cause):
    with pytest.raises(inr.InrError, match=cause):
        inr.fit(**{"source": WAVES} | keys)
