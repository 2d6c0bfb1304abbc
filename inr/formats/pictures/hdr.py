"""Pictures of high dynamic range: OpenEXR, and Radiance HDR, whose exposure is kept and not applied."""

from __future__ import annotations

import io
import os
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from inr.errors import InrError
from inr.formats.choices import choose_key
from inr.formats.options import ReadOptions
from inr.formats.pictures.common import picture, upright
from inr.runtime.surroundings import import_extra
from inr.signals import headers, layout
from inr.signals.grid import COLOURS, Grid, GridInfo, check_size

_EXR_COLOURS = {1: ("Y",), 2: ("Y", "A"), 3: ("R", "G", "B"), 4: ("R", "G", "B", "A")}
_TYPES = ("uint32", "float16", "float32")
"""In the order of OpenEXR's codes."""
_DEFAULTS: dict[str, Any] = {"pixelAspectRatio": 1, "screenWindowCenter": (0, 0), "screenWindowWidth": 1}
_ID_CHANNEL = re.compile(r"(.*\.)?((object|material|instance)?_?id|index(ob|ma))(\.\w)?", re.IGNORECASE)
_STREAMS_LOCK = threading.RLock()
_RESOLUTION = re.compile(rb"\n\n([-+])([XY]) +(\d+) +([-+])[XY] +(\d+)\n")
_ORIENTATIONS = {b"-Y+": 1, b"-Y-": 2, b"+Y-": 3, b"+Y+": 4, b"+X-": 5, b"-X-": 6, b"-X+": 7, b"+X+": 8}
"""EXIF's, by the sign and the letter of the slow axis and the sign of the fast one."""
_VARIABLE = re.compile(r"^(EXPOSURE|COLORCORR|PIXASPECT|PRIMARIES)=(.*)", re.MULTILINE)


@contextmanager
def _silenced() -> Iterator[None]:
    """OpenEXR's C code reports a bad file on standard output and error, as well as failing."""
    with _STREAMS_LOCK, ExitStack() as stack, open(os.devnull, "wb") as nowhere, redirect_stdout(io.StringIO()):
        for stream in (1, 2):
            stack.callback(os.close, original := os.dup(stream))
            stack.callback(os.dup2, original, stream)
            os.dup2(nowhere.fileno(), stream)
        yield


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
    header, channels = parts[index].header, parts[index].channels
    if any(channel.xSampling != 1 or channel.ySampling != 1 for channel in channels.values()):
        raise InrError("its colours are subsampled: save it as RGB")
    usual = _EXR_COLOURS.get(len(channels), ())
    colour = COLOURS[len(channels)] if set(usual) == set(channels) else None
    names = usual if colour else (*(name for name in "RGBA" if name in channels), *sorted(set(channels) - set("RGBA")))
    planes = [channels[name].pixels for name in names]
    types = [_TYPES.index(plane.dtype.name) for plane in planes]
    mixed = len(set(types)) > 1
    narrow = mixed and all(layout.holds("float32", plane) for plane in planes)
    pixels = np.stack(planes, axis=-1, dtype=np.float32 if narrow else None)
    labels = tuple(c for c, name in enumerate(names) if planes[c].dtype == np.uint32 or _holds_ids(name, header))
    details = layout.aligned_geometry("yx", {}, dict(zip("xy", header["dataWindow"][0])))
    details.update(colour=colour, channel_names=None if colour else names, premultiplied=bool(colour) and "A" in names)
    details["header"] = headers.keep("exr", {**_unusual(header), "types": types if mixed else None})
    return picture(pixels, chromaticity=_white_first(header.get("chromaticities")), labels=labels or None, **details)


def _white_first(xy: Any) -> tuple[float, ...] | None:
    """GridInfo's `chromaticity` from x and y of red, green, blue and white."""
    return None if xy is None else tuple(float(value) for value in (*xy[6:], *xy[:6]))


def _holds_ids(name: str, header: dict[str, Any]) -> bool:
    """By its name. In a Cryptomatte layer, red and blue are IDs, and green and alpha their coverage."""
    layers = [re.escape(value) for key, value in header.items() if re.fullmatch("cryptomatte/.*/name", key)]
    matte = rf"({'|'.join([*layers, '.*crypto.*'])})\d\d\.(r|b|red|blue)"
    return bool(_ID_CHANNEL.fullmatch(name) or re.fullmatch(matte, name, re.IGNORECASE))


def _unusual(header: dict[str, Any]) -> dict[str, Any]:
    """The attributes, without those that every file has at their defaults."""
    found = {key: value for key, value in header.items() if not np.array_equal(_DEFAULTS.get(key, ()), value)}
    if "envmap" in found:
        found["envmap"] = found["envmap"].value
    if np.array_equal(found["displayWindow"], found["dataWindow"]) and not found["dataWindow"][0].any():
        del found["displayWindow"]
    return found


