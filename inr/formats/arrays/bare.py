"""Bare arrays, whose axes nothing names: from Python, .npy, .npz and .raw. A large one is mapped from a file."""

from __future__ import annotations

import gzip
import itertools
import math
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.choices import choose_key
from inr.formats.options import ReadOptions
from inr.runtime.memory import format_bytes, require_memory
from inr.signals import layout
from inr.signals.grid import BARE_AXES, COLOURS, FEW_AXES, MAX_AXES, Grid, GridInfo, are_axes, check_size, stored_values

PICTURE_DTYPES = ("bool", "uint8", "uint16", "float16", "float32", "float64")
_UNLIKE = 100
"""A colour's range is at least that of all three over this."""
_MOST_CODES = 8
_MOST_TRIED = 1 << 16
_READ_BYTES = 1 << 22
_RAW_SHAPE = re.compile(r"\d+(?:x\d+)+")
_RAW_DTYPE = re.compile(r"(?<![a-z])(uint|int|float|u|i|f)(8|16|32|64)(?:[_.-]?(be|le))?(?![a-z0-9])")
IN_MEMORY = 1 << 27
"""Bytes. A larger array goes to a temporary file, which has no name."""
BLOCK_BYTES = 1 << 26


def from_array(array: np.ndarray, axes: str | None = None) -> Grid:
    """A grid with the given axes, or with those that the array's shape and type leave no doubt about."""
    check_size(array.shape, array.dtype, loaded=False)
    axes = checked_axes(axes, array.shape) if axes else _guess_axes(array)
    grid = Grid.of(array, axes)
    colour = usual_colour(grid.info)
    return grid.with_info(colour=None if colour and _are_unlike(grid.samples) else colour)


