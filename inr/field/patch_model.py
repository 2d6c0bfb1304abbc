"""A grid's model as the solver leaves it: a sum of patch levels in the stored layout."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from inr.field.frame import Frame
from inr.field.model import Model, Sink, box_shape, whole_box
from inr.field.patches import Chunk, Layout, PatchLevel, lane_order, slab_rows
from inr.field.spline import Spline
from inr.kernels.blocks import DIAGONALS, EXTENTS, RANK
from inr.runtime.lanes import LANES
from inr.runtime.memory import require_memory
from inr.runtime.threads import in_parallel
from inr.splines.lattice import Lattice
from inr.splines.level import Level
from inr.splines.patch_axis import DEGREE

_NEARBY_SHARE = 0.25
"""Of a model's patches: how many may be converted for the points at hand, before all of them are."""


class PatchModel(Model):
    """`levels` take the axes of the grid's `shape` in its `lane_order`."""

    def __init__(self, levels: list[PatchLevel], shape: Sequence[int], channels: int) -> None:
        self.levels, self.order, self.channels = levels, lane_order(shape), channels
        self._spline: Spline | None = None
        self._nearby: tuple[list[list[list[int]]], Spline] | None = None
        """The places of the chunks that were last converted, by level, and their part of the function."""
        self._allowance = _NEARBY_SHARE * sum(math.prod(level.layout.patches) for level in levels)

    @property
    def parameters(self) -> int:
        return sum(count_parameters(level.layout, chunk) for level in self.levels for chunk in level.each_chunk())

    def describe(self) -> dict[str, object]:
        levels = []
        for level in self.levels:
            heads = np.concatenate([chunk.heads for chunk in level.each_chunk()])
            levels.append(
                {
                    "samples_per_knot": level.layout.axes[0].per_knot,
                    "patches": [level.layout.patches[d] for d in np.argsort(self.order)],
                    "terms": int(heads[..., RANK].sum()),
                    "dense_blocks": int(np.count_nonzero(heads[..., DIAGONALS])),
                }
            )
        return {"levels": levels}

    def sample(self, frame: Frame, positions: Sequence[np.ndarray], sink: Sink) -> None:
        ordered, back = [positions[d] for d in self.order], np.argsort(self.order)
        shape, adders = [len(x) for x in ordered], [level.adder(ordered) for level in self.levels]

        def work(start: int, stop: int) -> None:
            slab = np.zeros((frame.channels, stop - start, *shape[1:]), np.float32)
            for add in adders:
                add(slab, start)
            where = (slice(start, stop), *whole_box(shape[1:]))
            sink(tuple(where[d] for d in back), slab.transpose(0, *(back + 1)))

        in_parallel(work, shape[0], slab_rows(shape))

    def as_spline(self) -> Spline:
        if self._spline is None:
            self._spline, self._nearby = self._converted([level.each_chunk() for level in self.levels]), None
        return self._spline

    def derivatives(self, frame: Frame, points: np.ndarray, highest: int) -> np.ndarray:
        return (self._spline or self._spline_about(frame, points)).derivatives(frame, points, highest)

    def _spline_about(self, frame: Frame, points: np.ndarray) -> Spline:
        """Right at these points, so that a look at one corner of a large grid need not decode the rest."""
        ends = np.array([[axis.min(initial=np.inf) - 1, axis.max(initial=-np.inf) + 1] for axis in points.T]).T
        if not np.isfinite(ends).all():
            return self.as_spline()
        positions = list(np.clip(ends, *frame.bounds).T[list(self.order)])
        boxes = [level.layout.reaching(positions) for level in self.levels]
        self._allowance -= 1  # Looking costs about as much as converting a patch.
        if sum(math.prod(box_shape(box)) for box in boxes) > self._allowance:
            return self.as_spline()
        chunks = [level.chunks(box) for level, box in zip(self.levels, boxes)]
        places, nearby = [[chunk.places[0].tolist() for chunk in each] for each in chunks], self._nearby
        if nearby is None or nearby[0] != places:
            self._allowance -= sum(len(chunk.places) for each in chunks for chunk in each)
            if self._allowance < 0:
                return self.as_spline()
            self._nearby = nearby = places, self._converted(chunks)
        return nearby[1]

    def _converted(self, chunks: Sequence[Iterable[Chunk]]) -> Spline:
        back = np.argsort(self.order)
        levels = [_evaluation_layout(level.layout, own, back, self.channels) for level, own in zip(self.levels, chunks)]
        return Spline(levels, np.zeros(self.channels, np.float32), [])


