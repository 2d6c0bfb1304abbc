"""Fits a pyramid to a shape's signed distances in few bits. Lengths are in sides of the box.

The levels are added one by one. All values are then shrunk, ever more sharply, by the gradient of their bits, until few
are left. From coarse to fine, those that lower J are rounded a few at a time, while the rest make up for it.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from inr.codec import container
from inr.codec.pyramid.model import DENSE_SPANS, KIND, LEVEL, NODE, ROUND, pyramid_spline, wrong_signs
from inr.codec.pyramid.section import FAR_STEPS, NO_SIGNS, STEPS, encode_pyramid
from inr.codec.repaired import BYTES_EACH, HEADER_BYTES
from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.geometry.solid import Solid
from inr.methods.base import Fit, Job
from inr.methods.pyramid import Pyramid
from inr.methods.pyramid.descent import RESIDUAL, ROWS, WEIGHT, PyramidLevel, Rule, X, morton_keys
from inr.methods.shapes.repair import repaired, room_left
from inr.methods.shapes.samples import field_of
from inr.methods.shapes.subject import Subject
from inr.models.record import Record
from inr.models.sparse import NUMBERS_EACH
from inr.runtime.lanes import LANES
from inr.runtime.memory import require_memory
from inr.signals.shape import norms
from inr.training.solver import Solver

_FINE, _LONG = 1.55, 0.6
"""In resolutions: the finest level is past the first, and basis functions are long past the second."""
_THIN_WALLS = 256
"""In spans. Even a small file is offered this, for its walls and edges."""
_EVERY_NODE = 16
"""Up to so many spans, a basis function may lie anywhere. It keeps the field from zero between samples."""
_SAMPLES_A_BYTE, _SAMPLES_A_CELL, _ENOUGH_SAMPLES = 36, 3, 600_000
_BANDS = (0.002, 0.13), (0.008, 0.08), (0.03, 0.015)
"""The noise of each set of samples about the surface, and its weight over that of the surface."""
_BAND_SHARE = 0.1
_GUARDS, _GUARD_WEIGHT = 35, 0.001
"""The side of a lattice of samples over the box. Their distances are not kept, but their signs must be."""
_OFF_LIMIT, _TIP_LIMIT = 0.55, 0.015
"""An error is limited to the first share of its distance. On the surface, it is limited to the second share of the way
to the faces of the box, as distances outside are measured from there."""
_BITS, _DEPTH_BITS = 6.5, 8
"""Of a basis function on the surface, and more for the square of its knots away."""
_BYTES_A_REPAIR = 100
"""At least, so that repairs take a small share of a file."""
_SWEEPS = 1 / 20
"""For each of `train.steps`: a sweep sees every sample, where a step sees a batch."""
_USUAL_LAMBDA = 2.2e-9
_USUAL_BYTES = 20_000
"""What a scan of unit area takes at that λ. Bytes go as the square root of area over λ."""
_LEAST_SWEEPS = 60
_GROWING = 18
"""Further sweeps for each new level."""
_FIRST_FIRM, _FIRMING, _CALMING, _ALL_FIRM = 0.15, 0.12, 0.1, 0.97
"""Shares of the fit: when the coarsest level starts to be rounded, how long each takes, how long the momentum takes to
fade, and when that ends."""
_ROUND = 8
"""Sweeps between two evaluations of the field. One of them visits every basis function."""
_FIRST_KNEE, _KNEE = 3.0, 0.4
_ERROR, _LEAST_ERROR, _MOST_FIRST_ERROR, _MOST_ERROR = 0.37, 2e-6, 3e-4, 2e-3
"""The mean error at the surface, over λ · bits."""
_STEP, _COARSE = 9.5, 0.41
_SMOOTHING, _OUTLIER = 0.3, 30
"""In mean errors: below the first an error counts by its square, and beyond the second it does so again."""
_SLIDE, _STEEPENING = 0.3, 3
_LEAST_LIMIT, _MOST_BOOST = 4, 100
_USUAL_ERROR = 3e-4
"""At a larger error than this, the samples off the surface gain weight in proportion, to be worth as many bits."""
_MOST_STARTS, _NEAR_LAMBDA, _FIRST_GAIN, _FIRST_LEAP, _LEAP = 4, 2, 2, 10, 1.4
_SURPLUS = 0.15
"""At first, so many more values round to a step than will be kept."""


def prepare(method: Pyramid, job: Job) -> Fit:
    target = job.target
    subject = Subject(method, job, target.bytes or target.params or _USUAL_BYTES)
    for painter in subject.painters:
        while not painter.done:
            painter.step()
    solid, empty = subject.solid, subject.painted(subject.blank)
    options, area = method.pyramid, solid.in_unit_cube.seen_area
    if target.bytes is None:
        parameters, least_multiplier = target.params or method.model.budget, options.multiplier * area**0.5
        usual = int(_USUAL_BYTES * (area * _USUAL_LAMBDA / options.multiplier) ** 0.5)
        size = min(usual, parameters // NUMBERS_EACH + 1)
    else:
        size, parameters, least_multiplier = target.bytes, 8 * target.bytes, 0
    multiplier = max(_USUAL_LAMBDA * area * (_USUAL_BYTES / size) ** 2, least_multiplier)
    budget = Budget(multiplier, least_multiplier, parameters, target.bytes or math.inf, container.overhead(empty))
    problem = Problem(solid.in_unit_cube, area, size, method.shape.labels, options.finest, job.seed)
    fit = PyramidFit(problem, budget, round(_SWEEPS * method.train.steps), options.momentum)

    def stored(repairs: int) -> Record:
        payload = fit.finish(repairs * BYTES_EACH + bool(repairs) * HEADER_BYTES, repairs)
        return empty.with_model(Encoded(Tag.PYRAMID, payload, empty.frame))

    def export() -> Record:
        field = stored(0)
        result = repaired(field, solid, size // _BYTES_A_REPAIR)
        if result is not field and room_left(result, target, method.model.budget) < 0:
            # Making room moves the surface a little, so that it may need a few more.
            field = stored(2 + (result.parameters - field.parameters) * 3 // (2 * NUMBERS_EACH))
            result = repaired(field, solid, room_left(field, target, method.model.budget))
        return result

    return Fit(export, subject.measure, fit, steps=fit.sweeps, log_every=8)


class Problem:
    """The samples, and the basis functions that may be used, for about `size` bytes and a surface of that `area`."""

    def __init__(self, shape: Solid, area: float, size: int, samples: int | None, finest: int, seed: int) -> None:
        self.area, self.size, self._shape = area, size, shape
        self.resolution = math.sqrt(size / area)
        """The spans at which the surface crosses about a cell for each byte."""
        spans = min(max(_FINE * self.resolution, min(4 * self.resolution, _THIN_WALLS), 2 * _EVERY_NODE), finest)
        self.levels, rng = math.ceil(math.log2(spans)), np.random.default_rng(seed)
        least = int(_SAMPLES_A_CELL * area * 4**self.levels)
        count = samples or max(min(_SAMPLES_A_BYTE * size, _ENOUGH_SAMPLES + 8 * size), least)
        require_memory(400 * count, f"fitting {count} samples of the surface")
        self._on_surface = shape.sample_surface(count, rng)[0]
        bands = [shape.sample_surface(math.ceil(_BAND_SHARE * count), rng)[0] for _ in _BANDS]
        bands = [points + rng.normal(0, noise, points.shape) for points, (noise, _) in zip(bands, _BANDS)]
        guards = np.indices((_GUARDS,) * 3).reshape(3, -1).T / (_GUARDS - 1)
        guards += rng.uniform(-0.3, 0.3, guards.shape) / _GUARDS * (guards % 1 != 0)
        parts, weights = [self._on_surface, *bands, guards], [1, *(weight for _, weight in _BANDS), _GUARD_WEIGHT]
        sizes = np.array([len(part) for part in parts])
        self.points = np.clip(np.concatenate(parts), 0, 1).astype(np.float32)
        self.weights = np.repeat(weights / sizes, sizes).astype(np.float32)
        self.distances = np.append(np.zeros(count), shape.signed_distance(self.points[count:])).astype(np.float32)
        """Zero on the surface."""
        gaps = np.minimum(self.points, 1 - self.points).min(axis=1)
        self.limits = np.where(self.distances == 0, _TIP_LIMIT * gaps, _OFF_LIMIT * np.abs(self.distances) + 0.002)

    @functools.cached_property
    def at_nodes(self) -> np.ndarray:
        """The distances that `wrong_signs` needs."""
        shape = (DENSE_SPANS + 3,) * 3
        return self._shape.signed_distance((np.indices(shape).reshape(3, -1).T - 1) / DENSE_SPANS).reshape(shape)

    def choices(self, level: int) -> tuple[np.ndarray, np.ndarray]:
        """The places and the costs of a `PyramidLevel`. Fine ones lie at the nodes nearest to the surface."""
        spans, parts = 2 << level, []
        shape = (spans + 3,) * 3
        for kind in range(ROUND) if spans > max(_EVERY_NODE, _LONG * self.resolution) else [ROUND]:
            if spans > _EVERY_NODE:
                gaps = 1 + (np.arange(3) == kind)
                nodes = np.rint(self._on_surface * spans / gaps).astype(int) * gaps
                cells = np.unique(np.ravel_multi_index(tuple(nodes.T + 1), shape))
            else:
                cells = np.arange(math.prod(shape))
            parts.append(cells * (ROUND + 1) + kind)
        *nodes, kinds = np.unravel_index(np.sort(np.concatenate(parts)), (*shape, ROUND + 1))
        places = np.column_stack([np.full(len(kinds), level), *(np.array(nodes) - 1), kinds]).astype(np.int32)
        distances = self._shape.signed_distance(places[:, NODE:KIND] / spans)
        depths = np.abs(distances) * spans / np.where(kinds == ROUND, 1, 1.2)
        bits = _BITS + _DEPTH_BITS * np.square(np.minimum(depths, 1.5))
        return places, np.column_stack([bits, np.where(depths > 1.2, FAR_STEPS, 1)])


@dataclasses.dataclass(frozen=True)
class Budget:
    multiplier: float
    """A guess at λ, in mean error for each bit."""
    least_multiplier: float
    parameters: int
    bytes: float
    overhead: int
    """The file's bytes beside those of the pyramid."""

    def share(self, size: int, functions: int) -> float:
        return max(size / max(self.bytes - self.overhead, 1), NUMBERS_EACH * functions / self.parameters)


