"""Which of a table's columns are coordinates, and which are values."""

from __future__ import annotations

import re
from collections.abc import Sequence

from inr.errors import InrError
from inr.formats.options import ReadOptions
from inr.formats.tables.text import Table, is_coordinate

_HORIZONTAL = re.compile(r"([xy]|lon|lng|long|longitude|lat|latitude|east(ing)?|north(ing)?)([ _(\[/].*)?")
_IDENTIFIER = re.compile(r"|(.*[ _])?id|unnamed: 0")
_COUNTER = re.compile(r"#|index|no\.?|row ?(number|no\.?)")
_AMOUNT = re.compile(r"[^\w#]{0,2}\d.*|true|false|yes|no", re.IGNORECASE)
"""A date, a number with more to it, or a truth value."""


def points_and_values(table: Table, options: ReadOptions) -> tuple[list[int], list[int]]:
    """The options name the columns. Otherwise the value is the one column that is not named like a coordinate, or the
    last, and the other columns of numbers are coordinates. Names that leave this in doubt are refused."""
    values = table.find(options.values, "--input.values") if options.values else []
    points = table.find(options.points, "--input.points") if options.points else []
    if set(points) & set(values):
        raise InrError(f"--input.points and --input.values both name {table.listing(set(points) & set(values))}")
    rest = [n for n in _of_amounts(table, is_strict=not (points and values)) if n not in points + values]
    if points:
        values = values or rest
    else:
        others = [n for n in rest if not is_coordinate(table.names[n])]
        doubtful = [n for n in others if values or len(others) > 1] if len(others) < len(rest) else []
        if not values and len(others) != 1:
            values = _by_position(table, rest)
            doubtful = doubtful if values else rest
        values = values or others[:1]
        points = [n for n in rest if n not in values]
        if doubtful:
            raise InrError(
                f"{table.listing(doubtful)} may hold values or coordinates: name the values with --input.values, and "
                f"the coordinates with --input.points if any column is neither, from {table.listing()}"
            )
    if not points or not values:
        raise InrError(f"it needs columns of numbers for both coordinates and values, and has only {table.listing()}")
    return points, values


def query_columns(table: Table, dims: int, namings: Sequence[Sequence[str]], is_named: bool) -> list[int]:
    """The columns that hold a field's coordinates: by the first of `namings` that the header has, or else in order.

    A field that `is_named` takes columns in order only from a table with no header.
    """
    for names in namings:
        if all(len(found) == 1 for found in map(table.matches, names)):
            return [table.matches(name)[0] for name in names]
    columns = _of_amounts(table, is_strict=True)
    places = [(n, table.matches(name)) for names in namings for n, name in enumerate(names)]
    is_partly_named = any(found not in ([], columns[n : n + 1]) for n, found in places)
    if len(columns) != dims or is_partly_named or (is_named and table.header):
        wanted = ", ".join(namings[0]) if namings else f"{dims} in number"
        raise InrError(
            f"the field's coordinates are {wanted}, and its columns are {table.listing()}: "
            "name those that hold the coordinates, in the field's order, with --points"
        )
    return columns


def _by_position(table: Table, columns: list[int]) -> list[int]:
    """The last holds the values. If that is a position on a map, only a height beside two such does, as in z, y, x."""
    if empty := [n for n, name in enumerate(table.header or ()) if name and not table.cells(n)]:
        raise InrError(f"its column {table.listing(empty)} is empty: delete it, or name the values with --input.values")
    names = {n: table.names[n].lower() for n in columns}
    rest = [n for n in columns if not _HORIZONTAL.fullmatch(names[n])]
    is_graph = [*names.values()] in (["x", "y"], ["y", "x"]) and columns[-1] == len(table.names) - 1
    if columns[-1:] == rest[-1:] or is_graph:
        return columns[-1:]
    return rest if len(columns) == 3 and len(rest) == 1 and not names[rest[0]].startswith("t") else []


def _of_amounts(table: Table, is_strict: bool) -> list[int]:
    """The columns of numbers, but for a first one that numbers the rows. Columns of words are passed over, but one of
    dates or of numbers with units might be a coordinate or a value, so reading it fails if `is_strict`."""
    cells = {n: table.cells(n) for n in range(len(table.names)) if is_strict and not table.is_numeric(n)}
    others = [n for n, own in cells.items() if own and all(map(_AMOUNT.fullmatch, own))]
    columns = [n for n in range(len(table.names)) if table.is_numeric(n) or n in others]
    return columns[1:] if columns and table.header and _numbers_rows(table, columns[0]) else columns


def _numbers_rows(table: Table, column: int) -> bool:
    """Its cells must bear its name out: an id differs in each row, and an index counts them."""
    name, cells = (table.header or [])[column].lower(), table.cells(column)
    if not all(cell.isdecimal() for cell in cells):
        return False
    if _IDENTIFIER.fullmatch(name):
        return len(set(cells)) == len(table.rows)
    return bool(_COUNTER.fullmatch(name)) and [*map(int, cells)] in ([*range(n, n + len(table.rows))] for n in (0, 1))
