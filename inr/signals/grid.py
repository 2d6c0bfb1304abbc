"""Samples on a regular grid, and all that is needed to give them back as they came."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from inr.errors import InrError
from inr.runtime.memory import require_memory
from inr.signals import headers
from inr.signals.coordinates import Coordinate

Colour = Literal["grey", "grey+alpha", "rgb", "rgba"]
COLOURS: dict[int, Colour] = {1: "grey", 2: "grey+alpha", 3: "rgb", 4: "rgba"}
DTYPES: tuple[str, ...] = ("bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64")
DTYPES += ("float16", "float32", "float64")
MAX_AXES = 8
FEW_AXES = 4
"""Those of space and time. Patches, and the formats of pictures and scans, hold no more."""
BARE_AXES = "ijklmnop"
MAX_CHANNELS = 4096
MAX_SIDE = 2**31 - 1
MAX_SAMPLES = 2**36
_SINCE_VERSION_3 = ("nodata", "labels", "value_unit", "white", "inverted", "straight_alpha", "header", "dimensions")


@dataclass(frozen=True)
class GridInfo:
    """Everything about a grid but its samples."""

    shape: tuple[int, ...]
    """Samples along each of the D coordinate axes, in the array's order. The channel axis is not among them."""
    channels: int
    dtype: str
    """NumPy name of the stored samples' type."""
    axes: str
    """One letter for each axis of the user's array, `c` for the channels if it has them: yx, yxc, xyz, tzcyx.
    The axes of a bare array, which nothing names, are `BARE_AXES`."""
    colour: Colour | None = None
    """What the channels of a picture mean. None for measurements, whose channels each have their own range."""
    slope: float = 1.0
    intercept: float = 0.0
    """A physical value is `slope * stored + intercept`."""

    spacing: tuple[float, ...] | None = None
    """The step along each coordinate axis; None for 1."""
    origin: tuple[float, ...] | None = None
    """The position of the first sample's centre along each coordinate axis; None for 0."""
    placement: tuple[float, ...] | None = None
    """The rows of the 3 x 4 matrix from the indices (x, y, z, 1) to `space`, in place of their spacing and origin.
    A single slice keeps all three columns, the third being its thickness."""
    space: str | None = None
    """Where the world axes of `placement` point: RAS, LAS or LPS. None if the file does not say."""
    unit: str | None = None
    """Of length: m, cm, mm, um, nm, angstrom, or the file's own word."""
    time_unit: str | None = None
    nifti_codes: tuple[int, ...] | None = None
    """NIfTI's codes for the kind of world (scanner, MNI ...) and for the samples' intent."""
    channel_names: tuple[str, ...] | None = None

    icc: bytes | None = None
    """The colour profile of the samples."""
    gamma: float | None = None
    chromaticity: tuple[float, ...] | None = None
    """x and y of the white point, red, green and blue."""
    cicp: tuple[int, ...] | None = None
    """PNG's four code points for HDR and wide-gamut colour."""
    premultiplied: bool = False
    """Whether the colours are already multiplied by alpha."""
    palette: tuple[int, ...] | None = None
    """The entries that a paletted mask uses, each 0xIIRRGGBBAA, so that its labels II can be written back."""
    dpi: tuple[float, ...] | None = None
    """Print resolution along x and y."""
    durations: tuple[float, ...] | None = None
    """Milliseconds that each frame of an animation is shown."""
    plays: int = 0
    """How often an animation plays; 0 for ever."""

    nodata: tuple[float, ...] | None = None
    """The finite stored values that mean "no sample here", in any channel. Python integers for an integer type."""
    labels: tuple[int, ...] | None = None
    """The indices of the channels whose values are names, not amounts."""
    value_unit: str | None = None
    """Of the physical values, in the file's own words: HU, K, mm/h."""
    white: int | None = None
    """A picture's value for white and for opaque, if it is below the largest of its type: 1023 for 10 bits."""
    inverted: bool = False
    """Whether low values are shown as white."""
    straight_alpha: bool = False
    """Whether a file of floats says that its colours are not multiplied by alpha. A bare array does not say."""
    header: headers.Header | None = None
    """Other fields of the input's header, which only its own format can hold."""
    dimensions: tuple[str, ...] | None = None
    """A labelled array's name for each of `axes`, such as time, lat and lon."""
    coordinate_variables: tuple[Coordinate, ...] | None = None
    """Its coordinates along those. Their attributes are in `header`."""

    @property
    def version(self) -> int:
        """The first version of the .inrz format that can hold this description."""
        if len(self.shape) > FEW_AXES or any(each.order != 2 for each in self.coordinate_variables or ()):
            return 4
        return 3 if any(getattr(self, name) for name in _SINCE_VERSION_3) else 1

    def kept(self, format_name: str) -> dict[str, Any]:
        """The fields of `header` that belong to one format."""
        prefix = f"{format_name}:"
        return {key.removeprefix(prefix): value for key, value in self.header or () if key.startswith(prefix)}

    def is_nodata(self, samples: np.ndarray) -> np.ndarray:
        """Where stored samples have one of the `nodata` values."""
        return np.isin(samples, np.array(self.nodata or (), self.dtype))

    @property
    def coordinates(self) -> str:
        """The letters of the D coordinate axes."""
        return self.axes.replace("c", "")

    @property
    def is_picture(self) -> bool:
        return self.colour is not None

    @property
    def has_alpha(self) -> bool:
        """Whether the last channel is opacity."""
        return self.colour in ("grey+alpha", "rgba")

    @property
    def is_scaled(self) -> bool:
        """Whether physical values differ from the stored ones."""
        return self.slope != 1 or self.intercept != 0

    @property
    def physical_dtype(self) -> np.dtype:
        """What `physical` gives: the stored type if unscaled, else float32 where that is exact, else float64."""
        if not self.is_scaled:
            return np.dtype(self.dtype)
        whole = float(self.slope).is_integer() and float(self.intercept).is_integer()
        short = self.dtype in ("uint8", "int8", "uint16", "int16")
        is_exact = whole and short and abs(self.slope) * 2**16 + abs(self.intercept) < 2**24
        return np.dtype("float32" if is_exact else "float64")

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.channels * np.dtype(self.dtype).itemsize

    @property
    def affine(self) -> np.ndarray:
        """The homogeneous matrix from array indices to the world, (D + 1, D + 1).

        Without a `placement`, the world's axes are the array's, in its order. With one they are the three of `space`
        and then time, so a single slice placed in a 3-D world has a (4, 3) matrix.
        """
        dims = len(self.shape)
        aligned = np.diag([*(self.spacing or [1.0] * dims), 1.0])
        aligned[:dims, dims] = self.origin or 0.0
        if self.placement is None:
            return aligned
        columns = dict(zip("xyz1", np.reshape(self.placement, (3, 4)).T))
        letters = self.coordinates + "1"
        placed = np.column_stack([columns.get(letter, np.zeros(3)) for letter in letters])
        return np.vstack([placed, aligned[[letter not in "xyz" for letter in letters]]])

    def resampled(self, region: Sequence[tuple[float, float]], shape: Sequence[int]) -> GridInfo:
        """The half-open index `region` cut into `shape` cells: new index n lies at `start + (n + 1/2) step - 1/2`."""
        start, stop = np.array(region, dtype=float).T
        step = (stop - start) / shape
        first = start + step / 2 - 0.5
        spacing = np.array(self.spacing or [1.0] * len(shape))
        changes: dict[str, Any] = {"shape": tuple(int(n) for n in shape), "spacing": unless_all(spacing * step, 1.0)}
        changes["origin"] = unless_all(np.add(self.origin or 0.0, spacing * first), 0.0)
        moved = (start != 0) | (stop != self.shape) | (step != 1)
        changes["header"] = headers.without_axes(self.header, "".join(itertools.compress(self.coordinates, moved)))
        axis = {letter: index for index, letter in enumerate(self.coordinates)}
        if self.dimensions and self.coordinate_variables and moved.any():
            names = [name for name, letter in zip(self.dimensions, self.axes) if letter != "c"]
            indices = {names[d]: first[d] + step[d] * np.arange(shape[d]) for d in np.flatnonzero(moved).tolist()}
            units = {each: self.kept("cf").get(f"{each.name}/units") for each in self.coordinate_variables}
            found = (each.at(indices, self.dimensions, unit) for each, unit in units.items())
            changes["coordinate_variables"] = tuple(filter(None, found)) or None
        if self.placement is not None:
            to_old = np.eye(4)
            for row, letter in enumerate("xyz"):
                if letter in axis:
                    to_old[row, [row, 3]] = step[axis[letter]], first[axis[letter]]
            changes["placement"] = tuple((np.reshape(self.placement, (3, 4)) @ to_old).ravel().tolist())
        if self.dpi is not None and "x" in axis and "y" in axis:
            changes["dpi"] = tuple((np.array(self.dpi) / step[[axis["x"], axis["y"]]]).tolist())
        if self.durations is not None:
            t = axis["t"]
            clock = np.cumsum([0.0, *self.durations])
            cuts = np.linspace(start[t], stop[t], shape[t] + 1)
            changes["durations"] = tuple(np.diff(np.interp(cuts, np.arange(len(clock)), clock)).round(6).tolist())
        return replace(self, **changes)

    def to_user(self, samples: np.ndarray) -> np.ndarray:
        """A view of (*shape, channels) samples with the axes of `axes`."""
        return np.moveaxis(samples, -1, self.axes.index("c")) if "c" in self.axes else samples[..., 0]

    def physical(self, samples: np.ndarray) -> np.ndarray:
        """`slope * samples + intercept`; `samples` itself when that changes nothing."""
        if not self.is_scaled:
            return samples
        values = samples.astype(self.physical_dtype)
        values *= self.slope
        values += self.intercept
        return values


