"""`FitModule` with a datamodule, refinement, and export for a target."""

import functools
import subprocess
import sys

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from levels import assert_close
from skimage.data import astronaut
from torch import nn

import inr
from inr.codec import container
from inr.codec.tags import Tag
from inr.datamodules import ImageDataModule, ScatteredDataModule
from inr.errors import InrError
from inr.models.record import record_of
from inr.nn import HashGrid, SeparableSpline, SplineEncoding, SplineNetwork
from inr.training import ClipFactors, ExportField, FitModule, NormaliseFactors, RefineKnots, predict, soap_for_layer
from inr.training.knots import refine_knots

pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")

PHOTO = astronaut()[60:252:4, 140:332:4]
POINTS = np.random.default_rng(1).random((3000, 2))


def fit(module, *callbacks, steps=60, data=None, checkpoint=None, **options):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar"), False)
    trainer = pl.Trainer(accelerator="cpu", max_epochs=1, callbacks=list(callbacks), **quiet | options)
    trainer.fit(module, data or ImageDataModule(PHOTO, 1024, steps), ckpt_path=checkpoint)
    return trainer


def network(grid=24):
    torch.manual_seed(0)
    return SplineNetwork.separable(2, 12, grid, out_features=3, hidden=(8,))


def psnr(path):
    return inr.evaluate(inr.load(path), PHOTO)["psnr"]


def test_the_defaults_match_the_recipe_in_quality_and_in_bytes(tmp_path):
    keys = {"model": {"rank": 12, "grid": 24, "hidden": 8}, "train": {"steps": 60, "batch": 1024}}
    recipe = inr.fit(PHOTO, "image-global", psnr=22, **keys).report
    exports = ExportField(tmp_path / "a.inrz"), ExportField(tmp_path / "b.inrz", psnr=22)
    trainer = fit(FitModule(network()), NormaliseFactors(), ClipFactors(), *exports)
    assert psnr(tmp_path / "a.inrz") > inr.fit(PHOTO, "image-global", **keys).report["psnr"] - 0.3
    assert trainer.callback_metrics["val_psnr"] == pytest.approx(psnr(tmp_path / "a.inrz"), abs=0.5)
    assert 22 <= psnr(tmp_path / "b.inrz") < 22.1
    assert (tmp_path / "b.inrz").stat().st_size < 1.1 * recipe["bytes"]


def test_a_model_that_has_been_set_is_not_started_again():
    model = network()
    model.splines[0].coefficients = torch.ones(54, 12)
    fit(FitModule(model, 1e-9), steps=1)
    assert_close(model.splines[0].coefficients, torch.ones(54, 12))


def test_a_subclass_may_bring_its_own_optimiser():
    class Own(FitModule):
        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.lr)

    assert fit(module := Own(network()), steps=3).global_step == 3
    assert module.progress == 1


def test_held_out_samples_are_validated_and_never_trained_on():
    data = ScatteredDataModule(POINTS[:100], np.arange(100), steps=2, held_out=0.2)
    trained, held = (next(iter(each))["values"] for each in (data.train_dataloader(), data.val_dataloader()))
    assert (len(held), len(torch.cat([trained, held]).unique())) == (20, 100)
    module = FitModule(SeparableSpline(2, 2, 4), loss=lambda model, batch: model(batch["points"]).sum() * 0 + 3)
    assert fit(module, data=data).callback_metrics["val_loss"] == 3


def test_a_layer_with_bounds_is_refused_for_samples_of_the_unit_cube():
    with pytest.raises(InrError, match="unit cube"):
        fit(FitModule(SeparableSpline(2, 2, 4, out_features=3, bounds=(-1, 1))))


@pytest.mark.parametrize("stored", ["amplitudes", "coefficients"])
def test_refinement_keeps_the_length_of_adams_steps(stored):
    model, batches = network(), iter(ImageDataModule(PHOTO, 1024, 31).train_dataloader())
    layer = model.splines[0].store(stored)
    optimiser = torch.optim.Adam(model.parameters(), 0.003)

    def step():
        batch, before = next(batches), model(torch.tensor(POINTS))
        optimiser.zero_grad()
        (predict(model, batch) - batch["values"]).square().mean().backward()
        optimiser.step()
        return (model(torch.tensor(POINTS)) - before).norm()

    last = [step() for _ in range(30)][-1]
    refine_knots(layer, 2, [optimiser])
    assert 0.7 < step() / last < 1.4
    assert optimiser.state[layer.stored]["step"] == 31


@pytest.mark.parametrize("optimiser", [torch.optim.Adam, functools.partial(soap_for_layer, error=1)])
def test_a_refined_fit_gains_and_resumes(tmp_path, optimiser):
    def fitted(*callbacks, **options):
        module = FitModule(network(6), 0.03, optimiser=optimiser)
        return module.model, fit(module, *callbacks, **options).callback_metrics["val_psnr"]

    saving = pl.callbacks.ModelCheckpoint(tmp_path, "a", every_n_train_steps=40, save_on_train_epoch_end=False)
    whole, quality = fitted(RefineKnots((0.2, 0.8)), saving, enable_checkpointing=True)
    assert whole.splines[0].grid == (24, 24)
    assert quality > fitted()[1] + 0.5
    resumed, _ = fitted(RefineKnots((0.2, 0.8)), checkpoint=tmp_path / "a.ckpt")
    assert_close(resumed(torch.tensor(POINTS)), whole(torch.tensor(POINTS)))


