"""Shapes against a hash grid, SIREN, Draco and libigl: accuracy, bytes, time to fit, and queries."""

from __future__ import annotations

import argparse
import functools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import igl
import numpy as np
import torch
from benchmarking import bytes_at, seconds, table
from shape_peers import draco_curve, peer, train, trained_peer

import inr
from inr.datamodules import SdfDataModule
from inr.datamodules.shapes import on_faces
from inr.field.field import Field
from inr.formats.meshes import read_shape
from inr.kernels.crowding import sharing_cores
from inr.measures.solid import Solid
from inr.nn import HashGrid
from inr.recipes.library import resolve
from inr.recipes.plan import Job
from inr.recipes.shapes import plan_shape
from inr.training import SdfModule

SHAPES = ("armadillo.obj", "lucy.ply", "dragon.ply", "fandisk.obj")
HALVES = {"hash-137k": 68_000, "hash-933k": 466_000}
SIZES = {"armadillo.obj": (12_000, 24_000), "lucy.ply": (8_000, 15_000), "dragon.ply": (10_000, 19_000)}
"""The bytes that each scan is given."""
HASH_STEPS, HASH_BATCH, SIREN_STEPS, SIREN_BATCH = 4000, 16384, 4000, 2048


def outside_errors(field: Field, mesh: Path) -> np.ndarray:
    """Relative errors from the faces of the box out to ten times its side from its centre, crowded near it."""
    rng, (low, high) = np.random.default_rng(0), field.bounds
    points = (low + high) / 2 + (on_faces(20_000, rng) - 0.5) * (high - low) * np.geomspace(1, 20, 20_000)[:, None]
    return np.abs(field(points)[:, 0] / Solid(read_shape(mesh)).signed_distance(points) - 1)


def quality(field: Field, mesh: Path) -> list[object]:
    report = field.report
    pieces = f"{report['components']} / {report['input_components']}"
    worst = max(report["worst_to_fit"], report["worst_from_fit"])
    return [f"{report['box_error']:.4f}", f"{worst:.4f}", pieces, f"{outside_errors(field, mesh).max():.1%}"]


QUALITY = ("box error", "worst distance", "pieces / input's", "worst outside")


def accuracy(meshes: list[Path], cache: Path) -> None:
    rows = []
    for name, params in HALVES.items():
        for mesh in meshes:
            other = trained_peer(name, mesh, HASH_STEPS, HASH_BATCH, cache)
            field = inr.fit(mesh, params=params, progress=False)
            theirs = f"{other['iou_near']:.4f}", f"{other['box_error']:.4f}"
            rows.append([mesh.stem, name, *theirs, params, f"{field.report['iou_near']:.4f}", *quality(field, mesh)])
            print(rows[-1], file=sys.stderr)
    table(["shape", "peer", "its IoU", "its box error", "our parameters", "IoU", *QUALITY], rows)


def size(meshes: list[Path], cache: Path) -> None:
    rows = []
    for mesh in meshes:
        for most in SIZES.get(mesh.name, ()):
            field = inr.fit(mesh, "sdf-compact", bytes=most, progress=False)
            ours, distance = field.report["bytes"], field.report["surface_distance"]
            curve = draco_curve(mesh, cache)
            theirs = float(bytes_at(np.column_stack([-np.log(curve[:, 0]), curve[:, 1]]), [-np.log(distance)])[0])
            rows.append([mesh.stem, f"{distance:.2e}", ours, f"{theirs:.0f}", ours / theirs, *quality(field, mesh)])
            print(rows[-1], file=sys.stderr)
    table(["shape", "surface distance", "bytes", "Draco's", "ratio", *QUALITY], rows)


def command(meshes: list[Path], cache: Path) -> None:
    """The default fit, as a whole process."""
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        line = [sys.executable, "-m", "inr", "fit", str(meshes[0]), "-o", f"{folder}/a.inrz", "--json"]
        report = json.loads(subprocess.run(line, check=True, capture_output=True).stdout)
        elapsed = time.perf_counter() - started
        field = inr.load(f"{folder}/a.inrz")
    field.report = report
    row = [meshes[0].stem, elapsed, report["parameters"], report["bytes"], f"{report['iou_near']:.4f}"]
    table(["shape", "seconds", "parameters", "bytes", "IoU", *QUALITY], [row + quality(field, meshes[0])])
    _queries(field, meshes[0])


