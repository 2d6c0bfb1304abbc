"""Quantises and stores a `Spline` that was trained in floating point.

Each factor is taken to orthonormal coordinates ordered by frequency, and a term's weights, scaled by their effect on
the output, are one more factor. Every stored integer then adds about step² / 12 to the mean squared error over the
unit cube, so one step serves the whole model.

A head, hashed levels and the outputs' scales stand in the section for networks, before the payload of a plain spline.
"""

from __future__ import annotations

import itertools
import math
import zlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from inr.codec.binary import DamagedFile, Reader, blobs, little_endian, varints
from inr.codec.coder import has_overrun, open_coder
from inr.codec.integers import decode_integers, encode_integers
from inr.codec.tags import Tag
from inr.codec.terms import TERM_CONTEXTS, code_factor, code_scale
from inr.errors import InrError
from inr.kernels.cpu import aligned_zeros
from inr.kernels.orders import up_to
from inr.models.frame import Frame
from inr.models.model import Model
from inr.models.spline import Spline
from inr.runtime.compiling import jit
from inr.runtime.lanes import at
from inr.runtime.memory import require_memory
from inr.splines.basis import from_frequencies, span_gram, to_frequencies
from inr.splines.lattice import MAX_DIMS, Lattice
from inr.splines.level import Level
from inr.splines.network import ACTIVATIONS, HASHED_FEATURES, IDENTITY, Activation, Hashed

MAX_NUMBERS = 1 << 28
"""In one level or one layer."""
MAX_SPANS = 1 << 20
MAX_PATCHES = 1 << 24
MAX_WIDTH = 1 << 14
PRECISION = 2.0**-22
"""The finest step, over the largest term: integers must be exact in float32."""
ROUNDING = 0.42
"""Added to a magnitude before it is cut to a whole number. Less than a half saves more in bits than it costs."""
_PROBES = 2048
HEAD, LEVELS = (blobs([blobs([name])]) for name in (b"head", b"levels"))
"""How the section starts, where another network has its name and sizes. The first is all that version 3 has."""
_MOST_ACTIVATIONS = 65
_SCALE_STEP = 4.0
"""Scales are powers of this, so that dividing by them is exact, and outputs of about one size need none."""


class Quantiser:
    """Analyses a model once, so that trying many steps is cheap. `values` are its own at random points."""

    def __init__(self, model: Model, values: np.ndarray) -> None:
        self._count = model.parameters
        self.spread = float(values.std(axis=0).max())
        """The standard deviation of the widest output."""

    def step_for(self, error: float) -> float:
        """The step at which the root mean square error of an output is about `error`."""
        return error * math.sqrt(12 / self._count)


class SplineQuantiser(Quantiser):
    """With `own_scales`, each output's error is in proportion to its spread."""

    def __init__(self, model: Model, own_scales: bool) -> None:
        spline = model if isinstance(model, Spline) else model.as_spline()
        dims, self._activations = spline.levels[0].lattice.dims, spline.activations
        frame, points = Frame.unit(dims, spline.channels), np.random.default_rng(0).random((_PROBES, dims))
        self._scales = np.ones(spline.channels, np.float32)
        if own_scales:  # A scale acts on the last linear layer, before any activation.
            linear = replace(spline, activations=[*self._activations[:-1], IDENTITY]) if self._activations else spline
            spreads = linear.derivatives(frame, points, 0)[:, 0].std(axis=0, dtype=np.float64)
            shares = np.maximum(spreads[spreads > 0] / spreads.max(), 1e-30)
            self._scales[spreads > 0] = _SCALE_STEP ** np.ceil(np.log(shares) / math.log(_SCALE_STEP))
            spline = _scaled(linear, 1 / self._scales) if (self._scales != 1).any() else spline
        super().__init__(spline, spline.derivatives(frame, points, 0))
        self._spline, (self._gains, self._layer_gains) = spline, _sensitivities(spline, frame, points)
        self._terms = [_unit_terms(level, self._gains) for level in spline.levels]

    def section(self, step: float) -> tuple[int, bytes]:
        spline, hashed = self._spline, self._spline.hashed
        out = varints(len(spline.levels), len(spline.bias), len(spline.layers)) + little_endian(spline.bias, "f4")
        out += little_endian(self._gains, "f4") if spline.layers else b""
        out += b"".join(_encode_level(level, *terms, step) for level, terms in zip(spline.levels, self._terms))
        for (matrix, bias), gain in zip(spline.layers, self._layer_gains):
            unit = np.float32(max(np.float64(step) / gain, PRECISION * np.abs(matrix).max(), 1e-30))
            out += varints(len(bias)) + little_endian([unit, *bias], "f4")
            out += blobs([encode_integers(np.rint(matrix / unit)[None])])
        activations = varints(len(self._activations)) + little_endian(activation_table(self._activations), "f4")
        if hashed is None and (self._scales == 1).all():
            return (Tag.NETWORK, HEAD + activations + out) if self._activations else (Tag.SPLINE, out)
        table = _encode_hashed(hashed, step / self._gains) if hashed else varints(0)
        return Tag.NETWORK, LEVELS + activations + little_endian(self._scales, "f4") + table + out


