"""The layer in a user's training loop: against the recipe, and with and without the callbacks."""

from __future__ import annotations

import functools
import logging
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from PIL import Image
from torch import Tensor, nn

import inr
from benchmarks.inputs import loaded
from benchmarks.results import Table
from benchmarks.setting import Setting
from inr.codec import container
from inr.datamodules import GridDataModule, SdfDataModule
from inr.export.quantising import for_target
from inr.measures.shapes import ShapeTest
from inr.models.record import record_of
from inr.nn import SeparableSpline, SplineNetwork
from inr.training import ClipFactors, FitModule, NormaliseFactors, SdfModule
from inr.training.modules import SdfLoss
from inr.training.optimisers import Schedule

RATES = 0.003, 0.01, 0.03
RANK, HIDDEN, BATCH = 32, (32, 32), 4096
COSINE = Schedule(warm_up=1e-9)


def small_photo(setting: Setting, number: int, side: int) -> np.ndarray:
    """The square at a Kodak photograph's top left, reduced."""
    paths = sorted((setting.data / "kodak").glob("*.png"))
    with Image.open(paths[(number - 1) % len(paths)]) as photo:
        square = photo.convert("RGB").crop((0, 0, min(photo.size), min(photo.size)))
    return np.array(square.resize((setting.pick(side, 16),) * 2, Image.Resampling.LANCZOS))


def small_volume(setting: Setting, name: str, side: int) -> np.ndarray:
    """A scan of 8 bits, averaged down to a cube."""
    samples = torch.tensor(loaded(setting.data / "volumes" / f"{name}.nii.gz").samples[..., 0]).float()
    return torch.nn.functional.adaptive_avg_pool3d(samples[None], setting.pick(side, 8))[0].round().byte().numpy()


def train(module: FitModule, data: Any, *callbacks: pl.Callback) -> nn.Module:
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar"), False)
    with warnings.catch_warnings(action="ignore"):
        trainer = pl.Trainer(accelerator="cpu", max_epochs=1, limit_val_batches=0, callbacks=[*callbacks], **quiet)
        trainer.fit(module, data)
    return module.model


def plain_adam(model: nn.Module, lr: float, loss: Any = None) -> FitModule:
    """As a user would write it: torch's defaults, and a cosine decay."""
    return FitModule(model, lr, loss, torch.optim.Adam, COSINE, least_squares=False)


def seeded(make: Callable[..., nn.Module], *arguments: Any, **options: Any) -> nn.Module:
    torch.manual_seed(0)
    return make(*arguments, **options)


def _grid_row(setting: Setting, name: str, samples: np.ndarray, kind: str) -> tuple[list[object], list[object]]:
    steps, grid, path = setting.pick(400, 2), len(samples) * 3 // 4, setting.scratch / "layer.inrz"
    data = GridDataModule(samples, BATCH, steps)
    new = functools.partial(
        seeded, SplineNetwork.separable, data.frame.dims, RANK, grid, 3, data.frame.channels, HIDDEN
    )

    def psnr(model: nn.Module) -> str:
        return f"{data.measure(inr.Field.from_torch(model, data))['psnr']:.1f}"

    keys = {"model": {"rank": RANK, "grid": grid, "hidden": HIDDEN}, "train": {"steps": steps, "batch": BATCH}}
    recipe = inr.fit(samples, f"{kind}-global", progress=False, **keys).report
    default, by_adam = train(FitModule(new()), data), [train(plain_adam(new(), lr), data) for lr in RATES]
    guarded = train(plain_adam(new(), RATES[1]), data, NormaliseFactors(), ClipFactors())
    quality = [name, f"{recipe['psnr']:.1f}", *map(psnr, [default, *by_adam, guarded])]

    target = round(recipe["psnr"] - 1)
    sizes = [name, target, inr.fit(samples, f"{kind}-global", psnr=target, progress=False, **keys).report["bytes"]]
    sizes.append(_exported(default, data, target))
    inr.Field.from_torch(default, data).save(path)
    return quality, [*sizes, path.stat().st_size]


def _exported(model: nn.Module, data: GridDataModule, psnr: float) -> int:
    """The bytes that `ExportField(psnr=)` writes."""
    stored, _ = for_target(
        record_of(inr.Field.from_torch(model, data)), psnr, None, lambda field: data.measure(field)["psnr"]
    )
    return len(container.encode(stored))


