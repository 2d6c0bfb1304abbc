"""Tables of text, as spreadsheets and scripts save them: a row for each point, and perhaps a header that names the
columns. Python's csv module splits them. The names tell which columns are coordinates, and which are values."""

from __future__ import annotations

import csv
import functools
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from inr.errors import InrError
from inr.formats.choices import listing
from inr.formats.options import ReadOptions
from inr.runtime.memory import require_memory
from inr.signals.layout import one_line
from inr.signals.scattered import Scattered

TABLE_SUFFIXES = (".csv", ".tsv")

_DELIMITERS = "\t;|, "
_LOOKED_AT = 200
"""Rows that decide the delimiter, and whether a column holds numbers."""
_BYTES_PER_BYTE = 16
"""Python's strings and lists, over the file's size."""
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "--", "–", "—", "?", "."}
_GROUPERS = " '’\xa0\u202f"
_NUMBER = re.compile(
    rf"[-+−]?((\d+[.,]?\d*|[.,]\d+)([ed][-+]?\d+)?|inf(inity)?"
    rf"|[1-9]\d{{0,2}}(?P<grouper>[.,{_GROUPERS}])\d{{3}}((?P=grouper)\d{{3}})*((?!(?P=grouper))[.,]\d+)?)",
    re.IGNORECASE | re.ASCII,
)
_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ].*)?")
_DATUM = re.compile(f"{_NUMBER.pattern}|{_DATE.pattern}", _NUMBER.flags)
_IN_DOUBT = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
"""Its mark may part decimals or thousands."""
_COORDINATE = re.compile(
    r"(pos(ition)?|coord(inate)?|utm|points?)?[ _.:]?"
    r"([xyzt]|lon|lng|long|longitude|lat|latitude|east(ing)?|north(ing)?|depth|height|elev(ation)?|alt(itude)?|time)"
    r"\d*([ _(\[/].*)?|points:\d"
)
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)
_FORMULA_STARTS = tuple("=+-@\t\r")
_HORIZONTAL = re.compile(r"([xy]|lon|lng|long|longitude|lat|latitude|east(ing)?|north(ing)?)([ _(\[/].*)?")
_IDENTIFIER = re.compile(r"|(.*[ _])?id|unnamed: 0")
_COUNTER = re.compile(r"#|index|no\.?|row ?(number|no\.?)")
_AMOUNT = re.compile(r"[^\w#]{0,2}\d.*|true|false|yes|no", re.IGNORECASE)
"""A date, a number with more to it, or a truth value."""


