"""Choosing the step at which a trained field is stored."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable

from inr.codec import container
from inr.codec.heads import head_header
from inr.codec.networks import Network, NetworkQuantiser
from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.codec.trained import Quantiser
from inr.errors import InrError
from inr.models.record import Record
from inr.models.spline import HeadedSpline
from inr.runtime.files import PathLike, suffix

FINEST = 1e-7
_COARSEST = 30.0
"""The errors between which a step is sought, in units of the values' range."""
SHARE = 0.12
"""With no target, rounding may add this share of the fit's own error, in quadrature: 0.06 dB."""


class Roundings:
    """The ways to store a trained field, from fine to coarse."""

    def __init__(self, field: Record) -> None:
        self._field, model = field, field.model
        self._quantiser: Quantiser | NetworkQuantiser
        if isinstance(model, Network):
            self._tag, self._header, self._quantiser = Tag.NETWORK, b"", NetworkQuantiser(model, field.frame)
        elif isinstance(model, HeadedSpline):
            self._tag, self._header, self._quantiser = Tag.NETWORK, head_header(model), Quantiser(model)
        else:
            self._tag, self._header, self._quantiser = Tag.SPLINE, b"", Quantiser(model.as_spline())
        # Only a field with no signal's frame has values that are not normalised.
        is_normalised = field.frame.grid is not None or field.frame.is_shape or (field.frame.scale != 1).any()
        self._unit = 1.0 if is_normalised else self._quantiser.spread or 1.0

    def at(self, error: float) -> Record:
        """The field, rounded so that the RMS error of the model's values is about `error`."""
        payload = self._header + self._quantiser.encode(self._quantiser.step_for(error))
        return self._field.with_model(Encoded(self._tag, payload, self._field.frame))

    def within_bytes(self, most: int) -> Record:
        """The finest whose file is that small, or else the coarsest."""
        return self._boundary(lambda field: len(container.encode(field)) <= most, _COARSEST, FINEST)

    def coarsest(self, meets: Callable[[Record], bool]) -> Record:
        """The coarsest that meets a target of quality, or else the finest."""
        return self._boundary(meets, FINEST, _COARSEST)

    def _boundary(self, meets: Callable[[Record], bool], safe: float, bold: float) -> Record:
        safe, bold = safe * self._unit, bold * self._unit
        while abs(math.log(safe / bold)) > 0.004:
            middle = math.sqrt(safe * bold)
            safe, bold = (middle, bold) if meets(self.at(middle)) else (safe, middle)
        return self.at(safe)


def check_target(path: PathLike, psnr: float | None, bytes: int | None) -> None:
    if psnr is not None and bytes is not None:
        raise InrError("give one target, not both psnr and bytes")
    for name, value in (("psnr", psnr), ("bytes", bytes)):
        if value is not None and not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
            raise InrError(f"{name} is {value!r}; it must be a number above zero")
        if value is not None and suffix(path) != ".inrz":
            raise InrError(f"safetensors are not compressed, so {name} needs a .inrz output")


def for_target(
    field: Record, psnr: float | None, bytes: int | None, measure: Callable[[Record], float]
) -> tuple[Record, str | None]:
    """The rounding that meets the target. If none does: the nearest, and what it reaches. `measure` gives a PSNR."""
    roundings = Roundings(field)
    if bytes is not None:
        size = len(container.encode(stored := roundings.within_bytes(bytes)))
        return stored, None if size <= bytes else f"bytes is {bytes}, but the least that this model takes is {size}"
    assert psnr is not None
    reached = measure(stored := roundings.coarsest(lambda each: measure(each) >= psnr))
    return (
        stored,
        None if reached >= psnr else f"psnr is {psnr:g}, but the most that this model reaches is {reached:.2f}",
    )
