"""`inr query`: which columns of a table hold the points, in which units, and what is written."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from inr.cli.output import print_error
from inr.errors import InrError
from inr.export.files import load
from inr.formats.arrays.cf import letter_of
from inr.formats.axes import Axis, CoordinateMap
from inr.formats.reading import one_line_errors
from inr.formats.tables import TABLE_SUFFIXES, Table, query_columns, read_table, write_table
from inr.models.record import Record
from inr.runtime.files import atomic, check_output, suffix
from inr.signals.boxes import even_sides
from inr.signals.grid import GridInfo

_NUMBERS_AT_ONCE = 1 << 20
_BLOCK_SAMPLES = 1 << 18


def run(arguments: argparse.Namespace) -> None:
    if (output := arguments.output) is not None:
        if suffix(output) not in TABLE_SUFFIXES:
            raise InrError(f"cannot write {output}: a table's name must end in {' or '.join(TABLE_SUFFIXES)}")
        check_output(output, [arguments.file, arguments.table], arguments.force)
    field = load(arguments.file, arguments.variable)
    with one_line_errors(arguments.table):
        query = TableQuery(field, read_table(arguments.table), arguments.points, arguments.units)
    query.warn()
    header, rows = query.header(arguments.gradient), query.rows(arguments.gradient)
    if output is not None:
        with atomic(output) as temporary, open(temporary, "w", encoding="utf-8", newline="") as file:
            return write_table(file, header, rows, "\t" if suffix(output) == ".tsv" else ",")
    try:
        write_table(sys.stdout, header, rows)
        sys.stdout.flush()
    except BrokenPipeError:  # As after `| head`. Python would flush again at its exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class TableQuery:
    """`chosen` and `units` are the options --points and --units."""

    def __init__(self, field: Record, table: Table, chosen: str | None, units: str | None) -> None:
        self._field, self._table, info = field, table, field.frame.grid
        self._map = CoordinateMap(info) if info else None
        self._columns = self._named_columns(units) if chosen is None else table.find(chosen, "--points")
        if len(self._columns) != field.dims:
            raise InrError(f"--points names {len(self._columns)} columns, but the field has {field.dims} coordinates")
        self._jacobian = np.broadcast_to(np.eye(field.dims), (len(table.rows), field.dims, field.dims))
        self._cyclic: list[int] = []
        if self._map and (units == "world" or (units is None and self._map.is_named)):
            self._check_coordinates(self._map)
            given = np.hstack([self._coordinates(*each) for each in zip(self._map.axes, self._columns)])
            self._points, self._jacobian = self._map.to_indices(given)
            self._cyclic = [d for d, axis in enumerate(self._map.axes) if axis.is_cyclic]
        else:
            self._points = table.numbers(self._columns, is_complete=True)
            for d, name in enumerate((field.frame.names or ())[: field.dims]):
                self._points[:, d] = Axis(name).nearest_turn(self._points[:, d], *field.bounds[:, d])
        self._labels = list(range(info.channels) if info.dtype == "bool" else info.labels or ()) if info else []
        self._is_missing = np.zeros((len(table.rows), field.channels), bool)
        if info and (self._labels or info.nodata or np.dtype(info.dtype).kind == "f"):
            stored = self._nearest_samples(info)
            self._nearest = info.physical(stored)
            self._is_missing = info.is_nodata(stored) | ~np.isfinite(stored)

    def warn(self) -> None:
        field, total = self._field, len(self._points)
        margin = 0.5 if self._map else 0  # A sample stands for the cell around it.
        is_outside = (self._points < field.bounds[0] - margin) | (self._points > field.bounds[1] + margin)
        if field.kind != "shape" and (count := np.delete(is_outside, self._cyclic, axis=1).any(axis=1).sum()):
            print_error(f"{count:,} of {total:,} points lie outside the field, and get the values at its nearest edge")
        if count := self._is_missing.any(axis=1).sum():
            print_error(f"{count:,} of {total:,} points lie where there is no data, and get empty cells")

    def header(self, with_gradient: bool) -> list[str]:
        """The table's own columns, then the values, then each value's derivatives."""
        values, header = self._field.frame.value_names, self._table.names
        derivatives = [f"d({value})/d({header[n]})" for value in values for n in self._columns if with_gradient]
        taken = set(header)
        for name in values + derivatives:
            while name in taken:
                name += " (fitted)"
            taken.add(name)
            header.append(name)
        return header

    def rows(self, with_gradient: bool) -> Iterator[list[Any]]:
        """Cells come back as they were typed, but coordinates as plain numbers. A label is the nearest sample's."""
        field = self._field
        count = max(1, _NUMBERS_AT_ONCE // (field.channels * (1 + field.dims)))
        for start in range(0, len(self._points), count):
            part = slice(start, start + count)
            results = self._derivatives(self._points[part], int(with_gradient), self._cyclic)
            if with_gradient:
                results[1] = results[1] @ self._jacobian[part]
                results[1][:, self._labels] = 0
            results = [result.astype(object) for result in results]
            if self._labels:
                results[0][:, self._labels] = self._nearest[part, self._labels] + 0
            for result in results:
                result[self._is_missing[part]] = ""
            numbers = np.hstack([result.reshape(len(result), -1) for result in results]).tolist()
            for n, (cells, found) in enumerate(zip(self._table.rows[part], numbers), start):
                cells = [self._table.plain(n, k) if k in self._columns else cell for k, cell in enumerate(cells)]
                yield cells + found

    def _named_columns(self, units: str | None) -> list[int]:
        field, table = self._field, self._table
        if self._map is None:
            names = (field.frame.names or ())[: field.dims]
            if names and not all(name.startswith("column ") for name in names):
                return query_columns(table, field.dims, [names], is_named=True)
            return query_columns(table, field.dims, ["xyz"[: field.dims]] if field.dims <= 3 else [], is_named=False)
        info, names = self._map.info, tuple(axis.name for axis in self._map.axes)
        if units is None and self._map.is_named and not (info.dimensions and all(map(table.matches, names))):
            advice = f"name those of {', '.join(names)} with --points, or give --units world or --units indices"
            raise InrError(f"its columns, {table.listing()}, may hold indices or coordinates: {advice}")
        namings: list[Sequence[str]] = [names] * bool(info.dimensions or units == "world") + [info.coordinates]
        return query_columns(table, field.dims, namings, is_named=bool(info.dimensions))

    def _check_coordinates(self, grid: CoordinateMap) -> None:
        names = [self._table.names[n] for n in self._columns]
        letters = [letter_of(name, {}) or "?" for name in names]
        if sorted(letters) == sorted(grid.letters) and letters != list(grid.letters):
            raise InrError(f"give --points in the field's order: {', '.join(axis.name for axis in grid.axes)}")
        for axis, name in zip(grid.axes, names):
            others = [each.name for each in grid.info.coordinate_variables or () if axis.name in each.dimensions]
            if axis.values is None and others and name.casefold() != axis.name.casefold():
                cause = f"the field's {axis.name} has no coordinate of its own, and points cannot be found by"
                raise InrError(f"{cause} {' and '.join(others)}: name the column {axis.name} and give indices in it")

    def _coordinates(self, axis: Axis, column: int) -> np.ndarray:
        """(N, 1). Times may be numbers in the field's unit, or dates such as 2024-01-31T06:00."""
        if self._table.is_numeric(column) or axis.dates is None:
            return self._table.numbers([column], is_complete=True)
        return axis.numbers_at(self._table.dates(column))[:, None]

    def _derivatives(self, points: np.ndarray, highest: int, cyclic: list[int]) -> list[np.ndarray]:
        """Between the last longitude and the first, the field is linear."""
        if not cyclic:
            return self._field.derivatives(points, highest)
        d, results = cyclic[0], self._derivatives(points, highest, cyclic[1:])
        share = points[:, d] - self._field.bounds[1, d]
        if (on_seam := share > 0).any():
            beyond = self._derivatives(points[on_seam] * (np.arange(points.shape[1]) != d), highest, cyclic[1:])
            jump = beyond[0] - results[0][on_seam]
            for result, other in zip(results, beyond):
                result[on_seam] += (share[on_seam] * (other - result[on_seam]).T).T
            if highest:
                results[1][on_seam, :, d] = jump
        return results

    def _nearest_samples(self, info: GridInfo) -> np.ndarray:
        """(N, C) stored samples, decoded a block at a time."""
        indices = np.floor(self._points + 0.5)
        indices[:, self._cyclic] %= np.array(info.shape)[self._cyclic]
        indices = indices.clip(0, np.subtract(info.shape, 1)).astype(np.int64)
        sides = even_sides(info.shape, _BLOCK_SAMPLES)
        blocks = np.ravel_multi_index(tuple((indices // sides).T), info.shape)
        order, samples = np.argsort(blocks), np.empty((len(indices), info.channels), info.dtype)
        for rows in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1):
            low, high = indices[rows].min(axis=0), indices[rows].max(axis=0) + 1
            samples[rows] = self._field.read(tuple(map(slice, low.tolist(), high.tolist())))[*(indices[rows] - low).T]
        return samples
