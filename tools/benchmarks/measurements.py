"""Bytes of measured data with no target, and with a relative bound beside SZ's pointwise mode."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import hdf5plugin
import numpy as np
from scipy.ndimage import gaussian_filter

import inr
from benchmarks.curves import geometric_mean
from benchmarks.inputs import loaded
from benchmarks.results import Table
from benchmarks.setting import Setting
from benchmarks.volumes import Hdf5Codec

_SCANS = {
    "head CT slice": "real/693_J2KR",
    "head CT, 8 bits": "volumes/CT_pitch",
    "engine CT": "volumes/engine",
    "perfusion MRI": "real/pcasl",
}
_OTHERS = {"vorticity": "volumes/vorticity", "HDR panorama": "real/KernerEnvCube"}
_SHARES = 0.1, 0.01, 0.001


def _path(setting: Setting, stem: str) -> Path:
    return next(setting.data.glob(f"{stem}*"))


def defaults(setting: Setting) -> Iterator[Table]:
    rows: list[list[object]] = []
    shares = []
    for name, stem in (_SCANS | _OTHERS).items():
        path = _path(setting, stem)
        report, lossless = (inr.fit(path, progress=False, max_error=error).report for error in (None, 0))
        shares.append(report["bytes"] / lossless["bytes"])
        of_file = report["bytes"] / path.stat().st_size
        rows.append([name, report["guarantee"], report["bytes"], f"{shares[-1]:.2f}", f"{of_file:.2f}"])
    rows.append(["CT and MRI, mean", None, None, f"{np.mean(shares[: len(_SCANS)]):.2f}", None])
    yield Table("default-sizes", ["input", "guarantee", "bytes", "of `--max-error 0`", "of the input file"], rows)


def relative(setting: Setting) -> Iterator[Table]:
    clouds = gaussian_filter(np.random.default_rng(0).normal(size=setting.pick((96,) * 3, (24,) * 3)), 1.5, mode="wrap")
    arrays = {
        "log-normal density": np.exp(2.3 * clouds / clouds.std()),
        "HDR panorama, green": loaded(_path(setting, _OTHERS["HDR panorama"])).samples[..., 1],
        "vorticity": loaded(_path(setting, _OTHERS["vorticity"])).samples[..., 0],
    }
    rows: list[list[object]] = []
    ratios = []
    for name, values in arrays.items():
        array = values.astype(np.float32)
        # A fit that misses its bound fails.
        ours = np.array([inr.fit(array, relative_error=share, progress=False).report["bytes"] for share in _SHARES])
        ratios.append(ours / [Hdf5Codec(array, hdf5plugin.SZ(pointwise_relative=share)).size for share in _SHARES])
        rows.append([name, *(" / ".join(f"{x:.2f}" for x in each) for each in (8 * ours / array.size, ratios[-1]))])
    rows.append(["geometric mean", None, f"{geometric_mean(np.ravel(ratios)):.2f}"])
    yield Table("relative-sizes", ["input", "bits per sample", "of SZ's bytes"], rows)
