"""The geometry and the colours in files of text: OBJ, OFF and XYZ. A damaged file raises `ValueError`.

trimesh counts OBJ's negative indices from the end of the file, and fails on a comment after a face and on OFF polygons.
"""

from __future__ import annotations

import re
from pathlib import Path

import numpy as np

from inr.errors import InrError
from inr.formats.meshes.parts import Part, beside, fans, painted, read_texture
from inr.signals.colours import Paint

_UNREAD_OBJ = {b"surf": "free-form surfaces", b"call": "geometry in another file"}
_TEXTURE = re.compile(rb"(?im)^\s*map_Kd(?:[ \t]+-\w+(?:[ \t]+(?:[-+.\d]+|on|off)(?=\s))*)*[ \t]+(.*\S)")
"""Its options come before its name."""
_NUMBER = r"(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|[-+]?nan|[-+]?inf)"
_ROW = re.compile(rf"(?:^|[\s,;])(?:{_NUMBER}[\s,;]+){{2}}{_NUMBER}(?:$|[\s,;])", re.IGNORECASE)
"""Three numbers side by side."""
_COMMENTS = ("#", "//", "%")
# Patterns for the name of a column, in lower case and without punctuation. ParaView numbers the axes.
_POSITION = "(?:p|pos|position|points?|coord|coordinate)?{0}(?:pos|coord|coordinate)?(?:mm|cm|m)?|points{1}"
_NORMAL = "(?:n|nor|norm|normals?)(?:{0}|{1})|{0}(?:n|norm|normal)"
_COLOURS = "rf?|red", "gf?|green", "bf?|blue"


def numbers_by_line(text: bytes) -> tuple[np.ndarray, np.ndarray]:
    """All numbers in `text` as float64, and how many stand on each line that has any."""
    characters = np.frombuffer(b"\n" + text + b"\n", np.uint8)
    starts = np.flatnonzero((characters[1:] > 32) & (characters[:-1] <= 32))
    counts = np.diff(np.searchsorted(starts, np.flatnonzero(characters == 10)))
    try:
        numbers = np.fromstring(text, sep=" ") if len(starts) else np.zeros(0)
    except ValueError:
        numbers = np.zeros(0)
    if len(numbers) != len(starts):  # NumPy does not say which word is no number.
        numbers = np.array([float(word) for word in text.decode("latin-1").split()])
    return numbers, counts[counts > 0]


