"""The default fit of a shape as a whole command, and queries on its file beside SIREN's and libigl's."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import igl
import numpy as np
import torch

import inr
from benchmarks.results import Table
from benchmarks.setting import Setting
from benchmarks.shape_peers import peer
from benchmarks.shapes import BRIEF, QUALITY, quality
from benchmarks.timing import command, options, seconds
from inr.formats.meshes.reading import read_shape
from inr.geometry.solid import Solid
from inr.measures.shapes import NEAR_NOISE
from inr.signals.shape import Shape


def default_fit(setting: Setting) -> Iterator[Table]:
    mesh, output = setting.data / "meshes" / "armadillo.obj", setting.scratch / "armadillo.inrz"
    fit = command("fit", mesh, "-o", output, "--json", *options(setting.pick({}, BRIEF)))
    field = inr.load(output)
    field.report = report = json.loads(fit.output)
    row = [fit.seconds, report["parameters"], report["bytes"], f"{report['iou_near']:.4f}", *quality(field, mesh)]
    yield Table("shape-default", ["whole command, s", "parameters", "bytes", "near-surface IoU", *QUALITY], [row])
    yield queries(field, mesh, setting.pick(1 << 20, 1 << 13))


def near_points(shape: Shape, count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    return Solid(shape).sample_surface(count, rng)[0] + rng.normal(0, NEAR_NOISE * shape.longest_side, (count, 3))


def queries(field: inr.Field, mesh: Path, count: int) -> Table:
    shape, rng, sines = read_shape(mesh), np.random.default_rng(0), peer("siren")
    vertices, faces = shape.vertices, np.asarray(shape.faces, np.int64)
    tree = igl.AABB()
    tree.init(vertices, faces)
    near = near_points(shape, count)

    @torch.no_grad()
    def network(points: np.ndarray) -> None:
        for part in torch.from_numpy((points - field.bounds[0]) / field.frame.extent).float().split(2048):
            sines(part)

    def exact(points: np.ndarray) -> None:
        tree.squared_distance(vertices, faces, points)
        igl.fast_winding_number(vertices, faces, points)

    def rate(query: Callable[[np.ndarray], object], points: np.ndarray) -> float:
        query(points[:100])
        return len(points) / seconds(functools.partial(query, points), 1 if query is exact else 5) / 1e6

    rows = []
    for where, points in {"in the box": rng.uniform(*field.bounds, near.shape), "near the surface": near}.items():
        ours, sloped = rate(field, points), rate(field.value_and_gradient, points)
        theirs = rate(network, points[: count // 16]), rate(exact, points[: count // 4])
        rows.append([where, ours, sloped, *theirs, ours / theirs[0], ours / theirs[1]])
    columns = ["points", "ours", "with gradient", "SIREN", "libigl", "over SIREN", "over libigl"]
    return Table("shape-queries", columns, rows)
