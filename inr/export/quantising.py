"""Choosing the step at which a trained field is stored."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable

from inr.codec import container
from inr.codec.networks import Network, NetworkQuantiser
from inr.codec.sections import Encoded
from inr.codec.trained import SplineQuantiser
from inr.errors import InrError
from inr.models.record import Record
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
        # A signal's frame normalises its values. Those of a bare model may have any scales.
        is_normalised = field.frame.is_shape or bool((field.frame.scale != 1).any() or field.frame.offset.any())
        self._quantiser = (
            NetworkQuantiser(model, field.frame)
            if isinstance(model, Network)
            else SplineQuantiser(model, own_scales=not is_normalised)
        )
        self._unit = 1.0 if is_normalised else self._quantiser.spread or 1.0

    def at(self, error: float) -> Record:
        """The field, rounded so that the RMS error of the model's values is about `error`."""
        section = self._quantiser.section(self._quantiser.step_for(error))
        return self._field.with_model(Encoded(*section, self._field.frame))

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
    missed = f"psnr is {psnr:g}, but the most that this model reaches is {reached:.2f}"
    return stored, None if reached >= psnr else missed
