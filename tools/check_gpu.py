"""Check the Triton kernels against the reference, and time them.

python tools/check_gpu.py [--data DIR]       on a GPU: check, then time; DIR holds meshes/armadillo.obj
python tools/check_gpu.py --interpret        without one: check in Triton's interpreter
python tools/check_gpu.py --compile          without one: compile for an H100, and report registers and spills
python tools/check_gpu.py --rehearse         without one: run the timing code on the CPU kernels, at a small size
"""

from __future__ import annotations

import argparse
import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

if "--interpret" in sys.argv:
    os.environ["TRITON_INTERPRET"] = "1"  # Read when Triton is imported, which torch may do.

import numpy as np
import torch
from torch import Tensor

from inr.kernels import autograd, reference
from inr.kernels.crowding import sharing_cores
from inr.kernels.orders import Orders, up_to
from inr.nn import PatchSpline, SeparableSpline, SplineLevel
from inr.splines.lattice import Lattice

TOLERANCE = 1e-4
NARROW_ENDS = Lattice(3, ((0, 1, 4, 9, 11), (0, 7), (0, 2, 6)), (7.5, 4.0, 2.5), (0.25, 0.0, 0.5))
CASES: dict[str, tuple[Lattice, int, int, Orders]] = {
    # The lattice, the highest rank, the channels (0 for the bare products) and the orders.
    "value": (Lattice.uniform([9, 4, 6]), 64, 1, up_to(3, 0)),
    "patches": (Lattice.uniform([14, 9], 3, 4), 5, 3, up_to(2, 1)),
    "gradient, odd rank": (Lattice.uniform([9, 4, 6]), 37, 1, up_to(3, 1)),
    "line, one term": (Lattice.uniform([7], 5), 1, 1, up_to(1, 2)),
    "linear, six channels": (Lattice.uniform([5, 1], 1), 17, 6, up_to(2, 2)),
    "products": (Lattice.uniform([3, 5, 2, 4], 2), 19, 0, ((0, 0, 0, 0), (1, 0, 2, 0))),
    "narrow ends": (NARROW_ENDS, 6, 1, up_to(3, 0)),
    "patch products": (Lattice.uniform([9, 6], 2, 2), 3, 0, ((1, 1),)),
}


def results(name: str, evaluate: Callable[..., Tensor], device: str, dtype: torch.dtype, count: int) -> list[Tensor]:
    """A case's values, its gradients for a random cotangent, and its values where some points are NaN."""
    lattice, rank, channels, orders = CASES[name]
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    ranks = rng.integers(0, rank + 1, lattice.patches)
    ranks.flat[-1] = rank
    level = SplineLevel(lattice, ranks, channels or 1)
    torch.nn.init.normal_(level.weights)
    level.to(device, dtype)
    # Multiples of 2^-12 fall in the same span in any precision, so derivatives that jump at knots can be compared.
    points = torch.randint(-200, 4300, (count, lattice.dims)) / 4096
    special = torch.tensor([0, 1, 0.5, -np.inf, np.inf])[:count]
    points[: len(special), 0] = special
    points, weights = points.to(device, dtype), level.weights if channels else None
    values = evaluate(lattice, level.starts, level.coefficients, weights, points, orders)
    learned = [level.coefficients, level.weights][: 1 + bool(channels)]
    found = [values, *torch.autograd.grad(values, learned, torch.randn(values.shape).to(values))]
    if channels:
        points = points[:8].clone()
        points[::2, -1] = np.nan
        found.append(evaluate(lattice, level.starts, level.coefficients, weights, points, orders))
    return [tensor.detach().cpu().double() for tensor in found]


def check(device: str, counts: tuple[int, ...]) -> None:
    for name in CASES:
        for count in counts:
            expected = results(name, reference.evaluate, "cpu", torch.float64, count)
            for got, want in zip(results(name, autograd.evaluate, device, torch.float32, count), expected):
                size = want.nan_to_num().abs().max().item() if want.numel() else 0
                torch.testing.assert_close(got, want, rtol=0, atol=TOLERANCE * size, equal_nan=True)
        print(f"{name}: agrees with the reference", flush=True)


def check_no_waiting() -> None:
    """After its first, a training step with both callbacks' work must not make the host wait."""
    from inr.training.callbacks import clip_factors, normalise_factors

    points, axes = torch.rand(4096, 3, device="cuda"), [torch.rand(8, device="cuda")] * 3
    for level in (SeparableSpline(3, 32, 16).cuda(), PatchSpline(3, 2, 16, 8).cuda()):
        optimiser = torch.optim.Adam(level.parameters(), fused=True)
        for mode in ("default", "error"):
            torch.cuda.set_sync_debug_mode(mode)
            (level(points).sum() + level.hessian(points).sum() + level.on_grid(axes).sum()).backward()
            clip_factors(level, 1.0)
            optimiser.step()
            normalise_factors(level, [optimiser])
        torch.cuda.set_sync_debug_mode("default")
    print("a step does not wait for the device")


