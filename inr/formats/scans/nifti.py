"""NIfTI-1 and -2, and Analyze pairs. Arrays are (x, y, z, t, c) and the world is RAS."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from numpy.lib import recfunctions

from inr.errors import InrError
from inr.formats.arrays.bare import stored_samples
from inr.formats.options import ReadOptions
from inr.signals import headers, layout
from inr.signals.grid import COLOURS, Grid, GridInfo, check_size

_ALIGNED = 2
_LABEL = 1002
_NEURONAME = 1003
_VECTOR = 1007
_LENGTHS = {1: "m", 2: "mm", 3: "um"}
_NEAREST_LENGTHS = {"km": "m", "foot": "m", "cm": "mm", "inch": "mm", "nm": "um", "angstrom": "um", "pm": "um"}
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
    # nibabel's own reader fills all the memory that the header claims before it looks at the data.
    array = stored_samples(Path(proxy.file_like), proxy.offset, proxy.shape[::-1], proxy.dtype).T
    axes = "xyztc"[: len(image.shape)]
    details: dict[str, Any] = {"placement": layout.placement(image.affine), "space": "RAS"}
    if fields:
        array, axes = recfunctions.structured_to_unstructured(np.asarray(array)), axes + "c"
        details["colour"] = COLOURS[len(fields)]
    else:
        details.update(slope=float(proxy.slope), intercept=float(proxy.inter))
    steps, start = {"t": header["pixdim"][4]}, 0.0
    if isinstance(header, nibabel.Nifti1Header):
        units, start = int(header["xyzt_units"]), float(header["toffset"])
        world = int(header["sform_code"]) or int(header["qform_code"])
        if not world:  # The file gives the size of a voxel, and nibabel makes up the rest.
            details.update(placement=None, space=None)
            steps.update(zip("xyz", header["pixdim"][1:4]))
        intent = max(0, int(header["intent_code"]))
        if intent in (_LABEL, _NEURONAME):
            details["labels"] = tuple(range(array.shape[-1] if "c" in axes else 1))
        details.update(unit=_LENGTHS.get(units & 7), nifti_codes=(world, intent), header=_kept(header))
        details.update(time_unit=_TIMES.get(units & 56) if "t" in axes else None)
    return Grid.of(array, axes, **details, **layout.aligned_geometry(axes, steps, {"t": start}))


def _kept(header: Any) -> headers.Header | None:
    """The intent's parameters, and the qform where it says something that the sform does not."""
    found = {name: float(header[name]) or None for name in ("intent_p1", "intent_p2", "intent_p3")}
    if header["qform_code"] and header["sform_code"]:
        sform, qform = header.get_sform(), header.get_qform()
        if header["qform_code"] != header["sform_code"]:
            found["qform_code"] = int(header["qform_code"])
        if not _same_place(qform, sform) and np.linalg.det(sform):
            found["sform_to_qform"] = (qform @ np.linalg.inv(sform))[:3]
    return headers.keep("nifti", found)


def _same_place(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, rtol=1e-5, atol=1e-3 * np.abs(second[:3, :3]).max())


def write_nifti(info: GridInfo, slabs: layout.Slabs, path: Path) -> None:
    info = layout.lettered(info, "xyzt")
    rgb = info.colour in ("rgb", "rgba") and info.dtype == "uint8" and not info.is_scaled
    axes = "xyztc"[: 1 + max("xyztc".index(letter) for letter in (info.coordinates if rgb else info.axes))]
    array = layout.arrange(info, layout.assemble(info, slabs), axes + "c" * rgb)
    # The header holds them as float32. If that would round them, they are applied.
    scaling = (info.slope, info.intercept)
    if not layout.holds("float32", np.array(scaling)):
        array, scaling = info.physical(array), (1.0, 0.0)
    if rgb:
        array = np.ascontiguousarray(array).view([(name, "u1") for name in "RGBA"[: info.channels]])[..., 0]
    else:
        array = array.astype({"bool": "uint8", "float16": "float32"}.get(array.dtype.name, array.dtype), copy=False)

    length_code, unit = _nearest_unit(info.unit, _LENGTHS, _NEAREST_LENGTHS)
    time_code, time_unit = _nearest_unit(info.time_unit, _TIMES, {"h": "s", "min": "s", "ns": "us"})
    affine = layout.world_matrix(info, "RAS")
    affine[:3] *= layout.unit_ratio(info.unit, unit)
    image = (nibabel.Nifti1Image if max(array.shape) < 2**15 else nibabel.Nifti2Image)(array, None, dtype=array.dtype)
    header = image.header
    usual = _LABEL if len(info.labels or ()) == info.channels else _VECTOR if "c" in axes else 0
    world, header["intent_code"] = info.nifti_codes or (1 if info.space else _ALIGNED, usual)
    kept = info.kept("nifti")
    _set_forms(header, affine, world if world <= 5 else _ALIGNED, kept)
    for name in ("intent_p1", "intent_p2", "intent_p3"):
        (header[name],) = kept.get(name, (0,))
    header["xyzt_units"] = length_code + time_code
    step, start = np.multiply(layout.step_and_origin(info, "t"), layout.unit_ratio(info.time_unit, time_unit))
    header["pixdim"][4], header["toffset"] = abs(step), start
    if not rgb:
        header.set_slope_inter(*scaling)
    image.to_filename(path)


def _set_forms(header: Any, sform: np.ndarray, world: int, kept: dict[str, Any]) -> None:
    header.set_sform(sform, world)
    qform = sform.copy()
    if "sform_to_qform" in kept:
        qform[:3] = np.reshape(kept["sform_to_qform"], (3, 4)) @ sform
    header.set_qform(qform, kept.get("qform_code", (world,))[0])
    # The quaternion cannot hold a shear, such as a tilted gantry's; a wrong one is worse than none.
    if not _same_place(header.get_qform(), qform):
        header["qform_code"] = 0


def _nearest_unit(unit: str | None, codes: dict[int, str], stand_ins: dict[str, str]) -> tuple[int, str | None]:
    """The code and name of the NIfTI unit in which to write values given in `unit`; code 0 is "unknown"."""
    nearest = stand_ins.get(unit or "", unit)
    return next(((code, name) for code, name in codes.items() if name == nearest), (0, None))