@dataclass(frozen=True)
class Grid:
    """`samples` has shape (*info.shape, info.channels) and type `info.dtype`. It may be a strided view or a memmap."""

    samples: np.ndarray
    info: GridInfo

    @staticmethod
    def of(array: np.ndarray, axes: str, **details: Any) -> Grid:
        """Wrap an array whose axes are `axes`, copying it only to swap its bytes. `details` are GridInfo's fields."""
        check_size(array.shape, array.dtype, loaded=not array.dtype.isnative)
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        samples = np.moveaxis(array, axes.index("c"), -1) if "c" in axes else array[..., None]
        *shape, channels = samples.shape
        if not 1 <= len(shape) <= MAX_AXES:
            raise InrError(f"it has {len(shape)} axes besides its channels, and 1 to {MAX_AXES} are supported")
        if channels > MAX_CHANNELS:
            raise InrError(f"it has {channels} channels, over the limit of {MAX_CHANNELS}")
        return Grid(samples, GridInfo(tuple(shape), channels, array.dtype.name, axes, **details))

    def with_info(self, **changes: Any) -> Grid:
        """The same samples, with some fields of `info` replaced."""
        return Grid(self.samples, replace(self.info, **changes))


def are_axes(letters: str) -> bool:
    """Whether these can be a grid's `axes`. Named and bare letters mix only where there are too few named ones."""
    alphabets = ["xyztc" + BARE_AXES] if len(letters.replace("c", "")) > FEW_AXES else ["xyztc", "ijklc"]
    return len(set(letters)) == len(letters) and any(set(letters) <= set(alphabet) for alphabet in alphabets)


