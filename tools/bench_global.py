"""The global layer on photos, a volume, scattered samples and PDEs, and the default recipe against two networks."""

from __future__ import annotations

import argparse
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import inr
from inr.formats.signals import read_signal
from inr.kernels.crowding import sharing_cores
from inr.measures.grids import decibels
from inr.nn import HashGrid, Siren
from inr.nn.level import tensor_grid

PARAMS = 128_000
FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "smooth": lambda x: np.exp(-3 * np.square(x - 0.4).sum(axis=1)) + 0.3 * np.sin(3 * x.sum(axis=1)),
    "cone": lambda x: np.linalg.norm(x - 0.5, axis=1),
    "step": lambda x: 1.0 * (x.mean(axis=1) > 0.5),
}
SAMPLES = [
    ("smooth", 1, 50, 0.1),
    ("smooth", 2, 50, 0),
    ("smooth", 2, 2000, 0.1),
    ("cone", 2, 2000, 0),
    ("step", 2, 2000, 0),
    ("smooth", 6, 2000, 0),
    ("cone", 6, 20_000, 0),
    ("smooth", 3, 10_000_000, 0.1),
]


def show(name: str, field: inr.Field) -> float:
    print(
        "{}: {psnr:.2f} dB, {parameters:,} parameters, {bytes:,} bytes, {seconds:.1f} s".format(name, **field.report),
        flush=True,
    )
    return field.report["psnr"]


def photos(arguments: argparse.Namespace) -> None:
    inr.fit(np.eye(40), "image-global", train={"steps": 2})
    paths = [arguments.data / "kodak" / f"kodim{n}.png" for n in ("01", "19", "22")]
    print(f"mean: {statistics.mean(show(path.name, inr.fit(path, 'image-global')) for path in paths):.2f} dB")


def volume(arguments: argparse.Namespace) -> None:
    inr.fit(np.indices((9, 9, 9)).sum(axis=0) / 24, "volume-global", axes="zyx", train={"steps": 2})
    show("engine.nii.gz", inr.fit(arguments.data / "volumes" / "engine.nii.gz", "volume-global"))


def scattered(_: argparse.Namespace) -> None:
    """Errors are against the function at new points, over its standard deviation. The peer is SciPy's thin-plate
    spline, with the smoothing that turns out best."""
    from scipy.interpolate import RBFInterpolator

    inr.fit(points=np.arange(9), values=np.arange(9))
    for name, dims, count, noise in SAMPLES:
        rng = np.random.default_rng(0)
        x = rng.random((count, dims))
        new = rng.uniform(x.min(axis=0), x.max(axis=0), (5000, dims))
        true = FUNCTIONS[name](new)
        y = FUNCTIONS[name](x) + noise * true.std() * rng.standard_normal(count)
        field = inr.fit(points=x, values=y)
        peers = [RBFInterpolator(x, y, smoothing=s)(new) for s in (0, 1e-3, 1e-2, 0.1, 1) if count <= 2000]
        ours, *theirs = (np.sqrt(np.square(each - true).mean()) / true.std() for each in (field(new)[:, 0], *peers))
        peer = f"; thin-plate spline {min(theirs):.2g}" if theirs else ""
        print(
            f"{name}, {dims}-D, {count:,} samples, noise {noise}: {ours:.2g} in {field.report['seconds']:.1f} s{peer}"
        )


def poisson(_: argparse.Namespace) -> None:
    inr.fit(inr.Poisson(1.0))
    for problem, dims in (("smooth", 2), ("front", 2), ("smooth", 3), ("products", 10), ("products", 20)):
        report = inr.fit(None, "poisson", pde={"problem": problem, "dims": dims}).report
        print(f"{problem}, {dims}-D:", ", ".join(f"{name} {value:.5g}" for name, value in report.items()))
    for degree in range(1, 5):
        keys = [{"model": {"grid": n, "degree": degree}, "pde": {"problem": "rank-one"}} for n in (8, 16)]
        coarse, fine = (inr.fit(None, "poisson", **each).report["relative_error"] for each in keys)
        print(f"rank-one, degree {degree}: order {math.log2(coarse / fine):.2f} from 8 spans to 16")


def race(arguments: argparse.Namespace, network: Siren | HashGrid, batch: int) -> None:
    """The network's rate decays over the time that it is given, and nothing but its steps is timed."""
    path = arguments.data / "kodak" / "kodim19.png"
    pixels = torch.tensor(read_signal(path).samples).flatten(0, 1)
    points = tensor_grid([torch.linspace(0, 1, n) for n in read_signal(path).info.shape]).flatten(0, 1)
    values, optimiser = pixels / 127.5 - 1, torch.optim.Adam(network.parameter_groups(network.lr), fused=True)
    start, used, steps = time.perf_counter(), time.process_time(), 0
    while (done := (time.perf_counter() - start) / arguments.seconds) < 1:
        optimiser.param_groups[0]["lr"] = network.lr * (1 + math.cos(math.pi * done)) / 2
        rows, steps = torch.randint(len(points), (batch,)), steps + 1
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(network(points[rows]), values[rows]).backward()
        optimiser.step()
    print(f"cores kept busy: {(time.process_time() - used) / arguments.seconds:.2f} of {torch.get_num_threads()}")
    with torch.no_grad():
        decoded = torch.cat([(network(part) + 1) * 127.5 for part in points.split(batch)]).round().clamp(0, 255)
    psnr = decibels(float(((decoded - pixels) / 255).square().mean()))
    print(f"{type(network).__name__}: {psnr:.2f} dB after {steps:,} steps of {batch:,} pixels in {arguments.seconds} s")
    fields = [inr.fit(path, psnr=psnr) for _ in range(6)]
    seconds = statistics.median(field.report["seconds"] for field in fields[1:])
    show("the default recipe", fields[-1])
    print(f"its median time is {seconds:.3f} s, or 1/{arguments.seconds / seconds:.0f} of the network's")


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    "photos": photos,
    "volume": volume,
    "scattered": scattered,
    "poisson": poisson,
    "siren": lambda arguments: race(arguments, Siren.sized(2, 3, PARAMS), 4096),
    "hashgrid": lambda arguments: race(arguments, HashGrid.sized(2, 3, PARAMS, finest=768), 16384),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds kodak/ and volumes/engine.nii.gz")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--seconds", type=int, default=120, help="that each network is given")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    with sharing_cores():
        for name in arguments.only:
            PARTS[name](arguments)


if __name__ == "__main__":
    main()
