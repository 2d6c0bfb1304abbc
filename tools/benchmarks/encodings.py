"""`SplineEncoding` against a compiled hash grid of as many parameters: the time to the hash grid's final quality.

Both take the same batches, Adam and a cosine decay, and both are tuned for each task in one way: each setting in turn
moves along its values for as long as the quality rises. The hash grid is tuned for its quality after all steps. Ours is
tuned at half of them, or at three quarters if half are too few, and then gets the fewest that reach that quality. Only
those final runs are timed, as the median of three.

Our MLP is half as wide as Instant-NGP's, so the hash grid may also reach its quality with that width and more steps.
At 10 million parameters Adam's pass over the table is much of a step, so each side may also take batches four times as
large. Each counts its quickest way.
"""

from __future__ import annotations

import bisect
import functools
import inspect
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from benchmarks import encoding_tasks
from benchmarks.encoding_tasks import Task, eikonal_shape, radiance, regression, trained
from benchmarks.hash_grid import CompiledHashGrid
from benchmarks.results import Table
from benchmarks.setting import Setting
from benchmarks.training import small_photo, small_volume
from inr.datamodules import SdfDataModule
from inr.nn import SplineEncoding
from inr.runtime.threads import thread_count

Choice = dict[str, Any]
COMMON = {"lr": (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1), "betas": ((0.7, 0.95), (0.9, 0.99))}
SHARES = 1 / 8, 3 / 16, 1 / 4, 5 / 16, 3 / 8, 7 / 16, 1 / 2, 5 / 8, 3 / 4, 7 / 8, 1, 9 / 8, 5 / 4, 3 / 2, 2
"""Of the hash grid's steps."""
COLUMNS = ["task", "parameters", "dB", "hash grid, s", "steps", "settings", "ours, s", "steps", "settings"]


