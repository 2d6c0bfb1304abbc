"""What a `Field` asks of the thing that it wraps."""

from __future__ import annotations

import abc
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from inr.errors import InrError
from inr.models.frame import Frame

if TYPE_CHECKING:
    from inr.models.spline import Spline

Box = tuple[slice, ...]
"""A half-open range of indices along each axis, with every start and stop given."""
Sink = Callable[[Box, np.ndarray], None]
"""Receives a part of a tensor grid: where it lies, and its float32 values, (C, ...). Any thread may call it."""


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
    first, second = (
        tuple(slice(s.start - own.start, s.stop - own.start) for s, own in zip(shared, box)) for box in (a, b)
    )
    return first, second


@functools.cache
def even_sides(shape: tuple[int, ...], samples: int) -> list[int]:
    """The sides of a box of about so many samples, as near a cube as `shape` allows."""
    sides, left = list(shape), float(samples)
    for done, axis in enumerate(np.argsort(shape)):
        sides[axis] = max(1, min(shape[axis], round(left ** (1 / (len(shape) - done)))))
        left /= sides[axis]
    return sides


class Overlay(Protocol):
    """What makes some of a grid's decoded samples exact."""

    section: tuple[int, bytes]
    rests_on_model: bool
    """Whether it is right only for the model that it was made with."""
    marked: Any
    """The values that it gives to many samples."""

    def apply(self, box: Box, samples: np.ndarray) -> None:
        """Change `samples`, (..., C), the decoded contents of `box`, in place."""


class Model(abc.ABC):
    """A function from a frame's box to its normalised values."""

    @property
    @abc.abstractmethod
    def parameters(self) -> int:
        """The stored numbers that were fitted."""

    @abc.abstractmethod
    def as_spline(self) -> Spline:
        """The same function in the evaluation layout."""

    @abc.abstractmethod
    def sample(self, frame: Frame, positions: Sequence[np.ndarray], sink: Sink) -> None:
        """Pass the values on the tensor grid of `positions`, rising along each axis and inside the box, to `sink`."""

    def derivatives(self, frame: Frame, points: np.ndarray, highest: int) -> np.ndarray:
        """The derivatives `orders.up_to(D, highest)` at (N, D) points, clamped to the box: float32 (N, K, C)."""
        return self.as_spline().derivatives(frame, points, highest)

    def decode(self, frame: Frame, box: Box, sink: Sink) -> None:
        """`sample` at a grid's own samples in `box`."""
        self.sample(frame, [np.arange(interval.start, interval.stop, dtype=np.float64) for interval in box], sink)

    def read(self, frame: Frame, box: Box) -> np.ndarray:
        """`decode`, rounded and clipped to the grid's stored type: (..., C)."""
        assert frame.grid is not None
        out = np.empty((*box_shape(box), frame.channels), frame.grid.dtype)
        self.decode(frame, box, lambda where, values: np.copyto(out[where], frame.to_samples(values)))
        return out

    def values_in(self, frame: Frame, box: Box) -> np.ndarray:
        """`decode` as one array: (C, ...)."""
        out = np.empty((frame.channels, *box_shape(box)), np.float32)
        self.decode(frame, box, lambda where, values: np.copyto(out[:, *where], values))
        return out

    def values_at(self, frame: Frame, positions: Sequence[np.ndarray]) -> np.ndarray:
        """`sample` as one array: (C, ...)."""
        out = np.empty((frame.channels, *map(len, positions)), np.float32)
        self.sample(frame, positions, lambda where, values: np.copyto(out[:, *where], values))
        return out

    def describe(self) -> dict[str, object]:
        """What `inr info` tells of the model."""
        return self.as_spline().describe()


class SampledModel(Model):
    """A model of a grid's samples alone. Between them, its field is an `Interpolant`."""

    is_lossless = False
    """Whether `read` gives the samples as they were, and there is nothing to `decode`."""

    def as_spline(self) -> Spline:
        raise InrError("this model holds only a grid's samples; use its field's as_spline")

    def sample(self, frame: Frame, positions: Sequence[np.ndarray], sink: Sink) -> None:
        self.as_spline().sample(frame, positions, sink)
