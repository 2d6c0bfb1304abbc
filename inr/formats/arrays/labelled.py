"""From xarray's labelled arrays to a Grid that keeps their dimension names, coordinates and CF attributes."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.arrays import cf
from inr.formats.arrays.bare import checked_axes, usual_colour
from inr.formats.arrays.spooling import spooled
from inr.formats.choices import choose_key
from inr.formats.options import ReadOptions
from inr.runtime.memory import format_bytes
from inr.signals import coordinates, headers, layout
from inr.signals.coordinates import Coordinate
from inr.signals.grid import Grid, GridInfo, check_size, type_limits

LINKS = ("bounds", "climatology", "grid_mapping")
"""Attributes that name another variable."""
AS_STORED = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False}
"""How xarray is to open a file. Packed integers are fitted as they are, and times stay in the file's own units."""

_MAX_PACKED = 1 << 23
_TIME_UNITS = {"days": "day", "hours": "h", "minutes": "min", "seconds": "s", "milliseconds": "ms"}


def is_labelled(source: object) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(source, xarray.DataArray | xarray.Dataset)


def from_labelled(source: Any, options: ReadOptions) -> Grid:
    """`source` is a DataArray, or a Dataset of which `options.key` picks a variable."""
    if hasattr(source, "data_vars"):
        return from_datasets({"": source}, options)
    return _grid(source.name, source.variable, {name: each.variable for name, each in source.coords.items()}, options)


def variable_shapes(dataset: Any, group: str, key: str | None) -> dict[str, tuple[int, ...]]:
    """The variables that hold samples, and the one that `key` names, by their paths."""
    linked = {name for variable in dataset.variables.values() for name in links(_attributes(variable))}
    paths = {f"{group}/{name}".strip("/"): name for name in dataset.variables}
    return {
        path: dataset[name].shape
        for path, name in paths.items()
        if dataset[name].dtype.kind in "biufc"
        and (path == (key or "").strip("/") or (name in dataset.data_vars and name not in linked))
    }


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
        linked = [
            key
            for each in (variable, *found.values())
            for key in links(_attributes(each))
            if key in groups[group].variables
        ]
        rest = groups[group].data_vars.items() if options.others else ()
        linked += [key for key, each in rest if each.size == 1 or each.dtype.kind not in "biufc"]
        others |= found | {key: groups[group].variables[key] for key in linked}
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
    if options.axes:
        axes = checked_axes(options.axes, variable.shape)
    else:
        axes = cf.axes_of(dimensions, [attributes.get(dimension, {}) for dimension in dimensions])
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
    fields = own | {
        f"{key}/{attribute}": value for key, each in attributes.items() for attribute, value in each.items()
    }
    info = replace(
        grid.info,
        **_geometry(grid.info, dimensions, {each.name: each for each in found}, attributes),
        colour=usual_colour(grid.info) if grid.info.dtype == "uint8" and grid.info.channels > 1 else None,
        header=headers.keep("cf", fields),
        dimensions=dimensions,
        coordinate_variables=found or None,
    )
    return cf.declared(Grid(grid.samples, info), own)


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
            raise InrError(
                f"its coordinate {name} is of pandas' type {variable.dtype}, which NetCDF cannot hold: give times "
                "with no zone, and numbers or text for intervals and categories; or drop it with drop_vars"
            )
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


def _geometry(
    info: GridInfo, dimensions: tuple[str, ...], found: Mapping[str, Coordinate], attributes: Mapping[str, Any]
) -> dict[str, Any]:
    """The spacing and origin of the axes whose coordinates are evenly spaced, and the names of channels."""
    steps, origins, units, details = {}, {}, {}, {}
    for letter, name in zip(info.axes, dimensions):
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
