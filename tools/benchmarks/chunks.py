"""The Zarr codec: what chunking costs, and its bytes and times beside SZ3, SPERR and ZFP on the same chunks."""

from __future__ import annotations

import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import hdf5plugin
import iris_sample_data
import numpy as np
import xarray
import zarr

import inr
from benchmarks.inputs import loaded
from benchmarks.results import Table
from benchmarks.setting import Setting
from benchmarks.timing import seconds
from benchmarks.volumes import MAIN, Hdf5Codec
from inr.zarr import InrCodec, writing

SIDE = 128
SHARES = (0.01, 0.001)
"""The bounds, over each array's range."""
_CLIMATE = {
    "air temperature": ("A1B_north_america.nc", "air_temperature"),
    "potential temperature": ("hybrid_height.nc", "air_potential_temperature"),
    "electron density": ("space_weather.nc", "Ne"),
}


def stored(values: np.ndarray, bound: float) -> zarr.Array:
    chunks = tuple(min(SIDE, n) for n in values.shape)
    return zarr.create_array({}, data=values, chunks=chunks, serializer=InrCodec(max_error=bound), compressors=None)


def codec(setting: Setting) -> Iterator[Table]:
    folder = setting.data / "volumes"
    volumes = {name: loaded(next(folder.glob(f"{name}*"))).samples[..., 0] for name in setting.pick(MAIN[:3], MAIN[:1])}
    columns = ["volume", "chunks", "bytes of one `.inrz` at 1%", "of the Zarr array", "ratio"]
    yield Table("zarr-chunking", columns, [_chunking(*item) for item in volumes.items()])
    with mock.patch.dict(os.environ, INR_THREADS="1"):
        columns = ["data", "bound", "our bytes", "of SZ3's", "of SPERR's", "of ZFP's"]
        columns += ["our read, ms", "SZ3's", "SPERR's", "ZFP's"]
        rows = [_beside_peers(name, values, share) for name, values in _compared(setting).items() for share in SHARES]
        yield Table("zarr-peers", columns, rows)
        chunk = volumes["engine"][-SIDE:, -SIDE:, -SIDE:]
        chunks = {"uint8, partly empty": chunk, "float32": np.float32(100) + volumes["engine"][:SIDE, :SIDE, :SIDE]}
        columns = ["chunk", "the solver, ms", "the codec adds, ms", "Zarr adds, ms"]
        yield Table("zarr-cost", columns, [_cost(*item) for item in chunks.items()])


def _chunking(name: str, values: np.ndarray) -> list[object]:
    bound = 0.01 * float(np.ptp(values))
    whole, array = inr.fit(values, max_error=bound, progress=False).report["bytes"], stored(values, bound)
    return [name, array.nchunks, whole, array.nbytes_stored(), f"{array.nbytes_stored() / whole:.3f}"]


def _compared(setting: Setting) -> dict[str, np.ndarray]:
    """The peers take no missing values, so these have none."""
    found = {}
    for name, (file, variable) in _CLIMATE.items():
        with xarray.open_dataset(os.path.join(iris_sample_data.path, file), decode_times=False) as dataset:
            found[name] = dataset[variable].values.astype(np.float32)
    if not setting.quick:
        scan = loaded(setting.data / "formats/volumes/example4d.nii.gz").samples
        found["functional MRI"] = scan[..., 0, 0].astype(np.float32)
        bonsai = loaded(setting.data / "volumes/bonsai.nii.gz").samples[..., 0]
        found["bonsai, the middle 128³"] = bonsai[(slice(SIDE // 2, 3 * SIDE // 2),) * 3].astype(np.float32)
    return found


def _beside_peers(name: str, values: np.ndarray, share: float) -> list[object]:
    """Each peer gets the chunks without their padding, and its bytes leave out HDF5's own."""
    bound = share * float(np.ptp(values))
    array = stored(values, bound)
    assert np.abs(array[...].astype(float) - values).max() <= bound
    ours = array.nbytes_stored() - len(array.store._store_dict["zarr.json"])
    boxes = itertools.product(*([slice(n, n + SIDE) for n in range(0, size, SIDE)] for size in values.shape))
    chunks = [np.ascontiguousarray(values[box]) for box in boxes]
    peers = [
        [Hdf5Codec(chunk, hdf5plugin.SZ3(absolute=bound)) for chunk in chunks],
        [Hdf5Codec(chunk, hdf5plugin.Sperr(absolute=bound, swap=True)) for chunk in chunks],
        [_loosest_zfp(chunk, bound) for chunk in chunks],
    ]
    ratios = [f"{ours / sum(each.size for each in peer):.2f}" for peer in peers]
    reads: list[Callable[[], Any]] = [
        lambda: array[...],
        *(lambda peer=peer: [each.decode() for each in peer] for peer in peers),
    ]
    return [name, f"{share:.1%}", ours, *ratios, *(1000 * seconds(read, 9) / len(chunks) for read in reads)]


def _loosest_zfp(chunk: np.ndarray, bound: float) -> Hdf5Codec:
    """ZFP stays far inside its tolerance, so it gets the largest one with which it still keeps the bound."""
    tried = (Hdf5Codec(chunk, hdf5plugin.Zfp(accuracy=bound * 2.0**n)) for n in range(5, -1, -1))
    return next(each for each in tried if np.abs(each.decode() - chunk).max() <= bound)


def _cost(name: str, chunk: np.ndarray) -> list[object]:
    """Medians of three nested times of one write: the solver's, the codec's around it, and Zarr's around that."""
    array, times = stored(chunk, 0.01 * float(np.ptp(chunk))), []
    for _ in range(9):
        spent = {"solver": 0.0, "codec": 0.0}

        def timed(work: Callable[..., Any], key: str, spent: dict[str, float] = spent) -> Callable[..., Any]:
            def run(*arguments: Any) -> Any:
                started = time.perf_counter()
                result = work(*arguments)
                spent[key] += time.perf_counter() - started
                return result

            return run

        with (
            mock.patch.object(writing, "fit_by_default", timed(writing.fit_by_default, "solver")),
            mock.patch.object(InrCodec, "_encode", timed(InrCodec._encode, "codec")),
        ):
            total = seconds(lambda: array.__setitem__(..., chunk), 1)
        times.append((spent["solver"], spent["codec"] - spent["solver"], total - spent["codec"]))
    return [name, *(1000 * statistics.median(column) for column in zip(*times))]
