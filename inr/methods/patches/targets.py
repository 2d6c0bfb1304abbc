"""What rate control aims at, for each kind of target."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable

import numpy as np

from inr.datamodules.statistics import GridStatistics
from inr.field.field import Field
from inr.methods.patches.rate_control import RateControl

DEFAULT_PSNR = {"picture": 40.0, "measurement": 50.0}
_FINEST, _COARSEST = -22.0, 10.0
"""Octaves of the peak. Finer integers would not be exact in float32."""
_USUAL_STEP = 4.5
"""Over the root mean square error, on data that has detail everywhere."""
_BOUND_STEP, _LOSSLESS_STEP = 2.8, 5.0
"""Over the bound, and in whole numbers: where the fit and its corrections together are smallest."""


class Criterion(abc.ABC):
    by_parameter = False
    """Whether J counts parameters, and not bits."""

    def __init__(self, statistics: GridStatistics) -> None:
        self.statistics, info = statistics, statistics.grid.info
        self.scale = statistics.frame_scale[: 1 if info.is_picture else None]
        """For each group of channels that has its own step."""
        # An eighth of a whole number is as good as exact.
        finest = np.log2(0.125 / self.scale) if np.dtype(info.dtype).kind != "f" else np.full(len(self.scale), -np.inf)
        self.bounds = np.stack([np.maximum(finest, _FINEST), np.full(len(self.scale), _COARSEST)])

    @abc.abstractmethod
    def rate_control(self, schedule: int) -> RateControl: ...

    @abc.abstractmethod
    def measure(self, field: Field, size: Callable[[], int]) -> tuple[np.ndarray, dict[str, float]]:
        """The excess that `RateControl` observes, and metrics to log. `size` gives the file's bytes."""


class QualityCriterion(Criterion):
    """At least `psnr`, or with None the default quality, which refers to the usual range of the samples."""

    def __init__(self, statistics: GridStatistics, psnr: float | None) -> None:
        super().__init__(statistics)
        default = DEFAULT_PSNR["picture" if statistics.grid.info.is_picture else "measurement"]
        self.psnr = default if psnr is None else psnr
        self.peaks: np.ndarray = statistics.usual_peaks if psnr is None else statistics.peaks
        self._error = np.where(self.peaks > 0, self.peaks / statistics.frame_scale, 1)[: len(self.scale)] * 10 ** (
            -self.psnr / 20
        )
        if psnr is None:  # Or a wide, flat background would pay for damage to a small subject.
            self.bounds[1] = np.maximum(self.bounds[0], np.log2(2 * _USUAL_STEP * self._error))

    def rate_control(self, schedule: int) -> RateControl:
        return RateControl(np.log2(_USUAL_STEP * self._error), self.bounds, schedule, (1e-6, 0.07), is_floor=True)

    def measure(self, field: Field, size: Callable[[], int]) -> tuple[np.ndarray, dict[str, float]]:
        errors = self.statistics.test.errors(field.to_slabs()[1], self.peaks)
        with np.errstate(divide="ignore"):
            return -10 * np.log10(errors.squared[: len(self.scale)]) - self.psnr, {"psnr": errors.psnr}


class SizeCriterion(Criterion):
    """At most so many bytes or parameters. All channels share a step."""

    def __init__(self, statistics: GridStatistics, most: int, by_parameter: bool) -> None:
        super().__init__(statistics)
        self.most, self.by_parameter = most, by_parameter

    def rate_control(self, schedule: int) -> RateControl:
        per_sample = self.most * (5 if self.by_parameter else 8) / self.statistics.grid.samples.size
        guess = -4 - 0.5 * math.log2(per_sample / 0.3) - min(per_sample / 2, 20) - 2 * self.by_parameter
        return RateControl(
            np.array([guess]), self.bounds.min(axis=1, keepdims=True), schedule, (-0.05, 0), is_floor=False
        )

    def measure(self, field: Field, size: Callable[[], int]) -> tuple[np.ndarray, dict[str, float]]:
        name, count = ("parameters", field.parameters) if self.by_parameter else ("bytes", size())
        return np.array([4 * math.log2(max(count, 0.5) / self.most)]), {name: count}


class BoundCriterion(Criterion):
    """Every sample within `error`, in stored units. The fit gets most of them there, and corrections the rest."""

    def __init__(self, statistics: GridStatistics, error: float) -> None:
        super().__init__(statistics)
        self.error = error

    def rate_control(self, schedule: int) -> RateControl:
        whole = np.dtype(self.statistics.grid.info.dtype).kind != "f"
        step = max(_BOUND_STEP * (math.floor(self.error) + 0.5), _LOSSLESS_STEP) if whole else _BOUND_STEP * self.error
        log_steps = np.clip(np.log2(np.maximum(step / self.scale, 2.0**_FINEST)), *self.bounds)
        return RateControl(log_steps, np.stack([log_steps, log_steps]), schedule, (-1, 1), is_floor=True)

    def measure(self, field: Field, size: Callable[[], int]) -> tuple[np.ndarray, dict[str, float]]:
        return np.zeros(len(self.scale)), {}