def check_size(shape: Sequence[int], dtype: Any, loaded: bool = True, copies: float = 1) -> None:
    """Refuse, from a header, samples of the wrong type, past the limits or (if `loaded`) too large for memory."""
    dtype = np.dtype(dtype)
    size = " x ".join(map(str, shape))
    if dtype.name not in DTYPES:
        hint = "give the real and imaginary parts as channels" if dtype.kind == "c" else "convert them to real numbers"
        raise InrError(f"its samples are of type {dtype}, which cannot be fitted: {hint}")
    if any(n < 1 for n in shape):
        raise InrError(f"it holds no samples: its size is {size}")
    count = math.prod(int(n) for n in shape)
    if count > MAX_SAMPLES or any(n > MAX_SIDE for n in shape):
        raise InrError(f"its size, {size}, is over the limit of 2^36 samples and 2^31 - 1 a side: cut it into parts")
    if loaded:
        require_memory(count * dtype.itemsize * copies, f"reading {size} samples of {dtype.name}")


def stored_values(values: Iterable[Any], dtype: Any) -> tuple[float, ...] | None:
    """GridInfo's `nodata` from a header's numbers: those that samples of `dtype` can have, rounded to that type."""
    dtype = np.dtype(dtype)
    numbers = [value.item() if isinstance(value, np.generic) else value for value in values]
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            held = {value for value in np.array(numbers, dtype).tolist() if math.isfinite(value)}
    else:
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        held = {int(value) for value in numbers if low <= value <= high and value == int(value)}
    return tuple(sorted(held)) or None


def unless_all(values: Any, default: float) -> tuple[float, ...] | None:
    """`values` as plain floats, or None when each is `default`."""
    floats = tuple(float(value) for value in values)
    return None if all(value == default for value in floats) else floats


def stored_zero(info: GridInfo) -> np.float64:
    """The stored value whose physical value is zero."""
    return np.float64(-info.intercept / info.slope + 0.0)


def type_limits(name: str) -> tuple[float, float]:
    """The lowest and highest float64 numbers that the type holds."""
    dtype = np.dtype(name)
    if dtype.kind == "f":
        return float(np.finfo(dtype).min), float(np.finfo(dtype).max)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return float(low), float(high) if float(high) == high else float(np.nextafter(float(high), 0))
