"""Photographs, volumes and meshes from tiny to large, made from the public data."""

from __future__ import annotations

import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.setting import Setting
from inr.formats.reading import read_grid
from inr.signals.grid import Grid

SIZES = ("tiny", "usual", "large")
_SHAPES = {"photo": [(64, 64), (1600, 2560), (5060, 8096)], "volume": [(32,) * 3, (300,) * 3, (640,) * 3]}
_FACES = 2000, 200_000, 2_000_000
_GRID_KEYS = {"psnr": 40}


class Input(NamedTuple):
    kind: str
    size: str
    name: str
    path: Path
    keys: dict[str, Any]
    """Of its fit."""


def loaded(path: Path) -> Grid:
    grid = read_grid(path)
    return Grid(np.array(grid.samples, order="C"), grid.info)


@functools.cache
def inputs(setting: Setting) -> list[Input]:
    """Each kind in each of `SIZES`. Grids are mapped `.npy` files of 8 bits, and meshes are binary PLY."""
    found = []
    for kind, shapes in _SHAPES.items():
        for size, shape in zip(SIZES, shapes):
            found.append(grid_input(setting, kind, size, shape))
    for size, faces in zip(SIZES, setting.pick(_FACES, (500, 2000, 20_000))):
        path = setting.scratch / f"{size}-shape.ply"
        write_resampled(setting.data / "meshes" / "armadillo.obj", faces, path)
        found.append(Input("shape", size, f"mesh, {faces:,} faces", path, {}))
    return found


def grid_input(setting: Setting, kind: str, size: str, shape: tuple[int, ...]) -> Input:
    """A tiny grid is cut from the middle of its source. A large one repeats it in mirror images, and so has the same
    detail in each sample."""
    source, shape = _source(setting, kind), setting.pick(shape, tuple(max(16, n // 16) for n in shape))
    indices = [(np.arange(n) + max(m - n, 0) // 2) % (2 * m) for n, m in zip(shape, source.shape)]
    folded = [np.minimum(index, 2 * m - 1 - index) for index, m in zip(indices, source.shape)]
    path = setting.scratch / f"{size}-{kind}.npy"
    out = np.lib.format.open_memmap(path, "w+", source.dtype, (*shape, *source.shape[len(shape) :]))
    for row, index in enumerate(folded[0]):
        out[row] = source[index][np.ix_(*folded[1:])]
    out.flush()
    return Input(kind, size, f"{kind}, {' x '.join(map(str, shape))}", path, _GRID_KEYS)


@functools.cache
def _source(setting: Setting, kind: str) -> np.ndarray:
    from scipy.ndimage import zoom

    if kind == "photo":
        return loaded(setting.data / "photos/Path_2560x1600.jpg").samples
    return zoom(loaded(setting.data / "volumes/bonsai.nii.gz").samples[..., 0], 300 / 256, order=1)


def write_resampled(scan: Path, count: int, path: Path) -> None:
    """A closed mesh with `count` faces: decimated, and then smoothly subdivided, so that no two faces share a plane."""
    import igl

    from inr.formats.meshes.reading import read_shape
    from inr.formats.meshes.writing import write_mesh

    shape = read_shape(scan)
    rounds = max(0, math.ceil(math.log(count / len(shape.faces), 4)))
    vertices, faces, *_ = igl.qslim(shape.vertices, shape.faces.astype(np.int32), count // 4**rounds)
    write_mesh(*igl.loop(vertices, faces.astype(np.int64), rounds), path)
