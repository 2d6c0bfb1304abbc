"""The solver's state for one grid, and a sweep over its patches.

A grid that fits in memory keeps its residual and its chunks. A larger one keeps only its streams, and is swept a
slab of chunks at a time, against a residual that is made anew from the samples and from all that reaches the slab.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from inr.codec.chunks import MAX_CHUNK, Chunking, LazyChunks, map_in_parallel
from inr.codec.patches.bilateral import Bilateral, halos, inner
from inr.codec.patches.levels import Chunk, Layout, PatchLevel, lane_order, synthesise_slabs
from inr.codec.patches.model import PatchModel
from inr.codec.patches.section import decode_chunk, encode_chunk, encode_level, join_levels
from inr.errors import InrError
from inr.methods.patches import SolverOptions
from inr.methods.patches.candidates import BIT_LAMBDA, lambda_table
from inr.methods.patches.slack import ABOVE, BELOW, relax, reweigh
from inr.methods.patches.sweep import visit
from inr.models.frame import Frame
from inr.models.normalising import normalised
from inr.runtime.memory import require_memory
from inr.runtime.threads import in_parallel
from inr.signals.boxes import Box, box_shape, row_slabs, whole_box
from inr.signals.statistics import GridStatistics

RESIDENT_SAMPLES = 1 << 28
"""Larger grids are swept in slabs."""
SLAB_SAMPLES = 1 << 25
_CHUNK_PATCHES = 520
_CHUNK_NUMBERS = 1 << 23
_LEAST_FREE = 0.005
"""The share of samples on a limit from which their slack is worth its time and memory."""
_FIRST_LAMBDA_SCALE = 10
"""At first a coarse level takes only what it is far better at than the fine one."""


class Levels(NamedTuple):
    coarse: int
    """Samples to a knot of the coarse level, or 0 for none."""
    overlap: int
    """Of the fine level."""


class LevelState:
    def __init__(self, layout: Layout, channels: int, in_slabs: bool) -> None:
        self.layout, self.in_slabs = layout, in_slabs
        self._encode = functools.partial(encode_chunk, layout)
        first, *rest = layout.axes
        row = first.per_knot * first.side * math.prod(axis.samples for axis in rest) * channels
        most = min(_CHUNK_PATCHES, _CHUNK_NUMBERS / (layout.numbers * channels))
        self.chunking = Chunking.of(layout.patches, most, SLAB_SAMPLES // row if in_slabs else None)
        if layout.numbers * channels > MAX_CHUNK:
            raise InrError(f"{channels} channels are too many for a grid of {len(rest) + 1} axes; fit them in groups")
        self.steps = np.ones((len(self.chunking), channels), np.float32)
        self.streams: list[bytes | None] = [b""] * len(self.chunking)
        """None where a chunk has changed since it was coded."""
        self._lazy = self._from_streams()
        self.resident = [] if in_slabs else self._lazy.contents(whole_box(layout.patches))

    def touching(self, box: Box) -> list[Chunk]:
        return self._lazy.contents(box) if self.in_slabs else [self.resident[n] for n in self.chunking.touching(box)]

    def slabs(self) -> list[Box]:
        """Boxes of patches, each a row of chunks."""
        rows = range(0, len(self.chunking), len(self.chunking) // self.chunking.counts[0])
        return [(self.chunking.box(chunk)[0], *whole_box(self.layout.patches[1:])) for chunk in rows]

    def rows_of(self, slab: Box) -> slice:
        """The samples along the first axis that a slab reaches."""
        windows = self.layout.axes[0].windows
        return slice(int(windows.starts[slab[0].start]), int(windows.stops[slab[0].stop - 1]))

    def note_changed(self, box: Box, chunks: list[Chunk]) -> None:
        numbers = self.chunking.touching(box)
        self.steps[numbers] = chunks[0].steps
        for n, stream in zip(numbers, map_in_parallel(self._encode, chunks) if self.in_slabs else [None] * len(chunks)):
            self.streams[n] = stream

    def encode(self) -> bytes:
        streams = [stream for stream in self.streams if stream is not None]
        if len(streams) < len(self.streams):
            self.streams[:] = streams = map_in_parallel(self._encode, self.resident)
        return encode_level(self.layout, self.steps[0], self.chunking, streams)

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps, "streams": self.streams, "chunks": [list(chunk) for chunk in self.resident]}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps, self.streams, self.resident = state["steps"], state["streams"], [Chunk(*t) for t in state["chunks"]]
        self._lazy = self._from_streams()

    def _from_streams(self) -> LazyChunks[Chunk]:
        # Through locals: a cycle back to this object would keep its chunks until the next collection.
        layout, box, steps, streams = self.layout, self.chunking.box, self.steps, self.streams
        return LazyChunks(self.chunking, streams, lambda n: decode_chunk(layout, steps[n], streams[n] or b"", box(n)))


class GridSolver:
    """Fits `box` of a grid, by default all of it."""

    def __init__(
        self, statistics: GridStatistics, frame: Frame, choice: Levels, options: SolverOptions, box: Box | None = None
    ) -> None:
        self._relaxation = options.relaxation
        self.bilateral: Bilateral | None = None
        side, coarse = options.patch, choice.coarse
        self._statistics, self._frame, self._box = statistics, frame, box or whole_box(statistics.grid.info.shape)
        self.shape, self.choice, self.sweeps = box_shape(self._box), choice, 0
        self._order = lane_order(self.shape)
        shape, samples = [self.shape[d] for d in self._order], math.prod(self.shape) * frame.channels
        self.in_slabs = samples > RESIDENT_SAMPLES
        held = min(samples, max(SLAB_SAMPLES, samples // shape[0] * side * (coarse or 1))) if self.in_slabs else samples
        require_memory(18 * held, f"fitting {' x '.join(map(str, self.shape))} samples")
        # A block of 16^4 would leave the cache.
        sides = [side // 2 if len(shape) == 4 and d < 2 and side == 16 else side for d in range(len(shape))]
        layouts = [Layout.of(shape, coarse, sides)] if coarse else []
        layouts.append(Layout.of(shape, 1, sides, choice.overlap))
        self.levels = [LevelState(layout, frame.channels, self.in_slabs) for layout in layouts]
        if not self.in_slabs:
            self._residual, self._slack = self._samples(slice(0, shape[0]))

    def sweep(
        self, steps: np.ndarray, scales: ArrayLike = 1, by_parameter: bool = False, shares: ArrayLike = (0.0, 1.0)
    ) -> None:
        """Refit the patches at these steps, (C,), in normalised values. A channel whose step is 0 is left alone.

        `scales` multiply λ, and `shares` is as for `visit`; both are for each channel or for all. If no channel is
        swept whole, the coarse level and the slack stay as they are.
        """
        steps, shares = steps.astype(np.float32), np.resize(shares, (len(steps), 2))
        is_whole = bool(np.any((shares[:, 1] >= 1) & (steps > 0)))
        for level in self.levels if is_whole else self.levels[-1:]:
            is_first_coarse = self.sweeps == 0 and level is not self.levels[-1]
            first_scale = _FIRST_LAMBDA_SCALE if is_first_coarse else 1
            lambdas = lambda_table(by_parameter, np.resize(scales, len(steps)) * first_scale)
            for slab in level.slabs() if self.in_slabs else [whole_box(level.layout.patches)]:
                rows = level.rows_of(slab)
                residual, slack = self._fresh_residual(rows) if self.in_slabs else (self._residual, self._slack)
                chunks = level.touching(slab)
                if self.sweeps == 0 and not is_first_coarse:
                    # Neighbours are not quite orthogonal, so from nothing it would take many sweeps to converge.
                    least = BIT_LAMBDA * float(steps.min()) ** 2
                    level.layout.interpolate(chunks, residual, rows.start, least)
                    if self.in_slabs:  # What is left belongs to the next slab, which is still empty.
                        residual[:] = 0
                    else:
                        _subtract([PatchLevel.of(level.layout, chunks)], residual, rows)
                # A slab forgets the terms that it was trying, so it gets a second visit to grow them again.
                for _ in range(1 + self.in_slabs):
                    visit(level.layout, chunks, residual, rows.start, steps, lambdas, shares)
                    if level is self.levels[-1] and is_whole:
                        relax(residual, slack, self._relaxation)
                level.note_changed(slab, chunks)
                del residual, slack, chunks
        self.sweeps += 1

    @property
    def steps(self) -> np.ndarray:
        """(C,), of the last sweep."""
        return self.levels[-1].steps[0].copy()

    def errors(self) -> np.ndarray:
        """Of a resident grid, (C, ...) in lane order, before rounding. The slack is first set to its best."""
        relax(self._residual, self._slack, min(self._relaxation, 1.0))
        return self._residual

    def squared_error(self) -> float:
        errors = self.errors().ravel()
        return float(np.einsum("i,i", errors, errors, dtype=np.float64))

    def favour_outliers(self, bounds: np.ndarray) -> None:
        """Reweigh a resident grid's residual for these bounds, (C,). After that, `errors` are no longer true."""
        shape, residual = self.levels[-1].layout.shape, self._residual

        def change(rows: slice, padded: np.ndarray) -> None:
            changes = np.zeros_like(residual[:, rows])
            if self.bilateral is not None:
                np.subtract(self.bilateral.apply(self._frame, self.steps, padded), inner(shape, padded), out=changes)
            for c in np.flatnonzero(np.isfinite(bounds)):
                reweigh(residual[c, rows].reshape(-1), changes[c].reshape(-1), float(bounds[c]))

        synthesise_slabs(self.model().levels, whole_box(shape), len(residual), change, halos(shape))

    def some_errors(self) -> tuple[slice, np.ndarray]:
        """Rows along the first axis in lane order, and their `errors`: all of them, or those of the middle slab."""
        if not self.in_slabs:
            return slice(0, self.shape[self._order[0]]), self.errors()
        slabs = self.levels[-1].slabs()
        rows = self.levels[-1].rows_of(slabs[len(slabs) // 2])
        return rows, self._fresh_residual(rows)[0]

    def model(self) -> PatchModel:
        """A view of the present state."""
        levels = [PatchLevel(level.layout, level.touching, level.steps[0]) for level in self.levels]
        return PatchModel(levels, self.shape, self._frame.channels, self.bilateral)

    def encode(self) -> bytes:
        return join_levels([level.encode() for level in self.levels], self.bilateral)

    def state(self) -> dict[str, Any]:
        own = {"sweeps": self.sweeps, "bilateral": self.bilateral and vars(self.bilateral)}
        residual = None if self.in_slabs else [self._residual, self._slack]
        return own | {"levels": [level.state() for level in self.levels], "residual": residual}

    def restore(self, state: dict[str, Any]) -> None:
        self.sweeps = state["sweeps"]
        self.bilateral = state["bilateral"] and Bilateral(**state["bilateral"])
        if not self.in_slabs:
            self._residual, self._slack = state["residual"]
        for level, own in zip(self.levels, state["levels"]):
            level.restore(own)

    def _samples(self, rows: slice) -> tuple[np.ndarray, np.ndarray | None]:
        """Normalised, (C, ...) in lane order, and the flags of their slack if they have any."""
        box, start = list(self._box), self._box[self._order[0]].start
        box[self._order[0]] = slice(start + rows.start, start + rows.stop)
        values, missing = normalised(self._statistics, self._frame, tuple(box))
        free = self._flags(tuple(box), missing)
        axes = 0, *(1 + d for d in self._order)
        values = np.ascontiguousarray(values.transpose(axes))
        return values, None if free is None else np.ascontiguousarray(free.transpose(axes))

    def _flags(self, box: Box, missing: np.ndarray | None) -> np.ndarray | None:
        samples, limits = self._statistics.grid.samples[box], self._frame.limits
        assert limits is not None
        free = np.zeros((samples.shape[-1], *samples.shape[:-1]), np.uint16)
        slabs = list(row_slabs(samples.shape, 1 << 18))

        def mark(n: int, _: int) -> None:
            for c, (low, high) in enumerate(limits.T.astype(samples.dtype)):
                plane = samples[slabs[n], ..., c]
                free[c, slabs[n]] = (plane == low) * np.uint8(BELOW) | (plane == high) * np.uint8(ABOVE)

        if self._frame.mixing is None:  # A limit of one channel is none of a mixture.
            in_parallel(mark, len(slabs))
        if missing is not None:
            free[missing] = BELOW | ABOVE
        is_useful = missing is not None or np.count_nonzero(free) > _LEAST_FREE * free.size
        return free if is_useful else None

    def _fresh_residual(self, rows: slice) -> tuple[np.ndarray, np.ndarray | None]:
        residual, slack = self._samples(rows)
        _subtract(self.model().levels, residual, rows)
        if self.sweeps:
            relax(residual, slack, 1.0)
        return residual, slack


def _subtract(levels: list[PatchLevel], residual: np.ndarray, rows: slice) -> None:
    def subtract(own: slice, slab: np.ndarray) -> None:
        residual[:, own] -= slab

    synthesise_slabs(levels, (rows, *whole_box(residual.shape[2:])), len(residual), subtract)