def _queries(field: Field, mesh: Path) -> None:
    shape, rng, sines = read_shape(mesh), np.random.default_rng(0), peer("siren")
    vertices, faces = shape.vertices, np.asarray(shape.faces, np.int64)
    tree = igl.AABB()
    tree.init(vertices, faces)
    near = Solid(shape).sample_surface(1 << 20, rng)[0] + rng.normal(0, 0.0055 * shape.longest_side, (1 << 20, 3))

    @torch.no_grad()
    def network(points: np.ndarray) -> None:
        for part in torch.from_numpy((points - field.bounds[0]) / field.frame.extent).float().split(2048):
            sines(part)

    def exact(points: np.ndarray) -> None:
        tree.squared_distance(vertices, faces, points)
        igl.fast_winding_number(vertices, faces, points)

    def rate(query: Any, points: np.ndarray) -> float:
        query(points[:100])
        return len(points) / seconds(functools.partial(query, points), 1 if query is exact else 5) / 1e6

    rows = []
    for where, points in {"in the box": rng.uniform(*field.bounds, near.shape), "near the surface": near}.items():
        ours, sloped = rate(field, points), rate(field.value_and_gradient, points)
        theirs = rate(network, points[: 1 << 16]), rate(exact, points[: 1 << 18])
        rows.append([where, ours, sloped, *theirs, ours / theirs[0], ours / theirs[1], ours / sloped])
    table(
        [
            "million points a second",
            "ours",
            "with gradient",
            "SIREN",
            "libigl",
            "x SIREN",
            "x libigl",
            "cost of gradient",
        ],
        rows,
    )


def race(meshes: list[Path], cache: Path) -> None:
    """Processor seconds to the small hash grid's final IoU. Those of its plain form are scaled from twenty steps."""
    data = SdfDataModule(meshes[0], HASH_BATCH, 20, labels=100_000)
    _ = data.tensors
    plain = train(SdfModule(HashGrid(3, 1, 1 << 12)), data) * HASH_STEPS / data.steps
    other = trained_peer("hash-137k", meshes[0], HASH_STEPS, HASH_BATCH, cache)
    _catch_up(meshes[0], other, {"hash grid, compiled": other["seconds"], "hash grid in PyTorch": plain})


def siren(meshes: list[Path], cache: Path) -> None:
    """The same race with SIREN."""
    other = trained_peer("siren", meshes[0], SIREN_STEPS, SIREN_BATCH, cache)
    _catch_up(meshes[0], other, {"SIREN": other["seconds"]})


def _catch_up(mesh: Path, other: dict[str, float], times: dict[str, float]) -> None:
    """Ever longer fits of as many parameters. Our seconds include the labels, the anchors and the coarse layer."""
    for steps in (100, 200, 300, 400, 600, 1000, 2000):
        recipe = resolve("sdf", {"params": int(other["parameters"]), "train.steps": steps, "train.batch": 8192})
        shape, started = read_shape(mesh), time.process_time()
        plan = plan_shape(Job(shape, recipe))
        ours = time.process_time() - started + train(plan.module, plan.data, plan.callbacks)
        if (iou := plan.measure(plan.export())["iou_near"]) >= other["iou_near"]:
            break
    rows = [[name, f"{other['iou_near']:.4f}", t, f"{iou:.4f}", steps, ours, t / ours] for name, t in times.items()]
    table(["peer", "its IoU", "its seconds", "our IoU", "our steps", "our seconds", "ratio"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (command, accuracy, size, race, siren)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="holds meshes/armadillo.obj and so on")
    parser.add_argument("--cache", type=Path, required=True, metavar="DIR", help="keeps the peers' results")
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--shapes", nargs="+", default=SHAPES, metavar="FILE")
    arguments = parser.parse_args()
    with sharing_cores():
        for name in arguments.parts:
            parts[name]([arguments.data / "meshes" / shape for shape in arguments.shapes], arguments.cache)


if __name__ == "__main__":
    main()
