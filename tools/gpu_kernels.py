"""The part of check_gpu.py that checks, compiles and times the Triton kernels."""

from __future__ import annotations

import functools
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
from gpu_timing import captured, on_waiting, seconds, verdict
from torch import Tensor

from inr.kernels import autograd, reference
from inr.kernels.orders import Orders, up_to
from inr.nn import HashGrid, PatchSpline, SeparableSpline, SplineEncoding, SplineLevel, SplineNetwork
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
    "many terms in a patch": (Lattice.uniform([9, 3, 6], 3, 6), 11, 1, up_to(3, 0)),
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
        points = points[:45].clone()
        points[::2, -1] = np.nan
        found.append(evaluate(lattice, level.starts, level.coefficients, weights, points, orders))
    return [tensor.detach().cpu().double() for tensor in found]


def check(device: str, counts: Sequence[int], names: Sequence[str]) -> None:
    for name in names:
        for count in counts:
            expected = results(name, reference.evaluate, "cpu", torch.float64, count)
            for got, want in zip(results(name, autograd.evaluate, device, torch.float32, count), expected):
                size = want.nan_to_num().abs().max().item() if want.numel() else 0
                torch.testing.assert_close(got, want, rtol=0, atol=TOLERANCE * size, equal_nan=True)
        print(f"{name}: agrees with the reference")


def encoding_results(device: str, dtype: torch.dtype, count: int = 45, **options: Any) -> list[Tensor]:
    """An encoding's features with their gradients, and the parameters' gradients for a random cotangent."""
    torch.manual_seed(0)
    encoding = SplineEncoding(2, (48, 17), 2, 3, 6, rank=37, **options).to(device, dtype)
    values = encoding.derivatives((torch.randint(4096, (count, 2)) / 4096).to(device, dtype), up_to(2, 1))
    gradients = torch.autograd.grad(values, list(encoding.parameters()), torch.randn(values.shape).to(values))
    return [each.detach().cpu().double() for each in (values, *gradients)]


def check_encoding(device: str, **options: Any) -> None:
    """All separable levels take one launch forward, and one backward."""
    from inr.kernels import gpu

    with mock.patch.object(gpu, "_launch", wraps=gpu._launch) as launch:
        found = encoding_results(device, torch.float32, **options)
    assert options or launch.call_count == 2, f"{launch.call_count} launches"
    for got, want in zip(found, encoding_results("cpu", torch.float64, **options), strict=True):
        torch.testing.assert_close(got, want, rtol=0, atol=TOLERANCE * want.abs().max().item())
    print(f"an encoding {options or 'in one launch'}: agrees with the reference")


def check_graph() -> None:
    """A whole step, replayed as a CUDA graph, must train as eager steps do."""
    from inr.training.callbacks import clip_factors, trainable_levels

    points = torch.rand(4096, 3, device="cuda")

    def losses(make: Callable[[], Any], replays: bool) -> Tensor:
        torch.manual_seed(0)
        model = make().cuda()
        optimiser = torch.optim.Adam(model.parameters(), 0.003, fused=True, capturable=True)

        def step() -> Tensor:
            optimiser.zero_grad()
            values, gradients = model.value_and_gradient(points)
            loss = (values - points[:, :1].sin()).square().mean() + 1e-3 * gradients.square().mean()
            loss.backward()
            for level in trainable_levels(model):
                clip_factors(level, 1.0)
            optimiser.step()
            return loss.detach()

        run = captured(step, 3) if replays else step
        return torch.stack([run().clone() for _ in range(10 if replays else 13)])[-10:]

    for make in (
        lambda: SplineNetwork.separable(3, 32, 16, hidden=(16, 16)),
        lambda: SplineEncoding(3, 64, hidden=(16,)),
        lambda: SplineEncoding(3, 64, params=50_000, hidden=(16,)),
        lambda: PatchSpline(3, 2, 16, 8),
    ):
        torch.testing.assert_close(losses(make, True), losses(make, False), rtol=0.05, atol=0)
    print("a replayed CUDA graph trains as eager steps do")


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


def check_many_axes(device: str) -> None:
    """Kernels for all the second derivatives in 10-D would take minutes to compile."""
    level, points = SeparableSpline(10, 4, 3).store("coefficients"), torch.rand(50, 10)
    found, start = [], time.perf_counter()
    for place, dtype in ((device, torch.float32), ("cpu", torch.float64)):
        hessians = level.to(place, dtype).hessian(points.to(place))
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
    spills: list[str] = []

    def build(run: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        binary = run(*arguments, **options | {"warmup": True})
        built[binary.name] = binary.asm["cubin"]

    for kernel in (gpu_loops.forward, gpu_loops.backward):
        kernel.run = functools.partial(build, kernel.run)
    for name in names or [*CASES, "encoding"]:
        built.clear()
        if name == "encoding":
            encoding_results("cpu", torch.float32)
        else:
            results(name, autograd.evaluate, "cpu", torch.float32, 45)
        for kernel, cubin in built.items():
            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_bytes(cubin)
                usage = subprocess.check_output(
                    [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True
                )
            registers, stack = re.findall(r"REG:(\d+) STACK:(\d+)", usage)[0]
            print(f"{name}, {kernel}: compiles for sm_90 with {registers} registers, {stack} bytes spilt")
            spills += [name] * bool(int(stack))
    assert not spills, f"registers spill in: {spills}"


def time_layer(device: str, count: int, ranks: Sequence[int]) -> Iterator[None]:
    """The floors rest on a large copy and a float32 matrix product, both timed here."""
    points, cotangent = torch.rand(count, 3, device=device), torch.randn(count, 1, 1, device=device)
    layers = [SeparableSpline(3, rank, 256).store("coefficients").to(device) for rank in ranks]
    ways = autograd.evaluate, reference.evaluate, torch.compile(reference.evaluate, fullgraph=True, dynamic=False)

    def step(layer: SplineLevel, evaluate: Callable[..., Tensor]) -> list[Tensor]:
        values = evaluate(layer.lattice, layer.starts, layer.coefficients, layer.weights, points, ((0, 0, 0),))
        return [values, *torch.autograd.grad(values, list(layer.parameters()), cotangent)]

    for layer in layers:
        for ours, plain, _ in zip(*(step(layer, way) for way in ways)):
            # At this size the points are not on a lattice of exact numbers, and the reference is in float32 too.
            torch.testing.assert_close(ours, plain, rtol=0, atol=10 * TOLERANCE * plain.abs().max().item())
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


def time_encoding(device: str, counts: Sequence[int]) -> Iterator[None]:
    """Beside the hash grid in PyTorch, each with 32 outputs in 3-D."""
    encodings = SplineEncoding(3).to(device), HashGrid(3, 1, 1 << 11, 256).to(device).encode
    batches = [(torch.rand(count, 3, device=device), torch.randn(count, 32, device=device)) for count in counts]

    def step(encode: Callable[[Tensor], Tensor], points: Tensor, cotangent: Tensor) -> None:
        encode(points).backward(cotangent)

    for batch in batches:
        step(encodings[0], *batch)
    yield
    for count, batch in zip(counts, batches):
        ours, peer = (seconds(functools.partial(step, encode, *batch), device, 3) for encode in encodings)
        print(f"{count} points: {ours * 1e3:.2f} ms, and the hash grid {peer * 1e3:.2f}: {verdict(peer >= 5 * ours)}")
