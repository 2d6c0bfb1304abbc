"""From a grid to xarray's Dataset, still encoded as the CF conventions say: what NetCDF and Zarr outputs hold."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from inr.formats import orientation
from inr.formats.arrays.labelled import links
from inr.formats.axes import Axis, CoordinateMap
from inr.signals import layout
from inr.signals.grid import GridInfo

_IN_SAMPLE_TYPE = ("flag_values", "flag_masks", "valid_range", "valid_min", "valid_max")


def variable_name(info: GridInfo) -> str:
    name = _safe(info.kept("cf").get("name", "data"))
    taken = {*dimension_names(info), *(_safe(each.name) for each in info.coordinate_variables or ())}
    while name in taken:
        name += "_"
    return name


def dimension_names(info: GridInfo) -> list[str]:
    """Its own, or else its letters; for a grid that is placed in a world, those of the nearest world axes."""
    return [*map(_safe, info.dimensions)] if info.dimensions else list(orientation.nearest_axes(info))


def to_dataset(info: GridInfo, stored: Any) -> Any:
    """`stored` has the samples with the axes `info.axes`. It may be lazy, and is not read."""
    import xarray

    kept = info.kept("cf")
    variables = _own_coordinates(info) if info.dimensions else _made_coordinates(info)
    attributes = _attributes({key: value for key, value in kept.items() if "/" not in key}, variables)
    attributes.pop("name", None)
    unpacked = np.float32 if attributes.pop("unpacked", None) == "float32" else np.float64
    for key in set(_IN_SAMPLE_TYPE) & set(attributes):
        if layout.holds(info.dtype, values := np.asarray(attributes[key])):
            attributes[key] = values.astype(info.dtype)[()]
    if info.value_unit:
        attributes["units"] = info.value_unit
    if info.is_scaled:
        attributes.update(scale_factor=unpacked(info.slope), add_offset=unpacked(info.intercept))
    if len(fills := np.array(info.nodata or (), info.dtype)) and info.dtype != "bool":
        attributes["_FillValue"] = fills[0]
        attributes.update({"missing_value": fills.tolist()} if len(fills) > 1 else {})
    if info.placement is not None:
        attributes.update({"affine": info.affine.ravel().tolist()} | ({"space": info.space} if info.space else {}))
    linked = {word for each in (attributes, *(v[2] for v in variables.values())) for word in links(each)}
    # Coordinates have no missing values, so xarray is not to declare any.
    built = {name: xarray.Variable(*each, encoding={"_FillValue": None}) for name, each in variables.items()}
    return xarray.Dataset(
        {variable_name(info): (dimension_names(info), stored, attributes)}
        | {name: each for name, each in built.items() if name in linked and name not in each.dims},
        {name: each for name, each in built.items() if name not in linked or name in each.dims},
    )


def _own_coordinates(info: GridInfo) -> dict[str, tuple[list[str], np.ndarray, dict[str, Any]]]:
    kept, found = info.kept("cf"), info.coordinate_variables or ()
    names = {_safe(each.name) for each in found}
    variables = {}
    for each in found:
        own = {key.rpartition("/")[2]: value for key, value in kept.items() if key.rpartition("/")[0] == each.name}
        variables[_safe(each.name)] = [*map(_safe, each.dimensions)], each.values.copy(), _attributes(own, names)
    return variables


def _made_coordinates(info: GridInfo) -> dict[str, tuple[list[str], np.ndarray, dict[str, Any]]]:
    """From the geometry of a grid of another format."""
    axes = [*CoordinateMap(info, "RAS").axes, Axis("c", np.array(info.channel_names) if info.channel_names else None)]
    return {
        axis.name: ([axis.name], axis.values, {"units": axis.unit} if axis.unit else {})
        for axis in axes
        if axis.values is not None and axis.name in dimension_names(info)
    }


def _attributes(kept: dict[str, Any], variables: Any) -> dict[str, Any]:
    """Without links to variables that are not there."""
    attributes = {key: value if isinstance(value, str) else np.squeeze(value)[()] for key, value in kept.items()}
    return {key: value for key, value in attributes.items() if all(word in variables for word in links({key: value}))}


def safe_group(path: str) -> str | None:
    return "/".join(map(_safe, path.split("/"))) if path else None


def _safe(name: str) -> str:
    """A name that NetCDF allows, and that as a folder of a Zarr store stays inside it."""
    name = re.sub(r"[/\\:]|^\W|\s$", "_", name)
    return f"v{name}" if name in ("", "zarr.json") or name.startswith("__") else name
