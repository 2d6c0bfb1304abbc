"""The part of check_gpu.py that uses a GPU as a user does: through `inr.fit` and `field(tensor)`."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
import math
import os
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
import trimesh
from gpu_timing import on_waiting, seconds, verdict
from pytorch_lightning.callbacks import LambdaCallback
from scipy.ndimage import gaussian_filter

import inr
from benchmarks.races import _labelling_times
from inr.nn import SeparableSpline
from inr.training import ClipFactors

IOU = 0.984
MOST_SECONDS = 2
LEAST_RATE = 1e9
_GOLDEN = Path(__file__).parents[1] / "tests" / "golden"

fit = functools.partial(inr.fit, progress=False)


def scan(*shape: int) -> np.ndarray:
    """Textured objects in empty space, as uint8. Along an axis of over 150 samples, they repeat in mirror image."""
    noise = np.random.default_rng(0).standard_normal([min(n, 150) for n in shape], np.float32)
    blobs = gaussian_filter(noise, 5)
    part = gaussian_filter((blobs > 0.3 * blobs.std()) * (150 + 80 * gaussian_filter(noise, 1)), 0.9).clip(0, 255)
    return np.pad(part.astype(np.uint8), [(0, n - m) for n, m in zip(shape, part.shape)], "symmetric")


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
        print(f"queries, {kind}: as on the host, and without waiting")


def count_waits(device: str, steps: int) -> None:
    """From two fits, one twice as long. The loss is read at most every 50 steps, and SOAP refreshes every 20."""
    for recipe, signal in (("sdf", trimesh.creation.box()), ("image-global", scan(64, 64))):
        counts = []
        for count in (10, 2 * steps, steps):  # The first copies tables.
            with warnings.catch_warnings(record=True, action="always") as caught, on_waiting(device, "warn"):
                fit(signal, recipe, device=device, params=5000, **{"train.steps": count})
            counts.append(sum("synchroniz" in str(each.message) for each in caught))
        print(f"{recipe}: the host waits {(counts[1] - counts[2]) / steps:.2f} times a step")


def check_grid_fit(device: str) -> None:
    """The solver runs on the CPU, whatever device is named."""
    for samples in (scan(64, 64), scan(24, 24, 24)):
        expected, found = (fit(samples, device=name, psnr=40) for name in ("cpu", device))
        assert found.report["bytes"] == expected.report["bytes"] and found.report["psnr"] >= 40, found.report
    print(f"a grid's default fit takes device={device}, and gives the CPU's file")


def _small_fit(device: str) -> inr.Field:
    return fit(scan(64, 64), "image-global", device=device, **{"train.steps": 50})


def check_current_device() -> None:
    last = torch.cuda.device_count() - 1
    torch.cuda.set_device(last)
    environment = {name: value for name, value in os.environ.items() if name.startswith("CUDA")}

    def allocations() -> list[int]:
        return [torch.cuda.memory_stats(n).get("allocation.all.allocated", 0) for n in range(last + 1)]

    for device in ("auto", "cuda"):
        before = allocations()
        _small_fit(device)
        assert np.flatnonzero(np.subtract(allocations(), before)).tolist() == [last], "another GPU was used"
        assert torch.cuda.current_device() == last, "the current device changed"
        found = {name: value for name, value in os.environ.items() if name.startswith("CUDA")}
        assert found == environment, f"the environment changed to {found}"
    print(f"fits use the current device, cuda:{last}, and leave it and the environment as they were")


def check_gpu_without_kernels() -> None:
    """To be called before CUDA starts. These variables leave the process's driver with no code that it may load."""
    os.environ.update(CUDA_FORCE_PTX_JIT="1", CUDA_DISABLE_PTX_JIT="1")
    assert torch.cuda.is_available()
    with contextlib.suppress(RuntimeError):
        torch.ones(1, device="cuda").item()
        raise AssertionError("the GPU still runs kernels, so nothing was checked")
    assert _small_fit("auto").report["psnr"] == _small_fit("cpu").report["psnr"]
    print("auto passes over a GPU for which torch has no kernels")


def check_mixed_precision(device: str) -> None:
    """A step of SGD is as long as its gradient, so it shows how that was clipped."""

    class Descent(pl.LightningModule):
        def __init__(self, layer: SeparableSpline) -> None:
            super().__init__()
            self.layer = layer

        def training_step(self, points: torch.Tensor) -> torch.Tensor:
            return (self.layer(points) - points[:, :1]).square().mean()

        def configure_optimizers(self) -> Any:
            return torch.optim.SGD(self.parameters(), 0.1, fused=True)

    start, batches = SeparableSpline(2, 8, 16), [torch.rand(500, 2)]
    quiet: Any = dict.fromkeys(("logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar"), False)
    steps = []
    for precision in ("32-true", "16-mixed"):
        layer, options = copy.deepcopy(start), quiet | {"precision": precision, "callbacks": [ClipFactors(0.01)]}
        trainer = pl.Trainer(accelerator=device, devices=1, max_steps=1, **options)
        trainer.fit(Descent(layer), iter(batches))
        steps.append(layer.coefficients.cpu() - start.coefficients)
    torch.testing.assert_close(steps[1], steps[0], rtol=0, atol=0.01 * steps[0].abs().max().item())
    print("ClipFactors takes the same step under 16-mixed precision with a fused optimiser")


