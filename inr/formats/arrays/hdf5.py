"""One dataset of an HDF5 file, with the attributes of CF, Fiji and ilastik; or a NetCDF variable, through xarray."""

from __future__ import annotations

import contextlib
import importlib
import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from inr.codec.packing import pack, unpack
from inr.errors import InrError
from inr.formats.arrays import cf
from inr.formats.arrays.bare import from_array
from inr.formats.arrays.labelled import AS_STORED, from_datasets, safe_group, to_dataset
from inr.formats.arrays.spooling import gathered
from inr.formats.choices import choose_key
from inr.formats.options import ReadOptions
from inr.runtime.importing import import_extra
from inr.signals import headers, layout
from inr.signals.grid import Grid, GridInfo, check_size, stored_values


def read_hdf5(path: Path, options: ReadOptions) -> Grid:
    h5py = import_extra("h5py", "hdf5")
    with h5py.File(path, "r") as file:
        shapes = {}

        def note(name: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset) and item.shape and item.dtype.kind in "biufc":
                shapes[name] = item.shape

        file.visititems(note)
        if options.key and options.key in file:  # It may be a link, which the walk does not follow.
            note(options.key, file[options.key])
        dataset = file[choose_key(shapes, options.key, "dataset")]
        offset = dataset.id.get_offset() if dataset.file == file and dataset.id.get_storage_size() else None
        check_size(dataset.shape, dataset.dtype, loaded=offset is None)
        properties, is_known = dataset.id.get_create_plist(), h5py.h5z.filter_avail
        for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
            # Blosc, Zstandard, LZ4 and the like are not part of HDF5. Importing hdf5plugin registers them.
            if not (is_known(code) or (import_extra("hdf5plugin", "hdf5") and is_known(code))):
                cause = f"it is compressed with HDF5 filter {code} ({layout.one_line(name) or 'no name'})"
                raise InrError(f"{cause}, which is not installed: set HDF5_PLUGIN_PATH to the folder of that plugin")
        array = dataset[()] if offset is None else np.memmap(path, dataset.dtype, "r", offset, dataset.shape)
        return _with_attributes(array, dict(dataset.attrs), options.axes)


def _with_attributes(array: np.ndarray, attributes: dict[str, Any], axes: str | None) -> Grid:
    if "inr_grid" in attributes:
        info = unpack(attributes["inr_grid"].tobytes())
        if layout.sizes(info, info.axes) == array.shape and info.dtype == array.dtype.name:
            return Grid(Grid.of(array, info.axes).samples, info)
    voxel = cf.numbers(attributes, "element_size_um")  # Fiji's and ilastik's convention.
    grid = from_array(array, axes or ("zyx" if len(voxel) == array.ndim == 3 else None))
    if len(voxel) == 3:
        grid = grid.with_info(unit="um", **layout.aligned_geometry(grid.info.axes, dict(zip("zyx", voxel))))
    return cf.declared(grid.with_info(header=headers.keep("hdf5", attributes)), attributes)


def write_hdf5(info: GridInfo, slabs: layout.Slabs, path: Path) -> None:
    with _Forgiving(path, "r+") as out, import_extra("h5py", "hdf5").File(out, "w") as file:
        # Tracking their order lifts the limit of 64 kB on attributes.
        settings = {"fill_time": "never", "track_times": False, "track_order": True}
        dataset = file.create_dataset("data", layout.sizes(info, info.axes), info.physical_dtype, **settings)
        dataset.attrs.update(_attributes(info))
        start = 0
        for block in layout.blocks(info, slabs, info.axes):
            dataset[start : start + len(block)] = block
            start += len(block)


class _Forgiving(io.FileIO):
    """HDF5 crashes after a failed write, so the error is kept from it, and raised when this file is left."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return memoryview(data).nbytes

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.error else super().truncate(size)

    def __exit__(self, *details: Any) -> None:
        self.close()
        if self.error:
            raise self.error


def _attributes(info: GridInfo) -> dict[str, Any]:
    dtype, fills = info.physical_dtype, layout.physical_nodata(info)
    written = replace(info, dtype=dtype.name, slope=1.0, intercept=0.0, nodata=stored_values(fills, dtype))
    attributes: dict[str, Any] = {"axes": info.axes, "affine": info.affine}
    attributes["inr_grid"] = np.frombuffer(pack(written), np.uint8)
    for name, value in info.kept("hdf5").items():
        attributes[name] = value if isinstance(value, str) else np.array(value).astype(dtype)
    attributes["units"] = info.value_unit
    attributes["_FillValue"] = fills[0] if len(fills) else None
    attributes["missing_value"] = fills[1:] if len(fills) > 1 else None
    return {name: value for name, value in attributes.items() if value is not None}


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
    with contextlib.ExitStack() as stack:
        return from_datasets({name: stack.enter_context(each) for name, each in groups.items()}, options)


def write_netcdf(info: GridInfo, slabs: layout.Slabs, path: Path, group: str = "") -> None:
    """It adds to what the file holds."""
    import_extra("xarray", "netcdf")
    import_extra("h5netcdf", "netcdf")
    if info.dtype == "float16":  # NetCDF has no such type.
        info, slabs = replace(info, dtype="float32"), (slab.astype("float32") for slab in slabs)
    dataset = to_dataset(info, info.to_user(gathered(info, slabs, path.parent)))
    with _Forgiving(path, "r+") as file:
        dataset.to_netcdf(file, mode="a" if path.stat().st_size else "w", engine="h5netcdf", group=safe_group(group))
