"""`SplineEncoding` beside a tuned hash grid, with the same MLP, parameters, batches and steps."""

from __future__ import annotations

import dataclasses
import functools
import math
import statistics
import time
import timeit
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.results import Table
from benchmarks.setting import Setting
from benchmarks.timing import one_thread
from benchmarks.training import small_photo, small_volume
from inr.datamodules import SdfDataModule
from inr.measures.shapes import ShapeTest
from inr.nn import HashGrid, SplineEncoding
from inr.nn.level import tensor_grid
from inr.training.optimisers import ADAM, Schedule

BATCH, WIDTH = 4096, 64
HASH_SETTINGS = (3, 0.03), (5, 0.01), (5, 0.03), (8, 0.03)
"""Levels and learning rate. The hash grid's result is the best of these; ours is always at 0.01."""
SEEDS = 3
"""With the seed, a shape's result varies by several dB and a radiance field's by half a dB, so theirs are means."""


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    dims: int
    channels: int
    finest: int
    loss: Callable[[nn.Module], Tensor]
    """On a random batch."""
    quality: Callable[[nn.Module], float]
    """In dB."""
    seeds: int = 1


def decibels(errors: Tensor) -> float:
    return -10 * math.log10(errors.square().mean().item())


def regression(name: str, samples: np.ndarray, dims: int) -> Task:
    shape = samples.shape[:dims]
    points = tensor_grid([torch.linspace(0, 1, n) for n in shape]).flatten(0, -2)
    values = torch.tensor(samples).reshape(len(points), -1) / 255 - 0.5

    def loss(model: nn.Module) -> Tensor:
        rows = torch.randint(len(points), (BATCH,))
        return (model(points[rows]) - values[rows]).square().mean()

    def quality(model: nn.Module) -> float:
        rows = torch.randperm(len(points))[: 1 << 17]
        return decibels(model(points[rows]) - values[rows])

    return Task(name, dims, values.shape[1], max(shape) - 1, loss, quality)


