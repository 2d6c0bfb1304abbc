"""`inr query`"""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inr.cli.output import add_force, print_error
from inr.errors import InrError

if TYPE_CHECKING:
    import numpy as np

    from inr.formats.tables.text import Table
    from inr.models.record import Record
    from inr.signals.grid import GridInfo

_NUMBERS_AT_ONCE = 1 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a .inrz or .safetensors file")
    parser.add_argument("table", type=Path, metavar="POINTS.csv", help="a row for each point")
    parser.add_argument("-o", "--output", type=Path, metavar="OUT.csv", help="by default the table is printed")
    parser.add_argument("--gradient", action="store_true", help="add the derivative of each value along each axis")
    parser.add_argument("--points", metavar="NAME,...", help="the columns of the coordinates, in the field's order")
    add_force(parser)


def run(arguments: argparse.Namespace) -> None:
    import numpy as np

    from inr.export.files import load
    from inr.formats.reading import one_line_errors
    from inr.formats.tables.text import read_table, write_table
    from inr.runtime.files import atomic, suffix

    if (output := arguments.output) is not None:
        _check_output(output, arguments.file, arguments.table, arguments.force)
    field = load(arguments.file)
    with one_line_errors(arguments.table):
        table = read_table(arguments.table)
        columns = _columns(field, table, arguments.points)
        given = table.numbers(columns, is_complete=True)
        points, rates = _in_field(field.frame.grid, given, [table.names[n] for n in columns])
    # A sample stands for the cell around it.
    margin = 0.5 if field.frame.grid else 0
    is_outside = ((points < field.bounds[0] - margin) | (points > field.bounds[1] + margin)).any(axis=1)
    if field.kind != "shape" and (count := np.count_nonzero(is_outside)):
        print_error(
            f"{count:,} of {len(points):,} points lie outside the field, and get the values at its nearest edge"
        )
    header = _header(field, table, columns, arguments.gradient)
    rows = _rows(field, table, dict(zip(columns, given.T)), points, rates if arguments.gradient else None)
    if output is None:
        try:
            write_table(sys.stdout, header, rows)
            sys.stdout.flush()
        except BrokenPipeError:  # As after `| head`. Python would flush again at its exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return
    with (
        atomic(output) as temporary,
        open(temporary, "w", encoding="utf-8", newline="") as file,
    ):
        write_table(file, header, rows, "\t" if suffix(output) == ".tsv" else ",")


def _check_output(output: Path, file: Path, table: Path, force: bool) -> None:
    from inr.formats.tables.text import TABLE_SUFFIXES
    from inr.runtime.files import check_output, suffix

    if suffix(output) not in TABLE_SUFFIXES:
        raise InrError(f"cannot write {output}: a table's name must end in {' or '.join(TABLE_SUFFIXES)}")
    check_output(output, [file, table], force)


def _columns(field: Record, table: Table, chosen: str | None) -> list[int]:
    from inr.formats.tables.columns import query_columns
    from inr.formats.tables.text import unnamed

    if chosen is not None:
        if len(columns := table.find(chosen, "--points")) != field.dims:
            raise InrError(f"--points names {len(columns)} columns, but the field has {field.dims} coordinates")
        return columns
    if (info := field.frame.grid) is not None:
        own = _dimensions(info)
        return query_columns(table, field.dims, [own, info.coordinates] if own else [info.coordinates], bool(own))
    names = (field.frame.names or ())[: field.dims]
    if names and not set(names) <= {*map(unnamed, range(len(field.frame.names or ()) + len(table.names)))}:
        return query_columns(table, field.dims, [names], is_named=True)
    return query_columns(table, field.dims, ["xyz"[: field.dims]] if field.dims <= 3 else [], is_named=False)


def _dimensions(info: GridInfo) -> list[str]:
    return [name for name, letter in zip(info.dimensions or (), info.axes) if letter != "c"]


def _in_field(info: GridInfo | None, given: np.ndarray, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The points in the field's coordinates, and the derivatives of those in the table's, both (N, D).

    A column that has the name of a coordinate variable holds its values, such as degrees, and not indices.
    """
    import numpy as np

    points, rates = given.copy(), np.ones(given.shape)
    variables = {each.name: each for each in (info and info.coordinate_variables) or ()}
    for axis, dimension in enumerate(_dimensions(info) if info else ()):
        if dimension in variables and names[axis].casefold() == dimension.casefold():
            points[:, axis], rates[:, axis] = variables[dimension].indices_of(given[:, axis])
    return points, rates


def _header(field: Record, table: Table, columns: list[int], with_gradient: bool) -> list[str]:
    """The table's own columns, then the values, then each value's derivatives."""
    info, taken = field.frame.grid, set(table.names)
    stem = "distance" if field.kind == "shape" else info.kept("cf").get("name", "value") if info else "value"
    usual = [stem] if field.channels == 1 else [f"{stem} {n + 1}" for n in range(field.channels)]
    own = info.channel_names if info else field.frame.names and field.frame.names[field.dims :]
    values = [name or other for name, other in zip(own or usual, usual)]
    header = table.names
    for name in values + [f"d({value})/d({table.names[n]})" for value in values for n in columns if with_gradient]:
        while name in taken:
            name += " (fitted)"
        taken.add(name)
        header.append(name)
    return header


def _rows(
    field: Record, table: Table, given: dict[int, np.ndarray], points: np.ndarray, rates: np.ndarray | None
) -> Iterator[list[Any]]:
    """Cells come back as they were typed, but for coordinates with decimal commas."""
    import numpy as np

    count = max(1, _NUMBERS_AT_ONCE // (field.channels * (1 + field.dims)))
    for start in range(0, len(points), count):
        part = slice(start, start + count)
        results = field.derivatives(points[part], int(rates is not None))
        if rates is not None:
            results[1] = (results[1] * rates[part, None]).reshape(len(results[0]), -1)
        for index, (cells, numbers) in enumerate(zip(table.rows[part], np.hstack(results).tolist()), start):
            if table.decimal_mark == ",":
                cells = [str(given[n][index]) if n in given else cell for n, cell in enumerate(cells)]
            yield [*cells, *numbers]
