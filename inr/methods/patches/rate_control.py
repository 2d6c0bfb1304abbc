"""Moves the quantiser's step toward a target while the sweeps converge.

A new step rounds every integer afresh, which leaves the result uncertain by a tenth of a decibel. So the last of the
way is gone by the price of a bit, which moves only the integers that were in doubt.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

_ANNEALING = 1.3
"""Octaves by which the first sweep is coarser than the last. Large features settle first, and in fewer bits."""
_SETTLING = 3
"""The last sweeps of the schedule, which aim at the target itself."""
_PATIENCE = 10
"""Sweeps past the schedule after which any result that keeps the promise will do."""
MOST_EXTRA_SWEEPS = 32
_PROGRESS = 0.1
"""Decibels that the last sweeps of the schedule will gain."""
_LONGEST_MOVE = 2.5
_MARKUPS = (-0.6, 2.5)
"""At high rates few integers are in doubt, and it takes a steep price to shed a tenth of a decibel."""
_NEAR = 0.45
_USUAL_SLOPES = (4.5, 0.7)
"""Decibels to an octave of the step, and of the price."""


@dataclass
class Steering:
    """Steers G groups of channels, each by its own excess: a figure in decibels that falls as its step grows.

    A group has landed when its excess is inside `window`, and is then left alone. The promise holds above the window's
    start if `is_floor`, and otherwise below its end.
    """

    octaves: np.ndarray
    """(G,): log2 of the steps that are thought to meet the target."""
    bounds: np.ndarray
    """(2, G): the finest and coarsest that they may be."""
    schedule: int
    window: tuple[float, float]
    is_floor: bool
    sweep: int = 0
    has_kept_promise: bool = False
    landed: np.ndarray = field(init=False)
    markups: np.ndarray = field(init=False)
    """log2 of the price of a bit, over its usual one."""
    slopes: np.ndarray = field(init=False)
    """(2, G), as `_USUAL_SLOPES`."""
    last: np.ndarray = field(init=False)
    """(2, G): the last sweep's octaves, and how far it missed."""

    def __post_init__(self) -> None:
        self.octaves = np.clip(self.octaves, *self.bounds)
        self.reopen(self.schedule)

    def reopen(self, sweeps: int) -> None:
        """Land again in as few as `sweeps`, after something else has changed the excess."""
        groups = len(self.octaves)
        self.sweep, self.landed, self.markups = max(self.schedule - sweeps, 0), np.zeros(groups, bool), np.zeros(groups)
        self.slopes, self.last = np.outer(_USUAL_SLOPES, np.ones(groups)), np.full((2, groups), np.nan)

    @property
    def steps(self) -> np.ndarray:
        """For the next sweep; 0 for a group that has landed."""
        return np.where(self.landed, 0, np.exp2(self._annealed()))

    @property
    def is_finished(self) -> bool:
        return bool(self.landed.all()) or self.sweep >= self.schedule + MOST_EXTRA_SWEEPS

    def observe(self, excess: np.ndarray) -> None:
        """Take the result of a sweep at `steps` and `markups`."""
        tried, (low, high) = self._annealed(), self.window
        self.sweep += 1
        overtime = max(0, self.sweep - self.schedule - _PATIENCE)
        kept = excess >= low if self.is_floor else excess <= high
        self.has_kept_promise = bool(kept.all())
        if self.sweep >= self.schedule:
            cornered = ((tried <= self.bounds[0]) & (excess < low)) | ((tried >= self.bounds[1]) & (excess > high))
            self.landed |= cornered | (kept if overtime else (low <= excess) & (excess <= high))
        # The sweeps' own progress moves the excess to the safe side, so the aim is near the other end of the window.
        safety = (
            (high - low) * min(0.25 + 0.1 * max(0, self.sweep - self.schedule), 0.6)
            + 0.02 * overtime**2
            - _PROGRESS * (self.sweep < self.schedule - 1)
        )
        miss = np.clip(excess - (low + safety if self.is_floor else high - safety), -60, 60)
        settled = self.sweep > self.schedule - _SETTLING
        self._learn_slopes(tried, miss, settled)

        markups = self.markups + miss / self.slopes[1]
        by_price = settled & (np.abs(miss) < _NEAR) & (_MARKUPS[0] < markups) & (markups < _MARKUPS[1]) & (overtime < 4)
        # A change of step also takes back the markup.
        move = np.clip((miss + self.markups * self.slopes[1]) / self.slopes[0], -_LONGEST_MOVE, _LONGEST_MOVE)
        octaves = np.where(by_price, tried, tried + move)
        self.octaves = np.clip(octaves, *self.bounds)
        self.markups = np.where(by_price, markups, 0)

    def _learn_slopes(self, tried: np.ndarray, miss: np.ndarray, settled: bool) -> None:
        moved = tried - self.last[0]
        with np.errstate(all="ignore"):
            secant, left = np.clip((self.last[1] - miss) / moved, 2.5, 30), miss / self.last[1]
        # Over a short move the sweeps' own progress swamps a secant, so there a slope is only nudged.
        nudge = np.where(left < -0.6, 1.8, np.where(left > 0.6, 0.6, 1)) if self.sweep >= self.schedule else 1
        self.slopes *= np.where([moved != 0, moved == 0], nudge, 1)
        if settled:
            self.slopes[0] = np.where((np.abs(moved) > 0.2) & (self.sweep > 4), secant, self.slopes[0])
        self.last = np.stack([tried, miss])

    def _annealed(self) -> np.ndarray:
        ramp = self.schedule - _SETTLING
        return self.octaves + (_ANNEALING * (1 - self.sweep / ramp) if self.sweep < ramp else 0)
