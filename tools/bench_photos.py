"""Bytes at equal PSNR on the Kodak photographs, and the time to fit and decode one, beside Pillow's codecs."""

from __future__ import annotations

import argparse
import io
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from benchmarking import Curve, bytes_at, geometric_mean, loaded, plot, seconds, table
from PIL import Image

import inr
from inr.formats.grid import Grid
from inr.measures.grids import GridTest

LEVELS = np.arange(28.0, 39.0, 2)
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


def sizes(photos: list[Grid], best_levels: list[float], figure: Path | None) -> None:
    """Each of our files is compared with the peers' curves at the PSNR that it reached."""
    curves = {name: [peer_curve(photo, settings) for photo in photos] for name, settings in PEERS.items()}
    lines = {name: np.array([bytes_at(curve, LEVELS) for curve in each]) for name, each in curves.items()}
    rows = []
    for recipe, levels in (("image", LEVELS), ("image-best", best_levels)):
        if len(levels):
            reports = [[inr.fit(photo, recipe, psnr=q, progress=False).report for q in levels] for photo in photos]
            psnr, size, time = (
                np.array([[r[key] for r in row] for row in reports]) for key in ("psnr", "bytes", "seconds")
            )
            ratios = [size / [bytes_at(*pair) for pair in zip(each, psnr)] for each in curves.values()]
            rows.append(
                [
                    recipe,
                    *map(geometric_mean, ratios),
                    float((psnr - levels).max()),
                    float(np.median(time)),
                    float(time.max()),
                ]
            )
            lines[f"inr {recipe}"] = np.array([bytes_at(np.column_stack([levels, row]), LEVELS) for row in size])
            print(recipe, "points outside a peer's range:", {n: int(np.isnan(r).sum()) for n, r in zip(PEERS, ratios)})
    table(["recipe", *PEERS, "most overshoot, dB", "median s", "slowest s"], rows)
    if figure:
        # Only the photographs that every codec covers at every level, so that the lines are comparable.
        covered = np.isfinite([lines[name] for name in PEERS]).all(axis=(0, 2))
        rates = {
            name: np.exp(np.log(line[covered]).mean(0)) * 8 / photos[0].samples[..., 0].size
            for name, line in lines.items()
        }
        panel = {name: np.column_stack([LEVELS, rate]) for name, rate in rates.items()}
        plot({f"Kodak, geometric mean of {covered.sum()} photographs": panel}, "bits per pixel", figure)


def speeds(photos: list[Grid]) -> None:
    """At the PSNR that AVIF reaches with Pillow's defaults: speed 6, quality 75."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        path, avif = Path(folder, "a.inrz"), {"format": "AVIF", "speed": 6}
        for photo in photos:
            picture = Image.fromarray(photo.samples)
            data = encoded(picture, avif)
            psnr = GridTest(photo).errors([decoded(data)]).psnr
            works = (
                lambda photo=photo, psnr=psnr: inr.fit(photo, psnr=psnr, output=path, progress=False),
                lambda picture=picture: encoded(picture, avif),
                lambda: inr.load(path).to_array(),
                lambda data=data: decoded(data),
            )
            times.append([seconds(work) for work in works])
    fit, encode, ours, theirs = (1000 * np.mean(times, axis=0)).tolist()
    table(
        ["", "inr, ms", "AVIF, ms", "ratio"],
        [["fit and write", fit, encode, fit / encode], ["decode", ours, theirs, ours / theirs]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds kodak/")
    parser.add_argument("--only", choices=["sizes", "speeds"])
    parser.add_argument("--every", type=int, default=1, help="take every so-manyth photograph")
    parser.add_argument("--best", type=float, nargs="*", default=[28, 33, 38], help="PSNR targets for image-best")
    parser.add_argument("--figure", type=Path, help="where to draw the rate-distortion curves")
    arguments = parser.parse_args()
    photos = [loaded(path) for path in sorted((arguments.data / "kodak").glob("*.png"))[:: arguments.every]]
    inr.fit(photos[0], progress=False).to_array()
    if arguments.only != "sizes":
        speeds(photos)
    if arguments.only != "speeds":
        sizes(photos, arguments.best, arguments.figure)


if __name__ == "__main__":
    main()
