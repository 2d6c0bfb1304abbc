"""Sort DICOM frames into series, and a series into a regular grid, from the headers alone.

Only geometry, scaling and units leave this module: no name, date or identifier reaches a GridInfo.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.choices import choose_series
from inr.signals import layout
from inr.signals.grid import check_size

# Headers round their numbers, so slices agree only this well: in direction cosines, in mm, and in steps.
_SAME_DIRECTION = 1e-3
_SAME_PLACE = 1e-3
_OFF_GRID = 0.1


@dataclass(frozen=True)
class DicomFrame:
    """One 2-D image of a file, and where it lies."""

    path: Path
    index: int
    series: tuple[Any, ...]
    """What frames must share to be one volume, besides their orientation."""
    number: int
    title: str
    kinds: tuple[str, ...]
    """The words of its ImageType."""
    orientation: tuple[float, ...] | None
    position: tuple[float, ...] | None
    pixel: tuple[float, ...] | None
    """Millimetres between rows and between columns."""
    aspect: float
    """A pixel's height over its width, for a frame that gives no size."""
    thickness: float | None
    order: tuple[float, ...]
    """Sorts the frames at one position in time."""
    milliseconds: float | None
    scaling: tuple[float, float]
    value_unit: str | None
    is_white_low: bool
    """Whether it is MONOCHROME1."""
    is_labels: bool
    segment: int
    """Its number in a segmentation; otherwise 0."""
    segments: tuple[int, ...]
    """All those of its segmentation, which has only the segment 0 if it is a label map. Empty for an image."""


def frames_of(dataset: Any, path: Path) -> Iterator[DicomFrame]:
    """The frames of a classic or an enhanced multi-frame file."""
    count = int(dataset.get("NumberOfFrames") or 1)
    shared = _items(dataset.get("SharedFunctionalGroupsSequence", [])[:1])
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence", [])
    detectors = list(dataset.get("DetectorInformationSequence", [])[:1]) if "NumberOfSlices" in dataset else []
    segments = tuple(int(each.SegmentNumber) for each in dataset.get("SegmentSequence", []))
    segments = (0,) if dataset.get("SegmentationType") == "LABELMAP" else segments
    for index in range(count):
        sources = [*_items(per_frame[index : index + 1]), *shared, dataset, *detectors]
        orientation, position = _numbers(sources, "ImageOrientationPatient"), _numbers(sources, "ImagePositionPatient")
        if orientation and position and count > 1 and not per_frame:
            # One position stands for all frames: doses list offsets from it, and tomograms give a step.
            offsets, step = _numbers(sources, "GridFrameOffsetVector"), _number(sources, "SpacingBetweenSlices")
            offset = offsets[index] - offsets[0] if offsets else index * step
            position = tuple(position + offset * np.cross(orientation[:3], orientation[3:]))
        sizes = (_numbers(sources, key) for key in ("PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing"))
        pixel = next(filter(None, sizes), None)
        ratio = _numbers(sources, "PixelAspectRatio") or ()
        pixel = pixel if pixel and len(pixel) == 2 and min(pixel) > 0 else None
        slope = _number(sources, "RescaleSlope") or _number(sources, "DoseGridScaling") or 1.0
        times = ("TemporalPositionIdentifier", "TemporalPositionIndex", "EchoNumbers", "TriggerTime", "InstanceNumber")
        yield DicomFrame(
            path=path,
            index=index,
            series=(
                *(dataset.get(key) for key in ("SeriesInstanceUID", "Rows", "Columns", "SamplesPerPixel")),
                pixel and tuple(float(f"{size:.4g}") for size in pixel),
            ),
            number=int(dataset.get("SeriesNumber") or 0),
            title=f"{dataset.get('Modality', '')} {dataset.get('SeriesDescription', '')}".strip(),
            kinds=tuple(np.atleast_1d(dataset.get("ImageType") or [])),
            orientation=orientation if orientation and position and any(orientation) else None,
            position=position,
            pixel=pixel,
            aspect=ratio[0] / ratio[1] if len(ratio) == 2 and min(ratio) > 0 else 1.0,
            thickness=abs(_number(sources, "SpacingBetweenSlices") or _number(sources, "SliceThickness")) or None,
            order=(*(_number(sources, key) for key in times), index),
            milliseconds=_number(sources, "FrameTime") or _number(sources, "TemporalResolution") or None,
            scaling=(1.0, 0.0) if dataset.get("ModalityLUTSequence") else (slope, _number(sources, "RescaleIntercept")),
            value_unit=_value_unit(sources, dataset),
            is_white_low=dataset.get("PhotometricInterpretation") == "MONOCHROME1",
            is_labels=dataset.get("SegmentationType") in ("BINARY", "LABELMAP"),
            segment=int(_number(sources, "ReferencedSegmentNumber")),
            segments=segments,
        )


