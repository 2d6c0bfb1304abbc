"""Fits the weights of the bilateral filter by least squares, in each channel where they lower J."""

from __future__ import annotations

from typing import Any

import numpy as np

from inr.codec.patches import bilateral
from inr.codec.patches.bilateral import COLOURS, MOST_PAIRS, QUANTUM, Bilateral, halos
from inr.codec.patches.levels import synthesise_slabs
from inr.codec.patches.transforms import Array
from inr.kernels.cpu import aligned_zeros
from inr.methods.patches.candidates import BIT_LAMBDA
from inr.methods.patches.grid import GridSolver
from inr.models.frame import MOST_COLOURS, Frame
from inr.runtime.compiling import jit
from inr.runtime.lanes import LANES, at, first_lanes, fma, largest, load, load_some, splat, stack_floats, store
from inr.signals.boxes import whole_box

_WIDTHS = {1: 28, 2: 28, 3: 20, 4: 20}
"""t by the number of axes, in 64ths of a step."""
_EXAMPLES = 1 << 17
"""In a larger grid only every third, fifth or seventh line is read."""
_FEWEST_LINES = 100
_RIDGE = 1e-4
"""Of each feature's own energy. The sums are in float32."""
_LEAST_ENERGY = 4.0
"""In squared steps. It keeps the weights of a feature that hardly occurs near zero."""
_HEAD_BITS = 48
_LARGEST = 1 << 10
_FEATURES = MOST_COLOURS * (2 * MOST_PAIRS + 1) * LANES


def learn_bilateral(solver: GridSolver, frame: Frame) -> Bilateral | None:
    shape, steps = solver.levels[-1].layout.shape, solver.steps
    if not (dims := int(np.count_nonzero(halos(shape)))):
        return None
    width = _WIDTHS[dims]
    sums = _normal_equations(solver, frame, width) / np.square(steps, dtype=np.float64)[:, None, None]
    gram, moments = sums[:, :-1, :-1], sums[:, :-1, -1:]
    pairs = gram.shape[1] // 2
    damped = gram + np.eye(2 * pairs) * (_RIDGE * gram + _LEAST_ENERGY)
    weights = _rounded_solution(damped, moments)
    integers = (weights / QUANTUM).astype(np.int32).reshape(-1, 2, pairs)
    saved = (weights * (2 * moments - gram @ weights)).sum(axis=(1, 2)) / BIT_LAMBDA
    saved -= (2 + 1.5 * np.log2(1 + np.abs(integers))).sum(axis=(1, 2))
    integers[saved <= 0] = 0
    return Bilateral(shape, width, integers) if saved.clip(0).sum() > _HEAD_BITS else None


def _rounded_solution(gram: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """Least squares in whole `QUANTUM`s, (C, F, 1). As each weight is rounded, the others make up for it.

    The weights b go first. They multiply a whole edge, so their rounding matters most.
    """
    inverse = np.linalg.inv(gram)
    weights, rounded = inverse @ moments, np.zeros_like(moments)
    for n in np.roll(np.arange(gram.shape[1]), gram.shape[1] // 2):
        own = np.s_[:, n : n + 1]
        rounded[own] = np.rint(weights[own] / QUANTUM).clip(-_LARGEST, _LARGEST) * QUANTUM
        shares = inverse[own].mT / inverse[own][..., n : n + 1]
        weights += shares * (rounded[own] - weights[own])
        inverse -= shares * inverse[own]
    return rounded


def _normal_equations(solver: GridSolver, frame: Frame, width: int) -> np.ndarray:
    """(C, F + 1, F + 1): the products of the F features and the error with each other, over the whole grid."""
    shape = solver.levels[-1].layout.shape
    rows, errors = solver.some_errors()
    count, parts = 2 * len(bilateral.offsets(shape)) + 1, {}
    every = min(2 * (errors[0].size // (2 * _EXAMPLES)) + 1, 7) if np.prod(errors.shape[1:-1]) > _FEWEST_LINES else 1

    def add(own: slice, padded: np.ndarray) -> None:
        place = bilateral.geometry(shape, padded)
        parts[own.start] = part = np.zeros((frame.channels, count, count))
        for group, numbers in bilateral.groups(frame, solver.steps, width):
            sums = aligned_zeros(len(numbers[0]), count, count, LANES)
            wanted = errors[group].reshape(len(sums), -1), own.start * errors[0, 0].size
            _add_products(padded[group].reshape(-1), place, numbers, every, *wanted, sums)
            part[group] = sums.sum(axis=-1, dtype=np.float64)

    synthesise_slabs(solver.model().levels, (rows, *whole_box(errors.shape[2:])), frame.channels, add, halos(shape))
    lower = np.sum([parts[start] for start in sorted(parts)], axis=0)
    share = errors[0].size / np.prod(solver.shape) / every
    return (lower + np.tril(lower, -1).mT) / share


@jit
def _add_products(values: Array, place: Any, numbers: Any, every: int, errors: Array, first: int, sums: Array) -> None:
    """`sums` gets the lower triangle, lane by lane. The errors of these lines start at `errors[:, first]`."""
    centres, differences, features = stack_floats(COLOURS), stack_floats(COLOURS), stack_floats(_FEATURES)
    (starts, length, taps, nearest), gains = place, numbers[0]
    plane, pairs, count = len(values) // len(gains), len(taps), sums.shape[1]
    for line in range(0, len(starts), every):
        for x in range(0, length, LANES):
            here = at(values, starts[line] + x)
            mask = bilateral.varies(here, plane, taps, nearest, numbers, centres) * first_lanes(length - x)
            if not largest(mask):
                continue
            for n in range(len(gains) * count):
                store(features, n * LANES, splat(0.0))
            for k in range(pairs):
                for tap in (taps[k], -taps[k]):
                    w = bilateral.neighbour(at(here, tap), plane, numbers, centres, differences)
                    for c in range(len(gains)):
                        d, a = load(differences, c * LANES) * mask, at(features, (c * count + k) * LANES)
                        store(a, 0, fma(d, w, load(a, 0)))
                        store(a, pairs * LANES, d + load(a, pairs * LANES))
            for c in range(len(gains)):
                own = at(features, c * count * LANES)
                error = load_some(errors, c * errors.shape[1] + first + line * length + x, length - x)
                store(own, 2 * pairs * LANES, error)
                for i in range(count):
                    row, feature = at(sums, (c * count + i) * count * LANES), load(own, i * LANES)
                    for j in range(i + 1):
                        store(row, j * LANES, fma(feature, load(own, j * LANES), load(row, j * LANES)))