def _are_unlike(samples: np.ndarray) -> bool:
    """Whether the first three channels are floats on scales too far apart for colours, as in (u, v, pressure)."""
    if samples.dtype.kind != "f" or samples.shape[-1] < 3:
        return False
    some = samples[tuple(slice(None, None, 1 + size // 64) for size in samples.shape[:-1])][..., :3].reshape(-1, 3)
    if not len(some := some[np.isfinite(some).all(axis=1)].astype(np.float64)):
        return False
    low, high = np.quantile(some / 2, [0.01, 0.99], axis=0, method="nearest")
    is_unit = low.min() >= 0 and high.max() <= 0.5
    return not is_unit and bool(np.any((low < high) & (high - low < (high.max() - low.min()) / _UNLIKE)))


def from_masked(array: np.ma.MaskedArray, axes: str | None) -> Grid:
    """Masked entries become NaN. Integers too large for float64 keep their type, and get a no-data value instead."""
    values = array.compressed()
    if array.dtype.kind not in "iu" or max(-int(values.min(initial=0)), int(values.max(initial=0))) <= 2**53:
        return from_array(np.ma.filled(array.astype(np.result_type(array.dtype, np.float32)), np.nan), axes)
    grid = from_array(array.filled(0), axes)
    return with_missing(grid, Grid.of(np.ma.getmaskarray(array), grid.info.axes).samples)


def with_missing(grid: Grid, holes: np.ndarray) -> Grid:
    """With no data where `holes` is true. A few codes that occur only there stay as they are, and are declared."""
    info, holes = grid.info, np.broadcast_to(holes, grid.samples.shape)
    samples, others, codes = grid.samples, grid.samples[~holes], np.unique(grid.samples[holes])
    if len(codes) > _MOST_CODES or np.isin(others, codes).any():
        if samples.dtype.kind == "f" or info.nodata:
            codes = np.array(info.nodata or [np.nan], info.dtype)[:1]
        else:
            top, bottom = np.iinfo(samples.dtype).max, np.iinfo(samples.dtype).min
            candidates = top - np.arange(min(len(others), top - bottom, _MOST_TRIED) + 1).astype(samples.dtype)
            if not len(codes := candidates[np.isin(candidates, others, invert=True)][:1]):
                raise InrError("it marks some samples as missing, and has no value left for them: give it a wider type")
        samples = np.where(holes, codes[0], samples)
    return Grid(samples, replace(info, nodata=stored_values([*(info.nodata or ()), *codes], info.dtype)))


def usual_colour(info: GridInfo) -> str | None:
    """Grey for a plane of one channel; RGB or RGBA for a plane or frames whose last axis has 3 or 4 channels."""
    if info.dtype not in PICTURE_DTYPES:
        return None
    if info.channels == 1:
        return "grey" if info.coordinates == "yx" else None
    return COLOURS[info.channels] if info.channels in (3, 4) and info.axes in ("yxc", "tyxc") else None


def checked_axes(axes: str, shape: tuple[int, ...]) -> str:
    letters = axes.lower()
    if not are_axes(letters) or len(letters) != len(shape):
        advice = f"give {len(shape)} different letters from x, y, z, t (time) and c (channels), or from {BARE_AXES}"
        raise InrError(f"the axes {axes!r} do not suit its shape {shape}: {advice}")
    return letters


def _guess_axes(array: np.ndarray) -> str:
    dims = array.ndim
    if dims == 0:
        raise InrError("it is a single number, not a grid")
    if dims <= 2:
        return "yx"[-dims:]
    last = array.shape[-1]
    if dims == 3 and (last == 1 or (last in (3, 4) and array.dtype.name in PICTURE_DTYPES)):
        return "yxc"
    if dims > MAX_AXES + 1:
        raise InrError(f"it has {dims} axes, and up to {MAX_AXES} besides the channels are supported")
    # A short last axis may hold channels, unless the grid is a table of many parameters.
    if dims <= MAX_AXES and (last > 4 or dims > FEW_AXES + 1):
        return BARE_AXES[:dims]
    choices = {
        3: "yxc for an image with channels, or xyz for a volume",
        4: "zyxc for a volume with channels, tyxc for frames, or xyzt for volumes in time",
        5: "tzyxc or ijklc if the last axis holds channels, or else ijklm",
    }.get(dims, f"{BARE_AXES}c, since only {MAX_AXES} can be coordinates")
    advice = f"name the axes with --input.axes (axes= in Python): {choices}"
    raise InrError(f"the shape {array.shape} of {array.dtype.name} is ambiguous: {advice}")


def stored_samples(path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """A C-order array after a file's header: mapped, unless the file is compressed with gzip."""
    size, short = math.prod(shape) * dtype.itemsize, "it is cut short: it holds fewer samples than its header says"
    if path.suffix.lower() != ".gz":
        if path.stat().st_size < offset + size:
            raise InrError(short)
        return np.memmap(path, dtype, "r", offset, shape)
    buffer = np.empty(size, np.uint8)  # It is touched only as the data arrives, so a false header costs nothing.
    with gzip.open(path) as file:
        file.seek(offset)
        if sum(file.readinto(buffer[n : n + _READ_BYTES].data) for n in range(0, size, _READ_BYTES)) < size:
            raise InrError(short)
    return buffer.view(dtype).reshape(shape)


def _npy_header(file: Any) -> tuple[tuple[int, ...], np.dtype]:
    first = np.lib.format.read_magic(file) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(file)
    return shape, dtype


def read_npy(path: Path, options: ReadOptions) -> Grid:
    with open(path, "rb") as file:
        check_size(*_npy_header(file), loaded=False)
    return from_array(np.load(path, mmap_mode="r"), options.axes)


def write_npy(info: GridInfo, slabs: layout.Slabs, path: Path) -> None:
    header = {"descr": info.physical_dtype.str, "fortran_order": False, "shape": layout.sizes(info, info.axes)}
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        layout.stream(info, slabs, info.axes, file)


def read_npz(path: Path, options: ReadOptions) -> Grid:
    with zipfile.ZipFile(path) as archive:
        headers = {name[:-4]: _npy_header(archive.open(name)) for name in archive.namelist() if name.endswith(".npy")}
        shapes = {name: shape for name, (shape, dtype) in headers.items() if dtype.kind in "biufc"}
        key = choose_key(shapes, options.key)
        check_size(*headers[key])
        return from_array(np.lib.format.read_array(archive.open(key + ".npy")), options.axes)


def read_raw(path: Path, options: ReadOptions) -> Grid:
    shape, dtype = _raw_layout(path, options)
    check_size(shape, dtype, loaded=False)
    needed, found = math.prod(shape) * dtype.itemsize, path.stat().st_size - options.offset
    if needed != found or options.offset < 0:
        cause = f"{'x'.join(map(str, shape[::-1]))} samples of {dtype.name} take {needed} bytes and it holds {found}"
        raise InrError(f"{cause}: it is cut short, or needs another --input.shape, --input.dtype or --input.offset")
    array = np.memmap(path, dtype, "r", options.offset, shape)
    return from_array(array, options.axes or ("tzyx"[-len(shape) :] if len(shape) <= 4 else None))


def _raw_layout(path: Path, options: ReadOptions) -> tuple[tuple[int, ...], np.dtype]:
    """The C-order shape and the type, from the options or else from a name such as head_256x256x113_uint16.raw."""
    name = path.stem.lower()
    size = options.shape or next(reversed(_RAW_SHAPE.findall(name)), None)
    dtype = options.dtype
    if dtype is None and (found := _RAW_DTYPE.findall(name)):
        kind, bits, order = found[-1]
        dtype = f"{'>' if order == 'be' else '<'}{kind[0]}{int(bits) // 8}"
    if size is None or dtype is None:
        needs = [] if size else ["--input.shape (x first, such as 256x256x128)"]
        needs += [] if dtype else ["--input.dtype (such as uint16)"]
        header = path.with_suffix(".nhdr")
        other = f", or fit its header {header.name}" if header.exists() else ""
        raise InrError(f"a .raw file does not describe itself: give {' and '.join(needs)}{other}")
    if not re.fullmatch(r"[\[(]?\s*\d+(\s*[xX×, ]\s*\d+)*\s*[\])]?", str(size)):
        raise InrError(f"--input.shape {size} is not a size: write it x first, such as 256x256x128")
    try:
        return tuple(int(n) for n in reversed(re.findall(r"\d+", str(size)))), np.dtype(dtype)
    except TypeError as error:
        raise InrError(f"--input.dtype {dtype} is not a type: give one such as uint8, int16 or float32") from error


def write_raw(info: GridInfo, slabs: layout.Slabs, path: Path) -> None:
    info = layout.lettered(info, "tzyx")
    with open(path, "wb") as file:
        layout.stream(info, slabs, layout.file_axes(info, "tzyxc"), file, info.physical_dtype.newbyteorder("<"))


def spooled(array: Any, chunks: Sequence[Any] | None = None) -> np.ndarray:
    """A copy of a lazy array, made a block of whole chunks at a time, so that each is read or computed once.

    `chunks` has, for each axis, a chunk's length or the lengths of all; by default the array's own.
    """
    dtype = np.dtype(array.dtype).newbyteorder("=")
    check_size(array.shape, dtype, loaded=False)
    out = scratch(array.shape, dtype)
    for box in _blocks(array.shape, chunks or getattr(array, "chunks", None) or [1] * out.ndim, dtype.itemsize):
        require_memory(2 * out[box].nbytes, "reading one of its chunks")
        block = array[box]
        if hasattr(block, "compute") and not hasattr(block, "dims"):
            block = block.compute()  # NumPy's own conversion would drop a mask.
        if np.ma.is_masked(block):
            if dtype.kind != "f":
                raise InrError("its integers are masked: convert it to floats, or fill it and give nodata=")
            block = block.filled(np.nan)
        out[box] = np.asarray(block)
    return out


def gathered(info: GridInfo, slabs: layout.Slabs, folder: Path) -> np.ndarray:
    """All the slabs as one (*shape, channels) array, which if large is a file in `folder`."""
    return layout.assemble(info, slabs, scratch((*info.shape, info.channels), np.dtype(info.dtype), folder))


def scratch(shape: Sequence[int], dtype: np.dtype, folder: Path | None = None) -> np.ndarray:
    """An array to fill. Its file, if it needs one, is in `folder` or else in the system's temporary folder."""
    size = math.prod(shape) * dtype.itemsize
    if size <= IN_MEMORY:
        return np.empty(shape, dtype)
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            if hasattr(os, "posix_fallocate"):  # Writing through a map to a full disk would kill the process.
                os.posix_fallocate(file.fileno(), 0, size)
            return np.memmap(file, dtype, "w+", shape=tuple(shape))
    except OSError as error:
        cause = f"it needs a temporary file of {format_bytes(size)} in {folder or tempfile.gettempdir()}"
        advice = "make room" if folder else "set TMPDIR to a larger disk"
        raise InrError(f"{cause} ({error.strerror}): {advice}") from error


def _blocks(shape: Sequence[int], chunks: Sequence[Any], itemsize: int) -> Iterator[tuple[slice, ...]]:
    """Boxes of whole chunks, of about `BLOCK_BYTES` unless one chunk is larger, and longest along the last axes."""
    edges = [
        [*range(0, n, lengths), n] if np.ndim(lengths) == 0 else sorted({0, *itertools.accumulate(lengths)})
        for n, lengths in zip(shape, chunks)
    ]
    sides = [int(np.diff(each).max()) for each in edges]
    for axis in reversed(range(len(shape))):
        count = max(1, BLOCK_BYTES // (math.prod(sides) * itemsize))
        edges[axis] = [*edges[axis][:-1:count], shape[axis]]
        sides[axis] = min(shape[axis], sides[axis] * count)
    return itertools.product(*([slice(*ends) for ends in itertools.pairwise(each)] for each in edges))
