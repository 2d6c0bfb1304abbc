"""From a file, a folder or an array to a Grid. Each format's library is imported only when it is met."""

from __future__ import annotations

import logging
import pkgutil
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from inr.codec.packing import invalid_field
from inr.errors import InrError
from inr.formats import folders
from inr.formats.arrays import bare, labelled, stores
from inr.formats.choices import advice
from inr.formats.options import ReadOptions
from inr.formats.scans.dicom import read_dicom
from inr.runtime.files import PathLike, suffix
from inr.runtime.importing import is_instance
from inr.runtime.messages import one_line
from inr.signals import layout
from inr.signals.grid import COLOURS, Grid

_COMMON = "pictures.common:read_picture"
_PICTURES = {
    "pictures.tiff:read_tiff": (".tif .tiff .ome.tif .ome.tiff .btf .lsm", rb"II|MM"),
    _COMMON: (".png .apng .jpg .jpeg .jpe .jfif .webp .gif .bmp .pnm .pbm .pgm .ppm", rb"\x89P|\xff\xd8|RIFF"),
    "pictures.photos:read_avif": (".avif", rb"....ftyp(....)*avi[fs]"),
    "pictures.photos:read_heic": (".heic .heif .hif", rb"....ftyp"),
    "pictures.photos:read_jpegxl": (".jxl", rb"\xff\x0a|....JXL "),
    "pictures.photos:read_jpeg2000": (".jp2 .j2k .j2c .jpx .jpf .jph .jhc", rb"\xff\x4f\xff\x51|....jP  "),
}
"""Their suffixes and their first bytes. Pictures often have another format's suffix, so those bytes decide."""
_SUFFIXES = {reader: endings for reader, (endings, _) in _PICTURES.items()} | {
    "pictures.hdr:read_radiance": ".hdr",
    "pictures.hdr:read_exr": ".exr",
    "scans.nifti:read_nifti": ".nii .nii.gz",
    "scans.nrrd:read_nrrd": ".nrrd .nhdr",
    "scans.mrc:read_mrc": ".mrc .mrcs .map .rec .ccp4 .mrc.gz .map.gz",
    "scans.dicom:read_dicom": ".dcm .dicom .ima",
    "arrays.bare:read_npy": ".npy",
    "arrays.bare:read_npz": ".npz",
    "arrays.bare:read_raw": ".raw",
    "arrays.stores:read_hdf5": ".h5 .hdf5 .hdf .he5",
    "arrays.stores:read_netcdf": ".nc .nc4 .nc3 .cdf .netcdf",
}
_READERS = {ending: reader for reader, endings in _SUFFIXES.items() for ending in endings.split()}
_ANALYZE_START = rb"(\0\0)?(\x5c\x01|\x01\x5c|\x1c\x02|\x02\x1c)"
"""Its header's length. It shares a suffix with Radiance."""
_OTHER_STARTS = {".hdr": b"ENVI", ".hdf": b"\x0e\x03\x13\x01"}
"""Of formats that are not read and share a suffix with one that is."""
_DEFAULTS = ReadOptions()


def is_grid_path(path: PathLike) -> bool:
    """Whether a file is an image or a volume: by its suffix, or as DICOM, which often has none."""
    return suffix(path) in _READERS or folders.is_dicom(Path(path))


def is_volume_folder(path: PathLike, options: ReadOptions = _DEFAULTS) -> bool:
    """Whether `path` is a folder that holds one grid (Zarr, DICOM, or slices to stack) and not separate inputs."""
    return Path(path).is_dir() and (options.stack or _is_store(Path(path)) or folders.is_dicom_folder(Path(path)))


def _is_store(folder: Path) -> bool:
    return suffix(folder).endswith(".zarr") or folders.is_zarr(folder)


