"""What a grid's values are like: which of them to fit, on what scale, and what range a default quality refers to."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.field.filling import fill_missing
from inr.field.frame import Frame, type_limits
from inr.field.model import Box
from inr.formats.grid import Grid
from inr.measures.grids import GridTest, peaks, row_runs, value_limits
from inr.runtime.threads import in_parallel

_LOOKED_AT = 1 << 15
_APART, _FAR_APART = 8, 256
"""Values beyond a gap this many times the range of the rest do not set the default quality, or are not fitted."""
_FEW = 0.02
_LEAST_SHARE = 1 / 128
_WIDEST = 1e300


class GridStatistics:
    """`left_out`, of the samples' shape, is true where the user wants a sample ignored."""

    def __init__(self, grid: Grid, left_out: np.ndarray | None = None) -> None:
        self.grid, self.left_out, self.test = grid, left_out, GridTest(grid, left_out)
        info = grid.info
        self._picks = np.unravel_index(_spread_indices(math.prod(info.shape)), info.shape)
        picked = grid.samples[self._picks].astype(np.float64)
        picked[info.is_nodata(grid.samples[self._picks])] = np.nan
        if left_out is not None:
            picked[left_out[self._picks]] = np.nan
        channels = [np.sort(column[np.isfinite(column)]) for column in picked.T]

        cuts = np.transpose([_cuts(*pair, _FAR_APART) for pair in zip(channels, self.test.limits.T)])
        cut = np.isfinite(cuts).any() and info.dtype not in ("uint8", "bool")
        self.limits = np.clip(value_limits(grid, left_out, cuts) if cut else self.test.limits, *type_limits(info.dtype))
        """(2, C) of the samples that are fitted. Those outside, like NaN, are stored as they are."""
        if np.abs(self.limits).max() > _WIDEST or any(0 < span < 1 / _WIDEST for span in np.ptp(self.limits, axis=0)):
            raise InrError(f"values beyond {_WIDEST:g}, or all within {1 / _WIDEST:g}, cannot be fitted; rescale them")
        self.peaks = peaks(info, self.limits)
        """(C,): PSNR's peaks without the samples that are not fitted."""
        self.frame_scale = np.where(self.peaks > 0, self.peaks, 1.0)
        usual = np.array([_usual_range(*pair) for pair in zip(channels, self.limits.T)])
        self.usual_peaks = np.minimum(self.peaks, usual.max() if info.is_picture else usual)
        """(C,): no larger than twice the range of most samples, so that a few bright ones do not blur the rest."""
        self._ordinary = picked[((picked >= self.limits[0]) & (picked <= self.limits[1])).all(axis=1)]

    @staticmethod
    def of(grid: Grid, mask: Any = None) -> GridStatistics:
        """`mask` is the user's: of the grid's shape, with or without its channels."""
        if not isinstance(grid.samples, np.memmap):
            grid = Grid(np.ascontiguousarray(grid.samples), grid.info)
        return GridStatistics(grid, None if mask is None else _left_out(mask, grid))

    def unfitted(self, samples: np.ndarray) -> np.ndarray:
        """Where (..., C) samples are NaN, infinite, no-data or far from all the rest."""
        outside = ~((samples >= self.limits[0]) & (samples <= self.limits[1]))
        return outside | self.grid.info.is_nodata(samples) if self.grid.info.nodata else outside

    @property
    def is_complete(self) -> bool:
        """Whether every sample is certain to be fitted. Floating-point ones may be NaN."""
        whole = np.dtype(self.grid.info.dtype).kind != "f"
        unmasked = self.left_out is None and not self.grid.info.nodata
        return whole and unmasked and np.array_equal(self.limits, self.test.limits)

    def missing(self, box: Box) -> np.ndarray | None:
        """Where the samples of `box` are not to be fitted, or None if all are."""
        if self.is_complete:
            return None
        missing = self.unfitted(self.grid.samples[box])
        if self.left_out is not None:
            missing |= self.left_out[box]
        return missing if missing.any() else None

    def normalised(self, frame: Frame, box: Box) -> tuple[np.ndarray, np.ndarray | None]:
        """What a model should give in `box`, float32 (C, ...), with stand-ins where samples are missing, and where
        that is. Mixed colours count as missing only where all of them are."""
        samples = self.grid.samples[box]
        values = np.empty((samples.shape[-1], *samples.shape[:-1]), np.float32)
        runs = list(row_runs(samples.shape, 1 << 18))

        in_parallel(lambda n, _: np.copyto(values[:, runs[n]], frame.from_samples(samples[runs[n]])), len(runs))
        if (missing := self.missing(box)) is not None:
            missing = np.moveaxis(missing, -1, 0)
            for plane, holes in zip(values, missing):
                fill_missing(plane, holes)
        if frame.mixing is not None:
            inverse = np.linalg.inv(frame.mixing).astype(np.float32)
            in_parallel(
                lambda n, _: np.copyto(part := values[:, runs[n]], np.einsum("ij,j...->i...", inverse, part)), len(runs)
            )
            missing = None if missing is None else np.broadcast_to(missing.all(axis=0), missing.shape)
        return values, missing

    def frame(self, decorrelate: bool = True) -> Frame:
        """Values over their peak, about a typical one, with a picture's colours turned to their principal axes."""
        info, ordinary = self.grid.info, self._ordinary
        # The median is the background of a mostly empty grid, which then costs nothing.
        offset = np.quantile(ordinary, 0.5, axis=0, method="lower") if len(ordinary) else self.limits[0]
        scale, mixing = self.frame_scale, None
        if decorrelate and info.is_picture and info.channels > 1:
            mixing, colours = np.eye(info.channels), info.channels - info.has_alpha
            changes = np.diff(ordinary[:, :colours] / scale[:colours], axis=0)
            axes = np.linalg.eigh(changes.T @ changes)[1][:, ::-1]
            mixing[:colours, :colours] = (axes * np.where(axes[0] < 0, -1, 1)).astype(np.float16)
        return Frame.of_grid(info, self.limits, offset, scale, mixing)


