"""Block coordinate descent on one level of patches, for samples with a residual r and an allowed error τ:

    J = Σ over samples ρ((u - r) / τ) + λ · terms,      ρ(z) = sqrt(z² + 0.1²) + 4 huber(max(|z| - 0.6, 0)).

Huber's function is quadratic up to 6, since a linear one would give up small details.
A visit to a patch takes some steps of Adam on its terms alone, in frequency coordinates, with a term in each lane and
all its numbers in the cache. Patches of one colour share no sample, so threads do not change the result.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from inr.kernels.cpu import aligned_zeros
from inr.methods.shapes import DescentOptions
from inr.runtime.compiling import inline, jit
from inr.runtime.lanes import LANES, at, fma, larger, load, smaller, splat, sqrt, stack_floats, store, total
from inr.runtime.threads import in_parallel
from inr.splines.basis import span_polynomials
from inr.splines.frequency import smooth_basis
from inr.splines.lattice import Lattice
from inr.splines.level import Level
from inr.splines.sizes import MAX_DEGREE
from inr.training.losses import Batch

MOST_TERMS = LANES
"""In one patch."""
MOST_SIDE = 16
"""Of a patch, in coefficients."""

_MARGIN = MAX_DEGREE
"""Rows of zeros on each side of a factor, for the B-splines that belong to the next patch."""
_AXIS = (MOST_SIDE + 2 * _MARGIN) * LANES
_FACTORS = 3 * _AXIS
_ROWS = 3 * MOST_SIDE + 1
"""A patch's numbers: the frequencies of three factors, and the weights."""
_NUMBERS = _ROWS * LANES
_WEIGHTS = _NUMBERS - LANES
_OFFSETS, _TARGET, _SCALE, _SPLINES = range(4)
"""The columns of a visit's table, which has a row for each sample. The last is the first of its B-splines."""
_SMOOTHING, _KNEE, _PENALTY, _HUBER = np.float32(0.1), np.float32(0.6), np.float32(4), np.float32(6)
"""The constants of ρ."""
_MOMENTUM, _MEMORY = 0.9, 0.99
"""Adam's β1 and β2."""
_COOLING = 0.7
"""The share of a visit over which its rate falls to zero, so that the next patch sees no noise."""
_LOSS_UNIT = 1e-3
"""About τ, which makes the gradients as large as those of a distance."""
_WEIGHT_RATE = 0.1
"""The learning rate of a weight, in knots, over that of a factor of unit RMS."""
_PRUNE_FROM, _PRUNE_UNTIL = 0.1, 0.6
"""Shares of the sweeps."""


class Samples(NamedTuple):
    """Lengths are in sides of the unit cube."""

    points: np.ndarray
    residuals: np.ndarray
    allowed: np.ndarray

    def with_guards(self, points: np.ndarray, values: np.ndarray, options: DescentOptions) -> Samples:
        """With points at which the field is to keep its `values`. Without them, terms grow floaters between samples."""
        guards = points, np.zeros(len(points)), options.near + options.relative * np.abs(values)
        return Samples(*(np.concatenate(pair, dtype=np.float32) for pair in zip(self, guards)))


class ToleranceLoss:
    """The mean of ρ, on a batch of an `SdfDataModule` that also has the `allowed` errors."""

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        z = (model(batch["points"]) - batch["values"]) / batch["allowed"]
        excess = (z.abs() - float(_KNEE)).relu()
        huber = nn.functional.huber_loss(excess, excess.new_zeros(excess.shape), delta=float(_HUBER))
        return _LOSS_UNIT * ((z.square() + float(_SMOOTHING) ** 2).sqrt().mean() + float(_PENALTY) * huber)


def patch_lattice(spans: float, side: int, degree: int = 3) -> Lattice:
    """About so many spans, in equal patches of at most `side` coefficients."""
    patches = max(1, round((spans + degree) / side))
    side = int(np.clip(round((spans + degree) / patches), degree + 1, side))
    return Lattice.uniform([patches * side - degree] * 3, degree, side)