def source_files(path: PathLike) -> list[Path]:
    """Every file that reading `path` may touch, none of which an output may replace."""
    path = Path(path)
    if path.is_dir() and _is_store(path):
        return sorted(file for file in path.rglob("*") if file.is_file())
    if path.is_dir():
        return [file for file in folders.visible_files(path) if is_grid_path(file)]
    if suffix(path) == ".nhdr":
        from inr.formats.scans.nrrd import data_file

        with one_line_errors(path):
            return [path, data_file(path)]
    if suffix(path) == ".gltf":
        from inr.formats.meshes.reading import shape_files

        return shape_files(path)
    return [path, path.with_suffix(".img")] if suffix(path) == ".hdr" else [path, *_sidecars(path)]


def _sidecars(path: Path) -> list[Path]:
    """The files that GDAL reads beside a picture: a world file, a mask, and its own notes."""
    if _READERS.get(suffix(path)) not in _PICTURES:
        return []
    own = path.suffix.lower()
    endings = [each for ending in (f"{own[:2]}{own[-1]}w", f"{own}w", ".wld") for each in (ending, ending.upper())]
    paths = [*map(path.with_suffix, endings), Path(f"{path}.msk"), Path(f"{path}.aux.xml")]
    return [*filter(Path.is_file, paths)]


def read_grid(path: PathLike, options: ReadOptions = _DEFAULTS) -> Grid:
    """Read an image, a volume or a folder of slices. The samples may be read-only and mapped from the file."""
    path = Path(path)
    with one_line_errors(path):
        return _finished(_read_folder(path, options) if path.is_dir() else _read_file(path, options), options)


def grid_from_array(array: Any, axes: str | None = None, **settings: Any) -> Grid:
    """Wrap an array, a tensor or a Pillow image. The masked entries of a masked array become NaN or no-data.

    A lazy array, such as Dask's or Zarr's, is copied a block at a time.
    """
    options = ReadOptions(axes, **settings)
    with one_line_errors("the array"):
        return _finished(_from_array(array, options), options)


def _from_array(array: Any, options: ReadOptions) -> Grid:
    if not options.axes and isinstance(array, list | tuple) and any(map(_is_picture, array)):
        advice = f"it is a list of {len(array)} pictures: fit each on its own, give them to inr.fit_collection, or name"
        raise InrError(f'{advice} the axes of their stack, as in axes="zyx" for a volume and axes="tyxc" for frames')
    if labelled.is_labelled(array):
        return labelled.from_labelled(array, options)
    if is_instance(array, "zarr", "Array"):
        return stores.from_zarr_array(array, options)
    if is_instance(array, "PIL.Image", "Image"):
        from inr.formats.pictures.common import from_pillow

        return from_pillow(array)
    if hasattr(array, "chunks") and hasattr(array, "dtype"):  # Dask's and h5py's are read only when they are indexed.
        array = bare.spooled(array)
    array = array.detach().cpu() if hasattr(array, "detach") else array
    if hasattr(array, "filled") and np.ma.is_masked(array):
        return bare.from_masked(array, options.axes)
    return bare.from_array(array if isinstance(array, np.memmap) else np.asarray(array), options.axes)


def _is_picture(item: Any) -> bool:
    return getattr(item, "ndim", 0) >= 2 or is_instance(item, "PIL.Image", "Image") or isinstance(item, str | Path)


def _read_file(path: Path, options: ReadOptions) -> Grid:
    with open(path, "rb") as file:
        start = file.read(64)
    if not start:
        raise InrError("it is empty")
    reader = _READERS.get(suffix(path))
    if reader in _PICTURES:
        matching = (name for name, (_, pattern) in _PICTURES.items() if re.match(pattern, start, re.DOTALL))
        reader = next(matching, reader if reader == "pictures.tiff:read_tiff" else _COMMON)
    elif suffix(path) == ".hdr" and re.match(_ANALYZE_START, start):
        reader = "scans.nifti:read_nifti"
    elif reader is None and folders.is_dicom(path):
        reader = "scans.dicom:read_dicom"
    elif reader is None or start[:4] == _OTHER_STARTS.get(suffix(path)):
        raise InrError(advice(path))
    grid = pkgutil.resolve_name(f"inr.formats.{reader}")(path, options)
    if sidecars := _sidecars(path):
        from inr.formats.pictures.geotiff import with_sidecars

        return with_sidecars(grid, sidecars)
    return grid


