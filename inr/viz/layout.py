"""The numbers that the viewer's page holds: a field's levels, a grid of its samples, or both. `web/unpacking.js` reads
them.

The page evaluates the levels if it has them, and else the natural cubic spline through the samples. Beside levels,
samples only guide the rays of a 3-D view and tell where data is missing.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import itertools
import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.export.glsl import distance_defines
from inr.export.texels import Texels, pack
from inr.models.frame import Frame, ValueMap
from inr.models.model import SampledModel
from inr.models.record import Record
from inr.models.spline import Spline
from inr.signals.filling import fill_missing
from inr.signals.grid import FEW_AXES, GridInfo
from inr.splines.level import Level

_MAX_SIDE = 1 << 22
"""Of the samples. A float32 coordinate then still tells four places between two of them apart."""
_SHORT_SIDE = 32
"""Axes this short, such as time, are the last to be reduced."""
_SAMPLED = 1 << 19
"""Points at which a model with no levels and no grid is sampled."""
_MAX_SAMPLED_SIDE = 4096
_LEAST_LEVELS = 2048
"""Over the range of a channel of integers."""
_FARTHEST = 2.0**24
"""In the model's units. A sample beyond this is bridged, as in the field itself."""
_GUIDE_SIDE = 64
_GUIDE_STEP = 1 / 6
"""The precision of a shape's guiding samples, in cells."""
SHAPE_MARGIN = 0.08
"""How far a shape's view reaches beyond its box, over the longest side: room for an offset surface."""
_GUIDE_REACH = 2 * SHAPE_MARGIN
"""Larger distances would make the page larger, and no ray quicker."""
_EXACT_NUMBERS = 1 << 16
_TERM_ERROR = 2.0**-17
"""In larger layouts, what rounding may change in a term, in the model's units."""
_COLOUR_TERM_ERROR = 2.0**-11
_SHAPE_TERM_ERROR = 2.0**-14
_SHAPE_SPAN_SHARE = 1 / 32
"""A shape allows that much, but no more than this share of its finest span, on which its thinnest walls depend."""
_MLP_GAIN = 16
"""A generous guess at how much an MLP magnifies that change."""
_LEVELS = 1 << 13
"""A real sample m is held as the whole number nearest to this times asinh((m - centre) / spread)."""
_LEAST_SPREAD = 2.0**-10
"""In the model's units, so that no step is finer than float32 can tell."""


@dataclasses.dataclass(frozen=True)
class Samples:
    values: np.ndarray
    """float32 (C, ...), in the model's units, with stand-ins where they are missing."""
    scale: np.ndarray
    shift: np.ndarray
    """The point u of the unit cube has the index `scale * u + shift`."""
    steps: list[float]
    """The precision that each channel is kept to, or 0 for one that follows the size of each value."""
    missing: np.ndarray | None = None


@dataclasses.dataclass
class Layout:
    value_map: ValueMap
    """From the page's values, which are mixed already, to physical ones."""
    defines: dict[str, object]
    texels: Texels | None = None
    samples: Samples | None = None
    labels: dict[int, dict[str, Any]] = dataclasses.field(default_factory=dict)
    colours: Texels | None = None
    notes: list[str] = dataclasses.field(default_factory=list)
    """How the page differs from the field."""


