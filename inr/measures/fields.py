"""A field against the signal that it was fitted to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.arrays.labelled import is_labelled
from inr.formats.matching import laid_over
from inr.formats.options import ReadOptions
from inr.formats.signals import read_signal
from inr.measures.weak import PoissonTest
from inr.models.queries import Queries
from inr.models.record import Record, record_of
from inr.signals.boxes import whole_box
from inr.signals.equations import Poisson
from inr.signals.grid import Grid, stored_values
from inr.signals.kinds import signal_kind
from inr.signals.layout import unit_ratio
from inr.signals.metrics import GridTest, decibels
from inr.signals.scattered import Scattered

_DEFAULTS = ReadOptions()
_QUADRATURE_SPANS = 128


def evaluate(field: Queries, source: Any, options: ReadOptions = _DEFAULTS) -> dict[str, float]:
    """Measure a field against the signal that it stands for, and return the metrics by name.

    Args:
        field: From `inr.fit` or `inr.load`.
        source: A grid, a shape or a table, as for `inr.fit`; or a `Poisson` problem that has an `exact` solution.
        options: How to read a source that leaves something open: an `inr.formats.options.ReadOptions`, whose fields
            are the `input` keys of a recipe.
    """
    if isinstance(field, dict):
        raise InrError(f"give the field of one variable, as in fields[{next(iter(field), '')!r}]")
    field = record_of(field)
    if isinstance(source, Poisson):
        if field.channels != 1 or not np.array_equal(field.bounds, source.bounds):
            raise InrError(f"this {field.kind} is not on the problem's box, {source.bounds.tolist()}, with one channel")
        if source.exact is None:
            raise InrError("the problem has no exact solution to compare with; the fit's report has its weak residual")
        return {"relative_error": PoissonTest(source, [_QUADRATURE_SPANS] * field.dims).relative_error(field)}
    signal = read_signal(source, replace(options, axes=options.axes or _known_axes(field, source)))
    if isinstance(signal, Scattered):
        return measure_scattered(field, signal)
    if isinstance(signal, Grid) != (field.frame.grid is not None):
        kind = signal_kind(signal)
        raise InrError(f"the file holds a fitted {field.kind}, which cannot be measured against this {kind}")
    if isinstance(signal, Grid):
        return _evaluate_grid(field, signal)
    from inr.measures.shapes import ShapeTest, solid_like

    if field.unit and signal.unit and field.unit != signal.unit:
        signal = replace(signal, vertices=signal.vertices * unit_ratio(signal.unit, field.unit), unit=field.unit)
    return ShapeTest(solid_like(signal, field)).measure_field(field)


def _known_axes(field: Record, source: Any) -> str | None:
    """An array of the shape that was fitted has the same axes, which its shape alone may not tell."""
    if (own := field.frame.grid) is None:
        return None
    shape = own.to_user(np.broadcast_to(0, (*own.shape, own.channels))).shape
    return own.axes if getattr(source, "shape", None) == shape and not is_labelled(source) else None


def measure_grid(field: Queries, test: GridTest, relative: bool = False) -> dict[str, float]:
    errors = test.errors(field.to_slabs()[1])
    metrics = {"psnr": errors.psnr, "max_error": float(errors.largest.max())}
    return metrics | {"relative_error": float(errors.relative.max())} if relative else metrics


def measure_scattered(field: Queries, samples: Scattered) -> dict[str, float]:
    if (names := field.frame.names) and samples.names and samples.names != names and set(samples.names) == set(names):
        columns = np.hstack([samples.points, samples.values])[:, [*map(samples.names.index, names)]]
        samples = Scattered(columns[:, : field.dims], columns[:, field.dims :])
    if samples.values.shape[1] != field.channels:
        raise InrError(f"the field has {field.channels} channels, but the values have {samples.values.shape[1]}")
    errors, ranges = field(samples.points) - samples.values, np.ptp(samples.values, axis=0)
    squared = np.square(errors / np.where(ranges > 0, ranges, 1)).mean(axis=0)
    return {"psnr": decibels(float(squared.max())), "max_error": float(np.abs(errors).max())}


def decoded_grid(field: Record) -> Grid:
    assert field.frame.grid is not None
    return Grid(field.read(whole_box(field.frame.grid.shape)), field.frame.grid)


def psnr_against(field: Record) -> Callable[[Record], float]:
    """A measure with `field` as the truth: at a grid's samples, or else at random points of its box."""
    if field.frame.grid is not None:
        test = GridTest(decoded_grid(field))
        return lambda each: measure_grid(each, test)["psnr"]
    points = np.random.default_rng(0).uniform(field.bounds[0], field.bounds[1], (1 << 16, field.dims))
    samples, margin = Scattered(points, field(points)), 0.1  # In dB, for what the points fail to show.
    return lambda each: measure_scattered(each, samples)["psnr"] - margin


def _evaluate_grid(field: Record, grid: Grid) -> dict[str, float]:
    own = field.frame.grid
    assert own is not None
    info = (grid := laid_over(grid, own)).info
    if (own.shape, own.channels) != (info.shape, info.channels):
        held = f"{own.shape} samples of {own.channels} channels"
        raise InrError(f"the file holds {held}, but the input {info.shape} of {info.channels}")
    decoded = np.concatenate(list(field.to_slabs()[1]))
    if (own.slope, own.intercept) != (info.slope, info.intercept):
        decoded = (own.physical(decoded) - info.intercept) / info.slope
    elif own.nodata:  # The fit may have been given codes that the input does not declare.
        grid = Grid(grid.samples, replace(info, nodata=stored_values([*own.nodata, *(info.nodata or ())], info.dtype)))
    test = GridTest(grid)
    errors = test.errors([decoded])
    metrics = {"psnr": errors.psnr, "ssim": test.ssim(decoded), "max_error": float(errors.largest.max())}
    return metrics if field.frame.knee is None else metrics | {"relative_error": float(errors.relative.max())}