def headed(*activations, bounds=(0, 1)):
    torch.manual_seed(0)
    head = nn.Sequential(nn.Linear(6, 5, bias=False), *activations, nn.Linear(5, 2), *activations[-1:])
    model = nn.Sequential(SplineEncoding(2, 12, 3, 2, 3, bounds, rank=4), head)
    for parameter in model.parameters():
        parameter.data *= 3
    return model


HEADS = [nn.ReLU(), nn.LeakyReLU(0.2), nn.SiLU(), nn.Sigmoid(), nn.Softplus(3), nn.ELU(2), nn.GELU(), nn.GELU("tanh")]


@pytest.mark.parametrize("suffix", [".inrz", ".safetensors"])
@pytest.mark.parametrize("activations", [*([each] for each in HEADS), [nn.Tanh(), nn.Tanh()], []], ids=str)
def test_a_head_keeps_its_values_and_derivatives_in_a_file(tmp_path, activations, suffix):
    model, x = headed(*activations, bounds=(-1, 1)), torch.tensor(2 * POINTS[:50] - 1)
    inr.Field.from_torch(model).save(tmp_path / f"a{suffix}")
    field, gradient = inr.load(tmp_path / f"a{suffix}"), torch.func.jacrev(model.double())
    assert_close(field(x.numpy()), model(x), 1e-3)
    assert_close(field.gradient(x.numpy()), torch.vmap(gradient)(x), 1e-3)
    assert_close(field.hessian(x.numpy()), torch.vmap(torch.func.jacrev(gradient))(x), 2e-3)
    assert_close(field.to_torch()(x), model(x), 1e-3)
    assert_close(field.to_array(resolution=4)[1, 2], model(torch.tensor([-0.25, 0.25])), 1e-3)


def test_a_head_is_read_and_shrunk_without_torch(tmp_path):
    inr.Field.from_torch(headed(nn.GELU())).save(tmp_path / "a.inrz")
    code = "import inr, sys; inr.load('a.inrz').save('b.inrz', psnr=30); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "b.inrz").read_bytes()[4] == 3


def test_a_damaged_head_is_refused_or_usable():
    frame, (_, payload) = container.split(container.encode(record_of(inr.Field.from_torch(headed(nn.Softplus())))))
    refused = 0
    for place in range(40):
        for byte in (0, 1, 127, 255):
            damaged = payload[:place] + bytes([byte]) + payload[place + 1 :]
            try:
                field = container.decode(container.assemble([frame, (Tag.NETWORK, damaged)]))
            except InrError:
                refused += 1
                continue
            with np.errstate(all="ignore"):
                assert field(POINTS[:3]).shape == (3, 2)
    assert refused > 40


@pytest.mark.parametrize("gain", [1e-6, 1e4])
@pytest.mark.parametrize("make", [lambda: headed(nn.Tanh(), nn.Identity()), lambda: HashGrid(2, 1, 50, 20, 2, 8)])
def test_saving_meets_a_target_against_the_model_itself_at_any_scale(tmp_path, make, gain):
    torch.manual_seed(0)
    model, path = make(), tmp_path / "a.inrz"
    for parameter in [each for each in model.modules() if isinstance(each, nn.Linear)][-1].parameters():
        parameter.data *= gain
    (field := inr.Field.from_torch(model)).save(path, psnr=35)
    errors, size = (inr.load(path)(POINTS) - field(POINTS)) / np.ptp(field(POINTS), axis=0), path.stat().st_size
    assert 34 < -10 * np.log10(np.square(errors).mean(0).max()) < 38
    field.save(path, bytes=size - 30)
    assert size - 60 < path.stat().st_size <= size - 30


def test_patches_are_fitted_anew_for_a_target(tmp_path):
    field = inr.fit(PHOTO, psnr=45)
    field.save(tmp_path / "a.inrz", psnr=30)
    assert 30 <= inr.evaluate(inr.load(tmp_path / "a.inrz"), field.to_array())["psnr"] < 30.5


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("a.inrz", {"psnr": 30, "bytes": 900}, "one target"),
        ("a.inrz", {"psnr": float("nan")}, "above zero"),
        ("a.inrz", {"bytes": 9}, "the least"),
        ("a.inrz", {"psnr": 300}, "the most"),
        ("a.safetensors", {"psnr": 30}, "not compressed"),
    ],
)
def test_a_target_that_cannot_be_met_writes_nothing(tmp_path, name, target, message):
    with pytest.raises(InrError, match=message):
        inr.Field.from_torch(network()).save(tmp_path / name, **target)
    assert not (tmp_path / name).exists()


def test_export_keeps_a_fit_that_misses_its_target(tmp_path):
    with pytest.raises(InrError, match="holds that"):
        fit(FitModule(network()), ExportField(tmp_path / "a.inrz", psnr=60), steps=2)
    assert psnr(tmp_path / "a.inrz") > 15
