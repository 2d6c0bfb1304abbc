"""Bytes and times on volumes, beside SPERR, SZ3 and zstd."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterator
from typing import Any

import h5py
import hdf5plugin
import numpy as np
import zstandard
from scipy.ndimage import gaussian_filter

import inr
from benchmarks.curves import Curve, bytes_at, geometric_mean, plot
from benchmarks.inputs import loaded
from benchmarks.results import File, Table
from benchmarks.setting import Setting
from benchmarks.timing import seconds
from inr.signals.grid import Grid
from inr.signals.metrics import GridTest

MAIN = ("engine", "bonsai", "heptane", "vorticity")
LEVELS = (35, 40, 45)


class Hdf5Codec:
    """One of hdf5plugin's filters on a whole array as a single chunk. Its size leaves out HDF5's own bytes."""

    def __init__(self, array: np.ndarray, settings: Any) -> None:
        self._file = h5py.File(io.BytesIO(), "w", rdcc_nbytes=0)
        self._dataset = self._file.create_dataset("array", data=array, chunks=array.shape, **settings)
        self._file.flush()
        self.size = int(self._dataset.id.get_storage_size())

    def decode(self) -> np.ndarray:
        return self._dataset[...]


def volumes(setting: Setting) -> dict[str, Grid]:
    stems = {name: name for name in setting.pick(MAIN, MAIN[:1])} | {"head CT": "CT_pitch"}
    grids = {name: loaded(next((setting.data / "volumes").glob(f"{stem}*"))) for name, stem in stems.items()}
    # The engine as a microscope might count it, with shot noise and no empty space.
    counts = np.random.default_rng(0).poisson(
        400 + 12 * gaussian_filter(grids["engine"].samples[..., 0].astype(float), 0.7)
    )
    return grids | {"noisy 16-bit": Grid.of(counts.astype(np.uint16), "xyz")}


def sperr(psnr: float) -> Any:
    return hdf5plugin.Sperr(peak_signal_to_noise_ratio=psnr, swap=True)


def peer_curve(setting: Setting, grid: Grid, peer: str, highest: float) -> Curve:
    work = functools.partial(_traced_curve, grid, peer, highest)
    return setting.kept(work, grid.samples, peer, LEVELS[0], highest, hdf5plugin.version)


def _traced_curve(grid: Grid, peer: str, highest: float) -> Curve:
    """From below the lowest level to above `highest`. The peers' samples are rounded and clipped as ours are."""
    test, array, points = GridTest(grid), grid.samples[..., 0].astype(np.float32), []

    def add(asked: float) -> None:
        bound = 3 * test.peaks[0] * 10 ** (-asked / 20)
        codec = Hdf5Codec(array, sperr(asked) if peer == "SPERR" else hdf5plugin.SZ3(absolute=bound))
        decoded = np.clip(codec.decode(), *test.limits[:, 0])
        decoded = decoded if grid.samples.dtype.kind == "f" else np.rint(decoded)
        points.append((test.errors([decoded[..., None]]).psnr, codec.size, asked))

    add(30)
    while min(points)[0] > LEVELS[0] and min(points)[2] > 4:
        add(min(asked for *_, asked in points) - 4)
    while max(points)[0] < highest + 0.2:
        add(max(asked for *_, asked in points) + 4)
    return np.array(sorted(points))


