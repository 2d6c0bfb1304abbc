"""Curves of quality against bytes."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.results import File

Curve = np.ndarray
"""(points, 2): PSNR and bytes."""


def bytes_at(curve: Curve, psnr: Sequence[float] | np.ndarray) -> np.ndarray:
    """Interpolated in log bytes along the curve's best points. NaN outside it."""
    points = np.array(sorted((point for point in curve if np.isfinite(point[0])), key=lambda point: point[1]))
    points = points[points[:, 0] >= np.maximum.accumulate(points[:, 0])]
    return np.exp(np.interp(psnr, points[:, 0], np.log(points[:, 1]), left=np.nan, right=np.nan))


def geometric_mean(ratios: Any) -> float:
    return float(np.exp(np.nanmean(np.log(ratios))))


def plot(name: str, curves: dict[str, dict[str, Curve]], unit: str) -> File:
    """A panel for each title, with a line for each codec, of PSNR against the rate in `unit`."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullLocator

    figure = Figure((4.2 * len(curves) + 1.5 * (len(curves) == 1), 3.8), layout="constrained")
    for axes, (title, lines) in zip(np.atleast_1d(figure.subplots(1, len(curves))), curves.items()):
        for codec, points in lines.items():
            style = "-" if codec.startswith("inr") else "--"
            axes.semilogx(points[:, 1], points[:, 0], style, label=codec, linewidth=1.4)
        axes.set(title=title, xlabel=unit, ylabel="PSNR (dB)")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_locator=NullLocator())
        axes.grid(alpha=0.25)
    figure.axes[0].legend()
    return png(name, figure)


def png(name: str, figure: Any) -> File:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=80)
    return File(name, buffer.getvalue())
