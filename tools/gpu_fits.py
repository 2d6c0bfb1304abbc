"""The part of check_gpu.py that uses a GPU as a user does: through `inr.fit` and `field(tensor)`."""

from __future__ import annotations

import contextlib
import functools
import statistics
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import trimesh
from scipy.ndimage import gaussian_filter

import inr
from benchmarks.races import LADDER, _labelling_times
from inr.export import modules as framed
from inr.methods.patches import fit as solving
from inr.methods.patches import grid
from inr.recipes import runner

STAND_IN = "cpu:0"
"""Within `rehearsing`, this takes a GPU's paths."""
IOU, MOST_SECONDS, LEAST_RATE, MOST_GROWTH = 0.984, 2, 1e9, 12
_GOLDEN = Path(__file__).parents[1] / "tests" / "golden"
_BATCH = 1 << 17

fit = functools.partial(inr.fit, progress=False)


@contextlib.contextmanager
def rehearsing() -> Iterator[None]:
    def device(recipe: Any, *_: Any) -> torch.device | None:
        return torch.device("cpu") if recipe.device == STAND_IN else None

    with mock.patch.object(solving, "_device", device), mock.patch.object(framed, "_on_host", framed._on_device):
        yield


@contextlib.contextmanager
def on_waiting(device: str, mode: str) -> Iterator[None]:
    """Make it an `error`, or `warn`, when the host waits for a GPU."""
    switch = torch.cuda.set_sync_debug_mode if device == "cuda" else lambda _: None
    switch(mode)
    try:
        yield
    finally:
        switch("default")


def seconds(work: Callable[[], object], device: str, repeats: int = 10) -> float:
    """The median of five runs of `repeats` calls, after one that warms up."""
    wait, times = torch.get_device_module(device).synchronize, []
    for _ in range(6):
        wait()
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        wait()
        times.append((time.perf_counter() - start) / repeats)
    return statistics.median(times[1:])


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def scan(*shape: int) -> np.ndarray:
    """Textured objects in empty space, as uint8. Along an axis of over 150 samples, they repeat in mirror image."""
    noise = np.random.default_rng(0).standard_normal([min(n, 150) for n in shape], np.float32)
    blobs = gaussian_filter(noise, 5)
    part = gaussian_filter((blobs > 0.3 * blobs.std()) * (150 + 80 * gaussian_filter(noise, 1)), 0.9).clip(0, 255)
    return np.pad(part.astype(np.uint8), [(0, n - m) for n, m in zip(shape, part.shape)], "symmetric")


def check_solver(device: str) -> None:
    """Each file is decoded and measured on the CPU. Rounding differs between devices, so the bytes may too."""
    holed = scan(70, 37, 50).astype(np.float32)
    holed[10:15, 5:19] = np.nan
    cases: dict[str, tuple[np.ndarray, dict[str, Any]]] = {
        "a line": (scan(3, 5001), {"axes": "cx", "psnr": 45}),
        "a picture, two levels": (scan(131, 150, 3), {"bytes": 3000, "solver.coarse": 8}),
        "missing samples": (holed, {"psnr": 42}),
        "a budget of parameters": (scan(40, 37, 50), {"params": 8000}),
        "four axes": (scan(9, 20, 19, 33), {"axes": "tzyx", "max_error": 6}),
        "bands": (holed, {"psnr": 42}),
    }
    for name, (array, keys) in cases.items():
        banded = mock.patch.multiple(grid, RESIDENT_SAMPLES=1000, BAND_SAMPLES=32 * 37 * 50)
        with banded if name == "bands" else contextlib.nullcontext():
            keys = {"solver.coarse": 0, "solver.lossless": False} | keys
            found, expected = (fit(array, device=each, **keys).report for each in (device, "cpu"))
        np.testing.assert_allclose(found["psnr"], expected["psnr"], atol=0.2, err_msg=name)
        np.testing.assert_allclose(found["bytes"], expected["bytes"], rtol=0.04, err_msg=name)
        print(f"solver, {name}: {found['bytes']} bytes, and {expected['bytes']} on the CPU", flush=True)


def check_queries(device: str) -> None:
    for kind in ("photo", "line", "time", "samples", "global", "scattered", "shape", "siren"):
        field = inr.load(_GOLDEN / f"v1-{kind}.inrz")
        low, high = field.bounds
        points = low + (high - low) * np.random.default_rng(0).uniform(-0.3, 1.3, (1000, field.dims))
        for array in (points, points.astype(np.float32)):
            tensor = torch.from_numpy(array).to(device)
            for query in (field, field.gradient, field.hessian):
                expected, _ = query(array), query(tensor)
                with on_waiting(device, "error"):
                    found = query(tensor)
                errors = np.abs(found.cpu().numpy() - expected).reshape(len(array), -1).max(axis=1)
                # Between two of a shape's anchors, rounding may choose either.
                assert np.quantile(errors, 0.995) <= 1e-4 * np.abs(expected).max(), (kind, query, errors.max())
        print(f"queries, {kind}: as on the host, and without waiting", flush=True)


