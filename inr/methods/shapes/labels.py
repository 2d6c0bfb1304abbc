"""The solid that a recipe's keys make of a shape, its samples, and the anchors that its file can afford."""

from __future__ import annotations

import math

import numpy as np

from inr.datamodules import SdfDataModule
from inr.errors import InrError
from inr.geometry.solid import Solid
from inr.geometry.widening import RADIUS
from inr.methods.base import Job
from inr.methods.options import ShapeOptions
from inr.methods.shapes import DescentOptions
from inr.models.exterior import choose_anchors

THINNEST_WALL = 0.6
"""In knots: the thinnest wall or gap that a level can hold."""

_WIDTH = 0.5
"""Of the tolerance: narrower walls and gaps are widened."""
_VOLUME = 0.01
"""The share of the volume that this may add or take away. If it is more, a width is tried that is `_NARROWER`."""
_NARROWER = 0.75
_SEARCHED = 60_000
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


def widened(solid: Solid, tolerance: float, options: DescentOptions, is_strict: bool) -> tuple[Solid, float]:
    """The solid to aim at, and the width of its narrowest walls and gaps.

    That is as much as the tolerance and the volume allow. A tolerance that `is_strict` comes before the volume.
    """
    width, least = _WIDTH * tolerance, THINNEST_WALL / options.finest * float(np.ptp(solid.shape.box[:, 0]))
    widest = places = solid.narrow_places(width, _SEARCHED)
    while solid.volume and RADIUS * width * sum(area for _, area in places.values()) > _VOLUME * solid.volume:
        if _NARROWER * width < least:
            if is_strict:
                return solid.widened(_WIDTH * tolerance, widest), _WIDTH * tolerance
            side, (points, _) = max(places.items(), key=lambda item: item[1][1])
            raise refusal(solid, points[0], f"a {'gap' if side > 0 else 'wall'} is under {width:.2g} across")
        width *= _NARROWER
        places = solid.narrow_places(width, _SEARCHED)
    return solid.widened(width, places), width


def refusal(solid: Solid, point: np.ndarray, cause: str) -> InrError:
    place = ", ".join(f"{x:.6g}" for x in point)
    return InrError(
        f"{solid.shape.name}: near ({place}) {cause}, which is past the limits of a fit to a tolerance; "
        "give a larger max_error, or params for the best fit of that size"
    )


def limit_anchors(data: SdfDataModule, most_bytes: int | None) -> None:
    assert data.anchors is not None
    if most_bytes is not None and data.anchors.nbytes > _ANCHOR_SHARE * most_bytes:
        most = max(8, int(2 * _ANCHOR_SHARE * most_bytes / 4))
        data.anchors = choose_anchors(data.solid, data.frame.bounds, min(most, len(data.anchors)), _LOOSE)
