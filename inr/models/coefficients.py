"""The B-spline coefficients of the natural cubic spline through a grid of values, made on demand in a bounded cache.

A chunk's coefficients are solved from its own values and a margin round them, so they never depend on what was asked
before. A chunk is kept as the cells of `kernels.cardinal`, and a constant cell takes no room. The first few points in
a chunk of a large grid are each computed from the samples round them instead, which agrees to the last few bits.
"""

from __future__ import annotations

import functools
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from inr.kernels import cardinal
from inr.kernels.orders import up_to
from inr.runtime.memory import available_memory, require_memory
from inr.runtime.threads import in_parallel, thread_count
from inr.signals.boxes import Box, box_shape, even_sides, overlap, widened
from inr.signals.filling import fill_missing

Place = tuple[int, ...]
"""A chunk's position along each axis."""

MOST_BYTES = 1 << 31
"""In the cache of one field, or a quarter of the free memory if that is less."""
_SMALL_BYTES = 1 << 26
_MARGIN = 12
"""A value's effect on a coefficient falls 3.7 times with each sample between them: to 1.4e-7 over this many."""
_CHUNK_SAMPLES = {1: 1 << 16, 2: 1 << 16, 3: 1 << 18, 4: 1 << 20}
_CHUNK_NUMBERS = 1 << 22
_LEAST_SIDE = 32
"""Of a chunk with many channels. A smaller one would be mostly margin."""
_BATCH_NUMBERS = 1 << 24
"""In neighbouring chunks that are read at once."""
_LONE_POINTS = 8
"""So many points, each from its own samples, cost about what their chunk does."""
_FEW_CHUNKS = 16
"""A grid of no more than these is soon solved whole."""
_POINT_NUMBERS = 1 << 17
"""Results for one thread to compute at a time."""