@dataclass(frozen=True)
class Table:
    header: list[str] | None
    rows: list[list[str]]
    """All of one length."""
    lines: list[int]
    """Of each row in the file, from 1."""
    delimiter: str
    is_plain: bool
    """Whether no cell can hold a comma."""

    @property
    def names(self) -> list[str]:
        """A column with no name is "column 1" and so on."""
        return [name or f"column {n + 1}" for n, name in enumerate(self.header or [""] * len(self.rows[0]))]

    def cells(self, column: int) -> list[str]:
        """Those that are not missing."""
        return [row[column] for row in self.rows if row[column].lower() not in _MISSING]

    def is_numeric(self, column: int) -> bool:
        return any(_NUMBER.fullmatch(row[column]) for row in self.rows)

    def find(self, wanted: str, option: str) -> list[int]:
        """The columns that the names in `wanted`, between commas, stand for. A number counts columns from 1."""
        columns = []
        for name in [wanted] if self.matches(wanted) else next(csv.reader([wanted], skipinitialspace=True), [""]):
            found = self.matches(name) or [n for n in range(len(self.names)) if str(n + 1) == name.strip()]
            if len(found) != 1:
                cause = f"{len(found)} columns" if found else "no column"
                raise InrError(f"it has {cause} named {name!r}: give {option} names or numbers from {self.listing()}")
            columns += found
        if len(set(columns)) < len(columns):
            raise InrError(f"{option} names a column twice")
        return columns

    def matches(self, name: str) -> list[int]:
        """The columns with exactly this name or, if none has it, with it in another case."""
        exact = [n for n, own in enumerate(self.names) if own == name.strip()]
        return exact or [n for n, own in enumerate(self.names) if own.casefold() == name.strip().casefold()]

    def listing(self, columns: Iterable[int] | None = None) -> str:
        return listing(self.names if columns is None else [self.names[n] for n in columns], ", ")

    def numbers(self, columns: Sequence[int], is_complete: bool = False) -> np.ndarray:
        """(N, len(columns)) float64, with NaN in missing cells, unless every cell must be finite."""
        out = np.empty((len(self.rows), len(columns)))
        for index, column in enumerate(columns):
            try:  # Most tables have no comma in any cell, and NumPy reads those quickly.
                out[:, index] = np.array([row[column] for row in self.rows] if self.is_plain else [""], float)
            except ValueError:
                out[:, index] = [self._number(row, column) for row in range(len(self.rows))]
            if is_complete and not (is_finite := np.isfinite(out[:, index])).all():
                line = self.lines[is_finite.argmin()]
                raise InrError(f"line {line} has no {self.names[column]}: fill it in, or delete it")
        return out

    def dates(self, column: int) -> np.ndarray:
        """Of ISO 8601. Those with a time zone become UTC."""
        for n, row in enumerate(self.rows):
            if not _DATE.fullmatch(row[column]):
                raise self._refusal(n, column, ": write 2024-01-31T06:00")
        return np.array([row[column] for row in self.rows], "datetime64[us]")

    def plain(self, row: int, column: int) -> str:
        """A cell that holds a number, with a decimal point and no grouping. Any other cell as it is."""
        cell = self.rows[row][column]
        if not _NUMBER.fullmatch(cell):
            return cell
        mark = self._mark_in_doubt(cell[-4], column) if _IN_DOUBT.fullmatch(cell) else _decimal_mark(cell)
        if mark is None:
            doubt = f", whose {'comma' if ',' in cell else 'point'} may mark decimals or thousands"
            raise self._refusal(row, column, f"{doubt}: write it like 1234.5")
        return cell.lower().translate(str.maketrans(",−d", ".-e", _GROUPERS + ".,".replace(mark or ".", "")))

    def _mark_in_doubt(self, mark: str, column: int) -> str | None:
        """The decimal mark of a cell such as 1.234 or 1,234, by the cells that leave no doubt; or None.

        Only its own column can show that `mark` parts thousands, but for commas in a file whose cells commas part.
        """
        other = ".,".replace(mark, "")
        decimals, groupers = self._marks[column]
        everywhere = set().union(*(each for each, _ in self._marks))
        if mark in groupers or (mark == self.delimiter and everywhere == {other}):
            return None if mark in decimals else other
        return mark if (decimals or everywhere or {"."}) == {mark} else None

    @functools.cached_property
    def _marks(self) -> list[tuple[set[str], set[str]]]:
        """For each column, the marks that certainly part decimals in it, and those that certainly part thousands."""
        found = []
        for column in zip(*self.rows):
            certain = [cell for cell in set(column) if _NUMBER.fullmatch(cell) and not _IN_DOUBT.fullmatch(cell)]
            decimals = {mark for cell in certain if (mark := _decimal_mark(cell)) and mark in cell}
            groupers = {mark for cell in certain for mark in ".," if mark in cell and mark != _decimal_mark(cell)}
            found.append((decimals, groupers))
        return found

    def _number(self, row: int, column: int) -> float:
        if (cell := self.rows[row][column]).lower() in _MISSING:
            return np.nan
        if not _NUMBER.fullmatch(cell):
            raise self._refusal(row, column, ", which is no plain number: write it like 1234.5, or leave it empty")
        return float(self.plain(row, column))

    def _refusal(self, row: int, column: int, rest: str) -> InrError:
        return InrError(f"line {self.lines[row]} has {self.rows[row][column][:40]!r} for {self.names[column]}{rest}")


def read_table(path: Path) -> Table:
    """Titles above the header, empty rows and comments are passed over."""
    require_memory(_BYTES_PER_BYTE * path.stat().st_size, "reading it")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InrError("it is not UTF-8 text: save it as CSV UTF-8") from error
    delimiter = _delimiter(text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=delimiter != " ")
    found = [(reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row])]
    numeric = _numeric_columns([row for _, row in found])
    start, header = _header([row for _, row in found], numeric)
    lines, rows = map(list, zip(*(each for each in found[start:] if not _is_comment(each[1], numeric))))
    width = len(header) if header else max(map(_width, rows[:_LOOKED_AT]))
    for line, row in zip(lines, rows):
        if len(row) < width or _width(row) > width:
            raise InrError(f"line {line} has {len(row)} cells, and {'the header' if header else 'other rows'} {width}")
        del row[width:]
    if total := next((cell for cell in rows[-1] if _TOTAL.fullmatch(cell)), None):
        raise InrError(f"line {lines[-1]} has {total!r}, so it is no sample: delete it")
    return Table(header, rows, lines, delimiter, "," not in text or (delimiter == "," and '"' not in text))


def _delimiter(text: str) -> str:
    """Of those that split most rows, the one that leaves the largest share of numbers."""
    lines = text[-(1 << 18) :].split("\n")[-_LOOKED_AT:]
    lines = [line for line in lines if line.strip() and not re.match(r"# *[^\d ]", line)]

    def score(delimiter: str) -> float:
        rows = [next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True)) for line in lines]
        rows = [row for row in rows if len(row) > 1]
        cells = [cell.strip() for row in rows for cell in row if cell.strip()]
        return len(rows) * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) / max(len(cells), 1)

    return max(_DELIMITERS, key=score)


