"""Radiance HDR. The values are those in the file; its exposure goes in the header that is written back."""

from __future__ import annotations

import re
from pathlib import Path

import imagecodecs
import numpy as np

from inr.errors import InrError
from inr.formats.options import ReadOptions
from inr.signals import headers, layout
from inr.signals.grid import Grid, GridInfo, check_size

_RESOLUTION = re.compile(rb"\n\n([-+])([XY]) +(\d+) +([-+])[XY] +(\d+)\n")
_VARIABLE = re.compile(rb"^(EXPOSURE|COLORCORR|PIXASPECT|PRIMARIES)=(.*)", re.MULTILINE)


def read_radiance(path: Path, options: ReadOptions) -> Grid:
    data = path.read_bytes()
    found = _RESOLUTION.search(data)
    if found is None:
        raise InrError("its Radiance header is damaged: it gives no size")
    if b"32-bit_rle_xyze" in data[: found.start()]:
        raise InrError("its colours are XYZ: convert it to RGB, for example with ra_xyze -r")
    slow_sign, slow_axis, rows, fast_sign, columns = found.groups()
    check_size((int(rows), int(columns), 3), "float32")
    # The decoder knows one header and one of the eight orientations.
    header = b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y %b +X %b\n" % (rows, columns)
    pixels = imagecodecs.rgbe_decode(header + data[found.end() :])
    y_sign, x_sign = slow_sign, fast_sign
    if slow_axis == b"X":
        pixels, y_sign, x_sign = pixels.swapaxes(0, 1), fast_sign, slow_sign
    variables = _variables(data[: found.start()])
    return Grid.of(
        pixels[:: 1 if y_sign == b"-" else -1, :: 1 if x_sign == b"+" else -1],
        "yxc",
        colour="rgb",
        chromaticity=layout.white_first(variables.get("PRIMARIES")),
        header=headers.keep("radiance", {name: value for name, value in variables.items() if (value != 1).any()}),
    )


def _variables(header: bytes) -> dict[str, np.ndarray]:
    """Each program that scales the pixels adds a line, so the factors of repeated lines are multiplied."""
    variables: dict[str, np.ndarray] = {}
    for name, text in _VARIABLE.findall(header):
        earlier = 1 if name == b"PRIMARIES" else variables.get(name.decode(), 1)
        variables[name.decode()] = earlier * np.array(text.split(), float)
    return variables


def write_radiance(info: GridInfo, slabs: layout.Slabs, path: Path) -> str:
    pixels = info.physical(layout.picture_frames(info, slabs)[0]).astype(np.float32)
    # A fit rings a little below zero beside highlights; anything more is data.
    if not np.isfinite(pixels).all() or pixels.min() < -0.01 * pixels.max():
        raise InrError("Radiance HDR cannot hold its negative, NaN or infinite values; use .exr or .tif")
    variables = info.kept("radiance")
    if info.chromaticity:
        variables["PRIMARIES"] = layout.white_last(info.chromaticity)
    lines = "".join(f"{name}={' '.join(map(repr, numbers))}\n" for name, numbers in variables.items())
    encoded = imagecodecs.rgbe_encode(np.ascontiguousarray(pixels.clip(min=0)), header=True, rle=True)
    path.write_bytes(bytes(encoded).replace(b"\n", b"\n" + lines.encode(), 1))
    return "Radiance HDR is lossy, so it adds to the fit's error"