def _shape_row(setting: Setting, name: str) -> list[object]:
    data = SdfDataModule(
        setting.data / "meshes" / name, BATCH, setting.pick(800, 2), labels=setting.pick(400_000, 2000)
    )
    test, new = ShapeTest(data.solid), functools.partial(seeded, SeparableSpline, 3, RANK, 64)

    def iou(model: nn.Module) -> str:
        field = inr.Field.from_torch(model, data)
        return f"{test.rough_iou_near(lambda points: field(points)[:, 0]):.4f}"

    recipe = train(SdfModule(new()), data, NormaliseFactors(tolerance=1), ClipFactors())
    by_adam = [train(plain_adam(new(), lr, SdfLoss()), data) for lr in RATES]
    guarded = train(plain_adam(new(), RATES[1], SdfLoss()), data, NormaliseFactors(), ClipFactors())
    return [f"{name}, IoU", iou(recipe), None, *map(iou, [*by_adam, guarded])]


def against_recipes(setting: Setting) -> Iterator[Table]:
    grids = [(f"kodim{n:02}, 128²", small_photo(setting, n, 128), "image") for n in (1, 22)]
    grids += [(f"{name}, 64³", small_volume(setting, name, 64), "volume") for name in ("heptane", "CT_pitch")]
    quality, sizes = zip(*(_grid_row(setting, *each) for each in grids))
    columns = ["input", "recipe", "`FitModule(model)`", *(f"Adam at {lr}" for lr in RATES), "at 0.01, with callbacks"]
    yield Table("layer-from-scratch", columns, [*quality, _shape_row(setting, "armadillo.obj")])
    yield Table("layer-export", ["input", "PSNR, dB", "recipe, bytes", "`ExportField(psnr=)`", "with no target"], sizes)


def _wave(points: Tensor) -> Tensor:
    """Of rank two in any number of dimensions."""
    return torch.sin(3 * (points - 0.5).sum(-1, keepdim=True) / math.sqrt(points.shape[-1]))


def _wave_error(model: nn.Module, batch: Any, count: int = 1024) -> Tensor:
    points = torch.rand(count, model.dims)
    return (model(points) - _wave(points)).square().mean()


SGD = functools.partial(torch.optim.SGD, momentum=0.9)
ABLATIONS = {
    "3-D, Adam at 0.01": (3, torch.optim.Adam, 0.01, 1),
    "3-D, Adam at 1": (3, torch.optim.Adam, 1.0, 1),
    "3-D, SGD at 0.15": (3, SGD, 0.15, 1),
    "12-D, Adam at 0.01": (12, torch.optim.Adam, 0.01, 1),
    "12-D, SGD at 1": (12, SGD, 1.0, 1),
    "3-D, Adam at 0.01, two axes scaled by 1e4 and 1e-4": (3, torch.optim.Adam, 0.01, 1e4),
}
"""Dimensions, optimiser, rate, and the imbalance of the start."""


def ablate(steps: int, case: tuple[Any, ...], *callbacks: pl.Callback) -> str:
    dims, optimiser, lr, imbalance = case
    layer = seeded(SeparableSpline, dims, 16, 8)
    first, second, *others = map(layer.factor, range(dims))
    layer.coefficients = torch.cat([first * imbalance, second / imbalance, *others])
    train(
        FitModule(layer, lr, _wave_error, lambda model, lr: optimiser(model.parameters(), lr), COSINE),
        range(steps),
        *callbacks,
    )
    error = _wave_error(layer, None, 1 << 15).item()
    return f"{-10 * math.log10(error):.1f}" if error < 1 else "diverges"


def callbacks(setting: Setting) -> Iterator[Table]:
    choices = {
        "neither": list,
        "`NormaliseFactors()`": lambda: [NormaliseFactors()],
        "`ClipFactors()`": lambda: [ClipFactors()],
        "both": lambda: [NormaliseFactors(), ClipFactors()],
        "both, `max_norm=0.1`": lambda: [NormaliseFactors(), ClipFactors(0.1)],
        "both, `tolerance=1`": lambda: [NormaliseFactors(tolerance=1), ClipFactors()],
    }
    steps = setting.pick(300, 2)
    rows = [[name, *(ablate(steps, case, *make()) for make in choices.values())] for name, case in ABLATIONS.items()]
    yield Table("layer-callbacks", ["setting", *choices], rows)
