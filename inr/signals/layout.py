"""Put a grid's axes, samples and geometry in the order and units that a file format wants."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from inr.runtime.memory import require_memory
from inr.signals.grid import FEW_AXES, GridInfo, unless_all

Slabs = Iterable[np.ndarray]
"""Consecutive pieces of the stored samples along the first coordinate axis, each (n, *shape[1:], channels)."""

METRES = {"km": 1e3, "m": 1.0, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "nm": 1e-9, "angstrom": 1e-10, "pm": 1e-12}
METRES |= {"inch": 0.0254, "foot": 0.3048}
SECONDS = {"h": 3600.0, "min": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_SPELLINGS: dict[str, str | None] = dict.fromkeys(("", "unknown", "pixel", "pixels", "???"))
_SPELLINGS |= dict.fromkeys(("µm", "μm", "\\u00b5m", "micron", "microns", "micrometer", "micrometre"), "um")
_SPELLINGS |= {"meter": "m", "millimeter": "mm", "å": "angstrom", "\\u00c5": "angstrom", "in": "inch", "ft": "foot"}
_SPELLINGS |= {"hr": "h", "sec": "s", "msec": "ms", "usec": "us", "µs": "us"}
_BLOCK_BYTES = 1 << 25
SAME_DIRECTION = 1e-4
"""In radians. Headers round their direction cosines."""


def one_line(word: object) -> str | None:
    """The printable part of a header's text; None if there is none."""
    text = word.decode(errors="replace") if isinstance(word, bytes) else str(word or "")
    return "".join(filter(str.isprintable, text)).strip()[:255] or None


def unit_name(word: object) -> str | None:
    """Our spelling of a file's unit; None if it names none."""
    text = (one_line(word) or "")[:32]
    return _SPELLINGS.get(text.lower(), text)


def plain_unit(unit: str) -> str:
    """A unit as one ASCII word, which cannot end a header's quotes or its line."""
    return re.sub(r"[^\w/^.-]", "_", unit, flags=re.ASCII)


def unit_ratio(source: str | None, target: str | None) -> float:
    """How many of `target` make one `source`; 1 unless both are known lengths or both known times."""
    for table in (METRES, SECONDS):
        if source in table and target in table:
            return float(f"{table[source] / table[target]:.12g}")
    return 1.0


def lettered(info: GridInfo, order: str) -> GridInfo:
    """Name a bare array's axes so that a format whose reader gives `order` returns the array as it is."""
    if set(info.axes) <= set("xyztc") or len(info.shape) > FEW_AXES:
        return info
    letters = "".join(letter for letter in order if letter in "xyzt"[: len(info.shape)])
    return replace(info, axes=info.axes.translate(str.maketrans(info.coordinates, letters)))


def file_axes(info: GridInfo, order: str) -> str:
    """The grid's axes in a format's `order`. If its coordinates are so ordered already, the channels stay in place."""
    ordered = "".join(letter for letter in order if letter in info.axes)
    return info.axes if ordered.replace("c", "") == info.coordinates else ordered


def sizes(info: GridInfo, axes: str) -> tuple[int, ...]:
    """The grid's size along each of `axes`; 1 along those that it lacks."""
    size = dict(zip(info.coordinates + "c", (*info.shape, info.channels)))
    return tuple(size.get(letter, 1) for letter in axes)


def arrange(info: GridInfo, samples: np.ndarray, axes: str) -> np.ndarray:
    """A view of (*shape, channels) samples with `axes`. Axes of length 1 are added or dropped as needed."""
    have = info.coordinates + "c"
    dropped = tuple(index for index, letter in enumerate(have) if letter not in axes)
    kept = [letter for letter in have if letter in axes]
    view = samples.squeeze(dropped).transpose([kept.index(letter) for letter in axes if letter in kept])
    return np.expand_dims(view, [index for index, letter in enumerate(axes) if letter not in kept])


def assemble(info: GridInfo, slabs: Slabs, whole: np.ndarray | None = None) -> np.ndarray:
    """All the slabs as one (*shape, channels) array, which is `whole` if that is given."""
    start = 0
    for slab in slabs:
        if whole is None and len(slab) < info.shape[0]:
            require_memory(info.nbytes, "assembling the output")
            whole = np.empty((*info.shape, info.channels), info.dtype)
        if whole is None:
            whole = slab
        else:
            whole[start : start + len(slab)] = slab
        start += len(slab)
    assert whole is not None
    return whole


