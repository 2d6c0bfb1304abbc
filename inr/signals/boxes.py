"""Boxes of a grid's indices."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

Box = tuple[slice, ...]
"""A half-open range of indices along each axis, with every start and stop given."""


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(interval.stop - interval.start for interval in box)


def whole_box(shape: Sequence[int]) -> Box:
    return tuple(slice(0, n) for n in shape)


def widened(box: Box, margin: int, shape: Sequence[int]) -> Box:
    """`box` and a margin round it, as far as they lie in a grid of `shape`."""
    return tuple(slice(max(own.start - margin, 0), min(own.stop + margin, n)) for own, n in zip(box, shape))


def overlap(a: Box, b: Box) -> tuple[Box, Box]:
    """What two boxes share, counted from the start of each."""
    shared = [slice(max(p.start, q.start), min(p.stop, q.stop)) for p, q in zip(a, b)]
    first, second = ([slice(s.start - own.start, s.stop - own.start) for s, own in zip(shared, box)] for box in (a, b))
    return tuple(first), tuple(second)


@functools.cache
def even_sides(shape: tuple[int, ...], samples: int) -> list[int]:
    """The sides of a box of about so many samples, as near a cube as `shape` allows."""
    sides, left = list(shape), float(samples)
    for done, axis in enumerate(np.argsort(shape)):
        sides[axis] = max(1, min(shape[axis], round(left ** (1 / (len(shape) - done)))))
        left /= sides[axis]
    return sides


_AT_ONCE = 1 << 22


def row_slabs(shape: tuple[int, ...], samples: int = _AT_ONCE) -> Iterator[slice]:
    """The first axis in slabs of about `samples` samples, so that a mapped file is never loaded whole."""
    step = max(1, samples // math.prod(shape[1:]))
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))
