"""The default fit of a shape beside an OpenVDB level set of at least the same accuracy, and beside Embree."""

from __future__ import annotations

import functools
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import inr
from benchmarks.results import Table
from benchmarks.setting import Setting
from benchmarks.shape_queries import near_points
from benchmarks.shapes import ROUGH
from benchmarks.timing import seconds
from inr.formats.meshes.reading import read_shape
from inr.geometry.solid import Solid
from inr.measures.shapes import ShapeTest
from inr.signals.shape import Shape, unit

VOXELS = range(300, 1001, 50)
"""Along the box. The first that is as accurate as our field is taken."""
LIBRARIES = {"level_set": "openvdb", "rays": "embree3"}


class Peer:
    """The program `name`.cc, built with the library that is installed under the folder `PEERS_PREFIX`, or under /usr.

    Each call makes its structure of the shape anew, and queries that.
    """

    def __init__(self, setting: Setting, name: str, shape: Shape, *words: object) -> None:
        program, prefix = setting.cache / name, Path(os.environ.get("PEERS_PREFIX", "/usr"))
        if not program.exists():
            setting.cache.mkdir(parents=True, exist_ok=True)
            paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
            line = ["g++", "-std=c++17", "-O3", "-march=native", Path(__file__).with_name(f"{name}.cc"), "-o", program]
            subprocess.run([*line, *paths, f"-l{LIBRARIES[name]}", "-ltbb"], check=True)
        self._line, self._folder = [program, setting.scratch, *words], setting.scratch
        shape.vertices.astype(np.float32).tofile(self._folder / "vertices")
        np.asarray(shape.faces, np.uint32).tofile(self._folder / "faces")

    def __call__(self, points: np.ndarray) -> np.ndarray:
        points.astype(np.float32).tofile(self._folder / "points")
        self.making, self.querying = map(float, subprocess.check_output([*map(str, self._line)], text=True).split())
        return np.fromfile(self._folder / "distances", np.float32)


def against_openvdb(setting: Setting) -> Iterator[Table]:
    rows: list[list[object]] = []
    for name in setting.pick(("armadillo.obj", "fandisk.obj"), ("armadillo.obj",)):
        shape = read_shape(mesh := setting.data / "meshes" / name)
        test, points = ShapeTest(Solid(shape)), near_points(shape, setting.pick(1 << 20, 1 << 13))
        fits = (inr.fit(mesh, progress=False, **setting.pick({}, ROUGH)) for _ in range(2))
        field = min(fits, key=lambda each: each.report["seconds"])
        ours, rate = field.report, len(points) / seconds(functools.partial(field, points), 5) / 1e6
        accuracy = f"{ours['iou_near']:.4f}", f"{ours['box_error']:.4f}"
        rows.append([mesh.stem, "ours", ours["seconds"], ours["bytes"], *accuracy, rate])
        for voxels in VOXELS:
            grid = Peer(setting, "level_set", shape, np.ptp(shape.box[:, 0]) / voxels)
            if (iou := test.iou_near(grid)) >= ours["iou_near"]:
                break
        accuracy = f"{iou:.4f}", f"{test.box_error(grid):.4f}"
        grid(points)
        label, rate = f"OpenVDB at {voxels}³", len(points) / grid.querying / 1e6
        rows.append([mesh.stem, label, grid.making, (setting.scratch / "grid.vdb").stat().st_size, *accuracy, rate])
    columns = ["shape", "", "s", "bytes", "near-surface IoU", "box error", "million queries a second"]
    yield Table("shape-openvdb", columns, rows)


def against_embree(setting: Setting) -> Iterator[Table]:
    """Rays go from a sphere round the box to random points near the surface. Embree has the input's triangles."""
    rows = []
    for name in setting.pick(("armadillo.obj", "fandisk.obj"), ("armadillo.obj",)):
        shape = read_shape(mesh := setting.data / "meshes" / name)
        field, embree = inr.fit(mesh, progress=False, **setting.pick({}, ROUGH)), Peer(setting, "rays", shape)
        ends, rng = near_points(shape, setting.pick(1 << 19, 1 << 13)), np.random.default_rng(1)
        origins = shape.box.mean(axis=0) + shape.longest_side * unit(rng.normal(size=ends.shape))
        cast = functools.partial(field.raycast, origins, directions := unit(ends - origins))
        ours, theirs = cast(), embree(np.hstack([origins, directions]))
        rates = len(ends) / np.array([seconds(cast), embree.querying]) / 1e6
        both = np.isfinite(ours) & np.isfinite(theirs)
        error = np.median(np.abs(ours[both] - theirs[both])) / shape.longest_side
        rows.append([mesh.stem, *rates, f"{np.mean(np.isfinite(ours) == np.isfinite(theirs)):.2%}", f"{error:.5f}"])
    columns = ["shape", "ours, million rays a second", "Embree's", "agree on hit or miss", "median difference"]
    yield Table("shape-rays", columns, rows)
