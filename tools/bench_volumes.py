"""Bytes and times on volumes, beside SPERR, SZ3 and zstd."""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hdf5plugin
import numpy as np
import zstandard
from benchmarking import Curve, Hdf5Codec, bytes_at, geometric_mean, loaded, plot, seconds, table
from scipy.ndimage import gaussian_filter

import inr
from inr.formats.grid import Grid
from inr.measures.grids import GridTest

MAIN = ("engine", "bonsai", "heptane", "vorticity")
LEVELS = (35, 40, 45)


def volumes(folder: Path) -> dict[str, Grid]:
    grids = {name: loaded(next(folder.glob(f"{name}*"))) for name in (*MAIN, "CT_pitch")}
    # The engine as a microscope might count it, with shot noise and no empty space.
    counts = np.random.default_rng(0).poisson(
        400 + 12 * gaussian_filter(grids["engine"].samples[..., 0].astype(float), 0.7)
    )
    return grids | {"noisy 16-bit": Grid.of(counts.astype(np.uint16), "xyz")}


def sperr(psnr: float) -> Any:
    return hdf5plugin.Sperr(peak_signal_to_noise_ratio=psnr, swap=True)


def peer_curve(grid: Grid, peer: str, highest: float) -> Curve:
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


def sizes(grids: dict[str, Grid], best: bool, figure: Path | None) -> None:
    rows, main, panels = [], {}, {}
    for name, grid in grids.items():
        levels = (*LEVELS, 60, 80) if name == "vorticity" else LEVELS
        curves = {peer: peer_curve(grid, peer, levels[-1]) for peer in ("SPERR", "SZ3")}
        for recipe in ("volume", "volume-best") if best and name in MAIN else ("volume",):
            reports = [inr.fit(grid, recipe, psnr=level, progress=False).report for level in levels]
            curves[f"inr {recipe}"] = ours = np.array([(report["psnr"], report["bytes"]) for report in reports])
            ratios = np.array([ours[:, 1] / bytes_at(curves[peer][:, :2], ours[:, 0]) for peer in ("SPERR", "SZ3")])
            cells = [" / ".join(f"{x:.2f}" for x in row) for row in ratios]
            rates = " / ".join(f"{8 * size / grid.samples.size:.3g}" for size in ours[:, 1])
            rows.append([name, recipe, " / ".join(map(str, levels)), rates, *cells, float((ours[:, 0] - levels).max())])
            if name in MAIN:
                main.setdefault(recipe, []).append(ratios[:, : len(LEVELS)])
        if name in MAIN:
            panels[name] = {codec: points[:, :2] * [1, 8 / grid.samples.size] for codec, points in curves.items()}
    rows += [
        ["first four", recipe, "35 to 45", "", *map(geometric_mean, np.hstack(r)), ""] for recipe, r in main.items()
    ]
    table(["volume", "recipe", "dB", "bits per voxel", "of SPERR", "of SZ3", "most overshoot, dB"], rows)
    if figure:
        plot(panels, "bits per voxel", figure)


def bounded(name: str, grid: Grid) -> list[object]:
    array = grid.samples[..., 0]
    bound = 0.01 * float(np.ptp(array))
    report = inr.fit(grid, max_error=bound, progress=False).report
    # On whole numbers the peer may use the slack of rounding, as we do.
    slack = bound if array.dtype.kind == "f" else np.floor(bound) + 0.499
    sz3 = min(
        Hdf5Codec(a, hdf5plugin.SZ3(absolute=e)).size for a, e in ((array, bound), (array.astype(np.float32), slack))
    )
    lossless = inr.fit(grid, max_error=0, progress=False).report["bytes"]
    planes = np.ascontiguousarray(array.reshape(-1, 1).view(np.uint8).T)
    zstd = min(len(zstandard.compress(a.tobytes(), 19)) for a in ([array, planes] if array.itemsize > 1 else [array]))
    return [
        name,
        report["max_error"] / bound,
        f"{report['bytes']:,}",
        report["bytes"] / sz3,
        f"{lossless:,}",
        lossless / zstd,
    ]


def speeds(grids: dict[str, Grid]) -> Iterator[list[object]]:
    """At 40 dB, with SPERR asked for whatever brings it nearest to that."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "a.inrz")
        for name, grid in grids.items():
            curve, array = peer_curve(grid, "SPERR", 40), grid.samples[..., 0].astype(np.float32)
            settings = sperr(float(np.interp(40, curve[:, 0], curve[:, 2])))
            works = (
                lambda grid=grid: inr.fit(grid, psnr=40, output=path, progress=False),
                lambda array=array, settings=settings: Hdf5Codec(array, settings),
                lambda: inr.load(path).to_array(),
                Hdf5Codec(array, settings).decode,
            )
            fit, encode, ours, theirs = (seconds(work, 2) for work in works)
            yield [name, fit, encode, fit / encode, ours, theirs, ours / theirs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds volumes/")
    parser.add_argument("--only", choices=["sizes", "bounds", "speeds"])
    parser.add_argument("--no-best", action="store_true", help="leave out volume-best")
    parser.add_argument("--figure", type=Path, help="where to draw the rate-distortion curves")
    arguments = parser.parse_args()
    grids = volumes(arguments.data / "volumes")
    if arguments.only in (None, "speeds"):
        table(["volume", "fit, s", "SPERR, s", "ratio", "decode, s", "SPERR, s", "ratio"], speeds(grids))
    if arguments.only in (None, "bounds"):
        columns = ["volume", "largest error over 1% of the range", "bytes", "of SZ3", "lossless bytes", "of zstd -19"]
        table(columns, (bounded(*item) for item in grids.items()))
    if arguments.only in (None, "sizes"):
        sizes(grids, not arguments.no_best, arguments.figure)


if __name__ == "__main__":
    main()