def sizes(setting: Setting) -> Iterator[Table | File]:
    rows, main, panels = [], {}, {}
    for name, grid in volumes(setting).items():
        levels = (*LEVELS, 60, 80) if name == "vorticity" else LEVELS
        curves = {peer: peer_curve(setting, grid, peer, levels[-1]) for peer in ("SPERR", "SZ3")}
        for recipe in ("volume", "volume-best") if name in MAIN else ("volume",):
            reports = [inr.fit(grid, recipe, psnr=level, progress=False).report for level in levels]
            curves[f"inr {recipe}"] = ours = np.array([(report["psnr"], report["bytes"]) for report in reports])
            ratios = np.array([ours[:, 1] / bytes_at(curves[peer][:, :2], ours[:, 0]) for peer in ("SPERR", "SZ3")])
            cells = [" / ".join(f"{x:.2f}" for x in row) for row in ratios]
            rates = " / ".join(f"{8 * size / grid.samples.size:.3g}" for size in ours[:, 1])
            overshoot = f"{(ours[:, 0] - levels).max():.2f}"
            rows.append([name, f"`{recipe}`", " / ".join(map(str, levels)), rates, *cells, overshoot])
            if name in MAIN:
                main.setdefault(recipe, []).append(ratios[:, : len(LEVELS)])
        if name in MAIN:
            panels[name] = {codec: points[:, :2] * [1, 8 / grid.samples.size] for codec, points in curves.items()}
    for recipe, each in main.items():
        means = (f"{geometric_mean(ratios):.2f}" for ratios in np.hstack(each))
        rows.append(["first four, geometric mean", f"`{recipe}`", "35 to 45", None, *means, None])
    columns = ["volume", "recipe", "dB", "bits per voxel", "of SPERR's bytes", "of SZ3's", "most overshoot, dB"]
    yield Table("volume-sizes", columns, rows)
    yield plot("volumes.png", panels, "bits per voxel")


def bounds(setting: Setting) -> Iterator[Table]:
    columns = ["volume", "bytes at 1%", "of SZ3's", "at 0.1%", "of SZ3's", "lossless bytes", "of zstd's"]
    rows = [
        [name, *_bounded(grid, 0.01), *_bounded(grid, 0.001), *_lossless(setting, grid)]
        for name, grid in volumes(setting).items()
    ]
    yield Table("volume-bounds", columns, rows)


def _bounded(grid: Grid, share: float) -> list[object]:
    array = grid.samples[..., 0]
    bound = share * float(np.ptp(array))
    if array.dtype.kind != "f" and bound < 1:  # That is lossless.
        return [None, None]
    ours = inr.fit(grid, max_error=bound, progress=False).report["bytes"]  # A fit that misses its bound fails.
    # On whole numbers the peer may use the slack of rounding, as we do.
    slack = bound if array.dtype.kind == "f" else np.floor(bound) + 0.499
    sz3 = min(
        Hdf5Codec(a, hdf5plugin.SZ3(absolute=e)).size for a, e in ((array, bound), (array.astype(np.float32), slack))
    )
    return [ours, f"{ours / sz3:.2f}"]


def _lossless(setting: Setting, grid: Grid) -> list[object]:
    array, ours = grid.samples[..., 0], inr.fit(grid, max_error=0, progress=False).report["bytes"]
    planes = np.ascontiguousarray(array.reshape(-1, 1).view(np.uint8).T)
    layouts = [array, planes] if array.itemsize > 1 else [array]
    sizes = setting.kept(lambda: np.array([len(zstandard.compress(a.tobytes(), 19)) for a in layouts]), array, "zstd")
    return [ours, f"{ours / sizes.min():.2f}"]


def speeds(setting: Setting) -> Iterator[Table]:
    """At 40 dB, with SPERR asked for whatever brings it nearest to that."""
    path = setting.scratch / "volume.inrz"

    def row(name: str, grid: Grid) -> list[object]:
        curve, array = peer_curve(setting, grid, "SPERR", 40), grid.samples[..., 0].astype(np.float32)
        settings = sperr(float(np.interp(40, curve[:, 0], curve[:, 2])))
        works = (
            lambda: inr.fit(grid, psnr=40, output=path, progress=False),
            lambda: Hdf5Codec(array, settings),
            lambda: inr.load(path).to_array(),
            Hdf5Codec(array, settings).decode,
        )
        fit, encode, ours, theirs = (seconds(work, 2) for work in works)
        return [name, fit, encode, fit / encode, ours, theirs, ours / theirs]

    columns = ["volume", "our fit, s", "SPERR's, s", "ratio", "our decode, s", "SPERR's, s", "ratio"]
    yield Table("volume-speeds", columns, [row(*item) for item in volumes(setting).items()])
