"""From members to their auto-decoder, and from that to a stored collection."""

from __future__ import annotations

import dataclasses

import numpy as np

from inr.codec.collection import encode_collection
from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.datamodules.collection import CollectionDataModule
from inr.errors import DIVERGED, InrError
from inr.methods.base import Fit, Job
from inr.methods.collection import AutoDecoder
from inr.methods.models import factor_callbacks
from inr.models.collection import PLACE, Decoder, SharedModel
from inr.models.record import Record
from inr.nn.collection import CodedSpline
from inr.nn.level import as_array
from inr.runtime.threads import one_blas_thread
from inr.signals.metrics import decibels
from inr.training.modules import CollectionModule

_MEASURED = 256
"""The most members on which the report is measured."""


def prepare(method: AutoDecoder, job: Job) -> Fit:
    members, frame, options, train = job.signal, job.signal.frame, method.collection, method.train
    latent = options.code - PLACE * frame.is_shape
    if latent < 1:
        raise InrError(f"code is {options.code}, but a shape's box takes {PLACE} numbers of it; raise it")
    visits = options.visits * len(members) // options.members
    steps = train.steps if "steps" in train.model_fields_set else max(train.steps, visits)
    data = CollectionDataModule(members, options.members, train.batch, steps, job.seed)
    grid = [max(1, min(n - 3, options.spans)) for n in frame.grid.shape] if frame.grid else options.spans
    model = CodedSpline(frame.dims, latent, options.rank, grid, frame.channels, options.hidden, options.modulation)
    code_lr, prior = (0.03, 4) if frame.is_shape else (0.001, 128)
    codes = members.principal_components(latent)
    module = CollectionModule(model, codes, train.lr or 0.01, options.code_lr or code_lr, options.noise)
    measured = range(0, len(members), -(-len(members) // _MEASURED))

    def stored(shared: SharedModel) -> Record:
        return Record(Encoded(Tag.COLLECTION, encode_collection(shared), frame), frame)

    def squared_error(shared: SharedModel) -> float:
        errors, cube = [], frame.unit(frame.dims, frame.channels)
        for n in measured:
            samples = members.samples(n)
            fitted = shared.member(shared.codes[n]).derivatives(cube, samples.points, 0)
            errors.append(np.nanmean(np.square((fitted[:, 0] - samples.values) * samples.weights())))
        return float(np.mean(errors))

    @one_blas_thread()
    def export() -> Record:
        """The codes are solved again for the rounded model, as `encode` would solve them."""
        level = model.layer.to_arrays()
        rest = model.bias, *model.residual.parameters(), *model.linear.parameters(), *model.modulation.parameters()
        decoder = Decoder(level.coefficients, level.weights, *map(as_array, rest))
        codes = np.hstack([as_array(module.codes), np.reshape(members.places, (len(members), -1))])
        shared = SharedModel(level.lattice, decoder, codes, members.names, 1)
        if not (noise := squared_error(shared)) < np.inf:
            raise InrError(DIVERGED)
        rounded = stored(dataclasses.replace(shared, noise=max(noise, 1e-12) * (options.prior or prior))).model
        assert isinstance(rounded, SharedModel)
        solved = [rounded.encode(members.samples(n)) for n in range(len(members))]
        return stored(dataclasses.replace(rounded, codes=np.array(solved)))

    def measure(field: Record) -> dict[str, float]:
        assert isinstance(field.model, SharedModel)
        error = squared_error(field.model)
        return ({"loss": error} if frame.is_shape else {"psnr": decibels(error)}) | {"members": len(members)}

    return Fit(export, measure, module=module, datamodule=data, callbacks=factor_callbacks(train, 2), steps=steps)
