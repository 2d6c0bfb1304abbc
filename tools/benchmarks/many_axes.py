"""Grids of five and six axes beside SZ3, and functions of up to eight variables."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator

import hdf5plugin
import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.ndimage import gaussian_filter

import inr
from benchmarks.results import Table
from benchmarks.setting import Setting
from benchmarks.timing import seconds
from benchmarks.volumes import Hdf5Codec

PSNR = 60
_WEIGHTS = np.random.default_rng(7).normal(0, 0.5, (8, 32))


def plume(a: np.ndarray, b: np.ndarray, t: np.ndarray, y: np.ndarray, x: np.ndarray) -> np.ndarray:
    """A puff that drifts and spreads, with two parameters."""
    width = 0.01 + 0.04 * a * t
    return np.exp(-((x - 0.2 - 0.6 * t * b) ** 2 + (y - 0.5 - 0.25 * np.sin(4 * t * a)) ** 2) / width) * 0.01 / width


def value_function(*x: np.ndarray) -> np.ndarray:
    return np.sqrt(0.05 + (x[0] - x[1]) ** 2 + (x[2] - x[3]) ** 2) + np.cos(3 * x[4] * x[5] + x[0]) * x[2]


def sampled(formula: Callable[..., np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    return formula(*np.meshgrid(*(np.linspace(0, 1, n, dtype=np.float32) for n in shape), indexing="ij", sparse=True))


def sz3_bytes(array: np.ndarray) -> int:
    """At the PSNR, by bisection of its bound. It takes four axes, so the first ones are folded."""
    folded, peak, (tight, loose) = array.reshape(-1, *array.shape[-3:]), float(np.ptp(array)), (1e-3, 3e-2)
    for _ in range(6):
        codec = Hdf5Codec(folded, hdf5plugin.SZ3(absolute=(bound := (tight * loose) ** 0.5) * peak))
        is_met = np.sqrt(np.square(codec.decode() - folded).mean()) <= peak * 10 ** (-PSNR / 20)
        tight, loose = (bound, loose) if is_met else (tight, bound)
    return Hdf5Codec(folded, hdf5plugin.SZ3(absolute=loose * peak)).size


def grids(setting: Setting) -> Iterator[Table]:
    shape = setting.pick((12, 8, 16, 48, 48), (5, 5, 6, 12, 12))
    noise = gaussian_filter(np.random.default_rng(0).standard_normal(shape, np.float32), (0, 0, 1, 1.5, 1.5))
    cases = {
        "smooth ensemble": (plume, sampled(plume, shape)),
        "rough ensemble": (None, noise),
        "6-D table": (value_function, sampled(value_function, setting.pick((22, 22, 22, 22, 21, 21), (6,) * 6))),
    }
    inr.fit(noise[:2, :2], psnr=PSNR)(np.zeros(5))
    rows = []
    for name, (formula, array) in cases.items():
        field = inr.fit(array, psnr=PSNR)
        units = np.random.default_rng(0).random((20_000, array.ndim))
        points, ratio = units * field.bounds[1], None
        if formula:
            linear = RegularGridInterpolator([*map(np.arange, array.shape)], array)(points)
            ratio = np.std(field(points)[:, 0] - formula(*units.T)) / np.std(linear - formula(*units.T))
        query = 1e6 * seconds(lambda: field(points)) / len(points)  # noqa: B023
        size, peer = field.report["bytes"], sz3_bytes(array)
        rows.append([name, array.size, size, peer, size / peer, field.report["seconds"], query, ratio])
    columns = ["bytes", "SZ3's", "over SZ3", "fit, s", "query, µs", "error between samples, over multilinear"]
    yield Table("many-axes", ["at 60 dB", "samples", *columns], rows)


def borehole(x: np.ndarray) -> np.ndarray:
    well, reach, upper, top, lower, bottom, length, conductivity = x.T
    log = np.log(reach / well)
    return (
        2 * np.pi * upper * (top - bottom) / (log * (1 + upper / lower) + 2 * length * upper / well**2 / conductivity)
    )


def functions(setting: Setting) -> Iterator[Table]:
    cases = {
        "1 / (1 + ‖x‖²) on [-1, 1]⁶": (lambda x: 1 / (1 + np.square(x).sum(axis=1)), ([-1] * 6, 1)),
        "a tanh network of 6 inputs": (lambda x: np.tanh(x @ _WEIGHTS[:6] + _WEIGHTS[6]) @ _WEIGHTS[7], ([0] * 6, 1)),
        "sin(x₁x₂x₃ + x₄²) exp(x₅x₆)": (
            lambda x: np.sin(x[:, :3].prod(axis=1) + x[:, 3] ** 2) * np.exp(x[:, 4] * x[:, 5]),
            ([-1] * 6, 1),
        ),
        "the borehole model, 8 inputs": (
            borehole,
            ([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855], [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045]),
        ),
    }
    inr.fit(np.sin, bounds=(0, 1))
    rows = []
    for name, (function, bounds) in cases.items():
        points = np.random.default_rng(1).uniform(*bounds, (setting.pick(10**6, 10**4), len(bounds[0])))
        true = function(points)
        field, started = inr.fit(function, bounds=bounds, max_error=1e-4 * np.ptp(true)), time.perf_counter()
        error = np.abs(field(points)[:, 0] - true).max() / np.ptp(true)
        query = 1e6 * (time.perf_counter() - started) / len(points)
        rows.append([name, error, *(field.report[key] for key in ("evaluations", "seconds", "bytes")), query])
    yield Table("functions", ["function", "largest error", "evaluations", "fit, s", "bytes", "query, µs"], rows)
