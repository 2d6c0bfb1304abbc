"""One array of a store that may hold many: HDF5, NetCDF or Zarr.

It is an xarray variable, a level of an OME-Zarr image (0.1 to 0.5), or a bare array with CF's or Fiji's attributes.
"""

from __future__ import annotations

import contextlib
import functools
import io
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from inr.codec.packing import pack, unpack
from inr.errors import InrError
from inr.formats.arrays import cf, labelled
from inr.formats.arrays.bare import from_array, gathered, spooled
from inr.formats.arrays.labelled import AS_STORED, from_datasets, safe_group, to_dataset
from inr.formats.axes import reordered
from inr.formats.choices import choose_key
from inr.formats.options import ReadOptions
from inr.runtime.surroundings import import_extra
from inr.signals import headers, layout
from inr.signals.grid import Grid, GridInfo, check_size, stored_values

_PREFIXES = "pico", "nano", "micro", "milli", "", "centi", "kilo"
_SPELLED = {unit: f"{prefix}meter" for prefix, unit in zip(_PREFIXES, ("pm", "nm", "um", "mm", "m", "cm", "km"))}
_SPELLED |= {unit: f"{prefix}second" for prefix, unit in zip(_PREFIXES[1:], ("ns", "us", "ms", "s"))}
_SPELLED |= {"angstrom": "angstrom", "inch": "inch", "foot": "foot", "min": "minute", "h": "hour"}
_UNITS = {theirs: ours for ours, theirs in _SPELLED.items()}
_TYPES = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}
_CHUNK_SAMPLES = 1 << 21


def read_hdf5(path: Path, options: ReadOptions) -> Grid:
    h5py = import_extra("h5py", "hdf5")
    with h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        if options.key and options.key in file:  # It may be a link, which the walk does not follow.
            names.append(options.key)
        datasets = ((name, item) for name in names if isinstance(item := file[name], h5py.Dataset))
        shapes = {name: item.shape for name, item in datasets if item.shape and item.dtype.kind in "biufc"}
        dataset = file[choose_key(shapes, options.key, "dataset")]
        offset = dataset.id.get_offset() if dataset.file == file and dataset.id.get_storage_size() else None
        check_size(dataset.shape, dataset.dtype, loaded=offset is None)
        properties, is_known = dataset.id.get_create_plist(), h5py.h5z.filter_avail
        for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
            # Blosc, Zstandard, LZ4 and the like are not part of HDF5. Importing hdf5plugin registers them.
            if not (is_known(code) or (import_extra("hdf5plugin", "hdf5") and is_known(code))):
                cause = f"it is compressed with HDF5 filter {code} ({layout.one_line(name) or 'no name'})"
                raise InrError(f"{cause}, which is not installed: set HDF5_PLUGIN_PATH to the folder of that plugin")
        array = dataset[()] if offset is None else np.memmap(path, dataset.dtype, "r", offset, dataset.shape)
        attributes = dict(dataset.attrs)
    if "inr_grid" in attributes:
        info = unpack(attributes["inr_grid"].tobytes())
        if layout.sizes(info, info.axes) == array.shape and info.dtype == array.dtype.name:
            return Grid(Grid.of(array, info.axes).samples, info)
    voxel = cf.numbers(attributes, "element_size_um")  # Fiji's and ilastik's convention.
    grid = from_array(array, options.axes or ("zyx" if len(voxel) == array.ndim == 3 else None))
    if len(voxel) == 3:
        grid = grid.with_info(unit="um", **layout.aligned_geometry(grid.info.axes, dict(zip("zyx", voxel))))
    return cf.declared(grid.with_info(header=headers.keep("hdf5", attributes)), attributes)


def write_hdf5(info: GridInfo, slabs: layout.Slabs, path: Path) -> None:
    with _Forgiving(path, "r+") as out, import_extra("h5py", "hdf5").File(out, "w") as file:
        # Tracking their order lifts the limit of 64 kB on attributes.
        settings = {"fill_time": "never", "track_times": False, "track_order": True}
        dataset = file.create_dataset("data", layout.sizes(info, info.axes), info.physical_dtype, **settings)
        dataset.attrs.update(_attributes(info))
        start = 0
        for block in layout.blocks(info, slabs, info.axes):
            dataset[start : start + len(block)] = block
            start += len(block)


