"""Between xarray's labelled arrays and a Grid that keeps their dimension names, coordinates and CF attributes."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.arrays import cf
from inr.formats.arrays.bare import checked_axes, spooled, usual_colour
from inr.formats.axes import Axis, CoordinateMap, nearest_axes
from inr.formats.choices import choose_key
from inr.formats.options import ReadOptions
from inr.runtime.memory import format_bytes
from inr.runtime.surroundings import is_instance
from inr.signals import coordinates, headers, layout
from inr.signals.coordinates import Coordinate
from inr.signals.grid import Grid, GridInfo, check_size, type_limits

LINKS = ("bounds", "climatology", "grid_mapping")
"""Attributes that name another variable."""
AS_STORED = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False}
"""How xarray is to open a file. Packed integers are fitted as they are, and times stay in the file's own units."""

_MAX_PACKED = 1 << 23
_TIME_UNITS = {"days": "day", "hours": "h", "minutes": "min", "seconds": "s", "milliseconds": "ms"}
_IN_SAMPLE_TYPE = ("flag_values", "flag_masks", "valid_range", "valid_min", "valid_max")


def is_labelled(source: object) -> bool:
    return is_instance(source, "xarray", "DataArray") or is_instance(source, "xarray", "Dataset")


def from_labelled(source: Any, options: ReadOptions) -> Grid:
    """`source` is a DataArray, or a Dataset of which `options.key` picks a variable."""
    if hasattr(source, "data_vars"):
        return from_datasets({"": source}, options)
    return _grid(source.name, source.variable, {name: each.variable for name, each in source.coords.items()}, options)


def variable_shapes(dataset: Any, group: str, key: str | None) -> dict[str, tuple[int, ...]]:
    """The variables that hold samples, and the one that `key` names, by their paths."""
    linked = {name for variable in dataset.variables.values() for name in links(_attributes(variable))}
    arrays = {f"{group}/{name}".strip("/"): dataset[name] for name in dataset.variables}
    offered = set(dataset.data_vars) - linked
    arrays = {path: each for path, each in arrays.items() if each.name in offered or path == (key or "").strip("/")}
    return {path: each.shape for path, each in arrays.items() if each.dtype.kind in "biufc"}


def from_datasets(groups: Mapping[str, Any], options: ReadOptions) -> Grid:
    """`groups` are the datasets of a file, by their paths in it."""
    import xarray

    shapes = {group: variable_shapes(dataset, group, options.key) for group, dataset in groups.items()}
    path = choose_key({path: each[path] for each in shapes.values() for path in each}, options.key, "variable")
    home = next(group for group in groups if path in shapes[group])
    dataset = groups[home]
    name = next(name for name in dataset.variables if f"{home}/{name}".strip("/") == path)
    variable = dataset.variables[name]
    others: dict[Any, Any] = {}
    sizes = variable.sizes.items()
    for group in sorted((group for group in groups if f"{home}/".startswith(f"{group.rstrip('/')}/")), key=len):
        # A group inherits the coordinates of those above it.
        found = {key: each.variable for key, each in groups[group].coords.items() if each.sizes.items() <= sizes}
        linked = [key for each in (variable, *found.values()) for key in links(_attributes(each))]
        rest = groups[group].data_vars.items() if options.others else ()
        linked += [key for key, each in rest if each.size == 1 or each.dtype.kind not in "biufc"]
        others |= found | {key: groups[group].variables[key] for key in linked if key in groups[group].variables}
    others.pop(name, None)
    unpacked = xarray.decode_cf(xarray.Dataset(others), decode_times=False, decode_timedelta=False, decode_coords=False)
    return _grid(name, variable, unpacked.variables, options)


def links(attributes: Mapping[str, Any]) -> list[str]:
    """The other variables that they name."""
    return [word.rstrip(":") for link in LINKS for word in (cf.text(attributes, link) or "").split()]


