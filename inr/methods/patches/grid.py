"""The solver's state for one grid, and a sweep over its patches.

A grid that fits in memory keeps its residual and its tiles. A larger one keeps only its coded chunks, and is swept a
band of tiles at a time, against a residual that is made anew from the samples and from all that reaches the band.
"""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING, Any

import numpy as np

from inr.datamodules.statistics import GridStatistics
from inr.errors import InrError
from inr.export.patches import decode_tile, encode_level, encode_tile, join_levels
from inr.export.tiles import MAX_TILE, LazyTiles, Tiling, map_in_parallel
from inr.field.frame import Frame
from inr.field.model import Box, box_shape, whole_box
from inr.field.patch_model import PatchModel
from inr.field.patches import Layout, PatchLevel, Tile, lane_order, slab_rows
from inr.methods.patches.rates import BIT_PRICE, prices
from inr.methods.patches.residual import Residual
from inr.runtime.memory import require_memory
from inr.runtime.threads import in_parallel

if TYPE_CHECKING:
    import torch

RESIDENT_SAMPLES = 1 << 28
"""Larger grids are swept in bands."""
BAND_SAMPLES = 1 << 25
_TILE_PATCHES = 520
_TILE_NUMBERS = 1 << 23
_SEED_MARGIN = 3
_FIRST_MARKUP = 10
"""At first a coarse level takes only what it is far better at than the fine one."""


