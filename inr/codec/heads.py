"""What the section for splines cannot hold: a head of linear layers, hashed levels, and outputs of unequal scales.

These stand in the section for networks, before a payload like that of the section for splines.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from inr.codec.binary import DamagedFile, Reader, blobs, little_endian, varints
from inr.codec.integers import decode_integers, encode_integers
from inr.codec.tags import Tag
from inr.codec.trained import MAX_NUMBERS, MAX_SPANS, PRECISION, Quantiser, check_spline, decode_spline, probes
from inr.errors import InrError
from inr.models.frame import Frame
from inr.models.model import Model
from inr.models.spline import HeadedSpline, Spline
from inr.runtime.memory import require_memory
from inr.splines.network import ACTIVATIONS, HASHED_FEATURES, IDENTITY, Activation, Hashed
from inr.splines.quadrature import span_gram

HEAD, LEVELS = (blobs([blobs([name])]) for name in (b"head", b"levels"))
"""How the section starts, where another network has its name and sizes. The first is all that version 3 has."""
_MOST_ACTIVATIONS = 65
_SCALE_STEP = 4.0
"""Scales are powers of this, so that dividing by them is exact, and outputs of about one size need none."""


class SplineQuantiser(Quantiser):
    """For any trained spline. With `own_scales`, each output's error is in proportion to its spread."""

    def __init__(self, model: Model, own_scales: bool) -> None:
        spline = model if isinstance(model, Spline) else model.as_spline()
        self._activations = spline.activations if isinstance(spline, HeadedSpline) else []
        self._scales = np.ones(spline.channels, np.float32)
        if own_scales:  # A scale acts on the last linear layer, before any activation.
            linear = replace(spline, activations=[*self._activations[:-1], IDENTITY]) if self._activations else spline
            spreads = linear.derivatives(*probes(spline), 0)[:, 0].std(axis=0, dtype=np.float64)
            shares = np.maximum(spreads[spreads > 0] / spreads.max(), 1e-30)
            self._scales[spreads > 0] = _SCALE_STEP ** np.ceil(np.log(shares) / math.log(_SCALE_STEP))
            spline = _scaled(linear, 1 / self._scales) if (self._scales != 1).any() else spline
        super().__init__(spline)

    def section(self, step: float) -> tuple[int, bytes]:
        activations = varints(len(self._activations)) + little_endian(activation_table(self._activations), "f4")
        hashed = getattr(self.spline, "hashed", None)
        if hashed is None and (self._scales == 1).all():
            tag, header = (Tag.NETWORK, HEAD + activations) if self._activations else (Tag.SPLINE, b"")
            return tag, header + self.encode(step)
        table = (
            varints(0)
            if hashed is None
            else _encode_hashed(hashed[0], hashed[1], step / self.gains[-hashed[0].width :])
        )
        return Tag.NETWORK, LEVELS + activations + little_endian(self._scales, "f4") + table + self.encode(step)


def decode_head(payload: bytes, frame: Frame) -> Spline:
    is_old = payload.startswith(HEAD)
    reader = Reader(payload[len(HEAD if is_old else LEVELS) :])
    activations = read_activations(reader.array("f4", reader.number("the depth", 2 * is_old, _MOST_ACTIVATIONS), 2))
    scales = None if is_old else reader.reals("a scale", "f4", frame.channels, low=1e-31, high=1)
    hashed = None if is_old else _decode_hashed(reader, frame.dims)
    spline = decode_spline(reader.take(reader.remaining), frame, activations)
    if hashed is not None:
        spline = HeadedSpline(spline.levels, spline.bias, spline.layers, activations, hashed)
        check_spline(spline, frame)
    return spline if scales is None else _scaled(spline, scales)


def activation_table(activations: list[Activation]) -> np.ndarray:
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
    if not isinstance(spline, HeadedSpline):
        gains[: len(scales)] = scales
    levels = [replace(level, weights=level.weights * gains[:, None]) for level in spline.levels]
    return replace(spline, levels=levels, bias=spline.bias * gains, layers=layers)


def _encode_hashed(layout: Hashed, table: np.ndarray, steps: np.ndarray) -> bytes:
    """`steps` has that of each feature, for a number that acted on the whole cube. An entry acts on its share of it."""
    if table.size > MAX_NUMBERS or np.max(layout.grids) > MAX_SPANS:
        raise InrError("the model is past the limits of the .inrz format; lower its params or its finest")
    out, square = varints(len(layout.grids), layout.degree), np.trace(span_gram(layout.degree)) ** layout.dims
    tables = np.split(table, np.cumsum(layout.entries[:-1], dtype=int))
    for grid, own, step in zip(layout.grids, tables, steps.reshape(-1, HASHED_FEATURES)):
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
