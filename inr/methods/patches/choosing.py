"""Whether a grid is swept on the CPU or on a GPU. That depends on both processors and on the data, so they race."""

from __future__ import annotations

import math
from time import perf_counter

import numpy as np
import torch

from inr.datamodules.statistics import GridStatistics
from inr.field.frame import Frame
from inr.methods.patches.device import BATCH_BYTES
from inr.methods.patches.fitting import sample_box
from inr.methods.patches.grid import RESIDENT_SAMPLES, SLAB_SAMPLES, GridSolver
from inr.methods.patches.options import SolverOptions
from inr.runtime.devices import usable_gpu

LEAST_SAMPLES = 1 << 26
"""Starting CUDA would take much of the time of a smaller fit."""
_SHARE = 8


def quicker_device(
    statistics: GridStatistics, frame: Frame, options: SolverOptions, steps: np.ndarray
) -> torch.device | None:
    """The GPU, if it has room and sweeps a part of the grid sooner than the compiled kernel does; otherwise None."""
    shape = statistics.grid.info.shape
    samples = math.prod(shape) * frame.channels
    if samples < LEAST_SAMPLES or (gpu := usable_gpu()) is None:
        return None
    box = sample_box(shape, min(samples / _SHARE, SLAB_SAMPLES) / frame.channels)

    def seconds(device: torch.device | None) -> float:
        solver = GridSolver(statistics, frame, options.coarse[0], options, box, device)
        solver.sweep(steps)  # The first one also compiles or loads the kernels.
        start = perf_counter()
        solver.sweep(steps)
        return perf_counter() - start

    try:
        torch.empty(9 * min(samples, RESIDENT_SAMPLES) + BATCH_BYTES, dtype=torch.uint8, device=gpu)
        on_gpu = seconds(gpu)
    except RuntimeError:  # It is full, or taken.
        on_gpu = math.inf
    if on_gpu < math.inf and on_gpu < seconds(None):
        return gpu
    torch.cuda.empty_cache()
    return None
