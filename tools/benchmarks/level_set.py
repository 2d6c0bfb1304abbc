"""The default fit of a shape beside OpenVDB's narrow-band level set of at least the same accuracy."""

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
from benchmarks.shapes import BRIEF
from benchmarks.timing import seconds
from inr.formats.meshes.reading import read_shape
from inr.geometry.solid import Solid
from inr.measures.shapes import ShapeTest
from inr.signals.shape import Shape

VOXELS = range(300, 1001, 50)
"""Along the box. The first that is as accurate as our field is taken."""


def compiled(setting: Setting) -> Path:
    """`level_set.cc`, built with the OpenVDB that is installed under the folder `OPENVDB_PREFIX`, or under /usr."""
    program, prefix = setting.cache / "level_set", Path(os.environ.get("OPENVDB_PREFIX", "/usr"))
    if not program.exists():
        setting.cache.mkdir(parents=True, exist_ok=True)
        paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
        source = Path(__file__).with_suffix(".cc")
        line = ["g++", "-std=c++17", "-O3", "-march=native", source, "-o", program, *paths, "-lopenvdb", "-ltbb"]
        subprocess.run(line, check=True)
    return program


class LevelSet:
    """Each call makes the file anew, and samples what it reads from that."""

    def __init__(self, setting: Setting, shape: Shape, voxels: int) -> None:
        self._program, self._folder = compiled(setting), setting.scratch
        self.voxels, self._size = voxels, np.ptp(shape.box[:, 0]) / voxels
        shape.vertices.astype(np.float32).tofile(self._folder / "vertices")
        np.asarray(shape.faces, np.uint32).tofile(self._folder / "faces")

    def __call__(self, points: np.ndarray) -> np.ndarray:
        points.astype(np.float32).tofile(self._folder / "points")
        printed = subprocess.check_output([self._program, self._folder, str(self._size)], text=True)
        self.making, self.sampling = map(float, printed.split())
        self.bytes = (self._folder / "grid.vdb").stat().st_size
        return np.fromfile(self._folder / "distances", np.float32)


def against_openvdb(setting: Setting) -> Iterator[Table]:
    rows: list[list[object]] = []
    for name in setting.pick(("armadillo.obj", "fandisk.obj"), ("armadillo.obj",)):
        shape = read_shape(mesh := setting.data / "meshes" / name)
        test, points = ShapeTest(Solid(shape)), near_points(shape, setting.pick(1 << 20, 1 << 13))
        fits = (inr.fit(mesh, progress=False, **setting.pick({}, BRIEF)) for _ in range(2))
        field = min(fits, key=lambda each: each.report["seconds"])
        ours, rate = field.report, len(points) / seconds(functools.partial(field, points), 5) / 1e6
        accuracy = f"{ours['iou_near']:.4f}", f"{ours['box_error']:.4f}"
        rows.append([mesh.stem, "ours", ours["seconds"], ours["bytes"], *accuracy, rate])
        for voxels in VOXELS:
            if (iou := test.iou_near(grid := LevelSet(setting, shape, voxels))) >= ours["iou_near"]:
                break
        accuracy = f"{iou:.4f}", f"{test.box_error(grid):.4f}"
        grid(points)
        label, rate = f"OpenVDB at {grid.voxels}³", len(points) / grid.sampling / 1e6
        rows.append([mesh.stem, label, grid.making, grid.bytes, *accuracy, rate])
    columns = ["shape", "", "s", "bytes", "near-surface IoU", "box error", "million queries a second"]
    yield Table("shape-openvdb", columns, rows)