def decode_spline(payload: bytes, frame: Frame, activations: Sequence[Activation] = (), hashed: Any = None) -> Spline:
    """With `activations`, the layers are a head, and no output comes directly from the levels."""
    direct = 0 if activations else frame.channels
    reader = Reader(payload)
    levels, width = reader.number("the level count", 1, 64), reader.number("the width", max(direct, 1), MAX_WIDTH)
    depth = reader.number("the MLP's depth", 0, 64)
    bias = reader.reals("a bias", "f4", width)
    gains = reader.reals("a gain", "f4", width, low=1e-30) if depth else np.ones(width)
    spline = Spline([_decode_level(reader, frame.dims, gains) for _ in range(levels)], bias, [], activations, hashed)
    inputs = width - direct
    for _ in range(depth):
        outputs = reader.number("a layer's width", 1, MAX_WIDTH)
        numbers = reader.reals("a layer's bias", "f4", 1 + outputs, low=-1e20, high=1e20)
        require_memory(12 * inputs * outputs, "loading the MLP")
        matrix = decode_integers(reader.blob(), (1, outputs, inputs))[0].astype(np.float32) * numbers[0]
        spline.layers.append((matrix, numbers[1:]))
        inputs = outputs
    reader.finish()
    check_spline(spline, frame)
    return spline


def check_spline(spline: Spline, frame: Frame) -> None:
    """Refuse arrays from a file that would take a kernel out of bounds, or are not finite."""
    widths = [len(spline.bias) - spline.direct, *(len(bias) for _, bias in spline.layers)]
    valid = bool(spline.levels) and spline.bias.ndim == 1 and spline.channels == frame.channels
    valid &= not spline.activations or len(spline.activations) == len(spline.layers) + 1 > 1
    valid &= min(widths) > 0 or not spline.layers
    valid &= all(m.shape == (*b.shape, inputs) for (m, b), inputs in zip(spline.layers, widths))
    arrays = [spline.bias, *itertools.chain(*spline.layers)]
    for level in spline.levels:
        lattice, starts = level.lattice, level.starts
        valid = valid and lattice.dims == frame.dims and starts.shape == (math.prod(lattice.patches) + 1,)
        valid = valid and starts.dtype == np.int64 and starts[0] == 0 and bool(np.all(starts[1:] >= starts[:-1]))
        valid = valid and level.coefficients.shape == (sum(lattice.sides), starts[-1])
        valid = valid and level.weights.shape == (len(spline.bias), starts[-1])
        arrays += [level.coefficients, level.weights]
    if spline.hashed:
        layout, table = spline.hashed
        valid = valid and bool(spline.activations) and layout.fits(frame.dims) and layout.width <= len(spline.bias)
        valid = valid and table.shape == (sum(layout.entries), HASHED_FEATURES)
        arrays.append(table)
    if not (valid and all(array.dtype == np.float32 and np.isfinite(array).all() for array in arrays)):
        raise DamagedFile("its model's arrays do not fit together")


