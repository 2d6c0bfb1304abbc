"""A grid as global terms that share their factors: the higher-order SVD, and rate control on its quantiser.

A patch of D axes has 16^D samples, so patches serve up to four. On a smooth grid global terms are far smaller anyway.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from inr.codec import container
from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.codec.tucker import MAX_NUMBERS, TuckerQuantiser, decode_tucker
from inr.errors import InrError
from inr.methods.patches.fitting import GridFit, cheapest_step, corrections_bytes
from inr.methods.patches.rate_control import USUAL_STEP, BoundCriterion, Criterion
from inr.models.normalising import normalised
from inr.models.record import Record
from inr.runtime.memory import require_memory
from inr.signals.boxes import even_sides, whole_box
from inr.splines.products import hosvd
from inr.training.solver import Solver

_LONGEST = 8192
"""An axis's SVD takes the cube of its length, or of the product of the other lengths if that is less."""
_TRUNCATION = 8
"""The SVD is truncated this far below the error that is asked for, and made again if that comes within a third."""
_FINEST = 2.0**-24
_TRIAL_SAMPLES = 1 << 19
_MARGIN = 0.9
"""Global terms replace patches only if they take at most this share of the bytes at the same error."""
_LAMBDA_OCTAVES = 0.15
"""Rate control makes its last moves in λ. There is none here, so an octave of it counts as so many of the step."""


class TuckerFit(Solver):
    """With `patches`, that fit runs first, and is the result unless global terms beat it."""

    def __init__(self, criterion: Criterion, blank: Record, patches: GridFit | None = None) -> None:
        samples = criterion.statistics.grid.samples
        if samples.size > MAX_NUMBERS or max(min(n, samples.size // n) for n in samples.shape) > _LONGEST:
            raise InrError(
                f"global terms take up to 2^30 samples, and one axis over {_LONGEST:,} only if all the others together "
                "are under that; cut the grid into parts"
            )
        self.criterion, self.blank, self._patches = criterion, blank, patches
        control = criterion.rate_control(1)
        start, bounds = control.log_steps.min(keepdims=True), criterion.bounds.min(axis=1, keepdims=True)
        self._control = dataclasses.replace(control, log_steps=start, bounds=bounds)
        self._payload = b""
        self._has_lost = False
        self._truncation = math.inf
        self._quantiser: TuckerQuantiser | None = None

    @property
    def done(self) -> bool:
        return self._has_lost or self._control.is_finished

    @property
    def progress(self) -> float:
        own = 1 if self.done else 1 - 0.6**self._control.sweep
        return own if self._patches is None else (3 * self._patches.progress + own) / 4

    @property
    def meets_target(self) -> bool:
        return self._patches.meets_target if self._patches and self._has_lost else self._control.meets_target

    def step(self) -> dict[str, float]:
        control, patches = self._control, self._patches
        if patches and not patches.done:
            return patches.step()
        if not control.sweep:
            if patches:
                error = math.sqrt(patches.solver.squared_error() / self.criterion.statistics.grid.samples.size)
                self._has_lost = len(self._encode(error)) > _MARGIN * len(patches.solver.encode())
                if self._has_lost:
                    return {}
            if isinstance(self.criterion, BoundCriterion):
                best = self._cheapest_step(self.criterion.widths, float(control.log_steps[0]))
                control.log_steps[:] = control.bounds[1] = best
                control.bounds[0] = min(control.bounds[0, 0], best)
        step = 2 ** float(control.log_steps[0] + _LAMBDA_OCTAVES * control.log_lambdas[0])
        self._payload = self._encode(step / USUAL_STEP)
        excess, metrics = self.criterion.measure(field := self.field(), lambda: len(container.encode(field)))
        control.observe(excess.min(keepdims=True))
        return metrics | {"quantiser_step": step}

    def field(self) -> Record:
        if self._patches and self._has_lost:
            return self._patches.field()
        return self.blank.with_model(Encoded(Tag.TUCKER, self._payload, self.blank.frame))

    def release(self) -> None:
        """Free all that only the steps need."""
        self._patches = self._quantiser = None

    def state_dict(self) -> dict[str, Any]:
        own = {"payload": self._payload, "has_lost": self._has_lost, "truncation": self._truncation}
        rival = self._patches.state_dict() if self._patches else {}
        return own | {"control": dataclasses.asdict(self._control), "patches": rival}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._payload, self._has_lost, self._truncation = state["payload"], state["has_lost"], state["truncation"]
        vars(self._control).update(state["control"])
        if self._patches:
            self._patches.load_state_dict(state["patches"])

    def _encode(self, error: float) -> bytes:
        if max(error / 3, _FINEST) < self._truncation:
            self._truncation, self._quantiser = max(error / _TRUNCATION, _FINEST), None
        if self._quantiser is None:
            grid = self.criterion.statistics.grid
            require_memory(16 * grid.samples.size, "decomposing the grid")
            values, missing = normalised(self.criterion.statistics, self.blank.frame, whole_box(grid.info.shape))
            rng, sides = np.random.default_rng(0), even_sides(grid.info.shape, _TRIAL_SAMPLES // len(values))
            self._rows = [np.sort(rng.permutation(n)[:side]) for n, side in zip(grid.info.shape, sides)]
            picks: Any = slice(None), *np.ix_(*self._rows)
            self._picked = values[picks] if missing is None else np.where(missing[picks], np.nan, values[picks])
            self._quantiser = TuckerQuantiser(*hosvd(values, self._truncation))
        return self._quantiser.encode(error)

    def _cheapest_step(self, widths: np.ndarray, start: float) -> float:
        """log2 of the step at which the terms and the corrections, judged on random rows, take the fewest bytes."""
        samples = self.criterion.statistics.grid.samples.size

        @functools.cache
        def size(log_step: float) -> float:
            payload = self._encode(2**log_step / USUAL_STEP)
            model = decode_tucker(payload, self.blank.frame)
            errors = self._picked - model.expand([each[rows] for each, rows in zip(model.factors[1:], self._rows)])
            return len(payload) + corrections_bytes(np.nan_to_num(errors.T / widths).T) * samples / errors.size

        return cheapest_step(size, start, [(-1, 0.99), (1, 0.99)], 16)
