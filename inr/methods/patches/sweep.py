"""Visits patches: projects the residual on each, refits it in the cheaper form, and subtracts the change."""

from __future__ import annotations

import numpy as np

from inr.codec.patches.transforms import (
    CORE,
    DIAGONALS,
    RANK,
    TRELLIS,
    TRIED,
    WHOLE,
    WINDOW,
    Array,
    Pointer,
    add_block,
    block_at,
    count_rows,
    expand,
    locate,
    project,
    term_at,
    window_energy,
)
from inr.methods.patches.dense import describe_dense, fit_dense
from inr.methods.patches.rates import LEAST_BITS, PER_BIT, PER_PARAMETER
from inr.methods.patches.terms import energy, fit_terms
from inr.methods.patches.trellis import TRELLIS_BUFFERS, fit_trellis
from inr.runtime.compiling import inline, jit, routine
from inr.runtime.lanes import LANES, at, fma, load, stack_ints, store
from inr.runtime.pointers import prefetch

BUFFERS = 7 + TRELLIS_BUFFERS
_LEAST_TRELLIS = 12
"""Nonzero entries of a dense block, from which the trellis saves bits."""
_LOTS = np.sqrt([2.0, 3.0, 7.0, 13.0]) % 1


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
def _refit(
    head: Array,
    terms: Pointer,
    most: int,
    stored: Pointer,
    sides: Array,
    lambdas: Array,
    ratio: float,
    is_lapped: bool,
    scratch: Array,
) -> None:
    """Choose between terms and a dense block for the target in the scratch's buffer 3.

    Terms that lose are kept in reserve all the same, since a few more visits may refine them into the winner.
    """
    size, rows = scratch.shape[1], count_rows(sides)
    a, b, target, rest = at(scratch, 0), at(scratch, size), at(scratch, 3 * size), at(scratch, 4 * size)
    integers, means = at(scratch, 5 * size), at(scratch, 6 * size)
    for row in range(rows):
        store(rest, row * LANES, load(target, row * LANES))
    tried, cost, dense = 0, 0.0, fit_dense(target, sides, lambdas, integers, means, b)
    if len(sides) > 1:
        reserve = np.int64(max(head[TRIED], head[RANK]))  # A decoded chunk has only the terms in use.
        tried, cost = fit_terms(rest, sides, lambdas, terms, (reserve, most), ratio, dense, a, b)
    head[TRIED], head[RANK], head[DIAGONALS], head[TRELLIS] = tried, tried, 0, 0
    if dense < cost + energy(rest, rows):
        head[RANK] = 0
        for row in range(rows):
            store(stored, row * LANES, load(integers, row * LANES))
        if describe_dense(stored, sides, head) >= _LEAST_TRELLIS and is_lapped:
            head[TRELLIS] = 1
            fit_trellis(target, means, head, sides, lambdas[PER_BIT], stored, at(scratch, 7 * size), size)


@jit
def visit(
    heads: Array,
    terms: Array,
    blocks: Array,
    places: Array,
    steps: Array,
    new_steps: Array,
    colour: int,
    sides: Array,
    lambdas: Array,
    shares: Array,
    is_lapped: bool,
    windows: Array,
    analysis: Array,
    synthesis: Array,
    residual: Array,
    shape: Array,
    origin: Array,
    scratch: Array,
    starts: Array,
) -> None:
    """Refit the patches of one colour, which do not overlap. `residual` is as `synthesise`'s `out`.

    A channel whose new step is 0 is left alone. `shares`, (C, 2), has the start and the length of the interval of lots
    that are visited, modulo 1. A channel with a length below 1 must keep its step.
    """
    window, size, rows, last = stack_ints(WINDOW), scratch.shape[1], count_rows(sides), len(sides) - 1
    a, b, before, target = at(scratch, 0), at(scratch, size), at(scratch, 2 * size), at(scratch, 3 * size)
    for slot in range(len(heads)):
        for c in range(len(steps) if _colour(places, slot) == colour else 0):
            head, step, samples = heads[slot, c], new_steps[c], at(residual, c * residual.shape[1])
            if step == 0 or (shares[c, 1] < 1 and (_lot(places, slot) - shares[c, 0]) % 1 >= shares[c, 1]):
                continue
            least = LEAST_BITS * (lambdas[c, PER_BIT] + lambdas[c, PER_PARAMETER])
            if not (head[RANK] or head[DIAGONALS]):
                lines = locate(windows, places, slot, shape, origin, window, starts, CORE)
                if not lines or window_energy(samples, starts, lines, window[2 * last]) < least * step * step:
                    head[TRIED] = 0
                    continue
            lines = locate(windows, places, slot, shape, origin, window, starts, WHOLE)
            for line in range(lines):
                for x in range(0, min(window[2 * last], 2 * LANES) + LANES - 1, LANES):
                    prefetch(at(samples, starts[line] + x))
            ratio = steps[c] / step
            expand(heads, terms, blocks, slot, c, sides, before, a)
            projected = project(samples, window, starts, lines, sides, analysis, a, b)
            for place in range(0, rows * LANES, LANES):
                store(before, place, load(before, place) * ratio)
                store(target, place, fma(load(projected, place), 1 / step, load(before, place)))
            _refit(
                head,
                term_at(terms, slot, c, 0),
                terms.shape[2],
                block_at(blocks, slot, c),
                sides,
                lambdas[c],
                np.float64(ratio),
                is_lapped,
                scratch,
            )
            expand(heads, terms, blocks, slot, c, sides, a, b)
            for place in range(0, rows * LANES, LANES):
                store(a, place, load(before, place) - load(a, place))
            if energy(a, rows) > 0:
                add_block(samples, window, starts, sides, (sides[0], sides[last]), step, synthesis, a, b)
