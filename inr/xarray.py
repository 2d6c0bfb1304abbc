"""`xarray.open_dataset("file.inrz")`. xarray imports this whenever it opens any file, so it imports little itself."""

from __future__ import annotations

import itertools
import os
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.backends.locks import SerializableLock
from xarray.core import indexing

if TYPE_CHECKING:
    from inr.models.record import Record
    from inr.signals.grid import GridInfo

_DECODERS = ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords", "concat_characters", "use_cftime")
_GAP = 32
"""Wanted indices that are further apart than this are decoded separately, without the samples between them."""


class InrBackend(BackendEntrypoint):
    description = "Open inr's fitted .inrz files lazily"
    open_dataset_parameters = ("filename_or_obj", "drop_variables", "group", *_DECODERS)

    def guess_can_open(self, filename_or_obj: Any) -> bool:
        return isinstance(filename_or_obj, str | os.PathLike) and str(filename_or_obj).lower().endswith(".inrz")

    def open_dataset(self, filename_or_obj: Any, *, group: str | None = None, **decoding: Any) -> xarray.Dataset:
        """The dataset that `inr decode` would write as NetCDF. Other keywords are `xarray.decode_cf`'s."""
        from inr.errors import InrError
        from inr.export.files import load_all, one_field

        fields, dataset = load_all(os.path.expanduser(filename_or_obj)), xarray.Dataset()
        for name, field in fields.items():
            if name.rpartition("/")[0] == (group or "").strip("/"):
                dataset.update(_dataset(one_field({name: field}, filename_or_obj)))
        if not dataset.variables:
            raise InrError(f"that group of {filename_or_obj} is empty: give the group of one of {', '.join(fields)}")
        return xarray.decode_cf(dataset, **decoding)


def _dataset(field: Record) -> xarray.Dataset:
    from inr.formats.arrays.labelled import dimension_names, to_dataset, variable_name
    from inr.formats.arrays.stores import chunk_shape

    info = field.frame.grid or field.to_slabs()[0]
    dataset = to_dataset(info, indexing.LazilyIndexedArray(_Samples(field, info)))
    chunks = dict(zip(dimension_names(info), chunk_shape(info, info.axes)))
    # A chunk of the file holds every channel.
    chunks |= {name: info.channels for name, letter in zip(chunks, info.axes) if letter == "c"}
    dataset.variables[variable_name(info)].encoding["preferred_chunks"] = chunks
    return dataset


class _Samples(BackendArray):
    """A field's stored samples. It pickles as the file's bytes, so Dask's workers need no access to the file."""

    def __init__(self, field: Record, info: GridInfo) -> None:
        from inr.signals.layout import sizes

        self.shape = sizes(info, info.axes)
        self.dtype = np.dtype(info.dtype)
        self._field = field
        self._info = info
        self._lock = SerializableLock()

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.OUTER, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        """xarray gives each axis an integer, a rising slice or rising indices."""
        pairs = zip(key, self.shape)
        chosen = [np.arange(*at.indices(n)) if isinstance(at, slice) else np.asarray(at) % n for at, n in pairs]
        wanted = dict(zip(self._info.axes, map(np.atleast_1d, chosen)))
        channels = wanted.pop("c", np.zeros(1, np.int64))
        out = np.empty([*map(len, wanted.values()), len(channels)], self.dtype)
        for places in itertools.product(*map(_runs, wanted.values())) if out.size else ():
            self._fill(out[places], [indices[place] for indices, place in zip(wanted.values(), places)], channels)
        return self._info.to_user(out)[tuple(slice(None) if indices.ndim else 0 for indices in chosen)]

    def _fill(self, out: np.ndarray, indices: list[np.ndarray], channels: np.ndarray) -> None:
        """Decode the box around `indices` a slab at a time, and keep the samples that they name."""
        region = [(int(each[0]), int(each[-1]) + 1) for each in indices]
        rows, *others = (each - each[0] for each in indices)
        start = 0
        with self._lock:
            for slab in self._field.to_slabs(region)[1]:
                first, last = np.searchsorted(rows, [start, start + len(slab)])
                picks = [rows[first:last] - start, *others, channels]
                start += len(slab)
                for axis, pick in enumerate(picks):
                    if not np.array_equal(pick, np.arange(slab.shape[axis])):
                        slab = slab.take(pick, axis)
                out[first:last] = slab


def _runs(indices: np.ndarray) -> list[slice]:
    cuts = [0, *(np.flatnonzero(np.diff(indices) > _GAP) + 1), len(indices)]
    return [slice(*ends) for ends in itertools.pairwise(cuts)]
