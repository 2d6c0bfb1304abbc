"""Arrays that may be larger than memory: a large one lies in a mapped temporary file, which has no name."""

from __future__ import annotations

import itertools
import math
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.runtime.memory import format_bytes, require_memory
from inr.signals.grid import GridInfo, check_size
from inr.signals.layout import Slabs, assemble

IN_MEMORY = 1 << 27
"""Bytes. A larger array goes to a file."""
BLOCK_BYTES = 1 << 26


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


def gathered(info: GridInfo, slabs: Slabs, folder: Path) -> np.ndarray:
    """All the slabs as one (*shape, channels) array, which if large is a file in `folder`."""
    return assemble(info, slabs, scratch((*info.shape, info.channels), np.dtype(info.dtype), folder))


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
