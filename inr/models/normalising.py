"""The frame that suits a grid, and the values that a model should give in it."""

from __future__ import annotations

import numpy as np

from inr.models.frame import Frame, channel_groups
from inr.runtime.threads import in_parallel
from inr.signals.boxes import Box, row_slabs
from inr.signals.filling import fill_missing
from inr.signals.statistics import GridStatistics, transformed


def normalised(statistics: GridStatistics, frame: Frame, box: Box) -> tuple[np.ndarray, np.ndarray | None]:
    """What a model should give in `box`, float32 (C, ...), with stand-ins where samples are missing, and where
    that is. Mixed colours count as missing only where all of them are."""
    samples = statistics.grid.samples[box]
    values = np.empty((samples.shape[-1], *samples.shape[:-1]), np.float32)
    slabs = list(row_slabs(samples.shape, 1 << 18))

    in_parallel(lambda n, _: np.copyto(values[:, slabs[n]], frame.from_samples(samples[slabs[n]])), len(slabs))
    holes = statistics.missing(box, only_holes=True)
    for c in range(0 if holes is None else len(values)):
        fill_missing(values[c], holes[..., c])  # type: ignore[index]
    missing = statistics.missing(box) if statistics.common else holes
    missing = None if missing is None else np.moveaxis(missing, -1, 0)
    if frame.mixing is not None:
        inverse = np.linalg.inv(frame.mixing).astype(np.float32)

        def unmix(n: int, _: int) -> None:
            for group in channel_groups(len(values)):
                part = values[group, slabs[n]]
                part[:] = np.einsum("ij,j...->i...", inverse[group, group], part)

        in_parallel(unmix, len(slabs))
        missing = None if missing is None else np.broadcast_to(missing.all(axis=0), missing.shape)
    return values, missing


def frame_for(
    statistics: GridStatistics,
    decorrelate: bool = True,
    knee: np.ndarray | None = None,
    errors: np.ndarray | None = None,
) -> Frame:
    """Values over their peak, about a typical one, with a picture's colours rotated to their principal axes.

    With a `knee`, (C,), those are the transformed values. With the `errors` that are allowed in them, (C,), colours
    are scaled to equal errors, since rotation mixes them.
    """
    info, picked, limits = statistics.grid.info, statistics.picked, statistics.limits
    is_ordinary = (picked >= limits[0]) & (picked <= limits[1])
    for value, channels in statistics.bridged_common.items():
        is_ordinary &= ~((picked == value) & channels)
    ordinary, scale = picked[is_ordinary.all(axis=1)], statistics.peaks
    knee = knee if knee is not None and knee.any() else None
    if knee is not None:
        ordinary, limits = (transformed(info, values, knee) for values in (ordinary, limits))
    if knee is not None or errors is not None:
        scale = limits[1] - limits[0]
    # The median is the background of a mostly empty grid, which then costs nothing.
    offset = np.quantile(ordinary, 0.5, axis=0, method="lower") if len(ordinary) else limits[0]
    is_mixed, mixing = decorrelate and info.is_picture and info.channels > 1, None
    if is_mixed and errors is not None and (varies := scale > 0).any():
        errors = np.maximum(errors, scale * 2.0**-24)
        scale = np.where(varies, errors * (scale[varies] / errors[varies]).max(), 0)
    scale = np.where(scale > 0, scale, 1.0)
    if is_mixed:
        mixing, colours = np.eye(info.channels), info.channels - info.has_alpha
        changes = np.diff(ordinary[:, :colours] / scale[:colours], axis=0)
        axes = np.linalg.eigh(changes.T @ changes)[1][:, ::-1]
        mixing[:colours, :colours] = (axes * np.where(axes[0] < 0, -1, 1)).astype(np.float16)
    return Frame.of_grid(info, statistics.limits, offset, scale, mixing, knee)
