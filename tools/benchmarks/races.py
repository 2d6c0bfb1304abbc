"""Networks train for a fixed time; then ours is timed to the quality that each reached."""

from __future__ import annotations

import contextlib
import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

import inr
from benchmarks.results import Table
from benchmarks.setting import Setting
from benchmarks.shape_peers import HASH_LOSS, LABELS, TABLES, distance_of, peer, train, without_denormals
from inr.codec.building import build, sized
from inr.datamodules import SdfDataModule
from inr.formats.signals import read_signal
from inr.geometry.solid import Solid
from inr.measures.shapes import ShapeTest
from inr.methods.base import Job
from inr.nn import HashGrid, Siren
from inr.nn.builtin import Request
from inr.nn.level import tensor_grid
from inr.recipes.library import choose_method, resolve
from inr.recipes.runner import prepare
from inr.runtime.surroundings import quiet_lightning
from inr.signals.metrics import decibels
from inr.training import SdfModule
from inr.training.modules import SdfLoss
from inr.training.optimisers import adam

SECONDS = 120
PHOTO_PARAMS = 128_000
LADDER = [{"train.steps": steps, "train.batch": 8192} for steps in (20, 150, 200, 300, 400, 600, 1500, 4000)]
"""Ever longer fits of a shape."""


@without_denormals()
def train_for(limit: float, network: Any, rate: Callable[[float], float], loss: Callable[[float], Tensor]) -> int:
    """Adam, with nothing but its steps timed; returns how many. `rate` and `loss` take the share of the time used."""
    optimiser = adam(network, network.lr)
    started, steps = time.perf_counter(), 0
    while (done := (time.perf_counter() - started) / limit) < 1:
        optimiser.param_groups[0]["lr"] = network.lr * rate(done)
        optimiser.zero_grad()
        loss(done).backward()
        optimiser.step()
        steps += 1
    return steps


def share(ours: float, theirs: float) -> str:
    return f"1/{float(f'{theirs / ours:.2g}'):,g}"


def photo(setting: Setting) -> Iterator[Table]:
    path, limit, rows = setting.data / "kodak" / "kodim19.png", setting.pick(SECONDS, 1), []
    torch.manual_seed(0)
    for name, network, batch in (
        ("SIREN", build(sized("siren", Request([512, 768]), 3, PHOTO_PARAMS)), 4096),
        ("hash grid in PyTorch", build(sized("hashgrid", Request([512, 768]), 3, PHOTO_PARAMS)), 16_384),
    ):
        psnr = _psnr_after(limit, network, batch, path)
        _, *reports = (inr.fit(path, psnr=psnr, progress=False).report for _ in range(6))
        ours = statistics.median(report["seconds"] for report in reports)
        rows.append([name, f"{psnr:.2f}", ours, share(ours, limit)])
    yield Table("photo-race", ["network", "its PSNR, dB", "our time to that, s", "share of the network's"], rows)


def _psnr_after(limit: float, network: nn.Module, batch: int, path: Path) -> float:
    grid = read_signal(path)
    pixels = torch.tensor(grid.samples).flatten(0, 1)
    points, values = tensor_grid([torch.linspace(0, 1, n) for n in grid.info.shape]).flatten(0, 1), pixels / 127.5 - 1

    def loss(_: float) -> Tensor:
        rows = torch.randint(len(points), (batch,))
        return nn.functional.mse_loss(network(points[rows]), values[rows])

    train_for(limit, network, lambda done: (1 + math.cos(math.pi * done)) / 2, loss)
    with torch.no_grad():
        decoded = torch.cat([(network(part) + 1) * 127.5 for part in points.split(batch)]).round().clamp(0, 255)
    return decibels(float(((decoded - pixels) / 255).square().mean()))


