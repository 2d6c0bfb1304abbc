"""What all fits of a shape start from."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.geometry.meshing import function_mesh
from inr.geometry.solid import Solid, as_mesh
from inr.measures.shapes import ShapeTest
from inr.methods.base import Job
from inr.methods.shapes import TOLERANCE, ShapeMethod
from inr.methods.shapes.colour import Painter
from inr.models.record import Record
from inr.models.shapes import blank_record
from inr.signals.function import Function

_LEAST_TOLERANCE = 1e-5
_LEAST_FOR_FUNCTION = 5e-5
_MESHING = 0.15
"""Of the tolerance, for the mesh that takes a function's place."""
_COLOUR_SHARE = 0.25
"""The most of a budget of bytes."""
_SHELL = 1.3
"""An open surface's thickness, over the tolerance. Half of it is on each side, which leaves the fit some room."""
_THINNEST_SHELL = 0.008
"""Of the longest side, under a budget: two cells of its default mesh."""


class Subject:
    """What a job's signal and keys make: a solid, its file but for the model, and what fits its colours.

    An open surface becomes a shell within the tolerance or, under a `budget`, as thin as that can hold. With no
    `max_error`, the tolerance is this `share` of the longest side.
    """

    def __init__(self, method: ShapeMethod, job: Job, budget: int = 0, share: float = TOLERANCE) -> None:
        signal, options, given, self.spent = job.signal, method.shape, job.target.max_error, 0.0
        if isinstance(signal, Function):
            least = _LEAST_FOR_FUNCTION * np.ptp(signal.bounds, axis=0).max()
            _require_least(given, least, "a function in these bounds")
            signal, self.spent = function_mesh(signal, given and _MESHING * given, _MESHING * share)
        mesh = signal if options.room else as_mesh(signal)
        _require_least(given, _LEAST_TOLERANCE * (side := mesh.longest_side), "this shape")
        self.tolerance = given or share * side
        thickness = _SHELL * self.tolerance
        if budget and not given:
            thickness = max(2 / math.sqrt(budget), _THINNEST_SHELL) * side
        self.solid = Solid(mesh, options.thickness or thickness, options.room)
        self.blank = blank_record(self.solid, job.target.bytes)
        self.test, colours = ShapeTest(self.solid), signal.colours if options.colour else None
        self._missing = {"missing_textures": ", ".join(colours.missing)} if colours and colours.missing else {}
        self.painters: list[Painter] = []
        if colours is not None and not colours.is_blank:
            error = 0.15 * self.tolerance / self.blank.frame.scale[0]
            most = _COLOUR_SHARE * (job.target.bytes or math.inf)
            self.painters = [Painter(signal, self.solid, error, most, method, job.seed)]

    def painted(self, field: Record) -> Record:
        return self.painters[0].paint(field) if self.painters else field

    def colour_metrics(self, field: Record) -> dict[str, Any]:
        return self._missing | (self.painters[0].measure(field) if self.painters else {})

    def measure(self, field: Record) -> dict[str, Any]:
        return self.test.measure_field(field) | self.colour_metrics(field)


def _require_least(max_error: float | None, least: float, what: str) -> None:
    if max_error is not None and max_error < least:
        raise InrError(f"max_error is {max_error:g}; for {what} it must be at least {least:.3g}")
