"""Patch levels on a grid in their stored layout, which is decoded to samples without leaving it."""

from __future__ import annotations

import functools
import math
import mmap
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from inr.field.model import Box, box_shape, whole_box
from inr.kernels.blocks import HEAD, analyse, synthesise
from inr.kernels.cpu import aligned_zeros
from inr.runtime.lanes import LANES
from inr.runtime.threads import in_parallel
from inr.splines.patch_axis import PatchAxis

_MOST_TERMS = {1: 1, 2: 8, 3: 64, 4: 96}
"""By the number of axes. A dense block is cheaper than more."""


class Chunk(NamedTuple):
    """A box of patches in C order, as `kernels.blocks` describes."""

    heads: np.ndarray
    terms: np.ndarray
    blocks: np.ndarray
    places: np.ndarray
    steps: np.ndarray


class Tables(NamedTuple):
    """How a level's patches reach a tensor grid, as `kernels.blocks` describes."""

    windows: np.ndarray
    analysis: np.ndarray
    synthesis: np.ndarray


@dataclass(frozen=True)
class Layout:
    """Where a level's patches lie."""

    axes: tuple[PatchAxis, ...]

    @staticmethod
    def of(shape: Sequence[int], per_knot: int, sides: Sequence[int]) -> Layout:
        return _layout(tuple(shape), per_knot, tuple(sides))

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
            aligned_zeros(len(places), channels, self.block_size),
            np.ascontiguousarray(places),
            steps.astype(np.float32),
        )

    def widths(self, places: np.ndarray) -> np.ndarray:
        """(slots, D): how many frequencies each patch has along each axis."""
        return np.stack([axis.cuts[at + 1] - axis.cuts[at] for axis, at in zip(self.axes, places.T)], axis=1)

    def reaching(self, positions: Sequence[np.ndarray]) -> Box:
        return tuple(axis.reaching(x) for axis, x in zip(self.axes, positions))

    def tables(self, positions: Sequence[np.ndarray]) -> Tables:
        return _tables(self, tuple(x.astype(np.float64).tobytes() for x in positions))

    def interpolate(self, chunks: list[Chunk], values: np.ndarray, skipped: int, margin: int, least: float = 0) -> None:
        """Set the patches of a fine level to the spline through `values`, (C, ...), in dense blocks of real numbers.

        `values` starts `skipped` samples along the first axis. A block with less energy than `least` squared steps is
        left empty, and `margin` is that of `PatchAxis.interpolating`.
        """
        tables = self.joined([axis.interpolating(margin) for axis in self.axes])
        source = tables.windows, tables.analysis, values.reshape(len(values), -1), np.array(values.shape[1:]), skipped
        scratch = functools.partial(self.scratch, tables, values.shape[1])
        in_parallel(lambda n, _: analyse(*chunks[n], self.sides, float(least), *source, *scratch()), len(chunks))

    def joined(self, by_axis: list[tuple[np.ndarray, np.ndarray]]) -> Tables:
        windows = np.zeros((len(self.axes), max(self.patches), 3), np.int64)
        parts: list[np.ndarray] = []
        for d, (spans, values) in enumerate(by_axis):
            windows[d, : len(spans), :2] = spans
            windows[d, : len(spans), 2] = sum(map(len, parts)) + spans[:, 1].cumsum() - spans[:, 1]
            parts.append(values)
        count = sum(map(len, parts))
        # An odd number of vectors in a row keeps the rows from sharing cache sets.
        analysis, synthesis = aligned_zeros(count, LANES), aligned_zeros(LANES, (count // LANES + 2 | 1) * LANES)
        np.concatenate(parts, out=analysis)
        synthesis[:, :count] = analysis.T
        return Tables(windows, analysis, synthesis)

    def scratch(self, tables: Tables, first: int, buffers: int = 2) -> tuple[np.ndarray, np.ndarray]:
        """Room for a kernel's blocks and for its rows' starts, where at most `first` samples of axis 0 are in play."""
        counts = tables.windows[:, :, 1].max(axis=1)
        counts[0] = min(counts[0], first)
        rows = int(np.maximum(counts, self.sides)[:-1].prod())
        return aligned_zeros(buffers, (rows + 2) * LANES), np.empty(rows, np.int64)


def _sparse_zeros(*shape: int) -> np.ndarray:
    """float32 zeros of which only the pages in use take memory. NumPy would ask for huge pages, and take them all."""
    return np.frombuffer(mmap.mmap(-1, 4 * math.prod(shape), access=mmap.ACCESS_COPY), np.float32).reshape(shape)


@functools.lru_cache(maxsize=16)
def _layout(shape: tuple[int, ...], per_knot: int, sides: tuple[int, ...]) -> Layout:
    return Layout(tuple(PatchAxis(n, per_knot, side) for n, side in zip(shape, sides)))


@functools.lru_cache(maxsize=8)
def _tables(layout: Layout, positions: tuple[bytes, ...]) -> Tables:
    return layout.joined([axis.windows(np.frombuffer(x)) for axis, x in zip(layout.axes, positions)])


@dataclass(frozen=True, eq=False)
class PatchLevel:
    layout: Layout
    chunks: Callable[[Box], list[Chunk]]
    """Those that touch a box of patches, always in the same order."""

    @staticmethod
    def of(layout: Layout, chunks: list[Chunk]) -> PatchLevel:
        """A level of just these chunks, which lie side by side."""
        return PatchLevel(layout, lambda box: chunks)

    def each_chunk(self) -> Iterator[Chunk]:
        """All of them, without ever holding more than those beside one row of patches."""
        row, rest = 0, whole_box(self.layout.patches[1:])
        while row < self.layout.patches[0]:
            chunks = self.chunks((slice(row, row + 1), *rest))
            yield from chunks
            row = int(chunks[0].places[-1, 0]) + 1

    def adder(self, positions: Sequence[np.ndarray]) -> Callable[[np.ndarray, int], None]:
        """A function that adds the level, on the tensor grid of `positions`, to a C-contiguous slab, (C, ...), which
        starts so many rows into that grid. A sample's bits do not depend on the slab or the grid."""
        layout = self.layout
        local = threading.local()
        tables, chunks = layout.tables(positions), self.chunks(layout.reaching(positions))

        def add(slab: np.ndarray, skipped: int) -> None:
            rows = layout.axes[0].reaching(positions[0][skipped : skipped + slab.shape[1]])
            target = slab.reshape(len(slab), -1), np.array(slab.shape[1:]), skipped
            if getattr(local, "rows", 0) < slab.shape[1]:
                local.rows, local.scratch = slab.shape[1], layout.scratch(tables, slab.shape[1])
            for chunk in chunks:
                if chunk.places[0, 0] < rows.stop and chunk.places[-1, 0] >= rows.start:
                    synthesise(*chunk, layout.sides, tables.windows, tables.synthesis, *target, *local.scratch)

        return add


def lane_order(shape: Sequence[int]) -> tuple[int, ...]:
    """The order in which patch levels take a grid's axes. The last fills the lanes, so a short one is moved first."""
    order = sorted(range(len(shape)), key=lambda d: shape[d] >= LANES)
    return tuple(order if max(shape) >= LANES else sorted(order, key=lambda d: shape[d]))


def slab_rows(shape: Sequence[int]) -> int:
    """Enough that few patches are expanded twice, and few enough to stay in the cache and to share among threads."""
    row = math.prod(shape[1:])
    return max(8 if row > 1 << 18 else 32, (3 << 15) // row)
