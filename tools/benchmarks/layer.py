"""Time the layer on the CPU: beside TensoRF's CP form, against the machine's floor, in training, and as a field."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import inr
from benchmarks.inputs import grid_input
from benchmarks.results import Table
from benchmarks.setting import Setting
from benchmarks.timing import seconds
from inr.kernels.cpu import aligned_zeros
from inr.nn import PatchSpline, SeparableSpline, SplineNetwork
from inr.nn.level import with_coefficients
from inr.runtime.compiling import jit
from inr.runtime.lanes import LANES, load, splat, store, total
from inr.runtime.threads import thread_count
from inr.training.callbacks import clip_factors, normalise_factors, trainable_levels

GRID, BATCH, QUERIES = 256, 1 << 14, 1 << 20
RANKS = 16, 64, 256
PASSES = {"forward": False, "forward + backward": True}


class TensoRF(nn.Module):
    """CP factors, interpolated linearly by `grid_sample`. torch threads that over its batch alone, so `parts` above
    one deals the points among several entries of the batch, which the original does not."""

    def __init__(self, rank: int, parts: int) -> None:
        super().__init__()
        self.parts = parts
        self.lines = nn.ParameterList(torch.randn(1, rank, GRID + 1, 1) for _ in range(3))

    def forward(self, points: Tensor) -> Tensor:
        along = (2 * points - 1).T.reshape(3, self.parts, -1, 1)
        where = torch.stack([torch.zeros_like(along), along], -1)
        x, y, z = (
            nn.functional.grid_sample(line.expand(self.parts, -1, -1, -1), grid, align_corners=True)
            for line, grid in zip(self.lines, where)
        )
        return (x * y * z).sum(1).view(-1, 1)


def warm(work: Callable[[], object], budget: float = 0.2) -> float:
    """The seconds of the quickest of at least three calls, after one that warms up."""
    work()
    return seconds(work, at_least=budget)


def rate(model: Callable[[Tensor], Tensor], count: int, backward: bool) -> float:
    """Millions of points a second."""
    points, cotangent = torch.rand(count, 3), torch.randn(count, 1)
    with torch.set_grad_enabled(backward):
        return count / 1e6 / warm(lambda: model(points).backward(cotangent) if backward else model(points), 0.1)


def our_rate(rank: int, backward: bool) -> float:
    """At the best batch size."""
    return max(rate(with_coefficients(SeparableSpline(3, rank, GRID)), 1 << power, backward) for power in (14, 16, 18))


def against_tensorf(setting: Setting) -> Iterator[Table]:
    rows = []
    for rank, (name, backward) in itertools.product(setting.pick(RANKS, RANKS[:1]), PASSES.items()):
        ours, cells = our_rate(rank, backward), []
        for parts in (1, thread_count()):
            peer = max(rate(TensoRF(rank, parts), parts << power, backward) for power in (9, 11, 13, 15))
            cells += [peer, ours / peer]
        rows.append([rank, name, ours, *cells])
    yield Table("layer-tensorf", ["rank", "pass", "ours", "TensoRF", "ratio", "TensoRF, threaded", "ratio"], rows)


def against_compiled(setting: Setting) -> Iterator[Table]:
    rows = []
    for name, backward in setting.pick(PASSES, {"forward": False}).items():
        ours, peers = our_rate(64, backward), []
        for parts, power in itertools.product({1, thread_count()}, setting.pick((12, 15), (12,))):
            torch.compiler.reset()
            peers.append(rate(torch.compile(TensoRF(64, parts), dynamic=False), parts << power, backward))
        rows.append([64, name, ours, max(peers), ours / max(peers)])
    yield Table("layer-compiled", ["rank", "pass", "ours", "TensoRF, compiled", "ratio"], rows)


@jit
def _touch_rows(table: np.ndarray, rows: np.ndarray, gradient: np.ndarray, backward: bool) -> float:
    """The least that a cubic layer must do: read four rows for each axis, and going backward add to four too."""
    a = b = c = d = splat(0.0)
    terms = table.shape[1]
    for first in rows:
        for at in range(first * terms, (first + 4) * terms, 4 * LANES):
            a, b = a + load(table, at), b + load(table, at + LANES)
            c, d = c + load(table, at + 2 * LANES), d + load(table, at + 3 * LANES)
            if backward:
                for line in range(at, at + 4 * LANES, LANES):
                    store(gradient, line, load(gradient, line) + 1.0)
    return total(a + b + c + d)


def against_floor(setting: Setting) -> Iterator[Table]:
    """The floor is that loop's time on one core, shared perfectly among all."""

    def row(rank: int) -> Iterator[object]:
        table, gradient = (aligned_zeros(3 * (GRID + 3), rank) for _ in range(2))
        table += 1
        rows = (np.random.default_rng(0).integers(GRID, size=(1 << 16, 3)) + np.arange(3) * (GRID + 3)).ravel()
        reading, adding = (warm(functools.partial(_touch_rows, table, rows, gradient, b)) for b in (False, True))
        for backward, least in ((False, reading), (True, reading + adding)):
            floor = thread_count() * len(rows) / 3e6 / least
            yield from (floor, floor / our_rate(rank, backward))

    columns = ["rank", "floor, forward, M points/s", "our time over it", "floor, forward + backward"]
    ranks = setting.pick(RANKS, RANKS[:1])
    yield Table("layer-floor", [*columns, "our time over it"], [[rank, *row(rank)] for rank in ranks])


