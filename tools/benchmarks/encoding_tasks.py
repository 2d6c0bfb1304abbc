"""What encodings are trained on, on any device. Batches are drawn before the clock starts."""

from __future__ import annotations

import dataclasses
import functools
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from inr.datamodules import SdfDataModule
from inr.measures.shapes import ShapeTest
from inr.nn.level import tensor_grid
from inr.training.optimisers import ADAM, Schedule

Batch = tuple[Tensor, ...]
TEST_POINTS = 1 << 18


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    dims: int
    channels: int
    finest: tuple[int, ...]
    draw: Callable[[int], Batch]
    """A random batch of so many points."""
    loss: Callable[[Any, Batch], Tensor]
    quality: Callable[[nn.Module], float]
    """In dB."""


def decibels(errors: Tensor) -> float:
    return -10 * math.log10(errors.square().mean().item())


def regression(name: str, samples: np.ndarray, dims: int, device: str = "cpu") -> Task:
    """The quality is the PSNR of 8-bit samples."""
    shape = samples.shape[:dims]
    points = tensor_grid([torch.linspace(0, 1, n, device=device) for n in shape]).flatten(0, -2)
    values = torch.tensor(samples, device=device).reshape(len(points), -1) / 255 - 0.5

    def draw(count: int, generator: torch.Generator | None = None) -> Batch:
        rows = torch.randint(len(points), (count,), generator=generator, device=device)
        return points[rows], values[rows]

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        return nn.functional.mse_loss(model(batch[0]).float(), batch[1])

    test = draw(TEST_POINTS, torch.Generator(device).manual_seed(1 << 20))
    return Task(
        name, dims, values.shape[1], tuple(n - 1 for n in shape), draw, loss, lambda u: decibels(u(test[0]) - test[1])
    )