def check_own_model(device: str) -> None:
    """It is trained in place, on the device, by the caller's loss, and is left where it was."""
    torch.manual_seed(0)
    model, seen = SeparableSpline(2, 16, 32).to(device), set()

    def loss(model: Any, batch: dict[str, Any]) -> torch.Tensor:
        seen.add(batch["values"].device.type)
        predicted = model(batch["points"]) if "points" in batch else model.on_grid(batch["axes"])
        return (predicted - batch["values"]).abs().mean()

    before, keys = model.coefficients.detach().clone(), {"loss": loss, "train.steps": 300}
    expected = fit(scan(64, 64), model=copy.deepcopy(model), device="cpu", **keys).report["psnr"]
    seen.clear()
    psnr = fit(scan(64, 64), model=model, **keys).report["psnr"]
    assert seen == {device} and psnr > expected - 1, (seen, psnr, expected)
    assert model.coefficients.device == before.device and not torch.equal(model.coefficients, before)
    print(f"a caller's own model and loss: {psnr:.1f} dB, and {expected:.1f} dB on the CPU")


def check_two_gpus() -> None:
    one, two = (fit(scan(64, 64), "image-global", device="cuda", devices=n).report["psnr"] for n in (1, 2))
    assert two > one - 1, (one, two)
    print(f"two GPUs: {two:.2f} dB, and one: {one:.2f} dB")


def check_shape_fit(device: str, **keys: int) -> None:
    """`auto` must train on the device too."""
    mesh, seen = trimesh.creation.torus(1, 0.3), []
    watch = LambdaCallback(on_train_start=lambda _, module: seen.append(module.device.type))
    expected = fit(mesh, device="cpu", **keys).report["iou_near"]
    for name in (device, "auto"):
        found = fit(mesh, device=name, callbacks=[watch], **keys).report
        assert seen.pop() == device and found["iou_near"] > expected - 0.002, (name, found, expected)
        assert found["components"] == 1 and found["parameters"] <= keys.get("params", math.inf), found
        print(f"device={name}: a near-surface IoU of {found['iou_near']:.4f}, and {expected:.4f} on the CPU")


def _timed_fit(mesh: Any, device: str, keys: dict[str, int]) -> tuple[inr.Field, float, float, float]:
    """The field; the seconds from the call to the end of training, less those of labelling; of these, the seconds of
    training; and those of labelling."""
    marks = []

    def mark(*_: Any) -> None:
        torch.get_device_module(device).synchronize()
        marks.append((time.perf_counter(), sum(times)))

    with _labelling_times() as times:
        start = time.perf_counter()
        field = fit(
            mesh, "sdf", device=device, callbacks=[LambdaCallback(on_train_start=mark, on_train_end=mark)], **keys
        )
    (began, before), (ended, labelling) = marks
    return field, ended - start - labelling, ended - began - (labelling - before), labelling


def time_shape(path: Path, device: str, budgets: Sequence[dict[str, int]], count: int) -> Iterator[None]:
    """Fits with no options and to each of the `budgets`, on the CPU and on the device; then `count` queries."""
    mesh = trimesh.load(path)
    field = _timed_fit(mesh, device, {})[0]
    queries = _queries(field, device, count)
    for query in queries.values():
        query()
    for keys in budgets:
        _timed_fit(mesh, device, keys | {"train.steps": 20})
    yield
    for name, query in queries.items():
        rate = count / seconds(query, device, 3)
        target = f": {verdict(rate >= LEAST_RATE)}" if name == "field(points)" else ""
        print(f"{name}, {rate / 1e6:.1f} million points a second{target}")
    print("| options | device | fit, s | of it Adam, s | labelling, s | whole call, s | near-surface IoU |")
    print("|---" * 7 + "|")
    quickest = math.inf
    for keys, each in itertools.product([{}, *budgets], dict.fromkeys(["cpu", device])):
        field, *times = _timed_fit(mesh, each, keys)
        iou, row = field.report["iou_near"], " | ".join(f"{took:.2f}" for took in (*times, field.report["seconds"]))
        print(f"| {keys or 'none'} | {each} | {row} | {iou:.4f} |")
        if each == device and iou >= IOU:
            quickest = min(quickest, times[0])
    print(f"IoU {IOU} in {MOST_SECONDS} s: {verdict(quickest <= MOST_SECONDS)}")


def _queries(field: inr.Field, device: str, count: int) -> dict[str, Callable[[], object]]:
    units, (low, high) = torch.rand(count, 3, device=device), torch.tensor(field.bounds, device=device).float()
    inside, beyond = low + (high - low) * units, low + (high - low) * (2 * units - 0.5)
    module = field.to_torch().requires_grad_(False).to(device)
    return {
        "field(points)": lambda: field(inside),
        "field(points), in a box twice as wide": lambda: field(beyond),
        "field.gradient(points)": lambda: field.gradient(inside),
        "field.to_torch()(points)": lambda: module(inside),
    }
