"""From a grid and a target to the frame in which it is fitted, to the patch solver, and from that to a field."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from inr.codec import container
from inr.codec.lossless import encode_samples
from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.export.overlays import ExactSamples, known_samples
from inr.measures.fields import measure_grid
from inr.methods.base import Fit, Job, Target
from inr.methods.patches import Patches, QualityOptions
from inr.methods.patches.fitting import GridFit, TuckerFit
from inr.methods.patches.rate_control import BoundCriterion, Criterion, QualityCriterion, SizeCriterion
from inr.models.frame import MOST_MIXED, Frame, channel_groups
from inr.models.normalising import frame_for
from inr.models.record import Record
from inr.models.spline import Spline
from inr.signals.bounds import Bound, absolute_bound, noise_bound, relative_bound, with_guarantee
from inr.signals.grid import FEW_AXES, Grid
from inr.signals.statistics import GridStatistics
from inr.training.solver import Solver

_BUDGET_ERROR = 0.01
"""Over the range: a guess at the error that a budget of bytes or parameters leaves."""
_APART = 64
"""A common value is bridged like a hole if it lies this many bounds from the others."""
_LEAST_SAVING = 0.22
"""With no target, a loss must save a fifth of the bytes; and a little more, as an exact fit is tuned for that."""
_MOST_TRIED = 1 << 27
_LONGEST_TRIED = 1024
"""With more samples, or a longer axis, trying global terms would take several times as long as the patches."""
_STRIP_ROWS = 16
_STRIP_PERIOD = 17
"""A prime, so that the strips fall on other rows of each slice."""
_STRIP_MARGIN = 1.15
"""Strips compress a little worse than the whole."""
_PAIRS = 1 << 12
_ROTATION_SAVING = 0.15
"""The share of the bits that a rotation must save, since it gives up a step and a slack for each channel."""
_BITS_PER_ENTRY = 32
"""Of the matrix: twice its own, to allow for the estimate's error."""


def prepare(method: Patches, job: Job) -> Fit:
    options, target = method.solver, job.target
    # Labels are not sought against a budget, which they might exceed, nor in a drawing for which a quality is given.
    is_drawing = job.signal.info.is_picture and job.signal.info.dtype == "uint8" and target.name is not None
    finds_labels = job.finds_labels and options.lossless and not (target.bytes or target.params or is_drawing)
    statistics = GridStatistics.of(job.signal, job.mask, finds_labels)
    bound = None

    def measure(field: Record) -> dict[str, Any]:
        metrics = measure_grid(field, statistics.declared_test, relative=target.relative_error is not None)
        return with_guarantee(metrics, statistics, bound)

    if len(statistics.labels) == statistics.grid.info.channels:
        return Fit(lambda: _stored(statistics, math.inf), measure, _Nothing(), log_every=1)  # type: ignore[arg-type,return-value]
    frame, criterion = _criterion(method.quality, target, statistics)
    bound = criterion.bound if isinstance(criterion, BoundCriterion) else None
    exact, blank = ExactSamples(statistics), Record(Spline([], np.zeros(1, np.float32), []), frame)
    blank.overlays = exact.overlays()
    patches = None if options.terms == "global" or frame.dims > FEW_AXES else GridFit(criterion, blank, options)
    samples = statistics.grid.samples
    is_affordable = samples.size <= _MOST_TRIED and max(samples.shape) <= _LONGEST_TRIED
    tries_both = options.terms == "auto" and frame.dims == FEW_AXES and is_affordable and not criterion.by_parameter
    fit = TuckerFit(criterion, blank, patches) if patches is None or tries_both else patches

    def export() -> Record:
        field, meets_target = fit.finish()
        if bound is not None:
            field.overlays = exact.within(bound, lambda box: field.model.read(field.frame, box))
        if not options.lossless:
            return field
        size = len(container.encode(field))
        most = _lossless_bytes(target, statistics, size, meets_target)
        if target.name is None and bound is not None and statistics.is_whole and _may_be_exact(statistics, bound, size):
            whole = field.with_model(field.encoded or field.model)
            whole.overlays = exact.within(bound.scaled(0, True), lambda box: field.model.read(field.frame, box))
            if (size := len(container.encode(whole))) <= most:
                field, most = whole, size
        if not most or (not statistics.is_for_the_eye and _likely_larger(samples, most)):
            return field
        return _stored(statistics, most) or field

    return Fit(export, measure, fit, log_every=1, export_keeps_state=False)


