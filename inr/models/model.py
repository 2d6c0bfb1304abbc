"""What a `Field` asks of the thing that it wraps."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.models.frame import Frame
from inr.signals.boxes import Box, box_shape

Sink = Callable[[Box, np.ndarray], None]
"""Receives a part of a tensor grid: where it lies, and its float32 values, (C, ...). Any thread may call it."""


class Overlay(abc.ABC):
    """What makes some of a grid's decoded samples exact."""

    section: tuple[int, bytes]
    rests_on_model = False
    """Whether it is right only for the model that it was made with."""
    marked: Any = ()
    """The values that it gives to many samples."""

    @abc.abstractmethod
    def apply(self, box: Box, samples: np.ndarray) -> None:
        """Change `samples`, (..., C), the decoded contents of `box`, in place."""


class Model(abc.ABC):
    """A function from a frame's box to its normalised values."""

    predates_nodata = False
    """Whether only releases that could not declare no-data wrote its kind."""

    @property
    @abc.abstractmethod
    def parameters(self) -> int:
        """The stored numbers that were fitted."""

    @abc.abstractmethod
    def as_spline(self) -> Any:
        """The same function in the evaluation layout: a `Spline`, which is itself a model."""

    def sample(self, frame: Frame, positions: Sequence[np.ndarray], sink: Sink) -> None:
        """Pass the values on the tensor grid of `positions`, rising along each axis and inside the box, to `sink`."""
        self.as_spline().sample(frame, positions, sink)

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


@dataclass(frozen=True, eq=False)
class Stored(abc.ABC):
    """A model with the tag and the bytes of its section, so that saving it again changes nothing."""

    tag: int
    payload: bytes
    frame: Frame

    @property
    @abc.abstractmethod
    def model(self) -> Model: ...

    @property
    def section(self) -> tuple[int, bytes]:
        return self.tag, self.payload


class SampledModel(Model):
    """A model of a grid's samples alone. Between them, its field is an `Interpolant`."""

    is_lossless = False
    """Whether `read` gives the samples as they were, and there is nothing to `decode`."""

    def as_spline(self) -> Any:
        raise InrError("this model holds only a grid's samples; use its field's as_spline")
