import copy
import functools

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from levels import assert_close, random_level, scipy_factors

import inr
from inr.errors import InrError
from inr.nn import SeparableSpline
from inr.splines.lattice import Lattice
from inr.training.callbacks import ClipFactors, ExportField, NormaliseFactors, clip_factors, normalise_factors

pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning")

POINTS = torch.rand(500, 2, generator=torch.Generator().manual_seed(0))
TARGET = torch.sin(5 * POINTS[:, :1]) * torch.cos(3 * POINTS[:, 1:]) + POINTS[:, :1]
SGD = functools.partial(torch.optim.SGD, lr=0.1, momentum=0.9)
ADAM = functools.partial(torch.optim.Adam, lr=0.02)


class Regression(pl.LightningModule):
    """A user's own module, which knows nothing of the callbacks."""

    def __init__(self, model, optimiser):
        super().__init__()
        self.model, self.optimiser = model, optimiser

    def training_step(self, *_):
        return loss(self.model)

    def configure_optimizers(self):
        return self.optimiser(self.parameters())


def loss(model):
    return (model(POINTS) - TARGET).square().mean()


def fit(model, optimiser, callbacks, batches, **options):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar"), False)
    trainer = pl.Trainer(accelerator="cpu", max_epochs=1, callbacks=callbacks, **quiet | options)
    trainer.fit(Regression(model, optimiser), range(batches))
    return trainer


def unbalanced(level, gain):
    first, second, *others = map(level.factor, range(level.dims))
    level.set_coefficients(torch.cat([first * gain, second / gain, *others]))
    return level


@pytest.fixture(params=[None, 4], ids=["global", "patches"])
def level(request):
    return unbalanced(random_level(Lattice.uniform([11, 6], 3, request.param), 3), 7)


def test_normalisation_gives_unit_rms_by_quadrature():
    level = unbalanced(random_level(Lattice.uniform([11, 6]), 5, 2), 1e4)
    normalise_factors(level)
    for axis, spans in enumerate(level.lattice.spans):
        values = scipy_factors(level, axis)((np.arange(10_000) + 0.5) / 10_000 * spans)
        np.testing.assert_allclose(np.square(values).mean(0), 1, rtol=1e-5)


def test_normalisation_keeps_the_function_even_with_a_dead_factor(level):
    level.factor(1).data[:, 0] = 0
    before = level(POINTS)
    normalise_factors(level)
    assert_close(level(POINTS), before)
    assert_close(level.factor_rms()[:, 1:], torch.ones_like(level.factor_rms()[:, 1:]))


@pytest.mark.parametrize(
    "make",
    [
        SGD,
        functools.partial(ADAM, amsgrad=True),
        functools.partial(torch.optim.RMSprop, momentum=0.9, centered=True, eps=1e-30),
        torch.optim.Adagrad,
    ],
)
def test_an_optimisers_state_is_what_it_would_have_been_in_the_new_scale(level, make):
    twin = copy.deepcopy(level.double())
    normalise_factors(twin)
    optimisers = [make(model.parameters(), lr=0.0) for model in (level, twin)]
    for model, optimiser in zip((level, twin), optimisers):
        for _ in range(2):
            loss(model).backward()
            optimiser.step()
    normalise_factors(level, optimisers[:1])
    for ours, theirs in zip(level.parameters(), twin.parameters()):
        assert_close(ours.grad, theirs.grad, 1e-9)
        for name, value in optimisers[1].state[theirs].items():
            assert_close(optimisers[0].state[ours][name], value, 1e-9)


@pytest.mark.parametrize("optimiser", [SGD, ADAM])
def test_accumulated_gradients_give_the_same_fit(optimiser):
    torch.manual_seed(0)
    plain = SeparableSpline(2, 3, 5).double()
    accumulated = copy.deepcopy(plain)
    fit(plain, optimiser, [NormaliseFactors(2), ClipFactors(0.05)], 6)
    fit(accumulated, optimiser, [NormaliseFactors(2), ClipFactors(0.05)], 18, accumulate_grad_batches=3)
    assert_close(accumulated.coefficients, plain.coefficients, 1e-9)
    assert_close(plain.factor_rms(), torch.ones(2, 3), 1e-9)