def _criterion(quality: QualityOptions, target: Target, statistics: GridStatistics) -> tuple[Frame, Criterion]:
    """With the frame in which the fit is made."""
    if target.max_error is not None:
        frame, bound = frame_for(statistics), absolute_bound(statistics, target.max_error)
        frame = decorrelated(statistics, frame, (bound.transformed + 0.5 * statistics.is_whole) / frame.scale)
        return frame, BoundCriterion(statistics, frame, bound)
    if most := target.bytes or target.params:
        # Least squares on radiance would spend the whole budget on the sun.
        is_hdr = statistics.is_colour and not statistics.is_for_the_eye
        frame = frame_for(statistics, knee=noise_bound(statistics, 1, quality.picture_psnr).knee if is_hdr else None)
        frame = decorrelated(statistics, frame, _BUDGET_ERROR)
        return frame, SizeCriterion(statistics, frame, most, by_parameter=target.bytes is None)
    if target.psnr is not None or (target.name is None and statistics.is_for_the_eye):
        psnr = target.psnr or quality.picture_psnr
        frame = decorrelated(statistics, frame_for(statistics), 10 ** (-psnr / 20))
        return frame, QualityCriterion(statistics, frame, psnr, target.psnr is None)

    statistics.find_common(only_zero=target.name is not None)
    if target.relative_error is not None:
        bound, least_psnr = relative_bound(statistics, target.relative_error), -math.inf
    else:
        bound, least_psnr = noise_bound(statistics, quality.noise, quality.least_psnr), quality.least_psnr
    statistics.bridge_common(bound.absolute, bound.relative, _APART)
    errors = bound.transformed + 0.5 * (statistics.is_whole & (bound.knee == 0))
    if target.name is None:  # The largest of errors that are uniform and just reach that PSNR.
        loosest = math.sqrt(3) * statistics.usual_peaks * 10 ** (-least_psnr / 20)
        errors = np.where(bound.knee > 0, errors, np.minimum(errors, loosest))
    frame = frame_for(statistics, knee=bound.knee, errors=errors)
    frame = decorrelated(statistics, frame, errors / frame.scale)
    return frame, BoundCriterion(statistics, frame, bound, least_psnr)


def _lossless_bytes(target: Target, statistics: GridStatistics, fitted: int, meets_target: bool) -> float:
    """Up to how many bytes the samples themselves serve the target better than a fit of `fitted` bytes."""
    samples = statistics.grid.samples
    # float64, in which fits are decoded and measured, cannot tell larger whole numbers apart.
    too_large = samples.dtype.kind in "iu" and np.abs(statistics.test.limits).max() >= 2**53
    if target.name not in ("bytes", "params") and (too_large or not meets_target):
        return math.inf
    if statistics.left_out is not None:  # A fit bridges what is left out, and more smoothly.
        return 0
    if target.params is not None:
        return math.inf if samples.size <= target.params else 0
    if target.name is None and statistics.is_for_the_eye:
        return math.inf if samples.dtype == bool else 2 * fitted
    return target.bytes or fitted / (1 - _LEAST_SAVING * (target.name is None))


def _may_be_exact(statistics: GridStatistics, bound: Bound, size: int) -> bool:
    """Whether exact corrections may cost little. They take a bit or more for most samples that are not background."""
    varied = statistics.is_foreground.mean() * math.prod(statistics.grid.info.shape) * np.count_nonzero(bound.absolute)
    return 0 < varied / 16 < size * _LEAST_SAVING / (1 - _LEAST_SAVING)


