"""OME-Zarr images (OME-NGFF 0.1 to 0.5): one level of a pyramid, with its axes, geometry and channel names."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from inr.errors import InrError
from inr.formats import orientation
from inr.formats.arrays import cf
from inr.formats.arrays.spooling import gathered, spooled
from inr.runtime.importing import import_extra
from inr.signals import layout
from inr.signals.grid import Grid, GridInfo

_UNITS = {
    "angstrom": "angstrom",
    "picometer": "pm",
    "nanometer": "nm",
    "micrometer": "um",
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
    "kilometer": "km",
    "inch": "inch",
    "foot": "foot",
    "nanosecond": "ns",
    "microsecond": "us",
    "millisecond": "ms",
    "second": "s",
    "minute": "min",
    "hour": "h",
}
_SPELLED = {ours: theirs for theirs, ours in _UNITS.items()}
_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}
_CHUNK_SAMPLES = 1 << 21


class Level(NamedTuple):
    array: Any
    transformations: list[Mapping[str, Any]]
    """From its indices to the world, in the order in which they act."""
    axes: list[Any]
    metadata: Mapping[str, Any]
    """Of its image."""


def levels(group: Any) -> list[Level]:
    """The full-resolution one first. Empty if the group is no image."""
    metadata = group.attrs.get("ome") or dict(group.attrs)
    if not isinstance(metadata, dict) or not isinstance(pyramids := metadata.get("multiscales"), list) or not pyramids:
        return []
    pyramid = pyramids[0]
    if "coordinateSystems" in pyramid:
        raise InrError("it is OME-Zarr 0.6 or later, which inr does not read: pass one of its arrays to inr.fit")
    shared, axes = pyramid.get("coordinateTransformations") or [], pyramid.get("axes") or list("tczyx")
    return [
        Level(group[each["path"]], [*(each.get("coordinateTransformations") or []), *shared], axes, metadata)
        for each in pyramid["datasets"]
    ]


def with_chunks(array: Any) -> Any:
    """Zarr reads a chunk that it does not find as the fill value. Early writers nested chunks and did not say so."""
    if not array.nchunks_initialized and array.metadata.zarr_format == 2:
        metadata = replace(array.metadata, dimension_separator="./".replace(array.metadata.dimension_separator, ""))
        array = type(array)(import_extra("zarr", "zarr").AsyncArray(metadata, array.store_path))
    if not array.nchunks_initialized:
        raise InrError("none of its array's chunks is there: it is empty, or was copied without them")
    return array


def read_level(level: Level) -> Grid:
    described: list[Any] = [{"name": axis} if isinstance(axis, str) else axis for axis in level.axes]
    if len(described) != level.array.ndim:
        raise InrError(f"it names {len(described)} axes, but its array has {level.array.ndim}")
    by_type = {"time": "t", "channel": "c"}
    axes = cf.axes_of([by_type.get(axis.get("type", ""), axis["name"]) for axis in described], [{}] * len(described))
    steps, origins = np.ones(len(axes)), np.zeros(len(axes))
    for each in level.transformations:
        if each["type"] == "scale" and "scale" in each:
            steps, origins = steps * each["scale"], origins * each["scale"]
        elif each["type"] == "translation" and "translation" in each:
            origins = origins + each["translation"]
        elif each["type"] != "identity":
            raise InrError(f"its {each['type']} transformation is not a list of numbers, which inr does not read")
    units = {
        letter: _UNITS.get(axis.get("unit"), layout.unit_name(axis.get("unit")))
        for letter, axis in zip(axes, described)
    }
    unit = next((units[letter] for letter in "xyz" if units.get(letter)), None)
    ratios = [1 if letter == "t" else layout.unit_ratio(units[letter], unit) for letter in axes]
    details = layout.aligned_geometry(axes, dict(zip(axes, steps * ratios)), dict(zip(axes, origins * ratios)))
    grid = Grid.of(spooled(with_chunks(level.array)), axes, unit=unit, time_unit=units.get("t"), **details)
    names = [layout.one_line(each.get("label")) or "" for each in level.metadata.get("omero", {}).get("channels", [])]
    return Grid(
        grid.samples,
        replace(
            grid.info,
            channel_names=tuple(names) if len(names) == grid.info.channels and any(names) else None,
            labels=tuple(range(grid.info.channels)) if "image-label" in level.metadata else None,
        ),
    )


def write_ome_zarr(info: GridInfo, slabs: layout.Slabs, path: Path) -> None:
    """Version 0.5, with the full-resolution level alone."""
    zarr = import_extra("zarr", "zarr")
    info, slabs = orientation.reordered(layout.lettered(info, "tzyx"), slabs)
    axes = "".join(letter for letter in "tczyx" if letter in info.axes + "yx")
    samples = layout.arrange(info, gathered(info, slabs, path.parent), axes)
    steps, origins = zip(*((1.0, 0.0) if letter == "c" else layout.step_and_origin(info, letter) for letter in axes))
    units = {"time": _SPELLED.get(info.time_unit or ""), "space": _SPELLED.get(info.unit or "")}
    described = [{"name": letter, "type": _TYPES[letter], "unit": units.get(_TYPES[letter])} for letter in axes]
    transformations = [{"type": "scale", "scale": steps}, {"type": "translation", "translation": origins}]
    pyramid = {
        "name": info.kept("cf").get("name", "image"),
        "axes": [{key: value for key, value in axis.items() if value} for axis in described],
        "datasets": [{"path": "0", "coordinateTransformations": transformations}],
    }
    metadata: dict[str, Any] = {"version": "0.5", "multiscales": [pyramid]}
    group = zarr.create_group(path, overwrite=True, zarr_format=3)
    chunks = chunk_shape(info, axes)
    array = group.create_array("0", shape=samples.shape, dtype=info.physical_dtype, chunks=chunks, dimension_names=axes)
    for corner in np.ndindex(array.cdata_shape):
        box = tuple(slice(n * side, (n + 1) * side) for n, side in zip(corner, chunks))
        array[box] = info.physical(samples[box])
    if info.channel_names:
        planes = np.moveaxis(samples, axes.index("c"), 0) if "c" in axes else samples[None]
        metadata["omero"] = {"channels": [_channel(info, *each) for each in zip(info.channel_names, planes)]}
    if len(info.labels or ()) == info.channels:
        metadata["image-label"] = {}
    group.attrs["ome"] = metadata


def _channel(info: GridInfo, name: str, samples: np.ndarray) -> dict[str, Any]:
    """The specification requires a colour and a window."""
    ends = np.array([np.fmin.reduce(samples, axis=None), np.fmax.reduce(samples, axis=None)])
    low, high = sorted(np.nan_to_num(info.physical(ends).astype(float)).tolist())
    return {"label": name, "color": "FFFFFF", "window": {"min": low, "max": high, "start": low, "end": high}}


def chunk_shape(info: GridInfo, axes: str) -> tuple[int, ...]:
    """About 2^21 samples of one channel: as near to a cube as the grid allows."""
    sides = [1 if letter == "c" else n for letter, n in zip(axes, layout.sizes(info, axes))]
    while math.prod(sides) > _CHUNK_SAMPLES:
        longest = sides.index(max(sides))
        sides[longest] = 1 << (sides[longest] - 1).bit_length() - 1
    return tuple(sides)
