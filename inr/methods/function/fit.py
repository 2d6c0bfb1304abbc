"""Sparse interpolation of a function in a product of small bases, which grows until it is accurate enough."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from scipy.interpolate import BSpline, make_interp_spline

from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.codec.tucker import TuckerQuantiser
from inr.errors import InrError
from inr.measures.fields import measure_scattered
from inr.methods.base import Fit, Job, Target
from inr.methods.function import FunctionOptions, Interpolation
from inr.models.frame import Frame
from inr.models.record import Record
from inr.runtime.threads import one_blas_thread
from inr.signals.function import Function
from inr.signals.metrics import decibels
from inr.signals.scattered import Scattered
from inr.splines.products import hosvd, transformed
from inr.training.solver import Solver

_LARGEST_CORE = 1 << 24
_GROWTH = 3
_UNSEEN = 0.8
"""Of `max_error`: what the checked points may reach. Others can be worse."""
_SEARCH_RADII = 0.3, 0.1, 0.03, 0.01, 0.003
_SEARCH_STARTS = 64
_SEARCH_POINTS = 32
"""For each start and each radius, in the search for the largest error."""
_FINEST = 2e-8
"""Of the range. The field is evaluated in float32, so a finer tolerance gains nothing."""
_MOST_SPANS = 1 << 16
_REFINEMENT = 4
"""In one step, so that a function with jumps has a coarser fit before its evaluations run out."""
_DEGREE = 3


def prepare(method: Interpolation, job: Job) -> Fit:
    function, options, target = job.signal, method.function, job.target
    solver = SparseInterpolation(function, target, options, job.seed)

    def export() -> Record:
        if solver.excess > 1 and (target.name or not solver.payload):
            nearest = f"the error is still {solver.excess:.3g} times too large" if solver.payload else "there is no fit"
            raise InrError(
                f"{target.name or 'the default quality'} is out of reach: after {solver.spent:,} evaluations "
                f"{nearest}. The function may have jumps or noise; loosen the target, shrink the bounds, or raise "
                "function.evaluations"
            )
        return solver.field(solver.payload)

    def measure(field: Record) -> dict[str, float]:
        points = function.at(np.random.default_rng([job.seed, 1]).random((options.checks, function.dims)))
        metrics = measure_scattered(field, Scattered(points, function(points)))
        return metrics | {"evaluations": solver.spent + len(points)}

    return Fit(export, measure, solver, log_every=1)


class _OutOfEvaluations(Exception):
    pass


class SparseInterpolation(Solver):
    """Each step interpolates afresh, with more knots, lines or points, or at half the tolerance. So it ends: with the
    target met, the evaluations spent, or the tolerance at what float32 holds."""

    state_names = "spans", "lines", "size", "tolerance", "worst", "payload", "excess", "steps", "done", "spent"
    done = False

    def __init__(self, function: Function, target: Target, options: FunctionOptions, seed: int) -> None:
        self._function, self._options, self._seed = function, options, seed
        self._is_bound = target.max_error is not None
        # Errors are largest on the faces and edges of the box, where uniform points seldom fall.
        margins = 0.15 * self._is_bound * (np.arange(options.checks)[:, None] % 2)
        units = np.random.default_rng([seed, 0]).random((options.checks, function.dims))
        self._units = np.clip(units * (1 + 2 * margins) - margins, 0, 1)
        self._values = function(function.at(self._units))
        ranges = np.ptp(self._values, axis=0)
        ranges = np.full_like(ranges, ranges.max()) if self._is_bound else ranges
        self.frame = Frame(function.bounds, np.median(self._values, axis=0), np.where(ranges > 0, ranges, 1))
        psnr = target.psnr or options.psnr
        self._allowed = 10 ** (-psnr / 20) if target.max_error is None else target.max_error / self.frame.scale[0]
        self._allowed = max(self._allowed, _FINEST)

        self.spent = function.evaluations
        self.spans = [6] * function.dims
        self.lines = options.lines if function.dims > 1 else 1
        self.size = 1 << 13
        """The points of the sparse grid."""
        self.tolerance = self._allowed / (2 * function.dims if self._is_bound else 2 * math.sqrt(function.dims))
        """For each axis."""
        self.worst = _worst(self._units, (self._values - self.frame.offset) / self.frame.scale)
        """The checked points with the largest errors."""
        self.payload, self.excess, self.steps = b"", math.inf, 0

    @property
    def progress(self) -> float:
        return 1 if self.done else 1 - 0.75**self.steps

    def field(self, payload: bytes) -> Record:
        return Record(Encoded(Tag.TUCKER, payload, self.frame), self.frame)

    def step(self) -> dict[str, float]:
        self.steps += 1
        try:
            axes, are_resolved = zip(*map(self._axis, range(self._function.dims)))
            self.spans = [len(axis.coefficients) - _DEGREE for axis in axes]
            # A basis that nearly uses up its lines may lack functions that other lines have.
            is_cramped = len(axes) > 1 and max(len(axis.points) for axis in axes) > self.lines / 2
            nodes = math.prod(len(axis.coefficients) for axis in axes)
            if is_cramped and nodes * self._function.channels <= _LARGEST_CORE:
                axes, self.size, is_cramped = tuple(map(_every_node, self.spans)), max(self.size, nodes), False
            core, factors, is_full = self._interpolate(axes)
            errors = self._store(core, factors)
        except _OutOfEvaluations:
            self.done = True
            return {}
        if is_cramped:
            self.lines *= 2
        if all(are_resolved) and not is_full:
            self.size *= _GROWTH
        elif all(are_resolved) and not is_cramped:
            self.tolerance /= 2
        self.done = self.excess <= 1 or self.tolerance < _FINEST / 16
        return {"psnr": decibels(float(np.square(errors).mean(axis=0).max())), "evaluations": self.spent}

    def _spend(self, count: int) -> None:
        """One more check is kept for the report."""
        if self.spent + count + self._options.checks > self._options.evaluations:
            raise _OutOfEvaluations
        self.spent += count

    def _sample(self, units: np.ndarray) -> np.ndarray:
        return (self._function(self._function.at(units)) - self.frame.offset) / self.frame.scale

    def _axis(self, axis: int) -> tuple[Axis, bool]:
        """Half of the lines are random, and half pass through the points with the largest errors."""
        anchors = np.random.default_rng([self._seed, self.steps, axis]).random((self.lines, self._function.dims))
        worst = self.worst[: self.lines // 2]
        anchors[: len(worst)] = worst

        def lines(positions: np.ndarray) -> np.ndarray:
            self._spend(len(positions) * len(anchors))
            units = np.repeat(anchors[None], len(positions), axis=0)
            units[..., axis] = positions[:, None]
            return self._sample(units.reshape(-1, anchors.shape[1])).reshape(len(positions), -1)

        def excess(errors: np.ndarray) -> float:
            random = errors.reshape(len(errors), len(anchors), -1)[:, len(worst) :]
            size = np.abs(errors).max() if self._is_bound else math.sqrt(np.square(random).mean(axis=(0, 1)).max())
            return size / max(self.tolerance, _FINEST)

        values, is_resolved = _resolved(lines, self.spans[axis], excess)
        with one_blas_thread():
            return _basis(values, self.tolerance / (8 if self._is_bound else 2)), is_resolved

    def _interpolate(self, axes: Sequence[Axis]) -> tuple[np.ndarray, list[np.ndarray], bool]:
        """The core and factors of the interpolant, and whether its grid is the full product of the axes' points.

        A product of basis functions is kept if the sum of their costs is low. With it, all earlier products are kept
        too, and so triangular solves along each axis give its coefficient from the kept points alone.
        """
        ranks, channels = [len(axis.points) for axis in axes], self._function.channels
        while math.prod(ranks) * channels > _LARGEST_CORE:
            ranks[np.argmax(ranks)] -= 1
        costs = functools.reduce(np.add.outer, [axis.costs[:r].astype(np.float32) for axis, r in zip(axes, ranks)])
        is_full = costs.size <= _GROWTH * self.size
        is_kept = costs <= (np.inf if is_full else np.partition(costs, self.size, axis=None)[self.size])
        self._spend(int(is_kept.sum()))
        values = np.zeros((channels, *ranks))
        units = np.transpose([axis.points[k] for axis, k in zip(axes, np.nonzero(is_kept))])
        values[:, is_kept] = self._sample(units).T
        with one_blas_thread():
            inverses = [np.linalg.inv(axis.at_points[:r, :r]) for axis, r in zip(axes, ranks)]
            surplus = np.moveaxis(transformed(values, inverses), -1, 0) * is_kept
            bases, triangles = zip(*(np.linalg.qr(axis.coefficients[:, :r]) for axis, r in zip(axes, ranks)))
            core, rotations = hosvd(np.moveaxis(transformed(surplus, triangles), -1, 0), 0)
        return core, [rotations[0], *(basis @ rotation for basis, rotation in zip(bases, rotations[1:]))], is_full

    def _store(self, core: np.ndarray, factors: list[np.ndarray]) -> np.ndarray:
        """Round ever more finely, until the target is met or the rounding is a small part of the error. Keeps the best
        fit so far, and returns the last errors."""
        quantiser, points = TuckerQuantiser(core, factors), self._function.at(self._units)
        error, factor = (self._allowed / 12, 2) if self._is_bound else (self._allowed * 0.8, 1.25)
        while True:
            field = self.field(payload := quantiser.encode(error))
            errors = (field(points) - self._values) / self.frame.scale
            squares, self.worst = np.square(errors), _worst(self._units, errors)
            if self._is_bound:
                excess = np.abs(errors).max() / _UNSEEN / self._allowed
                excess = excess if excess > 1 else self._largest_error(field) / _UNSEEN / self._allowed
            else:  # With three standard errors of the difference between two sets of points.
                excess = np.sqrt(squares.mean(0) + 3 * squares.std(0) * (2 / len(squares)) ** 0.5).max() / self._allowed
            if excess < self.excess:
                self.payload, self.excess = payload, float(excess)
            if excess <= 1 or error < max(np.sqrt(squares.mean()) / 5, _FINEST / 16):
                return errors
            error /= factor

    def _largest_error(self, field: Record) -> float:
        """By a random search uphill from each of the worst points, since random points miss a narrow peak."""
        rng, starts = np.random.default_rng([self._seed, self.steps]), self.worst[:_SEARCH_STARTS]
        for radius in _SEARCH_RADII:
            moves = radius * rng.standard_normal((_SEARCH_POINTS, *starts.shape))
            moves *= rng.random(moves.shape) < 0.5  # A ridge is climbed only by moves that keep some coordinates.
            moves[0] = 0
            self._spend(_SEARCH_POINTS * len(starts))
            units = np.clip(starts + moves, 0, 1)
            points = self._function.at(units.reshape(-1, starts.shape[1]))
            errors = (field(points) - self._function(points)) / self.frame.scale
            errors = np.abs(errors).max(axis=1).reshape(_SEARCH_POINTS, -1)
            starts = units[errors.argmax(axis=0), range(len(starts))]
        self.worst = _worst(starts, errors.max(axis=0)[:, None])
        return float(errors.max())


def _worst(units: np.ndarray, errors: np.ndarray) -> np.ndarray:
    return units[np.argsort(-np.abs(errors).max(axis=1))[: 4 * _SEARCH_STARTS]]


@dataclass(frozen=True)
class Axis:
    """A basis along one axis, in Newton's form: function k is zero at the first k points."""

    points: np.ndarray
    """(r,), in [0, 1]."""
    at_points: np.ndarray
    """(r, r), lower triangular."""
    coefficients: np.ndarray
    """(spans + 3, r), of the B-splines."""
    costs: np.ndarray
    """(r,), rising from zero: the log of the first singular value over each function's own."""


