"""What to tell the owner of a file that cannot be read as it is: which grids it holds, or how to convert it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from inr.errors import InrError
from inr.runtime.files import suffix

_SHOWN = 20
_READ_IN_PYTHON = {
    ".grib .grib2 .grb .grb2": ("GRIB", "xarray.open_dataset(path, engine='cfgrib')[name]"),
    ".hdf .hdf4 .h4": ("HDF4", "pyhdf.SD.SD(path).select(name).get()"),
    ".fits .fit .fts .fz": ("FITS", "astropy.io.fits.getdata(path)"),
    ".mgz .mgh": ("FreeSurfer's MGH", "nibabel.load(path).get_fdata()"),
    ".mnc": ("MINC", "nibabel.load(path).get_fdata()"),
    ".par": ("Philips PAR/REC", "nibabel.load(path).get_fdata()"),
    ".mha .mhd": ("MetaImage", "SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))"),
    ".vtk .vti": ("VTK", "pyvista.read(path)[name] in the grid's shape"),
    ".hdr .bil .bip .bsq": ("ENVI", "spectral.open_image(header_path).load()"),
    ".mat": ("MATLAB", "scipy.io.loadmat(path)[name]"),
    ".czi .nd2 .lif .oib .oif .vsi .ims": ("a microscope's own format", "bioio.BioImage(path).data.squeeze()"),
    ".dm3 .dm4 .emd .ser": ("an electron microscope's own format", "hyperspy.api.load(path).data"),
    ".dng .cr2 .cr3 .nef .arw .raf .orf .rw2": ("camera raw", "rawpy.imread(path).postprocess(output_bps=16)"),
    ".sgy .segy": ("SEG-Y", "segyio.tools.cube(path)"),
    ".mp4 .mov .avi .mkv .webm": ("video", "imageio.v3.imread(path)"),
    ".wav .flac .ogg .mp3": ("sound", "soundfile.read(path)[0]"),
    ".pt .pth": ("a torch file", "torch.load(path)"),
    ".tga .psd .ico .dds .pcx .qoi": ("a picture", "PIL.Image.open(path)"),
}
_OTHER = {
    ".iges .igs .brep .sldprt .f3d .ipt .dwg": "it is a CAD model: export it as STL or 3MF from a CAD program",
    ".fbx .blend .dae .usd .usda .usdc .usdz .3ds": "it is a 3-D scene: export it as GLB, OBJ or STL",
    ".las .laz .e57 .pcd": "it is a point cloud: export it as PLY or XYZ, for example with CloudCompare",
    ".parquet .xlsx .xls .ods": "it is a table: save it as CSV, or pass its columns to inr.fit(points=, values=)",
    ".svg .pdf .eps": "it is a drawing or a document: render it as PNG",
    ".img": "it holds bare samples: fit its .hdr file if that is Analyze or NIfTI, or else name it .raw",
    ".zip .tar .tgz .gz .bz2 .xz .7z": "it is an archive: unpack it first",
    ".inrz .safetensors": "it is already a fitted file: use inr decode or inr info",
}


class SeveralVariables(InrError):
    """No key says which variable of a dataset is meant. `inr.fit` then takes all their `names`."""

    def __init__(self, message: str, names: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.names = names


def choose_key(shapes: Mapping[str, tuple[int, ...]], key: str | None, noun: str = "array") -> str:
    """The array that `key` names, or the only one that holds more than one number."""
    candidates = [name for name, shape in shapes.items() if math.prod(shape) > 1] or list(shapes)
    if key is None and len(candidates) == 1:
        return candidates[0]
    for name in (key, (key or "").strip("/")):
        if name and name in shapes:
            return name
    if not shapes:
        raise InrError(f"it holds no {noun} of numbers")
    offered = listing([f"{name} {shapes[name]}" for name in candidates])
    cause = f"it holds {len(candidates)} {noun}s" if key is None else f"it has no {noun} named {key!r}"
    message = f"{cause}: choose with --input.key from {offered}"
    raise SeveralVariables(message, candidates) if key is None and noun == "variable" else InrError(message)


def choose_series(descriptions: Sequence[str], choice: int | None) -> int:
    """The index of the series that was asked for, or of the only one."""
    if choice is None and len(descriptions) == 1:
        return 0
    if choice is not None and 0 <= choice < len(descriptions):
        return choice
    cause = f"it holds {len(descriptions)} series" if choice is None else f"it has no series {choice}"
    offered = listing([f"{index}: {text}" for index, text in enumerate(descriptions)])
    raise InrError(f"{cause}: choose with --input.series from {offered}")


def listing(entries: list[str], separator: str = "; ") -> str:
    text = separator.join(entries[:_SHOWN]) + (" ..." if entries[_SHOWN:] else "")
    return "".join(filter(str.isprintable, text))


def advice(path: Path) -> str:
    """Why a file with this suffix is not read, and what to do."""
    ending = suffix(path)
    for endings, (name, call) in _READ_IN_PYTHON.items():
        if ending in endings.split():
            return f"it is {name}, which inr does not read: in Python, pass {call} to inr.fit"
    unknown = f"{ending or 'a name with no suffix'} is not a known kind of input: convert a picture to PNG, "
    unknown += "a volume to NIfTI or .npy and a mesh to PLY, or name it .raw if it is bare samples"
    return next((text for endings, text in _OTHER.items() if ending in endings.split()), unknown)
