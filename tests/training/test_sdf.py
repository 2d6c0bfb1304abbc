"""The parts of a shape's fit, in a Trainer of one's own."""

import numpy as np
import pytest
import pytorch_lightning as pl
import solids
import torch

from inr.datamodules import SdfDataModule
from inr.formats.signals import read_signal
from inr.methods.base import Job
from inr.models.frame import Frame
from inr.nn import HashGrid, SeparableSpline, Siren, SplineEncoding
from inr.recipes.library import choose_method, resolve
from inr.recipes.runner import encode, prepare
from inr.training import SdfModule, SolverModule
from inr.training.callbacks import trainable_levels
from inr.training.loggers import steps_done

POINTS = np.random.default_rng(0).random((2000, 3))


def train(module, data, callbacks=(), resumed=None):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = pl.Trainer(accelerator="cpu", max_epochs=1, callbacks=list(callbacks), **quiet)
    trainer.fit(module, data, ckpt_path=resumed, weights_only=True)


def at(spline, points):
    return spline.derivatives(Frame.unit(3, 1), points, 0)[:, 0, 0]


@pytest.fixture(scope="module")
def ball():
    return SdfDataModule(solids.sphere(1, 3), batch_size=2048, steps=250, labels=200_000)


def test_labels_are_distances_in_sides_of_the_box(ball):
    points, values = (ball.tensors[name].numpy() for name in ("points", "values"))
    np.testing.assert_allclose(values[:, 0], solids.sphere_distance(points, 0.45, 0.5), atol=0.003)
    assert np.isin(points, (0, 1)).any(axis=1).mean() > 0.03


@pytest.mark.parametrize(
    "make",
    [
        lambda: SeparableSpline(3, 8, 16),
        lambda: Siren(3, 1, 64, 2),
        lambda: HashGrid(3, 1, 4096, 64),
        lambda: SplineEncoding(3, 32, params=9000, hidden=(8,)),
    ],
)
def test_any_module_can_be_trained(ball, make):
    torch.manual_seed(0)
    train(SdfModule(model := make()), ball)
    assert all(level.stores_amplitudes for level in trainable_levels(model))
    fitted = model(torch.tensor(POINTS).float())[:, 0].detach().numpy()
    assert np.mean((fitted < 0) == (solids.sphere_distance(POINTS, 0.45, 0.5) < 0)) > 0.93


class Save(pl.Callback):
    def __init__(self, folder, steps):
        self.folder, self.steps = folder, steps

    def on_train_batch_end(self, trainer, *_):
        if steps_done(trainer) in self.steps:
            trainer.save_checkpoint(self.folder / f"{steps_done(trainer)}.ckpt", weights_only=False)


def plan(recipe, **keys):
    torch.manual_seed(0)
    keys |= {} if "max_error" in keys else {"train.steps": 100, "train.batch": 1024}
    recipe = resolve(recipe, keys)
    job = Job(read_signal(solids.sphere(1, 2)), "shape", recipe.target)
    return prepare(choose_method(recipe, job)[1], job)


def parts(fit):
    return fit.module or SolverModule(fit.solver), fit.datamodule or range(fit.steps or 99)


@pytest.mark.parametrize(
    ("recipe", "keys", "steps"),
    [
        ("sdf", {"params": 8000}, [35]),
        ("sdf", {"max_error": 0.02, "tolerance.checks": 5000}, [1, 2]),
        ("sdf-compact", {"bytes": 1500, "shape.labels": 20_000}, [35]),
    ],
)
def test_a_resumed_fit_gives_the_same_bytes(tmp_path, recipe, keys, steps):
    whole = plan(recipe, **keys)
    train(*parts(whole), [*whole.callbacks, Save(tmp_path, steps)])
    for step in steps:
        resumed = plan(recipe, **keys)
        train(*parts(resumed), resumed.callbacks, tmp_path / f"{step}.ckpt")
        assert encode(resumed.export(), None) == encode(whole.export(), None)
