"""The default fit of a shape as a whole command, and queries on its file beside SIREN's and libigl's."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import igl
import numpy as np
import torch

import inr
from benchmarks.results import Table
from benchmarks.setting import Setting
from benchmarks.shape_peers import peer
from benchmarks.shapes import QUALITY, ROUGH, quality
from benchmarks.timing import command, options, seconds
from inr.formats.meshes.reading import read_shape
from inr.geometry.solid import Solid
from inr.measures.shapes import NEAR_NOISE, ShapeTest
from inr.models.record import record_of
from inr.signals.shape import Shape, norms, unit


def default_fit(setting: Setting) -> Iterator[Table]:
    mesh, output = setting.data / "meshes" / "armadillo.obj", setting.scratch / "armadillo.inrz"
    keys, count = setting.pick({}, ROUGH), setting.pick(1 << 20, 1 << 13)
    whole = min(command("fit", mesh, "-o", output, *options(keys)).seconds for _ in range(setting.pick(3, 1)))
    in_python = seconds(lambda: inr.fit(mesh, progress=False, **keys), setting.pick(3, 1))
    field = inr.load(output)
    field.report = report = ShapeTest(Solid(read_shape(mesh))).measure_field(record_of(field))
    row = [in_python, whole, output.stat().st_size, f"{report['iou_near']:.4f}", *quality(field, mesh)]
    yield Table("shape-default", ["in Python, s", "whole command, s", "bytes", "near-surface IoU", *QUALITY], [row])
    yield margins(field, mesh, count // 8)
    yield queries(field, mesh, count)
    yield uses(field, mesh, count // 8)


def margins(field: inr.Field, mesh: Path, count: int) -> Table:
    """Against libigl, at points of the box: (|f - d| - τ) / |d|, and the angle of the gradient."""
    shape, rng, rows = read_shape(mesh), np.random.default_rng(1), []
    vertices, faces, side = shape.vertices, np.asarray(shape.faces, np.int64), shape.longest_side
    spreads = side * np.geomspace(0.001, 0.3, count)[:, None]
    points = np.clip(rng.normal(Solid(shape).sample_surface(count, rng)[0], spreads), *field.bounds)
    closest = igl.point_mesh_squared_distance(points, vertices, faces)[2]
    true = np.copysign(norms(points - closest), 0.5 - np.abs(igl.fast_winding_number(vertices, faces, points)))
    values, gradients = field.value_and_gradient(points)
    excess = np.maximum(np.abs(values[:, 0] - true) - 0.001 * side, 0) / np.abs(true)
    angles = np.degrees(np.arccos(np.clip((unit(gradients[:, 0]) * (points - closest)).sum(axis=1) / true, -1, 1)))
    for low, high in itertools.pairwise((0, 0.003, 0.01, 0.03, 0.1, 1)):
        own = (np.abs(true) >= low * side) & (np.abs(true) < high * side)
        shares = (f"{share:.1%}" for share in np.quantile(excess[own], [0.99, 1]))
        rows.append([f"{low} to {high}", *shares, f"{np.median(angles[own]):.1f}°"])
    return Table("shape-margins", ["distance, L", "margin at 99%", "at all", "gradient's median error"], rows)


def uses(field: inr.Field, mesh: Path, count: int) -> Table:
    point, points = near_points(read_shape(mesh), 1), np.random.default_rng(0).uniform(*field.bounds, (count, 3))
    row = [
        1e3 * seconds(lambda: [field(point) for _ in range(1000)], 20),
        seconds(lambda: field.to_array(resolution=256)),
        seconds(field.to_mesh),
        count / seconds(lambda: field.closest_point(points)) / 1e6,
    ]
    columns = ["one point, µs", "a 256³ grid, s", "the default mesh, s", "million closest points a second"]
    return Table("shape-uses", columns, [row])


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
