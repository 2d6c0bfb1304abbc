"""Check and time all that runs on a GPU: the Triton kernels, the solver, fits by gradient descent, and queries.

python tools/check_gpu.py [--data DIR]       on a GPU: check, then time; DIR holds meshes/armadillo.obj
python tools/check_gpu.py --interpret        without one: check the kernels in Triton's interpreter
python tools/check_gpu.py --compile          without one: compile them for an H100, and report registers and spills
python tools/check_gpu.py --rehearse         without one: run the rest on the CPU, at a small size
"""

from __future__ import annotations

import argparse
import functools
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

if "--interpret" in sys.argv:
    os.environ["TRITON_INTERPRET"] = "1"  # Read when Triton is imported, which torch may do.

import gpu_fits
import numpy as np
import torch
from gpu_fits import seconds, verdict
from torch import Tensor

from inr.field.exterior_torch import nearest_balls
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
    "float64 points": (Lattice.uniform([9, 14, 6], 3, 4), 3, 1, up_to(3, 0)),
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
    points, weights = (
        points.to(device, torch.float64 if "float64" in name else dtype),
        level.weights if channels else None,
    )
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
    points, balls, wanted, found = search_balls(device)
    gaps = torch.cdist(points.double(), balls[:, :3].double()) - balls[:, 3]
    chosen = (gaps.gather(1, each.long()[:, None])[wanted] for each in (found, nearest_balls(points, balls)))
    torch.testing.assert_close(*chosen, rtol=0, atol=1e-6)
    print("nearest balls: agrees with the reference", flush=True)


def search_balls(device: str) -> tuple[Tensor, ...]:
    """Points, balls, which points are wanted (none in the first programs), and the kernel's answer."""
    from inr.kernels import gpu

    torch.manual_seed(0)
    points, balls = torch.randn(500, 3).to(device), torch.rand(37, 4).to(device)
    wanted = (torch.arange(500, device=device) > 300) & (points[:, 0] > 0)
    return points, balls, wanted, gpu.nearest_balls(points, balls, wanted)


def check_no_waiting() -> None:
    """After its first, a training step with both callbacks' work must not make the host wait."""
    from inr.training.callbacks import clip_factors, normalise_factors

    points, axes = torch.rand(4096, 3, device="cuda"), [torch.rand(8, device="cuda")] * 3
    for level in (SeparableSpline(3, 32, 16).cuda(), PatchSpline(3, 2, 16, 8).cuda()):
        optimiser = torch.optim.Adam(level.parameters(), fused=True)
        for mode in ("default", "error"):
            with gpu_fits.on_waiting("cuda", mode):
                (level(points).sum() + level.hessian(points).sum() + level.on_grid(axes).sum()).backward()
                clip_factors(level, 1.0)
                optimiser.step()
                normalise_factors(level, [optimiser])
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

    for kernel in (gpu_loops.forward, gpu_loops.backward, gpu_loops.nearest_balls):
        kernel.run = functools.partial(build, kernel.run)
    for name in names or [*CASES, "balls"]:
        built.clear()
        search_balls("cpu") if name == "balls" else results(name, autograd.evaluate, "cpu", torch.float32, 45)
        for kernel, cubin in built.items():
            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_bytes(cubin)
                usage = subprocess.check_output(
                    [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
                )
            registers, stack = re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0]
            print(f"{name}, {kernel}: compiles for sm_90 with {registers} registers, {stack} bytes spilt", flush=True)


def time_layer(device: str, count: int, ranks: tuple[int, ...]) -> None:
    """The floors rest on a large copy and a float32 matrix product, both timed here."""
    block, matrix = torch.empty(256 * count, device=device), torch.rand(*[4 * int(count**0.5)] * 2, device=device)
    bandwidth = 2 * block.nbytes / seconds(block.clone, device)
    flops = 2 * len(matrix) ** 3 / seconds(lambda: matrix @ matrix, device)
    print(f"\n{count} points, D=3, grid 256; {bandwidth / 1e9:.0f} GB/s, {flops / 1e12:.2f} TFLOP/s")
    print("| rank | forward + backward, ms | x reference | x compiled | x memory floor | x arithmetic floor | 5x, 2x |")
    print("|---" * 7 + "|")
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
        print(
            f"| {rank} | {ours * 1e3:.3f} | {ratios} | {verdict(plain >= 5 * ours and compiled >= 2 * ours)} |",
            flush=True,
        )


def run(device: str, data: Path | None, is_small: bool) -> None:
    gpu_fits.check_solver(device)
    gpu_fits.check_queries(device)
    gpu_fits.count_waits(device, 10 if is_small else 500)
    count = 1 << (12 if is_small else 20)
    time_layer(device, count, (64,) if is_small else (64, 128, 256))
    gpu_fits.time_solver(device, (20, 43) if is_small else (128, 300, 640))
    if data:
        gpu_fits.time_shape(data / "meshes" / "armadillo.obj", device, 16 * count, 1 if is_small else None)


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
        print("A rehearsal on the CPU: these are not GPU figures.")
        with gpu_fits.rehearsing():
            return run(gpu_fits.STAND_IN, options.data, is_small=True)
    if not torch.cuda.is_available() or not autograd.suits_triton(torch.zeros(1, device="cuda")):
        sys.exit("there is no GPU that Triton can use; try --interpret, --compile or --rehearse")
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    check("cuda", (0, 1, 45, 20_011))
    check_no_waiting()
    if torch.cuda.device_count() > 1:
        gpu_fits.check_two_gpus()
    run("cuda", options.data, is_small=False)


if __name__ == "__main__":
    with sharing_cores():
        main()
