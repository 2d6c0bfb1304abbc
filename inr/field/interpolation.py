"""The natural cubic spline through a grid's samples, as one level of dense patches."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from inr.field.filling import fill_missing
from inr.field.frame import Frame
from inr.field.model import whole_box
from inr.field.patch_model import PatchModel
from inr.field.patches import Layout, PatchLevel, lane_order
from inr.runtime.memory import require_memory
from inr.splines.patch_axis import MAX_SIDE

_MARGIN = 12
"""Enough for the precision of float32."""


def interpolate(frame: Frame, read: Callable[[], np.ndarray]) -> PatchModel:
    """`read` gives the samples, (..., C). Those outside the frame's limits, such as NaN, are bridged."""
    assert frame.grid is not None and frame.limits is not None
    shape, order = frame.grid.shape, lane_order(frame.grid.shape)
    layout = Layout.of([shape[d] for d in order], 1, [MAX_SIDE] * len(shape))
    require_memory(24 * math.prod(layout.patches) * layout.block_size * frame.channels, "interpolating the samples")
    chunk, samples = layout.empty_chunk(whole_box(layout.patches), np.ones(frame.channels)), read()
    values = frame.from_samples(samples.transpose(*order, -1))
    for c, plane in enumerate(samples.transpose(-1, *order)):
        fill_missing(values[c], ~((plane >= frame.limits[0, c]) & (plane <= frame.limits[1, c])))
    layout.interpolate([chunk], values, 0, _MARGIN)
    return PatchModel([PatchLevel.of(layout, [chunk])], shape, frame.channels)
