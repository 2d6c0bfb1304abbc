"""One array of a Zarr store, of format 2 or 3: an xarray variable, an OME-Zarr image, or a bare array."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from inr.errors import InrError
from inr.formats.arrays import cf, ome_zarr
from inr.formats.arrays.bare import from_array
from inr.formats.arrays.labelled import AS_STORED, from_datasets, from_labelled, variable_shapes
from inr.formats.arrays.labelled_out import safe_group, to_dataset, variable_name
from inr.formats.arrays.spooling import gathered, spooled
from inr.formats.choices import choose_key
from inr.formats.folders import is_zarr
from inr.formats.options import ReadOptions
from inr.runtime.importing import import_extra
from inr.signals import layout
from inr.signals.grid import Grid, GridInfo


def read_zarr(path: Path, options: ReadOptions) -> Grid:
    zarr = import_extra("zarr", "zarr")
    if not is_zarr(path):
        raise InrError("it is no Zarr store: it has no zarr.json, .zarray or .zgroup")
    node = zarr.open(path, mode="r", **({} if _is_array(path) else {"use_consolidated": False}))
    if isinstance(node, zarr.Group):
        return _from_group(path, node, options)
    parent, name = path.resolve().parent, path.resolve().name
    if is_zarr(parent):  # It has the array's coordinates.
        group = zarr.open_group(parent, mode="r", use_consolidated=False)
        return _from_group(parent, group, replace(options, key=name))
    return from_zarr_array(node, options)


def from_zarr_array(array: Any, options: ReadOptions) -> Grid:
    """An array with no group: it may have dimension names and attributes, but no coordinates."""
    array, attributes = ome_zarr.with_chunks(array), dict(array.attrs)
    if dimensions := _dimensions(array):
        xarray = import_extra("xarray", "zarr")
        if isinstance(fill := attributes.get("_FillValue"), str):
            attributes["_FillValue"] = xarray.backends.zarr.FillValueCoder.decode(fill, array.dtype)
        elif "_ARRAY_DIMENSIONS" in attributes and array.metadata.zarr_format == 2 and array.fill_value is not None:
            attributes["_FillValue"] = array.fill_value
        labelled = xarray.DataArray(spooled(array), dims=dimensions, name=array.basename or None, attrs=attributes)
        return from_labelled(labelled, options)
    return cf.declared(from_array(spooled(array), options.axes), attributes)


def _is_array(path: Path) -> bool:
    own = path / "zarr.json"
    return json.loads(own.read_bytes()).get("node_type") == "array" if own.exists() else (path / ".zarray").exists()


def _from_group(path: Path, root: Any, options: ReadOptions) -> Grid:
    key = (options.key or "").strip("/")
    shapes: dict[str, tuple[int, ...]] = {}
    images: dict[str, ome_zarr.Level] = {}
    datasets: dict[str, Any] = {}
    bare: dict[str, Any] = {}
    for group in _groups(root):
        arrays = {array.path: array for _, array in group.arrays()}
        if levels := ome_zarr.levels(group):
            # The coarser levels, and the labels of an image, are read only if the key names them.
            is_offered = "labels" not in group.path.split("/") or key == group.path
            names = {level.array.path: level for level in levels if level.array.path == key}
            names |= {group.path or levels[0].array.path: levels[0]} if is_offered else {}
            images |= names
            shapes |= {name: level.array.shape for name, level in names.items()}
        elif arrays and all(_dimensions(array) or not array.shape for array in arrays.values()):
            xarray = import_extra("xarray", "zarr")
            settings = {"group": group.path or None, "consolidated": False, "chunks": None, **AS_STORED}
            datasets[f"/{group.path}"] = dataset = xarray.open_zarr(path, **settings)
            shapes |= variable_shapes(dataset, group.path, key)
        else:
            bare |= arrays
            shapes |= {name: array.shape for name, array in arrays.items() if array.dtype.kind in "biufc"}
    name = choose_key(dict(sorted(shapes.items())), options.key, "array" if images or bare else "variable")
    if name in images:
        return ome_zarr.read_level(images[name])
    return from_zarr_array(bare[name], options) if name in bare else from_datasets(datasets, replace(options, key=name))


def _groups(group: Any) -> Iterator[Any]:
    yield group
    for _, child in group.groups():
        yield from _groups(child)


def _dimensions(array: Any) -> list[str] | None:
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return list(names) if names and all(names) else None


def write_zarr(info: GridInfo, slabs: layout.Slabs, path: Path, group: str = "") -> None:
    """It adds to what the store holds."""
    import_extra("xarray", "zarr")
    dataset = to_dataset(info, info.to_user(gathered(info, slabs, path.parent)))
    encoding = {variable_name(info): {"chunks": ome_zarr.chunk_shape(info, info.axes)}}
    dataset.to_zarr(path, mode="a", group=safe_group(group), zarr_format=3, encoding=encoding)
