"""Lightning's averages of the weights, with refinement, checkpoints and export."""

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from levels import assert_close
from pytorch_lightning.callbacks import EMAWeightAveraging, StochasticWeightAveraging
from torch import nn
from torch.optim.swa_utils import AveragedModel

import inr
from inr.datamodules import ImageDataModule
from inr.nn import PatchSpline, SeparableSpline, SplineNetwork
from inr.training import ExportField, FitModule, NormaliseFactors, RefineKnots, soap_for_layer

pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")

PICTURE = np.sin(np.outer(np.arange(32), np.arange(32)) / 90).astype(np.float32)
POINTS = torch.rand(200, 2, generator=torch.Generator().manual_seed(0))
MODELS = {
    "linear": lambda: nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1)),
    "network": lambda: SplineNetwork.separable(2, 8, 8, hidden=(4,)),
    "patches": lambda: PatchSpline(2, 7, 13, 8),
}
AVERAGES = {"ema": lambda: EMAWeightAveraging(decay=0.7), "swa": lambda: StochasticWeightAveraging(0.003, 2)}


def fit(module, *callbacks):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar"), False)
    trainer = pl.Trainer(accelerator="cpu", max_epochs=4, limit_val_batches=1, callbacks=list(callbacks), **quiet)
    trainer.fit(module, data := ImageDataModule(PICTURE, 256, 5))
    return trainer, data


@pytest.mark.parametrize("average", AVERAGES)
@pytest.mark.parametrize("name", [*MODELS, "refined"])
def test_the_module_its_checkpoint_and_its_file_agree(tmp_path, name, average):
    torch.manual_seed(0)
    make, path = MODELS.get(name, MODELS["network"]), tmp_path / "a.safetensors"
    model, refining = make(), [RefineKnots((0.6,))] * (name == "refined")
    trainer, data = fit(FitModule(model), ExportField(path), AVERAGES[average](), NormaliseFactors(1, 1), *refining)
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    assert_close(FitModule.load_from_checkpoint(tmp_path / "a.ckpt", model=make())(POINTS), model(POINTS), 1e-4)
    assert_close(inr.nn.load_weights(path, make()).to_array(), inr.Field.from_torch(model, data).to_array())
    if name in ("network", "refined"):
        assert model.splines[0].stores_amplitudes and model.splines[0].rank == 8
        assert inr.evaluate(inr.load(path), PICTURE)["psnr"] > 30


def test_a_frozen_average_inside_the_module_follows_refinement_and_rescaling():
    class Averaging(FitModule):
        def on_train_batch_end(self, *_):
            self.average.update_parameters(self.model)

    module = Averaging(SeparableSpline(2, 3, 4), 0.0, least_squares=False)
    module.average, before = AveragedModel(module.model).requires_grad_(False), module(POINTS)

    class Unbalance(pl.Callback):
        def on_fit_start(self, *_):
            module.model.amplitudes.data[:7] *= 50
            module.model.amplitudes.data[7:] /= 50

    fit(module, Unbalance(), RefineKnots((0.5,)), NormaliseFactors())
    assert module.average.module.grid == (8, 8)
    assert_close(module.average(POINTS), before)


def test_soap_takes_the_same_steps_whatever_the_layer_stores():
    def trained(stored):
        torch.manual_seed(0)
        optimiser = soap_for_layer(layer := SeparableSpline(2, 4, 1, out_features=4).double().store(stored))
        for _ in range(5):
            optimiser.zero_grad()
            (layer(POINTS) - (POINTS @ torch.arange(8.0).view(2, 4)).sin()).square().mean().backward()
            optimiser.step()
        assert layer.stores_amplitudes == (stored == "amplitudes")
        return layer(POINTS)

    assert_close(trained("amplitudes"), trained("coefficients"), 0.02)


def test_fit_trains_a_callers_layer_from_the_values_that_it_has():
    layer = SeparableSpline(2, 8, 8)
    before = layer(POINTS)
    inr.fit(PICTURE, model=layer, train={"steps": 1, "lr": 1e-9}, progress=False)
    assert_close(layer(POINTS), before, 1e-4)
