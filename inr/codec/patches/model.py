"""A grid's model as the solver leaves it: a sum of patch levels in the stored layout."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from inr.codec.patches.bilateral import Bilateral, halos
from inr.codec.patches.levels import Chunk, Layout, PatchLevel, lane_order, synthesise_slabs
from inr.codec.patches.transforms import DIAGONALS, EXTENTS, RANK
from inr.models.frame import Frame
from inr.models.model import SampledModel, Sink
from inr.signals.boxes import Box, box_shape, whole_box


class PatchModel(SampledModel):
    """`levels` take the axes of the grid's `shape` in its `lane_order`."""

    def __init__(
        self, levels: list[PatchLevel], shape: Sequence[int], channels: int, bilateral: Bilateral | None = None
    ) -> None:
        self.levels = levels
        self.shape = tuple(shape)
        self.order = lane_order(shape)
        self.channels = channels
        self.bilateral = bilateral

    @property
    def predates_nodata(self) -> bool:  # type: ignore[override]
        return not any(level.layout.is_lapped for level in self.levels)

    @property
    def parameters(self) -> int:
        weights = 0 if self.bilateral is None else self.bilateral.integers.size
        chunks = ((level.layout, chunk) for level in self.levels for chunk in level.each_chunk())
        return weights + sum(count_parameters(*each) for each in chunks)

    def describe(self) -> dict[str, object]:
        levels = []
        for level in self.levels:
            heads = np.concatenate([chunk.heads for chunk in level.each_chunk()])
            first, patches = level.layout.axes[0], [level.layout.patches[d] for d in np.argsort(self.order)]
            counts = {"terms": int(heads[..., RANK].sum()), "dense_blocks": int((heads[..., DIAGONALS] > 0).sum())}
            levels.append({"samples_per_knot": first.per_knot, "overlap": first.overlap, "patches": patches, **counts})
        return {"levels": levels} | ({} if self.bilateral is None else {"bilateral": True})

    def ranks(self) -> list[np.ndarray]:
        """For each level, the terms of each patch over all channels. A dense block counts one for each row in use."""
        result = []
        for level in self.levels:
            ranks = np.zeros(level.layout.patches, np.int64)
            for chunk in level.each_chunk():
                rows = chunk.heads[..., EXTENTS : EXTENTS + ranks.ndim - 1].prod(axis=-1)
                ranks[*chunk.places.T] = np.where(chunk.heads[..., DIAGONALS], rows, chunk.heads[..., RANK]).sum(axis=1)
            result.append(ranks.transpose(np.argsort(self.order)))
        return result

    def decode(self, frame: Frame, box: Box, sink: Sink) -> None:
        ordered, back = tuple(box[d] for d in self.order), np.argsort(self.order)

        def deliver(rows: slice, slab: np.ndarray) -> None:
            if self.bilateral is not None:
                slab = self.bilateral.apply(frame, self.levels[-1].steps, slab)
            where = (rows, *whole_box(box_shape(ordered)[1:]))
            sink(tuple(where[d] for d in back), slab.transpose(0, *(back + 1)))

        margins = halos(self.bilateral.shape) if self.bilateral else ()
        synthesise_slabs(self.levels, ordered, self.channels, deliver, margins)


def count_parameters(layout: Layout, chunk: Chunk) -> int:
    """A term has its factors and a scale. A dense block has the box of frequencies that holds all but its zeros."""
    in_terms = chunk.heads[..., RANK].sum(axis=1) @ (layout.widths(chunk.places).sum(axis=1) + 1)
    extents = chunk.heads[..., EXTENTS : EXTENTS + len(layout.axes)][chunk.heads[..., DIAGONALS] > 0]
    return int(in_terms + extents.prod(axis=1).sum())