def _likely_larger(samples: np.ndarray, most: float) -> bool:
    """Whether the samples themselves take over `most` bytes, judged from strips of rows all over the grid."""
    if samples.ndim < 3 or most == math.inf:
        return False
    rows = np.arange(math.prod(samples.shape[:-2]))
    rows = rows[rows // _STRIP_ROWS % _STRIP_PERIOD == _STRIP_PERIOD // 2]
    if len(rows) < 4 * _STRIP_ROWS:
        return False
    strips = Grid.of(samples[np.unravel_index(rows, samples.shape[:-2])], "yxc")
    return encode_samples(strips, _STRIP_MARGIN * most * strips.samples.size / samples.size) is None


def _stored(statistics: GridStatistics, most: float) -> Record | None:
    """The samples themselves, if they take at most so many bytes."""
    if (payload := encode_samples(Grid(known_samples(statistics), statistics.grid.info), most)) is None:
        return None
    frame = frame_for(statistics, decorrelate=False)
    field = Record(Encoded(Tag.SAMPLES, payload, frame), frame)
    return field if len(container.encode(field)) <= most else None


class _Nothing(Solver):
    """For a grid of labels alone, in which there is nothing to fit."""

    done = True

    def step(self) -> dict[str, float]:
        return {}


def decorrelated(statistics: GridStatistics, frame: Frame, errors: np.ndarray | float) -> Frame:
    """`frame` with its channels rotated to their principal axes (the Karhunen-Loève transform), if that saves bits.

    They are first scaled so that their `errors`, (C,) in normalised values, are the same, which a rotation then keeps.
    A component whose neighbours differ with the variance v takes about ½ log2(1 + v / error²) bits a sample.
    """
    if frame.mixing is not None or not 1 < frame.channels <= MOST_MIXED or len(statistics.labels):
        return frame
    varies = statistics.limits[1] > statistics.limits[0]
    if not varies.any() or max(statistics.grid.info.shape) == 1:
        return frame
    errors = np.maximum(np.resize(errors, frame.channels), 2.0**-24)
    differences = _differences(statistics, frame) / errors
    mixing, bits, entries = np.zeros((frame.channels, frame.channels)), np.zeros(2), 0
    for group in channel_groups(frame.channels):
        covariance = differences[:, group].T @ differences[:, group] / len(differences)
        eigenvalues, axes = np.linalg.eigh(covariance)
        mixing[group, group] = axes[:, ::-1].astype(np.float16)
        bits += np.log2(1 + np.maximum([covariance.diagonal(), eigenvalues], 0)).sum(axis=1) / 2
        entries += axes.size
    before, after = bits[0], bits[1] + _BITS_PER_ENTRY * entries / math.prod(statistics.grid.info.shape)
    if not after < (1 - _ROTATION_SAVING) * before:
        return frame
    scale = np.where(varies, frame.scale * errors / errors[varies].min(), frame.scale)
    return dataclasses.replace(frame, scale=scale, mixing=mixing)


def _differences(statistics: GridStatistics, frame: Frame) -> np.ndarray:
    """(pairs, C): between random samples and their neighbours along the longest axis. 0 if one is not fitted."""
    samples, shape = statistics.grid.samples, np.array(statistics.grid.info.shape)
    step = np.eye(len(shape), dtype=int)[shape.argmax()]
    starts = np.random.default_rng(0).integers(shape - step, size=(_PAIRS, len(shape)))
    pairs = samples[*np.stack([starts, starts + step]).transpose(2, 0, 1)]
    is_fitted = (pairs >= statistics.limits[0]) & (pairs <= statistics.limits[1])
    is_fitted &= ~statistics.grid.info.is_nodata(pairs)
    if statistics.left_out is not None:
        is_fitted &= ~(statistics.left_out[*starts.T] | statistics.left_out[*(starts + step).T])
    first, second = np.where(is_fitted.all(axis=0), np.moveaxis(frame.from_samples(pairs, np.float64), 0, -1), 0)
    return second - first
