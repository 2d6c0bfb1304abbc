"""The geometry in OBJ and OFF files. A damaged file raises `ValueError`.

trimesh counts OBJ's negative indices from the end of the file, and fails on a comment after a face and on OFF polygons.
"""

from __future__ import annotations

import re

import numpy as np

from inr.errors import InrError
from inr.formats.meshes.parts import Part, fans

_UNREAD_OBJ = {b"surf": "free-form surfaces", b"call": "geometry in another file"}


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


def read_obj(data: bytes) -> Part:
    text = b"\n" + re.sub(rb"\\[ \t]*\n", b" ", _without_comments(data))
    if found := re.search(rb"\n[ \t]*(surf|call)[ \t]", text):
        raise InrError(f"it has {_UNREAD_OBJ[found[1]]} ({found[1].decode()}); export it as polygons, in one file")

    def arguments(keyword: bytes) -> bytes:
        return b"\n".join(re.findall(rb"\n[ \t]*%b[ \t]+(\S.*)" % keyword, text))

    vertices = _columns(*numbers_by_line(arguments(b"v")), 3)
    corners, counts = numbers_by_line(re.sub(rb"/\S*", b"", arguments(b"fo?")))
    if not len(corners):
        normals = _columns(*numbers_by_line(arguments(b"vn")), 3)
        return Part(vertices, normals=normals if len(normals) == len(vertices) else None)
    if counts[-1] < 3 and not text.endswith(b"\n"):
        raise ValueError("it ends within a face")
    corners = _indices(corners)
    if corners.min() < 0:
        # A negative index counts back from the last vertex before its own line.
        is_vertex = np.array(re.findall(rb"\n[ \t]*(v|fo?)[ \t]+\S", text)) == b"v"
        before = np.repeat(np.cumsum(is_vertex)[~is_vertex], counts)
        corners = np.where(corners < 0, before + corners + 1, corners)
    elif corners.min() == 0 and corners.max() == len(vertices) - 1:
        corners += 1  # Against the specification, some scripts count from zero. No other reading fits such a file.
    return Part(vertices, fans(corners - 1, counts))


def read_off(data: bytes) -> Part:
    text = _without_comments(data)
    # The keyword is optional, and ModelNet's files have the counts straight after it.
    keyword = re.match(rb"\s*(?:(?:ST)?C?(N?)(4?n?)OFF(\s+BINARY)?)?", text)
    assert keyword is not None
    if keyword[2] or keyword[3]:
        raise InrError(f"it is {keyword[0].strip().decode()}, and only text in 3-D is read; export it as PLY")
    numbers, counts = numbers_by_line(text[keyword.end() :])
    if not len(counts) or counts[0] < 2:
        raise ValueError("it does not start with its numbers of vertices and faces")
    n_vertices, n_faces = map(int, numbers[:2])
    numbers, counts = numbers[counts[0] :], counts[1:]
    if min(n_vertices, n_faces) < 0 or len(counts) < n_vertices + n_faces:
        raise ValueError("it has fewer rows than its header says")
    table = _columns(numbers, counts[:n_vertices], 6 if keyword[1] else 3)
    if not n_faces:
        return Part(table[:, :3], normals=table[:, 3:] if keyword[1] else None)
    rows = slice(n_vertices, n_vertices + n_faces)
    starts = (np.cumsum(counts) - counts)[rows]
    sides = _indices(numbers[starts])
    if (sides >= counts[rows]).any():
        raise ValueError("a face has fewer corners than it says")
    # A face's row is its number of sides, its corners, and perhaps a colour.
    places = np.repeat(starts + 1 - (np.cumsum(sides) - sides), sides) + np.arange(sides.sum())
    return Part(table[:, :3], fans(_indices(numbers[places]), sides))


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
