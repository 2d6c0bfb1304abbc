"""The fits of a grid from first step to finished field, which can be saved between steps: patches, and global terms.

A patch of D axes has 16^D samples, so patches serve up to four. On a smooth grid global terms are far smaller anyway.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from inr.codec import container
from inr.codec.integers import LARGEST, encode_integers
from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.codec.tucker import MAX_NUMBERS, TuckerQuantiser, decode_tucker
from inr.errors import InrError
from inr.methods.patches import SolverOptions
from inr.methods.patches.bilateral import learn_bilateral
from inr.methods.patches.candidates import BIT_LAMBDA
from inr.methods.patches.grid import GridSolver, Levels
from inr.methods.patches.rate_control import USUAL_STEP, BoundCriterion, Criterion
from inr.models.normalising import normalised
from inr.models.record import Record
from inr.runtime.memory import require_memory
from inr.signals.bounds import block_noises
from inr.signals.boxes import Box, box_shape, even_sides, whole_box
from inr.splines.products import hosvd
from inr.training.solver import Solver

_TRIAL_AFTER = 1
"""Sweeps, by which the step is roughly known."""
_TRIAL_SAMPLES = {1: 1 << 16, 2: 1 << 17, 3: 1 << 20, 4: 1 << 21}
_TRIAL_SHARE = 16
"""A trial takes at most one in so many samples, but no fewer than a quarter of its usual number."""
_TRIAL_DENSITY = 0.5
"""Parameters for each sample, above which no coarse level changes much."""
_COARSE_MARGIN = 0.9
_OVERLAP_MARGIN = 0.96
"""The first overlap is given up only for one that takes at most this share of its bytes, since it hides borders."""
_BLOCK = 8
"""A trial starts at a multiple of this, so that its patches lie on a JPEG's blocks as those of the whole grid do."""
_AFTER_BILATERAL = 3
"""Sweeps of the schedule that are left when that filter is fitted."""
_STALE = 0.8
"""Octaves by which the step may move before that filter is fitted again."""
_LEAST_TRIAL = 1 << 14
_STEP_MOVES = (0.7, 1.0), (-0.4, 0.985)
"""Octaves by which a bound's step is tried coarser and, if that does not help, finer; each with the share of the bytes
that it must get below. A trial has no bilateral filter, so it favours fine steps."""
_FARTHEST_STEP = 0.75
_NOISE_STEP = 6
"""Over the noise: a step at which the fit leaves all of it to the corrections."""
_ROUGH_STEP = 0.055
"""Of the peak: the usual step at 38 dB."""
_GAP_ANNEALING = 1.3
"""Coarse first sweeps bridge missing samples with low frequencies, which saves about 4% of the bytes."""
_AFTER_REWEIGHING = 2
_FEW_OUTLIERS = 3
"""In steps of the corrections. With a coarser fit most samples need one, and least squares is the right measure."""
_LONGEST = 8192
"""An axis's SVD takes the cube of its length, or of the product of the other lengths if that is less."""
_TRUNCATION = 8
"""The SVD is truncated this far below the error that is asked for, and made again if that comes within a third."""
_FINEST = 2.0**-24
_PICKED_SAMPLES = 1 << 19
_GLOBAL_MARGIN = 0.9
"""Global terms replace patches only if they take at most this share of the bytes at the same error."""
_LAMBDA_OCTAVES = 0.15
"""Rate control makes its last moves in λ. There is none here, so an octave of it counts as so many of the step."""


