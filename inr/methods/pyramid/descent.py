"""Coordinate descent on the basis functions of one level, for

    J = Σ over samples weight · residual² / 2 + λ · bits.

Samples are in Morton order, so those under any basis function are a few runs of one array, whatever its level.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from inr.codec.chunks import map_in_parallel
from inr.codec.pyramid.model import KIND, MOST_LEVELS, NODE, bell, stretch
from inr.runtime.compiling import inline, jit
from inr.runtime.lanes import LANES, first_lanes, fma, load, splat, stack_ints, store, store_some, total
from inr.signals.shape import in_batches

X, WEIGHT, RESIDUAL, ROWS = 0, 3, 4, 5
"""The rows of the table of samples, which has `LANES` spare columns. X is three rows."""

_BITS_A_DOUBLING = 1.7
_SHRINKING = 0.67
"""A basis function costs this share of its bits for each factor of e in its size, while values are shrunk."""
_SPREAD = (np.arange(1 << MOST_LEVELS)[:, None] >> np.arange(MOST_LEVELS) & 1) @ 8 ** np.arange(MOST_LEVELS)
"""Each number with two zeros between its bits."""
_TRUST = 16
"""A basis function that only grazes a few samples moves by about so many steps at most."""
_CELLS = 128


def morton_keys(points: np.ndarray) -> np.ndarray:
    """Of (N, 3) points of the unit cube, on the finest level."""
    cells = np.minimum(points * len(_SPREAD), len(_SPREAD) - 1).astype(int)
    return _SPREAD[cells] @ np.array([4, 2, 1])


class Rule(NamedTuple):
    """How a visit sets a basis function's value."""

    multiplier: float
    step: float
    knee: float
    """A value is shrunk by the gradient of its bits, which grows no steeper below so many steps."""
    firmness: float
    """As this rises to a half, a value is kept only if it lowers J. From there to one, ever more values are fixed at
    the whole number of steps that they have come near. Past one, each takes the best whole number."""


class PyramidLevel:
    """The basis functions that may be used, at (N, 5) `places`, and their values.

    `keys` are the samples' rising Morton keys.
    `costs` is (N, 2): a basis function's bits at one step, and how many of the level's steps its own is.
    """

    def __init__(self, number: int, places: np.ndarray, costs: np.ndarray, keys: np.ndarray) -> None:
        # Slabs of one parity share no sample, so they are visited in parallel with a result that threads do not change.
        axis = NODE + np.ptp(places[:, NODE:KIND], axis=0).argmax()
        slabs = (places[:, axis] + 1) // (8 if (places[:, KIND] == axis - NODE).any() else 4)
        order = np.argsort(slabs, kind="stable")
        self.spans, self.places, self._costs = 2 << number, places[order], costs[order]
        self._slab = slabs[order]
        self.values, self.fixed = np.zeros(len(places)), np.full(len(places), np.nan)
        self._starts, self._runs = _runs(self.places, self.spans, keys >> 3 * (MOST_LEVELS - 1 - number))

    def sweep(self, table: np.ndarray, rule: Rule, everywhere: bool) -> None:
        """Visit the basis functions in use, or all."""
        arrays = self.places, self._costs, self._starts, self._runs, self.fixed, self.values
        chosen = np.arange(len(self.values)) if everywhere else np.flatnonzero(self.values)
        slabs = np.split(chosen, np.searchsorted(self._slab[chosen], np.arange(1, self._slab[-1] + 1)))

        def work(slab: np.ndarray) -> None:
            cached = np.empty(table.shape[1] + LANES, np.float32)
            _visit(slab, arrays, table, cached, self.spans, tuple(map(float, rule)))

        for parity in (0, 1):
            map_in_parallel(work, slabs[parity::2])