def read_obj(data: bytes, folder: Path = Path()) -> Part:
    text = b"\n" + re.sub(rb"\\[ \t]*\n", b" ", _without_comments(data))
    if found := re.search(rb"\n[ \t]*(surf|call)[ \t]", text):
        raise InrError(f"it has {_UNREAD_OBJ[found[1]]} ({found[1].decode()}); export it as polygons, in one file")

    def arguments(keyword: bytes) -> bytes:
        return b"\n".join(re.findall(rb"\n[ \t]*%b[ \t]+(\S.*)" % keyword, text))

    numbers, widths = numbers_by_line(arguments(b"v"))
    vertices, polygons = _columns(numbers, widths, 3), arguments(b"fo?")
    colours = _columns(numbers, widths, 6)[:, 3:] if len(widths) and widths.min() >= 6 else None
    corners, counts = numbers_by_line(re.sub(rb"/\S*", b"", polygons))
    if not len(corners):
        normals = _columns(*numbers_by_line(arguments(b"vn")), 3)
        return Part(vertices, normals=normals if len(normals) == len(vertices) else None, paints=painted(colours))
    if counts[-1] < 3 and not text.endswith(b"\n"):
        raise ValueError("it ends within a face")

    def running(keyword: bytes) -> np.ndarray:
        """For each polygon, how many lines with this keyword come before it."""
        is_own = np.array(re.findall(rb"\n[ \t]*(%b|fo?)[ \t]+\S" % keyword, text)) == keyword
        return np.cumsum(is_own)[~is_own]

    def resolved(indices: np.ndarray, keyword: bytes) -> np.ndarray:
        """A negative index counts back from the last entry before its own line."""
        is_back = indices < 0
        return fans(indices - 1 + (is_back * (np.repeat(running(keyword), counts) + 1) if is_back.any() else 0), counts)

    corners = _indices(corners)
    # Against the specification, some scripts count from zero. No other reading fits such a file.
    faces = resolved(corners + (corners.min() == 0 and corners.max() == len(vertices) - 1), b"v")
    if colours is not None or not (libraries := arguments(b"mtllib").splitlines()):
        return Part(vertices, faces, paints=painted(colours, faces))
    materials, uvs = _materials(libraries, folder), None
    if any(paint.texture is not None for paint in materials.values()) and (lines := arguments(b"vt")):
        places = _indices(numbers_by_line(re.sub(rb"[^\s/]+(?:/([^\s/]*)\S*)?", rb"\g<1>.0", polygons))[0])
        table = _columns(*numbers_by_line(lines), 2) * [1, -1] + [0, 1]
        uvs = table.take(resolved(places, b"vt"), axis=0, mode="clip")
    used = [b"", *(name.strip() for name in arguments(b"usemtl").splitlines())]
    named = {name: materials.get(name, materials[b""])._replace(uvs=uvs) for name in used}
    numbers = np.array([list(named).index(name) for name in used])[running(b"usemtl")]
    return Part(vertices, faces, paints=list(named.values()), paint_of=np.repeat(numbers, np.maximum(counts - 2, 0)))


def _materials(libraries: list[bytes], folder: Path) -> dict[bytes, Paint]:
    """By name. The one with no name is for all other faces, and tells of a library that is missing."""
    materials = {b"": Paint()}
    for library in (each.strip().decode(errors="replace") for each in libraries):
        try:
            text = _without_comments((path := beside(folder, library)).read_bytes())
        except OSError:
            materials[b""] = Paint(texture=library)
            continue
        for name, body in re.findall(rb"(?s)newmtl[ \t]+([^\n]*)(.*?)(?=newmtl|\Z)", text):
            if found := _TEXTURE.search(body):  # As in Blender, it takes the place of the colour.
                materials[name.strip()] = Paint(texture=read_texture(found[1].decode(errors="replace"), path.parent))
            elif found := re.search(rb"(?m)^\s*Kd((?:[ \t]+[\d.]+(?:[eE]-?\d+)?){3})", body):
                materials[name.strip()] = Paint(np.array(found[1].split(), float))
    return materials


def read_off(data: bytes) -> Part:
    text = _without_comments(data)
    # The keyword is optional, and ModelNet's files have the counts straight after it.
    keyword = re.match(rb"\s*(?:(?:ST)?(C?)(N?)(4?n?)OFF(\s+BINARY)?)?", text)
    assert keyword is not None
    if keyword[3] or keyword[4]:
        raise InrError(f"it is {keyword[0].strip().decode()}, and only text in 3-D is read; export it as PLY")
    numbers, counts = numbers_by_line(text[keyword.end() :])
    if not len(counts) or counts[0] < 2:
        raise ValueError("it does not start with its numbers of vertices and faces")
    n_vertices, n_faces = map(int, numbers[:2])
    numbers, counts = numbers[counts[0] :], counts[1:]
    if min(n_vertices, n_faces) < 0 or len(counts) < n_vertices + n_faces:
        raise ValueError("it has fewer rows than its header says")
    width = 6 if keyword[2] else 3
    has_colours = keyword[1] and counts[:n_vertices].min(initial=9) >= width + 3
    table = _columns(numbers, counts[:n_vertices], width + 3 * bool(has_colours))
    colours = table[:, -3:] if has_colours else None
    if not n_faces:
        return Part(table[:, :3], normals=table[:, 3:6] if keyword[2] else None, paints=painted(colours))
    rows = slice(n_vertices, n_vertices + n_faces)
    starts = (np.cumsum(counts) - counts)[rows]
    sides = _indices(numbers[starts])
    if (sides >= counts[rows]).any():
        raise ValueError("a face has fewer corners than it says")
    # A face's row is its number of sides, its corners, and perhaps a colour.
    places = np.repeat(starts + 1 - (np.cumsum(sides) - sides), sides) + np.arange(sides.sum())
    faces = fans(_indices(numbers[places]), sides)
    if not has_colours and (counts[rows] > sides + 3).all():
        colours = numbers[np.repeat(starts + sides + 1, np.maximum(sides - 2, 0))[:, None] + np.arange(3)]
        return Part(table[:, :3], faces, paints=painted(colours))
    return Part(table[:, :3], faces, paints=painted(colours, faces))