def compile_only(names: list[str]) -> None:
    """Triton's own launch path, up to the binary, with a driver that only names the target."""
    import triton
    from triton.backends.compiler import GPUTarget

    from inr.kernels import gpu_loops

    target = GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(
        SimpleNamespace(get_current_target=lambda: target, get_current_device=lambda: 0, get_current_stream=lambda _: 0)
    )
    built: dict[str, bytes] = {}

    def build(run: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        binary = run(*arguments, **options | {"warmup": True})
        built.setdefault(binary.name, binary.asm["cubin"])

    for kernel in (gpu_loops.forward, gpu_loops.backward):
        kernel.run = functools.partial(build, kernel.run)
    for name in names or CASES:
        built.clear()
        results(name, autograd.evaluate, "cpu", torch.float32, 45)
        for kernel, cubin in built.items():
            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_bytes(cubin)
                usage = subprocess.check_output(
                    [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
                )
            registers, stack = re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0]
            print(f"{name}, {kernel}: compiles for sm_90 with {registers} registers, {stack} bytes spilt", flush=True)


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


def time_layer(device: str, count: int, ranks: tuple[int, ...]) -> None:
    """The floors rest on a large copy and a float32 matrix product, both timed here."""
    block, matrix = torch.empty(256 * count, device=device), torch.rand(*[4 * int(count**0.5)] * 2, device=device)
    bandwidth = 2 * block.nbytes / seconds(block.clone, device)
    flops = 2 * len(matrix) ** 3 / seconds(lambda: matrix @ matrix, device)
    print(f"\n{count} points, D=3, grid 256; {bandwidth / 1e9:.0f} GB/s, {flops / 1e12:.2f} TFLOP/s")
    print("| rank | forward + backward, ms | x reference | x compiled | over memory floor | over arithmetic floor |")
    print("|---|---|---|---|---|---|")
    points, cotangent = torch.rand(count, 3, device=device), torch.randn(count, 1, 1, device=device)
    for rank in ranks:
        layer = SeparableSpline(3, rank, 256).to(device)

        def step(evaluate: Callable[..., Tensor], layer: SplineLevel = layer) -> None:
            values = evaluate(layer.lattice, layer.starts, layer.coefficients, layer.weights, points, ((0, 0, 0),))
            torch.autograd.grad(values, list(layer.parameters()), cotangent)

        torch.compiler.reset()
        ways = (autograd.evaluate, reference.evaluate, torch.compile(reference.evaluate, fullgraph=True))
        ours, plain, compiled = (seconds(functools.partial(step, way), device) for way in ways)
        # Each pass reads a point and moves one value. A term takes 15 multiply-adds forward and 32 backward.
        memory, arithmetic = (32 * count + 3 * layer.coefficients.nbytes) / bandwidth, 2 * 47 * rank * count / flops
        ratios = " | ".join(
            f"{ratio:.1f}" for ratio in (plain / ours, compiled / ours, ours / memory, ours / arithmetic)
        )
        print(f"| {rank} | {ours * 1e3:.3f} | {ratios} |", flush=True)


def shape_fits(path: Path, device: str, ladder: tuple[int, ...]) -> Iterator[tuple[str, float, torch.nn.Module]]:
    """Fits by the recipe `sdf` with ever more steps: a line of the table, the near-surface IoU and the network."""
    import pytorch_lightning as pl

    from inr.formats.signals import read_signal
    from inr.recipes.library import resolve
    from inr.recipes.plan import Job
    from inr.recipes.shapes import plan_shape
    from inr.recipes.surroundings import quiet_lightning

    for steps in ladder:
        recipe = resolve("sdf", {"train.steps": steps})
        signal, start = read_signal(path, recipe.input), time.perf_counter()
        plan = plan_shape(Job(signal, recipe))
        quiet: dict[str, Any] = dict.fromkeys(("logger", "enable_checkpointing", "enable_model_summary"), False)
        _ = plan.data.tensors  # The labels are made when they are first asked for.
        ready = time.perf_counter()
        with quiet_lightning():
            trainer = pl.Trainer(
                accelerator=device,
                devices=1,
                max_epochs=1,
                callbacks=plan.callbacks,
                enable_progress_bar=False,
                **quiet,
            )
            trainer.fit(plan.module, datamodule=plan.data)
        trained, field = time.perf_counter(), plan.export()
        iou = plan.measure(field)["iou_near"]
        line = f"| {steps} | {ready - start:.2f} | {trained - ready:.2f} | {iou:.4f} |"
        yield line, iou, field.to_torch().network.to(device)


def time_shape(path: Path, device: str, count: int, ladder: tuple[int, ...]) -> None:
    next(shape_fits(path, device, (20,)))  # Compiles the kernels.
    print("\n| steps | labels and start, s | training, s | near-surface IoU |\n|---|---|---|---|")
    for line, iou, network in shape_fits(path, device, ladder):  # noqa: B007
        print(line, flush=True)
        if iou >= 0.984:
            break
    with torch.inference_mode():
        rate = count / seconds(functools.partial(network, torch.rand(count, 3, device=device)), device)
    print(f"queries on the last fit: {rate / 1e6:.0f} million points a second")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, metavar="DIR")
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--interpret", action="store_true")
    modes.add_argument("--compile", nargs="*", metavar="CASE")
    modes.add_argument("--rehearse", action="store_true")
    options = parser.parse_args()
    if options.interpret or options.compile is not None:
        with mock.patch.object(autograd, "_on_cpu", autograd._on_cuda):
            return check("cpu", (0, 45)) if options.interpret else compile_only(options.compile)
    if options.rehearse:
        device, count, ranks, ladder = "cpu", 1 << 12, (64,), (100,)
        print("A rehearsal on the CPU: these are not GPU figures.")
    else:
        device, count, ranks, ladder = "cuda", 1 << 20, (64, 128, 256), (250, 500, 1000, 2000, 4000, 8000)
        if not torch.cuda.is_available() or not autograd.suits_triton(torch.zeros(1, device=device)):
            sys.exit("there is no GPU that Triton can use; try --interpret, --compile or --rehearse")
        print(torch.cuda.get_device_name(), "with torch", torch.__version__)
        check(device, (0, 1, 45, 20_011))
        check_no_waiting()
    time_layer(device, count, ranks)
    if options.data:
        time_shape(options.data / "meshes" / "armadillo.obj", device, 16 * count, ladder)


if __name__ == "__main__":
    with sharing_cores():
        main()
