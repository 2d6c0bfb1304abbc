"""The object that users hold of a collection."""

from __future__ import annotations

from typing import Any

import numpy as np

from inr.errors import InrError
from inr.export import files
from inr.field.field import Field
from inr.formats.members import Members
from inr.formats.options import ReadOptions
from inr.formats.signals import read_mask, read_signal
from inr.models import member_samples
from inr.models.collection import SharedModel
from inr.models.member_samples import Samples
from inr.models.record import Record, record_of
from inr.runtime.files import PathLike, suffix
from inr.runtime.threads import one_blas_thread
from inr.signals.grid import Grid
from inr.signals.shape import Shape
from inr.signals.statistics import left_out_by


class Collection:
    """One shared model, and a code for each of its members. It needs no torch.

    `codes` is (N, code), and `names` has the N members' names in the same order. A shape's code ends with the centre of
    its box and the logarithm of that box's side. After a fit, `report` holds the metrics of the written file.

    Args:
        record: What a file holds. `inr.fit_collection` and `inr.load` give it.
    """

    def __init__(self, record: Record) -> None:
        assert isinstance(record.model, SharedModel)
        self._record, self._model = record, record.model
        self.codes, self.names, self.report = record.model.codes.copy(), list(record.model.names), record.report

    def field(self, code: Any) -> Field:
        """The field of a `code`: a member's, or any other such as a mean of two."""
        return Field(self._model.record(self._record.frame, code))

    @one_blas_thread()
    def encode(self, signal: Any, mask: Any = None) -> np.ndarray:
        """The code that best explains a signal, which need not be a member.

        Args:
            signal: As for `inr.fit`. NaN in a grid is left out. A point cloud, also as an (N, 3) array, may be any part
                of its shape.
            mask: True where a grid's sample is left out.
        """
        frame, model = self._record.frame, self._model
        if frame.is_shape and np.shape(getattr(signal, "__array__", list)())[1:] == (3,):
            signal = Shape(np.asarray(signal, np.float64))
        elif frame.grid is not None and hasattr(signal, "shape") and len(signal.shape) == len(frame.grid.axes):
            signal = read_signal(signal, ReadOptions(axes=frame.grid.axes))
        signal = read_signal(signal)
        member_samples.check_alike("the signal", signal, frame.grid, "each member")
        if isinstance(signal, Grid):
            values = (member_samples.grid_samples(signal) - frame.offset) / frame.scale
            if mask is not None:
                left_out = left_out_by(read_mask(mask, signal.info), signal)
                values[left_out[member_samples.sample_indices(signal.info.shape)]] = np.nan
            return model.encode(Samples(member_samples.sample_points(signal.info.shape), values, np.zeros(0)))
        assert isinstance(signal, Shape)
        if mask is not None:
            raise InrError("mask is for images and volumes")
        if signal.faces is not None:
            return model.encode(member_samples.shape_samples(signal))
        if not (np.isfinite(signal.vertices).all() and signal.longest_side > 0):
            raise InrError("the points must be finite, and not all in one place")
        return model.encode_part(member_samples.cloud_samples(signal))

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write the shared model and the members' codes to `path`, a .inrz. `force` replaces a file of another kind."""
        files.save(self._record, path, force)

    def __repr__(self) -> str:
        return f"<inr.Collection: {len(self.codes)} {self._record.kind}s, codes of {self.codes.shape[1]}>"


def fit_collection(signals: Any, code: int | None = None, **options: Any) -> Collection:
    """Fit one shared model to many signals, with a short code for each.

    Args:
        signals: A folder, or any iterable of what `inr.fit` takes: pictures or volumes of one size, or shapes.
        code: The length of a code; 64 by default.
        options: As for `inr.fit`: `output`, `recipe`, `axes`, `wandb`, `collection={"rank": 512}` and so on.
    """
    from inr.field.fitting import fit

    if suffix(options.get("output") or "a.inrz") != ".inrz":
        raise InrError(f"cannot write {options['output']}: a collection's file must end in .inrz")
    options |= {} if code is None else {"collection.code": code}
    return Collection(record_of(fit(Members(signals), **options)))