class _Forgiving(io.FileIO):
    """HDF5 crashes after a failed write, so the error is kept from it, and raised when this file is left."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return memoryview(data).nbytes

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.error else super().truncate(size)

    def __exit__(self, *details: Any) -> None:
        self.close()
        if self.error:
            raise self.error


def _attributes(info: GridInfo) -> dict[str, Any]:
    dtype, fills = info.physical_dtype, layout.physical_nodata(info)
    written = replace(info, dtype=dtype.name, slope=1.0, intercept=0.0, nodata=stored_values(fills, dtype))
    attributes: dict = {"axes": info.axes, "affine": info.affine, "inr_grid": np.frombuffer(pack(written), np.uint8)}
    for name, value in info.kept("hdf5").items():
        attributes[name] = value if isinstance(value, str) else np.array(value).astype(dtype)
    attributes["units"] = info.value_unit
    attributes["_FillValue"] = fills[0] if len(fills) else None
    attributes["missing_value"] = fills[1:] if len(fills) > 1 else None
    return {name: value for name, value in attributes.items() if value is not None}


def read_netcdf(path: Path, options: ReadOptions) -> Grid:
    xarray = import_extra("xarray", "netcdf")
    with open(path, "rb") as file:
        magic = file.read(4)
    if magic == b"CDF\5":
        raise InrError("it is CDF-5, which inr does not read: convert it with nccopy -k nc4")
    if magic[:2] in (b"\xcd\xf3", b"\xcd\xf2"):
        raise InrError("it is NASA's CDF, not NetCDF: in Python, pass cdflib.CDF(path).varget(name) to inr.fit")
    if magic.startswith(b"CDF"):
        groups = {"/": xarray.open_dataset(path, engine="scipy", cache=False, **AS_STORED)}
    else:
        import_extra("h5netcdf", "netcdf")
        with contextlib.suppress(ImportError):  # It registers Zstandard, Blosc and other filters.
            import hdf5plugin  # noqa: F401
        groups = xarray.open_groups(path, engine="h5netcdf", phony_dims="sort", cache=False, **AS_STORED)
    with contextlib.ExitStack() as stack:
        return from_datasets({name: stack.enter_context(each) for name, each in groups.items()}, options)


def write_netcdf(info: GridInfo, slabs: layout.Slabs, path: Path, group: str = "") -> None:
    """It adds to what the file holds."""
    import_extra("xarray", "netcdf")
    import_extra("h5netcdf", "netcdf")
    if info.dtype == "float16":  # NetCDF has no such type.
        info, slabs = replace(info, dtype="float32"), (slab.astype("float32") for slab in slabs)
    dataset = to_dataset(info, info.to_user(gathered(info, slabs, path.parent)))
    with _Forgiving(path, "r+") as file:
        dataset.to_netcdf(file, mode="a" if path.stat().st_size else "w", engine="h5netcdf", group=safe_group(group))


def is_zarr(path: Path) -> bool:
    """Whether it is the folder of a Zarr group or array."""
    return any(os.path.isfile(path / name) for name in ("zarr.json", ".zarray", ".zgroup"))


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
            settings = {"group": group.path or None, "consolidated": False, "chunks": None, **AS_STORED}
            datasets[f"/{group.path}"] = dataset = xarray.open_zarr(path, **settings)
            shapes |= labelled.variable_shapes(dataset, group.path, key)
        else:
            readers |= {name: functools.partial(from_zarr_array, array, options) for name, array in arrays.items()}
            shapes |= {name: array.shape for name, array in arrays.items() if array.dtype.kind in "biufc"}
    name = choose_key(dict(sorted(shapes.items())), options.key, "array" if readers else "variable")
    return readers[name]() if name in readers else from_datasets(datasets, replace(options, key=name))


def _dimensions(array: Any) -> list[str] | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return list(names) if names and all(names) else None


def write_zarr(info: GridInfo, slabs: layout.Slabs, path: Path, group: str = "") -> None:
    """It adds to what the store holds."""
    import_extra("zarr", "zarr")
    import_extra("xarray", "zarr")
    dataset = to_dataset(info, info.to_user(gathered(info, slabs, path.parent)))
    encoding = {labelled.variable_name(info): {"chunks": chunk_shape(info, info.axes)}}
    dataset.to_zarr(path, mode="a", group=safe_group(group), zarr_format=3, encoding=encoding)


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
