"""Floating-point pictures: Radiance HDR and OpenEXR."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import numpy as np

from inr.errors import InrError
from inr.formats import layout
from inr.formats.choices import choose_key
from inr.formats.grid import COLOURS, Grid, GridInfo, check_size
from inr.formats.options import ReadOptions
from inr.runtime.importing import import_extra

_EXR_COLOURS = {1: ("Y",), 2: ("Y", "A"), 3: ("R", "G", "B"), 4: ("R", "G", "B", "A")}
_RESOLUTION = re.compile(rb"\n\n([-+])([XY]) +(\d+) +([-+])[XY] +(\d+)\n")


def read_radiance(path: Path, options: ReadOptions) -> Grid:
    import imagecodecs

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
    return Grid.of(pixels[:: 1 if y_sign == b"-" else -1, :: 1 if x_sign == b"+" else -1], "yxc", colour="rgb")


def write_radiance(info: GridInfo, slabs: layout.Slabs, path: Path) -> None:
    import imagecodecs

    pixels = info.physical(layout.picture_frames(info, slabs)[0]).astype(np.float32)
    # A fit rings a little below zero beside highlights; anything more is data.
    if not np.isfinite(pixels).all() or pixels.min() < -0.01 * pixels.max():
        raise InrError("Radiance HDR cannot hold its negative, NaN or infinite values; use .exr or .tif")
    path.write_bytes(imagecodecs.rgbe_encode(np.ascontiguousarray(pixels.clip(min=0)), header=True, rle=True))


@contextmanager
def _silenced() -> Iterator[None]:
    """OpenEXR's C code reports a bad file on standard output and error, as well as failing."""
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    try:
        with open(os.devnull, "wb") as nowhere:
            for stream in saved:
                os.dup2(nowhere.fileno(), stream)
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        for stream, original in saved.items():
            os.dup2(original, stream)
            os.close(original)


@_silenced()
def read_exr(path: Path, options: ReadOptions) -> Grid:
    exr = import_extra("OpenEXR", "exr")
    shapes = {}
    for index, part in enumerate(exr.File(str(path), header_only=True).parts):
        low, high = part.header["dataWindow"]
        if "deep" in str(part.header.get("type", "")):
            raise InrError("it is a deep EXR, with many samples in a pixel: flatten it first")
        shape = (int(high[1]) - int(low[1]) + 1, int(high[0]) - int(low[0]) + 1, len(part.header["channels"]))
        check_size(shape, "float32", copies=2)
        shapes[part.header.get("name") or str(index)] = shape
    index = list(shapes).index(choose_key(shapes, options.key, "part"))
    parts = exr.File(str(path), separate_channels=True).parts
    if len(parts) < len(shapes):
        raise InrError("its pixels are damaged or cut short")
    part = parts[index]
    channels = part.channels
    if any(channel.xSampling != 1 or channel.ySampling != 1 for channel in channels.values()):
        raise InrError("its colours are subsampled: save it as RGB")
    usual = _EXR_COLOURS.get(len(channels), ())
    colour = COLOURS[len(channels)] if set(usual) == set(channels) else None
    names = usual if colour else (*(name for name in "RGBA" if name in channels), *sorted(set(channels) - set("RGBA")))
    pixels = np.stack([channels[name].pixels for name in names], axis=-1)
    axes = "yxc" if len(names) > 1 else "yx"
    return Grid.of(
        pixels if "c" in axes else pixels[..., 0],
        axes,
        colour=colour,
        premultiplied=colour is not None and "A" in names,
        channel_names=None if colour else names,
        chromaticity=_white_first(part.header.get("chromaticities")),
        **layout.aligned_geometry(axes, {}, dict(zip("xy", part.header["dataWindow"][0]))),
    )


def _white_first(xy: tuple[float, ...] | None) -> tuple[float, ...] | None:
    return None if xy is None else tuple(float(value) for value in (*xy[6:], *xy[:6]))


def write_exr(info: GridInfo, slabs: layout.Slabs, path: Path) -> None:
    exr = import_extra("OpenEXR", "exr")
    pixels = info.physical(layout.picture_frames(info, slabs)[0])
    pixels = pixels if pixels.dtype.name in ("float16", "uint32") else pixels.astype(np.float32)
    names = info.channel_names or (_EXR_COLOURS[info.channels] if info.is_picture or info.channels == 1 else ())
    if len(set(names)) != info.channels:
        names = tuple(f"channel{index:04}" for index in range(info.channels))
    header = {"compression": exr.ZIP_COMPRESSION, "type": exr.scanlineimage}
    if info.chromaticity:
        header["chromaticities"] = tuple(float(value) for value in (*info.chromaticity[2:], *info.chromaticity[:2]))
    channels = {name: np.ascontiguousarray(pixels[..., index]) for index, name in enumerate(names)}
    exr.File(header, channels).write(str(path))