def _grid(name: Any, variable: Any, others: Mapping[Any, Any], options: ReadOptions) -> Grid:
    check_size(variable.shape, variable.dtype, loaded=False)
    dimensions = tuple(map(_name, variable.dims))
    if len(set(dimensions)) < len(dimensions):
        raise InrError(f"it repeats a dimension ({', '.join(dimensions)}): rename one with xarray")
    # Zarr lists its arrays in no fixed order, and one input should always give the same bytes.
    others = {_name(key): others[key] for key in sorted(others, key=str)}
    found, attributes = _coordinates(others)
    described = [attributes.get(dimension, {}) for dimension in dimensions]
    axes = checked_axes(options.axes, variable.shape) if options.axes else cf.axes_of(dimensions, described)
    own = _attributes(variable)
    grid = Grid.of(_samples(variable, own), axes)
    if (valid := {"valid_range", "valid_min", "valid_max"} & set(own)) and grid.info.dtype != "bool":
        # In the units and the type of the samples as they are stored, which is where readers of CF expect them.
        ends = cf.valid_range(own, grid.info.dtype, variable.encoding).clip(*type_limits(grid.info.dtype))
        ends = ends.astype(grid.info.dtype)
        own |= {key: {"valid_min": ends[0], "valid_max": ends[1]}.get(key, ends) for key in valid}
    own["name"] = None if name is None else _name(name)
    if any(np.asarray(own.get(key)).dtype == np.float32 for key in ("scale_factor", "add_offset")):
        own["unpacked"] = "float32"
    theirs = {f"{key}/{attribute}": value for key, each in attributes.items() for attribute, value in each.items()}
    colour = usual_colour(grid.info) if grid.info.dtype == "uint8" and grid.info.channels > 1 else None
    grid = grid.with_info(colour=colour, dimensions=dimensions, coordinate_variables=found or None)
    return cf.declared(grid.with_info(header=headers.keep("cf", own | theirs), **_geometry(grid.info, attributes)), own)


def _name(name: Any) -> str:
    return layout.one_line(str(name)) or "unnamed"


def _attributes(variable: Any) -> dict[str, Any]:
    """xarray may have moved the links to other variables into the encoding."""
    return {link: variable.encoding[link] for link in LINKS if link in variable.encoding} | variable.attrs


def _samples(variable: Any, attributes: dict[str, Any]) -> np.ndarray:
    """Classic NetCDF has no unsigned types, so `_Unsigned` says how to view the samples and the `attributes`."""
    preferred = variable.encoding.get("preferred_chunks", {})
    chunks = variable.chunks or [preferred.get(dimension, 1) for dimension in variable.dims]
    samples = variable.values if variable._in_memory else spooled(variable, chunks)
    kind = {"true": "u", "false": "i"}.get((cf.text(attributes, "_Unsigned") or "").lower())
    if kind is None or samples.dtype.kind not in "iu":
        return samples
    meant = samples.dtype.str.replace(samples.dtype.kind, kind)
    for key in ("_FillValue", "missing_value", "valid_range", "valid_min", "valid_max", "flag_values", "flag_masks"):
        if key in attributes:
            attributes[key] = np.asarray(attributes[key]).astype(meant)
    return samples.view(meant)


def _coordinates(variables: Mapping[str, Any]) -> tuple[tuple[Coordinate, ...], dict[str, dict[str, Any]]]:
    """With the attributes of each. Dates become numbers with CF's units and calendar."""
    import xarray

    too_large = "its coordinates take {}, over the limit of {}: drop the largest, {}, with xarray's drop_vars"
    largest = max(variables, key=lambda name: variables[name].nbytes, default="")
    if (size := sum(each.nbytes for each in variables.values())) > coordinates.MAX_BYTES:
        raise InrError(too_large.format(format_bytes(size), format_bytes(coordinates.MAX_BYTES), largest))
    found, attributes = [], {}
    for name, variable in variables.items():
        if not isinstance(variable.dtype, np.dtype) and variable.dtype.kind in "MO" and variable.dtype.type is not str:
            cause = f"its coordinate {name} is of pandas' type {variable.dtype}, which NetCDF cannot hold"
            raise InrError(f"{cause}: convert it to times with no zone, numbers or text; or drop it with drop_vars")
        encoded = xarray.coders.CFTimedeltaCoder().encode(xarray.coders.CFDatetimeCoder().encode(variable))
        values = np.asarray(encoded.values)
        if values.dtype.kind not in "biuf":
            words = [each.decode(errors="replace") if isinstance(each, bytes) else each for each in values.flat]
            if not all(isinstance(word, str) for word in words):
                raise InrError(f"its coordinate {name} holds neither numbers, dates nor text: drop it with drop_vars")
            values = np.array(words, str).reshape(values.shape)
        found.append(Coordinate.of(name, [*map(_name, encoded.dims)], values).compacted())
        attributes[name] = _attributes(encoded)
    if 2 * size > _MAX_PACKED and (size := sum(len(each.packed[4]) for each in found)) > _MAX_PACKED:
        raise InrError(too_large.format(f"{format_bytes(size)} when compressed", format_bytes(_MAX_PACKED), largest))
    return tuple(found), attributes


