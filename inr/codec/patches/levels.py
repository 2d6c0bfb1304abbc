"""Patch levels on a grid in their stored layout, and their sum at the grid's samples."""

from __future__ import annotations

import functools
import math
import mmap
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from inr.codec.patches.axis import PatchAxis, Windows
from inr.codec.patches.transforms import HEAD, analyse, synthesise
from inr.kernels.cpu import aligned_zeros
from inr.runtime.lanes import LANES
from inr.runtime.threads import in_parallel
from inr.signals.boxes import Box, box_shape, whole_box, widened

_MOST_TERMS = {1: 1, 2: 8, 3: 64, 4: 96}
"""By the number of axes. A dense block is cheaper than more."""


class Chunk(NamedTuple):
    """A box of patches in C order, as `transforms` describes."""

    heads: np.ndarray
    terms: np.ndarray
    blocks: np.ndarray
    places: np.ndarray
    steps: np.ndarray


class Tables(NamedTuple):
    """How a level's patches reach the samples, as `transforms` describes."""

    windows: np.ndarray
    analysis: np.ndarray
    synthesis: np.ndarray
    widest: np.ndarray
    """(D,): the most samples that a patch reaches along each axis."""


@dataclass(frozen=True)
class Layout:
    """Where a level's patches lie."""

    axes: tuple[PatchAxis, ...]

    @staticmethod
    def of(shape: Sequence[int], per_knot: int, sides: Sequence[int], overlap: int | None = None) -> Layout:
        return _layout(tuple(shape), per_knot, tuple(sides), overlap)

    @property
    def is_lapped(self) -> bool:
        return self.axes[0].overlap is not None

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.samples for axis in self.axes)

    @functools.cached_property
    def patches(self) -> tuple[int, ...]:
        return tuple(axis.patches for axis in self.axes)

    @functools.cached_property
    def sides(self) -> np.ndarray:
        return np.array([axis.widest for axis in self.axes])

    @functools.cached_property
    def block_size(self) -> int:
        return int(self.sides[:-1].prod()) * LANES

    @functools.cached_property
    def most_terms(self) -> int:
        return min(_MOST_TERMS[len(self.axes)], max(1, int(self.sides.prod() // self.sides.sum())))

    @property
    def numbers(self) -> int:
        """That a patch takes in memory, in each channel."""
        return HEAD + self.block_size + self.most_terms * (len(self.axes) + 1) * LANES

    def empty_chunk(self, box: Box, steps: np.ndarray) -> Chunk:
        channels = len(steps)
        places = np.indices(box_shape(box)).reshape(len(box), -1).T + [interval.start for interval in box]
        return Chunk(
            np.zeros((len(places), channels, HEAD), np.int32),
            _sparse_zeros(len(places), channels, self.most_terms, len(box) + 1, LANES),
            _sparse_zeros(len(places), channels, self.block_size),
            np.ascontiguousarray(places),
            steps.astype(np.float32),
        )

    def widths(self, places: np.ndarray) -> np.ndarray:
        """(slots, D): how many frequencies each patch has along each axis."""
        return np.stack([axis.cuts[at + 1] - axis.cuts[at] for axis, at in zip(self.axes, places.T)], axis=1)

    def reaching(self, box: Box) -> Box:
        """The patches that reach a box of samples."""
        return tuple(axis.reaching(interval) for axis, interval in zip(self.axes, box))

    @functools.cached_property
    def tables(self) -> Tables:
        return self.joined([axis.windows for axis in self.axes])

    def interpolate(self, chunks: list[Chunk], values: np.ndarray, skipped: int, least: float) -> None:
        """Set the patches of a lapped level to the transform of `values`, (C, ...), in dense blocks of real numbers.

        `values` starts `skipped` samples along the first axis. A block with less energy than `least` squared steps is
        left empty.
        """
        tables = self.joined([axis.duals for axis in self.axes])
        arguments = self.sides, float(least), tables, located(values, [skipped])
        in_parallel(lambda n, _: analyse(chunks[n], *arguments, *self.scratch(tables)), len(chunks))

    def joined(self, by_axis: list[Windows]) -> Tables:
        windows = np.zeros((len(self.axes), max(self.patches), 3), np.int64)
        parts, count = [each.values for each in by_axis], 0
        for d, (starts, stops, rows, values) in enumerate(by_axis):
            windows[d, : len(starts)] = np.column_stack([starts, stops - starts, count + rows])
            count += len(values)
        # An odd number of vectors in a row keeps the rows from sharing cache sets.
        analysis, synthesis = aligned_zeros(count, LANES), aligned_zeros(LANES, (count // LANES + 2 | 1) * LANES)
        np.concatenate(parts, out=analysis)
        synthesis[:, :count] = analysis.T
        return Tables(windows, analysis, synthesis, windows[:, :, 1].max(axis=1))

    def scratch(self, tables: Tables, buffers: int = 2) -> tuple[np.ndarray, np.ndarray]:
        """Room for a kernel's blocks, and for where its rows start."""
        rows = int(np.maximum(tables.widest, self.sides)[:-1].prod())
        return aligned_zeros(buffers, (rows + 2) * LANES), np.empty(rows, np.int64)


def _sparse_zeros(*shape: int) -> np.ndarray:
    """float32 zeros of which only the pages in use take memory. NumPy would ask for huge pages, and take them all."""
    return np.frombuffer(mmap.mmap(-1, 4 * math.prod(shape), access=mmap.ACCESS_COPY), np.float32).reshape(shape)


@functools.lru_cache(maxsize=16)
def _layout(shape: tuple[int, ...], per_knot: int, sides: tuple[int, ...], overlap: int | None) -> Layout:
    return Layout(tuple(PatchAxis(n, per_knot, side, overlap) for n, side in zip(shape, sides)))


@dataclass(frozen=True, eq=False)
class PatchLevel:
    layout: Layout
    chunks: Callable[[Box], list[Chunk]]
    """Those that touch a box of patches, always in the same order."""
    steps: np.ndarray
    """float32 (C,)"""

    @staticmethod
    def of(layout: Layout, chunks: list[Chunk]) -> PatchLevel:
        """A level of just these chunks, which lie side by side."""
        return PatchLevel(layout, lambda box: chunks, chunks[0].steps)

    def each_chunk(self) -> Iterator[Chunk]:
        """All of them, without ever holding more than those beside one row of patches."""
        row, rest = 0, whole_box(self.layout.patches[1:])
        while row < self.layout.patches[0]:
            chunks = self.chunks((slice(row, row + 1), *rest))
            yield from chunks
            row = int(chunks[0].places[-1, 0]) + 1


def located(values: np.ndarray, origin: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A kernel's arguments for C-contiguous `values`, (C, ...), that start at `origin`: 0 along axes that it omits."""
    shape = values.shape[1:]
    return values.reshape(len(values), -1), np.array(shape), np.array([*origin, *[0] * (len(shape) - len(origin))])


def synthesise_slabs(
    levels: Sequence[PatchLevel],
    box: Box,
    channels: int,
    sink: Callable[[slice, np.ndarray], None],
    halos: Sequence[int] = (),
) -> None:
    """Pass the sum of the levels in a box of samples to `sink`, in slabs, (C, ...), each with its rows of the box.

    A sample's bits depend neither on the slab nor on the box. With `halos`, a slab has so many more samples at both
    ends of each axis. It may be read a vector past its end.
    """
    grid, halos = levels[0].layout.shape, halos or (0,) * len(box)
    shape, local = box_shape(box), threading.local()
    chunks = [level.chunks(level.layout.reaching(widened(box, max(halos), grid))) for level in levels]
    rows_of = [np.array([chunk.places[[0, -1], 0] for chunk in own]).T for own in chunks]

    def work(start: int, stop: int) -> None:
        if not hasattr(local, "scratch"):
            local.scratch = [level.layout.scratch(level.layout.tables) for level in levels]
        part = slice(box[0].start + start, box[0].start + stop), *box[1:]
        part = tuple(slice(interval.start - halo, interval.stop + halo) for interval, halo in zip(part, halos))
        # Not `zeros`, whose fresh pages would each fault twice, since the kernel reads before it writes.
        slab = np.full(channels * math.prod(box_shape(part)) + LANES, 0, np.float32)[:-LANES]
        slab = slab.reshape(channels, *box_shape(part))
        target = located(slab, [interval.start for interval in part])
        for level, own, (first, last), scratch in zip(levels, chunks, rows_of, local.scratch):
            rows = level.layout.axes[0].reaching(part[0])
            for n in np.flatnonzero((first < rows.stop) & (last >= rows.start)):
                synthesise(own[n], level.layout.sides, level.layout.tables, target, *scratch)
        _reflect(slab, part, grid)
        sink(slice(start, stop), slab)

    in_parallel(work, shape[0], _slab_rows(shape))


def _reflect(slab: np.ndarray, box: Box, grid: Sequence[int]) -> None:
    """Where `box`, which `slab` covers, leaves the grid: u[-k] = 2 u[0] - u[k], so that a slope goes on."""
    for d, (interval, n) in enumerate(zip(box, grid), 1):
        for view, edge in ((slab.swapaxes(0, d), -interval.start), (slab.swapaxes(0, d)[::-1], interval.stop - n)):
            for k in range(1, edge + 1):
                view[edge - k] = 2 * view[edge] - view[edge + k]


def lane_order(shape: Sequence[int]) -> tuple[int, ...]:
    """The order in which patch levels take a grid's axes. The last fills the lanes, so a short one is moved first."""
    order = sorted(range(len(shape)), key=lambda d: shape[d] >= LANES)
    return tuple(order if max(shape) >= LANES else sorted(order, key=lambda d: shape[d]))


def _slab_rows(shape: Sequence[int]) -> int:
    """Enough that few patches are expanded twice, and few enough to stay in the cache and to share among threads."""
    row = math.prod(shape[1:])
    return max(8 if row > 1 << 20 else 16 if row > 1 << 16 else 32, (3 << 15) // row)
