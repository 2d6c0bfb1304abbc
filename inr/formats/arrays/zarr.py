"""One array of a Zarr store: an xarray variable, a level of an OME-Zarr image (0.1 to 0.5), or a bare array."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.arrays import cf, labelled
from inr.formats.arrays.bare import from_array
from inr.formats.arrays.spooling import gathered, spooled
from inr.formats.axes import reordered
from inr.formats.choices import choose_key
from inr.formats.folders import is_zarr
from inr.formats.options import ReadOptions
from inr.runtime.importing import import_extra
from inr.signals import layout
from inr.signals.grid import Grid, GridInfo

_PREFIXES = "pico", "nano", "micro", "milli", "", "centi", "kilo"
_SPELLED = {unit: f"{prefix}meter" for prefix, unit in zip(_PREFIXES, ("pm", "nm", "um", "mm", "m", "cm", "km"))}
_SPELLED |= {unit: f"{prefix}second" for prefix, unit in zip(_PREFIXES[1:], ("ns", "us", "ms", "s"))}
_SPELLED |= {"angstrom": "angstrom", "inch": "inch", "foot": "foot", "min": "minute", "h": "hour"}
_UNITS = {theirs: ours for ours, theirs in _SPELLED.items()}
_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}
_CHUNK_SAMPLES = 1 << 21


def read_zarr(path: Path, options: ReadOptions) -> Grid:
    zarr = import_extra("zarr", "zarr")
    if not is_zarr(path):
        raise InrError("it is no Zarr store: it has no zarr.json, .zarray or .zgroup")
    if isinstance(node := zarr.open(path, mode="r"), zarr.Array):
        if not is_zarr(path.resolve().parent):
            return from_zarr_array(node, options)
        path, options = path.resolve().parent, replace(options, key=path.resolve().name)  # It has the coordinates.
    return _from_group(path, zarr.open_group(path, mode="r", use_consolidated=False), options)


def from_zarr_array(array: Any, options: ReadOptions) -> Grid:
    """An array with no group: it may have dimension names and attributes, but no coordinates."""
    array, attributes = _with_chunks(array), dict(array.attrs)
    if dimensions := _dimensions(array):
        xarray = import_extra("xarray", "zarr")
        if isinstance(fill := attributes.get("_FillValue"), str):
            attributes["_FillValue"] = xarray.backends.zarr.FillValueCoder.decode(fill, array.dtype)
        elif "_ARRAY_DIMENSIONS" in attributes and array.metadata.zarr_format == 2 and array.fill_value is not None:
            attributes["_FillValue"] = array.fill_value
        named = xarray.DataArray(spooled(array), dims=dimensions, name=array.basename or None, attrs=attributes)
        return labelled.from_labelled(named, options)
    return cf.declared(from_array(spooled(array), options.axes), attributes)


def _from_group(path: Path, root: Any, options: ReadOptions) -> Grid:
    key = (options.key or "").strip("/")
    shapes: dict[str, tuple[int, ...]] = {}
    readers: dict[str, Callable[[], Grid]] = {}
    datasets: dict[str, Any] = {}
    for group in (root, *(node for _, node in root.members(max_depth=None) if isinstance(node, type(root)))):
        arrays, metadata = {each.path: each for _, each in group.arrays()}, group.attrs.get("ome") or dict(group.attrs)
        if isinstance(metadata, dict) and isinstance(pyramids := metadata.get("multiscales"), list) and pyramids:
            for n, level in enumerate(pyramids[0]["datasets"]):
                # The coarser levels, and the labels of an image, are read only if the key names them.
                array = group[level["path"]]
                is_offered = n == 0 and ("labels" not in group.path.split("/") or key == group.path)
                for name in [key] * (array.path == key) + [group.path or array.path] * is_offered:
                    shapes[name], readers[name] = array.shape, functools.partial(_read_level, array, level, metadata)
        elif arrays and all(_dimensions(array) or not array.shape for array in arrays.values()):
            xarray = import_extra("xarray", "zarr")
            settings = {"group": group.path or None, "consolidated": False, "chunks": None, **labelled.AS_STORED}
            datasets[f"/{group.path}"] = dataset = xarray.open_zarr(path, **settings)
            shapes |= labelled.variable_shapes(dataset, group.path, key)
        else:
            readers |= {name: functools.partial(from_zarr_array, array, options) for name, array in arrays.items()}
            shapes |= {name: array.shape for name, array in arrays.items() if array.dtype.kind in "biufc"}
    name = choose_key(dict(sorted(shapes.items())), options.key, "array" if readers else "variable")
    return readers[name]() if name in readers else labelled.from_datasets(datasets, replace(options, key=name))


def _dimensions(array: Any) -> list[str] | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return list(names) if names and all(names) else None


def write_zarr(info: GridInfo, slabs: layout.Slabs, path: Path, group: str = "") -> None:
    """It adds to what the store holds."""
    import_extra("zarr", "zarr")
    import_extra("xarray", "zarr")
    dataset = labelled.to_dataset(info, info.to_user(gathered(info, slabs, path.parent)))
    encoding = {labelled.variable_name(info): {"chunks": chunk_shape(info, info.axes)}}
    dataset.to_zarr(path, mode="a", group=labelled.safe_group(group), zarr_format=3, encoding=encoding)


def _with_chunks(array: Any) -> Any:
    """Zarr reads a chunk that it does not find as the fill value. Early writers nested chunks and did not say so."""
    if not array.nchunks_initialized and array.metadata.zarr_format == 2:
        metadata = replace(array.metadata, dimension_separator="./".replace(array.metadata.dimension_separator, ""))
        array = type(array)(import_extra("zarr", "zarr").AsyncArray(metadata, array.store_path))
    if not array.nchunks_initialized:
        raise InrError("none of its array's chunks is there: it is empty, or was copied without them")
    return array


def _read_level(array: Any, level: Mapping[str, Any], metadata: Mapping[str, Any]) -> Grid:
    """One `level` of the pyramid that an OME-Zarr image's `metadata` describes."""
    if "coordinateSystems" in (pyramid := metadata["multiscales"][0]):
        raise InrError("it is OME-Zarr 0.6 or later, which inr does not read: pass one of its arrays to inr.fit")
    described: Any = [{"name": axis} if isinstance(axis, str) else axis for axis in pyramid.get("axes") or "tczyx"]
    if len(described) != array.ndim:
        raise InrError(f"it names {len(described)} axes, but its array has {array.ndim}")
    by_type = {"time": "t", "channel": "c"}
    axes = cf.axes_of([by_type.get(axis.get("type", ""), axis["name"]) for axis in described], [{}] * len(described))
    steps, origins = np.ones(len(axes)), np.zeros(len(axes))
    for each in (each for owner in (level, pyramid) for each in owner.get("coordinateTransformations") or ()):
        if each["type"] == "scale" and "scale" in each:
            steps, origins = steps * each["scale"], origins * each["scale"]
        elif each["type"] == "translation" and "translation" in each:
            origins = origins + each["translation"]
        elif each["type"] != "identity":
            raise InrError(f"its {each['type']} transformation is not a list of numbers, which inr does not read")
    words = [axis.get("unit") for axis in described]
    units = {letter: _UNITS.get(word, layout.unit_name(word)) for letter, word in zip(axes, words)}
    unit = next((units[letter] for letter in "xyz" if units.get(letter)), None)
    ratios = [1 if letter == "t" else layout.unit_ratio(units[letter], unit) for letter in axes]
    details = layout.aligned_geometry(axes, dict(zip(axes, steps * ratios)), dict(zip(axes, origins * ratios)))
    grid = Grid.of(spooled(_with_chunks(array)), axes, unit=unit, time_unit=units.get("t"), **details)
    names = [layout.one_line(each.get("label")) or "" for each in metadata.get("omero", {}).get("channels", [])]
    labels = tuple(range(grid.info.channels)) if "image-label" in metadata else None
    is_named = len(names) == grid.info.channels and any(names)
    return grid.with_info(channel_names=tuple(names) if is_named else None, labels=labels)


def write_ome_zarr(info: GridInfo, slabs: layout.Slabs, path: Path) -> None:
    """Version 0.5, with the full-resolution level alone."""
    zarr = import_extra("zarr", "zarr")
    info, slabs = reordered(layout.lettered(info, "tzyx"), slabs)
    axes = "".join(letter for letter in "tczyx" if letter in info.axes + "yx")
    samples = layout.arrange(info, gathered(info, slabs, path.parent), axes)
    steps, origins = zip(*((1.0, 0.0) if letter == "c" else layout.step_and_origin(info, letter) for letter in axes))
    units = {"time": _SPELLED.get(info.time_unit or ""), "space": _SPELLED.get(info.unit or "")}
    described = [{"name": letter, "type": _TYPES[letter], "unit": units.get(_TYPES[letter])} for letter in axes]
    transformations = [{"type": "scale", "scale": steps}, {"type": "translation", "translation": origins}]
    described = [{key: value for key, value in axis.items() if value} for axis in described]
    level = {"path": "0", "coordinateTransformations": transformations}
    pyramid = {"name": info.kept("cf").get("name", "image"), "axes": described, "datasets": [level]}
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
