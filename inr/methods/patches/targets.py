"""What rate control aims at, for each kind of target."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable

import numpy as np

from inr.methods.patches.rate_control import RateControl
from inr.models.frame import Frame
from inr.models.record import Record
from inr.signals.bounds import Bound
from inr.signals.statistics import GridStatistics

_FINEST, _COARSEST = -22.0, 10.0
"""Octaves of the peak. Finer integers would not be exact in float32."""
USUAL_STEP = 4.5
"""Over the root mean square error, on data that has detail everywhere."""
_BOUND_STEP, _LOSSLESS_STEP = 3.5, 5.0
"""Over the bound, and in whole numbers: where the fit and its corrections together are usually smallest."""
_BOUND_SWEEPS = 4
_PSNR_WINDOW = 1e-6, 0.07
"""Decibels above a PSNR within which a fit has converged."""
_WIDEST_STEP = 2
"""With no target, over the usual step. A wide, flat background would otherwise pay for damage to a small subject."""


class Criterion(abc.ABC):
    by_parameter = False
    """Whether J counts parameters, and not bits."""
    correction_steps: np.ndarray | None = None
    """(C,), in normalised values, if corrections alone meet the target. The fit's step is then free."""

    def __init__(self, statistics: GridStatistics, frame: Frame) -> None:
        self.statistics = statistics
        self.scale = frame.scale[: 1 if frame.mixing is not None else None]
        """For each group of channels that has its own step."""
        # An eighth of a whole number is as good as exact.
        finest = np.log2(0.125 / self.scale) if statistics.is_whole and frame.knee is None else -np.inf * self.scale
        self.bounds = np.stack([np.maximum(finest, _FINEST), np.full(len(self.scale), _COARSEST)])

    @abc.abstractmethod
    def rate_control(self, schedule: int) -> RateControl: ...

    @abc.abstractmethod
    def measure(self, field: Record, size: Callable[[], int]) -> tuple[np.ndarray, dict[str, float]]:
        """The excess that `RateControl` observes, and metrics to log. `size` gives the file's bytes."""

    def _least(self, values: np.ndarray) -> np.ndarray:
        """Of each group of channels."""
        return values.reshape(len(self.scale), -1).min(axis=1)


class QualityCriterion(Criterion):
    """At least `psnr`. As a default quality, that refers to the usual range of the samples."""

    def __init__(self, statistics: GridStatistics, frame: Frame, psnr: float, is_default: bool) -> None:
        super().__init__(statistics, frame)
        self.psnr = psnr
        self.peaks: np.ndarray = statistics.usual_peaks if is_default else statistics.peaks
        self._error = np.where(self.peaks > 0, self.peaks / frame.scale, 1)[: len(self.scale)] * 10 ** (-psnr / 20)
        if is_default:
            self.bounds[1] = np.maximum(self.bounds[0], np.log2(_WIDEST_STEP * USUAL_STEP * self._error))

    def rate_control(self, schedule: int) -> RateControl:
        return RateControl(np.log2(USUAL_STEP * self._error), self.bounds, schedule, _PSNR_WINDOW, is_floor=True)

    def measure(self, field: Record, size: Callable[[], int]) -> tuple[np.ndarray, dict[str, float]]:
        errors = self.statistics.test.errors(field.to_slabs()[1], self.peaks)
        with np.errstate(divide="ignore"):
            return self._least(-10 * np.log10(errors.squared)) - self.psnr, {"psnr": errors.psnr}


class SizeCriterion(Criterion):
    """At most so many bytes or parameters. All channels share a step."""

    def __init__(self, statistics: GridStatistics, frame: Frame, most: int, by_parameter: bool) -> None:
        super().__init__(statistics, frame)
        self.most, self.by_parameter = most, by_parameter

    def rate_control(self, schedule: int) -> RateControl:
        per_sample = self.most * (5 if self.by_parameter else 8) / self.statistics.grid.samples.size
        guess = -4 - 0.5 * math.log2(per_sample / 0.3) - min(per_sample / 2, 20) - 2 * self.by_parameter
        return RateControl(
            np.array([guess]), self.bounds.min(axis=1, keepdims=True), schedule, (-0.05, 0), is_floor=False
        )

    def measure(self, field: Record, size: Callable[[], int]) -> tuple[np.ndarray, dict[str, float]]:
        name, count = ("parameters", field.parameters) if self.by_parameter else ("bytes", size())
        return np.array([4 * math.log2(max(count, 0.5) / self.most)]), {name: count}


class BoundCriterion(Criterion):
    """Every sample within `bound`. The fit gets most of them there, and corrections the rest.

    In a channel where that would not give `least_psnr` over its usual range, rate control makes the step finer.
    """

    def __init__(self, statistics: GridStatistics, frame: Frame, bound: Bound, least_psnr: float = -math.inf) -> None:
        super().__init__(statistics, frame)
        self.bound, self._least_psnr = bound, least_psnr
        error, is_linear = bound.transformed, bound.knee == 0
        step, variance = _BOUND_STEP * error, (error / frame.scale) ** 2 / 3
        if statistics.is_whole:
            step = np.where(is_linear, np.maximum(_BOUND_STEP * (error + 0.5), _LOSSLESS_STEP), step)
            variance = error * (error + 1) / frame.scale**2 / 3
        is_fitted = (statistics.peaks_apart > 0) & ~np.isin(range(frame.channels), statistics.labels)
        allowed = np.where(is_fitted, statistics.usual_peaks / frame.scale, 1) * 10 ** (-least_psnr / 20)
        # Errors are at worst uniform within the bound, and common values have none.
        share = np.maximum(1 - statistics.common_shares().sum(axis=0), _WIDEST_STEP**-2)
        self.is_controlled = is_fitted & is_linear & (variance * share > (0.95 * allowed) ** 2)
        """(C,)"""
        widths = np.maximum((2 * error + (statistics.is_whole & is_linear)) / frame.scale, 2.0**_FINEST)
        self.widths = np.where(is_fitted, widths, np.inf)
        """(C,): the corrections' steps, in normalised values."""
        self.correction_steps = None if self.is_controlled.any() else self.widths
        usual = np.where(self.is_controlled, USUAL_STEP * allowed, np.inf)
        step = np.where(is_fitted, step / frame.scale, np.inf)
        self._start, self.bounds[1] = (
            np.clip(np.log2(np.maximum(self._least(np.minimum(step, factor * usual)), 2.0**_FINEST)), *self.bounds)
            for factor in (1, _WIDEST_STEP)
        )

    def rate_control(self, schedule: int) -> RateControl:
        bounds = np.where(self._least(~self.is_controlled), self._start, self.bounds)
        # With no step to search for and no gaps to bridge, more sweeps gain little.
        if not (self.is_controlled.any() or self.statistics.has_gaps):
            schedule = min(schedule, _BOUND_SWEEPS + schedule // 8)
        return RateControl(self._start, bounds, schedule, _PSNR_WINDOW, is_floor=True)

    def measure(self, field: Record, size: Callable[[], int]) -> tuple[np.ndarray, dict[str, float]]:
        converged = np.full(len(self.scale), np.mean(_PSNR_WINDOW))
        if not self.is_controlled.any():
            return converged, {}
        errors = self.statistics.test.errors(field.to_slabs()[1], self.statistics.usual_peaks, pooled=False)
        with np.errstate(divide="ignore"):
            excess = np.where(self.is_controlled, -10 * np.log10(errors.squared) - self._least_psnr, np.inf)
        return np.where(self._least(~self.is_controlled), converged, self._least(excess)), {}