def hash_grid(task: Task, params: int, levels: int, coarser: int = 1, width: int = 64) -> nn.Module:
    return CompiledHashGrid(task.dims, task.channels, params, max(task.finest) // coarser, levels, width)


def ours(task: Task, params: int, hashed: bool = True, coarser: int = 1) -> nn.Module:
    """With no hashed levels it has its default sizes, which are within the budgets here."""
    finest, budget = [spans // coarser for spans in task.finest], params if hashed else None
    return SplineEncoding(task.dims, finest, params=budget, hidden=(32, 32), out_features=task.channels)


def tuned(quality: Callable[[Choice], float], values: dict[str, tuple[Any, ...]]) -> Choice:
    """Each setting starts at its middle value."""
    best = {name: each[len(each) // 2] for name, each in values.items()}
    for name, each in values.items():
        start = each.index(best[name])
        for onward in (each[start + 1 :], each[:start][::-1]):
            for value in onward:
                if not quality(best | {name: value}) > quality(best):
                    break
                best[name] = value
            if best[name] != each[start]:
                break
    return best


def race(
    setting: Setting, task: Task, params: int, steps: int, size: int, seeds: int, **values: Choice
) -> list[object]:
    """`values` has those that are tried for the `peer` and for our `own` model."""

    def run(make: Any, choice: Choice, steps: int, seed: int = 0) -> tuple[float, float]:
        options = {name: value for name, value in choice.items() if name not in (*COMMON, "batch")}
        model = functools.partial(make, task, params, **options)
        return trained(model, task, choice["lr"], steps, choice.get("batch", size), seed, choice["betas"])

    def quality(make: Any, steps: int, choice: Choice) -> float:
        def measured() -> np.ndarray:
            return np.array(statistics.mean(run(make, choice, steps, seed)[0] for seed in range(seeds)))

        source = inspect.getsource(make) + inspect.getsource(inspect.getmodule(SplineEncoding)) * (make is ours)
        return float(setting.kept(measured, np.frombuffer(source.encode(), np.uint8), task.name, params, steps, choice))

    def to_target(make: Any, choice: Choice, shares: Sequence[float]) -> tuple[float, int, str]:
        """The seconds of the fewest steps that reach it, those steps, and the settings."""
        counts = [max(1, round(share * steps * size / choice.get("batch", size))) for share in shares]
        found = counts[bisect.bisect_left(counts, target, key=lambda n: quality(make, n, choice)) :]
        if not found:
            return math.inf, 0, ""
        return statistics.median(run(make, choice, found[0])[1] for _ in range(3)), found[0], described(choice)

    steps, larger = setting.pick(steps, 8), [{"batch": 4 * size}] * (params >= 10**7)
    peer = tuned(functools.partial(quality, hash_grid, steps), COMMON | values["peer"])
    own = tuned(functools.partial(quality, ours, steps // 2), COMMON | values["own"])
    target = quality(hash_grid, steps, peer)
    if quality(ours, steps // 2, own) < target:
        own = tuned(functools.partial(quality, ours, 3 * steps // 4), COMMON | values["own"])
    others = (to_target(hash_grid, peer | {"width": 32} | each, SHARES[8:]) for each in ({}, *larger))
    its = min(to_target(hash_grid, peer, [1]), *others)
    our = min(to_target(ours, own | each, SHARES) for each in ({}, *larger))
    ratio = f"{our[0] / its[0]:.2f}" if math.isfinite(our[0]) else "not reached"
    return [task.name, params, f"{target:.2f}", *its, *our, ratio]


def described(choice: Choice) -> str:
    return ", ".join(f"{name} {value}" for name, value in choice.items())


def small_tasks(setting: Setting) -> Iterator[tuple[Task, int, int, int]]:
    """Each with its parameters, its batch, and its seeds: a shape's result varies with them by a dB or more."""
    yield regression("photograph, 256²", small_photo(setting, 19, 256), 2), 34_631, 4096, 1
    yield regression("volume, 128³", small_volume(setting, "engine", 128), 3), 31_269, 4096, 1
    for name in ("armadillo", "fandisk"):
        yield eikonal_task(setting, name), 31_557, 2048, 3
    yield radiance("radiance field", small_volume(setting, "bonsai", 64)), 22_440, 4096, 3


def eikonal_task(setting: Setting, name: str) -> Task:
    data = SdfDataModule(setting.data / "meshes" / f"{name}.obj", labels=setting.pick(300_000, 2000))
    return eikonal_shape(f"{name}, eikonal loss", data)


def small(setting: Setting) -> Iterator[Table]:
    torch.set_num_threads(thread_count())
    torch.set_flush_denormal(True)  # Adam's state for unused entries of a table would slow every step.
    values = {"peer": {"levels": (2, 3, 5, 8, 12)}, "own": {"hashed": (False, True)}}
    rows = [race(setting, task, params, 500, *rest, **values) for task, params, *rest in small_tasks(setting)]
    yield Table("encoding-race", [*COLUMNS, "ratio"], rows)


def large(setting: Setting) -> Iterator[Table]:
    torch.set_num_threads(thread_count())
    torch.set_flush_denormal(True)
    photo = regression("photograph, 2560 x 1600", np.array(Image.open(setting.data / "photos/Path_2560x1600.jpg")), 2)
    dragon = encoding_tasks.shape("dragon", setting.data / "meshes" / "dragon.ply", setting.pick(1 << 21, 2000))
    rows = []
    for task, coarser in ((photo, (1,)), (dragon, (1, 2))):
        values = {"peer": {"levels": (4, 6, 8, 12, 16), "coarser": coarser}, "own": {"coarser": coarser}}
        for params in setting.pick((10**6, 10**7), (10**5,)):
            rows.append(race(setting, task, params, 600, setting.pick(16_384, 256), 1, **values))
    yield Table("encoding-race-large", [*COLUMNS, "ratio"], rows)


def robustness(setting: Setting) -> Iterator[Table]:
    """A shape's quality over the usual rates, from gains that start ten times too small or too large."""

    def started(task: Task, gain: float) -> nn.Module:
        model: Any = ours(task, 31_557, hashed)
        model.growth.data += np.log(gain) / model._rate
        return model

    rows, rates, task = [], (0.003, 0.01, 0.03), eikonal_task(setting, "armadillo")
    for hashed in (False, True):
        for gain in (0.1, 1, 10):
            runs = (
                trained(functools.partial(started, task, gain), task, lr, setting.pick(500, 2), 2048) for lr in rates
            )
            rows.append(["hashed" if hashed else "separable", f"{gain:g}", *(f"{quality:.1f}" for quality, _ in runs)])
    yield Table("encoding-robustness", ["levels", "gains times", *(f"dB at {lr}" for lr in rates)], rows)
