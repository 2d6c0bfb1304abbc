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
from inr.models import collection
from inr.models.collection import PLACE, Samples, SharedModel
from inr.models.record import Record, record_of
from inr.runtime.blas import one_blas_thread
from inr.runtime.files import PathLike, suffix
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
        collection.check_alike("the signal", signal, frame.grid, "each member")
        if isinstance(signal, Grid):
            values = (collection.grid_samples(signal) - frame.offset) / frame.scale
            if mask is not None:
                values[
                    left_out_by(read_mask(mask, signal.info), signal)[collection.sample_indices(signal.info.shape)]
                ] = np.nan
            return model.solve(Samples(collection.sample_points(signal.info.shape), values, np.zeros(0)))[0]
        assert isinstance(signal, Shape)
        if mask is not None:
            raise InrError("mask is for images and volumes")
        if signal.faces is not None:
            return model.solve(collection.shape_samples(signal))[0]
        if not (np.isfinite(signal.vertices).all() and signal.longest_side > 0):
            raise InrError("the points must be finite, and not all in one place")
        # A part does not show its shape's box, so that is sought from the part's own and from the members' mean.
        places = collection.place_of(signal), model.codes[:, -PLACE:].mean(axis=0)
        found = [model.solve(collection.cloud_samples(signal, place), moves=True) for place in places]
        return min(zip(found, places), key=lambda each: each[0][1] * np.exp(2 * each[1][-1]))[0][0]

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
