"""The MLP post-filter, which corrects a sample from the differences round it. It is read, and never written."""

from __future__ import annotations

import itertools
import math

import numpy as np

from inr.codec.binary import DamagedFile, Reader
from inr.codec.integers import decode_integers
from inr.codec.patches.model import PatchModel
from inr.codec.patches.transforms import Array
from inr.models.frame import Frame
from inr.models.model import Sink
from inr.runtime.compiling import inline, jit
from inr.runtime.lanes import LANES, fma, larger, load, load_some, smaller, splat, stack_floats, store, store_some
from inr.runtime.threads import in_parallel
from inr.signals.boxes import Box, box_shape, whole_box, widened

MAX_CHANNELS = 4
MAX_HIDDEN = 32
HALO = 2
LIMIT = 2.0
"""Differences are cut to so many steps."""
_MOST_INPUTS = 96
_INPUTS, _HIDDEN = _MOST_INPUTS * LANES, MAX_HIDDEN * LANES


class FilteredModel(PatchModel):
    """The MLP's inputs are a stencil's differences in units, the values, and for each axis whether the sample is the
    first (-1) or the last (1) of a fine patch. Two ReLU layers follow, and then the change, in units."""

    def __init__(self, inner: PatchModel, reader: Reader) -> None:
        super().__init__(inner.levels, inner.shape, inner.channels, inner.bilateral)
        dims, channels = len(self.shape), self.channels
        if channels > MAX_CHANNELS:
            raise DamagedFile("it has a filter for too many channels")
        # The first channel has the offsets of its first and second derivatives, mixed ones too, at one and two samples.
        # The others have only the nearest.
        offsets = itertools.product(range(channels), *[range(-HALO, HALO + 1)] * dims)
        self._taps = np.array([(c, *o) for c, *o in offsets if 0 < sum(map(abs, o)) <= (1 if c else HALO)])
        hidden = [reader.number("a filter's width", 1, MAX_HIDDEN) for _ in range(2)]
        self._units = reader.reals("a filter's unit", "f4", channels, low=1e-20)
        quanta = reader.reals("a filter's quantum", "f2", 3).astype(np.float32)
        widths = len(self._taps) + channels + dims, *hidden, channels
        shapes = [(outputs, inputs + 1) for inputs, outputs in itertools.pairwise(widths)]  # The bias is last.
        ends = np.prod(shapes, axis=1).cumsum()
        parts = np.split(decode_integers(reader.blob(), (1, ends[-1]))[0].astype(np.float32), ends[:-1])
        reader.finish()
        self._layers = tuple(part.reshape(shape) * quantum for part, shape, quantum in zip(parts, shapes, quanta))
        self._inner = inner

    @property
    def parameters(self) -> int:
        return super().parameters + sum(layer.size for layer in self._layers)

    def describe(self) -> dict[str, object]:
        return super().describe() | {"filter": [len(layer) for layer in self._layers]}

    def decode(self, frame: Frame, box: Box, sink: Sink) -> None:
        padded, borders = _surroundings(self._inner, frame, box)
        shape = box_shape(box)
        strides, taps = np.array(padded.strides) // padded.itemsize, self._taps
        lines = np.ascontiguousarray(np.indices(shape[:-1]).reshape(len(shape) - 1, math.prod(shape[:-1])).T)
        starts = (lines + HALO) @ strides[1:-1] + HALO
        arguments = padded.reshape(self.channels, -1), taps[:, 0].copy(), taps[:, 1:] @ strides[1:], borders
        rows = shape[0] if len(shape) > 1 else 1
        per_row = len(lines) // rows

        def work(start: int, stop: int) -> None:
            own = slice(start * per_row, stop * per_row)
            values = np.empty((self.channels, (stop - start) * per_row, shape[-1]), np.float32)
            _filter(arguments, lines[own], starts[own], self._units, self._layers, values)
            where = (slice(start, stop), *whole_box(shape[1:])) if len(shape) > 1 else whole_box(shape)
            sink(where, values.reshape(self.channels, *box_shape(where)))

        in_parallel(work, rows, max(1, (1 << 15) // (per_row * shape[-1])))


def _surroundings(model: PatchModel, frame: Frame, box: Box) -> tuple[np.ndarray, np.ndarray]:
    """Values in `box` and `HALO` round it, repeating the grid's edges; and its border flags, (D, longest side)."""
    assert frame.grid is not None
    wider = widened(box, HALO, frame.grid.shape)
    beyond = [(HALO - (own.start - wide.start), HALO - (wide.stop - own.stop)) for own, wide in zip(box, wider)]
    borders = np.zeros((len(box), max(box_shape(box))), np.float32)
    for axis, d in zip(model.levels[-1].layout.axes, model.order):
        x, cuts = np.arange(box[d].start, box[d].stop), axis.cuts[1:-1] * axis.per_knot
        borders[d, : len(x)] = np.isin(x + 1, cuts).astype(np.float32) - np.isin(x, cuts)
    return np.pad(model.values_in(frame, wider), [(0, 0), *beyond], "edge"), borders


@inline
def _neuron(layer: np.ndarray, row: int, inputs: object) -> object:
    count = layer.shape[1] - 1
    even, odd = splat(layer[row, count]), splat(0.0)
    for n in range(0, count - 1, 2):
        even = fma(load(inputs, n * LANES), layer[row, n], even)
        odd = fma(load(inputs, (n + 1) * LANES), layer[row, n + 1], odd)
    return (fma(load(inputs, (count - 1) * LANES), layer[row, count - 1], even) if count & 1 else even) + odd


@jit
def _filter(source: tuple, lines: Array, starts: Array, units: Array, layers: tuple, out: Array) -> None:
    (padded, channels, offsets, borders), (first, second, third) = source, layers
    inputs, hidden, deeper = stack_floats(_INPUTS), stack_floats(_HIDDEN), stack_floats(_HIDDEN)
    plane, length, last, taps = padded.shape[1], out.shape[2], len(borders) - 1, len(offsets)
    for line in range(len(starts)):
        for d in range(last):
            store(inputs, (taps + len(units) + d) * LANES, splat(borders[d, lines[line, d]]))
        for x in range(0, length, LANES):
            here, count = starts[line] + x, length - x
            for c in range(len(units)):
                store(inputs, (taps + c) * LANES, load_some(padded, c * plane + here, count))
            for n in range(taps):
                c = channels[n]
                change = load_some(padded, c * plane + here + offsets[n], count) - load(inputs, (taps + c) * LANES)
                store(inputs, n * LANES, smaller(larger(change / units[c], -LIMIT), LIMIT))
            store(inputs, (taps + len(units) + last) * LANES, load_some(borders, last * borders.shape[1] + x, count))
            for row in range(len(first)):
                store(hidden, row * LANES, larger(_neuron(first, row, inputs), 0))
            for row in range(len(second)):
                store(deeper, row * LANES, larger(_neuron(second, row, hidden), 0))
            for c in range(len(units)):
                filtered = fma(_neuron(third, c, deeper), units[c], load(inputs, (taps + c) * LANES))
                store_some(out, (c * len(starts) + line) * length + x, filtered, count)
