"""The separable layer, a dense grid and additive KANs as trial spaces for -Δu = f, at matched parameter counts.

Writes layers.csv (every run), layers.md (the medians and the verdict) and layers.png. Problems that are not run again
keep the rows that layers.csv already has.
"""

from __future__ import annotations

import argparse
import contextlib
import csv
import functools
import itertools
import statistics
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch

import inr
from inr.kernels import autograd, reference
from inr.measures.equations import PoissonTest
from inr.recipes.problems import manufactured
from inr.recipes.wandb_runs import log_figures

Row = dict[str, Any]
PROBLEMS = "rank-one", "smooth", "front"
RANKS = 1, 2, 4, 8
LAYERS = {"separable": "#1f5aaa", "dense": "#1e8246", "kan": "#c8501e", "kan-1": "#8a6d3b"}
FIGURES = "parameters", "memory", "error", "residual", "latency", "plain_latency"
POINTS = 1 << 14


def latency(module: torch.nn.Module, points: torch.Tensor, plain: bool) -> float:
    """Nanoseconds a point. `plain` turns the fused kernels off, since the dense grid has none."""
    with (
        torch.no_grad(),
        mock.patch.object(autograd, "evaluate", reference.evaluate) if plain else contextlib.nullcontext(),
    ):
        return 1e9 * min(timeit.repeat(lambda: module(points), number=1, repeat=7)) / len(points)


def runs(name: str, arguments: argparse.Namespace) -> Iterator[Row]:
    problem = manufactured(name, arguments.dims)
    test, points = PoissonTest(problem, [max(arguments.grids) * 2] * arguments.dims), torch.rand(POINTS, arguments.dims)

    def solve(layer: str, grid: int, rank: int, seed: int, **keys: Any) -> Row:
        field = inr.fit(problem, seed=seed, progress=False, **keys)
        times = (latency(field.to_torch().network, points, plain) for plain in (False, True))
        figures = (
            field.parameters,
            4 * field.parameters,
            field.report["relative_error"],
            test.weak_residual(field),
            *times,
        )
        return {"problem": name, "layer": layer, "grid": grid, "rank": rank, "seed": seed} | {
            key: float(f"{value:.4g}") for key, value in zip(FIGURES, figures)
        }

    train = {"steps": arguments.steps}
    for grid, seed in itertools.product(arguments.grids, range(arguments.seeds)):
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


def write_tables(found: dict[Any, Row], path: Path) -> None:
    lines = [
        "# Layers as trial spaces",
        "",
        "Written by `tools/compare_layers.py`; see [Comparisons](../comparisons.md).",
    ]
    for problem in PROBLEMS:
        lines += ["", f"## {problem}", ""]
        lines += [
            "| grid | rank | layer | bytes | error | weak residual | ns/point | plain torch | the layer's match |"
        ]
        lines += ["|" + "---|" * 9]
        keys = (key for key in found if key[0] == problem and key[3] in RANKS)
        for key in sorted(keys, key=lambda key: (*key[2:], list(LAYERS).index(key[1]))):
            row, (_, layer, grid, rank) = found[key], key
            cells = [grid, rank, layer, f"{row['memory']:,.0f}", f"{row['error']:.1e}", f"{row['residual']:.1e}"]
            cells += [
                f"{row['latency']:.0f}",
                f"{row['plain_latency']:.0f}",
                verdict(found, *key) if "kan" in layer else "",
            ]
            lines.append("| " + " | ".join(map(str, cells)) + " |")
    path.write_text("\n".join(lines) + "\n")


def draw(found: dict[Any, Row], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import NullFormatter

    figure = Figure((11, 6), layout="constrained")
    across = {"memory": "parameter memory (bytes)", "plain_latency": "forward, plain torch (ns/point)"}
    for panels, (key, label) in zip(figure.subplots(2, len(PROBLEMS)), across.items()):
        for panel, problem in zip(panels, PROBLEMS):
            for layer, colour in LAYERS.items():
                own = {k[2:]: row for k, row in found.items() if k[:2] == (problem, layer) and k[3] in RANKS}
                for n, grid in enumerate(sorted({grid for grid, _ in own})):
                    line = [(row[key], row["error"]) for (spans, _), row in sorted(own.items()) if spans == grid]
                    panel.loglog(*zip(*line), marker="osD^v"[n % 5], ms=4, lw=1, c=colour, label=None if n else layer)
            panel.set(title=problem, xlabel=label, ylabel="relative error")
            panel.xaxis.set_minor_formatter(NullFormatter())
    figure.axes[PROBLEMS.index(next(iter(found))[0])].legend()
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    option = functools.partial(parser.add_argument, type=int)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs" / "figures")
    parser.add_argument("--problems", nargs="*", choices=PROBLEMS, default=PROBLEMS)
    option("--grids", nargs="+", default=[6, 10, 16])
    option("--dims", default=2)
    option("--seeds", default=3)
    option("--steps", default=30, help="of 20 L-BFGS iterations, for a KAN")
    parser.add_argument("--wandb", metavar="GROUP", help="log each run to this W&B group")
    parser.add_argument("--offline", action="store_true", help="keep the W&B runs on this machine")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    table = arguments.out / "layers.csv"
    kept = csv.DictReader(table.read_text().splitlines()) if table.exists() else []
    rows: list[Row] = [row for row in kept if row["problem"] not in arguments.problems]
    for row in itertools.chain.from_iterable(runs(name, arguments) for name in arguments.problems):
        rows.append(row)
        print(*row.values(), flush=True)
        if arguments.wandb:
            config = {key: value for key, value in row.items() if key not in FIGURES}
            figures, name = {key: row[key] for key in FIGURES}, "-".join(map(str, config.values()))
            log_figures(figures, config, group=arguments.wandb, name=name, offline=arguments.offline)
    with table.open("w") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    write_tables(medians(rows), arguments.out / "layers.md")
    draw(medians(rows), arguments.out / "layers.png")


if __name__ == "__main__":
    main()
