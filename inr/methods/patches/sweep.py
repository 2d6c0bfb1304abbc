"""Visits patches: projects the residual on each, refits it in the cheaper form, and subtracts the change."""

from __future__ import annotations

import functools
import threading
from typing import Any

import numpy as np

from inr.codec.patches import transforms
from inr.codec.patches.levels import Chunk, Layout, located
from inr.codec.patches.transforms import CORE, DIAGONALS, RANK, TRELLIS, TRIED, WHOLE, WINDOW, Array
from inr.methods.patches import candidates
from inr.methods.patches.candidates import LEAST_BITS, PER_BIT, PER_PARAMETER, TRELLIS_BUFFERS, energy, fit_trellis
from inr.runtime.compiling import inline, jit, routine
from inr.runtime.lanes import LANES, at, fma, load, prefetch, stack_ints, store
from inr.runtime.threads import in_parallel

_BUFFERS = 7 + TRELLIS_BUFFERS
_LEAST_TRELLIS = 12
"""Nonzero entries of a dense block, from which the trellis saves bits."""
_LOTS = np.sqrt([2.0, 3.0, 7.0, 13.0]) % 1
_BATCH_SAMPLES = 1 << 19
_LEAST_BATCHES = 8
"""A small grid has smaller batches, so that threads can share it too."""


def visit(
    layout: Layout, chunks: list[Chunk], values: Array, skipped: int, steps: Array, lambdas: Array, shares: Array
) -> None:
    """Refit `chunks` to the residual's `values`, which start `skipped` samples along the first axis, at new `steps`.

    A channel whose new step is 0 is left alone. `shares`, (C, 2), has the start and the length of the interval of lots
    that are visited, modulo 1. A channel with a length below 1 must keep its step.
    """
    per_patch = layout.block_size * layout.axes[0].per_knot ** len(layout.axes) * len(steps)
    patches = sum(len(chunk.heads) for chunk in chunks)
    samples = np.clip(patches * per_patch // _LEAST_BATCHES, _BATCH_SAMPLES // 8, _BATCH_SAMPLES)
    grain = 2 * max(1, int(samples) // per_patch)
    batches = [
        (*(part[start : start + grain] for part in chunk[:-1]), chunk.steps)
        for chunk in chunks
        for start in range(0, len(chunk.heads), grain)
    ]
    shared = (steps, lambdas, shares, layout.is_lapped), (layout.sides, *layout.tables[:3]), located(values, [skipped])
    local = threading.local()

    def work(colour: int, batch: int, _: int) -> None:
        if not hasattr(local, "scratch"):
            local.scratch = layout.scratch(layout.tables, _BUFFERS)
        _visit(colour, batches[batch], *shared, *local.scratch)

    for colour in range(1 << len(layout.axes)):
        in_parallel(functools.partial(work, colour), len(batches))
    for chunk in chunks:
        np.copyto(chunk.steps, steps, where=steps > 0)


@inline
def _colour(places: Array, slot: int) -> int:
    colour = 0
    for d in range(places.shape[1]):
        colour |= (places[slot, d] & 1) << d
    return colour


@inline
def _lot(places: Array, slot: int) -> float:
    """A number for a patch. The fractional parts of these are spread evenly, both over [0, 1) and over the grid."""
    lot = 0.0
    for d in range(places.shape[1]):
        lot += places[slot, d] * _LOTS[d]
    return lot


@routine
def _refit(head: Array, own: Any, sides: Array, lambdas: Array, ratio: float, is_lapped: bool, scratch: Array) -> None:
    """Choose between terms and a dense block for the target in the scratch's buffer 3.

    Terms that lose are kept in reserve all the same, since a few more visits may refine them into the winner.
    """
    terms, most, stored = own
    size, rows = scratch.shape[1], transforms.count_rows(sides)
    a, b, target, rest = at(scratch, 0), at(scratch, size), at(scratch, 3 * size), at(scratch, 4 * size)
    integers, means = at(scratch, 5 * size), at(scratch, 6 * size)
    candidates.copy(target, rest, rows * LANES)
    tried, cost, dense = 0, 0.0, candidates.fit_dense(target, sides, lambdas, integers, means, b)
    if len(sides) > 1:
        reserve = np.int64(max(head[TRIED], head[RANK]))  # A decoded chunk has only the terms in use.
        tried, cost = candidates.fit_terms(rest, sides, lambdas, (terms, reserve, most, ratio), dense, a, b)
    head[TRIED], head[RANK], head[DIAGONALS], head[TRELLIS] = tried, tried, 0, 0
    if dense < cost + energy(rest, rows):
        head[RANK] = 0
        candidates.copy(integers, stored, rows * LANES)
        if candidates.describe_dense(stored, sides, head) >= _LEAST_TRELLIS and is_lapped:
            head[TRELLIS] = 1
            fit_trellis(target, means, head, sides, lambdas[PER_BIT], stored, at(scratch, 7 * size), size)


@jit
def _visit(colour: int, batch: Any, rule: Any, tables: Any, place: Any, scratch: Array, starts: Array) -> None:
    """Refit the patches of one colour, which do not overlap. `batch` is a part of a `Chunk`."""
    heads, terms, blocks, places, steps = batch
    new_steps, lambdas, shares, is_lapped = rule
    sides, windows, analysis, synthesis = tables
    residual, shape, origin = place
    window, size, rows, last = stack_ints(WINDOW), scratch.shape[1], transforms.count_rows(sides), len(sides) - 1
    a, b, before, target = at(scratch, 0), at(scratch, size), at(scratch, 2 * size), at(scratch, 3 * size)
    for slot in range(len(heads)):
        for c in range(len(steps) if _colour(places, slot) == colour else 0):
            head, step, samples = heads[slot, c], new_steps[c], at(residual, c * residual.shape[1])
            if step == 0 or (shares[c, 1] < 1 and (_lot(places, slot) - shares[c, 0]) % 1 >= shares[c, 1]):
                continue
            least = LEAST_BITS * (lambdas[c, PER_BIT] + lambdas[c, PER_PARAMETER]) * step * step
            if not (head[RANK] or head[DIAGONALS]):
                lines = transforms.locate(windows, places, slot, shape, origin, window, starts, CORE)
                if not lines or transforms.window_energy(samples, starts, lines, window[2 * last]) < least:
                    head[TRIED] = 0
                    continue
            lines = transforms.locate(windows, places, slot, shape, origin, window, starts, WHOLE)
            for line in range(lines):
                for x in range(0, min(window[2 * last], 2 * LANES) + LANES - 1, LANES):
                    prefetch(at(samples, starts[line] + x))
            ratio = steps[c] / step
            transforms.expand(heads, terms, blocks, slot, c, sides, before, a)
            projected = transforms.project(samples, window, starts, lines, sides, analysis, a, b)
            for i in range(0, rows * LANES, LANES):
                store(before, i, load(before, i) * ratio)
                store(target, i, fma(load(projected, i), 1 / step, load(before, i)))
            own = transforms.term_at(terms, slot, c, 0), terms.shape[2], transforms.block_at(blocks, slot, c)
            _refit(head, own, sides, lambdas[c], np.float64(ratio), is_lapped, scratch)
            transforms.expand(heads, terms, blocks, slot, c, sides, a, b)
            for i in range(0, rows * LANES, LANES):
                store(a, i, load(before, i) - load(a, i))
            if energy(a, rows) > 0:
                transforms.add_block(samples, window, starts, sides, (sides[0], sides[last]), step, synthesis, a, b)
