"""One variable of a NetCDF file, through xarray: SciPy reads the classic format, and h5netcdf NetCDF-4."""

from __future__ import annotations

import contextlib
import importlib
from dataclasses import replace
from pathlib import Path

from inr.errors import InrError
from inr.formats.arrays.hdf5 import Forgiving
from inr.formats.arrays.labelled import AS_STORED, from_datasets
from inr.formats.arrays.labelled_out import safe_group, to_dataset
from inr.formats.arrays.spooling import gathered
from inr.formats.options import ReadOptions
from inr.runtime.importing import import_extra
from inr.signals import layout
from inr.signals.grid import Grid, GridInfo


def read_netcdf(path: Path, options: ReadOptions) -> Grid:
    xarray = import_extra("xarray", "netcdf")
    with open(path, "rb") as file:
        magic = file.read(4)
    if magic == b"CDF\5":
        raise InrError("it is CDF-5, which inr does not read: convert it with nccopy -k nc4")
    if magic[:2] in (b"\xcd\xf3", b"\xcd\xf2"):
        raise InrError("it is NASA's CDF, not NetCDF: in Python, pass cdflib.CDF(path).varget(name) to inr.fit")
    if magic.startswith(b"CDF"):
        groups = {"/": xarray.open_dataset(path, engine="scipy", cache=False, **AS_STORED)}
    else:
        import_extra("h5netcdf", "netcdf")
        with contextlib.suppress(ImportError):  # It registers Zstandard, Blosc and other filters.
            importlib.import_module("hdf5plugin")
        groups = xarray.open_groups(path, engine="h5netcdf", phony_dims="sort", cache=False, **AS_STORED)
    try:
        return from_datasets(groups, options)
    finally:
        for dataset in groups.values():
            dataset.close()


def write_netcdf(info: GridInfo, slabs: layout.Slabs, path: Path, group: str = "") -> None:
    """It adds to what the file holds."""
    import_extra("xarray", "netcdf")
    if info.dtype == "float16":  # NetCDF has no such type.
        info, slabs = replace(info, dtype="float32"), (slab.astype("float32") for slab in slabs)
    dataset = to_dataset(info, info.to_user(gathered(info, slabs, path.parent)))
    with Forgiving(path, "r+") as file:
        dataset.to_netcdf(file, mode="a" if path.stat().st_size else "w", engine="h5netcdf", group=safe_group(group))