class GridFit(Solver):
    """`options.coarse` lists the coarse levels to consider, as samples to a knot or 0 for none, the likeliest first.

    A coarse level is redundant with the fine one. That wastes a third of the bytes of a scan with hard edges, and saves
    nine tenths on a smooth field, so each is tried on a part of the grid. So is each of `options.overlap`: a picture
    that was once a JPEG takes fewer bytes in patches that hardly overlap. `blank` is the file but for its model.
    """

    def __init__(self, criterion: Criterion, blank: Record, options: SolverOptions) -> None:
        self.criterion, self.blank, self.frame, self.options = criterion, blank, blank.frame, options
        self.control = criterion.rate_control(options.sweeps)
        self.control.annealing = max(options.annealing, _GAP_ANNEALING * criterion.statistics.has_gaps)
        is_rough = bool(np.exp2(self.control.log_steps.min()) > _ROUGH_STEP)
        self.solver = self._solver(Levels(options.coarse[0], max(options.overlap[0], options.wide_overlap * is_rough)))
        self._bilateral_steps = self.solver.steps
        self._has_tried = len(options.coarse) == len(options.overlap) == 1

    @property
    def done(self) -> bool:
        return self.control.is_finished

    @property
    def progress(self) -> float:
        return min(1, self.control.sweep / (self.control.schedule + 1))

    def with_tracked(self, metrics: dict[str, float]) -> dict[str, float]:
        if "psnr" not in metrics:
            slabs = self.blank.with_model(self.solver.model()).to_slabs()[1]
            metrics = metrics | {"psnr": self.criterion.statistics.test.errors(slabs).psnr}
        return metrics if "bytes" in metrics else metrics | {"bytes": self.size()}

    def step(self) -> dict[str, float]:
        if (widths := self.criterion.correction_steps) is not None and not self.solver.sweeps:
            self._try_steps(widths)
        steps = np.resize(self.control.steps, self.frame.channels)
        if not self._has_tried and self.control.sweep >= min(_TRIAL_AFTER, self.control.schedule - 1):
            self._has_tried = True
            self._try_levels()
        lambda_scales = self.options.lambda_scale * np.exp2(self.control.log_lambdas + self.control.trims)
        self.solver.sweep(steps, lambda_scales, self.criterion.by_parameter, self.control.shares)
        if self._wants_bilateral():
            self.solver.bilateral = learn_bilateral(self.solver, self.frame)
            self._bilateral_steps = self.solver.steps
            self.control.last[:] = np.nan  # The filter changes the excess too.
        is_due = not self.solver.in_slabs and self.control.schedule - self.solver.sweeps == _AFTER_REWEIGHING
        if is_due and widths is not None and np.all(self.solver.steps < _FEW_OUTLIERS * widths):
            self.solver.favour_outliers(widths / 2)
        excess, metrics = self.criterion.measure(self.blank.with_model(self.solver.model()), self.size)
        self.control.observe(excess)
        return metrics | {"quantiser_step": float(steps.max())}

    def _wants_bilateral(self) -> bool:
        if not self.options.bilateral or self.criterion.by_parameter or self.control.converged.any():
            return False
        later = self.solver.sweeps - max(1, self.control.schedule - _AFTER_BILATERAL)
        return later == 0 or (later > 0 and np.abs(np.log2(self.solver.steps / self._bilateral_steps)).max() > _STALE)

    def field(self) -> Record:
        return self.blank.with_model(Encoded(Tag.LAPPED, self.solver.encode(), self.frame))

    def finish(self) -> tuple[Record, bool]:
        """The field, and whether it meets the target. All that only the steps need is freed."""
        field = self.field()
        del self.solver
        return field, self.control.meets_target

    def size(self) -> int:
        return len(container.encode(self.field()))

    def state_dict(self) -> dict[str, Any]:
        own = {"has_tried": self._has_tried, "bilateral_steps": self._bilateral_steps, "solver": self.solver.state()}
        return own | {"levels": list(self.solver.choice), "control": dataclasses.asdict(self.control)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._switch(Levels(*state["levels"]))
        self._has_tried, self._bilateral_steps = state["has_tried"], state["bilateral_steps"]
        self.solver.restore(state["solver"])
        vars(self.control).update(state["control"])

    def _solver(self, choice: Levels, box: Box | None = None) -> GridSolver:
        return GridSolver(self.criterion.statistics, self.frame, choice, self.options, box)

    def _switch(self, choice: Levels) -> None:
        if choice != self.solver.choice:
            del self.solver  # First, so that two are never in memory.
            self.solver = self._solver(choice)

    def _try_levels(self) -> None:
        shape, best, options = self.solver.shape, self.solver.choice, self.options
        is_dense = self.solver.model().parameters > _TRIAL_DENSITY * math.prod(shape) * self.frame.channels
        spacings = () if is_dense else options.coarse[1:]
        overlaps = options.overlap[1:] if self.criterion.statistics.is_for_the_eye else ()
        if not spacings and not overlaps:
            return
        usual = _TRIAL_SAMPLES[self.frame.dims] / math.sqrt(self.frame.channels)
        box = _sample_box(shape, np.clip(math.prod(shape) / _TRIAL_SHARE, usual / 4, usual))
        # A trial of most of the grid would double the memory, so the fit starts again after it.
        if restart := 2 * math.prod(box_shape(box)) > math.prod(shape):
            del self.solver
        steps = np.resize(np.exp2(self.control.log_steps), self.frame.channels)

        @functools.cache
        def trial(choice: Levels) -> tuple[float, float]:
            """The bits that the box takes, and its distortion over λ."""
            solver = self._solved(choice, box, steps)
            return 8 * len(solver.encode()), solver.squared_error() / (BIT_LAMBDA * np.exp(2 * np.log(steps).mean()))

        def cheapest(rivals: list[Levels], margin: float) -> Levels:
            bits, errors = np.transpose([trial(choice) for choice in (best, *rivals)])
            totals = bits + errors - errors[0]
            totals[0] *= margin
            return (best, *rivals)[int(totals.argmin())]

        best = cheapest([best._replace(coarse=coarse) for coarse in spacings], _COARSE_MARGIN)
        best = cheapest([best._replace(overlap=overlap) for overlap in overlaps], _OVERLAP_MARGIN)
        if restart:
            self.solver = self._solver(best)
        self._switch(best)
        if not self.solver.sweeps:
            self.control.reopen(self.control.schedule)

    def _try_steps(self, widths: np.ndarray) -> None:
        """Move the step to where a part of the grid and its corrections take the fewest bytes.

        Smooth data wants a fine step and few corrections. Noise is coded better by corrections than by the fit.
        """
        shape, steps = self.solver.shape, np.resize(np.exp2(self.control.log_steps), self.frame.channels)
        samples = np.clip(math.prod(shape) / 8, _LEAST_TRIAL, _TRIAL_SAMPLES[len(shape)] / 2)
        box = _sample_box(shape, samples / math.sqrt(self.frame.channels))

        @functools.cache
        def size(octaves: float) -> int:
            solver = self._solved(self.solver.choice, box, steps * 2**octaves)
            return len(solver.encode()) + _corrections_bytes(solver.errors() / widths.reshape(-1, *[1] * len(shape)))

        best = _downhill(size, 0.0, _STEP_MOVES, _FARTHEST_STEP)
        # Under a bound far below the noise, the bytes hardly change with the step until it is above the noise.
        few = _sample_box(shape, _LEAST_TRIAL / self.frame.channels)
        noises = np.nan_to_num(np.fmin.reduce(block_noises(normalised(self.criterion.statistics, self.frame, few)[0])))
        beyond = math.log2(max(float(np.median(_NOISE_STEP * noises / steps)), 1))
        if beyond > max(best, 0) + _FARTHEST_STEP:
            best = min(best, beyond, key=size)
        self.control.log_steps = self.control.log_steps + best
        self.control.bounds = self.control.bounds + best

    def _solved(self, choice: Levels, box: Box, steps: np.ndarray) -> GridSolver:
        solver = self._solver(choice, box)
        for coarser in (1.7, 1):
            solver.sweep(coarser * steps)
        return solver


class TuckerFit(Solver):
    """Global terms that share their factors: the higher-order SVD, and rate control on its quantiser.

    With `patches`, that fit runs first, and is the result unless global terms beat it.
    """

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

    def step(self) -> dict[str, float]:
        control, patches = self._control, self._patches
        if patches and not patches.done:
            return patches.step()
        if not control.sweep:
            if patches:
                error = math.sqrt(patches.solver.squared_error() / self.criterion.statistics.grid.samples.size)
                self._has_lost = len(self._encode(error)) > _GLOBAL_MARGIN * len(patches.solver.encode())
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
        return self.blank.with_model(Encoded(Tag.TUCKER, self._payload, self.blank.frame))

    def finish(self) -> tuple[Record, bool]:
        patches, self._patches, self._quantiser = self._patches, None, None
        return patches.finish() if patches and self._has_lost else (self.field(), self._control.meets_target)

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
            rng, sides = np.random.default_rng(0), even_sides(grid.info.shape, _PICKED_SAMPLES // len(values))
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
            return len(payload) + _corrections_bytes(np.nan_to_num(errors.T / widths).T) * samples / errors.size

        return _downhill(size, start, [(-1, 0.99), (1, 0.99)], 16)


def _sample_box(shape: Sequence[int], samples: float) -> Box:
    """A box of about so many samples, off the centre so that it has both the subject and what surrounds it."""
    sides = even_sides(tuple(shape), int(samples))
    starts = [min(max(3 * n // 8 - side // 2, 0), n - side) // _BLOCK * _BLOCK for n, side in zip(shape, sides)]
    return tuple(slice(start, start + side) for start, side in zip(starts, sides))


def _corrections_bytes(errors: np.ndarray) -> int:
    """For `errors`, (C, ...), in steps of the corrections."""
    return len(encode_integers(np.rint(errors).clip(-LARGEST, LARGEST), is_grouped=True))


def _downhill(size: Callable[[float], float], start: float, moves: Sequence[Sequence[float]], most: float) -> float:
    """Repeat the first of the `moves` that helps, for `most` octaves. Each has a share of the `size` to get below."""
    best = start
    for move, share in moves:
        if best == start:
            while abs(best - start) < most and share * size(best) > size(best + move):
                best += move
    return best