def _numeric_columns(rows: list[list[str]]) -> list[int]:
    """Those that hold numbers or dates in most of the rows well below the header."""
    body = [row for row in rows if not row[0].startswith("#")][: 2 * _LOOKED_AT]
    if not any(_DATUM.fullmatch(cell) for row in body for cell in row):  # Every sample may start with a #.
        body = rows[: 2 * _LOOKED_AT]
    body = body[len(body) // 2 :]
    numeric = []
    for n in range(max(map(len, body), default=0)):
        cells = [row[n] for row in body if row[n:]]
        if 2 * len([*filter(_DATUM.fullmatch, cells)]) > len(body) - sum(cell.lower() in _MISSING for cell in cells):
            numeric.append(n)
    if not numeric:
        raise InrError("it has no rows of numbers" if rows else "it is empty")
    return numeric


def _counts_columns(row: list[str], below: list[list[str]]) -> bool:
    """pandas names columns 0, 1, 2 and so on. Only the empty name of its index tells that from a sample."""
    names = [*filter(None, row)]
    is_count = names[1:] != [] and names == [*map(str, range(len(names)))]
    if is_count and row[0] and any("." in "".join(each[:2]) for each in below):
        raise InrError(f"its first row, {','.join(names)}, may be a sample or a header: give the columns names")
    return is_count and not row[0]


def _header(rows: list[list[str]], numeric: list[int]) -> tuple[int, list[str] | None]:
    """The index of the first sample, and the names of the columns if a row above it has them.

    Of the rows above the first with only numbers, it is the one that names most coordinates, and then most columns.
    """

    def words(row: list[str]) -> list[bool]:
        return [not _DATUM.fullmatch(row[n]) and row[n].lower() not in _MISSING for n in numeric if row[n:]]

    def has_numbers(row: list[str]) -> bool:
        is_title = len(row) <= numeric[-1] or (_width(row) == 1 and len(numeric) > 1)
        return not is_title and not _is_comment(row, numeric) and any(_DATUM.fullmatch(row[n]) for n in numeric)

    first = int(_counts_columns(rows[0], rows[1:9]))
    samples = (n for n in range(first, len(rows)) if has_numbers(rows[n]) and not any(words(rows[n])))
    start = next(samples, len(rows) - 1)
    width = _width(rows[start])
    plain = {n: row for n, row in enumerate(rows[:start]) if not _is_comment(row, numeric)}
    wide = {n: row for n, row in plain.items() if len(row) >= width}
    found = {n: row for n, row in wide.items() if n < first or not has_numbers(row) or words(row)[0]}
    if not found and start and start - 1 not in plain:  # NumPy writes the header as a comment.
        mark, *rest = rows[start - 1]
        row = rest if mark == "#" else [mark.lstrip("# "), *rest]
        found = {start - 1: row} if _width(row) == width else {}
    # A title that a spreadsheet has padded names too few columns.
    found = {n: row for n, row in found.items() if sum(map(bool, row)) >= width - 1}
    scores = {n: (sum(map(is_coordinate, row)), sum(words(row)), _width(row)) for n, row in found.items()}
    at = max(scores, key=scores.__getitem__, default=-1)
    start = next((n for n in range(at + 1, start) if has_numbers(rows[n])), start)
    if at < 0:
        if short := [row for row in plain.values() if 1 < _width(row) == len(row) < width]:
            raise InrError(f"its header names {len(short[-1])} columns, but its rows have {width}: name each of them")
        return start, None
    names = [name[1:] if name.startswith("'") and name[1:].startswith(_FORMULA_STARTS) else name for name in found[at]]
    return start, [one_line(" ".join(name.split())) or "" for name in names[: max(_width(found[at]), width)]]


def is_coordinate(name: str) -> bool:
    return bool(_COORDINATE.fullmatch(name.lower()))


def _decimal_mark(number: str) -> str:
    """Of a number that is not in doubt: its last point or comma, unless that is repeated. Empty if it has neither."""
    last, other = ".," if number.rfind(".") > number.rfind(",") else ",."
    return other if number.count(last) > 1 else last * (last in number)


def _is_comment(row: list[str], numeric: list[int]) -> bool:
    """Whether it starts with a # and lacks the numbers that a sample has in the other columns."""
    if not row[0].startswith("#"):
        return False
    cells = [row[n] if row[n:] else "#" for n in numeric if n]
    known = [cell for cell in cells if cell.lower() not in _MISSING]
    return not (known and all(map(_NUMBER.fullmatch, known)))


def _width(row: list[str]) -> int:
    """Without the empty cells at its end."""
    return next((len(row) - n for n, cell in enumerate(reversed(row)) if cell), 0)


def write_table(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]], delimiter: str = ",") -> None:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(_as_text, header))
    writer.writerows(map(_as_text, row) for row in rows)


def _as_text(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def scattered(table: Table, options: ReadOptions) -> Scattered:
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
            cause = f"{table.listing(doubtful)} may hold values or coordinates: name the values with --input.values"
            others_too = "and the coordinates with --input.points if any column is neither"
            raise InrError(f"{cause}, {others_too}, from {table.listing()}")
    if not points or not values:
        raise InrError(f"it needs columns of numbers for both coordinates and values, and has only {table.listing()}")
    names = tuple(table.names[column] for column in points + values)
    return Scattered.of(table.numbers(points, is_complete=True), table.numbers(values), names)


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
        advice = "name those that hold the coordinates, in the field's order, with --points"
        raise InrError(f"the field's coordinates are {wanted}, and its columns are {table.listing()}: {advice}")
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
