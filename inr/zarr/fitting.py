"""One box of a chunk as the bytes of a .inrz file, by the default recipe, with no Trainer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from inr.codec import container
from inr.errors import InrError
from inr.methods.base import Job, Target
from inr.models.record import Record
from inr.recipes.runner import fit_by_default
from inr.signals.grid import Grid, stored_values
from inr.signals.kinds import grid_kind
from inr.signals.special import is_customary
from inr.zarr.chunk import grid_shape

_HUGE = (1e20, 1e30, 1e36, 9.97e36, 3.4e38)
"""The marks of missing values in climate models, NetCDF and GDAL, to three digits."""


def fit_samples(
    samples: np.ndarray,
    left_out: np.ndarray | None,
    target: Mapping[str, float],
    nodata: Sequence[float],
    is_first: bool = True,
) -> bytes | None:
    """None if no fit meets the target, as for values that span more than float64 does."""
    shape = grid_shape(samples.shape)
    axes = "yx"[-len(shape) :] if len(shape) <= 2 else "ijkl"[: len(shape)]
    grid = Grid.of(samples.reshape(shape), axes, nodata=stored_values(nodata, samples.dtype))
    job = Job(grid, grid_kind(grid.info), Target(**target), mask=None if left_out is None else left_out.reshape(shape))
    try:
        field = fit_by_default(job)
    except InrError:
        return None
    if codes := _fill_codes(field) - set(nodata) if is_first else None:
        return fit_samples(samples, left_out, target, [*nodata, *codes], is_first=False)
    return container.encode(field)


def _fill_codes(field: Record) -> set[float]:
    """Customary codes that were fitted as amounts. Zarr does not tell a codec of xarray's `_FillValue`, and one chunk
    may hold too few other values for the fit to see that it stands apart."""
    assert field.frame.limits is not None
    ends = set(field.frame.limits.ravel().tolist())
    return {end for end in ends if len(ends) > 1 and (is_customary(end) or float(f"{abs(end):.3g}") in _HUGE)}
