"""An array of 4 GB through Dask and the Zarr codec, on worker processes of this machine."""

from __future__ import annotations

import math
import resource
import time
from collections.abc import Iterator
from pathlib import Path

import dask.array
import distributed
import numpy as np
import xarray

from benchmarks.chunks import SIDE
from benchmarks.inputs import loaded
from benchmarks.results import Table
from benchmarks.setting import Setting
from inr.zarr import InrCodec

_BOUND = 2.55
_PERIOD = 2 * SIDE
"""The array repeats after so many slices, so that a part of it is a fair share of the work."""


def scaling(setting: Setting) -> Iterator[Table]:
    source = setting.scratch / "heptane.npy"
    np.save(source, loaded(setting.data / "volumes/heptane.nii.gz").samples[..., 0])
    side = setting.pick(1024, _PERIOD)
    shapes = {1: (_PERIOD, side, side), 2: (side, side, side)}
    runs = {n: write(source, shape, n, setting.scratch / f"{n}.zarr") for n, shape in shapes.items()}
    speeds = {n: 4e-6 * math.prod(shapes[n]) / elapsed for n, (elapsed, _) in runs.items()}
    rows = [[n, elapsed, speeds[n], f"{speeds[n] / speeds[1]:.2f}", peak] for n, (elapsed, peak) in runs.items()]
    yield Table("dask", ["workers", "seconds", "MB/s", "speed over one worker", "peak memory of a worker, MB"], rows)


def write(source: Path, shape: tuple[int, ...], workers: int, store: Path) -> tuple[float, float]:
    """The seconds, once the workers have loaded their kernels, and the largest peak of resident megabytes."""
    local = {"host": "127.0.0.1", "dashboard_address": None, "env": {"INR_THREADS": "1"}}
    with (
        distributed.LocalCluster(n_workers=workers, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster),
    ):
        for sizes in ((SIDE, 2 * SIDE, 2 * SIDE), shape):
            chunks = tuple((SIDE,) * (size // SIDE) for size in sizes)
            lazy = dask.array.map_blocks(_block, str(source), chunks=chunks, meta=np.empty((0, 0, 0), np.float32))
            encoding = {"v": {"serializer": InrCodec(max_error=_BOUND), "compressors": None}}
            started = time.perf_counter()
            xarray.Dataset({"v": (list("zyx"), lazy)}).to_zarr(store, mode="w", encoding=encoding, consolidated=False)
            elapsed = time.perf_counter() - started
        return elapsed, max(distributed.get_client().run(_peak_megabytes).values())


def _block(source: str, block_id: tuple[int, ...] = (0, 0, 0)) -> np.ndarray:
    """The source is repeated in mirror images. An offset keeps Zarr from skipping its empty chunks."""
    volume = np.load(source, mmap_mode="r")
    for axis, number in enumerate((block_id[0] % (_PERIOD // SIDE), *block_id[1:])):
        indices = (number * SIDE + np.arange(SIDE)) % (2 * (length := volume.shape[axis]))
        volume = volume.take(np.minimum(indices, 2 * length - 1 - indices), axis)
    return volume + np.float32(100)


def _peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