def count_waits(device: str, steps: int) -> None:
    """From two fits, one twice as long. The loss is read at most every 50 steps, and SOAP refreshes every 20."""
    for recipe, signal in (("sdf", trimesh.creation.box()), ("image-global", scan(64, 64))):
        counts: list[int] = []

        def train(*arguments: Any, counts: list[int] = counts, usual: Any = runner._train) -> None:
            with warnings.catch_warnings(record=True, action="always") as caught, on_waiting(device, "warn"):
                usual(*arguments)
            counts.append(sum("synchroniz" in str(each.message) for each in caught))

        with mock.patch.object(runner, "_train", train):
            for count in (2 * steps, 2 * steps, steps):  # The first also copies tables.
                fit(signal, recipe, device=device, params=5000, **{"train.steps": count})
        print(f"{recipe}: the host waits {(counts[1] - counts[2]) / steps:.2f} times a step", flush=True)


def check_two_gpus() -> None:
    one, two = (fit(scan(64, 64), "image-global", device="cuda", devices=n).report["psnr"] for n in (1, 2))
    assert two > one - 1, (one, two)
    print(f"two GPUs: {two:.2f} dB, and one: {one:.2f} dB", flush=True)


def time_solver(device: str, sides: Sequence[int]) -> None:
    """The last two `sides` make volumes about ten times apart."""
    print(
        "\n| volume to 40 dB | CPU, s | device, s | auto, s | auto chose | bytes, device over CPU |\n"
        + "|---" * 6
        + "|"
    )
    times = []
    for side in sides:
        volume, chosen = scan(side, side, side), []

        def choose(*arguments: Any, chosen: list[Any] = chosen, usual: Any = solving._device) -> Any:
            chosen.append(usual(*arguments))
            return chosen[-1]

        with mock.patch.object(solving, "_device", choose):
            cpu, own, auto = (fit(volume, psnr=40, device=each).report for each in ("cpu", device, "auto"))
        row = " | ".join(f"{report['seconds']:.2f}" for report in (cpu, own, auto))
        print(f"| {side}³ | {row} | {chosen[-1] or 'cpu'} | {own['bytes'] / cpu['bytes']:.3f} |", flush=True)
        times.append(own["seconds"])
    growth = times[-1] / times[-2]
    print(f"ten times the samples take {growth:.1f} times as long on the device: {verdict(growth <= MOST_GROWTH)}")


def _timed_fit(path: Path, device: str, keys: dict[str, Any]) -> tuple[inr.Field, float, float]:
    """The field; the seconds from the start of the plan to the end of training, less those of labelling; and those."""
    plan, deliver, marks = runner._plan, runner._deliver, []
    with _labelling_times() as times:

        def marked(function: Callable[..., Any], *arguments: Any) -> Any:
            marks.append((time.perf_counter(), sum(times)))
            return function(*arguments)

        with mock.patch.multiple(
            runner, _plan=functools.partial(marked, plan), _deliver=functools.partial(marked, deliver)
        ):
            field = fit(path, "sdf", device=device, **keys)
    elapsed, labelling = np.diff(marks, axis=0)[0]
    return field, elapsed - labelling, labelling


def time_shape(path: Path, device: str, count: int, rungs: int | None) -> None:
    """Ever longer fits until one is good enough, then `count` queries in its box."""
    batch = {"train.batch": _BATCH} if device == "cuda" else {}
    _timed_fit(path, device, LADDER[0] | batch)  # Compiles the kernels.
    print("\n| keys | fit, s | labelling, s | near-surface IoU |\n|---|---|---|---|")
    for keys in LADDER[:rungs]:
        field, fitting, labelling = _timed_fit(path, device, keys | batch)
        print(f"| {keys | batch} | {fitting:.2f} | {labelling:.2f} | {field.report['iou_near']:.4f} |", flush=True)
        if is_good := field.report["iou_near"] >= IOU:
            break
    print(f"IoU {IOU} in {MOST_SECONDS} s: {verdict(is_good and fitting <= MOST_SECONDS)}\n")

    units, (low, high) = torch.rand(count, 3, device=device), torch.tensor(field.bounds, device=device).float()
    inside, beyond = low + (high - low) * units, low + (high - low) * (2 * units - 0.5)
    module = field.to_torch().to(device)
    queries = {
        "field(points)": (field, inside),
        "field(points), in a box twice as wide": (field, beyond),
        "field.gradient(points)": (field.gradient, inside),
        "field.to_torch()(points)": (module, inside),
    }
    for name, (query, points) in queries.items():
        with torch.inference_mode():
            rate = count / seconds(functools.partial(query, points), device, 3)
        target = f": {verdict(rate >= LEAST_RATE)}" if name == "field(points)" else ""
        print(f"{name}, {rate / 1e6:.1f} million points a second{target}", flush=True)
