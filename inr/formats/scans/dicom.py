"""DICOM files and folders. Arrays are (z, y, x), ordered along the slices' normal, and the world is LPS in mm."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats import folders
from inr.formats.options import ReadOptions
from inr.formats.scans import dicom_series
from inr.formats.scans.dicom_series import DicomFrame
from inr.runtime.importing import import_extra
from inr.signals.grid import Grid, check_size, stored_values


def read_dicom(path: Path, options: ReadOptions) -> Grid:
    files = [file for file in folders.visible_files(path) if folders.is_dicom(file)] if path.is_dir() else [path]
    frames = dicom_series.choose(_all_frames(files), options.series)
    frames, lengths, axes, details = dicom_series.arrange(frames)
    scalings = {frame.scaling for frame in frames}
    shared = len(scalings) == 1
    if shared:
        details["slope"], details["intercept"] = scalings.pop()

    # MONOCHROME1 is turned round as a viewer shows it, unless a slope or a table makes its values physical.
    is_plain = shared and (details["slope"], details["intercept"]) == (1, 0)
    nodata: set[float] = set()
    wanted: dict[Path, dict[int, int]] = {}
    for slot, frame in enumerate(frames):
        wanted.setdefault(frame.path, {})[frame.index] = slot
    volume = None
    for file, slots in wanted.items():
        dataset = _open(file)
        for index, stored in enumerate(_frames(dataset, file)):
            if index not in slots:
                continue
            pixels = stored if frames[0].is_labels else _looked_up(stored, dataset)
            if frames[slots[index]].is_white_low and is_plain and pixels is stored and pixels.dtype.kind in "iu":
                pixels = ~pixels if pixels.dtype.kind == "i" else pixels ^ (2**dataset.BitsStored - 1)
            elif frames[slots[index]].is_white_low:
                details["inverted"] = True
            if not shared:  # As in PET, where each slice has its own scale.
                slope, intercept = frames[slots[index]].scaling
                pixels = (pixels * slope + intercept).astype(np.float32)
            if volume is None:
                check_size((len(frames), *pixels.shape), pixels.dtype)
                background = dataset.get("PixelPaddingValue", 0) if frames[0].is_labels else 0
                volume = np.full((len(frames), *pixels.shape), background, pixels.dtype.newbyteorder("="))
            if not np.can_cast(pixels.dtype, volume.dtype):
                volume = volume.astype(np.promote_types(pixels.dtype, volume.dtype))
            volume[slots[index]] = pixels
            # A label map names its background so, and that is a label like any other.
            if (
                pixels.ndim == 2
                and not frames[0].is_labels
                and (padding := _padding(dataset, stored.dtype)) is not None
            ):
                nodata.update(np.unique(pixels[(stored >= padding.min()) & (stored <= padding.max())]).tolist())
    assert volume is not None
    colour = "rgb" if volume.ndim == 4 and volume.shape[-1] == 3 else None
    details.update(nodata=stored_values(nodata, volume.dtype), value_unit=None if colour else frames[0].value_unit)
    if frames[0].is_labels and not colour:
        details["labels"] = tuple(range(lengths[0] if "c" in axes else 1))
    return Grid.of(
        volume.reshape(*lengths, *volume.shape[1:]), axes + "c" * (volume.ndim == 4), colour=colour, **details
    )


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
            check_size((int(dataset.get("NumberOfFrames") or 1), dataset.Rows, dataset.Columns), "uint16")
            for frame in dicom_series.frames_of(dataset, file):
                # A second copy of a file is not another slice.
                identity = dataset.get("SOPInstanceUID") or file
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
