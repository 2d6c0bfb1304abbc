"""Folders: their files in natural order, whether they hold DICOM, and stacks of slices."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import Decimal
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from inr.errors import InrError
from inr.formats.choices import listing
from inr.runtime.files import suffix
from inr.signals.grid import Grid, GridInfo, check_size

_SIDECARS = ("", ".txt", ".xml", ".json", ".csv", ".md", ".pdf", ".html", ".db", ".ini", ".inrz")
_ENOUGH_TO_TELL = 100


def natural_key(name: str) -> list[str | int]:
    """Sorts slice2 before slice10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.lower()))]


def visible_files(folder: Path, deep: bool = True) -> Iterator[Path]:
    """The files of a folder in natural order, and then (if `deep`) those of its folders. Hidden ones are skipped."""
    for root, folders, files in os.walk(folder):
        folders[:] = sorted((name for name in folders if deep and name[0] != "."), key=natural_key)
        yield from (Path(root, name) for name in sorted(files, key=natural_key) if name[0] != ".")


def is_zarr(path: Path) -> bool:
    """Whether it is the folder of a Zarr group or array."""
    return any(os.path.isfile(path / name) for name in ("zarr.json", ".zarray", ".zgroup"))


def is_dicom(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    if suffix(path) in (".dcm", ".dicom", ".ima"):
        return True
    with open(path, "rb") as file:
        return file.read(132)[128:] == b"DICM"


def is_dicom_folder(folder: Path) -> bool:
    """Whether it is a DICOM disc, or most of its files (notes aside) are DICOM: its own, or else its folders'."""
    if (folder / "DICOMDIR").is_file():
        return True
    for deep in (False, True):
        files = islice(visible_files(folder, deep), _ENOUGH_TO_TELL)
        votes = [dicom for file in files if (dicom := is_dicom(file)) or suffix(file) not in _SIDECARS]
        if votes:
            return 2 * sum(votes) > len(votes)
    return False


def stack(files: list[Path], read: Callable[[Path], Grid]) -> Grid:
    """Images as the slices of a volume along a new first axis z, or volumes as a series along t."""
    if not files:
        raise InrError("it holds no images to stack")
    _check_numbering(files)
    _check_gaps(files)
    first = read(files[0]).info
    letter = next((letter for letter in "zt" if letter not in first.axes), None)
    if letter is None or len(first.shape) > 3:
        raise InrError(f"{files[0].name} already has the axes {first.axes}, so there is none left to stack along")
    shape = (len(files), *first.shape)
    check_size((*shape, first.channels), first.dtype)
    samples = np.empty((*shape, first.channels), first.dtype)
    nodata: set[float] = set()
    for index, file in enumerate(files):
        grid = read(file)
        if _describe(grid.info) != _describe(first):
            cause = f"{file.name} is {_describe(grid.info)} and {files[0].name} is {_describe(first)}"
            raise InrError(f"{cause}: the slices of a stack must be alike, so move the odd files away")
        samples[index] = grid.samples
        nodata.update(grid.info.nodata or ())
    axes = "ijkl" if "i" in first.axes else letter + first.axes
    info = replace(first, shape=shape, axes=axes, dimensions=None, coordinate_variables=None)
    info = replace(info, spacing=first.spacing and (1.0, *first.spacing), origin=first.origin and (0.0, *first.origin))
    colour = first.colour if first.channels > 1 else None
    return Grid(samples, replace(info, colour=colour, nodata=tuple(sorted(nodata)) or None))


def _describe(info: GridInfo) -> str:
    scaling = f" scaled by {info.slope!r} plus {info.intercept!r}" if info.is_scaled else ""
    scaling += f" up to {info.white}" if info.white else ""
    return f"{' x '.join(map(str, info.shape))} with {info.channels} channel(s) of {info.dtype}{scaling}"


def _check_numbering(files: list[Path]) -> None:
    """Refuse files of another series, such as a preview or a second channel, which would pass for slices."""
    keys = [natural_key(file.name) for file in files]
    numbered = [(file, key) for file, key in zip(files, keys) if len(key) > 1]
    if 2 * len(numbered) <= len(files):
        return
    model = numbered[len(numbered) // 2]
    for file, key in zip(files, keys):
        if key[::2] != model[1][::2]:
            raise InrError(f"{file.name} is not named like {model[0].name}: move it away, or number it with the rest")
    counts = [n for column in zip(*(key[1::2] for key in keys)) if (n := len(set(column))) > 1]
    if len(counts) > 1 and math.prod(counts) == len(files) and "." not in model[1][::2]:
        advice = "give each channel or time its own folder"
        raise InrError(f"names such as {model[0].name} count along {len(counts)} axes: {advice}")


def _check_gaps(files: list[Path]) -> None:
    """Refuse slices whose numbers rise unevenly: closing a gap would put all later slices in the wrong place."""
    numbers = [[Decimal(text) for text in re.findall(r"\d+(?:\.\d+)?", file.stem)] for file in files]
    counters = [sorted(column) for column in zip(*numbers) if len(set(column)) == len(files) > 2]
    # A name may also hold a time or a position, so one even counter is enough.
    gaps = [_gaps(counter) for counter in counters]
    if gaps and all(gaps):
        advice = "add them, or renumber the files if they are evenly spaced"
        missing = listing(min(gaps, key=len), ", ")
        raise InrError(f"its slices are numbered with gaps, and these are missing: {missing}; {advice}")


def _gaps(counter: list[Decimal]) -> list[str]:
    step = min(after - before for before, after in pairwise(counter))
    # Decimals may be rounded, so only half a step more counts.
    ends = [(before + step, after - step) for before, after in pairwise(counter) if 2 * (after - before) >= 3 * step]
    return [f"{first} to {last}" if last > first else str(first) for first, last in ends]
