"""From a file, a folder or an array to a Grid. Each format's library is imported only when it is met."""

from __future__ import annotations

import logging
import math
import os
import pkgutil
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from decimal import Decimal
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from inr.codec.packing import invalid_field
from inr.errors import InrError
from inr.formats.arrays import bare, labelled, stores
from inr.formats.choices import advice, listing
from inr.formats.options import ReadOptions
from inr.formats.scans.dicom import read_dicom
from inr.runtime.files import PathLike, suffix
from inr.runtime.messages import one_line
from inr.runtime.surroundings import is_instance
from inr.signals import layout
from inr.signals.grid import COLOURS, Grid, GridInfo, check_size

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
_NOTES = ("", ".txt", ".xml", ".json", ".csv", ".md", ".pdf", ".html", ".db", ".ini", ".inrz")
_ENOUGH_TO_TELL = 100


def is_grid_path(path: PathLike) -> bool:
    """Whether a file is an image or a volume: by its suffix, or as DICOM, which often has none."""
    return suffix(path) in _READERS or is_dicom(Path(path))


def is_volume_folder(path: PathLike, options: ReadOptions = _DEFAULTS) -> bool:
    """Whether `path` is a folder that holds one grid (Zarr, DICOM, or slices to stack) and not separate inputs."""
    return Path(path).is_dir() and (options.stack or _is_store(Path(path)) or is_dicom_folder(Path(path)))


def _is_store(folder: Path) -> bool:
    return suffix(folder).endswith(".zarr") or stores.is_zarr(folder)


def source_files(path: PathLike) -> list[Path]:
    """Every file that reading `path` may touch, none of which an output may replace."""
    path = Path(path)
    if path.is_dir() and _is_store(path):
        return sorted(file for file in path.rglob("*") if file.is_file())
    if path.is_dir():
        return [file for file in visible_files(path) if is_grid_path(file)]
    if suffix(path) == ".nhdr":
        from inr.formats.scans.nrrd import data_file

        with one_line_errors(path):
            return [path, data_file(path)]
    if suffix(path) == ".gltf":
        from inr.formats.meshes.reading import buffer_files

        return [path, *buffer_files(path)]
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
        cause = f"it is a list of {len(array)} pictures: fit each on its own, give them to inr.fit_collection, or name"
        raise InrError(f'{cause} the axes of their stack, as in axes="zyx" for a volume and axes="tyxc" for frames')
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
    elif reader is None and is_dicom(path):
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
    if is_dicom_folder(path):
        return read_dicom([*filter(is_dicom, visible_files(path))], options)
    if not options.stack:
        raise InrError("it is a folder: to read its files as the slices of one volume, give --input.stack true")
    files = [file for file in visible_files(path, deep=False) if suffix(file) in _READERS]
    return _stack(files, replace(options, axes=None, colour=None))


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
    try:
        with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
            for logger in map(logging.getLogger, ("tifffile", "imagecodecs", "nibabel.global", "pydicom")):
                stack.callback(setattr, logger, "disabled", logger.disabled)
                logger.disabled = True
            yield
    except InrError as error:
        if not str(error).startswith("cannot read "):  # Otherwise it is a slice of a folder, already named.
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


def natural_key(name: str) -> list[str | int]:
    """Sorts slice2 before slice10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name.lower()))]


def visible_files(folder: Path, deep: bool = True) -> Iterator[Path]:
    """The files of a folder in natural order, and then (if `deep`) those of its folders. Hidden ones are skipped."""
    for root, folders, files in os.walk(folder):
        folders[:] = sorted((name for name in folders if deep and name[0] != "."), key=natural_key)
        yield from (Path(root, name) for name in sorted(files, key=natural_key) if name[0] != ".")


def is_dicom(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    if suffix(path) in (".dcm", ".dicom", ".ima"):
        return True
    with open(path, "rb") as file:
        return file.read(132)[128:] == b"DICM"


def is_dicom_folder(folder: Path) -> bool:
    """Whether it is a DICOM disc, or most of its files (notes aside) are DICOM: its own, or else its folders'."""
    if (folder / "DICOMDIR").is_file():
        return True
    for deep in (False, True):
        files = islice(visible_files(folder, deep), _ENOUGH_TO_TELL)
        votes = [dicom for file in files if (dicom := is_dicom(file)) or suffix(file) not in _NOTES]
        if votes:
            return 2 * sum(votes) > len(votes)
    return False


