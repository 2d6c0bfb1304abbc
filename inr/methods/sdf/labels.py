"""The solid that a recipe's keys make of a shape, its samples, and the anchors that its file can afford."""

from __future__ import annotations

import math

from inr.datamodules import SdfDataModule
from inr.field.exterior import choose_anchors
from inr.geometry.solid import Solid
from inr.methods.base import Job
from inr.methods.options import ShapeOptions

_ANCHOR_SHARE = 0.1
_LOOSE = 0.024
"""Anchors that take more than that share of a file are chosen to this tolerance, and may take twice as much."""
_SHELL = 1.2
"""An open surface's thickness, over the tolerance. Half of it is on each side, which leaves the fit some room."""
_THINNEST_SHELL = 0.008
"""Of the longest side, under a budget: two cells of its default mesh."""


def solid_of(job: Job, options: ShapeOptions, budget: int, tolerance: float | None = None) -> Solid:
    """A shell is within the `tolerance`, or else as thin as so many parameters can hold."""
    thickness = (
        _SHELL * tolerance if tolerance else max(2 / math.sqrt(budget), _THINNEST_SHELL) * job.signal.longest_side
    )
    return Solid(job.signal, options.thickness or thickness, options.room)


def limit_anchors(data: SdfDataModule, most_bytes: int | None) -> None:
    assert data.anchors is not None
    if most_bytes is not None and data.anchors.nbytes > _ANCHOR_SHARE * most_bytes:
        most = max(8, int(2 * _ANCHOR_SHARE * most_bytes / 4))
        data.anchors = choose_anchors(data.solid, data.frame.bounds, min(most, len(data.anchors)), _LOOSE)
