"""From numbers to (height, width, 3) uint8 pixels, and from pictures to a sheet of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from inr.runtime.files import PathLike, atomic

_MISSING = 0.25, 0.45, 0.7
_HEAT = np.array([[0, 0, 8], [70, 15, 110], [190, 55, 85], [250, 145, 15], [255, 255, 190]]) / 255
_INKS = (31, 90, 170), (200, 80, 30), (30, 130, 70)
_MARGIN, _LINE, _FONT = 12, 24, 16


@dataclass(frozen=True)
class Panel:
    name: str
    note: str
    """Where the picture was taken, or what its colours span."""
    pixels: np.ndarray

    @property
    def caption(self) -> str:
        return self.name.replace("/", " ") + (f" ({self.note})" if self.note else "")


def shares(values: np.ndarray, low: Any, high: Any) -> np.ndarray:
    """How far each value is from `low` to `high`, within [0, 1]."""
    span = np.where(high > low, np.subtract(high, low), 1).astype(values.dtype if values.dtype.kind == "f" else float)
    with np.errstate(over="ignore"):
        return np.clip((values - np.asarray(low, span.dtype)) / span, 0, 1)


def rgb(colours: np.ndarray) -> np.ndarray:
    """From (..., 1 to 3) values in [0, 1]. NaN is drawn in blue."""
    if colours.shape[-1] == 2:
        colours = colours[..., [0, 1, 0]]
    if np.isnan(colours.max()):
        colours = np.where(np.isnan(colours).any(axis=-1, keepdims=True), _MISSING, colours)
    return np.broadcast_to((255 * colours + 0.5).astype(np.uint8), (*colours.shape[:-1], 3)).copy()


def heat(values: np.ndarray, top: float) -> np.ndarray:
    """Black at 0, through red, to pale yellow at `top`."""
    ramp = np.stack([np.interp(np.linspace(0, len(_HEAT) - 1, 256), range(len(_HEAT)), stops) for stops in _HEAT.T], 1)
    table = rgb(np.vstack([ramp, _MISSING]))
    return table[np.nan_to_num(255 * shares(values, 0, top) + 0.5, nan=256).astype(np.intp)]


def contours(distances: np.ndarray, apart: float) -> np.ndarray:
    """Blue inside and orange outside, in bands that are `apart`."""
    base = np.where(distances[..., None] < 0, (0.35, 0.6, 0.95), (0.98, 0.75, 0.45))
    bands = (1 - np.exp(-4 * np.abs(distances) / apart)) * (0.9 + 0.1 * np.cos(2 * np.pi * distances / apart))
    return rgb(base * bands[..., None])


def over_chequers(colours: np.ndarray, alpha: np.ndarray, premultiplied: bool) -> np.ndarray:
    rows, columns = np.indices(alpha.shape[:2]) // max(1, max(alpha.shape[:2]) // 32)
    ground = 0.7 + 0.2 * ((rows + columns) % 2)[..., None]
    return np.minimum(colours * (1 if premultiplied else alpha) + ground * (1 - alpha), 1)


def plot(values: np.ndarray, window: tuple[Any, Any], size: int) -> np.ndarray:
    """The first three channels of (N, 1, C) values as curves."""
    picture = Image.new("RGB", (size, size // 2), (245, 245, 245))
    pen, heights = ImageDraw.Draw(picture), (0.95 - 0.9 * shares(values[:, 0], *window)) * picture.height
    for curve, ink in zip(heights.T, _INKS):
        points = np.column_stack([np.linspace(0, size - 1, len(curve)), curve])
        pen.line(points[np.isfinite(curve)].ravel().tolist(), ink, 2)
    return np.asarray(picture)


def resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Enlarged samples stay square, so that nothing is shown that the field does not hold."""
    enlarged = height >= 2 * pixels.shape[0] or width >= 2 * pixels.shape[1]
    how = Image.Resampling.NEAREST if enlarged else Image.Resampling.HAMMING
    return np.asarray(Image.fromarray(pixels).resize((width, height), how))


def write_sheet(rows: Sequence[Sequence[Panel]], notes: Sequence[str], path: PathLike) -> None:
    """The panels under their captions, and then the notes, side by side as far as there is room."""
    font, panels = ImageFont.load_default(_FONT), [panel for row in rows for panel in row]
    column = _MARGIN + max(max(panel.pixels.shape[1], int(font.getlength(panel.caption))) for panel in panels)
    width = _MARGIN + column * max(map(len, rows))
    note_width = 2 * _MARGIN + int(max(map(font.getlength, notes), default=0))
    abreast = max(1, (width - _MARGIN) // note_width)
    heights = [_LINE + _MARGIN + max(len(panel.pixels) for panel in row) for row in rows]
    picture = Image.new("RGB", (width, 2 * _MARGIN + sum(heights) + _LINE * -(-len(notes) // abreast)), "white")
    pen, top = ImageDraw.Draw(picture), _MARGIN
    for row, height in zip(rows, heights):
        for n, panel in enumerate(row):
            pen.text((_MARGIN + n * column, top), panel.caption, "black", font)
            picture.paste(Image.fromarray(panel.pixels), (_MARGIN + n * column, top + _LINE))
        top += height
    for n, note in enumerate(notes):
        pen.text((_MARGIN + n % abreast * note_width, top + n // abreast * _LINE), note, "black", font)
    with atomic(path) as temporary:
        picture.save(temporary, quality=95)