def lay_out(field: Record, most: int) -> Layout:
    """At most about `most` samples, and half as many numbers in levels."""
    frame, info = field.frame, field.frame.grid
    labelled = info.labels or () if info and field.dims > 1 and not (info.is_picture and info.channels > 1) else ()
    is_sampled = isinstance(field.model, SampledModel) or bool(labelled)
    layout = Layout(frame.value_map._replace(mixing=None), {"INR_DIMS": field.dims, "INR_TAPS": 4})
    if frame.is_shape:
        layout.value_map = ValueMap(np.zeros(1), frame.extent.max(keepdims=True), None, None)
    spline = None
    if not is_sampled:
        with contextlib.suppress(InrError):  # It has no levels.
            spline = field.as_spline()[0]
    if spline is not None and 2 * spline.parameters <= most:
        layout.texels = pack(field, _rounded(spline, _term_error(spline, frame.is_shape)), most // 8)
    if layout.texels is not None:
        layout.defines = {**layout.texels.defines, **(distance_defines(field) if frame.is_shape else {})}
    if field.colours is not None:
        layout.colours = _colours(field.colours.model.as_spline(), most // 8)
    why = "has too many terms for a page" if spline else "is not a sum of spline levels with a SiLU path"

    if info is not None:
        layout.samples, stored = _grid_samples(field, most)
        own, shape = info.shape, layout.samples.values.shape[1:]
        for c in labelled:
            layout.labels[c], layout.samples.values[c] = _coded(field, c, stored[..., c], most)
            layout.samples.steps[c] = 1
        layout.value_map = _plain_in(layout.value_map, labelled)
        if shape != own:
            factor, part = max(np.divide(own, shape)), " (the 3-D view and the samples only)" * bool(layout.texels)
            layout.notes.append(f"Reduced {factor:.3g} times{part}: the page has {_size(shape)} of {_size(own)}.")
        elif layout.texels is None and not is_sampled:
            layout.notes.append(f"The model {why}, so this is the cubic spline through its samples.")
    elif layout.texels is None:
        if field.dims > FEW_AXES:
            name = field.model.describe().get("model", type(field.model).__name__)
            raise InrError(f"cannot show this {name} model: it {why}, and has too many axes to be sampled")
        count = (most // 4 if spline else min(most, _SAMPLED)) // field.channels
        layout.samples = _box_samples(field, layout.value_map, min(int(count ** (1 / field.dims)), _MAX_SAMPLED_SIDE))
        shape = layout.samples.values.shape[1:]
        layout.notes.append(f"The model {why}, so this is the cubic spline through {_size(shape)} samples of it.")
    elif frame.is_shape:
        layout.samples = _box_samples(field, layout.value_map, _GUIDE_SIDE, _GUIDE_STEP / _GUIDE_SIDE)
        np.minimum(layout.samples.values, _GUIDE_REACH, out=layout.samples.values)
    return layout


def _colours(spline: Spline, most: int) -> Texels:
    """A shape's, in at most about `most` texels. The finest levels are left out if they do not fit."""
    levels = sorted(_rounded(spline, _COLOUR_TERM_ERROR).levels, key=lambda level: level.lattice.spans)
    while (texels := pack(Record(spline, Frame.unit(3, 3)), Spline(levels, spline.bias, []), most)) is None:
        levels.pop()
    return texels


def _plain_in(value_map: ValueMap, channels: Sequence[int]) -> ValueMap:
    is_plain, (offset, scale, _, gain) = np.isin(range(len(value_map.offset)), channels), value_map
    return ValueMap(offset * ~is_plain, np.where(is_plain, 1, scale), None, None if gain is None else gain * ~is_plain)


def _coded(field: Record, c: int, shown: np.ndarray, most: int) -> tuple[dict[str, Any], np.ndarray]:
    """A channel's labels, and the codes of `shown`, which are its stored samples, perhaps reduced.

    Neither float32 nor JavaScript holds large ids. So they are text, and a code is 0 for the id 0, or 1 + its index.
    A reduced grid also has the runs of its own samples, in C order.
    """
    info, lengths, values = field.frame.grid, [], []
    assert info is not None
    for slab in [shown] if shown.shape == info.shape else (each[..., c] for each in field.to_slabs()[1]):
        starts = np.flatnonzero(np.append(True, (flat := slab.ravel())[1:] != flat[:-1]))
        lengths.append(np.diff(starts, append=len(flat)))
        values.append(flat[starts])
    stored = np.unique(runs := np.concatenate(values))
    codes = np.arange(1, len(stored) + 1) * (info.physical(stored) != 0)
    labels = {"ids": [str(each).removesuffix(".0") for each in info.physical(stored)], "names": _label_names(info, c)}
    if shown.shape != info.shape and len(runs) < most:
        exact = {"lengths": np.concatenate(lengths), "codes": codes[stored.searchsorted(runs)]}
        labels |= {name: deflated(each.astype("u4")[:, None]) for name, each in exact.items()}
    return labels, codes[stored.searchsorted(shown).clip(max=len(codes) - 1)]


def _label_names(info: GridInfo, c: int) -> dict[str, str]:
    """By CF's flags, or by the segments of 3D Slicer."""
    flags, nrrd = info.kept("cf") | info.kept("hdf5"), info.kept("nrrd")
    names = {f"{n:.17g}": name for n, name in zip(flags.get("flag_values", ()), flags.get("flag_meanings", "").split())}
    for segment in (key.removesuffix("Name") for key in nrrd if key.endswith("_Name")):
        if nrrd.get(f"{segment}Layer", "0") == str(c):
            names[nrrd.get(f"{segment}LabelValue", "1")] = nrrd[f"{segment}Name"]
    return names


def _size(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))


def _term_error(spline: Spline, is_shape: bool) -> float:
    if not is_shape:
        return _TERM_ERROR
    finest = max((max(level.lattice.spans) for level in spline.levels), default=1)
    return min(_SHAPE_SPAN_SHARE / finest, _SHAPE_TERM_ERROR)


def _rounded(spline: Spline, error: float) -> Spline:
    """With zeros for the last bits of its coefficients, so that they deflate."""
    if spline.parameters <= _EXACT_NUMBERS:
        return spline
    levels = []
    for level in spline.levels:
        lattice, coefficients = level.lattice, level.coefficients.copy()
        factors = [coefficients[lattice.rows(axis)] for axis in range(lattice.dims)]
        peaks = np.array([np.abs(factor).max(axis=0) for factor in factors], np.float64)
        size = np.abs(level.weights).max(axis=0) * peaks.prod(axis=0) * (_MLP_GAIN if spline.layers else 1)
        precision = np.clip(error / np.maximum(size, 1e-30), 2.0**-30, 2.0**-6)
        for factor, peak in zip(factors, peaks):
            step = np.exp2(np.floor(np.log2(np.maximum(peak, 1e-30) * precision)))
            factor[:] = np.rint(factor / step) * step + 0.0
        levels.append(Level(lattice, level.starts, coefficients, level.weights))
    return Spline(levels, spline.bias, spline.layers)


def _reduced_shape(shape: tuple[int, ...], most: int) -> tuple[int, ...]:
    sizes = np.array(shape)
    least = np.minimum(sizes, min(_SHORT_SIDE, max(1, int(most ** (1 / len(shape))))))
    factors = (1.02**n for n in itertools.count())
    shapes = (np.clip(np.rint(sizes / factor), least, _MAX_SIDE) for factor in factors)
    return tuple(int(n) for n in next(each for each in shapes if math.prod(each) <= most))


def _grid_samples(field: Record, most: int) -> tuple[Samples, np.ndarray]:
    """With the stored samples that they are of."""
    frame, info = field.frame, field.frame.grid
    assert info is not None and frame.limits is not None
    shape = _reduced_shape(info.shape, max(1, most // info.channels))
    widths = np.divide(info.shape, shape)
    stored = np.concatenate(list(field.to_slabs(scale=(1 / widths).tolist())[1]))
    missing = np.moveaxis(~np.isfinite(stored) | info.is_nodata(stored), -1, 0)
    if shape == info.shape and isinstance(field.model, SampledModel) and field.interpolant:
        values = field.interpolant.values_at([np.arange(float(n)) for n in shape]).astype(np.float32, "C")
    else:
        values = frame.from_samples(stored)
        for plane, holes in zip(values, missing):
            fill_missing(plane, holes | ~(np.abs(plane) < _FARTHEST))
    if info.is_picture:
        colours = missing[: info.channels - info.has_alpha]
        missing = np.broadcast_to((np.any if stored.dtype.kind == "f" else np.all)(colours, axis=0), values.shape)
    is_whole = np.full(info.channels, stored.dtype.kind != "f") & (frame.knee is None or frame.knee == 0)
    steps = [_step(plane, 1 / scale) if whole else 0 for plane, scale, whole in zip(values, frame.scale, is_whole)]
    return Samples(values, frame.extent / widths, 0.5 / widths - 0.5, steps, missing if missing.any() else None), stored


def _step(values: np.ndarray, one: float) -> float:
    """For integer samples, in which `one` is a difference of 1. A lossy file's values lie between the integers."""
    counts = (values - values.min()) / one
    if counts.max() > 1 << 20:
        return 0
    if np.abs(counts - np.rint(counts)).max() < 0.01:
        return one
    return one / 2 ** max(0, math.ceil(math.log2(_LEAST_LEVELS / max(counts.max(), 1) / 1.1)))


def _box_samples(field: Record, value_map: ValueMap, side: int, step: float = 0) -> Samples:
    frame = field.frame
    margins = SHAPE_MARGIN * frame.is_shape * frame.extent.max() / frame.extent
    spans = np.maximum(frame.extent / frame.extent.max(), 1 / 8) if frame.is_shape else np.ones(field.dims)
    shape = np.maximum(2, np.rint(side * spans)).astype(int)
    units = np.stack(np.meshgrid(*map(np.linspace, -margins, 1 + margins, shape), indexing="ij"), axis=-1)
    values = (field(frame.bounds[0] + units * frame.extent) - value_map.offset) / value_map.scale
    scale = (shape - 1) / (1 + 2 * margins)
    return Samples(np.moveaxis(values, -1, 0).astype(np.float32), scale, margins * scale, [step] * field.channels)


def deflated(items: np.ndarray) -> str:
    """The rows of a 2-D array, as all their first bytes, then all their second bytes, and so on."""
    planes = np.ascontiguousarray(items, items.dtype.newbyteorder("<")).view(np.uint8).T
    packer = zlib.compressobj()
    # A block for each plane gives it a Huffman code of its own.
    parts = [packer.compress(plane.tobytes()) + packer.flush(zlib.Z_BLOCK) for plane in planes]
    return base64.b64encode(b"".join([*parts, packer.flush()])).decode()


def packed_samples(samples: Samples) -> dict[str, Any]:
    """Whole numbers, differenced along every axis, with their signs in the lowest bit."""
    codes, channels = np.empty(samples.values.shape, np.int32), []
    for out, values, step in zip(codes, samples.values, samples.steps):
        if step:
            centre = float(values.min())
            out[...] = np.rint((values - centre) / step)
            channels.append({"centre": centre, "spread": float(step), "levels": 0})
        else:
            few = values.flat[np.random.default_rng(0).integers(values.size, size=1 << 16)].astype(np.float64)
            centre = float(np.quantile(few, 0.5, method="lower"))
            away = np.abs(few[few != centre] - centre)
            spread = max(float(np.median(away)), _LEAST_SPREAD) if len(away) else 1.0
            out[...] = np.rint(_LEVELS * np.arcsinh((values - centre) / spread))
            channels.append({"centre": centre, "spread": spread, "levels": _LEVELS})
    for axis in range(1, codes.ndim):
        codes = np.diff(codes, axis=axis, prepend=np.int32(0))
    codes = (codes << 1) ^ (codes >> 31)
    width = next(n for n in (1, 2, 4) if codes.view(np.uint32).max() < 256**n)
    return {
        "shape": codes.shape[1:],
        "scale": samples.scale.tolist(),
        "shift": samples.shift.tolist(),
        "channels": channels,
        "width": width,
        "codes": deflated(codes.astype(f"u{width}").reshape(-1, 1)),
        "missing": None if samples.missing is None else deflated(samples.missing.reshape(-1, 1)),
    }
