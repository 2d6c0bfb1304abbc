"""The part of check_gpu.py that builds tiny-cuda-nn, and races `SplineEncoding` to its quality.

Each side trains through PyTorch on the same batches, with fused Adam, eagerly and as a replayed CUDA graph. The peer's
quality is the best of its settings after `STEPS`. Ours gets ever more steps, until it reaches that.
"""

from __future__ import annotations

import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from gpu_timing import captured, verdict
from PIL import Image
from torch import Tensor, nn

from benchmarks import encoding_tasks
from benchmarks.encoding_tasks import Task
from benchmarks.inputs import loaded
from inr.nn import HashGrid, SplineEncoding
from inr.runtime.files import cache_folder
from inr.training.optimisers import ADAM, Schedule

STEPS, BATCH = 1000, 1 << 18
SHARES = 1 / 8, 1 / 4, 1 / 2, 1, 2
"""Of `STEPS`, for our side."""
OURS = {"separable": {}, "rank 128": {"rank": 128, "features": 16}, "hashed, 10 M": {"params": 10_000_000}}
WARM_UPS = 3


def _scan(data: Path) -> np.ndarray:
    return loaded(data / "volumes" / "bonsai.nii.gz").samples[..., 0]


TASKS: dict[str, Callable[[Path, str], Task]] = {
    "photograph": lambda data, device: encoding_tasks.regression(
        "photograph", np.array(Image.open(data / "photos" / "Path_2560x1600.jpg")), 2, device
    ),
    "volume": lambda data, device: encoding_tasks.regression("volume", _scan(data), 3, device),
    "shape": lambda data, device: encoding_tasks.shape(
        "shape", data / "meshes" / "dragon.ply", 1 << (22 if device == "cuda" else 12), device
    ),
    "radiance field": lambda data, device: encoding_tasks.radiance("radiance field", _scan(data), 128, device),
}


def built_peer(source: Path) -> Path:
    """The folder to import `tinycudann` from. It is built once for each source, release of torch and kind of GPU."""
    architecture = "".join(map(str, torch.cuda.get_device_capability()))
    key = hashlib.sha256(repr((source.resolve(), source.stat().st_mtime, torch.__version__, architecture)).encode())
    folder = Path(cache_folder(), "peers", f"tiny-cuda-nn-{key.hexdigest()[:12]}")
    if not (folder / "done").exists():
        if source.is_dir():
            shutil.copytree(source, folder / "source", dirs_exist_ok=True)
        else:
            with tarfile.open(source) as archive:
                archive.extractall(folder / "source", filter="data")
        if (bindings := next(folder.glob("source/**/bindings/torch"), None)) is None:
            sys.exit(f"{source} has no bindings/torch, so it is not the source of tiny-cuda-nn")
        stubs = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64", "stubs")
        libraries = os.pathsep.join(filter(None, [os.environ.get("LIBRARY_PATH"), str(stubs)]))
        variables = os.environ | {"TCNN_CUDA_ARCHITECTURES": architecture, "LIBRARY_PATH": libraries}
        line = [sys.executable, "setup.py", "build", "--build-lib", folder / "site"]
        if subprocess.run(line, cwd=bindings, env=variables).returncode:
            sys.exit("tiny-cuda-nn did not build; leave --peer out to run the checks alone")
        shutil.copytree(bindings / "tinycudann", folder / "site" / "tinycudann", dirs_exist_ok=True)
        (folder / "done").touch()
    return folder / "site"


def tiny_cuda_nn(task: Task, bits: int, is_fused: bool) -> nn.Module:
    """Instant-NGP's settings. `is_fused` turns on its compilation at run time."""
    import tinycudann

    growth = (max(task.finest) / 16) ** (1 / 15)
    levels = {"n_levels": 16, "n_features_per_level": 2, "base_resolution": 16, "per_level_scale": growth}
    layers = {"activation": "ReLU", "output_activation": "None", "n_neurons": 64, "n_hidden_layers": 2}
    encoding = {"otype": "HashGrid", "log2_hashmap_size": bits, **levels}
    model = tinycudann.NetworkWithInputEncoding(
        task.dims, task.channels, encoding, {"otype": "FullyFusedMLP", **layers}
    )
    model.jit_fusion, model.loss_scale = is_fused, 1.0  # The race scales every model's loss alike.
    return model


def trained(
    make: Callable[[], nn.Module], task: Task, steps: int, size: int, device: str
) -> tuple[float, float, float]:
    """The quality, and the seconds that so many steps take eagerly and as a graph."""
    torch.manual_seed(0)
    model, rate, schedule = make().to(device), torch.tensor(0.0, device=device), Schedule()
    optimiser = torch.optim.Adam(model.parameters(), rate, **ADAM, capturable=device == "cuda")
    batch, wait = task.draw(size), torch.get_device_module(device).synchronize

    def step() -> Tensor:
        optimiser.zero_grad()
        loss = task.loss(model, batch)
        (loss * size).backward()  # So that gradients in half precision do not vanish.
        optimiser.step()
        return loss.detach()

    def seconds(run: Callable[[], Tensor]) -> float:
        wait()
        start = time.perf_counter()
        run()
        wait()
        return time.perf_counter() - start

    # The rate is zero so far, so these steps only measure and warm up.
    seconds(step)
    eager = seconds(lambda: [step() for _ in range(10)][-1]) / 10
    replay, total = captured(step, WARM_UPS) if device == "cuda" else step, 0.0
    for state in optimiser.state.values():
        for tensor in state.values():
            tensor.zero_()
    for n in range(steps):
        rate.fill_(0.01 * schedule(n, steps))
        for old, new in zip(batch, task.draw(size)):
            old.copy_(new)
        total += seconds(replay)
    with torch.no_grad():
        return task.quality(model), eager * steps, total


def race(name: str, data: Path, site: Path | None, device: str) -> Iterator[None]:
    """Without a `site`, this is a rehearsal against the hash grid in PyTorch."""
    torch.set_float32_matmul_precision("high")
    task, (steps, size) = TASKS[name](data, device), (STEPS, BATCH) if site else (8, 256)
    peers = {"a stand-in": functools.partial(HashGrid, task.dims, task.channels, 1 << 10, 64, 2)}
    if site:
        sys.path.insert(0, str(site))
        settings = ((19, False), (19, True), (15, False), (15, True))
        peers = {
            f"2^{n} entries{', fused' * jit}": functools.partial(tiny_cuda_nn, task, n, jit) for n, jit in settings
        }
    yield
    print("| model | steps | dB | eager, s | graph, s |\n|---|---|---|---|---|")

    def row(label: str, make: Callable[[], nn.Module], count: int) -> tuple[float, float, float]:
        quality, eager, replayed = trained(make, task, count, size, device)
        print(f"| {label} | {count} | {quality:.2f} | {eager:.2f} | {replayed:.2f} |")
        return quality, eager, replayed

    results = [row(label, make, steps) for label, make in peers.items()]
    target, ours = max(results)[0], []
    for label, options in OURS.items() if site else [("hashed", {"params": 200_000})]:
        make = functools.partial(SplineEncoding, task.dims, task.finest, hidden=(32, 32), out_features=task.channels)
        runs = (row(label, functools.partial(make, **options), round(share * steps)) for share in SHARES)
        ours.append(next((min(times) for quality, *times in runs if quality >= target), np.inf))
    # Settings that differ only in speed reach about one quality, and the quickest of them counts.
    ratio = min(ours) / min(min(times) for quality, *times in results if quality > target - 0.1)
    print(f"our time to {target:.2f} dB over the peer's: {ratio:.2f}; at most a half: {verdict(ratio <= 0.5)}")
