"""Run every image and volume under DIR/formats through fit, save, load and decode, against an independent reader.

    python tools/check_formats.py --data DIR [--read-only] [--match TEXT]

Each file is read, fitted exactly, and fitted to a PSNR. Values, and the affine where the file has one, must agree with
a reader that shares no code with `inr.formats`. Exits non-zero if any file fails.
"""

from __future__ import annotations

import argparse
import struct
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import inr
from inr.formats.options import ReadOptions
from inr.formats.reading import is_grid_path, is_volume_folder, read_grid
from inr.runtime.files import suffix

PSNR = 35.0
# Files that are rightly refused until an option says what is meant.
OPTIONS: dict[str, dict[str, Any]] = {"multipage.tiff": {"series": 0}, "BallBinary30x30x30.raw": {"dtype": "int16"}}
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


@dataclass
class Reference:
    values: np.ndarray
    affine: np.ndarray | None = None
    """The rows for the three axes of space."""
    slack: float = 0.0
    """How far two correct decoders may differ."""


def unfilter(stream: Iterator[int], length: int, above: list[int], stride: int) -> list[int]:
    """The bytes of the next row of a PNG."""
    kind, row = next(stream), []
    for index in range(length):
        left, corner = (row[index - stride], above[index - stride]) if index >= stride else (0, 0)
        up = above[index]
        paeth = min((left, up, corner), key=lambda value, guess=left + up - corner: abs(guess - value))
        row.append((next(stream) + (0, left, up, (left + up) // 2, paeth)[kind]) & 255)
    return row


def png(path: Path) -> Reference:
    """A decoder in plain Python, since `inr` uses both Pillow and libpng."""
    data, chunks, at = path.read_bytes(), {}, 8
    while at < len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        chunks[kind] = chunks.get(kind, b"") + data[at + 8 : at + 8 + length]
        at += length + 12
    width, height, depth, colour_type, _, _, interlaced = struct.unpack(">IIBBBBB", chunks[b"IHDR"])
    channels = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[colour_type]
    values, stream = np.zeros((height, width, channels), int), iter(zlib.decompress(chunks[b"IDAT"]))
    for y, x, dy, dx in ADAM7 if interlaced else [(0, 0, 1, 1)]:
        part = values[y::dy, x::dx]
        row = [0] * -(-part.shape[1] * channels * depth // 8)
        for target in part if part.size else []:
            row = unfilter(stream, len(row), row, max(1, channels * depth // 8))
            bits = np.unpackbits(np.uint8(row))[: target.size * depth].reshape(*target.shape, depth)
            target[:] = bits @ 2 ** np.arange(depth)[::-1]
    top, clear = max(255, 2**depth - 1), chunks.get(b"tRNS")
    if colour_type == 3:
        table = np.frombuffer(chunks[b"PLTE"], np.uint8).reshape(-1, 3)
        table = np.column_stack([table, list(clear.ljust(len(table), b"\xff"))]) if clear else table
        return Reference(table[values[..., 0]].astype(np.uint8))
    if depth == 1 and not clear:
        return Reference(values[..., 0].astype(bool))
    pixels = values * (top // (2**depth - 1))
    if clear:
        pixels = np.dstack([pixels, top * (values != np.frombuffer(clear, ">u2")).any(axis=-1)])
    return Reference((pixels[..., 0] if pixels.shape[-1] == 1 else pixels).astype(np.min_scalar_type(top)))


def jpeg(path: Path) -> Reference:
    import imagecodecs
    from PIL import Image, ImageCms, ImageOps

    image = Image.open(path)
    if image.mode == "CMYK":
        inks, profile = 255 - imagecodecs.jpeg_decode(path.read_bytes()), image.info.get("icc_profile")
        if not profile:
            return Reference(np.uint8((255 - inks[..., :3]) / 255 * (255 - inks[..., 3:])), slack=2)
        srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
        return Reference(
            imagecodecs.cms_transform(inks, profile, srgb, colorspace="cmyk", outcolorspace="rgb"), slack=2
        )
    decoded = Image.fromarray(imagecodecs.jpeg_decode(path.read_bytes()))
    decoded.info["exif"] = image.getexif().tobytes()
    return Reference(np.asarray(ImageOps.exif_transpose(decoded)), slack=2)


def other_picture(path: Path) -> Reference:
    import imagecodecs
    from PIL import Image

    if suffix(path) == ".pgm":
        return Reference(np.asarray(Image.open(path)).astype(np.uint16))
    return Reference(getattr(imagecodecs, f"{suffix(path)[1:]}_decode")(path.read_bytes()))


def tiff(path: Path) -> Reference:
    """libtiff, page by page, as far as the pages are alike; Pillow for palettes."""
    import imagecodecs
    from PIL import Image, ImageSequence

    with suppress(Image.UnidentifiedImageError), Image.open(path) as image:
        if image.mode == "P":
            shown = [np.asarray(page.convert("RGB")) for page in ImageSequence.Iterator(image)]
            return Reference(np.stack([page for page in shown if page.shape == shown[0].shape]).squeeze())
    data, pages = path.read_bytes(), []
    while True:
        try:
            page = imagecodecs.tiff_decode(data, index=len(pages))
        except IndexError:
            break
        if pages and page.shape != pages[0].shape:
            break
        pages.append(page)
    return Reference(np.stack(pages) if pages[1:] else pages[0])


def nifti(path: Path) -> Reference:
    import nibabel

    image: Any = nibabel.load(path)
    return Reference(image.get_fdata(), image.affine[:3])


def nrrd(path: Path) -> Reference:
    import nrrd

    if suffix(path) == ".raw":
        return Reference(nrrd.read(str(path.with_suffix(".nhdr")), index_order="C")[0])
    values, header = nrrd.read(str(path))
    return Reference(values, np.vstack([header["space directions"], header["space origin"]]).T)


def dicom(path: Path) -> Reference:
    import pydicom

    slices = [pydicom.dcmread(file) for file in (path.iterdir() if path.is_dir() else [path])]
    across, down = np.reshape(slices[0].ImageOrientationPatient, (2, 3)).astype(float)
    slices.sort(key=lambda one: np.cross(across, down) @ np.array(one.ImagePositionPatient, float))
    corners = np.array([one.ImagePositionPatient for one in slices], float)
    dy, dx = map(float, slices[0].PixelSpacing)
    values = np.stack([pydicom.pixels.apply_modality_lut(one.pixel_array, one) for one in slices])
    columns = [*np.diff(corners, axis=0)[:1], down * dy, across * dx, corners[0]]
    return Reference(values if path.is_dir() else values[0], np.column_stack(columns))


READERS = {
    ".png": png,
    ".jpg": jpeg,
    **dict.fromkeys((".bmp", ".gif", ".webp", ".pgm"), other_picture),
    **dict.fromkeys((".tif", ".tiff"), tiff),
    **dict.fromkeys((".nii", ".nii.gz"), nifti),
    **dict.fromkeys((".nrrd", ".nhdr", ".raw"), nrrd),
    **dict.fromkeys((".dcm", ""), dicom),
}


def inputs(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path.is_dir() and not is_volume_folder(path):
            yield from inputs(path)
        elif path.is_dir() or is_grid_path(path):
            yield path


def compare(
    stage: str, values: np.ndarray, affine: np.ndarray, reference: Reference, psnr: float | None = None
) -> None:
    expected = reference.values
    assert values.shape == expected.shape, f"{stage}: shape {values.shape}, not {expected.shape}"
    if expected.dtype.kind != "f":
        assert values.dtype == expected.dtype, f"{stage}: type {values.dtype}, not {expected.dtype}"
    error, span = values.astype(float) - expected, np.ptp(expected.astype(float))
    if psnr is None:
        assert np.abs(error).max() <= reference.slack + 1e-9 * span, f"{stage}: off by {np.abs(error).max():g}"
    else:
        peak = 255 if expected.dtype == np.uint8 else span
        rms = np.sqrt(np.mean(error**2))
        assert rms <= peak * 10 ** (-psnr / 20) * 1.001, f"{stage}: {20 * np.log10(peak / rms):.2f} dB, not {psnr}"
    if reference.affine is not None:
        spatial = affine[:3, affine[:3].any(axis=0) | (np.arange(affine.shape[1]) == affine.shape[1] - 1)]
        assert np.allclose(spatial, reference.affine, atol=1e-4), f"{stage}: the affine differs"


def check(path: Path, read_only: bool, scratch: Path) -> None:
    reference, options = READERS[suffix(path)](path), OPTIONS.get(path.name, {})
    grid = read_grid(path, ReadOptions(**options))
    values = grid.info.to_user(grid.info.physical(grid.samples))
    compare("read", values, grid.info.affine, reference)
    if read_only:
        return
    # Two JPEG decoders differ a little; a fit's promise is about the pixels that it was given.
    reference = Reference(values, reference.affine) if reference.slack else reference
    for target in ({"max_error": 0}, {"psnr": PSNR}):
        inr.fit(path, **target, **{f"input.{key}": value for key, value in options.items()}).save(scratch / "a.inrz")
        fitted = inr.load(scratch / "a.inrz")
        compare(f"fit with {target}", fitted.to_array(), fitted.affine, reference, target.get("psnr"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds formats/")
    parser.add_argument("--read-only", action="store_true", help="check the readers, and fit nothing")
    parser.add_argument("--match", default="", help="only paths that contain this text")
    arguments = parser.parse_args()
    paths = [path for path in inputs(arguments.data / "formats") if arguments.match in str(path)]
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        for path in paths:
            try:
                check(path, arguments.read_only, Path(scratch))
            except Exception as error:  # One bad file should not hide the rest.
                failures += 1
                print(f"{path.relative_to(arguments.data)}: {type(error).__name__}: {error}")
    print(f"{len(paths) - failures} of {len(paths)} inputs agree with an independent reader")
    return 1 if failures or not paths else 0


if __name__ == "__main__":
    sys.exit(main())