def shape(setting: Setting) -> Iterator[Table]:
    mesh, limit, rows = setting.data / "meshes" / "armadillo.obj", setting.pick(SECONDS, 1), []
    data = SdfDataModule(mesh, labels=setting.pick(LABELS["siren"], 20_000))
    test, ladder = ShapeTest(data.solid), setting.pick(LADDER, [{"train.steps": 20}])
    _ = data.tensors  # Labels the points before any clock starts.

    @functools.cache
    def ours(params: int, rung: int) -> tuple[float, float, float]:
        return _timed_fit(mesh, {"params": params, **ladder[rung]}, test)

    ours(20_000, 0)  # Loads the kernels.
    torch.manual_seed(0)
    sines: Any = peer("siren")
    sines.lr = 1.5e-4  # At its usual rate, a run of this length diverges.
    for name, network, batch in (
        ("SIREN", sines, 2048),
        ("hash grid in PyTorch", HashGrid(3, 1, *TABLES["hash-137k"]), 16_384),
        ("hash grid, compiled encoding", peer("hash-137k"), 16_384),
    ):
        data.batch_size = batch
        steps = _train_distances(limit, network, data)
        theirs, params = test.iou_near(distance_of(network, data)), sum(p.numel() for p in network.parameters())
        fits = (ours(params, rung) for rung in range(len(ladder)))
        iou, fitting, labelling = next((fit for fit in fits if fit[0] >= theirs), None) or ours(params, len(ladder) - 1)
        verdict = share(fitting, limit) if iou >= theirs else "not reached"
        rows.append([name, params, steps, f"{theirs:.4f}", f"{iou:.4f}", fitting, verdict, labelling])
    columns = ["network", "parameters", "its steps", "its IoU", "our IoU", "our time, s", "share of the network's"]
    yield Table("shape-race", [*columns, "our labelling, s"], rows)


def _train_distances(limit: float, network: nn.Module, data: SdfDataModule) -> int:
    sdf_loss, generator = SdfLoss(**HASH_LOSS), torch.Generator().manual_seed(0)

    def loss(done: float) -> Tensor:
        batch = data.draw(generator) | {"progress": done}
        return _squared_loss(network, batch, done) if isinstance(network, Siren) else sdf_loss(network, batch)

    schedule = SdfModule(network).schedule
    return train_for(limit, network, lambda done: schedule(done, 1), loss)


def _squared_loss(network: nn.Module, batch: dict[str, Tensor], done: float) -> Tensor:
    """SIREN collapses to zero under a loss that follows the mean error. Here squared errors count for ever more near
    the surface, but for less right on it."""
    depths, reach, blur = batch["values"].abs(), 0.003 * 30 ** max(1 - done / 0.1, 0), 50 ** (1 - done / 2)
    weights = ((1 + depths / reach) ** -2 + 0.03) * (depths + 2e-4) / (depths + 2e-4 * blur)
    return ((network(batch["points"]) - batch["values"]).square() * weights).mean()


def _timed_fit(mesh: Path, keys: dict[str, Any], test: ShapeTest) -> tuple[float, float, float]:
    """The IoU of the exported field; the seconds to plan and train it, less those of labelling; and those."""
    recipe = resolve("sdf", keys)
    job = Job(read_signal(mesh), "shape", recipe.target)
    with quiet_lightning(), _labelling_times() as times:
        started = time.perf_counter()
        fit = prepare(choose_method(recipe, job)[1], job)
        train(fit.module, fit.datamodule, fit.callbacks)
        elapsed = time.perf_counter() - started
    return test.iou_near(fit.export().distance_queries()[0]), elapsed - sum(times), sum(times)


@contextlib.contextmanager
def _labelling_times() -> Iterator[list[float]]:
    """Collects the seconds that go on drawing labels, or on anything else that is asked of the true solid."""
    times: list[float] = []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **keys: Any) -> Any:
            started, before = time.perf_counter(), len(times)
            result = function(*args, **keys)
            times[before:] = [time.perf_counter() - started]  # In place of the calls within this one.
            return result

        return call

    asked = [
        (Solid, name)
        for name in (
            "__init__",
            "signed_distance",
            "contains",
            "closest",
            "locate",
            "sample_surface",
            "sample_features",
        )
    ]
    with contextlib.ExitStack() as stack:
        for owner, name in [*asked, (SdfDataModule.tensors, "func")]:
            stack.enter_context(mock.patch.object(owner, name, timed(getattr(owner, name))))
        yield times