def test_clipping_shortens_long_gradients_and_leaves_the_rest(level):
    loss(level).backward()
    before = [rows.clone() for rows in level.coefficients.grad.split(level.lattice.sides)]
    limit = torch.cat([rows.norm(dim=0) for rows in before]).mean().item()
    clipped = clip_factors(level, limit)
    assert clipped.any() and not clipped.all()
    for old, new in zip(before, level.coefficients.grad.split(level.lattice.sides)):
        assert_close(new, torch.renorm(old, 2, 1, limit))


@pytest.mark.parametrize("optimiser", [SGD, ADAM])
def test_a_badly_scaled_start_converges_only_with_the_callbacks(optimiser):
    losses = []
    for callbacks in ([], [NormaliseFactors(), ClipFactors()]):
        torch.manual_seed(0)
        layer = unbalanced(SeparableSpline(2, 6, 5), 1e4)
        fit(layer, optimiser, callbacks, 200)
        losses.append(loss(layer).item())
    assert losses[1] < 0.05 * TARGET.var()
    assert not losses[0] < 10 * losses[1]  # SGD ends at NaN.


def test_frozen_layers_are_left_alone():
    frozen = SeparableSpline(2, 3, 5).requires_grad_(False)
    before = frozen.coefficients.clone()
    fit(torch.nn.Sequential(frozen, torch.nn.Linear(1, 1)), ADAM, [NormaliseFactors(1), ClipFactors()], 2)
    assert torch.equal(frozen.coefficients, before)


def test_the_callbacks_log_for_each_axis(tmp_path):
    logger = pl.loggers.CSVLogger(tmp_path)
    callbacks = [NormaliseFactors(2, tolerance=1), ClipFactors(1e-9)]
    trainer = fit(SeparableSpline(2, 3, 5), ADAM, callbacks, 4, logger=logger, log_every_n_steps=2)
    assert trainer.logged_metrics["clipping_rate/level0_axis1"] == 1
    assert trainer.logged_metrics["factor_rms/level0_axis0"] == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(("name", "tolerance"), [("f.safetensors", 1e-5), ("f.inrz", 1e-2)])
def test_export_writes_the_trained_model(tmp_path, name, tolerance):
    torch.manual_seed(0)
    layer = SeparableSpline(2, 3, 5)
    fit(layer, ADAM, [ExportField(tmp_path / name)], 20)
    assert_close(inr.load(tmp_path / name)(POINTS.numpy()), layer(POINTS), tolerance)


@pytest.mark.parametrize(
    ("name", "model", "message"), [("f.txt", "model", "txt"), ("f.inrz", "network", "no 'network'")]
)
def test_export_refuses_before_training(tmp_path, name, model, message):
    layer = SeparableSpline(2, 3, 5)
    with pytest.raises(InrError, match=message):
        fit(layer, ADAM, [ExportField(tmp_path / name, model)], 5)
    assert layer.coefficients.grad is None


@pytest.mark.parametrize("make", [lambda: NormaliseFactors(0), lambda: ClipFactors(0)])
def test_senseless_settings_are_refused(make):
    with pytest.raises(InrError, match="is 0"):
        make()


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("max_norm", [0.05, 100.0])
def test_clipping_under_a_loss_scale_gives_the_step_of_full_precision(level, fused, max_norm):
    scaled = copy.deepcopy(level)
    optimiser = functools.partial(torch.optim.SGD, lr=0.1, fused=fused)
    precision = pl.plugins.MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    fit(scaled, optimiser, [ClipFactors(max_norm)], 1, plugins=[precision])
    fit(level, optimiser, [ClipFactors(max_norm)], 1)
    assert_close(scaled.coefficients, level.coefficients)