def _value_unit(sources: list[Any], dataset: Any) -> str | None:
    """A CT names its unit only if that is not HU. US stands for "unspecified"."""
    names = (source.get(key) for key in ("Units", "DoseUnits", "RescaleType") for source in sources)
    is_ct = dataset.get("Modality") == "CT" and "LOCALIZER" not in (dataset.get("ImageType") or ())
    unit = next(filter(None, names), "HU" if is_ct else None)
    return None if unit == "US" else layout.one_line(unit)


def _items(groups: Any) -> list[Any]:
    """The data sets inside a functional group, leaving out vendors' own."""
    return [item for group in groups for e in group if e.VR == "SQ" and not e.is_private for item in e.value[:1]]


def _numbers(sources: list[Any], key: str) -> tuple[float, ...] | None:
    value = next((source[key].value for source in sources if key in source and not source[key].is_empty), None)
    return None if value is None else tuple(np.atleast_1d(np.array(value, float)).tolist())


def _number(sources: list[Any], key: str) -> float:
    return (_numbers(sources, key) or (0.0,))[0]


def choose(frames: list[DicomFrame], choice: int | None) -> list[DicomFrame]:
    """The frames of the series that was asked for, or of the only one that is not a scout."""
    by_series: dict[Any, list[list[DicomFrame]]] = {}
    for frame in frames:
        groups = by_series.setdefault((frame.series, "LOCALIZER" in frame.kinds), [])
        facing = frame.orientation or (0,) * 6
        alike = (g for g in groups if np.abs(np.subtract(g[0].orientation or 0, facing)).max() < _SAME_DIRECTION)
        if group := next(alike, None):
            group.append(frame)
        else:
            groups.append([frame])
    found = sorted((group for groups in by_series.values() for group in groups), key=lambda group: group[0].number)
    scans = [group for group in found if "LOCALIZER" not in group[0].kinds]
    if choice is None and len(scans) == 1:
        return scans[0]
    titles = [f"{g[0].title} ({len(g)} x {g[0].series[1]} x {g[0].series[2]})".strip() for g in found]
    return found[choose_series(titles, choice)]


def arrange(frames: list[DicomFrame]) -> tuple[list[DicomFrame], tuple[int, ...], str, dict[str, Any]]:
    """The frames in the array's order, the lengths of the axes before y and x, all the axes, and the geometry."""
    first = frames[0]
    if "MOSAIC" in first.kinds:
        raise InrError("its slices are tiled in Siemens mosaics: convert it to NIfTI with dcm2niix")
    frames = _with_empty_segments(frames) if (first.segment or first.segments) and first.orientation else frames
    frames = sorted(frames, key=lambda frame: (frame.segment, frame.order))
    dy, dx = first.pixel or (first.aspect, 1.0)
    details: dict[str, Any] = {"unit": "mm" if first.pixel else None}
    steps = {"x": dx, "y": dy}
    if first.orientation is None:
        # With no positions there is no telling how far apart the images are, so they are frames and not slices.
        table = [frames]
    else:
        across, down = np.array(first.orientation[:3]), np.array(first.orientation[3:])
        table, step = _slices(frames, np.cross(across, down))
        matrix = np.column_stack([across * dx, down * dy, step, np.array(table[0][0].position)])
        details.update(placement=layout.placement(matrix), space="LPS", unit="mm")
        steps = {}
    repeats = "c" if len({frame.segment for frame in frames}) == len(table[0]) else "t"
    lengths = {letter: n for letter, n in ((repeats, len(table[0])), ("z", len(table))) if n > 1}
    axes = "".join(lengths) + "yx"
    if "t" in axes and first.milliseconds:
        steps["t"], details["time_unit"] = first.milliseconds, "ms"
    ordered = [frame for at_one_time in zip(*table) for frame in at_one_time]
    return ordered, tuple(lengths.values()), axes, {**details, **layout.aligned_geometry(axes, steps)}


