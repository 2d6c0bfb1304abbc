"""From a Grid to a file whose suffix picks the format. A format that cannot hold the data is refused."""

from __future__ import annotations

import math
import pkgutil
import warnings
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from inr.errors import InrError
from inr.formats.axes import is_rotated
from inr.runtime.files import FOLDER_SUFFIXES, PathLike, atomic, require_space, suffix
from inr.signals import layout
from inr.signals.grid import DTYPES, FEW_AXES, MAX_CHANNELS, MAX_SIDE, Grid, GridInfo


@dataclass(frozen=True)
class _Format:
    """What a format can hold."""

    name: str
    suffixes: str
    writer: str
    dtypes: tuple[str, ...] = DTYPES
    channels: Container[int] = range(1, MAX_CHANNELS + 1)
    """Numbers of channels that it takes besides colours with alpha."""
    alpha: bool = True
    frames: bool = True
    volumes: bool = True
    side: int = MAX_SIDE
    rotations: bool = True

    def obstacle(self, info: GridInfo) -> str | None:
        """What about the grid this format cannot hold."""
        info = layout.lettered(info, "tzyx")
        dtype, count = _narrowest_dtype(info), info.channels
        values = "these values, which have a slope and intercept, exactly" if info.is_scaled else f"{dtype} samples"
        obstacles = {
            f"{len(info.shape)} axes": len(info.shape) > FEW_AXES and self.name not in _OF_MANY_AXES,
            "a volume": not self.volumes and layout.picture_axes(info) is None,
            "several frames": not self.frames and layout.sizes(info, "t") != (1,),
            # An EXR file with channels of several types may have needed float64 to hold them all.
            values: dtype not in self.dtypes and not (self.name == "EXR" and "types" in info.kept("exr")),
            "a picture whose low values are white": info.inverted and not self.volumes,
            "a grid that is rotated in the world": not self.rotations and is_rotated(info),
            "alpha": info.has_alpha and not self.alpha,
            f"{count} channel{'s' * (count > 1)}": not info.has_alpha and count not in self.channels,
            f"more than {self.side} pixels a side": max(info.shape) > self.side,
        }
        return next((text for text, is_there in obstacles.items() if is_there), None)


def _narrowest_dtype(info: GridInfo) -> str:
    """The physical type, or float32 if that holds the physical value of every possible sample."""
    size = np.dtype(info.dtype).itemsize
    if info.is_scaled and size <= 2:
        every = np.arange(256**size, dtype=f"u{size}").view(info.dtype)
        if layout.holds("float32", info.physical(every[np.isfinite(every)])):
            return "float32"
    return info.physical_dtype.name


_OF_MANY_AXES = ("NumPy", "HDF5", "NetCDF", "Zarr")
_BYTES = ("bool", "uint8")
_SHORT = (*_BYTES, "int8", "int16", "uint16", "float16", "float32")
_LONG = ("int32", "uint32", "float64")
_FLOATS = ("float16", "float32", "float64")
_FORMATS = (
    _Format("PNG", ".png .apng", "pictures.common:write_png", (*_BYTES, "uint16"), (1, 3), volumes=False, side=10**6),
    _Format("TIFF", ".tif .tiff", "pictures.tiff:write_tiff"),
    _Format("NIfTI", ".nii.gz .nii", "scans.nifti:write_nifti"),
    _Format("NumPy", ".npy", "arrays.bare:write_npy"),
    _Format("JPEG", ".jpg .jpeg", "pictures.common:write_jpeg", _BYTES, (1, 3), False, False, False, 65500),
    _Format("WebP", ".webp", "pictures.common:write_webp", _BYTES, (1, 3), volumes=False, side=16383),
    _Format("Radiance HDR", ".hdr", "pictures.hdr:write_radiance", _FLOATS, (3,), False, False, False),
    _Format("EXR", ".exr", "pictures.hdr:write_exr", ("float16", "float32", "uint32"), frames=False, volumes=False),
    _Format("OME-TIFF", ".ome.tif .ome.tiff", "pictures.tiff:write_ome_tiff", (*_SHORT, *_LONG)),
    _Format("NRRD", ".nrrd", "scans.nrrd:write_nrrd"),
    _Format("MRC", ".mrc .mrcs .map", "scans.mrc:write_mrc", _SHORT, (1,), alpha=False, rotations=False),
    _Format("HDF5", ".h5 .hdf5", "arrays.stores:write_hdf5"),
    _Format("NetCDF", ".nc .nc4", "arrays.stores:write_netcdf", rotations=False),
    _Format("Zarr", ".zarr", "arrays.stores:write_zarr", rotations=False),
    _Format("OME-Zarr", ".ome.zarr", "arrays.stores:write_ome_zarr", rotations=False),
    _Format("raw", ".raw", "arrays.bare:write_raw"),
)
_BY_SUFFIX = {ending: entry for entry in _FORMATS for ending in entry.suffixes.split()}
DATASET_SUFFIXES = (".nc", ".nc4", ".zarr")
_COMPRESSED = (".png", ".apng", ".jpg", ".jpeg", ".webp", ".hdr", ".exr", ".nii.gz", *FOLDER_SUFFIXES)
"""Their size is not known before they are written."""


