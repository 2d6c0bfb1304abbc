"""Rate control: moves the quantiser's step Δ and the multiplier λ toward a target while the sweeps converge.

A new step rounds every integer afresh, which leaves the result uncertain by a tenth of a decibel. So the last
adjustments change only λ, which moves just the integers that are close to a rounding threshold. Even at a fixed λ a
sweep gains as much, so past the schedule a larger change of λ goes to a small share of the patches.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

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
    """(2, G): the last sweep's `log_steps`, and how far it missed."""

    def __post_init__(self) -> None:
        self.log_steps = np.clip(self.log_steps, *self.bounds)
        self.reopen(self.schedule)

    def reopen(self, sweeps: int) -> None:
        """Converge again in as few as `sweeps`, after something else has changed the excess."""
        groups = len(self.log_steps)
        self.sweep, self.converged, self.log_lambdas = (
            max(self.schedule - sweeps, 0),
            np.zeros(groups, bool),
            np.zeros(groups),
        )
        self.slopes, self.last = np.outer(_USUAL_SLOPES, np.ones(groups)), np.full((2, groups), np.nan)
        self.shares, self.trims = np.tile([0.0, 1.0], (groups, 1)), np.zeros(groups)

    def forget(self) -> None:
        """Learn no slope from the next sweep, since something else has changed the excess too."""
        self.last[:] = np.nan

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
        safety = (
            (high - low) * min(0.25 + 0.1 * max(0, self.sweep - self.schedule), 0.6)
            + 0.02 * overtime**2
            - _PROGRESS * (self.sweep < self.schedule - 1)
        )
        miss = np.clip(excess - (low + safety if self.is_floor else high - safety), -60, 60)
        settled = self.sweep > self.schedule - _SETTLING
        self._learn_slopes(tried, miss, settled)

        log_lambdas = self.log_lambdas + miss / self.slopes[1]
        by_lambda = (
            settled
            & (np.abs(miss) < _NEAR)
            & (_LOG_LAMBDAS[0] < log_lambdas)
            & (log_lambdas < _LOG_LAMBDAS[1])
            & (overtime < 4)
        )
        # A change of step also takes λ back to its usual value.
        move = np.clip((miss + self.log_lambdas * self.slopes[1]) / self.slopes[0], -_LONGEST_MOVE, _LONGEST_MOVE)
        log_steps = np.where(by_lambda, tried, tried + move)
        self.log_steps = np.clip(log_steps, *self.bounds)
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