def owners(lattice: Lattice, points: np.ndarray) -> np.ndarray:
    """The patch of the coefficient that is nearest to each point."""
    nearest = (np.clip(points, 0, 1) * lattice.scale[0] + lattice.degree / 2).astype(np.int32) // lattice.sides[0]
    count = lattice.patches[0]
    return (nearest[:, 0] * count + nearest[:, 1]) * count + nearest[:, 2]


def points_in(lattice: Lattice, patches: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """So many uniform points in each of the `patches`, or within a knot of it."""
    side = lattice.sides[0]
    corners = np.column_stack(np.unravel_index(patches, lattice.patches)) * side - lattice.degree / 2 - 1
    knots = corners.astype(np.float32)[:, None] + (side + 2) * rng.random((len(patches), count, 3), np.float32)
    knots = knots.reshape(-1, 3)
    return np.clip(knots / np.float32(lattice.spans[0]), 0, 1)


def peaks(level: Level, count: int, rng: np.random.Generator) -> np.ndarray:
    """So many points for each term, drawn with a density of about its square."""
    lattice, patches = level.lattice, np.flatnonzero(np.diff(level.starts))
    patches = np.repeat(patches, np.diff(level.starts)[patches])
    corners = np.column_stack(np.unravel_index(patches, lattice.patches)) * lattice.sides[0]
    sizes = np.abs(level.coefficients.T.reshape(len(patches), 3, -1))
    running = np.cumsum(sizes**2, axis=2).reshape(-1, sizes.shape[2])
    running = running / (running[:, -1:] + 1e-30) + np.arange(len(running))[:, None]
    picks = np.arange(len(running))[:, None] + rng.random((len(running), count))
    nodes = (np.searchsorted(running.ravel(), picks) % sizes.shape[2]).reshape(-1, 3, count).mT + corners[:, None]
    knots = nodes.reshape(-1, 3) - (lattice.degree - 1) / 2 + rng.uniform(-0.5, 0.5, (len(patches) * count, 3))
    return np.clip(knots / lattice.spans[0], 0, 1).astype(np.float32)


def is_reached(lattice: Lattice, patches: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Whether each point is in one of the `patches` or in a neighbour."""
    near = np.zeros([count + 2 for count in lattice.patches], bool)
    x, y, z = np.unravel_index(patches, lattice.patches)
    for i, j, k in np.ndindex(3, 3, 3):
        near[x + i, y + j, z + k] = True
    return np.asarray(near[1:-1, 1:-1, 1:-1].ravel()[owners(lattice, points)])


class PatchDescent:
    """The terms of a `patch_lattice`. `ranks` has the terms that each patch starts with."""

    def __init__(self, lattice: Lattice, ranks: np.ndarray, samples: Samples, seed: int) -> None:
        self._lattice, self._patches = lattice, np.flatnonzero(ranks)
        side, spans, count = lattice.sides[0], lattice.spans[0], len(self._patches)
        order = np.argsort(owners(lattice, samples.points), kind="stable")
        self._knots = np.clip(samples.points[order] * spans, 0, spans * (1 - 1e-6)).astype(np.float32)
        self._residuals = (samples.residuals[order] * spans).astype(np.float32)
        self._scales = (1 / (samples.allowed[order] * spans)).astype(np.float32)
        self._starts, self._visits = self._find_visits()
        self._own = np.zeros(len(self._visits), np.float32)
        self._corners = np.column_stack(np.unravel_index(self._patches, lattice.patches)) * side
        colours = self._corners // side % 2 @ [4, 2, 1]
        self._colours = [np.flatnonzero(colours == colour) for colour in range(8)]

        self._basis = np.ascontiguousarray(smooth_basis(side), np.float32)
        self._polynomials = span_polynomials(lattice.degree).astype(np.float32)
        self._state = aligned_zeros(count, 3, _ROWS, LANES)
        """The numbers, and Adam's two moments."""
        self._state[:, 0, :-1] = np.random.default_rng(seed).standard_normal((count, _ROWS - 1, LANES), np.float32)
        self._kept = (np.arange(LANES) < ranks[self._patches, None]).astype(np.float32)
        self._gains = np.zeros((count, LANES), np.float32)
        """By how much J would rise without each term."""

    def run(self, options: DescentOptions, terms: int, multiplier: float = 0.0) -> Level:
        """Terms are pruned a few at a time, until so many are left and each lowers J by the `multiplier`, λ."""
        offered, sweeps = int(self._kept.sum()), options.sweeps
        for sweep in range(sweeps):
            self._sweep(options, sweep, sweeps)
            share = ((sweep + 1) / sweeps - _PRUNE_FROM) / (_PRUNE_UNTIL - _PRUNE_FROM)
            if 0 < share < 1.3 or sweep == sweeps - 1:
                left = max(1 - share, 0) ** 3
                self._prune(round(terms + max(offered - terms, 0) * left), multiplier * (1 - left))
        return self._level()

    def _sweep(self, options: DescentOptions, sweep: int, sweeps: int) -> None:
        arrays = self._starts, self._visits, self._own, self._knots, self._residuals, self._scales
        model = self._corners, self._basis, self._polynomials, self._state, self._kept, self._gains
        schedule = sweep * options.steps, options.steps, sweeps * options.steps
        rates = float(options.passes), float(options.lr), float(options.decay)
        sizes = np.diff(self._starts)
        taps = tuple(range(self._lattice.degree + 1))  # The length of a tuple is a constant to the compiler.
        for colour in self._colours:

            def work(start: int, stop: int, colour: np.ndarray = colour) -> None:
                table = np.empty((sizes[colour[start:stop]].max(), _SPLINES + 3 * len(taps)), np.float32)
                _visit(colour[start:stop], arrays, model, schedule, rates, taps, table)

            in_parallel(work, len(colour), max(1, len(colour) // 16))

    def _prune(self, terms: int, multiplier: float) -> None:
        gains = np.where(self._kept > 0, self._gains, -np.inf).ravel()
        best = np.argsort(-gains, kind="stable")[:terms]
        self._kept[:] = 0
        self._kept.ravel()[best[gains[best] > multiplier]] = 1
        self._state[:, 0, -1] *= self._kept

    def _level(self) -> Level:
        side, patch, lane = self._lattice.sides[0], *np.nonzero(self._kept)
        numbers = self._state[patch, 0, :, lane]
        factors = numbers[:, :-1].reshape(-1, 3, MOST_SIDE)[..., :side] @ self._basis.T
        ranks = np.bincount(self._patches[patch], minlength=math.prod(self._lattice.patches))
        coefficients = np.ascontiguousarray(factors.reshape(len(patch), 3 * side).T)
        weights = np.ascontiguousarray(numbers[None, :, -1] / np.float32(self._lattice.spans[0]))
        return Level(self._lattice, np.append(0, np.cumsum(ranks)), coefficients, weights)

    def _find_visits(self) -> tuple[np.ndarray, np.ndarray]:
        """Patch n reaches the samples `visits[starts[n]:starts[n + 1]]`."""
        numbers = np.full(self._lattice.patches, -1, np.int32)
        numbers.ravel()[self._patches] = np.arange(len(self._patches))
        ends = np.zeros(len(self._patches) + 1, np.int64)
        sizes = self._lattice.sides[0], self._lattice.degree
        _list_visits(self._knots, numbers, sizes, ends[1:], np.empty(0, np.int32))
        starts = np.cumsum(ends)
        visits = np.empty(starts[-1], np.int32)
        _list_visits(self._knots, numbers, sizes, starts.copy(), visits)
        return starts, visits


@jit
def _list_visits(
    knots: np.ndarray, numbers: np.ndarray, sizes: tuple[int, int], ends: np.ndarray, visits: np.ndarray
) -> None:
    """With no room in `visits`, it only counts them."""
    side, degree = sizes
    for n in range(len(knots)):
        x, y, z = int(knots[n, 0]), int(knots[n, 1]), int(knots[n, 2])
        for i in range(x // side, (x + degree) // side + 1):
            for j in range(y // side, (y + degree) // side + 1):
                for k in range(z // side, (z + degree) // side + 1):
                    if numbers[i, j, k] >= 0:
                        if len(visits):
                            visits[ends[numbers[i, j, k]]] = n
                        ends[numbers[i, j, k]] += 1


@inline
def _fill_row(row: Any, knots: np.ndarray, sample: int, corner: Any, polynomials: np.ndarray, taps: Any) -> None:
    """A sample's B-splines, and where they start in the three factors, five bits to each."""
    offsets = 0
    for axis in range(3):
        span = np.int32(knots[sample, axis])
        t = knots[sample, axis] - np.float32(span)
        offsets |= span - corner[axis] + _MARGIN << 5 * axis
        for j in range(len(taps)):
            value = np.float32(0)
            for power in range(len(taps)):
                value = value * t + polynomials[len(taps) - 1 - power, j]
            row[_SPLINES + len(taps) * axis + j] = value
    row[_OFFSETS] = offsets


@inline
def _start_of(row: Any, axis: int) -> int:
    return int(axis * _AXIS + (np.int64(row[_OFFSETS]) >> 5 * axis & 31) * LANES)


@inline
def _factor(factors: Any, row: Any, axis: int, taps: Any) -> Any:
    start = _start_of(row, axis)
    value = load(factors, start) * row[_SPLINES + len(taps) * axis]
    for j in range(1, len(taps)):
        value = fma(load(factors, start + j * LANES), row[_SPLINES + len(taps) * axis + j], value)
    return value


@inline
def _add_gradient(gradients: Any, row: Any, axis: int, taps: Any, cotangent: Any) -> None:
    start = _start_of(row, axis)
    for j in range(len(taps)):
        store(
            gradients,
            start + j * LANES,
            fma(cotangent, row[_SPLINES + len(taps) * axis + j], load(gradients, start + j * LANES)),
        )


@inline
def _loss(z: Any) -> Any:
    excess = larger(abs(z) - _KNEE, 0)
    capped = smaller(excess, _HUBER)
    return sqrt(fma(z, z, _SMOOTHING**2)) + _PENALTY * capped * (excess - capped / 2)


@inline
def _loss_derivative(z: Any) -> Any:
    excess = min(max(abs(z) - _KNEE, np.float32(0)), _HUBER)
    return z / np.sqrt(z * z + _SMOOTHING * _SMOOTHING) + np.copysign(_PENALTY * excess, z)


@inline
def _to_coefficients(numbers: Any, basis: np.ndarray, factors: Any) -> None:
    for i in range(len(basis)):
        x = y = z = splat(0.0)
        for k in range(len(basis)):
            x = fma(load(numbers, k * LANES), basis[i, k], x)
            y = fma(load(numbers, (MOST_SIDE + k) * LANES), basis[i, k], y)
            z = fma(load(numbers, (2 * MOST_SIDE + k) * LANES), basis[i, k], z)
        place = (_MARGIN + i) * LANES
        store(factors, place, x)
        store(factors, _AXIS + place, y)
        store(factors, 2 * _AXIS + place, z)


@inline
def _adam(numbers: Any, place: int, gradient: Any, rate: Any, shrink: float) -> None:
    mean = load(numbers, _NUMBERS + place) * _MOMENTUM + gradient * (1 - _MOMENTUM)
    square = load(numbers, 2 * _NUMBERS + place) * _MEMORY + fma(gradient, gradient, 1e-12) * (1 - _MEMORY)
    store(numbers, _NUMBERS + place, mean * (abs(mean) > 1e-20))  # Denormal numbers are slow.
    store(numbers, 2 * _NUMBERS + place, square)
    store(numbers, place, load(numbers, place) * shrink - rate * mean / sqrt(square))


@inline
def _step_factors(numbers: Any, basis: np.ndarray, gradients: Any, weights: Any, rate: float, shrink: float) -> None:
    for k in range(len(basis)):
        x = y = z = splat(0.0)
        for i in range(len(basis)):
            place = (_MARGIN + i) * LANES
            x = fma(load(gradients, place), basis[i, k], x)
            y = fma(load(gradients, _AXIS + place), basis[i, k], y)
            z = fma(load(gradients, 2 * _AXIS + place), basis[i, k], z)
        _adam(numbers, k * LANES, x * weights, rate, shrink)
        _adam(numbers, (MOST_SIDE + k) * LANES, y * weights, rate, shrink)
        _adam(numbers, (2 * MOST_SIDE + k) * LANES, z * weights, rate, shrink)


@inline
def _batch_gradients(
    table: np.ndarray, first: int, batch: int, count: int, factors: Any, weights: Any, taps: Any, out: Any
) -> Any:
    """Returns the gradient of the weights. `out` gets that of the coefficients, without their weights."""
    for place in range(0, _FACTORS, LANES):
        store(out, place, splat(0.0))
    to_weights, n = splat(0.0), first % count
    for _ in range(batch):
        row = at(table, n * table.shape[1])
        x, y, z = _factor(factors, row, 0, taps), _factor(factors, row, 1, taps), _factor(factors, row, 2, taps)
        products = x * y * z
        cotangent = _loss_derivative((total(products * weights) - row[_TARGET]) * row[_SCALE]) * row[_SCALE]
        to_weights = fma(products, cotangent, to_weights)
        scaled = z * cotangent
        _add_gradient(out, row, 0, taps, y * scaled)
        _add_gradient(out, row, 1, taps, x * scaled)
        _add_gradient(out, row, 2, taps, x * y * cotangent)
        n = n + 1 if n + 1 < count else 0
    return to_weights


@inline
def _stride(count: int, sweep: int) -> int:
    """A number whose multiples scatter so many samples over the batches, in a new order at each sweep."""
    stride = int(count * (0.15 + 0.7 * ((sweep + 1) * 0.6180339887 % 1)))
    while math.gcd(stride, count) != 1:
        stride += 1
    return stride % count


@jit
def _visit(
    chosen: np.ndarray,
    arrays: Any,
    model: Any,
    schedule: tuple[int, int, int],
    rates: tuple[float, float, float],
    taps: Any,
    table: np.ndarray,
) -> None:
    starts, visits, own, knots, residuals, scales = arrays
    corners, basis, polynomials, state, kept, gains = model
    (done, steps, all_steps), (passes, lr, decay) = schedule, rates
    factors, gradients = stack_floats(_FACTORS), stack_floats(_FACTORS)
    for place in range(0, _FACTORS, LANES):
        store(factors, place, splat(0.0))
    for patch in chosen:
        first, count, numbers = starts[patch], starts[patch + 1] - starts[patch], at(state, 3 * _NUMBERS * patch)
        if count == 0:
            continue
        stride, slot = _stride(count, done // steps), 0
        for visit in range(first, first + count):
            row, sample = at(table, slot * table.shape[1]), visits[visit]
            _fill_row(row, knots, sample, at(corners, 3 * patch), polynomials, taps)
            row[_TARGET], row[_SCALE] = residuals[sample] + own[visit], scales[sample]
            slot += stride - count * (slot + stride >= count)

        batch, is_kept = max(int(passes * count / steps), 8), load(kept, patch * LANES)
        for step in range(done, done + (steps if total(is_kept) else 0)):
            _to_coefficients(numbers, basis, factors)
            weights = load(numbers, _WEIGHTS)
            to_weights = _batch_gradients(table, step * batch, batch, count, factors, weights, taps, gradients)
            rate = lr * min((step + 1) / 30, 1 - step / all_steps) * min(1, (done + steps - step) / (steps * _COOLING))
            shrink = 1 - decay * rate
            _step_factors(numbers, basis, gradients, weights, rate, shrink)
            _adam(numbers, _WEIGHTS, to_weights, is_kept * (_WEIGHT_RATE * rate), shrink)

        _to_coefficients(numbers, basis, factors)
        weights, gain = load(numbers, _WEIGHTS), splat(0.0)
        for visit in range(first, first + count):
            row = at(table, slot * table.shape[1])
            terms = (
                _factor(factors, row, 0, taps)
                * _factor(factors, row, 1, taps)
                * _factor(factors, row, 2, taps)
                * weights
            )
            own[visit] = total(terms)
            residuals[visits[visit]] = residual = row[_TARGET] - own[visit]
            gain += _loss((terms + residual) * row[_SCALE]) - _loss(splat(residual * row[_SCALE]))
            slot += stride - count * (slot + stride >= count)
        store(gains, patch * LANES, gain)
