"""Rate control: moves the quantiser's step Δ and the multiplier λ toward a target while the sweeps converge.

A new step rounds every integer afresh, which leaves the result uncertain by a tenth of a decibel. So the last
adjustments change only λ, which moves just the integers that are close to a rounding threshold. Even at a fixed λ a
sweep gains as much, so past the schedule a larger change of λ goes to a small share of the patches.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from inr.models.frame import Frame
from inr.models.record import Record
from inr.signals.bounds import Bound
from inr.signals.statistics import GridStatistics

_SETTLING = 3
"""The last sweeps of the schedule, which aim at the target itself."""
_PATIENCE = 10
"""Sweeps past the schedule after which any result that meets the target will do."""
MOST_EXTRA_SWEEPS = 32
_PROGRESS = 0.1
"""Decibels that the last sweeps of the schedule will gain."""
_LONGEST_MOVE = 3.5
_LOG_LAMBDAS = (-0.6, 2.5)
"""At high rates few integers are near a threshold, so λ must rise far to shed a tenth of a decibel."""
_NEAR = 0.45
_TRIM = 0.6
"""Octaves by which λ changes in a sweep over a share of the patches."""
_USUAL_SLOPES = (4.5, 0.7)
"""Decibels to an octave of Δ, and of λ."""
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


@dataclass
class RateControl:
    """Controls G groups of channels, each by its excess: a metric in dB that falls as its step grows.

    A group has converged when its excess is inside `window`, and then stays fixed. The target is met above the window's
    start if `is_floor`, and otherwise below its end.
    """

    log_steps: np.ndarray
    """(G,): log2 of the steps that are thought to meet the target."""
    bounds: np.ndarray
    """(2, G): the finest and coarsest that they may be."""
    schedule: int
    window: tuple[float, float]
    is_floor: bool
    annealing: float = 0.0
    """Octaves by which the first sweep is coarser than the last."""
    sweep: int = 0
    meets_target: bool = False
    converged: np.ndarray = field(init=False)
    log_lambdas: np.ndarray = field(init=False)
    """log2 of λ over its usual value."""
    slopes: np.ndarray = field(init=False)
    """(2, G), as `_USUAL_SLOPES`."""
    shares: np.ndarray = field(init=False)
    """(G, 2): the start and the length of the interval of patches that the next sweep visits, as for `sweep.visit`."""
    trims: np.ndarray = field(init=False)
    """Octaves by which λ in those patches is above `log_lambdas`, which is a mean over all."""
    last: np.ndarray = field(init=False)
    """(2, G): the last sweep's `log_steps`, and how far it missed. From NaN, no slope is learnt."""

    def __post_init__(self) -> None:
        self.log_steps = np.clip(self.log_steps, *self.bounds)
        self.reopen(self.schedule)

    def reopen(self, sweeps: int) -> None:
        """Converge again in as few as `sweeps`, after something else has changed the excess."""
        groups = len(self.log_steps)
        self.sweep = max(self.schedule - sweeps, 0)
        self.converged, self.log_lambdas = np.zeros(groups, bool), np.zeros(groups)
        self.slopes, self.last = np.outer(_USUAL_SLOPES, np.ones(groups)), np.full((2, groups), np.nan)
        self.shares, self.trims = np.tile([0.0, 1.0], (groups, 1)), np.zeros(groups)

    @property
    def steps(self) -> np.ndarray:
        """For the next sweep; 0 for a group that has converged."""
        return np.where(self.converged, 0, np.exp2(self._annealed()))

    @property
    def is_finished(self) -> bool:
        return bool(self.converged.all()) or self.sweep >= self.schedule + MOST_EXTRA_SWEEPS

    def observe(self, excess: np.ndarray) -> None:
        """Take the result of a sweep at `steps` and `log_lambdas`."""
        tried, (low, high) = self._annealed(), self.window
        self.sweep += 1
        overtime = max(0, self.sweep - self.schedule - _PATIENCE)
        kept = excess >= low if self.is_floor else excess <= high
        self.meets_target = bool(kept.all())
        if self.sweep >= self.schedule:
            cornered = ((tried <= self.bounds[0]) & (excess < low)) | ((tried >= self.bounds[1]) & (excess > high))
            self.converged |= cornered | (kept if overtime else (low <= excess) & (excess <= high))
        # The sweeps' own progress moves the excess to the safe side, so the aim is near the other end of the window.
        share = min(0.25 + 0.1 * max(0, self.sweep - self.schedule), 0.6)
        safety = (high - low) * share + 0.02 * overtime**2 - _PROGRESS * (self.sweep < self.schedule - 1)
        miss = np.clip(excess - (low + safety if self.is_floor else high - safety), -60, 60)
        settled = self.sweep > self.schedule - _SETTLING
        self._learn_slopes(tried, miss, settled)

        log_lambdas = self.log_lambdas + miss / self.slopes[1]
        is_in_range = (_LOG_LAMBDAS[0] < log_lambdas) & (log_lambdas < _LOG_LAMBDAS[1])
        by_lambda = settled & (np.abs(miss) < _NEAR) & is_in_range & (overtime < 4)
        # A change of step also takes λ back to its usual value.
        move = np.clip((miss + self.log_lambdas * self.slopes[1]) / self.slopes[0], -_LONGEST_MOVE, _LONGEST_MOVE)
        self.log_steps = np.clip(np.where(by_lambda, tried, tried + move), *self.bounds)
        change = log_lambdas - self.log_lambdas
        is_trim = by_lambda & (self.sweep >= self.schedule) & (np.abs(change) < _TRIM)
        self.shares = np.column_stack([self.shares.sum(axis=1) % 1, np.where(is_trim, np.abs(change) / _TRIM, 1)])
        self.trims = np.where(is_trim, np.sign(change) * _TRIM - change, 0)
        self.log_lambdas = np.where(by_lambda, log_lambdas, 0)

    def _learn_slopes(self, tried: np.ndarray, miss: np.ndarray, settled: bool) -> None:
        if self.sweep == 1 and self.is_floor:
            # The first step suits data with detail everywhere. Emptier data has a larger excess and a lower slope.
            self.slopes[0] = np.clip(5.2 - 0.45 * miss, 3.1, 6)
        moved = tried - self.last[0]
        with np.errstate(all="ignore"):
            secant, left = np.clip((self.last[1] - miss) / moved, 2.5, 30), miss / self.last[1]
        # Over a short move the sweeps' own progress swamps a secant, so there a slope is only nudged.
        nudge = np.where(left < -0.6, 1.8, np.where(left > 0.6, 0.6, 1)) if self.sweep >= self.schedule else 1
        self.slopes *= np.where([moved != 0, moved == 0], nudge, 1)
        self.slopes[0] = np.where(np.abs(moved) > (0.2 if settled and self.sweep > 4 else 0.6), secant, self.slopes[0])
        self.last = np.stack([tried, miss])

    def _annealed(self) -> np.ndarray:
        ramp = self.schedule - _SETTLING
        return self.log_steps + (self.annealing * (1 - self.sweep / ramp) if self.sweep < ramp else 0)


class Criterion(abc.ABC):
    """What rate control aims at, for one kind of target."""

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
        bounds = self.bounds.min(axis=1, keepdims=True)
        return RateControl(np.array([guess]), bounds, schedule, (-0.05, 0), is_floor=False)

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
        widths = np.maximum((2 * error + (statistics.is_whole & is_linear)) / frame.scale, 2.0**_FINEST)
        self.widths = np.where(is_fitted, widths, np.inf)
        """(C,): the corrections' steps, in normalised values."""
        self.correction_steps = None if self.is_controlled.any() else self.widths
        usual = np.where(self.is_controlled, USUAL_STEP * allowed, np.inf)
        step = np.where(is_fitted, step / frame.scale, np.inf)
        start, coarsest = (self._least(np.minimum(step, factor * usual)) for factor in (1, _WIDEST_STEP))
        self._start, self.bounds[1] = np.clip(np.log2(np.maximum([start, coarsest], 2.0**_FINEST)), *self.bounds)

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