def _read_folder(path: Path, options: ReadOptions) -> Grid:
    if _is_store(path):
        return stores.read_zarr(path, options)
    if folders.is_dicom_folder(path):
        return read_dicom(path, options)
    if not options.stack:
        raise InrError("it is a folder: to read its files as the slices of one volume, give --input.stack true")
    files = [file for file in folders.visible_files(path, deep=False) if suffix(file) in _READERS]
    return folders.stack(files, lambda file: read_grid(file, replace(options, axes=None, colour=None)))


def _finished(grid: Grid, options: ReadOptions) -> Grid:
    """Apply the options that every format takes, and make sure that what the file said can be stored."""
    if options.axes and options.axes.lower() != grid.info.axes:
        grid = _renamed(grid, options.axes)
    info = grid.info
    if options.colour and info.channels not in COLOURS:
        raise InrError(f"its {info.channels} channels cannot be colours: leave out --input.colour")
    if options.colour:
        info = replace(info, colour=COLOURS[info.channels])
    elif options.colour is not None:
        info = replace(info, colour=None, premultiplied=False, straight_alpha=False, palette=None)
    if name := invalid_field(info):
        raise InrError(f"its header is damaged: its {name} is {getattr(info, name)!r:.80}")
    return Grid(grid.samples, info)


def _renamed(grid: Grid, axes: str) -> Grid:
    """The same array under other letters; each axis keeps its step and origin."""
    old = grid.info
    array = old.to_user(grid.samples)
    axes = bare.checked_axes(axes, array.shape)
    if old.placement and any(was != now and {was, now} & set("xyz") for was, now in zip(old.axes, axes)):
        raise InrError(f"its header places its axes {old.axes} in space, so --input.axes cannot move x, y or z")
    renamed, letters = Grid.of(array, axes), [now for was, now in zip(old.axes, axes) if was != "c"]
    steps, origins = dict(zip(letters, old.spacing or ())), dict(zip(letters, old.origin or ()))
    changes = layout.aligned_geometry(axes, steps, origins)
    if old.axes.find("c") != axes.find("c"):
        changes.update(colour=bare.usual_colour(renamed.info), icc=None, channel_names=None)
        changes.update(premultiplied=False, straight_alpha=False)
        if old.labels:
            changes["labels"] = tuple(range(renamed.info.channels)) if len(old.labels) == old.channels else None
    if any(old.axes.find(letter) != axes.find(letter) for letter in "xy"):
        changes["header"] = None
    if old.axes.find("t") != axes.find("t"):
        changes.update(durations=None, time_unit=None)
    info = replace(old, shape=renamed.info.shape, channels=renamed.info.channels, axes=axes, **changes)
    return Grid(renamed.samples, info)


@contextmanager
def one_line_errors(source: object) -> Iterator[None]:
    """Turn whatever a library raises on a bad file into one line that names it, and keep its remarks quiet."""
    chatty = [logging.getLogger(name) for name in ("tifffile", "imagecodecs", "nibabel.global", "pydicom")]
    was_disabled = [logger.disabled for logger in chatty]
    for logger in chatty:
        logger.disabled = True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InrError as error:
        if str(error).startswith("cannot read "):  # A slice of a folder, already named.
            raise
        error.args = (f"cannot read {source}: {error}",)
        raise
    except MemoryError as error:
        raise InrError(f"cannot read {source}: it does not fit in memory") from error
    except (FileNotFoundError, PermissionError, NotADirectoryError) as error:
        other = f" ({error.filename})" if error.filename and str(error.filename) != str(source) else ""
        raise InrError(f"cannot read {source}: {error.strerror or error}{other}") from error
    except Exception as error:  # Parsers raise every type there is, from IndexError to their own.
        cause = "damaged, cut short or not what its name says" if isinstance(source, Path) else "not regular"
        raise InrError(f"cannot read {source}: it is {cause} ({one_line(error)})") from error
    finally:
        for logger, disabled in zip(chatty, was_disabled):
            logger.disabled = disabled
