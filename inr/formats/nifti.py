"""NIfTI-1 and -2, and Analyze pairs. Arrays are (x, y, z, t, c) and the world is RAS."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib import recfunctions

from inr.errors import InrError
from inr.formats import layout
from inr.formats.grid import COLOURS, Grid, GridInfo, check_size
from inr.formats.options import ReadOptions

_ALIGNED = 2
_VECTOR = 1007
_LENGTHS = {1: "m", 2: "mm", 3: "um"}
_TIMES = {8: "s", 16: "ms", 24: "us", 32: "hz", 40: "ppm", 48: "rads"}


def read_nifti(path: Path, options: ReadOptions) -> Grid:
    image: Any = nibabel.load(path, mmap="r")
    if not isinstance(image, nibabel.AnalyzeImage):
        raise InrError("it holds values on a surface (CIFTI), not a grid")
    header: Any = image.header
    proxy: Any = image.dataobj
    fields = proxy.dtype.names
    if len(image.shape) > (4 if fields else 5):
        raise InrError(f"it has {len(image.shape)} axes, and up to four and the channels are supported")
    check_size(image.shape, "uint32" if fields else proxy.dtype, loaded=path.suffix.lower() == ".gz")
    array, axes = proxy.get_unscaled(), "xyztc"[: len(image.shape)]
    details: dict[str, Any] = {"placement": layout.placement(image.affine), "space": "RAS"}
    if fields:
        array, axes = recfunctions.structured_to_unstructured(np.asarray(array)), axes + "c"
        details["colour"] = COLOURS[len(fields)]
    else:
        details.update(slope=float(proxy.slope), intercept=float(proxy.inter))
    start = 0.0
    if isinstance(header, nibabel.Nifti1Header):
        units, start = int(header["xyzt_units"]), float(header["toffset"])
        world = int(header["sform_code"]) or int(header["qform_code"]) or _ALIGNED
        details.update(unit=_LENGTHS.get(units & 7), nifti_codes=(world, max(0, int(header["intent_code"]))))
        details.update(time_unit=_TIMES.get(units & 56) if "t" in axes else None)
    return Grid.of(array, axes, **details, **layout.aligned_geometry(axes, {"t": header["pixdim"][4]}, {"t": start}))


def write_nifti(info: GridInfo, slabs: layout.Slabs, path: Path) -> None:
    info = layout.lettered(info, "xyzt")
    rgb = info.colour in ("rgb", "rgba") and info.dtype == "uint8" and not info.is_scaled
    axes = "xyztc"[: 1 + max("xyztc".index(letter) for letter in (info.coordinates if rgb else info.axes))]
    array = layout.arrange(info, layout.assemble(info, slabs), axes + "c" * rgb)
    if rgb:
        array = np.ascontiguousarray(array).view([(name, "u1") for name in "RGBA"[: info.channels]])[..., 0]
    else:
        array = array.astype({"bool": "uint8", "float16": "float32"}.get(info.dtype, info.dtype), copy=False)

    length_code, unit = _nearest_unit(info.unit, _LENGTHS, {"cm": "mm", "inch": "mm", "nm": "um", "angstrom": "um"})
    time_code, time_unit = _nearest_unit(info.time_unit, _TIMES, {"h": "s", "min": "s", "ns": "us"})
    affine = layout.world_matrix(info, "RAS")
    affine[:3] *= layout.unit_ratio(info.unit, unit)
    image = (nibabel.Nifti1Image if max(array.shape) < 2**15 else nibabel.Nifti2Image)(array, None, dtype=array.dtype)
    header = image.header
    world, intent = info.nifti_codes or (1 if info.space else _ALIGNED, _VECTOR if "c" in axes else 0)
    world = world if 1 <= world <= 5 else _ALIGNED
    header.set_sform(affine, world)
    # The quaternion cannot hold a shear, such as a tilted gantry's; a wrong one is worse than none.
    header.set_qform(affine, world)
    if not np.allclose(header.get_qform(), affine, rtol=1e-5, atol=1e-3 * np.abs(affine[:3, :3]).max()):
        header["qform_code"] = 0
    header["intent_code"] = intent
    header["xyzt_units"] = length_code + time_code
    step, start = np.multiply(layout.step_and_origin(info, "t"), layout.unit_ratio(info.time_unit, time_unit))
    header["pixdim"][4], header["toffset"] = abs(step), start
    if not rgb:
        header.set_slope_inter(info.slope, info.intercept)
    image.to_filename(path)


def _nearest_unit(unit: str | None, codes: dict[int, str], stand_ins: dict[str, str]) -> tuple[int, str | None]:
    """The code and name of the NIfTI unit in which to write values given in `unit`; code 0 is "unknown"."""
    nearest = stand_ins.get(unit or "", unit)
    return next(((code, name) for code, name in codes.items() if name == nearest), (0, None))