def _without_comments(data: bytes) -> bytes:
    text = data.removeprefix(b"\xef\xbb\xbf").rstrip(b"\0\x1a").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return re.sub(rb"#.*", b"", text)


def _columns(numbers: np.ndarray, counts: np.ndarray, width: int) -> np.ndarray:
    """The first `width` numbers of each line. Further ones are colours or weights."""
    if (counts < width).any():
        raise ValueError(f"a vertex has fewer than {width} numbers")
    return numbers[(np.cumsum(counts) - counts)[:, None] + np.arange(width)]


def _indices(numbers: np.ndarray) -> np.ndarray:
    indices = numbers.astype(np.int64)
    if (indices != numbers).any():
        raise ValueError("a face has an index that is not a whole number")
    return indices


def read_xyz(data: bytes) -> Part:
    """A cloud as a table. Named columns are taken by their names, and others by their place and values."""
    lines = [line for line in data.decode("utf-8-sig", "replace").replace('"', "").splitlines() if line.strip(" \t,;")]
    starts = (n for n, line in enumerate(lines) if not line.lstrip().startswith(_COMMENTS) and _ROW.search(line))
    if (first := next(starts, None)) is None:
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
    cells = [cell.strip() for cell in rows[0].split(separator)]
    others = [n for n in others if n > max(position) and re.fullmatch(_NUMBER, cells[n], re.IGNORECASE)]
    table = np.loadtxt(rows, delimiter=separator, usecols=position + (normal or others), comments=None, ndmin=2)
    rest = table[:, 3:]
    # Unlike colours, normals are sometimes negative.
    is_unnamed_normal = not names and width == 6 and rest.shape[1] == 3 and (rest < 0).any()
    normals = rest if normal or is_unnamed_normal else _unit_vectors(rest)
    named = [n for colour in _COLOURS for n, name in enumerate(names) if re.fullmatch(colour, name)]
    colours = np.loadtxt(rows, delimiter=separator, usecols=named, comments=None, ndmin=2) if len(named) == 3 else None
    if not names:  # The last three neighbouring columns of whole numbers up to 255.
        is_byte = ((rest % 1 == 0) & (rest >= 0) & (rest <= 255)).all(axis=0)
        runs = [n for n in range(len(is_byte) - 2) if is_byte[n : n + 3].all() and rest[:, n : n + 3].max() > 1]
        colours = rest[:, runs[-1] : runs[-1] + 3] if runs else None
    return Part(table[:, :3], normals=normals, paints=painted(colours))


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
        # Otherwise it is a sentence that mentions the axes.
        if known and (known[-1][0].startswith(("x", "n")) or len(known[-1]) == width):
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
    return [column for columns in matches for column in columns]


def _unit_vectors(table: np.ndarray) -> np.ndarray | None:
    """The last three neighbouring columns that have unit length and a negative entry."""
    for start in range(table.shape[1] - 3, -1, -1):
        normals = table[:, start : start + 3]
        length = np.linalg.norm(normals, axis=1)
        if (normals < 0).any() and np.quantile(np.abs(length[length > 0] - 1), 0.9) < 0.02:
            return normals
    return None
