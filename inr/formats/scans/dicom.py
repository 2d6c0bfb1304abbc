"""DICOM files and folders. Arrays are (z, y, x), ordered along the slices' normal, and the world is LPS in mm.

Only geometry, scaling and units are kept: no name, date or identifier reaches a GridInfo.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats.choices import choose_series
from inr.formats.options import ReadOptions
from inr.runtime.surroundings import import_extra
from inr.signals import layout
from inr.signals.grid import Grid, check_size, stored_values

# Headers round their numbers, so slices agree only this well: in direction cosines, in mm, and in steps.
_SAME_DIRECTION = 1e-3
_SAME_PLACE = 1e-3
_OFF_GRID = 0.1
_OF_A_SERIES = "SeriesInstanceUID", "Rows", "Columns", "SamplesPerPixel"
_PIXEL_SIZES = "PixelSpacing", "ImagerPixelSpacing", "NominalScannedPixelSpacing"
_TIMES = "TemporalPositionIdentifier", "TemporalPositionIndex", "EchoNumbers", "TriggerTime", "InstanceNumber"


class DicomFrame:
    """One 2-D image of a classic or an enhanced multi-frame file, and where it lies."""

    def __init__(self, dataset: Any, path: Path, index: int) -> None:
        self.path, self.index = path, index
        own = dataset.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1]
        detectors = dataset.get("DetectorInformationSequence", [])[:1] if "NumberOfSlices" in dataset else []
        groups = [*own, *dataset.get("SharedFunctionalGroupsSequence", [])[:1]]
        sequences = [each for group in groups for each in group if each.VR == "SQ" and not each.is_private]
        sources = [*(item for each in sequences for item in each.value[:1]), dataset, *detectors]

        def numbers(key: str) -> tuple[float, ...]:
            value = next((each[key].value for each in sources if key in each and not each[key].is_empty), ())
            return tuple(np.atleast_1d(np.array(value, float)).tolist())

        def number(*keys: str) -> float:
            """The first that is there and not zero."""
            return next(filter(None, (value for key in keys for value in numbers(key)[:1])), 0.0)

        orientation, self.position = numbers("ImageOrientationPatient"), numbers("ImagePositionPatient")
        self.orientation = orientation if self.position and any(orientation) else None
        if self.orientation and index and not own:
            # One position stands for all frames: doses list offsets from it, and tomograms give a step.
            offsets = numbers("GridFrameOffsetVector")
            offset = offsets[index] - offsets[0] if offsets else index * number("SpacingBetweenSlices")
            self.position = tuple(self.position + offset * np.cross(orientation[:3], orientation[3:]))
        pixel = next(filter(None, map(numbers, _PIXEL_SIZES)), ())
        self.pixel = pixel if len(pixel) == 2 and min(pixel) > 0 else ()
        """Millimetres between rows and between columns."""
        ratio = numbers("PixelAspectRatio")
        self.aspect = ratio[0] / ratio[1] if len(ratio) == 2 and min(ratio) > 0 else 1.0
        """A pixel's height over its width, for a frame that gives no size."""
        self.thickness = abs(number("SpacingBetweenSlices", "SliceThickness"))
        self.series: tuple[Any, ...] = (*map(dataset.get, _OF_A_SERIES), *(f"{size:.4g}" for size in self.pixel))
        """What frames must share to be one volume, besides their orientation."""
        self.number = int(dataset.get("SeriesNumber") or 0)
        self.title = f"{dataset.get('Modality', '')} {dataset.get('SeriesDescription', '')}".strip()
        self.kinds = tuple(np.atleast_1d(dataset.get("ImageType") or []))
        self.order = (*map(number, _TIMES), index)
        """Sorts the frames at one position in time."""
        self.milliseconds = number("FrameTime", "TemporalResolution")
        scaling = number("RescaleSlope", "DoseGridScaling") or 1.0, number("RescaleIntercept")
        self.scaling = (1.0, 0.0) if dataset.get("ModalityLUTSequence") else scaling
        # A CT names its unit only if that is not HU. US stands for "unspecified".
        units = (each.get(key) for key in ("Units", "DoseUnits", "RescaleType") for each in sources)
        is_ct = dataset.get("Modality") == "CT" and "LOCALIZER" not in self.kinds
        unit = next(filter(None, units), "HU" if is_ct else None)
        self.value_unit = None if unit == "US" else layout.one_line(unit)
        self.is_labels = dataset.get("SegmentationType") in ("BINARY", "LABELMAP")
        self.segment = int(number("ReferencedSegmentNumber"))
        """Its number in a segmentation; otherwise 0."""
        segments = [int(each.SegmentNumber) for each in dataset.get("SegmentSequence", [])]
        self.segments = [0] if dataset.get("SegmentationType") == "LABELMAP" else segments
        """All those of its segmentation, which has only the segment 0 if it is a label map. Empty for an image."""


def _choose(frames: list[DicomFrame], choice: int | None) -> list[DicomFrame]:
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


