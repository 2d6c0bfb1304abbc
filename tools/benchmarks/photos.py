"""Bytes at equal PSNR on the Kodak photographs, and the time to fit and decode one, beside Pillow's codecs."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterator
from time import process_time
from typing import Any

import numpy as np
import PIL
from PIL import Image

import inr
from benchmarks.curves import Curve, bytes_at, geometric_mean, plot
from benchmarks.inputs import loaded
from benchmarks.results import File, Table
from benchmarks.setting import Setting
from benchmarks.timing import one_thread, seconds
from inr.signals.grid import Grid
from inr.signals.metrics import GridTest

LEVELS = np.arange(28.0, 39.0, 2)
BEST_LEVELS = np.array([28.0, 33.0, 38.0])
QUALITIES = (1, 4, 8, 14, 22, 35, 50, 65, 78, 87, 93, 97)
# A peer's curve is the best of all its settings at each size.
PEERS: dict[str, list[dict[str, Any]]] = {
    "JPEG": [
        {"format": "JPEG", "quality": q, "optimize": True, "progressive": progressive, "subsampling": subsampling}
        for q in QUALITIES
        for subsampling in (0, 2)
        for progressive in (False, True)
    ],
    "WebP": [{"format": "WEBP", "quality": q, "method": 6} for q in (0, *QUALITIES[1:], 100)],
    "JPEG 2000": [
        {"format": "JPEG2000", "irreversible": True, "mct": 1, "no_jp2": True, "quality_layers": [ratio]}
        for ratio in (900, 400, 200, 100, 50, 25, 14, 8, 5)
    ],
    "AVIF": [
        {"format": "AVIF", "quality": q, "speed": 4, "subsampling": "4:4:4", "advanced": {"tune": "psnr"}}
        for q in (0, 14, 28, 42, 56, 70, 84)
    ],
}


def encoded(picture: Image.Image, settings: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, **settings)
    return buffer.getvalue()


def decoded(data: bytes) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def peer_curve(grid: Grid, settings: list[dict[str, Any]]) -> Curve:
    test, files = GridTest(grid), (encoded(Image.fromarray(grid.samples), each) for each in settings)
    return np.array([(test.errors([decoded(data)]).psnr, len(data)) for data in files])


def kodak(setting: Setting) -> list[Grid]:
    photos = [loaded(path) for path in sorted((setting.data / "kodak").glob("*.png"))]
    inr.fit(photos[0], progress=False).to_array()
    return setting.pick(photos, photos[:1])


def timed_report(photo: Grid, recipe: str, psnr: float) -> dict[str, Any]:
    """With the seconds of CPU time, which other work on the machine changes little."""
    started = process_time()
    report = inr.fit(photo, recipe, psnr=psnr, progress=False).report
    return report | {"seconds": process_time() - started}


def sizes(setting: Setting) -> Iterator[Table | File]:
    """Each of our files is compared with the peers' curves at the PSNR that it reached."""
    photos, rows = kodak(setting), []
    curves = {
        name: [setting.kept(functools.partial(peer_curve, p, each), p.samples, each, PIL.__version__) for p in photos]
        for name, each in PEERS.items()
    }
    lines = {name: np.array([bytes_at(curve, LEVELS) for curve in each]) for name, each in curves.items()}
    for recipe, levels in (("image", LEVELS), ("image-best", setting.pick(BEST_LEVELS, BEST_LEVELS[:1]))):
        with one_thread():
            reports = [[timed_report(photo, recipe, q) for q in levels] for photo in photos]
        psnr, size, time = (
            np.array([[r[key] for r in row] for row in reports]) for key in ("psnr", "bytes", "seconds")
        )
        ratios = [size / [bytes_at(*pair) for pair in zip(each, psnr)] for each in curves.values()]
        means = (f"{geometric_mean(each):.2f}" for each in ratios)
        rows.append([f"`{recipe}`", *means, f"{(psnr - levels).max():.2f}", np.median(time), time.max()])
        lines[f"inr {recipe}"] = np.array([bytes_at(np.column_stack([levels, row]), LEVELS) for row in size])
        print(recipe, "points outside a peer's range:", {n: int(np.isnan(r).sum()) for n, r in zip(PEERS, ratios)})
    yield Table("photo-sizes", ["recipe", *PEERS, "most overshoot, dB", "median time, s", "slowest"], rows)

    # Only the photographs that every codec covers at every level, so that the lines are comparable.
    covered, pixels = np.isfinite([lines[name] for name in PEERS]).all(axis=(0, 2)), photos[0].samples[..., 0].size
    panel = {
        name: np.column_stack([LEVELS, np.exp(np.log(line[covered]).mean(0)) * 8 / pixels])
        for name, line in lines.items()
    }
    yield plot("photos.png", {f"Kodak, geometric mean of {covered.sum()} photographs": panel}, "bits per pixel")


def speeds(setting: Setting) -> Iterator[Table]:
    """At the PSNR that AVIF reaches with Pillow's defaults: speed 6, quality 75."""
    path, avif = setting.scratch / "photo.inrz", {"format": "AVIF", "speed": 6}

    def times(photo: Grid) -> list[float]:
        picture = Image.fromarray(photo.samples)
        data = encoded(picture, avif)
        psnr = GridTest(photo).errors([decoded(data)]).psnr
        return [
            seconds(lambda: inr.fit(photo, psnr=psnr, output=path, progress=False)),
            seconds(lambda: encoded(picture, avif)),
            seconds(lambda: inr.load(path).to_array()),
            seconds(lambda: decoded(data)),
        ]

    fit, encode, ours, theirs = 1000 * np.mean([times(photo) for photo in kodak(setting)], axis=0)
    rows = [["fit and write", fit, encode, fit / encode], ["load and decode", ours, theirs, ours / theirs]]
    yield Table("photo-speeds", ["", "inr, ms", "AVIF, ms", "ratio"], rows)
