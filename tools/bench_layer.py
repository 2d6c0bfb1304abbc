"""Time the layer on the CPU: beside TensoRF's CP form, against the machine's floor, in training, and as a field."""

from __future__ import annotations

import argparse
import functools
import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import inr
from inr.kernels.compiling import jit
from inr.kernels.cpu import aligned_zeros
from inr.kernels.crowding import sharing_cores
from inr.kernels.lanes import LANES, load, splat, store, total
from inr.kernels.threads import thread_count
from inr.nn import PatchSpline, SeparableSpline, SplineNetwork

GRID, BATCH, QUERIES = 256, 1 << 14, 1 << 20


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


def seconds(work: Callable[[], object], budget: float = 0.2) -> float:
    """The quickest of at least three calls, after one that warms up."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def rate(model: Callable[[Tensor], Tensor], count: int, backward: bool) -> float:
    """Millions of points a second."""
    points, cotangent = torch.rand(count, 3), torch.randn(count, 1)
    with torch.set_grad_enabled(backward):
        return count / 1e6 / seconds(lambda: model(points).backward(cotangent) if backward else model(points), 0.1)


def header(*columns: str) -> None:
    print()
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def against_tensorf() -> None:
    """Each side has its best batch size."""
    header("rank", "pass", "ours, M points/s", "TensoRF", "ratio", "TensoRF, threaded", "ratio")
    for rank, backward in itertools.product((16, 64, 256), (False, True)):
        ours = max(rate(SeparableSpline(3, rank, GRID), 1 << power, backward) for power in (14, 16, 18))
        cells = []
        for parts in (1, thread_count()):
            peer = max(rate(TensoRF(rank, parts), parts << power, backward) for power in (9, 11, 13, 15))
            cells += [peer, ours / peer]
        row(rank, "forward + backward" if backward else "forward", ours, *cells)


def against_compiled() -> None:
    header("rank", "pass", "ours, M points/s", "TensoRF under torch.compile", "ratio")
    for backward in (False, True):
        ours = max(rate(SeparableSpline(3, 64, GRID), 1 << power, backward) for power in (14, 16, 18))
        peers = []
        for parts, power in itertools.product((1, thread_count()), (12, 15)):
            torch.compiler.reset()
            peers.append(rate(torch.compile(TensoRF(64, parts), dynamic=False), parts << power, backward))
        row(64, "forward + backward" if backward else "forward", ours, max(peers), ours / max(peers))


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


def against_floor() -> None:
    """The floor is that loop's time on one core, shared perfectly among all."""
    header("rank", "pass", "ours, M points/s", "floor", "time over floor")
    for rank in (16, 64, 256):
        table, gradient = (aligned_zeros(3 * (GRID + 3), rank) for _ in range(2))
        table += 1
        rows = (np.random.default_rng(0).integers(GRID, size=(1 << 16, 3)) + np.arange(3) * (GRID + 3)).ravel()
        reading, adding = (seconds(functools.partial(_touch_rows, table, rows, gradient, b)) for b in (False, True))
        for backward, least in ((False, reading), (True, reading + adding)):
            ours = max(rate(SeparableSpline(3, rank, GRID), 1 << power, backward) for power in (16, 18))
            floor = thread_count() * len(rows) / 3e6 / least
            row(rank, "forward + backward" if backward else "forward", ours, floor, floor / ours)


def models() -> dict[str, Any]:
    ranks = np.random.default_rng(0).integers(1, 7, (25, 25, 25))
    return {
        **{f"global, rank {rank}": SeparableSpline(3, rank, GRID) for rank in (16, 64, 128)},
        "8³ patches on 64³, ranks 1-6": PatchSpline(3, ranks[:9, :9, :9], 64, 8),
        "8³ patches on 192³, ranks 1-6": PatchSpline(3, ranks, 192, 8),
        "global, rank 64, with a 2x64 MLP": SplineNetwork.separable(3, 64, GRID, hidden=(64, 64)),
    }


def training() -> None:
    from inr.training.callbacks import clip_factors, normalise_factors, trainable_levels

    header("model", "parameters", "step, ms", "clipping, ms", "normalising, ms")
    points, values = torch.rand(BATCH, 3), torch.rand(BATCH, 1)
    for name, model in models().items():
        optimiser, (level,) = torch.optim.Adam(model.parameters(), fused=True), trainable_levels(model)

        def step(model: nn.Module = model, optimiser: torch.optim.Adam = optimiser) -> None:
            optimiser.zero_grad()
            (model(points) - values).square().mean().backward()
            optimiser.step()

        works = (
            step,
            functools.partial(clip_factors, level, 1),
            functools.partial(normalise_factors, level, [optimiser]),
        )
        row(name, sum(p.numel() for p in model.parameters()), *(1e3 * seconds(work) for work in works))


def queries() -> None:
    header("model", "values, M points/s", "gradients", "time ratio", "one point, µs")
    points = np.random.default_rng(0).random((QUERIES, 3))
    for name, model in models().items():
        field = inr.Field.from_torch(model)
        value, gradient = (seconds(functools.partial(query, points)) for query in (field, field.gradient))
        one = seconds(functools.partial(field, points[:1]), 0.02)
        row(name, QUERIES / 1e6 / value, QUERIES / 1e6 / gradient, gradient / value, 1e6 * one)


def main() -> None:
    tables = {
        "tensorf": against_tensorf,
        "compiled": against_compiled,
        "floor": against_floor,
        "training": training,
        "queries": queries,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=list(tables), help="the tables to make")
    names = parser.parse_args().only
    torch.set_num_threads(thread_count())
    print(f"{thread_count()} threads, torch {torch.__version__}")
    with sharing_cores():
        for name in names:
            tables[name]()


if __name__ == "__main__":
    main()