def _geometry(info: GridInfo, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The spacing and origin of the axes whose coordinates are evenly spaced, and the names of channels."""
    found = {each.name: each for each in info.coordinate_variables or ()}
    steps, origins, units, details = {}, {}, {}, {}
    for letter, name in zip(info.axes, info.dimensions or ()):
        if name not in found or found[name].dimensions != (name,):
            continue
        if letter == "c" and found[name].values.dtype.kind == "U":
            details["channel_names"] = tuple(layout.one_line(word) or "" for word in found[name].values.tolist())
        elif line := found[name].step_and_origin():
            steps[letter], origins[letter] = line
            units[letter] = (cf.text(attributes[name], "units") or "").partition(" since ")[0]
    lengths = {layout.unit_name(units.get(letter)) for letter in info.coordinates if letter != "t"}
    time_unit = _TIME_UNITS.get(units.get("t", ""), layout.unit_name(units.get("t")))
    unit = lengths.pop() if len(lengths) == 1 else None
    return details | layout.aligned_geometry(info.axes, steps, origins) | {"unit": unit, "time_unit": time_unit}


def variable_name(info: GridInfo) -> str:
    name = _safe(info.kept("cf").get("name", "data"))
    taken = {*dimension_names(info), *(_safe(each.name) for each in info.coordinate_variables or ())}
    while name in taken:
        name += "_"
    return name


def dimension_names(info: GridInfo) -> list[str]:
    """Its own, or else its letters; for a grid that is placed in a world, those of the nearest world axes."""
    return [*map(_safe, info.dimensions)] if info.dimensions else list(nearest_axes(info))


def to_dataset(info: GridInfo, stored: Any) -> Any:
    """`stored` has the samples with the axes `info.axes`. It may be lazy, and is not read."""
    import xarray

    kept = info.kept("cf")
    variables = _own_coordinates(info) if info.dimensions else _made_coordinates(info)
    attributes = _written({key: value for key, value in kept.items() if "/" not in key}, variables)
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
    built = {name: xarray.as_variable((*each, {"_FillValue": None})) for name, each in variables.items()}
    data = {name: built.pop(name) for name, each in list(built.items()) if name in linked and name not in each.dims}
    return xarray.Dataset({variable_name(info): (dimension_names(info), stored, attributes)} | data, built)


def _own_coordinates(info: GridInfo) -> dict[str, tuple[list[str], np.ndarray, dict[str, Any]]]:
    kept, found = info.kept("cf"), info.coordinate_variables or ()
    names = {_safe(each.name) for each in found}
    variables = {}
    for each in found:
        own = {key.rpartition("/")[2]: value for key, value in kept.items() if key.rpartition("/")[0] == each.name}
        variables[_safe(each.name)] = [*map(_safe, each.dimensions)], each.values.copy(), _written(own, names)
    return variables


def _made_coordinates(info: GridInfo) -> dict[str, tuple[list[str], Any, dict[str, Any]]]:
    """From the geometry of a grid of another format."""
    axes = [*CoordinateMap(info, "RAS").axes, Axis("c", np.array(info.channel_names) if info.channel_names else None)]
    axes = [axis for axis in axes if axis.values is not None and axis.name in dimension_names(info)]
    return {axis.name: ([axis.name], axis.values, {"units": axis.unit} if axis.unit else {}) for axis in axes}


def _written(kept: dict[str, Any], variables: Any) -> dict[str, Any]:
    """Without links to variables that are not there."""
    attributes = {key: value if isinstance(value, str) else np.squeeze(value)[()] for key, value in kept.items()}
    return {key: value for key, value in attributes.items() if all(word in variables for word in links({key: value}))}


def safe_group(path: str) -> str | None:
    return "/".join(map(_safe, path.split("/"))) if path else None


def _safe(name: str) -> str:
    """A name that NetCDF allows, and that as a folder of a Zarr store stays inside it."""
    name = re.sub(r"[/\\:]|^\W|\s$", "_", name)
    return f"v{name}" if name in ("", "zarr.json") or name.startswith("__") else name
