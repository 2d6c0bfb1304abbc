"""A point cloud as a table of text. Named columns are taken by their names, and others by their place and values."""

from __future__ import annotations

import itertools
import re

import numpy as np

from inr.errors import InrError
from inr.formats.meshes.parts import Part, painted

_NUMBER = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|[-+]?nan|[-+]?inf)"
_ROW = re.compile(rf"(?:^|[\s,;])(?:{_NUMBER}[\s,;]+){{2}}{_NUMBER}(?:$|[\s,;])", re.IGNORECASE)
"""Three numbers side by side."""
_COMMENTS = ("#", "//", "%")
# Patterns for the name of a column, in lower case and without punctuation. ParaView numbers the axes.
_POSITION = "(?:p|pos|position|points?|coord|coordinate)?{0}(?:pos|coord|coordinate)?(?:mm|cm|m)?|points{1}"
_NORMAL = "(?:n|nor|norm|normals?)(?:{0}|{1})|{0}(?:n|norm|normal)"
_COLOURS = "rf?|red", "gf?|green", "bf?|blue"


def read_xyz(data: bytes) -> Part:
    lines = [line for line in data.decode("utf-8-sig", "replace").replace('"', "").splitlines() if line.strip(" \t,;")]
    first = next((n for n, line in enumerate(lines) if _is_row(line)), None)
    if first is None:
        raise ValueError("no line has three numbers")
    rows = [line for line in lines[first:] if not line.lstrip().startswith(_COMMENTS)]
    separator = _separator(rows[:100])
    if separator != ",":
        rows = [row.replace(",", ".") for row in rows]
    width = max(len(row.rstrip(" \t,;").split(separator)) for row in rows)
    if separator is not None:  # An empty cell is how spreadsheets and pandas write NaN.
        rows = re.sub(rf"(?m)(^|{separator}) *(?={separator}|$)", r"\1nan", "\n".join(rows)).split("\n")
    if (least := min(len(row.split(separator)) for row in rows)) < width:
        raise ValueError(f"its rows have from {least} to {width} columns")
    names = _names(lines[:first], separator, width)
    normal = _named(names, _NORMAL, "normal")
    others = [n for n in range(width) if n not in normal and not (names and re.fullmatch("|".join(_COLOURS), names[n]))]
    position = _named(names, _POSITION, "coordinate") or others[:3]
    if len(position) < 3:
        raise ValueError("it has fewer than three columns of coordinates")
    others = [n for n in others if n > max(position) and re.fullmatch(_NUMBER, _cell(rows[0], separator, n), re.I)]
    table = np.loadtxt(rows, delimiter=separator, usecols=position + (normal or others), comments=None, ndmin=2)
    rest = table[:, 3:]
    # Unlike colours, normals are sometimes negative.
    is_unnamed_normal = not names and width == 6 and rest.shape[1] == 3 and (rest < 0).any()
    normals = rest if normal or is_unnamed_normal else _unit_vectors(rest)
    named = [n for colour in _COLOURS for n, name in enumerate(names) if re.fullmatch(colour, name)]
    colours = np.loadtxt(rows, delimiter=separator, usecols=named, comments=None, ndmin=2) if len(named) == 3 else None
    if not names:  # The last three neighbouring columns of whole numbers up to 255.
        is_byte = ((rest % 1 == 0) & (rest >= 0) & (rest <= 255)).all(axis=0)
        starts = [n for n in range(len(is_byte) - 2) if is_byte[n : n + 3].all() and rest[:, n : n + 3].max() > 1]
        colours = rest[:, starts[-1] : starts[-1] + 3] if starts else None
    return Part(table[:, :3], normals=normals, paints=() if colours is None else painted(colours))


def _is_row(line: str) -> bool:
    return not line.lstrip().startswith(_COMMENTS) and _ROW.search(line) is not None


def _cell(row: str, separator: str | None, column: int) -> str:
    return row.split(separator)[column].strip()


def _separator(rows: list[str]) -> str | None:
    """None for white space. A comma beside another separator is a decimal comma."""
    text = "\n".join(rows)
    if ";" in text:
        return ";"
    if "," in text and not re.search(r"^[^,\n]*,?\d*[ \t]+[-+.]?\d.*\d[ \t]+[-+.]?\d", text.replace(", ", ","), re.M):
        return ","
    return "\t" if all("\t" in row and " " not in row and "\t\t" not in row for row in rows) else None


def _names(titles: list[str], separator: str | None, width: int) -> list[str]:
    """The columns' names, from the last line above the numbers that has any that we know. Empty if none does."""
    for title in reversed(titles):
        title = re.sub(r"^\s*(#|//|%)+ *|\[.*?\]|\(.*?\)", "", title.lower())
        splits = (title.split(separator), re.findall(r"[^\s,;]+", title), re.findall(r"[^\s,;]+", title.split(":")[-1]))
        candidates = [[re.sub(r"[\W_]", "", name) for name in split] for split in splits]
        known = [names for names in candidates if any(map(all, (_matches(names, _POSITION), _matches(names, _NORMAL))))]
        for names in known:
            if len(names) >= width and not any(names[width:]):
                return names
        if known and title.strip() and not known[-1][0].startswith(("x", "n")) and len(known[-1]) != width:
            continue  # A sentence that mentions the axes.
        if known:
            raise InrError(f"its header names {len(known[-1])} columns, but its rows have {width}; name each of them")
    return []


def _matches(names: list[str], pattern: str) -> list[list[int]]:
    """For each axis, the columns whose names fit."""
    patterns = [pattern.format(axis, number) for number, axis in enumerate("xyz")]
    return [[n for n, name in enumerate(names) if re.fullmatch(each, name)] for each in patterns]


def _named(names: list[str], pattern: str, what: str) -> list[int]:
    matches = _matches(names, pattern)
    if any(matches) and any(len(columns) != 1 for columns in matches):
        raise InrError(f"its header does not name one {what} for each axis; name the columns x y z nx ny nz")
    return list(itertools.chain(*matches))


def _unit_vectors(table: np.ndarray) -> np.ndarray | None:
    """The last three neighbouring columns that have unit length and a negative entry."""
    for start in range(table.shape[1] - 3, -1, -1):
        normals = table[:, start : start + 3]
        length = np.linalg.norm(normals, axis=1)
        if (normals < 0).any() and np.quantile(np.abs(length[length > 0] - 1), 0.9) < 0.02:
            return normals
    return None
