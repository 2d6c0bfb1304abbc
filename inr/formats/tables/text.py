"""Tables of text, as spreadsheets and scripts save them: a row for each point, and perhaps a header that names the
columns. Python's csv module splits them."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import numpy as np

from inr.errors import InrError
from inr.runtime.memory import require_memory
from inr.signals.layout import one_line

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
_IN_DOUBT = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
"""Its mark may part decimals or thousands."""
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|mean:?|average:?", re.IGNORECASE)
_FORMULA_STARTS = tuple("=+-@\t\r")


@dataclass(frozen=True)
class Table:
    header: list[str] | None
    rows: list[list[str]]
    """All of one length."""
    lines: list[int]
    """Of each row in the file, from 1."""
    decimal_mark: str | None
    """A point or a comma, if the numbers leave no doubt. Otherwise a point is one, and a comma is refused."""

    @property
    def names(self) -> list[str]:
        """A column with no name is "column 1" and so on."""
        return [name or unnamed(n) for n, name in enumerate(self.header or [""] * len(self.rows[0]))]

    def cells(self, column: int) -> list[str]:
        """The first of a column's cells that are not missing."""
        found = (row[column] for row in self.rows if row[column].lower() not in _MISSING)
        return [cell for cell, _ in zip(found, range(_LOOKED_AT))]

    def is_numeric(self, column: int) -> bool:
        return any(map(_NUMBER.fullmatch, self.cells(column)))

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
        names = self.names if columns is None else [self.names[n] for n in columns]
        return ", ".join(names[:20]) + (" ..." if names[20:] else "")

    def numbers(self, columns: Sequence[int], is_complete: bool = False) -> np.ndarray:
        """(N, len(columns)) float64, with NaN in missing cells, unless every cell must be finite."""
        out = np.empty((len(self.rows), len(columns)))
        for index, column in enumerate(columns):
            cells = [row[column] for row in self.rows]
            if self.decimal_mark == "," or (plain := _plain_numbers(cells)) is None:
                plain = np.array([self._number(cell, row, column) for row, cell in enumerate(cells)])
            out[:, index] = plain
            if is_complete and not (is_finite := np.isfinite(out[:, index])).all():
                raise InrError(
                    f"line {self.lines[is_finite.argmin()]} has no {self.names[column]}: fill it in, or delete it"
                )
        return out

    def _number(self, cell: str, row: int, column: int) -> float:
        if cell.lower() in _MISSING:
            return np.nan
        if _NUMBER.fullmatch(cell) and (self.decimal_mark or "," not in cell):
            groupers = _GROUPERS + ("." if self.decimal_mark == "," else ",")
            return float(cell.lower().translate(str.maketrans(",−d", ".-e", groupers)))
        cause = "whose comma may mark decimals or thousands" if _NUMBER.fullmatch(cell) else "which is no plain number"
        raise InrError(
            f"line {self.lines[row]} has {cell[:40]!r} for {self.names[column]}, {cause}: "
            "write it like 1234.5, or leave the cell empty"
        )


def unnamed(column: int) -> str:
    return f"column {column + 1}"


def read_table(path: Path) -> Table:
    """Titles above the header, empty rows and lines that start with # are passed over."""
    require_memory(_BYTES_PER_BYTE * path.stat().st_size, "reading it")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InrError("it is not UTF-8 text: save it as CSV UTF-8") from error
    delimiter = _delimiter(text)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=delimiter != " ")
    found = [(reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row])]
    start = _first_data_row([row for _, row in found])
    lines, rows = map(list, zip(*(each for each in found[start:] if not _is_comment(each[1]))))
    header = _header([row for _, row in found[:start]], _width(rows[0]))
    width = len(header) if header else max(map(_width, rows[:_LOOKED_AT]))
    for line, row in zip(lines, rows):
        if len(row) < width or _width(row) > width:
            raise InrError(f"line {line} has {len(row)} cells, and {'the header' if header else 'other rows'} {width}")
        del row[width:]
    if total := next((cell for cell in rows[-1] if _TOTAL.fullmatch(cell)), None):
        raise InrError(f"line {lines[-1]} has {total!r}, so it is no sample: delete it")
    has_commas = "," in text and (delimiter != "," or '"' in text)
    return Table(header, rows, lines, _decimal_mark(rows) if has_commas else None)


