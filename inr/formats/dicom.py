"""DICOM files and folders. Arrays are (z, y, x), ordered along the slices' normal, and the world is LPS in mm."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.formats import dicom_series, folders
from inr.formats.dicom_series import Frame
from inr.formats.grid import Grid, check_size
from inr.formats.options import ReadOptions
from inr.runtime.importing import import_extra


def read_dicom(path: Path, options: ReadOptions) -> Grid:
    files = [file for file in folders.visible_files(path) if folders.is_dicom(file)] if path.is_dir() else [path]
    frames = dicom_series.choose(_all_frames(files), options.series)
    frames, lengths, axes, details = dicom_series.arrange(frames)
    scalings = {frame.scaling for frame in frames}
    shared = len(scalings) == 1
    if shared:
        details["slope"], details["intercept"] = scalings.pop()

    wanted: dict[Path, dict[int, int]] = {}
    for slot, frame in enumerate(frames):
        wanted.setdefault(frame.path, {})[frame.index] = slot
    volume = None
    for file, slots in wanted.items():
        for index, pixels in enumerate(_pixels(file)):
            if index not in slots:
                continue
            if not shared:  # As in PET, where each slice has its own scale.
                slope, intercept = frames[slots[index]].scaling
                pixels = (pixels * slope + intercept).astype(np.float32)
            if volume is None:
                check_size((len(frames), *pixels.shape), pixels.dtype)
                volume = np.empty((len(frames), *pixels.shape), pixels.dtype.newbyteorder("="))
            if not np.can_cast(pixels.dtype, volume.dtype):
                volume = volume.astype(np.promote_types(pixels.dtype, volume.dtype))
            volume[slots[index]] = pixels
    assert volume is not None
    colour = "rgb" if volume.ndim == 4 and volume.shape[-1] == 3 else None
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


def _all_frames(files: list[Path]) -> list[Frame]:
    frames: dict[tuple[Any, ...], Frame] = {}
    for file in files:
        dataset = _open(file, stop_before_pixels=True)
        kind = getattr(dataset.file_meta.get("MediaStorageSOPClassUID"), "name", "")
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


def _pixels(path: Path) -> Iterator[np.ndarray]:
    """The (H, W) or (H, W, 3) frames of one file, before any slope and intercept."""
    from pydicom import pixels

    dataset = _open(path)
    try:
        for frame in _decoded(dataset):
            if dataset.PhotometricInterpretation == "PALETTE COLOR":
                frame = pixels.apply_color_lut(frame, dataset)[..., :3]
            yield pixels.apply_modality_lut(frame, dataset) if dataset.get("ModalityLUTSequence") else frame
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
    if not (grey or dataset.PhotometricInterpretation == "RGB") or not (jpeg or syntax in uid.JPEGLSTransferSyntaxes):
        array = pixels.pixel_array(dataset)
        yield from array[:count] if array.ndim > (2 if grey else 3) else [array]
        return
    import imagecodecs

    dtype = np.dtype(f"{'ui'[dataset.PixelRepresentation]}{dataset.BitsAllocated // 8}")
    unused = dataset.BitsAllocated - dataset.BitsStored
    encoded = list(encaps.generate_frames(dataset.PixelData, number_of_frames=count))
    if len(encoded) < count:
        raise ValueError("frames are missing")
    for data in encoded:
        frame = imagecodecs.jpeg_decode(data) if jpeg else imagecodecs.jpegls_decode(data)
        if not grey and frame.shape[-1] != 3:
            frame = np.moveaxis(frame, 0, -1)
        yield frame.astype(dtype) << unused >> unused  # Spreads the sign bit.