def shape(name: str, data: SdfDataModule) -> Task:
    """L = mean |u - d| / (|d| + 0.01) + 0.03 mean (|∇u| - 1)². The quality is -20 log10(1 - near-surface IoU)."""
    points, distances, test = data.tensors["points"], data.tensors["values"], ShapeTest(data.solid)

    def loss(model: nn.Module) -> Tensor:
        rows = torch.randint(len(points), (BATCH // 2,))
        x = points[rows].requires_grad_()
        values = model(x)
        (gradients,) = torch.autograd.grad(values.sum(), x, create_graph=True)
        return ((values - distances[rows]).abs() / (distances[rows].abs() + 0.01)).mean() + 0.03 * (
            gradients.norm(dim=1) - 1
        ).square().mean()

    def quality(model: nn.Module) -> float:
        def distance(x: np.ndarray) -> np.ndarray:
            return model(torch.tensor((x - data.frame.bounds[0]) / data.frame.extent).float())[:, 0].numpy()

        return -20 * math.log10(1 - test.rough_iou_near(distance))

    return Task(name, 3, 1, 128, loss, quality, SEEDS)


def radiance(name: str, volume: np.ndarray) -> Task:
    """A scan, coloured by its value and its place, is seen along random rays. Its quality is that of new rays."""
    scan, depths = torch.tensor(volume)[None, None] / 255, (torch.arange(32) + 0.5) / 32

    def scene(points: Tensor) -> tuple[Tensor, Tensor]:
        value = nn.functional.grid_sample(scan, 2 * points[None, None] - 1, align_corners=True)[0, 0, 0]
        return 80 * (value - 0.12).relu(), 0.5 + 0.5 * torch.sin(6 * value[..., None] + 5 * points)

    def field(model: nn.Module, points: Tensor) -> tuple[Tensor, Tensor]:
        out = model(points)
        return out[..., 0].clamp(max=8).exp(), out[..., 1:].sigmoid()

    def render(query: Callable[[Tensor], tuple[Tensor, Tensor]], ends: Tensor) -> Tensor:
        density, colour = query(ends[0, :, None].lerp(ends[1, :, None], depths[:, None]))
        optical = density * (ends[1] - ends[0]).norm(dim=1, keepdim=True) / len(depths)
        weights = (optical - optical.cumsum(1)).exp() * (1 - (-optical).exp())
        return (weights[..., None] * colour).sum(1)

    def errors(model: nn.Module, rays: int) -> Tensor:
        ends = 0.5 + 0.5 * nn.functional.normalize(torch.randn(2, rays, 3), dim=-1)
        return render(functools.partial(field, model), ends) - render(scene, ends)

    def loss(model: nn.Module) -> Tensor:
        return errors(model, BATCH // len(depths)).square().mean()

    return Task(name, 3, 4, len(volume) - 1, loss, lambda model: decibels(errors(model, 4096)), SEEDS)


def tasks(setting: Setting) -> Iterator[Task]:
    yield regression("photograph, 256²", small_photo(setting, 19, 256), 2)
    yield regression("volume, 128³", small_volume(setting, "engine", 128), 3)
    for name in ("armadillo", "fandisk"):
        mesh = setting.data / "meshes" / f"{name}.obj"
        yield shape(f"{name}, eikonal loss", SdfDataModule(mesh, labels=setting.pick(300_000, 2000)))
    yield radiance("radiance field", small_volume(setting, "bonsai", 64))


def count(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def ours(task: Task, **options: int) -> nn.Module:
    encoding = SplineEncoding(task.dims, task.finest, **options)
    hidden = nn.Linear(encoding.out_features, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU()
    return nn.Sequential(encoding, *hidden, nn.Linear(WIDTH, task.channels))


def hash_grid(task: Task, levels: int, params: int) -> HashGrid:
    """With the smallest table that gives it at least `params` parameters."""
    low, high = 1, params
    while low < high:
        middle = (low + high) // 2
        is_enough = count(HashGrid(task.dims, task.channels, middle, task.finest, levels)) >= params
        low, high = (low, middle) if is_enough else (middle + 1, high)
    return HashGrid(task.dims, task.channels, low, task.finest, levels)


def trained(make: Callable[[], nn.Module], task: Task, lr: float, steps: int) -> float:
    return statistics.mean(trained_once(make, task, lr, steps, seed) for seed in range(task.seeds))


def trained_once(make: Callable[[], nn.Module], task: Task, lr: float, steps: int, seed: int) -> float:
    torch.manual_seed(seed)
    model = make()
    optimiser = torch.optim.Adam(model.parameters(), lr, **ADAM)
    torch.manual_seed(seed + 1)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = lr * Schedule()(step, steps)
        optimiser.zero_grad()
        task.loss(model).backward()
        optimiser.step()
    with torch.no_grad():
        return task.quality(model)


def quality(setting: Setting) -> Iterator[Table]:
    rows, steps = [], setting.pick(500, 2)
    for task in tasks(setting):
        params, own = count(ours(task)), trained(functools.partial(ours, task), task, 0.01, steps)
        best, (levels, lr) = max(
            (trained(functools.partial(hash_grid, task, levels, params), task, lr, steps), (levels, lr))
            for levels, lr in setting.pick(HASH_SETTINGS, HASH_SETTINGS[:1])
        )
        rows.append([task.name, params, f"{own:.2f}", f"{best:.2f}", f"{levels} at {lr}", f"{own - best:+.2f}"])
    columns = ["task", "parameters", "ours, dB", "hash grid, dB", "its levels and rate", "difference"]
    yield Table("encoding-quality", columns, rows)


def speed(setting: Setting) -> Iterator[Table]:
    """The encodings alone, each with 32 outputs in 3-D, forward and backward."""
    from benchmarks.shape_peers import CompiledHashGrid

    def rate(encode: Callable[[Tensor], Tensor]) -> float:
        """In millions of points a second of CPU time, at the best batch size."""

        def at(size: int) -> float:
            points, cotangent = torch.rand(size, 3), torch.randn(size, 32)
            times = timeit.repeat(lambda: encode(points).backward(cotangent), timer=time.process_time, number=1)
            return size / 1e6 / min(times)

        return max(map(at, setting.pick((1 << 12, 1 << 14, 1 << 16), (256,))))

    with one_thread():
        own = rate(SplineEncoding(3))
        peers = {"PyTorch": HashGrid, "compiled with numba": CompiledHashGrid}
        rates = {name: rate(kind(3, 1, 1 << 11, 256).encode) for name, kind in peers.items()}
    rows = [[name, peer, own, own / peer] for name, peer in rates.items()]
    yield Table("encoding-speed", ["hash grid", "its M points/s", "ours", "ratio"], rows)