def _plain_numbers(cells: list[str]) -> np.ndarray | None:
    try:
        return np.array(cells, float)
    except ValueError:
        return None


def _delimiter(text: str) -> str:
    """Of those that split most rows, the one that leaves the largest share of numbers."""
    lines = [
        line for line in text[-(1 << 18) :].split("\n")[-_LOOKED_AT:] if line.strip() and not line.startswith("# ")
    ]

    def score(delimiter: str) -> float:
        rows = [next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True)) for line in lines]
        cells = [cell.strip() for row in rows if len(row) > 1 for cell in row if cell.strip()]
        return (
            sum(len(row) > 1 for row in rows)
            * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells)
            / max(len(cells), 1)
        )

    return max(_DELIMITERS, key=score)


def _first_data_row(rows: list[list[str]]) -> int:
    """The first with a number in the columns that hold numbers, and either no words there or a header above it."""
    body = [row for row in rows[: 2 * _LOOKED_AT] if not _is_comment(row)]
    body = body[len(body) // 2 :]
    columns = range(max(map(len, body), default=0))
    numeric = [n for n in columns if 2 * sum(bool(row[n:] and _NUMBER.fullmatch(row[n])) for row in body) > len(body)]
    has_header = False
    for index, row in enumerate(rows):
        if _is_comment(row) or len(row) <= max(numeric, default=0) or (_width(row) == 1 and len(numeric) > 1):
            continue
        numbers = sum(bool(_NUMBER.fullmatch(row[n])) for n in numeric)
        words = sum(row[n].lower() not in _MISSING for n in numeric) - numbers
        if numbers and (has_header or not words) and not (index == 0 and _counts_columns(row, rows[1:9])):
            return index
        has_header |= words == len(numeric)
    raise InrError("it has no rows of numbers" if rows else "it is empty")


def _counts_columns(row: list[str], below: list[list[str]]) -> bool:
    """pandas names columns 0, 1, 2 and so on. Whole numbers below would leave that in doubt."""
    names = [*filter(None, row)]
    return (
        names[1:] != [] and names == [*map(str, range(len(names)))] and any("." in "".join(each[:2]) for each in below)
    )


def _header(above: list[list[str]], width: int) -> list[str] | None:
    """The row that names the most columns; the first such, as a row of units may follow it."""
    rows = [row[1:] if row[0] == "#" else [row[0].lstrip("# "), *row[1:]] for row in above if _is_comment(row)][-1:]
    plain = [row for row in above if not _is_comment(row)]
    rows = [row for row in plain if len(row) >= width] or [row for row in rows if _width(row) == width]
    if not rows:
        if plain and _width(plain[-1]) > 1:
            raise InrError(f"its header names {len(plain[-1])} columns, but its rows have {width}: name each of them")
        return None
    row = max(rows, key=lambda row: sum(map(bool, row)))
    if sum(map(bool, row)) < width - 1:  # A title, which a spreadsheet has padded.
        return None
    names = [name[1:] if name.startswith("'") and name[1:].startswith(_FORMULA_STARTS) else name for name in row]
    return [one_line(" ".join(name.split())) or "" for name in names[: max(_width(row), width)]]


def _decimal_mark(rows: list[list[str]]) -> str | None:
    marks = set()
    for cell in (cell for row in rows for cell in row if "," in cell or "." in cell):
        if _NUMBER.fullmatch(cell) and not _IN_DOUBT.fullmatch(cell):
            last, other = ".," if cell.rfind(".") > cell.rfind(",") else ",."
            marks.add(last if cell.count(last) == 1 else other)
    return marks.pop() if len(marks) == 1 else None


def _is_comment(row: list[str]) -> bool:
    """A spreadsheet's #DIV/0! is none, and nor is a label such as #12 that has numbers beside it."""
    if not row[0].startswith("#") or re.fullmatch(r"#N/A|#[A-Z/0]+[!?]", row[0]):
        return False
    return row[0][1:2] in ("", " ") or not any(map(_NUMBER.fullmatch, row[1:]))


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
