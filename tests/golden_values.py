"""What the `values` beside a golden file are of."""

import dataclasses

import numpy as np

from inr.codec.lossless import StoredSamples
from inr.codec.patches.model import PatchModel
from inr.field.field import Field
from inr.models.record import Record, record_of


def model_alone(field):
    """A grid's field without clipping, overlays or post-filter."""
    model, frame = record_of(field).model, field.frame
    if frame.grid is None or isinstance(model, StoredSamples):
        return field
    if isinstance(model, PatchModel):
        model = PatchModel(model.levels, frame.grid.shape, frame.channels)
    return Field(Record(model, dataclasses.replace(frame, limits=np.outer([-np.inf, np.inf], np.ones(frame.channels)))))
