"""Keeps a decoded file from replacing the file that its fit was made from.

A fitted file holds no names, so an existing output counts as the original unless we know that we decoded it, or its
contents rule that out. What we decoded is known by a receipt in the user's cache; losing one never loses data.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from inr.errors import InrError
from inr.formats.options import ReadOptions
from inr.formats.reading import read_grid
from inr.runtime.files import PathLike, cache_folder, suffix
from inr.signals.grid import GridInfo
from inr.signals.shape import SHAPE_SUFFIXES

_HEAD = 1 << 16
"""Bytes of a file that its receipt depends on, since two files may be written within one tick of the clock."""
_SIGNATURES = (
    *(b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF", b"BM", b"II", b"MM", b"#?", b"v/1\x01", b"\x93NUMPY", b"NRRD"),
    *(b"\x89HDF", b"\x1f\x8b", b"BZh"),
)
_SIGNED_SUFFIXES = (
    *(".png", ".apng", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".ome.tif", ".ome.tiff", ".exr"),
    *(".npy", ".nrrd", ".nii.gz"),
)
"""A file with one of these is readable only if it starts with one of the signatures."""


@contextlib.contextmanager
def decoding(output: PathLike, fitted: PathLike) -> Iterator[None]:
    """Around the writing of `output` from the file `fitted`: its receipt takes the place of any earlier one."""
    earlier = None
    with contextlib.suppress(OSError):
        earlier = _receipt(output)
    yield
    with contextlib.suppress(OSError):
        if earlier is not None:
            earlier.unlink(missing_ok=True)
        receipt = _receipt(output)
        receipt.parent.mkdir(parents=True, exist_ok=True)
        receipt.write_bytes(os.fsencode(Path(fitted).name))


def note_inputs(paths: Iterable[PathLike]) -> None:
    """Record that these files are being fitted, which makes them originals even if we decoded them."""
    for path in paths:
        with contextlib.suppress(OSError):
            _receipt(path).unlink()


def is_decoded(output: PathLike, fitted: PathLike) -> bool:
    """Whether we decoded `output`, and nobody has changed or fitted it since."""
    try:
        made_from = os.fsdecode(_receipt(output).read_bytes())
    except OSError:
        return False
    # A fit on another machine leaves our receipt in place, but its default name gives it away.
    return made_from == Path(fitted).name or Path(fitted).stem != Path(output).name


def _receipt(path: PathLike) -> Path:
    """Named for the file's size, time and first bytes, so that it follows a file that is moved."""
    if not os.path.isfile(path):  # Reading a pipe would take its data.
        raise FileNotFoundError(path)
    with open(path, "rb") as file:
        facts = os.fstat(file.fileno())
        digest = hashlib.sha256(f"{facts.st_size} {facts.st_mtime_ns} ".encode() + file.read(_HEAD))
    return cache_folder() / "decoded" / digest.hexdigest()


def may_hold_grid(path: Path, info: GridInfo) -> bool:
    """Whether the file could be this grid, one of its slices or its header's data file, under any reading options."""
    if suffix(path) in SHAPE_SUFFIXES:
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            found = read_grid(path).info
    except InrError:
        # It may need options, an extra or more memory, or hold bare samples.
        if suffix(path) not in _SIGNED_SUFFIXES or not os.access(path, os.R_OK):
            return True
        with open(path, "rb") as file:
            return file.read(8).startswith(_SIGNATURES) or path.stat().st_size >= info.nbytes
    # Options can reorder the axes and call any one of them the channels.
    if Counter(n for n in found.shape if n > 1) <= Counter((*info.shape, info.channels)):
        return True
    return _has_other_arrays(path)


def _has_other_arrays(path: Path) -> bool:
    """Whether options might pick another array than the one that is read without them, such as a pyramid's level."""
    if suffix(path).endswith((".tif", ".tiff")):
        with contextlib.suppress(InrError):
            return read_grid(path, ReadOptions(series=1)) is not None
    return suffix(path) in (".h5", ".hdf5", ".nc", ".nc4", ".raw")


def may_hold_shape(path: Path, bounds: np.ndarray) -> bool:
    """Whether the file could be the shape that was fitted in the box `bounds`, (2, 3).

    Any overlap is enough, since earlier releases misread the scale of some files, or only a part of them.
    """
    if suffix(path) not in SHAPE_SUFFIXES:
        return False
    from inr.formats.meshes.reading import read_shape

    try:
        low, high = read_shape(path).extent
    except InrError:
        return True  # Another release, or a machine with more memory, may have read it.
    return bool(np.all((low <= bounds[1]) & (bounds[0] <= high)))