class LevelState:
    def __init__(self, layout: Layout, channels: int, banded: bool) -> None:
        self.layout, self.banded = layout, banded
        first, *rest = layout.axes
        row = first.per_knot * first.side * math.prod(axis.samples for axis in rest) * channels
        most = min(_TILE_PATCHES, _TILE_NUMBERS / (layout.numbers * channels))
        self.tiling = Tiling.of(layout.patches, most, BAND_SAMPLES // row if banded else None)
        if layout.numbers * channels > MAX_TILE:
            raise InrError(
                f"{channels} channels are too many for a grid of {len(layout.axes)} axes; fit them in groups"
            )
        self.tables = layout.tables([np.arange(axis.samples) for axis in layout.axes])
        self.steps = np.ones((len(self.tiling), channels), np.float32)
        self.chunks: list[bytes | None] = [b""] * len(self.tiling)
        """None where a tile has changed since it was coded."""
        self._lazy = self._from_chunks()
        self.resident = [] if banded else self._lazy.contents(whole_box(layout.patches))

    def touching(self, box: Box) -> list[Tile]:
        return self._lazy.contents(box) if self.banded else [self.resident[n] for n in self.tiling.touching(box)]

    def bands(self) -> list[Box]:
        """Boxes of patches, each a row of tiles."""
        rows = range(0, len(self.tiling), len(self.tiling) // self.tiling.counts[0])
        return [(self.tiling.box(tile)[0], *whole_box(self.layout.patches[1:])) for tile in rows]

    def rows_of(self, band: Box) -> slice:
        """The samples along the first axis that a band reaches."""
        windows = self.tables.windows[0]
        return slice(int(windows[band[0].start, 0]), int(windows[band[0].stop - 1, :2].sum()))

    def visit(self, tiles: list[Tile], residual: Residual, steps: np.ndarray, costs: np.ndarray) -> None:
        residual.visit(self.layout, self.tables, tiles, steps, costs)
        for tile in tiles:
            np.copyto(tile.steps, steps, where=steps > 0)

    def note_changed(self, box: Box, tiles: list[Tile]) -> None:
        numbers = self.tiling.touching(box)
        self.steps[numbers] = tiles[0].steps
        for n, chunk in zip(numbers, self._encode(tiles) if self.banded else [None] * len(tiles)):
            self.chunks[n] = chunk

    def encode(self) -> bytes:
        chunks = [chunk for chunk in self.chunks if chunk is not None]
        if len(chunks) < len(self.chunks):
            self.chunks[:] = chunks = self._encode(self.resident)
        return encode_level(self.layout, self.steps[0], self.tiling, chunks)

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps, "chunks": self.chunks, "tiles": [list(tile) for tile in self.resident]}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps, self.chunks, self.resident = state["steps"], state["chunks"], [Tile(*t) for t in state["tiles"]]
        self._lazy = self._from_chunks()

    def _encode(self, tiles: list[Tile]) -> list[bytes]:
        return map_in_parallel(functools.partial(encode_tile, self.layout), tiles)

    def _from_chunks(self) -> LazyTiles[Tile]:
        # Through locals: a cycle back to this object would keep its tiles until the next collection.
        layout, tiling, steps, chunks = self.layout, self.tiling, self.steps, self.chunks
        return LazyTiles(tiling, chunks, lambda n: decode_tile(layout, steps[n], chunks[n] or b"", tiling.box(n)))


class GridSolver:
    """Fits `box` of a grid, by default all of it, with a fine level and a `coarse` one of so many samples to a knot.

    Patches are visited by the compiled kernel or, given a `device`, by its torch twin there.
    """

    def __init__(
        self,
        statistics: GridStatistics,
        frame: Frame,
        coarse: int,
        side: int,
        box: Box | None = None,
        device: torch.device | None = None,
    ) -> None:
        self._device = device
        self._statistics, self._frame, self._box = statistics, frame, box or whole_box(statistics.grid.info.shape)
        self.shape, self.coarse, self.sweeps = box_shape(self._box), coarse, 0
        self._order = lane_order(self.shape)
        shape, samples = [self.shape[d] for d in self._order], math.prod(self.shape) * frame.channels
        self.banded = samples > RESIDENT_SAMPLES
        held = min(samples, max(BAND_SAMPLES, samples // shape[0] * side * (coarse or 1))) if self.banded else samples
        require_memory(16 * held, f"fitting {' x '.join(map(str, self.shape))} samples")
        # A block of 16^4 would leave the cache.
        sides = [side // 2 if len(shape) == 4 and d < 2 and side == 16 else side for d in range(len(shape))]
        knots = [coarse, 1] if coarse else [1]
        self.levels = [LevelState(Layout.of(shape, n, sides), frame.channels, self.banded) for n in knots]
        if not self.banded:
            values, self._missing = self._samples(slice(0, shape[0]))
            self._residual = self._held(values, self._missing, 0)

    def sweep(self, steps: np.ndarray, markups: np.ndarray | float = 1.0, by_parameter: bool = False) -> None:
        """Refit every patch at these steps, (C,), in normalised values. A channel whose step is 0 is left alone."""
        steps = steps.astype(np.float32)
        for level in self.levels:
            wary = self.sweeps == 0 and level is not self.levels[-1]
            costs = prices(by_parameter, np.resize(markups, len(steps)) * (_FIRST_MARKUP if wary else 1))
            for band in level.bands() if self.banded else [whole_box(level.layout.patches)]:
                rows = level.rows_of(band)
                residual = self._fresh_residual(rows) if self.banded else self._residual
                tiles = level.touching(band)
                if self.sweeps == 0 and not wary:
                    # From nothing, the patches of the first colour would take their neighbours' share of each border.
                    least = BIT_PRICE * float(steps.min()) ** 2
                    level.layout.interpolate(tiles, residual.on_host(), rows.start, _SEED_MARGIN, least)
                    _subtract([PatchLevel.of(level.layout, tiles)], residual.on_host(), rows)
                # A band forgets the terms that it was trying, so it gets a second visit to grow them again.
                for _ in range(1 + self.banded):
                    level.visit(tiles, residual, steps, costs)
                    if level is self.levels[-1]:
                        residual.free_missing()
                level.note_changed(band, tiles)
                del residual, tiles
        self.sweeps += 1

    @property
    def steps(self) -> np.ndarray:
        """(C,), of the last sweep."""
        return self.levels[-1].steps[0].copy()

    def squared_error(self) -> float:
        """Summed over a resident grid, before rounding and clipping."""
        errors = self._residual.on_host().ravel()
        return float(np.einsum("i,i", errors, errors, dtype=np.float64))

    def model(self) -> PatchModel:
        """A view of the present state."""
        return PatchModel(
            [PatchLevel(level.layout, level.touching) for level in self.levels], self.shape, self._frame.channels
        )

    def encode(self) -> bytes:
        return join_levels([level.encode() for level in self.levels])

    def state(self) -> dict[str, Any]:
        levels = [level.state() for level in self.levels]
        return {"sweeps": self.sweeps, "levels": levels, "residual": None if self.banded else self._residual.on_host()}

    def restore(self, state: dict[str, Any]) -> None:
        self.sweeps = state["sweeps"]
        if not self.banded:
            self._residual = self._held(state["residual"], self._missing, 0)
        for level, own in zip(self.levels, state["levels"]):
            level.restore(own)

    def _samples(self, rows: slice) -> tuple[np.ndarray, np.ndarray | None]:
        """Normalised, (C, ...) in lane order, and where they are missing."""
        box, start = list(self._box), self._box[self._order[0]].start
        box[self._order[0]] = slice(start + rows.start, start + rows.stop)
        values, missing = self._statistics.normalised(self._frame, tuple(box))
        axes = 0, *(1 + d for d in self._order)
        return np.ascontiguousarray(values.transpose(axes)), None if missing is None else missing.transpose(axes)

    def _fresh_residual(self, rows: slice) -> Residual:
        residual, missing = self._samples(rows)
        _subtract(self.model().levels, residual, rows)
        if missing is not None and self.sweeps:
            np.copyto(residual, 0, where=missing)
        return self._held(residual, missing, rows.start)

    def _held(self, values: np.ndarray, missing: np.ndarray | None, skipped: int) -> Residual:
        if self._device is None:
            return Residual(values, missing, skipped)
        from inr.methods.patches.device import DeviceResidual

        return DeviceResidual(values, missing, skipped, self._device)


def _subtract(levels: list[PatchLevel], residual: np.ndarray, rows: slice) -> None:
    positions = [np.arange(rows.start, rows.stop), *map(np.arange, residual.shape[2:])]
    adders = [level.adder(positions) for level in levels]

    def subtract(start: int, stop: int) -> None:
        slab = np.zeros_like(residual[:, start:stop], order="C")
        for add in adders:
            add(slab, start)
        residual[:, start:stop] -= slab

    in_parallel(subtract, residual.shape[1], slab_rows(residual.shape[1:]))
