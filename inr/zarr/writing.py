"""A chunk's samples as parts that keep a target against the first data, however often they are read and written again.

Decoded samples are rounded to a lattice that depends only on the target, and a sample on it is always stored exactly.
So no sample is changed twice. Each fit is decoded and checked, and a second part has the samples that it got wrong.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Sequence

import numpy as np

from inr.codec import container
from inr.codec.binary import blobs
from inr.codec.integers import encode_integers
from inr.errors import InrError
from inr.methods.base import Job, Target
from inr.recipes.runner import fit_by_default
from inr.signals.boxes import Box
from inr.signals.grid import Grid, stored_values
from inr.signals.kinds import grid_kind
from inr.signals.metrics import decibels, distances
from inr.signals.special import Histogram
from inr.zarr.chunk import FITTED, ROUNDED, Lattice, Part, grid_shape, part_samples

_LEAST_FITTED = 128
"""Bytes. Fewer take less as they are than a fit's header does."""
_CELLS = 8
"""Of a lattice of floats, within the bound. More would leave more of it to the fit, and make a copy larger."""
_DECODED_SHARE = 1 / 3
"""If so many samples are on the lattice, it is cheaper to store all on it than to move those to their points."""
_PSNR_SHARE = 1 / 8
"""Under a PSNR, a chunk has been decoded if so many more samples are on the lattice than by chance."""
_LEAST_MOVED = 1 / 2000
"""A smaller share of samples on the lattice is listed. Where floats are coarse, many are on it by chance."""
_PSNR_BITS = 6
"""Under a PSNR, the lattice fixes so many last bits of a float, and the last of a whole number."""
_ROOM = 1.3
"""Over the squared error of rounding: what a fit to a PSNR leaves for that."""
_CUSTOMARY = (0, -1, 999, -999, 9999, -9999)
_LOOKED_AT = 1 << 15


def parts_of(chunk: np.ndarray, fill: np.ndarray, target: Target, nodata: Sequence[float]) -> list[Part]:
    """Zarr puts `fill` where nothing was written, and beyond the array's edge."""
    is_written = chunk.view(f"u{fill.itemsize}") != fill.view(f"u{fill.itemsize}")
    if not is_written.any():
        return []
    planes = [np.flatnonzero(is_written.any(axis=tuple(set(range(chunk.ndim)) - {d}))) for d in range(chunk.ndim)]
    box = tuple(slice(int(each[0]), int(each[-1]) + 1) for each in planes)
    samples, parts = chunk[box], []
    if samples.nbytes >= _LEAST_FITTED:
        # There is no fit for values that span more than float64 does.
        with contextlib.suppress(InrError), np.errstate(all="ignore"):
            parts = _rounded(box, samples, target, [fill.item(), *nodata])
            parts = parts or [Part(box, b"", FITTED, _fitted(samples, Target(max_error=0), ()))]
    size = sum(len(part.mask) + len(part.payload) for part in parts)
    return parts if 0 < size < samples.nbytes else [Part.raw(box, samples, np.ones(samples.shape, bool))]


def _fitted(samples: np.ndarray, target: Target, codes: Iterable[float]) -> bytes:
    shape = grid_shape(samples.shape)
    axes = "yx"[-len(shape) :] if len(shape) <= 2 else "ijkl"[: len(shape)]
    grid = Grid.of(samples.reshape(shape), axes, nodata=stored_values(codes, samples.dtype))
    return container.encode(fit_by_default(Job(grid, grid_kind(grid.info), target, finds_labels=target.max_error == 0)))