def count_parameters(layout: Layout, chunk: Chunk) -> int:
    """A term has its factors and a scale. A dense block has the box of frequencies that holds all but its zeros."""
    in_terms = chunk.heads[..., RANK].sum(axis=1) @ (layout.widths(chunk.places).sum(axis=1) + 1)
    extents = chunk.heads[..., EXTENTS : EXTENTS + len(layout.axes)][chunk.heads[..., DIAGONALS] > 0]
    return int(in_terms + extents.prod(axis=1).sum())


def _as_terms(layout: Layout, chunk: Chunk) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each term's place, channel, size and unit factors, (terms, D, 16). A dense block is a term for each of
    its rows that is not zero."""
    slot, channel, term = np.nonzero(np.arange(layout.most_terms) < chunk.heads[..., RANK, None])
    factors, sizes = chunk.terms[slot, channel, term, :-1], chunk.terms[slot, channel, term, -1, 0] / 2

    dense = np.nonzero(chunk.heads[..., DIAGONALS])
    rows = chunk.blocks[dense].reshape(-1, layout.block_size // LANES, LANES)
    block, row = np.nonzero(rows.any(axis=-1))
    frequencies = np.unravel_index(row, layout.sides[:-1]) if len(layout.axes) > 1 else ()
    fibres = np.stack([*(np.eye(LANES, dtype=np.float32)[k] for k in frequencies), rows[block, row]], axis=1)

    factors = np.concatenate([factors, fibres])
    lengths = np.sqrt(np.einsum("kdi,kdi->kd", factors, factors))
    sizes = np.concatenate([sizes, lengths[len(sizes) :, -1]])
    slot, channel = np.concatenate([slot, dense[0][block]]), np.concatenate([channel, dense[1][block]])
    return chunk.places[slot], channel, sizes * chunk.steps[channel], factors / lengths[..., None]


def _evaluation_layout(layout: Layout, chunks: Iterable[Chunk], back: np.ndarray, channels: int) -> Level:
    """`back` lists the level's axes in the grid's order. Patches outside `chunks` get no terms."""
    axes = [layout.axes[d] for d in back]
    edges = tuple(tuple(axis.edges.tolist()) for axis in axes)
    scale = tuple((axis.samples - 1) / axis.per_knot for axis in axes)
    lattice = Lattice(DEGREE, edges, scale, tuple(0.5 / axis.per_knot + 0.5 for axis in axes))

    parts, count = [], 0
    for chunk in chunks:
        parts.append(_as_terms(layout, chunk))
        count += len(parts[-1][0])
        require_memory(4 * count * (2 * sum(lattice.sides) + channels), "preparing point queries")
    places, channel, sizes, factors = (np.concatenate(arrays) for arrays in zip(*parts))
    del parts
    patch = np.ravel_multi_index(places.T[back], lattice.patches)
    order = np.argsort(patch, kind="stable")
    starts = np.concatenate([[0], np.bincount(patch, minlength=math.prod(lattice.patches)).cumsum()])

    coefficients = np.zeros((sum(lattice.sides), count), np.float32)
    for d, (axis, own) in enumerate(zip(axes, back)):
        along, frequencies = places[order, own], factors[order, own]
        # All patches are alike but the first and the last two, so the common kind goes first and those over it.
        for n, kind in enumerate(
            dict.fromkeys(np.clip([1, 0, axis.patches - 2, axis.patches - 1], 0, axis.patches - 1))
        ):
            matrix, synthesis = np.zeros((lattice.sides[d], LANES), np.float32), axis.synthesis(kind)
            matrix[: len(synthesis)] = synthesis
            which = along == kind if n else slice(None)
            coefficients[lattice.rows(d), which] = matrix @ frequencies[which].T
    weights = np.zeros((channels, count), np.float32)
    weights[channel[order], np.arange(count)] = sizes[order]
    return Level(lattice, starts, coefficients, weights)