class Coefficients:
    """`read(box)` gives the values of a grid of `shape` in a new array, (..., C). NaN there is bridged.

    Along an axis of N samples there are N + 2 coefficients, the i-th centred on index i - 1; or one, if N is 1.
    """

    def __init__(self, shape: Sequence[int], channels: int, dtype: type, read: Callable[[Box], np.ndarray]) -> None:
        self.shape = tuple(shape)
        self.sizes = tuple(n + 2 if n > 1 else 1 for n in shape)
        self._channels = channels
        self._like: np.ndarray = np.zeros(0, dtype)
        self._read = read

        self._shift = 5 if sum(n > 1 for n in shape) <= 2 else 4
        self._spans = np.maximum(np.array(shape) - 1, 1)
        self._cell_spans = np.minimum(self._spans, 1 << self._shift)
        self._cell_shape = tuple(int(spans) + 3 if n > 1 else 1 for spans, n in zip(self._cell_spans, shape))
        self._strides = tuple(math.prod(self._cell_shape[d + 1 :]) * channels * (n > 1) for d, n in enumerate(shape))
        self._addresses = np.zeros(-(-self._spans // self._cell_spans), np.int64)

        samples = max(_LEAST_SIDE ** len(shape), min(_CHUNK_SAMPLES[len(shape)], _CHUNK_NUMBERS // channels))
        self._chunk_cells = -(-np.array(even_sides(tuple(self._spans.tolist()), samples)) // self._cell_spans)
        self._sides = (self._chunk_cells * self._cell_spans).tolist()
        self._counts = tuple((-(-np.array(self._addresses.shape) // self._chunk_cells)).tolist())
        self._batch = np.array(even_sides(self._counts, max(1, _BATCH_NUMBERS // (samples * channels))))
        self._chunks: dict[Place, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}
        """Oldest first: which of its cells vary, those cells, and the value of each of the others."""
        self._asked = np.zeros(math.prod(self._counts), np.int64)
        """For each chunk, the points that have found it absent."""
        self._bytes = 0
        self._lock = threading.Lock()

    def derivatives(self, points: np.ndarray, highest: int, offset: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The derivatives `orders.up_to(D, highest)` of `offset + scale * spline` at (N, D) points: (N, K, C)."""
        orders = np.array(up_to(len(self.shape), highest))
        with self._lock:
            out, absent, cells = self._evaluate(points, orders, offset, scale)
            if len(absent):
                places = np.transpose(np.unravel_index(cells, self._addresses.shape)) // self._chunk_cells
                chunks = np.ravel_multi_index(tuple(places.T), self._counts)
                np.add.at(self._asked, chunks, 1)
                lone = np.flatnonzero((self._asked[chunks] <= _LONE_POINTS) & (len(self._asked) > _FEW_CHUNKS))
                if len(lone := lone[np.argsort(chunks[lone])]):
                    out[absent[lone]] = found = self._from_samples(points[absent[lone]], orders) * scale
                    out[absent[lone], 0] += offset
                    # A missing sample is bridged from its whole chunk.
                    done = lone[~np.isnan(found).any(axis=(1, 2))]
                    absent, places = np.delete(absent, done), np.delete(places, done, 0)
            if len(absent):
                for members in _groups(np.ravel_multi_index(tuple((places // self._batch).T), self._counts)):
                    wanted = np.unique(np.ravel_multi_index(tuple(places[members].T), self._counts))
                    self._load(zip(*(at.tolist() for at in np.unravel_index(wanted, self._counts))))
                    out[absent[members]] = self._evaluate(points[absent[members]], orders, offset, scale)[0]
        return out

    def within(self, box: Box) -> np.ndarray:
        """The coefficients in a box of `sizes`: (..., C)."""
        require_memory(math.prod(box_shape(box)) * self._channels * self._like.itemsize, "interpolating the samples")
        out = np.empty((*box_shape(box), self._channels), self._like.dtype)
        ranges = [
            range(min(interval.start // side, count - 1), min((interval.stop - 1) // side, count - 1) + 1)
            for interval, side, count in zip(box, self._sides, self._counts)
        ]
        batches: dict[Place, list[Place]] = {}
        for place in itertools.product(*ranges):
            batches.setdefault(tuple(place // self._batch), []).append(place)
        with self._lock:
            for places in batches.values():
                self._load(places)
                for place in places:
                    own, coefficients = self._joined(place)
                    in_box, in_chunk = overlap(box, own)
                    out[in_box] = coefficients[in_chunk]
        return out

    def _from_samples(self, points: np.ndarray, orders: np.ndarray) -> np.ndarray:
        """(N, K, C), each as a weighted sum of the samples in a window. Along an axis, a sample's weight is the spline
        through a one there and zeros elsewhere."""
        sides, out = np.minimum(self.shape, 2 * _MARGIN + 2), np.empty((len(points), len(orders), self._channels))
        starts, weights = np.clip(np.floor(np.nan_to_num(points)) - _MARGIN, 0, self.shape - sides).astype(int), []
        for d, side in enumerate(sides.tolist()):
            ones = Coefficients([side], side, np.float64, np.eye(side).__getitem__)
            local = points[:, d : d + 1] - starts[:, d : d + 1]
            weights.append(ones.derivatives(local, 2, np.zeros(side), np.ones(side))[:, orders[:, d]])

        def work(start: int, stop: int) -> None:
            for n in range(start, stop):
                values = self._read(tuple(map(slice, starts[n].tolist(), (starts[n] + sides).tolist())))[None]
                for axis in weights:
                    values = axis[n, :, None] @ values.reshape(len(values), axis.shape[2], -1)
                out[n] = values[:, 0]

        in_parallel(work, len(points), -(-len(points) // thread_count()))
        return out

    def _evaluate(
        self, points: np.ndarray, orders: np.ndarray, offset: np.ndarray, scale: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The results; the points that have none yet, as their cells are absent; and those cells."""
        out = np.empty((len(points), len(orders), self._channels))
        layout = self._like, tuple(n - 1 for n in self.shape), self._addresses.shape, self._shift, self._strides
        found = [np.zeros((0, 2), np.int64)]

        def work(start: int, stop: int) -> None:
            absent = np.empty((stop - start, 2), np.int64)
            arguments = self._addresses.ravel(), *layout, orders, offset, scale, out[start:stop], absent
            scratch = np.empty(4 * self._channels)
            if count := cardinal.evaluate(points[start:stop], *arguments, scratch):
                found.append(absent[:count] + np.array([start, 0]))

        in_parallel(work, len(points), max(1, _POINT_NUMBERS // (len(orders) * self._channels)))
        absent, cells = np.concatenate(found).T
        return out, absent, cells

    def _load(self, places: Iterable[Place]) -> None:
        """Make those of a batch of chunks that are absent. Others are dropped if the cache is full."""
        wanted = set(places)
        new = sorted(wanted - self._chunks.keys())
        if not new:
            return
        while self._bytes > _SMALL_BYTES and self._bytes > self._most_bytes and not wanted >= self._chunks.keys():
            oldest = next(place for place in self._chunks if place not in wanted)
            self._addresses[self._cells(oldest)] = 0
            self._bytes -= sum(array.nbytes for array in self._chunks.pop(oldest))
        windows = [self._window(place) for place in new]
        hull = tuple(slice(min(i.start for i in each), max(i.stop for i in each)) for each in zip(*windows))
        numbers = sum(math.prod(box_shape(window)) for window in windows)
        require_memory(8 * min(numbers, math.prod(box_shape(hull))) * self._channels, "interpolating the samples")
        if math.prod(box_shape(hull)) > 2 * numbers:  # They are few and far apart.
            parts = [self._read(window) for window in windows]
        else:
            whole = self._read(hull)
            parts = [whole[overlap(hull, window)[0]] for window in windows]
        made = {}
        in_parallel(lambda n, _: made.update({new[n]: self._solved(new[n], parts[n])}), len(new))
        # One large array gets huge pages, which speed up random reads. The oldest go first, so it is freed whole.
        arrays = [*(made[place][1].ravel() for place in new), np.zeros(3 * self._channels, self._like.dtype)]
        joined = np.split(np.concatenate(arrays), np.cumsum([array.size for array in arrays[:-1]]))
        for place, own in zip(new, joined):
            varies, cells, constants = made[place][0], own.reshape(made[place][1].shape), made[place][2]
            self._chunks[place] = varies, cells, constants
            self._bytes += varies.nbytes + cells.nbytes + constants.nbytes
            addresses = self._addresses[self._cells(place)]
            addresses[varies] = cells.ctypes.data + cells.strides[0] * np.arange(len(cells))
            addresses[~varies] = constants.ctypes.data + constants.strides[0] * np.arange(len(constants))
            addresses[~varies] += cardinal.CONSTANT

    @functools.cached_property
    def _most_bytes(self) -> int:
        return min(MOST_BYTES, available_memory() // 4)

    def _cells(self, place: Place) -> Box:
        sides = self._chunk_cells.tolist()
        return tuple(slice(i * k, min((i + 1) * k, n)) for i, k, n in zip(place, sides, self._addresses.shape))

    def _centres(self, place: Place) -> Box:
        """The samples that a chunk's coefficients are centred on. They may pass the grid's ends."""
        return tuple(
            slice(cells.start * spans - 1, cells.stop * spans + 2) if n > 1 else slice(0, 1)
            for cells, spans, n in zip(self._cells(place), self._cell_spans.tolist(), self.shape)
        )

    def _window(self, place: Place) -> Box:
        return widened(self._centres(place), _MARGIN, self.shape)

    def _solved(self, place: Place, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A chunk, from the values in its window."""
        counts = box_shape(self._cells(place))
        values = np.array(values, self._like.dtype, order="C")
        if (missing := np.isnan(values)).any():
            for c in range(self._channels):
                fill_missing(values[..., c], missing[..., c])
        rows = values.reshape(-1, self._channels)
        if np.array_equal(rows[1:], rows[:-1]):
            return np.zeros(counts, bool), self._like, np.tile(rows[0], (math.prod(counts), 1))
        for axis, (centres, window) in enumerate(zip(self._centres(place), self._window(place))):
            cardinal.solve_along(values, axis)
            values = _extrapolated(values, axis, np.arange(centres.start, centres.stop) - window.start)
        views: Any = sliding_window_view(values, (*self._cell_shape, self._channels))
        cells = views[*(slice(None, None, spans) for spans in self._cell_spans), 0].copy()
        cells = cells.reshape(*counts, -1, self._channels)
        # Coefficients are near one at most, so a change below their type's precision is none.
        changes = np.abs(cells - cells[..., :1, :]).reshape(*counts, -1)
        varies = changes.max(axis=-1) > np.finfo(cells.dtype).eps
        return varies, cells[varies], cells[..., 0, :][~varies]

    def _joined(self, place: Place) -> tuple[Box, np.ndarray]:
        """A box of `sizes` that belongs to this chunk alone, and the coefficients from its start on."""
        varies, cells, constants = self._chunks[place]
        out = np.empty((*box_shape(self._centres(place)), self._channels), self._like.dtype)
        varying, constant = iter(cells), iter(constants)
        for index in np.ndindex(varies.shape):
            box = (slice(i * k, i * k + n) for i, k, n in zip(index, self._cell_spans, self._cell_shape))
            out[*box] = next(varying).reshape(*self._cell_shape, -1) if varies[index] else next(constant)
        ends = zip(place, self._sides, self.sizes, self._counts)
        return tuple(slice(i * side, size if i == n - 1 else (i + 1) * side) for i, side, size, n in ends), out


def _extrapolated(values: np.ndarray, axis: int, indices: np.ndarray) -> np.ndarray:
    """`values.take(indices, axis)`. One past an end is on the line through the last two; the rest is padding."""
    length = values.shape[axis]
    out = values.take(indices, axis, mode="clip")
    source, target = np.moveaxis(values, axis, 0), np.moveaxis(out, axis, 0)
    if indices[0] < 0:
        target[0] = 2 * source[0] - source[1]
    if indices[-1] >= length:
        target[length - indices[0]] = 2 * source[-1] - source[-2]
    return out


def _groups(keys: np.ndarray) -> list[np.ndarray]:
    """The indices of each distinct key, by rising key."""
    order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
