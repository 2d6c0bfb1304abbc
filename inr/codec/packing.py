"""A GridInfo as bytes: JSON without the defaults, then the colour profile, deflated against a fixed dictionary."""

from __future__ import annotations

import json
import math
import sys
import zlib
from collections.abc import Callable
from dataclasses import fields
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.signals import coordinates, grid, headers
from inr.signals.grid import GridInfo
from inr.signals.layout import sizes

MAX_PACKED = 1 << 24
"""Bytes before deflating. The largest real profiles and the longest animations take a few megabytes."""

_MAX_HEADER = MAX_PACKED * 3 // 8
_MAX_CURVES = 16
_ALWAYS = ("shape", "channels", "dtype", "axes", "colour")
# Part of the file format: files written against one dictionary cannot be read with another.
_DICTIONARY = (
    b'"channel_names":["gamma":"chromaticity":[0."cicp":["plays":"durations":[100.0,"dpi":[300.0,"slope":"intercept":-'
    b'"origin":[0.0,"unit":"um"angstrom"time_unit":"s","space":"LPS",{"spacing":[1.0,1.0,"float64","tzcyx","ijk",'
    b'"int16","xyzt",null,{"placement":[1.0,0.0,0.0,0.0,-1.0],"space":"RAS","unit":"mm","nifti_codes":[1,0]}]'
    b'"bool","tyxc","grey+alpha","uint16","xyz","rgba",{}]],1,"float32","zyx",null,{}]],1,"uint8","yx","grey",{}]'
    b'],3,"uint8","yxc","rgb",{}]'
)


def pack(info: GridInfo) -> bytes:
    optional = [each for each in fields(info) if each.name not in (*_ALWAYS, "icc")]
    details = {each.name: getattr(info, each.name) for each in optional if getattr(info, each.name) != each.default}
    head = [getattr(info, name) for name in _ALWAYS]
    text = json.dumps([*head, details], separators=(",", ":"), default=_plain).encode()
    profile = b"\0" + _recode_curves(info.icc, forward=True) if info.icc else b""
    deflater = zlib.compressobj(9, wbits=-15, zdict=_DICTIONARY)
    return deflater.compress(text + profile) + deflater.flush()