def read_lattice(text: str | bytes) -> Lattice:
    try:
        lattice = Lattice.parse(text)
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise DamagedFile("a lattice is not valid") from error
    if _too_large(lattice):
        raise DamagedFile("a lattice is too large")
    return lattice


def _too_large(lattice: Lattice) -> bool:
    return lattice.dims > MAX_DIMS or max(lattice.spans) > MAX_SPANS or math.prod(lattice.patches) > MAX_PATCHES


def _sensitivities(spline: Spline, frame: Frame, probes: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """How much the output moves, in root mean square, with each entry of z and with an entry of each MLP layer."""
    if not spline.layers:
        return np.ones(len(spline.bias), np.float32), []
    rng, orders, width = np.random.default_rng(0), up_to(frame.dims, 0), len(spline.bias)
    addend, kernel = spline.addend(spline.levels, frame, probes, 0), spline.kernel([], width, frame.bounds)
    # With random signs as its cotangent, the square of a gradient is on average the sum of those of all outputs.
    signs = rng.choice(np.array([-1, 1], np.float32), (len(probes), 1, spline.channels))
    gains = np.sqrt(np.square(kernel.adjoint(addend, probes, orders, signs)[1]).mean(axis=(0, 1)))
    values, layer_gains, nudge = kernel.evaluate(addend, probes, orders), [], 1e-3
    for index, (matrix, bias) in enumerate(spline.layers):
        layers = list(spline.layers)
        layers[index] = matrix + nudge * rng.standard_normal(matrix.shape, np.float32), bias
        nudged = replace(spline, layers=layers).kernel([], width, frame.bounds).evaluate(addend, probes, orders)
        layer_gains.append(math.sqrt(np.square(nudged - values).sum() / (len(probes) * matrix.size)) / nudge + 1e-6)
    return np.maximum(gains, max(1e-4 * gains.max(), 1e-12)), layer_gains


def _factor_rows(lattice: Lattice, width: int) -> np.ndarray:
    """Where each of a term's D + 1 factors starts among its numbers, and where the last ends."""
    return np.cumsum([0, *lattice.sides, width])


def _change_basis(lattice: Lattice, widths: np.ndarray, factors: np.ndarray, forward: bool) -> None:
    """Between coefficients and frequencies, in place. `factors` is (terms, numbers)."""
    change = to_frequencies if forward else from_frequencies
    for axis in range(lattice.dims):
        for width in np.unique(widths[axis]):
            where = widths[axis] == width, slice(lattice.rows(axis).start, lattice.rows(axis).start + width)
            gain = math.sqrt(lattice.spans[axis]) ** (-1 if forward else 1)
            factors[where] = change(factors[where], lattice.degree) * gain


def _lengths(factors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.sqrt(np.add.reduceat(np.square(factors, dtype=np.float64), rows[:-1], axis=1))


def _unit_terms(level: Level, gains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each term's size, (terms,), and its unit factors side by side, (terms, numbers)."""
    rows = _factor_rows(level.lattice, len(gains))
    if _too_large(level.lattice) or len(gains) > MAX_WIDTH or level.starts[-1] * rows[-1] > MAX_NUMBERS:
        raise InrError("the model is past the limits of the .inrz format; lower its grid or its rank")
    factors = np.concatenate([level.coefficients, level.weights * gains[:, None]]).T.astype(np.float64, order="C")
    _change_basis(level.lattice, level.lattice.term_widths(level.starts), factors, forward=True)
    lengths = _lengths(factors, rows)
    return lengths.prod(axis=1), factors / np.repeat(np.where(lengths > 0, lengths, 1), np.diff(rows), axis=1)


def _encode_level(level: Level, sizes: np.ndarray, units: np.ndarray, step: float) -> bytes:
    lattice, rows = level.lattice, _factor_rows(level.lattice, len(level.weights))
    step = float(np.float32(max(step, PRECISION * sizes.max(initial=0), 1e-30)))
    exact = units * (sizes / step)[:, None]
    factors = np.copysign(np.floor(np.abs(exact) + ROUNDING), exact)
    if len(level.weights) == 1:
        factors[:, -1] = np.sign(exact[:, -1])
    cosines = np.add.reduceat(factors * units, rows[:-1], axis=1) / np.maximum(_lengths(factors, rows), 1)
    scales = np.rint(2 * sizes / step * cosines.prod(axis=1)).astype(np.int64)
    # Only a product's sign matters, so the first factor carries it.
    for start, stop in itertools.pairwise(rows[1:]):
        factor = factors[:, start:stop]
        sign = np.sign(np.take_along_axis(factor, (factor != 0).argmax(axis=1)[:, None], axis=1))
        factor *= sign
        factors[:, : rows[1]] *= sign
    patch = np.repeat(np.arange(len(level.starts) - 1), np.diff(level.starts))
    kept = np.lexsort((-scales, patch))
    kept = kept[scales[kept] > 0]
    ranks = np.bincount(patch[kept], minlength=len(level.starts) - 1)
    starts = np.cumsum(np.concatenate([[0], ranks]))
    terms = starts, _all_widths(lattice, starts, rows), rows, scales[kept], factors[kept].astype(np.float32)
    text = zlib.compress(lattice.text.encode(), 9, wbits=-15)
    stream = TERM_CONTEXTS.write(_code_terms, 2 * factors.size, *terms)
    return little_endian(step, "f4") + blobs([text, encode_integers(ranks.reshape(1, *lattice.patches)), stream])


def _decode_level(reader: Reader, dims: int, gains: np.ndarray) -> Level:
    step = float(reader.reals("a step", "f4", low=0))
    lattice = read_lattice(reader.inflated("a lattice", 1 << 24).rest())
    ranks, rows = decode_integers(reader.blob(), (1, *lattice.patches)).ravel(), _factor_rows(lattice, len(gains))
    starts = np.cumsum(np.concatenate([[0], ranks]))
    count, stream = int(starts[-1]), reader.blob()
    # A term takes more than a hundredth of a bit, even where all are alike.
    if lattice.dims != dims or ranks.min() < 0 or count > min(MAX_NUMBERS // rows[-1], 1024 * (len(stream) + 4)):
        raise DamagedFile("a level's ranks are out of range")
    require_memory(24 * count * int(rows[-1]), "loading the model")
    widths = _all_widths(lattice, starts, rows)
    scales, factors = np.zeros(count, np.int64), np.zeros((count, rows[-1]), np.float32)
    TERM_CONTEXTS.read(_code_terms, stream, starts, widths, rows, scales, factors)
    units = factors / np.repeat(_lengths(factors, rows), np.diff(rows), axis=1)
    _change_basis(lattice, widths, units, forward=False)
    coefficients, weights = aligned_zeros(rows[-2], count), aligned_zeros(len(gains), count)
    with np.errstate(over="ignore"):  # `check_spline` refuses what overflows.
        coefficients[:] = units[:, : rows[-2]].T
        weights[:] = (units[:, rows[-2] :] / gains).T * (scales * (step / 2))
    return Level(lattice, starts, coefficients, weights)


def _all_widths(lattice: Lattice, starts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.vstack([lattice.term_widths(starts), np.full(starts[-1], rows[-1] - rows[-2])])


@jit
def _code_terms(
    arrays: tuple, starts: np.ndarray, widths: np.ndarray, rows: np.ndarray, scales: np.ndarray, factors: np.ndarray
) -> bool:
    coder, numbers, likely = open_coder(arrays), factors.shape[1], 0
    for patch in range(len(starts) - 1):
        for term in range(starts[patch], starts[patch + 1]):
            place = term - starts[patch]
            scales[term] = code_scale(coder, scales[term], scales[term - 1], place, likely)
            likely = likely if place else (likely + scales[term]) >> 1
            for d in range(len(widths)):
                factor, earlier = at(factors, term * numbers + rows[d]), at(factors, (term - 1) * numbers + rows[d])
                if d == len(widths) - 1 and widths[d, term] == 1:
                    factor[0] = 1
                elif not code_factor(coder, factor, earlier, place, widths[d, term], scales[term], d == 0):
                    return False
            if has_overrun(coder):
                return False
    return True


def decode_head(payload: bytes, frame: Frame) -> Spline:
    is_old = payload.startswith(HEAD)
    reader = Reader(payload[len(HEAD if is_old else LEVELS) :])
    activations = read_activations(reader.array("f4", reader.number("the depth", 2 * is_old, _MOST_ACTIVATIONS), 2))
    scales = None if is_old else reader.reals("a scale", "f4", frame.channels, low=1e-31, high=1)
    hashed = None if is_old else _decode_hashed(reader, frame.dims)
    spline = decode_spline(reader.rest(), frame, activations, hashed)
    return spline if scales is None else _scaled(spline, scales)


def activation_table(activations: Sequence[Activation]) -> np.ndarray:
    """float32 (activations, 2): the number of each function, and its parameter."""
    return np.array([(ACTIVATIONS.index(name), parameter) for name, parameter in activations], np.float32)


def read_activations(table: np.ndarray) -> list[Activation]:
    is_valid = table.ndim == 2 and table.shape[1] == 2 and np.isfinite(table).all()
    if not (is_valid and np.isin(table[:, 0], range(len(ACTIVATIONS))).all()):
        raise DamagedFile("an activation is of no known kind")
    found = [Activation(ACTIVATIONS[int(number)], parameter) for number, parameter in table.tolist()]
    if Activation("softplus", 0) in found:
        raise DamagedFile("a softplus has no slope")
    return found


def _scaled(spline: Spline, scales: np.ndarray) -> Spline:
    """With each output of the last linear layer, and any that comes directly from the levels, times its scale."""
    layers = [*spline.layers[:-1], *((matrix * scales[:, None], bias * scales) for matrix, bias in spline.layers[-1:])]
    gains = np.ones_like(spline.bias)
    if not spline.activations:
        gains[: len(scales)] = scales
    levels = [replace(level, weights=level.weights * gains[:, None]) for level in spline.levels]
    return replace(spline, levels=levels, bias=spline.bias * gains, layers=layers)


def _encode_hashed(hashed: tuple[Hashed, np.ndarray], steps: np.ndarray) -> bytes:
    """`steps` are for z, and for a number that acted on the whole cube. An entry acts on its share of it."""
    layout, table = hashed
    if table.size > MAX_NUMBERS or np.max(layout.grids) > MAX_SPANS:
        raise InrError("the model is past the limits of the .inrz format; lower its params or its finest")
    out, square = varints(len(layout.grids), layout.degree), np.trace(span_gram(layout.degree)) ** layout.dims
    tables = np.split(table, np.cumsum(layout.entries[:-1], dtype=int))
    for grid, own, step in zip(layout.grids, tables, steps[-layout.width :].reshape(-1, HASHED_FEATURES)):
        units = np.maximum(step * math.sqrt(len(own) / square), PRECISION * np.abs(own).max(axis=0) + 1e-30)
        units = units.astype(np.float32)
        out += varints(*grid, len(own)) + little_endian(units, "f4") + blobs([encode_integers(np.rint(own / units).T)])
    return out


def _decode_hashed(reader: Reader, dims: int) -> tuple[Hashed, np.ndarray] | None:
    if not (count := reader.number("the count of hashed levels", 0, 64)):
        return None
    degree, grids = reader.number("their degree"), []
    tables: list[np.ndarray] = []
    for _ in range(count):
        grids.append(tuple(reader.number("a level's spans", 1, MAX_SPANS) for _ in range(dims)))
        entries = reader.number("a table's size", 1, MAX_NUMBERS // HASHED_FEATURES - sum(map(len, tables)))
        require_memory(24 * HASHED_FEATURES * entries, "loading the model")
        units = reader.reals("a step", "f4", HASHED_FEATURES, low=0, high=1e28)
        tables.append(decode_integers(reader.blob(), (HASHED_FEATURES, entries)).T.astype(np.float32) * units)
    return Hashed(degree, tuple(grids), tuple(map(len, tables))), np.ascontiguousarray(np.concatenate(tables))