class PyramidFit(Solver):
    state_names = "_swept", "_multiplier", "_metrics"

    def __init__(self, problem: Problem, budget: Budget, sweeps: int, momentum: float) -> None:
        keys = morton_keys(problem.points)
        order = np.argsort(keys, kind="stable")
        self._points, self._true = problem.points[order], problem.distances[order]
        self._weights, self._limits = problem.weights[order], problem.limits[order]
        self._surface = np.flatnonzero(self._true == 0)
        self._levels = [PyramidLevel(n, *problem.choices(n), keys[order]) for n in range(problem.levels)]
        self._table = np.zeros((ROWS, len(keys) + LANES), np.float32)
        self._residual = self._table[RESIDUAL, : len(keys)]
        self._table[X : X + 3, : len(keys)], self._residual[:] = self._points.T, self._true
        self._stakes, self._boosts = self._weights.copy(), np.ones_like(self._weights)
        self._moves = [np.zeros_like(each) for each in self._moving()]
        self._problem, self._budget, self._momentum = problem, budget, momentum
        self._multiplier = min(budget.multiplier, _MOST_FIRST_ERROR / (_ERROR * 8 * problem.size))
        self._steps = np.zeros(problem.levels, np.int64)
        self._swept, self.sweeps = 0, max(sweeps, _LEAST_SWEEPS)
        self._metrics: dict[str, float] = {}
        self._set_steps(0)

    @property
    def done(self) -> bool:
        return self._swept >= self.sweeps

    @property
    def progress(self) -> float:
        return self._swept / self.sweeps

    def step(self) -> dict[str, float]:
        if self._swept == 0:
            self._start()
        progress = self._swept / (self.sweeps - 1)
        self._sweep(range(len(self._levels)), progress, self._swept % _ROUND == 0, self._error)
        self._swept += 1
        if self._swept % _ROUND == 0 or progress > _ALL_FIRM:
            self._evaluate(self._levels[-1].spans)
            # An error past its limit gains weight until it is below it.
            excess = np.abs(self._residual) / np.maximum(self._limits, _LEAST_LIMIT * self._error)
            np.clip(self._boosts * np.clip(np.square(excess), 0.95, 2), 1, _MOST_BOOST, out=self._boosts)
            self._control_rate(progress, 1, _LEAP)
        return dict(self._metrics)

    def finish(self, spare_bytes: int, spare_functions: int) -> bytes:
        """The model's section of a file. λ is raised for as long as that leaves less to spare."""
        rise = 0.01
        while True:
            places, integers = self._integers()
            signs = wrong_signs(places, integers * STEPS[self._steps][places[:, LEVEL]], self._problem.at_nodes)
            payload = encode_pyramid(places, integers, self._steps, signs)
            if self._budget.share(len(payload) + spare_bytes, len(places) + spare_functions) <= 1 or not len(places):
                return payload
            self._multiplier, rise = self._multiplier * (1 + rise), 1.3 * rise
            self._sweep(range(len(self._levels)), 1, False, self._error)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"arrays": self._arrays()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict({name: state[name] for name in self.state_names})
        for array, saved in zip(self._arrays(), state["arrays"]):
            array[:] = saved

    @property
    def _error(self) -> float:
        """The mean error that is expected at the surface."""
        return min(_ERROR * self._multiplier * 8 * self._problem.size, _MOST_ERROR)

    def _arrays(self) -> list[np.ndarray]:
        own = [array for each in self._levels for array in (each.values, each.fixed)]
        return [self._table, self._boosts, self._stakes, self._steps, *self._moves, *own]

    def _moving(self) -> list[np.ndarray]:
        return [self._residual, *(level.values for level in self._levels)]

    def _firmness(self, progress: float) -> np.ndarray:
        """Of each level. Fine ones trail coarse ones, to correct what rounding those has done."""
        starts = np.linspace(_FIRST_FIRM, _ALL_FIRM - _FIRMING, len(self._levels))
        return np.clip((progress - starts) / _FIRMING, 0, 1) + (progress > _ALL_FIRM)

    def _set_steps(self, progress: float) -> None:
        """A fine level's step balances its error and its bits. A coarse one's is larger, as finer ones correct it."""
        spans = np.array([level.spans for level in self._levels])
        widths = spans + (_COARSE * self._problem.resolution) ** 2 / spans
        wanted = _STEP * math.sqrt(self._multiplier * self._error * self._problem.area) * widths
        nearest = np.abs(np.log(STEPS / wanted[:, None])).argmin(axis=1)
        np.copyto(self._steps, nearest, where=self._firmness(progress) < 0.5)

    def _start(self) -> None:
        """Coarse levels keep what they are given early, so a λ that proves far off means starting again."""
        for start in range(_MOST_STARTS):
            before = self._multiplier
            self._grow()
            self._control_rate(0, _FIRST_GAIN / (1 + start), _FIRST_LEAP)
            if 1 / _NEAR_LAMBDA < self._multiplier / before < _NEAR_LAMBDA:
                break

    def _grow(self) -> None:
        for level in self._levels:
            level.values[:] = 0
        self._evaluate(2)
        # A level expects the error that its knots allow. A last stage sweeps them all, at the final error.
        stages = [(n, 0.1 / level.spans + 8 / level.spans**3) for n, level in enumerate(self._levels)]
        for n, error in [*stages, (len(stages) - 1, 0)]:
            for sweep in range(_GROWING):
                self._sweep(range(max(0, n - 2) if error else 0, n + 1), 0, sweep % 4 == 0, max(error, self._error))
                if sweep % 6 == 5:
                    self._evaluate(self._levels[n].spans)
            for move in self._moves:
                move[:] = 0

    def _sweep(self, numbers: range, progress: float, everywhere: bool, error: float) -> None:
        """With momentum, as neighbouring basis functions are so alike that descent would crawl without."""
        for array, move in zip(self._moving(), self._moves):
            move *= self._momentum * min(max((_ALL_FIRM - progress) / _CALMING, 0), 1)
            array += move
            move -= array
        self._weigh(error)
        knee = _KNEE * (_FIRST_KNEE / _KNEE) ** max(1 - progress / (_ALL_FIRM - _FIRMING), 0)
        for n, firmness in zip(numbers, self._firmness(progress)[numbers]):
            rule = Rule(self._multiplier, STEPS[self._steps[n]], knee, firmness)
            self._levels[n].sweep(self._table, rule, everywhere)
        for array, move in zip(self._moving(), self._moves):
            move += array

    def _weigh(self, error: float) -> None:
        """Weights under which the squared errors follow their mean size."""
        weights = 1 / np.sqrt(np.square(self._residual) + np.square(_SMOOTHING * error + 0.02 * np.abs(self._true)))
        # While errors are large, the samples on the surface would pull the whole field to zero.
        early = min(1, 1.6 * self._error / error) ** 1.5
        away = max(1, self._error / _USUAL_ERROR)
        weights = np.where(self._true == 0, early * (weights + 1 / (_OUTLIER * error)), away * weights)
        np.multiply(self._stakes * self._boosts, weights, out=self._table[WEIGHT, : len(weights)])

    def _evaluate(self, spans: int) -> None:
        """Evaluate the field anew, and slide each sample of the surface towards the fitted one.

        There the field is zero however steep it is, so that flattening it saves no error. It would still save bits, so
        where the field is flat the sample slides further, which steepens it.
        """
        places, values = self._in_use([level.values for level in self._levels])
        found = field_of(pyramid_spline(places, values).levels)(self._points, 1)
        self._residual[:] = self._true - found[:, 0]
        heights, gradients = found[self._surface, 0], found[self._surface, 1:]
        lengths = norms(gradients) + 1e-9
        slides = heights / lengths * (1 + _STEEPENING * np.clip(1 - lengths, 0, 0.5))
        slides = np.clip(slides, -_SLIDE / spans, _SLIDE / spans) / lengths
        self._table[X : X + 3, self._surface] = (self._points[self._surface] - slides[:, None] * gradients).T
        self._stakes[self._surface] = self._weights[self._surface] / np.clip(lengths, 0.5, 1.5)
        self._metrics["loss"] = float(np.mean(np.abs(heights) / np.maximum(lengths, 0.2)))

    def _control_rate(self, progress: float, gain: float, leap: float) -> None:
        places, integers = self._integers()
        size = len(encode_pyramid(places, integers, self._steps, NO_SIGNS))
        self._metrics["bytes"] = size + self._budget.overhead
        aim = 1 + _SURPLUS * float(np.interp(progress, [0.15, _ALL_FIRM - _FIRMING], [1, 0]))
        change = min(max((self._budget.share(size, len(places)) / aim) ** gain, 1 / leap), leap)
        change = max(change, _LEAST_ERROR / self._error)
        self._multiplier = max(self._multiplier * change, self._budget.least_multiplier)
        self._set_steps(progress)

    def _integers(self) -> tuple[np.ndarray, np.ndarray]:
        steps = STEPS[self._steps]
        return self._in_use([np.rint(each.values / step).astype(int) for each, step in zip(self._levels, steps)])

    def _in_use(self, values: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The places whose value is not zero, and those values."""
        places = [level.places[own != 0] for level, own in zip(self._levels, values)]
        return np.concatenate(places), np.concatenate([own[own != 0] for own in values])