def _spread_indices(count: int) -> np.ndarray:
    """Rising flat indices that follow no period of the data."""
    if count <= _LOOKED_AT:
        return np.arange(count)
    return np.sort(np.random.default_rng(0).integers(count, size=_LOOKED_AT))


def _cuts(ordered: np.ndarray, limits: np.ndarray, apart: float) -> tuple[float, float]:
    """The middles of the gaps that part hot pixels and fill values from the rest, below and above."""
    values = np.concatenate([limits[:1], ordered, limits[1:]]) / 4  # So that differences cannot overflow.
    # A fill value may be most of the samples, so the bulk is taken from the others.
    bulk = values[(values > values[0]) & (values < values[-1])]
    if len(bulk) < 2:
        return -np.inf, np.inf
    low, high = np.quantile(bulk, [_FEW, 1 - _FEW], method="nearest")
    if low == high:
        return -np.inf, np.inf
    return -4 * _gap_above(-values[::-1], -high, -low, apart), 4 * _gap_above(values, low, high, apart)


def _gap_above(values: np.ndarray, low: float, high: float, apart: float) -> float:
    tail = values[values >= high]
    gaps = np.flatnonzero(np.diff(tail) / apart > tail[:-1] - low)
    return float(tail[gaps[0]] + apart / 2 * (tail[gaps[0]] - low)) if len(gaps) else np.inf


def _usual_range(ordered: np.ndarray, limits: np.ndarray) -> float:
    ordered, whole = ordered[(ordered >= limits[0]) & (ordered <= limits[1])], limits[1] - limits[0]
    low, high = _cuts(ordered, limits, _APART)
    near = ordered[(ordered >= low) & (ordered <= high)]
    # Without the median, which is the background of a mostly empty grid.
    varied = near[near != near[len(near) // 2]] if len(near) else near
    if len(varied) < 2:
        return np.inf
    most = np.ptp([*np.quantile(varied, [_FEW / 2, 1 - _FEW / 2]), near[len(near) // 2]])
    whole = np.ptp(near) if np.isfinite([low, high]).any() else whole
    return float(np.clip(2 * most, _LEAST_SHARE * whole, whole))


def _left_out(mask: Any, grid: Grid) -> np.ndarray:
    array, info = np.asarray(mask), grid.info
    if array.dtype != bool:
        raise InrError(f"the mask is of type {array.dtype}; give booleans that are true where a sample is left out")
    if array.shape == info.shape:
        array = array[..., None]
    elif array.shape == info.to_user(grid.samples).shape:
        array = np.moveaxis(array, info.axes.index("c"), -1)
    else:
        raise InrError(f"the mask has shape {array.shape}, but the grid has {info.shape}")
    if array.all():
        raise InrError("the mask leaves out every sample; it should be true only where a sample is left out")
    return np.broadcast_to(array, grid.samples.shape)
