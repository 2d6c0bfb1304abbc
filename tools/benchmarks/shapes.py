"""Shapes: accuracy against a hash grid, and bytes against Draco."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import inr
from benchmarks.curves import bytes_at
from benchmarks.results import Table
from benchmarks.setting import Setting
from benchmarks.shape_peers import draco_curve, trained_peer
from inr.datamodules.shapes import on_faces
from inr.formats.meshes.reading import read_shape
from inr.geometry.solid import Solid

SHAPES = ("armadillo.obj", "lucy.ply", "dragon.ply", "fandisk.obj")
SIZES = {"armadillo.obj": (8_500, 16_000), "lucy.ply": (9_000, 16_000), "dragon.ply": (9_500, 18_500)}
"""The bytes that each scan is given."""
HASH_STEPS, HASH_BATCH = 16_000, 16_384
HALVES = ("hash-137k", 68_000, 300), ("hash-137k", 68_000, 4000), ("hash-933k", 466_000, 300)
"""Each peer, with our parameters and steps."""
QUALITY = ("box error", "worst distance", "pieces / input's", "outside")
BRIEF = {"train.steps": 20, "train.batch": 2048}
ROUGH = {"tolerance.checks": 2000, "tolerance.finest": 128}
"""The keys of a quick fit to a budget, and of one to a tolerance."""


def outside_errors(field: inr.Field, mesh: Path) -> np.ndarray:
    """Relative errors from the faces of the box out to ten times its side from its centre, crowded near it."""
    rng, (low, high) = np.random.default_rng(0), field.bounds
    points = (low + high) / 2 + (on_faces(20_000, rng) - 0.5) * (high - low) * np.geomspace(1, 20, 20_000)[:, None]
    return np.abs(field(points)[:, 0] / Solid(read_shape(mesh)).signed_distance(points) - 1)


def quality(field: inr.Field, mesh: Path) -> list[object]:
    """The cells under `QUALITY`."""
    report = field.report
    pieces = f"{report['components']} / {report['input_components']}"
    worst = max(report["worst_to_fit"], report["worst_from_fit"])
    return [f"{report['box_error']:.4f}", f"{worst:.4f}", pieces, f"{outside_errors(field, mesh).max():.1%}"]


def accuracy(setting: Setting) -> Iterator[Table]:
    rows: list[list[object]] = []
    for name, params, steps in HALVES:
        ious = []
        for mesh in (setting.data / "meshes" / shape for shape in setting.pick(SHAPES, SHAPES[:1])):
            other = trained_peer(name, mesh, setting.pick(HASH_STEPS, 3), HASH_BATCH, setting.cache)
            field = inr.fit(mesh, params=params, progress=False, **setting.pick({"train.steps": steps}, BRIEF))
            ious.append((other["iou_near"], field.report["iou_near"]))
            theirs, ours = (f"{iou:.4f}" for iou in ious[-1])
            box_error = f"{other['box_error']:.4f}"
            rows.append([mesh.stem, name, theirs, box_error, params, steps, ours, *quality(field, mesh)])
            print(*rows[-1], file=sys.stderr)
        theirs, ours = (f"**{iou:.4f}**" for iou in np.mean(ious, axis=0))
        rows.append(["mean", name, theirs, None, params, steps, ours, *[None] * len(QUALITY)])
    columns = ["shape", "peer", "its IoU", "its box error", "our parameters", "our steps", "our IoU", *QUALITY]
    yield Table("shape-accuracy", columns, rows)


def sizes(setting: Setting) -> Iterator[Table]:
    rows = []
    for shape, budgets in setting.pick(SIZES, {SHAPES[0]: (12_000,)}).items():
        mesh = setting.data / "meshes" / shape
        curve = draco_curve(mesh, setting.cache)
        for most in budgets:
            field = inr.fit(mesh, "sdf-compact", bytes=most, progress=False, **setting.pick({}, {"train.steps": 20}))
            ours, distance, taken = (field.report[key] for key in ("bytes", "surface_distance", "seconds"))
            theirs = float(bytes_at(np.column_stack([-np.log(curve[:, 0]), curve[:, 1]]), [-np.log(distance)])[0])
            rows.append([mesh.stem, f"{distance:.2e}", ours, theirs, ours / theirs, taken, *quality(field, mesh)])
            print(*rows[-1], file=sys.stderr)
    yield Table("shape-sizes", ["shape", "surface distance", "our bytes", "Draco's", "ratio", "s", *QUALITY], rows)