def models() -> dict[str, Any]:
    ranks = np.random.default_rng(0).integers(1, 7, (25, 25, 25))
    return {
        **{f"global, rank {rank}": SeparableSpline(3, rank, GRID) for rank in (16, 64, 128)},
        "8³ patches on 64³, ranks 1-6": PatchSpline(3, ranks[:9, :9, :9], 64, 8),
        "8³ patches on 192³, ranks 1-6": PatchSpline(3, ranks, 192, 8),
        "global, rank 64, with a 2x64 MLP": SplineNetwork.separable(3, 64, GRID, hidden=(64, 64)),
    }


def training(_: Setting) -> Iterator[Table]:
    points, values = torch.rand(BATCH, 3), torch.rand(BATCH, 1)

    def row(name: str, model: nn.Module) -> list[object]:
        with_coefficients(model)
        optimiser, (level,) = torch.optim.Adam(model.parameters(), fused=True), trainable_levels(model)

        def step() -> None:
            optimiser.zero_grad()
            (model(points) - values).square().mean().backward()
            optimiser.step()

        works = step, lambda: clip_factors(level, 1), lambda: normalise_factors(level, [optimiser])
        return [name, sum(p.numel() for p in model.parameters()), *(f"{1e3 * warm(work):.2f}" for work in works)]

    columns = ["model", "parameters", "step, ms", "clipping, ms", "normalising, ms"]
    yield Table("layer-training", columns, [row(*item) for item in models().items()])


def fused(_: Setting) -> Iterator[Table]:
    """A hook on the MLP makes it run as torch's own layers."""
    points, values, rows = torch.rand(BATCH, 3), torch.rand(BATCH, 1), []

    def eikonal(model: Any) -> Tensor:
        value, gradient = model.value_and_gradient(points)
        return (value - values).square().mean() + (gradient.norm(dim=-1) - 1).square().mean()

    def milliseconds(loss: Callable[[Any], Tensor], is_fused: bool) -> float:
        model = with_coefficients(SplineNetwork.separable(3, 64, GRID, hidden=(64, 64)))
        optimiser = torch.optim.Adam(model.parameters(), fused=True)
        if not is_fused:
            model.residual.register_forward_hook(lambda *_: None)
        return 1e3 * warm(lambda: (optimiser.zero_grad(), loss(model).backward(), optimiser.step()), 0.5)

    for name, loss in {"squared": lambda model: (model(points) - values).square().mean(), "eikonal": eikonal}.items():
        ours, plain = milliseconds(loss, True), milliseconds(loss, False)
        rows.append([name, ours, plain, plain / ours])
    yield Table("layer-fused", ["loss", "fused step, ms", "with torch's MLP, ms", "ratio"], rows)


def lone_points(setting: Setting) -> Iterator[Table]:
    volume = grid_input(setting, "volume", "lone", (512, 512, 256))
    inr.fit(volume.path, axes="zyx", psnr=42, output=(path := volume.path.with_suffix(".inrz")), progress=False)
    points = np.random.default_rng(0).uniform(*inr.load(path).bounds, (100, 3))
    whole, few = warm(lambda: inr.load(path).to_array()), warm(lambda: inr.load(path)(points))
    columns = ["input", "full decode, ms", "100 points, ms", "ratio"]
    yield Table("lone-points", columns, [[volume.name, 1e3 * whole, 1e3 * few, few / whole]])


def queries(setting: Setting) -> Iterator[Table]:
    points, rows = np.random.default_rng(0).random((setting.pick(QUERIES, BATCH), 3)), []
    for name, model in models().items():
        field = inr.Field.from_torch(model)
        value, gradient = (warm(functools.partial(query, points)) for query in (field, field.gradient))
        one = warm(functools.partial(field, points[:1]), 0.02)
        rows.append([name, len(points) / 1e6 / value, len(points) / 1e6 / gradient, gradient / value, 1e6 * one])
    yield Table("layer-queries", ["model", "values, M points/s", "gradients", "time ratio", "one point, µs"], rows)


def speeds(setting: Setting) -> Iterator[Table]:
    torch.set_num_threads(thread_count())
    for tables in (against_tensorf, against_floor, training, fused, queries):
        yield from tables(setting)
