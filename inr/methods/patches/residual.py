"""What a grid's model has yet to explain, and visits to it by the compiled kernel."""

from __future__ import annotations

import functools
import threading

import numpy as np

from inr.codec.patches.levels import Chunk, Layout, located
from inr.methods.patches.slack import relax
from inr.methods.patches.sweep import BUFFERS, visit
from inr.runtime.threads import in_parallel

_BATCH_SAMPLES = 1 << 19
_LEAST_BATCHES = 8
"""A small grid has smaller batches, so that threads can share it too."""


class Residual:
    """`values`, (C, ...) in lane order, start `skipped` samples along the grid's first axis.

    `slack` has a uint16 for each of them, as that module describes, or is None if none has any slack.
    """

    def __init__(self, values: np.ndarray, slack: np.ndarray | None, skipped: int) -> None:
        self.values = values
        self.slack = slack
        self.skipped = skipped

    def relax(self, omega: float) -> None:
        """One step of the slack."""
        if self.slack is not None:
            values, slack = self.values.reshape(-1), self.slack.reshape(-1)
            in_parallel(lambda a, b: relax(values[a:b], slack[a:b], omega), len(values), _BATCH_SAMPLES)

    def visit(
        self, layout: Layout, chunks: list[Chunk], steps: np.ndarray, lambdas: np.ndarray, shares: np.ndarray
    ) -> None:
        """Refit the patches of `chunks`, a colour at a time, at new `steps`. See `sweep.visit`."""
        values, tables, local = self.values, layout.tables, threading.local()
        per_patch = layout.block_size * layout.axes[0].per_knot ** len(layout.axes) * len(steps)
        patches = sum(len(chunk.heads) for chunk in chunks)
        samples = np.clip(patches * per_patch // _LEAST_BATCHES, _BATCH_SAMPLES // 8, _BATCH_SAMPLES)
        grain = 2 * max(1, int(samples) // per_patch)
        batches = [
            (*(part[at : at + grain] for part in chunk[:-1]), chunk.steps)
            for chunk in chunks
            for at in range(0, len(chunk.heads), grain)
        ]
        target = located(values, [self.skipped])

        def work(colour: int, batch: int, _: int) -> None:
            if not hasattr(local, "scratch"):
                local.scratch = layout.scratch(tables, BUFFERS)
            visit(
                *batches[batch],
                steps,
                colour,
                layout.sides,
                lambdas,
                shares,
                layout.is_lapped,
                *tables[:3],
                *target,
                *local.scratch,
            )

        for colour in range(1 << len(layout.axes)):
            in_parallel(functools.partial(work, colour), len(batches))
        for chunk in chunks:
            np.copyto(chunk.steps, steps, where=steps > 0)