def _with_empty_segments(frames: list[DicomFrame]) -> list[DicomFrame]:
    """A segmentation leaves out the frames where a segment is absent. They are added with an index of -1."""
    first = frames[0]
    normal = np.cross(*np.reshape(first.orientation or (), (2, 3)))
    heights = (np.array([frame.position for frame in frames]) - first.position) @ normal
    gaps = np.diff(np.sort(heights))
    step = gaps[gaps > _SAME_PLACE].min(initial=np.inf)
    # The nearest frames may be several slices apart.
    slices = step / (first.thickness or step) if np.isfinite(step) else 1
    step /= max(round(slices), 1) if abs(slices - round(slices)) < _OFF_GRID / 2 else 1
    levels = np.rint((heights - heights.min()) / step).astype(int)
    step = np.ptp(heights) / max(levels.max(), 1)
    segments = {frame.segment for frame in frames} | set(first.segments)
    check_size((len(segments), levels.max() + 1, *first.series[1:3]), "uint8")
    absent = set(product(segments, range(levels.max() + 1))) - {(f.segment, n) for f, n in zip(frames, levels)}
    lowest = frames[heights.argmin()]
    return frames + [
        replace(lowest, index=-1, segment=segment, position=tuple(lowest.position + level * step * normal))
        for segment, level in absent
    ]


def _slices(frames: list[DicomFrame], normal: np.ndarray) -> tuple[list[list[DicomFrame]], np.ndarray]:
    """The frames at each position along `normal`, and the step between positions, which a tilted gantry shears."""
    heights = np.array([frame.position for frame in frames]) @ normal
    levels = np.sort(heights)
    starts = levels[np.diff(levels, prepend=-np.inf) > _SAME_PLACE]
    table: list[list[DicomFrame]] = [[] for _ in starts]
    for frame, level in zip(frames, np.searchsorted(starts, heights, side="right") - 1):
        table[level].append(frame)
    counts = [len(level) for level in table]
    if min(counts) != max(counts):
        raise InrError(
            f"it has {max(counts)} images at {starts[np.argmax(counts)]:g} mm and {min(counts)} at "
            f"{starts[np.argmin(counts)]:g} mm: add the missing slices, or give each scan a folder of its own"
        )
    if len(table) == 1:
        return table, normal * (frames[0].thickness or 1.0)
    positions = np.array([[frame.position for frame in level] for level in table])
    step = (positions[-1, 0] - positions[0, 0]) / (len(table) - 1)
    regular = positions[0, 0] + np.arange(len(table))[:, None, None] * step
    if np.linalg.norm(positions - regular, axis=-1).max() > _OFF_GRID * (step @ normal):
        gaps = np.linalg.norm(np.diff(positions[:, 0], axis=0), axis=-1)
        usual = np.sort(gaps)[(len(gaps) - 1) // 2]
        at = int(np.abs(gaps - usual).argmax())
        raise InrError(
            f"a slice is missing or the spacing is uneven: {table[at][0].path.name} and {table[at + 1][0].path.name} "
            f"are {gaps[at]:.4g} mm apart, and most are {usual:.4g} mm; add the slice, or fit each even run alone"
        )
    return table, step
