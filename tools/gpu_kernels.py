"""The part of check_gpu.py that checks, compiles and times the Triton kernels."""

from __future__ import annotations

import contextlib
import functools
import itertools
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
from gpu_timing import on_waiting, seconds, verdict
from torch import Tensor

from inr.field import exterior_torch
from inr.kernels import autograd, reference
from inr.kernels.orders import Orders, up_to
from inr.nn import PatchSpline, SeparableSpline, SplineLevel
from inr.splines.lattice import Lattice

TOLERANCE = 1e-4
KERNELS = "forward", "backward", "backward_sorted", "nearest_balls", "exterior_distances"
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
    "sorted": (Lattice.uniform([9, 4, 6]), 37, 1, up_to(3, 0)),
    "sorted gradient, three channels": (Lattice.uniform([3, 11], 2), 5, 3, up_to(2, 1)),
    "sorted products, float64 points": (Lattice.uniform([6]), 19, 0, up_to(1, 0)),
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


def kernel_results(name: str, device: str, count: int) -> list[Tensor]:
    """The cases that are named so take the path of a large batch, whatever their size."""
    from inr.kernels import gpu

    with mock.patch.multiple(gpu, MANY_POINTS=1, RUN=3) if "sorted" in name else contextlib.nullcontext():
        return results(name, autograd.evaluate, device, torch.float32, count)


def check(device: str, counts: Sequence[int], names: Sequence[str]) -> None:
    for name in names:
        for count in counts:
            expected = results(name, reference.evaluate, "cpu", torch.float64, count)
            for got, want in zip(kernel_results(name, device, count), expected):
                size = want.nan_to_num().abs().max().item() if want.numel() else 0
                torch.testing.assert_close(got, want, rtol=0, atol=TOLERANCE * size, equal_nan=True)
        print(f"{name}: agrees with the reference")


def exterior_results(device: str, by_kernels: bool) -> list[Tensor]:
    """A shape's distances about its box, alone and with their gradients. The first programs' points are all inside."""
    anchors = np.random.default_rng(0).integers(0, [255, 255, 255, 20], (37, 4), np.uint8)
    exterior = exterior_torch.DeviceExterior(
        anchors, np.array([[0.0, 1, 2], [3, 3, 3]]), torch.device(device), torch.float64
    )
    torch.manual_seed(0)
    units = torch.cat([torch.rand(300, 3), 3 * torch.randn(200, 3)]).to(device, torch.float64)
    values, gradients = torch.randn(500, 4).to(units).split([1, 3], dim=1)
    with mock.patch.object(exterior_torch, "suits_triton", lambda _: by_kernels):
        return [*exterior.extend(units, [values[:, 0]]), *exterior.extend(units, [values[:, 0], gradients])]


def check_balls(device: str) -> None:
    torch.testing.assert_close(
        exterior_results(device, True), exterior_results(device, False), rtol=TOLERANCE, atol=TOLERANCE
    )
    print("distances outside the box: agrees with the reference")


def check_no_waiting() -> None:
    """After its first, a training step with both callbacks' work must not make the host wait."""
    from inr.training.callbacks import clip_factors, normalise_factors

    points, axes = torch.rand(4096, 3, device="cuda"), [torch.rand(8, device="cuda")] * 3
    for level in (SeparableSpline(3, 32, 16).cuda(), PatchSpline(3, 2, 16, 8).cuda()):
        optimiser = torch.optim.Adam(level.parameters(), fused=True)
        for mode in ("default", "error"):
            with on_waiting("cuda", mode):
                (level(points).sum() + level.hessian(points).sum() + level.on_grid(axes).sum()).backward()
                clip_factors(level, 1.0)
                optimiser.step()
                normalise_factors(level, [optimiser])
    print("a step does not wait for the device")


def check_many_axes() -> None:
    """Kernels for all the second derivatives in 10-D would take minutes to compile."""
    level, points = SeparableSpline(10, 4, 3), torch.rand(50, 10)
    found, start = [], time.perf_counter()
    for device, dtype in (("cuda", torch.float32), ("cpu", torch.float64)):
        hessians = level.to(device, dtype).hessian(points.to(device))
        found.append(torch.autograd.grad(hessians.square().sum(), level.coefficients)[0].cpu().double())
    torch.testing.assert_close(*found, rtol=0, atol=TOLERANCE * found[1].abs().max().item())
    print(f"a Hessian's backward in 10-D: agrees with the reference, in {time.perf_counter() - start:.1f} s")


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

    for kernel in (getattr(gpu_loops, name) for name in KERNELS):
        kernel.run = functools.partial(build, kernel.run)
    for name in names or [*CASES, "balls"]:
        built.clear()
        with contextlib.suppress(IndexError):  # No kernel runs, so the numbers of the nearest balls are arbitrary.
            exterior_results("cpu", True) if name == "balls" else kernel_results(name, "cpu", 45)
        for kernel, cubin in built.items():
            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_bytes(cubin)
                usage = subprocess.check_output(
                    [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
                )
            registers, stack = re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0]
            print(f"{name}, {kernel}: compiles for sm_90 with {registers} registers, {stack} bytes spilt")


def time_layer(device: str, count: int, ranks: Sequence[int]) -> Iterator[None]:
    """The floors rest on a large copy and a float32 matrix product, both timed here."""
    points, cotangent = torch.rand(count, 3, device=device), torch.randn(count, 1, 1, device=device)
    layers = [SeparableSpline(3, rank, 256).to(device) for rank in ranks]
    ways = autograd.evaluate, reference.evaluate, torch.compile(reference.evaluate, fullgraph=True, dynamic=False)

    def step(layer: SplineLevel, evaluate: Callable[..., Tensor]) -> None:
        values = evaluate(layer.lattice, layer.starts, layer.coefficients, layer.weights, points, ((0, 0, 0),))
        torch.autograd.grad(values, list(layer.parameters()), cotangent)

    for layer, way in itertools.product(layers, ways):
        step(layer, way)
    yield
    block, matrix = torch.rand(256 * count, device=device), torch.rand(*[4 * int(count**0.5)] * 2, device=device)
    bandwidth = 2 * block.nbytes / seconds(block.clone, device)
    flops = 2 * len(matrix) ** 3 / seconds(lambda: matrix @ matrix, device)
    print(f"{count} points, D=3, grid 256; {bandwidth / 1e9:.0f} GB/s, {flops / 1e12:.2f} TFLOP/s")
    print("| rank | forward + backward, ms | x reference | x compiled | x memory floor | x arithmetic floor | 5x, 2x |")
    print("|---" * 7 + "|")
    for layer in layers:
        ours, plain, compiled = (seconds(functools.partial(step, layer, way), device) for way in ways)
        # Each pass reads a point and moves one value. A term takes 15 multiply-adds forward and 32 backward.
        memory = (32 * count + 3 * layer.coefficients.nbytes) / bandwidth
        arithmetic = 2 * 47 * layer.rank * count / flops
        ratios = plain / ours, compiled / ours, ours / memory, ours / arithmetic
        row = " | ".join(f"{ratio:.1f}" for ratio in ratios)
        print(f"| {layer.rank} | {ours * 1e3:.3f} | {row} | {verdict(plain >= 5 * ours and compiled >= 2 * ours)} |")