def _resolved(lines: Callable[..., np.ndarray], spans: int, excess: Callable[..., float]) -> tuple[np.ndarray, bool]:
    """The values of `lines`, which maps N positions to (N, lines), at the nodes of `spans` or of up to 4 times as
    many; and whether cubic interpolation of them has errors whose `excess` is at most one."""
    most = min(_REFINEMENT * spans, _MOST_SPANS)
    while True:
        values = lines(_nodes(spans))
        between = (np.arange(spans) + np.random.default_rng(spans).uniform(0.25, 0.75, spans)) / spans
        ratio = excess(_spline(values)(between) - lines(between))
        if ratio <= 1 or spans == most:
            return values, ratio <= 1 or spans == _MOST_SPANS
        spans = min(math.ceil(spans * max(1.05 * ratio**0.25, 1.15)), most)  # The error falls as h⁴.


def _every_node(spans: int) -> Axis:
    """The basis of all splines, for an axis along which a function has no low rank."""
    identity = np.eye(spans + _DEGREE)
    return Axis(_nodes(spans), identity, _spline(identity).c, np.zeros(len(identity)))


def _basis(values: np.ndarray, error: float) -> Axis:
    """The leading singular vectors of the lines, to that root mean square error, with the pivots of their LU
    decomposition as points (the discrete empirical interpolation method)."""
    vectors, singular, _ = np.linalg.svd(values, full_matrices=False)
    rank = max(1, np.count_nonzero(np.cumsum(singular[::-1] ** 2) > error**2 * values.size))
    rows, lower, _ = scipy.linalg.lu(vectors[:, :rank], p_indices=True)
    costs = np.log((singular[0] + error) / (singular[:rank] + error))
    return Axis(_nodes(len(values) - _DEGREE)[np.argsort(rows)[:rank]], lower[:rank], _spline(lower[rows]).c, costs)


def _nodes(spans: int) -> np.ndarray:
    """The knots, and the middles of the two end spans, so that the ends are as accurate as the rest."""
    return np.sort(np.append(np.arange(spans + 1.0), [0.5, spans - 0.5])) / spans


def _spline(values: np.ndarray) -> BSpline:
    spans = len(values) - _DEGREE
    return make_interp_spline(_nodes(spans), values, _DEGREE, np.arange(-_DEGREE, spans + _DEGREE + 1) / spans)