def blocks(info: GridInfo, slabs: Slabs, axes: str) -> Iterator[np.ndarray]:
    """Physical values with `axes`, in consecutive contiguous blocks along the first of them."""
    for slab in slabs if axes[0] == info.coordinates[0] else [assemble(info, slabs)]:
        view = arrange(info, slab, axes)
        rows = max(1, _BLOCK_BYTES * len(view) // max(1, view.nbytes))
        for start in range(0, len(view), rows):
            yield np.ascontiguousarray(info.physical(view[start : start + rows]))


def stream(info: GridInfo, slabs: Slabs, axes: str, file: BinaryIO, dtype: np.dtype | None = None) -> None:
    """Write the physical values in C order of `axes`."""
    for block in blocks(info, slabs, axes):
        file.write(block.astype(dtype or block.dtype, copy=False).data)


def physical_nodata(info: GridInfo) -> np.ndarray:
    """The no-data values, as a writer of physical values stores them."""
    return info.physical(np.array(info.nodata or (), info.dtype))


def holds(dtype: Any, values: np.ndarray) -> bool:
    """Whether `values` can be cast to `dtype` with no change."""
    with np.errstate(all="ignore"):
        return np.array_equal(values.astype(dtype), values, equal_nan=True)


def stretched(info: GridInfo, samples: np.ndarray) -> np.ndarray:
    """A picture's samples with `white` moved to the top of their type. Values that differ stay different."""
    if info.white is None:
        return samples
    top = np.iinfo(samples.dtype).max
    return np.rint(np.minimum(np.arange(top + 1) * (top / info.white), top)).astype(samples.dtype)[samples]


def stretch_note(info: GridInfo) -> str | None:
    """What `stretched` does, for the user."""
    return f"values are scaled from 0-{info.white} to 0-{np.iinfo(info.dtype).max}" if info.white else None


def world_matrix(info: GridInfo, space: str | None = None) -> np.ndarray:
    """The 4 x 4 matrix from the indices (x, y, z, 1) to the world; to `space` if the grid names its own."""
    matrix = np.eye(4)
    if info.placement is None:
        for row, letter in enumerate("xyz"):
            matrix[row, [row, 3]] = step_and_origin(info, letter)
        return matrix
    matrix[:3] = np.reshape(info.placement, (3, 4))
    if space and info.space:
        matrix[:3] *= [[1 if ours == theirs else -1] for ours, theirs in zip(info.space, space)]
    return matrix + 0.0  # No negative zeros in headers.


def directions(info: GridInfo, space: str | None = None) -> np.ndarray:
    """The unit vectors along x, y and z in the world, as columns."""
    steps = world_matrix(info, space)[:3, :3]
    lengths = np.linalg.norm(steps, axis=0)
    return np.divide(steps, lengths, out=np.eye(3), where=lengths > 0)


def is_upright(info: GridInfo) -> bool:
    """Whether x, y and z run along the world's axes."""
    return np.allclose(directions(info), np.eye(3), rtol=0, atol=SAME_DIRECTION)


def step_and_origin(info: GridInfo, letter: str) -> tuple[float, float]:
    """One axis's geometry, for a format that has no orientation. A turned grid keeps only its step."""
    if info.placement is None or letter == "t":
        steps, origins = (dict(zip(info.coordinates, each or ())) for each in (info.spacing, info.origin))
        return steps.get(letter, 1.0), origins.get(letter, 0.0)
    matrix, index = world_matrix(info), "xyz".index(letter)
    return float(np.linalg.norm(matrix[:3, index])) or 1.0, float(matrix[index, 3]) if is_upright(info) else 0.0


def aligned_geometry(axes: str, steps: dict[str, float], origins: dict[str, float] | None = None) -> dict:
    """GridInfo's `spacing` and `origin` from a header's values by letter. Zero and NaN mean "not given"."""

    def along_axes(values: dict[str, float], default: float) -> tuple[float, ...] | None:
        found = [float(values.get(letter) or default) for letter in axes.replace("c", "")]
        return unless_all(np.where(np.isfinite(found), found, default), default)

    return {"spacing": along_axes(steps, 1.0), "origin": along_axes(origins or {}, 0.0)}


def placement(matrix: np.ndarray) -> tuple[float, ...] | None:
    """GridInfo's `placement` from the matrix whose columns are the x, y and z steps and the origin."""
    rows = np.asarray(matrix, dtype=float)[:3] + 0.0
    return tuple(rows.ravel().tolist()) if np.isfinite(rows).all() else None


def picture_axes(info: GridInfo) -> str | None:
    """The letters of the frames, rows and columns of a grid seen as a picture; None for a volume.

    A region one sample thick is a picture of its other two axes.
    """
    info = lettered(info, "tzyx")
    long = [letter for letter, n in zip("zyx", sizes(info, "zyx")) if n > 1]
    if len(long) == 3:
        return None
    return "t" + ("yx" if "z" not in long else "zy" if "y" in long else "zx")


def picture_frames(info: GridInfo, slabs: Slabs) -> np.ndarray:
    """The stored samples of a picture as (T, H, W, C)."""
    return arrange(lettered(info, "tzyx"), assemble(info, slabs), f"{picture_axes(info)}c")
