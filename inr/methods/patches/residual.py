"""What a grid's model has yet to explain, and visits to it by the compiled kernel."""

from __future__ import annotations

import functools
import threading

import numpy as np

from inr.field.patches import Layout, Tables, Tile
from inr.methods.patches.sweep import BUFFERS, visit
from inr.runtime.threads import in_parallel

_PIECE_SAMPLES = 1 << 19


class Residual:
    """`values`, (C, ...) in lane order, start `skipped` samples along the grid's first axis."""

    def __init__(self, values: np.ndarray, missing: np.ndarray | None, skipped: int) -> None:
        self._values, self._missing, self.skipped = values, missing, skipped

    def on_host(self) -> np.ndarray:
        """The values, which may be changed in place."""
        return self._values

    def free_missing(self) -> None:
        """Where samples are missing, the field may go where it likes."""
        if self._missing is not None:
            np.copyto(self._values, 0, where=self._missing)

    def visit(self, layout: Layout, tables: Tables, tiles: list[Tile], steps: np.ndarray, costs: np.ndarray) -> None:
        """Refit the patches of `tiles`, a colour at a time, at new `steps`. A channel whose step is 0 is left alone."""
        values, local = self._values, threading.local()
        per_patch = layout.block_size * layout.axes[0].per_knot ** len(layout.axes) * len(steps)
        grain = 2 * max(1, _PIECE_SAMPLES // per_patch)
        pieces = [
            (*(part[at : at + grain] for part in tile[:-1]), tile.steps)
            for tile in tiles
            for at in range(0, len(tile.heads), grain)
        ]
        target = values.reshape(len(values), -1), np.array(values.shape[1:]), self.skipped

        def work(colour: int, piece: int, _: int) -> None:
            if not hasattr(local, "scratch"):
                local.scratch = layout.scratch(tables, values.shape[1], BUFFERS)
            visit(*pieces[piece], steps, colour, layout.sides, costs, *tables, *target, *local.scratch)

        for colour in range(1 << len(layout.axes)):
            in_parallel(functools.partial(work, colour), len(pieces))