def write_exr(info: GridInfo, slabs: layout.Slabs, path: Path) -> str | None:
    exr = import_extra("OpenEXR", "exr")
    pixels = info.physical(layout.picture_frames(info, slabs)[0])
    notes = []
    if info.straight_alpha:
        pixels = np.concatenate([pixels[..., :-1] * pixels[..., -1:], pixels[..., -1:]], axis=-1)
        notes.append("colours are multiplied by alpha")
    names = info.channel_names or (_EXR_COLOURS[info.channels] if info.is_picture or info.channels == 1 else ())
    if len(set(names)) != info.channels:
        names = tuple(f"channel{index:04}" for index in range(info.channels))
    types = dict(zip(names, (_TYPES[code] for code in info.kept("exr").get("types", ()))))
    channels = {}
    for name, plane in zip(names, np.moveaxis(pixels, -1, 0)):
        # A fit's values need not lie on the steps of half floats, and rounding them could break its bound.
        own = types.get(name, plane.dtype.name)
        channels[name] = np.ascontiguousarray(plane, own if own in _TYPES and layout.holds(own, plane) else "float32")
    if any(not np.array_equal(channels[name], pixels[..., c], equal_nan=True) for c, name in enumerate(names)):
        notes.append("values are rounded to float32, which adds to the fit's error")
    # Given a file, OpenEXR does not report the last writes if they fail.
    encoded = io.BytesIO()
    exr.File(_attributes(exr, info), channels).write(encoded)
    path.write_bytes(encoded.getbuffer())
    return " and ".join(notes) or None


def _attributes(exr: Any, info: GridInfo) -> dict[str, Any]:
    header = {"compression": exr.ZIP_COMPRESSION, "type": exr.scanlineimage}
    for key, value in info.kept("exr").items():
        if key == "displayWindow":
            header.update(_windows(info, np.reshape(value, (2, 2))))
        elif key == "envmap":
            header[key] = exr.Envmap(value[0])
        elif key == "screenWindowCenter":
            header[key] = np.array(value, np.float32)
        elif key != "types":
            header[key] = value if isinstance(value, str) else float(value[0])
    if info.chromaticity:
        header["chromaticities"] = tuple(np.roll(np.array(info.chromaticity, float), -2).tolist())
    return header


def _windows(info: GridInfo, display: np.ndarray) -> dict[str, Any]:
    """Both windows in the pixels of this grid, whose geometry is in the pixels of the input."""
    step, first = np.transpose([layout.step_and_origin(info, letter) for letter in "xy"])
    low = np.rint((first + 0.5) / step - 0.5)
    start = np.rint(display[0] / step)
    stop = np.maximum(np.rint((display[1] + 1) / step), start + 1)
    windows = {"dataWindow": (low, low + layout.sizes(info, "xy") - 1), "displayWindow": (start, stop - 1)}
    return {name: tuple(corner.astype(np.int32) for corner in corners) for name, corners in windows.items()}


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
    pixels = upright(pixels, _ORIENTATIONS[slow_sign + slow_axis + fast_sign], 0)
    variables: dict[str, np.ndarray] = {}
    for name, text in _VARIABLE.findall(data[: found.start()].decode("latin-1")):
        # Each program that scales the pixels adds a line, so the factors of repeated lines are multiplied.
        variables[name] = np.array(text.split(), float) * (1 if name == "PRIMARIES" else variables.get(name, 1))
    kept = headers.keep("radiance", {name: value for name, value in variables.items() if (value != 1).any()})
    return picture(pixels, chromaticity=_white_first(variables.get("PRIMARIES")), header=kept)


def write_radiance(info: GridInfo, slabs: layout.Slabs, path: Path) -> str:
    pixels = info.physical(layout.picture_frames(info, slabs)[0]).astype(np.float32)
    # A fit rings a little below zero beside highlights; anything more is data.
    if not np.isfinite(pixels).all() or pixels.min() < -0.01 * pixels.max():
        raise InrError("Radiance HDR cannot hold its negative, NaN or infinite values; use .exr or .tif")
    variables = info.kept("radiance")
    if info.chromaticity:
        variables["PRIMARIES"] = tuple(np.roll(np.array(info.chromaticity, float), -2).tolist())
    lines = "".join(f"{name}={' '.join(map(repr, numbers))}\n" for name, numbers in variables.items())
    encoded = imagecodecs.rgbe_encode(np.ascontiguousarray(pixels.clip(min=0)), header=True, rle=True)
    path.write_bytes(bytes(encoded).replace(b"\n", b"\n" + lines.encode(), 1))
    return "Radiance HDR is lossy, so it adds to the fit's error"