def shape(name: str, mesh: Path, labels: int, device: str = "cpu") -> Task:
    """Instant-NGP's relative loss, mean |u - d| / (|d| + 0.01), where u is a tenth of the model.

    Most points are on the surface plus noise of 0.002. The quality is -20 log10(1 - IoU) at new points of that kind.
    """
    points, distances = (torch.tensor(each, device=device) for each in _labelled(mesh, labels + labels // 8))

    def loss(model: nn.Module, batch: Batch) -> Tensor:
        return ((0.1 * model(batch[0]).float() - batch[1]).abs() * batch[2]).mean()

    def quality(model: nn.Module) -> float:
        ours, true = model(points[labels:]) < 0, distances[labels:] < 0
        return -20 * math.log10(1 - ((ours & true).sum() / (ours | true).sum()).item())

    return Task(name, 3, 1, (1024,) * 3, functools.partial(_draw, points[:labels], distances), loss, quality)


def eikonal_shape(name: str, data: SdfDataModule) -> Task:
    """L = mean |u - d| / (|d| + 0.01) + 0.03 mean (|∇u| - 1)². The quality is -20 log10(1 - near-surface IoU)."""
    test = ShapeTest(data.solid)

    def loss(model: Any, batch: Batch) -> Tensor:
        values, gradients = model.value_and_gradient(batch[0])
        return ((values - batch[1]).abs() * batch[2]).mean() + 0.03 * (gradients.norm(dim=-1) - 1).square().mean()

    def quality(model: nn.Module) -> float:
        def distance(x: np.ndarray) -> np.ndarray:
            return model(torch.tensor((x - data.frame.bounds[0]) / data.frame.extent).float())[:, 0].numpy()

        return -20 * math.log10(1 - test.rough_iou_near(distance))

    draw = functools.partial(_draw, data.tensors["points"], data.tensors["values"])
    return Task(name, 3, 1, (128,) * 3, draw, loss, quality)


def _draw(points: Tensor, distances: Tensor, count: int) -> Batch:
    rows = torch.randint(len(points), (count,), device=points.device)
    return points[rows], distances[rows], 1 / (distances[rows].abs() + 0.01)


def _labelled(path: Path, count: int) -> tuple[np.ndarray, np.ndarray]:
    import igl
    import trimesh

    mesh, rng = trimesh.load_mesh(path), np.random.default_rng(0)
    mesh.apply_translation(-mesh.bounds.mean(0)).apply_scale(0.9 / mesh.extents.max()).apply_translation([0.5] * 3)
    points = trimesh.sample.sample_surface(mesh, count, seed=0)[0] + rng.normal(size=(count, 3)) * 0.002
    points[: count // 9] = rng.random((count // 9, 3))
    points[count // 9 : 2 * count // 9] += rng.normal(size=(2 * count // 9 - count // 9, 3)) * 0.015
    points, vertices, faces = points.clip(0, 1), np.array(mesh.vertices), np.array(mesh.faces)
    distances = np.sqrt(igl.point_mesh_squared_distance(points, vertices, faces)[0])
    distances *= np.where(igl.fast_winding_number(vertices, faces, points) > 0.5, -1, 1)
    return points.astype(np.float32), distances[:, None].astype(np.float32)


def radiance(name: str, volume: np.ndarray, samples: int = 32, device: str = "cpu") -> Task:
    """A scan, coloured by its value and its place, is seen along random rays. Its quality is that of new rays."""
    scan = torch.tensor(volume, device=device)[None, None] / 255
    depths = (torch.arange(samples, device=device) + 0.5) / samples

    def render(density: Tensor, colour: Tensor, steps: Tensor) -> Tensor:
        optical = density * steps
        weights = (optical - optical.cumsum(1)).exp() * (1 - (-optical).exp())
        return (weights[..., None] * colour).sum(1)

    def draw(count: int, generator: torch.Generator | None = None) -> Batch:
        ends = torch.randn(2, count // samples, 3, generator=generator, device=device)
        ends = 0.5 + 0.5 * nn.functional.normalize(ends, dim=-1)
        points, steps = (
            ends[0, :, None].lerp(ends[1, :, None], depths[:, None]),
            ends.diff(dim=0)[0].norm(dim=1, keepdim=True) / samples,
        )
        value = nn.functional.grid_sample(scan, 2 * points[None, None] - 1, align_corners=True)[0, 0, 0]
        colour = 0.5 + 0.5 * torch.sin(6 * value[..., None] + 5 * points)
        return points.flatten(0, 1), steps, render(80 * (value - 0.12).relu(), colour, steps)

    def errors(model: nn.Module, batch: Batch) -> Tensor:
        density, colour = model(batch[0]).float().view(-1, samples, 4).split([1, 3], -1)
        return render(density[..., 0].clamp(max=8).exp(), colour.sigmoid(), batch[1]) - batch[2]

    test = draw(TEST_POINTS, torch.Generator(device).manual_seed(1 << 20))
    finest = (len(volume) - 1,) * 3
    return Task(
        name, 3, 4, finest, draw, lambda u, batch: errors(u, batch).square().mean(), lambda u: decibels(errors(u, test))
    )


def trained(
    make: Callable[[], nn.Module],
    task: Task,
    lr: float,
    steps: int,
    size: int,
    seed: int = 0,
    betas: tuple[float, float] = ADAM["betas"],
    clock: Callable[[], float] = time.perf_counter,
) -> tuple[float, float]:
    """The quality after so many batches of that size, with a cosine decay, and the seconds of the steps."""
    torch.manual_seed(seed)
    batches, model, schedule = [task.draw(size) for _ in range(steps)], make(), Schedule()
    stepper = torch.optim.Adam(model.parameters(), lr, **ADAM | {"betas": betas})
    task.loss(model, batches[0]).backward()  # Loads the kernels.
    start = clock()
    for step, batch in enumerate(batches):
        stepper.param_groups[0]["lr"] = lr * schedule(step, steps)
        stepper.zero_grad()
        task.loss(model, batch).backward()
        stepper.step()
    seconds = clock() - start
    with torch.no_grad():
        return task.quality(model), seconds
