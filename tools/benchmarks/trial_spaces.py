"""The separable layer, a dense grid and additive KANs as trial spaces for -Δu = f, at matched parameter counts."""

from __future__ import annotations

import contextlib
import itertools
import statistics
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

import inr
from benchmarks.results import Table
from benchmarks.setting import Setting
from benchmarks.timing import one_thread, seconds
from inr.kernels import autograd, reference
from inr.measures.weak import PoissonTest
from inr.methods.poisson.problems import manufactured
from inr.models.record import record_of
from inr.training.wandb_runs import log_figures

Row = dict[str, Any]
PROBLEMS = "rank-one", "smooth", "front"
RANKS, GRIDS, SEEDS = (1, 2, 4, 8), (6, 10, 16), 3
KAN_STEPS = 30
"""Of 20 L-BFGS iterations."""
LAYERS = "separable", "dense", "kan", "kan-1"
FIGURES = "parameters", "memory", "error", "residual", "latency", "plain_latency"
POINTS = 1 << 14


def latency(module: torch.nn.Module, points: torch.Tensor, plain: bool) -> float:
    """Nanoseconds a point. `plain` turns the fused kernels off, since the dense grid has none."""
    with (
        torch.no_grad(),
        one_thread(),
        mock.patch.object(autograd, "evaluate", reference.evaluate) if plain else contextlib.nullcontext(),
    ):
        return 1e9 * seconds(lambda: module(points), 7) / len(points)


def runs(name: str, setting: Setting) -> Iterator[Row]:
    problem, grids = manufactured(name, 2), setting.pick(GRIDS, (2,))
    test, points = PoissonTest(problem, [max(grids) * 2] * 2), torch.rand(setting.pick(POINTS, 100), 2)

    def solve(layer: str, grid: int, rank: int, seed: int, **keys: Any) -> Row:
        field = inr.fit(problem, seed=seed, progress=False, **keys)
        times = (latency(field.to_torch().network, points, plain) for plain in (False, True))
        figures = (
            field.parameters,
            4 * field.parameters,
            field.report["relative_error"],
            test.weak_residual(record_of(field)),
            *times,
        )
        return {"problem": name, "layer": layer, "grid": grid, "rank": rank, "seed": seed} | {
            key: float(f"{value:.4g}") for key, value in zip(FIGURES, figures)
        }

    train = {"steps": setting.pick(KAN_STEPS, 1)}
    for grid, seed in itertools.product(grids, range(setting.pick(SEEDS, 1))):
        rivals = [solve("kan-1", grid, 1, seed, model={"kind": "kan", "layers": 1, "grid": grid}, train=train)]
        for rank in RANKS:
            yield (ours := solve("separable", grid, rank, seed, model={"rank": rank, "grid": grid}))
            yield solve(
                "dense", grid, rank, seed, model={"kind": "dense"}, params=max(int(ours["parameters"]), 4**problem.dims)
            )
            # A hidden unit costs ten numbers more than a term, and the KAN is given them.
            rivals.append(
                solve("kan", grid, rank, seed, model={"kind": "kan", "rank": rank, "grid": grid}, train=train)
            )
        yield from rivals
        for rank in range(1, grid + 2):  # The verdict needs the ranks between and beyond the table's.
            if rank not in RANKS:
                yield (ours := solve("separable", grid, rank, seed, model={"rank": rank, "grid": grid}))
                if ours["error"] <= min(row["error"] for row in rivals):
                    break


def medians(rows: list[Row]) -> dict[tuple[str, str, int, int], Row]:
    groups: dict[tuple[str, str, int, int], list[Row]] = {}
    for row in rows:
        groups.setdefault((row["problem"], row["layer"], int(row["grid"]), int(row["rank"])), []).append(row)
    return {
        key: {name: statistics.median(float(row[name]) for row in group) for name in FIGURES}
        for key, group in groups.items()
    }


def verdict(found: dict[Any, Row], problem: str, layer: str, grid: int, rank: int) -> str:
    """The least rank that is as accurate as a KAN on its grid, to 1%, and whether that is still smaller and faster."""
    kan = found[problem, layer, grid, rank]
    ranks = sorted(key[3] for key in found if key[:3] == (problem, "separable", grid))
    for needed, ours in ((each, found[problem, "separable", grid, each]) for each in ranks):
        if ours["error"] <= 1.01 * kan["error"]:
            memory, time = ours["memory"] / kan["memory"], max(ours[key] / kan[key] for key in FIGURES[-2:])
            lost = " and ".join(what for what, ratio in (("memory", memory), ("speed", time)) if ratio > 1)
            return f"rank {needed}: {memory:.2f}x memory, {time:.2f}x time" + (f"; **loses** in {lost}" if lost else "")
    return "**loses**: no rank matches"


def table(found: dict[Any, Row], problem: str) -> Table:
    rows, keys = [], (key for key in found if key[0] == problem and key[3] in RANKS)
    for key in sorted(keys, key=lambda key: (*key[2:], LAYERS.index(key[1]))):
        row, (_, layer, grid, rank) = found[key], key
        errors = (f"{row[name]:.1e}" for name in ("error", "residual"))
        times = (f"{row[name]:.0f}" for name in ("latency", "plain_latency"))
        match = verdict(found, *key) if "kan" in layer else None
        rows.append([grid, rank, layer, round(row["memory"]), *errors, *times, match])
    columns = ["grid", "rank", "layer", "bytes", "error", "weak residual", "ns/point", "plain torch"]
    return Table(f"layers-{problem}", [*columns, "the layer's match"], rows)


def compare(setting: Setting) -> Iterator[Table]:
    rows = []
    for problem in PROBLEMS:
        for row in runs(problem, setting):
            rows.append(row)
            if setting.wandb:
                config = {key: value for key, value in row.items() if key not in FIGURES}
                name = "-".join(map(str, config.values()))
                log_figures({key: row[key] for key in FIGURES}, config, group=setting.wandb, name=name)
        yield table(medians(rows), problem)