def suggested_suffixes(info: GridInfo) -> list[str]:
    """Everyday formats that hold this grid without loss, the most natural first."""
    order = (".nii.gz", ".nrrd", ".npy") if info.space else (".png", ".tif", ".npy")
    order = (".npy", ".nc", ".zarr") if len(info.shape) > FEW_AXES else order
    return [ending for ending in order if _BY_SUFFIX[ending].obstacle(info) is None]


def check_writable(info: GridInfo, path: PathLike) -> None:
    """Refuse a suffix that is unknown, a format that cannot hold this grid, and a disk that cannot."""
    entry = _BY_SUFFIX.get(suffix(path))
    *most, last = suggested_suffixes(info)
    way_out = f"use {', '.join(most)} or {last}"
    if entry is None:
        cause = f"images and volumes are not written as {suffix(path)}" if suffix(path) else "it has no suffix"
        raise InrError(f"cannot write {path}: {cause}; {way_out}")
    if obstacle := entry.obstacle(info):
        raise InrError(f"cannot write {path}: {entry.name} cannot hold {obstacle}; {way_out}")
    if suffix(path) not in _COMPRESSED:
        # The least that any of them takes. NIfTI and NetCDF keep the stored type, and TIFF packs booleans.
        item = np.dtype(info.dtype if suffix(path) in (".nii", ".nc", ".nc4") else _narrowest_dtype(info)).itemsize
        bits = 1 if info.dtype == "bool" and suffix(path) in (".tif", ".tiff") else 8 * item
        require_space(path, math.prod(info.shape) * info.channels * bits // 8)


def write_grid(grid: Grid, path: PathLike) -> str | None:
    return write_grids({"": (grid.info, [grid.samples])}, path)


def write_grids(grids: Mapping[str, tuple[GridInfo, layout.Slabs]], path: PathLike) -> str | None:
    """Write a grid, whose name is empty, atomically; or with one of `DATASET_SUFFIXES` several, by their paths.

    The file holds the physical values exactly, and the result is None; or the result tells the user what the format's
    own rules changed, as JPEG's do. Uncompressed formats other than NIfTI and MRC hold one slab in memory at a time,
    if the first axis is also the file's slowest.
    """
    for info, _ in grids.values():
        check_writable(info, path)
    write = pkgutil.resolve_name(f"inr.formats.{_BY_SUFFIX[suffix(path)].writer}")
    with atomic(path, is_folder=suffix(path) in FOLDER_SUFFIXES) as temporary, warnings.catch_warnings(action="ignore"):
        try:
            for name, (info, slabs) in grids.items():
                loss = write(info, _checked(info, slabs), temporary, *name.rsplit("/", 1)[:-1])
        except InrError as error:
            raise InrError(f"cannot write {path}: {error}") from error
    return loss


def _checked(info: GridInfo, slabs: layout.Slabs) -> Iterator[np.ndarray]:
    """A streamed file's header is written first, so slabs that disagree with it would make a corrupt file."""
    rows, rest = 0, (*info.shape[1:], info.channels)
    for slab in slabs:
        rows += len(slab)
        if slab.shape[1:] != rest or slab.dtype != info.dtype or rows > info.shape[0]:
            raise ValueError(f"a slab {slab.shape} of {slab.dtype} does not fit {info.shape} of {info.dtype}")
        yield slab
    if rows != info.shape[0]:
        raise ValueError(f"the slabs hold {rows} of {info.shape[0]} rows")