def _arrange(frames: list[DicomFrame]) -> tuple[list[DicomFrame], tuple[int, ...], str, dict[str, Any]]:
    """The frames in the array's order, the lengths of the axes before y and x, all the axes, and the geometry."""
    first = frames[0]
    if "MOSAIC" in first.kinds:
        raise InrError("its slices are tiled in Siemens mosaics: convert it to NIfTI with dcm2niix")
    frames = _with_empty_segments(frames) if (first.segment or first.segments) and first.orientation else frames
    frames = sorted(frames, key=lambda frame: (frame.segment, frame.order))
    dy, dx = first.pixel or (first.aspect, 1.0)
    details: dict[str, Any] = {"unit": "mm" if first.pixel else None}
    # With no positions there is no telling how far apart the images are, so they are frames and not slices.
    table, steps = [frames], {"x": dx, "y": dy}
    if first.orientation:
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
    for segment, level in absent:
        frames.append(empty := copy.copy(lowest))
        empty.index, empty.segment, empty.position = -1, segment, tuple(lowest.position + level * step * normal)
    return frames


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
        most, least = (f"{counts[n]} images at {starts[n]:g} mm" for n in (np.argmax(counts), np.argmin(counts)))
        raise InrError(f"it has {most} and {least}: add the missing slices, or give each scan a folder of its own")
    if len(table) == 1:
        return table, normal * (frames[0].thickness or 1.0)
    positions = np.array([[frame.position for frame in level] for level in table])
    step = (positions[-1, 0] - positions[0, 0]) / (len(table) - 1)
    regular = positions[0, 0] + np.arange(len(table))[:, None, None] * step
    if np.linalg.norm(positions - regular, axis=-1).max() > _OFF_GRID * (step @ normal):
        gaps = np.linalg.norm(np.diff(positions[:, 0], axis=0), axis=-1)
        usual = np.sort(gaps)[(len(gaps) - 1) // 2]
        at = int(np.abs(gaps - usual).argmax())
        pair = f"{table[at][0].path.name} and {table[at + 1][0].path.name} are {gaps[at]:.4g} mm apart"
        advice = "add the slice, or fit each even run alone"
        raise InrError(f"a slice is missing or the spacing is uneven: {pair}, and most are {usual:.4g} mm; {advice}")
    return table, step


def read_dicom(source: Path | list[Path], options: ReadOptions) -> Grid:
    files = source if isinstance(source, list) else [source]
    frames, lengths, axes, details = _arrange(_choose(_all_frames(files), options.series))
    first = frames[0]
    shared = all(frame.scaling == first.scaling for frame in frames)
    if shared:
        details["slope"], details["intercept"] = first.scaling

    # MONOCHROME1 is turned round as a viewer shows it, unless a slope or a table makes its values physical.
    is_plain = shared and first.scaling == (1, 0)
    nodata: set[float] = set()
    wanted: dict[Path, dict[int, int]] = {}
    for slot, frame in enumerate(frames):
        wanted.setdefault(frame.path, {})[frame.index] = slot
    volume = None
    for file, slots in wanted.items():
        dataset = _open(file)
        is_white_low = dataset.get("PhotometricInterpretation") == "MONOCHROME1"
        for index, stored in enumerate(_frames(dataset, file)):
            if index not in slots:
                continue
            pixels = stored if first.is_labels else _looked_up(stored, dataset)
            if is_white_low and is_plain and pixels is stored and pixels.dtype.kind in "iu":
                pixels = ~pixels if pixels.dtype.kind == "i" else pixels ^ (2**dataset.BitsStored - 1)
            elif is_white_low:
                details["inverted"] = True
            if not shared:  # As in PET, where each slice has its own scale.
                slope, intercept = frames[slots[index]].scaling
                pixels = (pixels * slope + intercept).astype(np.float32)
            if volume is None:
                check_size((len(frames), *pixels.shape), pixels.dtype)
                background = dataset.get("PixelPaddingValue", 0) if first.is_labels else 0
                volume = np.full((len(frames), *pixels.shape), background, pixels.dtype.newbyteorder("="))
            if not np.can_cast(pixels.dtype, volume.dtype):
                volume = volume.astype(np.promote_types(pixels.dtype, volume.dtype))
            volume[slots[index]] = pixels
            # A label map names its background so, and that is a label like any other.
            if pixels.ndim == 2 and not first.is_labels and (padding := _padding(dataset, stored.dtype)) is not None:
                nodata.update(np.unique(pixels[(stored >= padding.min()) & (stored <= padding.max())]).tolist())
    assert volume is not None
    colour = "rgb" if volume.ndim == 4 and volume.shape[-1] == 3 else None
    details.update(nodata=stored_values(nodata, volume.dtype), value_unit=None if colour else first.value_unit)
    if first.is_labels and not colour:
        details["labels"] = tuple(range(lengths[0] if "c" in axes else 1))
    array = volume.reshape(*lengths, *volume.shape[1:])
    return Grid.of(array, axes + "c" * (volume.ndim == 4), colour=colour, **details)


def _open(path: Path, **settings: Any) -> Any:
    pydicom = import_extra("pydicom", "dicom")
    # Old scanners write neither the preamble nor the transfer syntax, which is then the default one.
    dataset = pydicom.dcmread(path, force=True, **settings)
    if "TransferSyntaxUID" not in dataset.file_meta:
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    return dataset


def _all_frames(files: list[Path]) -> list[DicomFrame]:
    frames: dict[tuple[Any, ...], DicomFrame] = {}
    for file in files:
        dataset = _open(file, stop_before_pixels=True)
        kind = getattr(dataset.file_meta.get("MediaStorageSOPClassUID"), "name", "")
        if any(dataset.get(f"TotalPixelMatrix{side}", 0) > dataset.get(side, 0) for side in ("Rows", "Columns")):
            raise InrError(f"{file.name} is a tiled slide, which is not read: export a level or a region as TIFF")
        if "Rows" in dataset and "Columns" in dataset:
            check_size((count := int(dataset.get("NumberOfFrames") or 1), dataset.Rows, dataset.Columns), "uint16")
            identity = dataset.get("SOPInstanceUID") or file  # A second copy of a file is not another slice.
            for frame in (DicomFrame(dataset, file, index) for index in range(count)):
                frames.setdefault((identity, frame.series, frame.index, frame.position, frame.order), frame)
        elif "Image" in kind or not kind:  # Reports and directories have no pixels and are passed over.
            raise InrError(f"{file.name} holds no image: it is damaged, cut short or not DICOM")
    if not frames:
        raise InrError("it holds no DICOM image")
    return list(frames.values())


def _padding(dataset: Any, dtype: np.dtype) -> np.ndarray | None:
    """The ends of the range of stored values that only fill the frame, such as the corners of a CT."""
    keys = (f"{kind}PixelPadding{end}" for kind in ("", "Float", "DoubleFloat") for end in ("Value", "RangeLimit"))
    ends = [value for key in keys if isinstance(value := dataset.get(key), int | float)]
    # The cast also corrects a signed value that was saved as an unsigned one.
    return np.array(ends).astype(dtype if dtype.itemsize > 1 else int) if ends else None


def _looked_up(frame: np.ndarray, dataset: Any) -> np.ndarray:
    """A frame after the file's palette or modality table, as (H, W, 3) or (H, W); the frame itself without one."""
    from pydicom import pixels

    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        return pixels.apply_color_lut(frame, dataset)[..., :3]
    return pixels.apply_modality_lut(frame, dataset) if dataset.get("ModalityLUTSequence") else frame


def _frames(dataset: Any, path: Path) -> Iterator[np.ndarray]:
    """The stored (H, W) or (H, W, 3) frames of one file."""
    try:
        yield from _decoded(dataset)
    except (ValueError, AttributeError, RuntimeError, OSError) as error:
        syntax = dataset.file_meta.TransferSyntaxUID
        way_out = f", or its compression ({syntax.name}) needs pip install python-gdcm" if syntax.is_compressed else ""
        raise InrError(f"the pixels of {path.name} are damaged or cut short{way_out}") from error


def _decoded(dataset: Any) -> Iterator[np.ndarray]:
    from pydicom import encaps, pixels, uid

    syntax, count = dataset.file_meta.TransferSyntaxUID, int(dataset.get("NumberOfFrames") or 1)
    # Archives mostly compress with these, which pydicom alone cannot decode.
    grey = dataset.SamplesPerPixel == 1
    jpeg = syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1) or (grey and syntax == uid.JPEGExtended12Bit)
    is_rgb = dataset.PhotometricInterpretation == "RGB"
    high_throughput = syntax in (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
    if not (high_throughput or ((grey or is_rgb) and (jpeg or syntax in uid.JPEGLSTransferSyntaxes))):
        array = pixels.pixel_array(dataset)
        yield from array[:count] if array.ndim > (2 if grey else 3) else [array]
        return
    import imagecodecs

    dtype = np.dtype(f"{'ui'[dataset.PixelRepresentation]}{dataset.BitsAllocated // 8}")
    unused = dataset.BitsAllocated - dataset.BitsStored
    encoded = list(encaps.generate_frames(dataset.PixelData, number_of_frames=count))
    if len(encoded) < count:
        raise ValueError("frames are missing")
    codec = "jpeg2k" if high_throughput else "jpeg" if jpeg else "jpegls"
    for data in encoded:
        frame = getattr(imagecodecs, f"{codec}_decode")(data)
        if not grey and frame.shape[-1] != 3:
            frame = np.moveaxis(frame, 0, -1)
        if dataset.PhotometricInterpretation == "YBR_FULL":  # JPEG 2000 itself undoes YBR_RCT and YBR_ICT.
            frame = pixels.convert_color_space(frame, "YBR_FULL", "RGB")
        yield frame.astype(dtype) << unused >> unused  # Spreads the sign bit.
