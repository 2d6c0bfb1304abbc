"""How many distances a shape's fit computes, and how many anchors its file can afford."""

from __future__ import annotations

from inr.datamodules import SdfDataModule
from inr.field.exterior import choose_anchors
from inr.methods.base import Job
from inr.methods.options import ShapeOptions, TrainOptions

_LABELS, _CLOUD_LABELS, _LEAST_LABELS = 40, 5, 200_000
"""For each parameter. Those of a cloud take longer, and its normals do part of their work."""
_ANCHOR_SHARE, _LOOSE = 0.1, 0.024
"""Anchors that take more of a file than this are chosen to a looser tolerance, and may take twice as much."""


def shape_data(job: Job, train: TrainOptions, shape: ShapeOptions, budget: int = 0) -> SdfDataModule:
    useful = max(_LEAST_LABELS, budget * (_CLOUD_LABELS if job.signal.faces is None else _LABELS))
    labels = shape.labels or min(useful, max(train.batch * train.steps // 4, train.batch))
    data = SdfDataModule(job.signal, train.batch, train.steps, job.seed, labels)
    assert data.anchors is not None
    if job.target.bytes is not None and data.anchors.nbytes > _ANCHOR_SHARE * job.target.bytes:
        most = max(8, int(2 * _ANCHOR_SHARE * job.target.bytes / 4))
        data.anchors = choose_anchors(data.solid, data.frame.bounds, min(most, len(data.anchors)), _LOOSE)
    return data
