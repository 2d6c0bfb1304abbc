"""What the grid benchmarks share: timing, the peers' codecs, curves and tables."""

from __future__ import annotations

import io
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from inr.formats.grid import Grid
from inr.formats.reading import read_grid

Curve = np.ndarray
"""(points, 2): PSNR and bytes."""


def seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The best of a few runs."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return min(times)


def loaded(path: Path) -> Grid:
    grid = read_grid(path)
    return Grid(np.array(grid.samples, order="C"), grid.info)


def bytes_at(curve: Curve, psnr: Sequence[float] | np.ndarray) -> np.ndarray:
    """Interpolated in log bytes along the curve's best points. NaN outside it."""
    points = np.array(sorted((point for point in curve if np.isfinite(point[0])), key=lambda point: point[1]))
    points = points[points[:, 0] >= np.maximum.accumulate(points[:, 0])]
    return np.exp(np.interp(psnr, points[:, 0], np.log(points[:, 1]), left=np.nan, right=np.nan))


def geometric_mean(ratios: Any) -> float:
    return float(np.exp(np.nanmean(np.log(ratios))))


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    for row in rows:
        print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in row)} |", flush=True)


class Hdf5Codec:
    """One of hdf5plugin's filters on a whole array as a single chunk. Its size leaves out HDF5's own bytes."""

    def __init__(self, array: np.ndarray, settings: Any) -> None:
        import h5py

        self._file = h5py.File(io.BytesIO(), "w", rdcc_nbytes=0)
        self._dataset = self._file.create_dataset("array", data=array, chunks=array.shape, **settings)
        self._file.flush()
        self.size = int(self._dataset.id.get_storage_size())

    def decode(self) -> np.ndarray:
        return self._dataset[...]


def plot(curves: dict[str, dict[str, Curve]], unit: str, path: Path) -> None:
    """A panel for each title, with a line for each codec, of PSNR against the rate in `unit`."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullLocator

    figure = Figure((4.2 * len(curves) + 1.5 * (len(curves) == 1), 3.8), layout="constrained")
    for axes, (title, lines) in zip(np.atleast_1d(figure.subplots(1, len(curves))), curves.items()):
        for name, points in lines.items():
            axes.semilogx(
                points[:, 1], points[:, 0], "-" if name.startswith("inr") else "--", label=name, linewidth=1.4
            )
        axes.set(title=title, xlabel=unit, ylabel="PSNR (dB)")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_locator=NullLocator())
        axes.grid(alpha=0.25)
    figure.axes[0].legend()
    figure.savefig(path, dpi=80)