def _rounded(box: Box, samples: np.ndarray, target: Target, declared: Sequence[float]) -> list[Part]:
    """Empty if the samples must be stored without loss."""
    lattice, is_float = _lattice(target, samples.dtype), samples.dtype.kind == "f"
    if lattice is None or not np.isfinite(samples).any():
        return []
    codes, low, high = _codes(samples[np.isfinite(samples)], declared)
    is_exact = np.isin(samples, codes) | ~np.isfinite(samples)
    points = np.where(is_exact, samples, lattice.nearest(samples))
    is_decoded = (points == samples) & ~is_exact
    chance = 2.0 ** -(_PSNR_BITS if is_float else 1)
    share = _DECODED_SHARE if target.psnr is None else chance + (1 - chance) * _PSNR_SHARE
    are_decoded = is_decoded.sum() >= share * np.sum(~is_exact)
    if target.psnr is None:
        for shift, is_outside in ((1, points <= low), (-1, points >= high)):
            points[is_outside & ~is_exact] = lattice.nearest(samples[is_outside & ~is_exact], shift)
        # A value within this of a point is rounded to one that is at most so many cells from it.
        has_room = is_float and not are_decoded
        reach = lattice.step * (0.499 + (_CELLS - 1) * has_room)
        if target.relative_error and has_room:  # Each of the two roundings moves a value by up to `step` of its size.
            reach = (1 + target.relative_error) / (1 + lattice.step) ** 2 - 1
        absolute = reach if is_float else lattice.step // 2
        own = Target(relative_error=reach) if lattice.is_relative else Target(max_error=absolute)
    elif are_decoded or not (room := 10 ** (-target.psnr / 10) - _ROOM * _mean_square(samples, points, ~is_exact)) > 0:
        return []
    else:
        points, own = samples, Target(psnr=decibels(0.99 * room))
    file = _fitted(points, own, np.intersect1d(codes, samples[is_exact]))
    part = Part(box, b"", ROUNDED, lattice.pack() + blobs([b""]) + file)
    decoded = part_samples(part, True, samples.dtype)
    if target.psnr is None and (is_moved := is_decoded & (decoded != samples)).sum() > _LEAST_MOVED * samples.size:
        wanted, found, cells = samples[is_moved], decoded[is_moved], np.zeros(samples.shape, np.int32)
        widths = lattice.nearest(found, _CELLS).astype(np.float64) - found
        cells[is_moved] = np.nan_to_num(np.rint(_CELLS * (wanted - found) / widths), posinf=0, neginf=0)
        decoded[cells != 0] = lattice.nearest(decoded[cells != 0], cells[cells != 0])
        moves = encode_integers(cells.reshape(1, *grid_shape(cells.shape)), is_grouped=True)
        part = part._replace(payload=lattice.pack() + blobs([moves]) + file)

    is_wrong = is_exact | np.isin(decoded, codes) | (decoded < low) | (decoded > high)
    is_wrong |= lattice.nearest(decoded) != decoded
    if target.psnr is None:
        allowed = target.max_error or target.relative_error * np.abs(samples, dtype=np.float64)
        is_wrong |= is_decoded | (distances(samples, decoded) > allowed)
    is_wrong &= (decoded != samples) & ~np.isnan(samples)
    if target.psnr and decibels(_mean_square(samples, np.where(is_wrong, samples, decoded), ~is_exact)) < target.psnr:
        return []
    return [part, Part.raw(box, samples, is_wrong)] if is_wrong.any() else [part]


def _codes(finite: np.ndarray, declared: Sequence[float]) -> tuple[np.ndarray, float, float]:
    """The values that are exact and that no other sample may become; and the lowest and the highest.

    Zarr does not tell a codec of xarray's `_FillValue`. CF puts it outside the data, so it is one of those two.
    """
    low, high = finite.min(), finite.max()
    common = Histogram(np.sort(finite[:: 1 + len(finite) // _LOOKED_AT])).common(np.array([low, high]), 0)
    return np.array(stored_values([*declared, *_CUSTOMARY, *common, low, high], finite.dtype), finite.dtype), low, high


def _mean_square(samples: np.ndarray, others: np.ndarray, counts: np.ndarray) -> float:
    """The error over the range, of the samples that count."""
    return float(np.mean((distances(samples[counts], others[counts]) / np.ptp(samples[counts].astype(float))) ** 2))


def _lattice(target: Target, dtype: np.dtype) -> Lattice | None:
    """Whole numbers have no room for a finer lattice than their bound, so they are simply rounded to that."""
    is_float = dtype.kind == "f"
    if dtype.kind == "b":
        return None
    if target.psnr is not None:
        return Lattice(2.0 ** -min(np.finfo(dtype).nmant + 1 - _PSNR_BITS, 24), True) if is_float else Lattice(2, False)
    if target.relative_error:
        return Lattice(2.0 ** math.floor(math.log2(target.relative_error / (2 * _CELLS if is_float else 1))), True)
    if target.max_error and (is_float or target.max_error >= 1):
        return Lattice(target.max_error / _CELLS if is_float else 2 * math.floor(target.max_error) + 1, False)
    return None