def _stack(files: list[Path], options: ReadOptions) -> Grid:
    """Images as the slices of a volume along a new first axis z, or volumes as a series along t."""
    if not files:
        raise InrError("it holds no images to stack")
    _check_numbering(files)
    _check_gaps(files)
    first = read_grid(files[0], options).info
    letter = next((letter for letter in "zt" if letter not in first.axes), None)
    if letter is None or len(first.shape) > 3:
        raise InrError(f"{files[0].name} already has the axes {first.axes}, so there is none left to stack along")
    shape = (len(files), *first.shape)
    check_size((*shape, first.channels), first.dtype)
    samples = np.empty((*shape, first.channels), first.dtype)
    nodata: set[float] = set()
    for index, file in enumerate(files):
        grid = read_grid(file, options)
        if _describe(grid.info) != _describe(first):
            cause = f"{file.name} is {_describe(grid.info)} and {files[0].name} is {_describe(first)}"
            raise InrError(f"{cause}: the slices of a stack must be alike, so move the odd files away")
        samples[index] = grid.samples
        nodata.update(grid.info.nodata or ())
    axes = "ijkl" if "i" in first.axes else letter + first.axes
    info = replace(first, shape=shape, axes=axes, dimensions=None, coordinate_variables=None)
    info = replace(info, spacing=first.spacing and (1.0, *first.spacing), origin=first.origin and (0.0, *first.origin))
    colour = first.colour if first.channels > 1 else None
    return Grid(samples, replace(info, colour=colour, nodata=tuple(sorted(nodata)) or None))


def _describe(info: GridInfo) -> str:
    scaling = f" scaled by {info.slope!r} plus {info.intercept!r}" if info.is_scaled else ""
    scaling += f" up to {info.white}" if info.white else ""
    return f"{' x '.join(map(str, info.shape))} with {info.channels} channel(s) of {info.dtype}{scaling}"


def _check_numbering(files: list[Path]) -> None:
    """Refuse files of another series, such as a preview or a second channel, which would pass for slices."""
    keys = [natural_key(file.name) for file in files]
    numbered = [(file, key) for file, key in zip(files, keys) if len(key) > 1]
    if 2 * len(numbered) <= len(files):
        return
    model = numbered[len(numbered) // 2]
    for file, key in zip(files, keys):
        if key[::2] != model[1][::2]:
            raise InrError(f"{file.name} is not named like {model[0].name}: move it away, or number it with the rest")
    counts = [n for column in zip(*(key[1::2] for key in keys)) if (n := len(set(column))) > 1]
    if len(counts) > 1 and math.prod(counts) == len(files) and "." not in model[1][::2]:
        cause = f"names such as {model[0].name} count along {len(counts)} axes"
        raise InrError(f"{cause}: give each channel or time its own folder")


def _check_gaps(files: list[Path]) -> None:
    """Refuse slices whose numbers rise unevenly: closing a gap would put all later slices in the wrong place."""
    numbers = [[Decimal(text) for text in re.findall(r"\d+(?:\.\d+)?", file.stem)] for file in files]
    counters = [sorted(column) for column in zip(*numbers) if len(set(column)) == len(files) > 2]
    # A name may also hold a time or a position, so one even counter is enough.
    gaps = [_gaps(counter) for counter in counters]
    if gaps and all(gaps):
        cause = f"its slices are numbered with gaps, and these are missing: {listing(min(gaps, key=len), ', ')}"
        raise InrError(f"{cause}; add them, or renumber the files if they are evenly spaced")


def _gaps(counter: list[Decimal]) -> list[str]:
    step = min(after - before for before, after in pairwise(counter))
    # Decimals may be rounded, so only half a step more counts.
    ends = [(before + step, after - step) for before, after in pairwise(counter) if 2 * (after - before) >= 3 * step]
    return [f"{first} to {last}" if last > first else str(first) for first, last in ends]