def _runs(places: np.ndarray, spans: int, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Basis function n covers the runs `starts[n]:starts[n + 1]`, each a first sample and an end."""
    coarseness = max(0, 3 * int(math.log2(spans)) - 21)
    index = np.cumsum(np.bincount((keys >> coarseness) + 1, minlength=(spans**3 >> coarseness) + 1))

    def work(own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts, runs = np.empty(len(own), np.int64), np.empty((_CELLS * len(own), 2), np.int32)
        _find_runs(own, spans, (keys, index, coarseness), counts, runs)
        return counts, runs[: counts.sum()].copy()

    counts, runs = in_batches(work, places, 4096)
    return np.cumsum(np.append(0, counts)), runs


@inline
def _cells(place: np.ndarray, axis: int, spans: int) -> range:
    reach = 2 * stretch(place[KIND], axis)
    return range(max(place[NODE + axis] - reach, 0), min(place[NODE + axis] + reach, spans))


@jit
def _find_runs(places: np.ndarray, spans: int, lookup: Any, counts: np.ndarray, runs: np.ndarray) -> None:
    """`index` has the first sample of each key, without its last `coarseness` bits."""
    keys, index, coarseness = lookup
    found, used = stack_ints(_CELLS), 0
    for n in range(len(places)):
        count = 0
        for i in _cells(places[n], 0, spans):
            for j in _cells(places[n], 1, spans):
                for k in _cells(places[n], 2, spans):
                    key = 4 * _SPREAD[i] + 2 * _SPREAD[j] + _SPREAD[k]
                    low, high = index[key >> coarseness], index[(key >> coarseness) + 1]
                    start = low + np.searchsorted(keys[low:high], key)
                    if start < high and keys[start] == key:
                        slot, count = count, count + 1
                        while slot and found[slot - 1] >> 32 > start:
                            found[slot], slot = found[slot - 1], slot - 1
                        found[slot] = start << 32 | start + np.searchsorted(keys[start:high], key + 1)
        first = used
        for slot in range(count):
            if used == first or runs[used - 1, 1] != found[slot] >> 32:
                runs[used, 0], used = found[slot] >> 32, used + 1
            runs[used - 1, 1] = found[slot] & 0xFFFFFFFF
        counts[n] = used - first


@inline
def _function_at(table: np.ndarray, sample: int, scales: Any, centre: Any) -> Any:
    """216 times the basis function, at 16 samples."""
    result = bell(fma(load(table, sample), scales[0], -centre[0]))
    for axis in range(1, 3):
        result *= bell(fma(load(table, axis * table.shape[1] + sample), scales[axis], -centre[axis]))
    return result


@inline
def _best_value(old: float, best: float, stiffness: float, bits: float, knee: float, firmness: float) -> float:
    """In steps. The loss, in bits, is `stiffness (value - best)² / 2`."""
    size, gain = abs(best), (stiffness * best * best - (old / _TRUST) ** 2) / 2  # The way to zero is always trusted.
    if firmness > 1:
        least, size, below = gain, 0.0, np.floor(size)
        for whole in (max(below, 1), below + 1):
            cost = stiffness * (abs(best) - whole) ** 2 / 2 + bits + _BITS_A_DOUBLING * math.log2(whole)
            least, size = (cost, whole) if cost < least else (least, size)
    elif gain < min(2 * firmness, 1) * (bits + _BITS_A_DOUBLING * math.log2(max(size, 1))):
        size = 0
    else:
        size = max(size - _SHRINKING * bits / (knee + (size if firmness >= 0.5 else abs(old))) / stiffness, 0)
    return math.copysign(size, best)


@inline
def _moments(table: np.ndarray, runs: np.ndarray, scales: Any, centre: Any, cached: np.ndarray) -> tuple[float, float]:
    """The weighted sums of a basis function times the residual, and times itself. Its values are left in `cached`."""
    moment = mass = splat(0.0)
    done = 0
    for run in range(len(runs)):
        start, stop = runs[run, 0], runs[run, 1]
        for sample in range(start, stop, LANES):
            function = _function_at(table, sample, scales, centre) * first_lanes(stop - sample)
            store(cached, done + sample - start, function)
            weighted = function * load(table, WEIGHT * table.shape[1] + sample)
            moment = fma(weighted, load(table, RESIDUAL * table.shape[1] + sample), moment)
            mass = fma(weighted, function, mass)
        done += stop - start
    return total(moment) / 216, total(mass) / 216**2


@inline
def _subtract(table: np.ndarray, runs: np.ndarray, cached: np.ndarray, height: float) -> None:
    done = 0
    for run in range(len(runs)):
        start, stop = runs[run, 0], runs[run, 1]
        for sample in range(start, stop, LANES):
            place = RESIDUAL * table.shape[1] + sample
            left = fma(load(cached, done + sample - start), -height / 216, load(table, place))
            store_some(table, place, left, stop - sample)
        done += stop - start


@jit
def _visit(chosen: np.ndarray, level: Any, table: np.ndarray, cached: np.ndarray, spans: int, rule: Any) -> None:
    places, costs, starts, runs, fixed, values = level
    multiplier, unit, knee, firmness = rule
    for n in chosen:
        old, place, step = values[n], places[n], unit * costs[n, 1]
        a, b, c = stretch(place[KIND], 0), stretch(place[KIND], 1), stretch(place[KIND], 2)
        scales, centre = (spans / a, spans / b, spans / c), (place[NODE] / a, place[NODE + 1] / b, place[NODE + 2] / c)
        own, new = runs[starts[n] : starts[n + 1]], fixed[n]
        if new * step == old and firmness <= 1:
            continue
        moment, mass = _moments(table, own, scales, centre, cached)
        if np.isnan(new) or firmness > 1:
            stiffness = mass * step * step / multiplier + 1 / _TRUST**2
            best = old / step + moment * step / multiplier / stiffness
            new = _best_value(old / step, best, stiffness, costs[n, 0], knee, firmness)
            if abs(new - np.rint(new)) <= firmness - 0.5 and (np.rint(new) or firmness >= 1):
                fixed[n] = new = np.rint(new)
        values[n] = new * step
        if values[n] != old:
            _subtract(table, own, cached, values[n] - old)