def unpack(data: bytes) -> GridInfo:
    try:
        inflater = zlib.decompressobj(wbits=-15, zdict=_DICTIONARY)
        text, _, icc = inflater.decompress(data, MAX_PACKED).partition(b"\0")
        if not inflater.eof or inflater.unused_data:
            raise ValueError("wrong length")
        shape, channels, dtype, axes, colour, details = json.loads(text.decode("ascii"))
        details = {name: _tuples(value) for name, value in details.items()}
        if details.get("coordinate_variables") is not None:
            details["coordinate_variables"] = coordinates.unpacked(details["coordinate_variables"])
        profile = _recode_curves(icc, forward=False) or None
        info = GridInfo(tuple(shape), channels, dtype, axes, colour, icc=profile, **details)
    except (zlib.error, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InrError("the description of the grid is damaged") from error
    if name := invalid_field(info):
        raise InrError(f"the description of the grid is damaged: bad {name}")
    return info


def _plain(value: Any) -> Any:
    return value.packed if isinstance(value, coordinates.Coordinate) else value.item()


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _recode_curves(icc: bytes, forward: bool) -> bytes:
    """Swap a profile's tone curves for their second differences, or back. They are most of it, and do not deflate."""
    recoded, end = bytearray(icc), 0
    for _ in range(_MAX_CURVES):
        start = icc.find(b"curv\0\0\0\0", end) + 12
        end = start + 2 * int.from_bytes(icc[start - 4 : start])
        if start < 12 or end > len(icc):
            break
        curve = np.frombuffer(icc[start:end], ">u2").astype(np.int64)
        curve = np.diff(curve, 2, prepend=[0, 0])[: len(curve)] if forward else (curve.cumsum() % 2**16).cumsum()
        recoded[start:end] = curve.astype(">u2").tobytes()
    return bytes(recoded)


def invalid_field(info: GridInfo) -> str | None:
    """The name of the first field that has the wrong type, size or range. Each rule may rely on those before it."""
    rules: dict[str, Callable[[Any], bool]] = {
        "shape": lambda v: 1 <= len(v) <= grid.MAX_AXES and all(_whole(n, 1, grid.MAX_SIDE) for n in v),
        "dtype": lambda v: v in grid.DTYPES,
        "axes": lambda v: isinstance(v, str) and grid.are_axes(v) and len(v.replace("c", "")) == len(info.shape),
        "channels": lambda v: (
            _whole(v, 1, grid.MAX_CHANNELS if "c" in info.axes else 1) and v * math.prod(info.shape) <= grid.MAX_SAMPLES
        ),
        "colour": lambda v: v == grid.COLOURS.get(info.channels),
        "slope": lambda v: _real(v, sys.float_info.max) and v != 0,
        "intercept": lambda v: _real(v, sys.float_info.max),
        "spacing": lambda v: _several(v, len(info.shape), lambda step: _real(step) and step != 0),
        "origin": lambda v: _several(v, len(info.shape), _real),
        "placement": lambda v: _several(v, 12, _real),
        "space": lambda v: v in ("RAS", "LAS", "LPS"),
        "unit": _word,
        "time_unit": _word,
        "nifti_codes": lambda v: _several(v, 2, lambda code: _whole(code, 0, 2**15 - 1)),
        "channel_names": lambda v: _several(v, info.channels, _word),
        "icc": lambda v: len(v) <= MAX_PACKED // 2,
        "gamma": lambda v: _real(v, 2e4) and v > 0,
        "chromaticity": lambda v: _several(v, 8, lambda xy: _real(xy, 2e4)),
        "cicp": lambda v: _several(v, 4, lambda code: _whole(code, 0, 255)),
        "premultiplied": lambda v: v is False or (v is True and info.has_alpha),
        "palette": lambda v: _some(v, lambda entry: _whole(entry, 0, 2**40 - 1)),
        "dpi": lambda v: _several(v, 2, lambda dots: _real(dots) and dots > 0),
        "durations": lambda v: (
            "t" in info.axes and _several(v, sizes(info, "t")[0], lambda ms: _real(ms, 2**31) and ms >= 0)
        ),
        "plays": lambda v: _whole(v, 0, 2**31 - 1),
        "nodata": lambda v: (
            _some(v, lambda n: _whole(n, -(2**63), 2**64) or type(n) is float)
            and v == grid.stored_values(v, info.dtype)
        ),
        "labels": lambda v: _some(v, lambda channel: _whole(channel, 0, info.channels - 1)),
        "value_unit": _word,
        "white": lambda v: info.dtype in ("uint8", "uint16") and _whole(v, 1, np.iinfo(info.dtype).max),
        "inverted": lambda v: type(v) is bool,
        "straight_alpha": lambda v: v is False or (v is True and info.has_alpha),
        "header": lambda v: headers.is_valid(v) and len(json.dumps(v)) <= _MAX_HEADER,
        "dimensions": lambda v: _several(v, len(info.axes), _word) and len(set(v)) == len(v),
        "coordinate_variables": lambda v: (
            _some(v, lambda each: all(map(_word, (each.name, *each.dimensions))))
            and info.dimensions is not None
            and coordinates.are_consistent(v, dict(zip(info.dimensions, sizes(info, info.axes))))
        ),
    }
    unset = {each.name for each in fields(info) if each.default is None and getattr(info, each.name) is None}
    return next((name for name, rule in rules.items() if name not in unset and not rule(getattr(info, name))), None)


def _whole(value: Any, low: int, high: int) -> bool:
    return type(value) is int and low <= value <= high


def _real(value: Any, limit: float = 1e30) -> bool:
    if type(value) is int:
        limit = min(limit, 2**53)
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= limit


def _word(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= 255 and value.isprintable()


def _some(values: Any, rule: Callable[[Any], bool]) -> bool:
    return isinstance(values, tuple) and values != () and all(map(rule, values))


def _several(values: Any, count: int, rule: Callable[[Any], bool]) -> bool:
    return _some(values, rule) and len(values) == count
