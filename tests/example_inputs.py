"""Small made-up files for the names that the manual's commands use. Each function writes one to a path."""

import shutil
from pathlib import Path

import grids
import nibabel
import numpy as np
import trimesh
import xarray
from PIL import Image

import inr


def photo(path):
    Image.fromarray(grids.photo(200, 300)).save(path)


def photos(path):
    path.mkdir()
    for name in ("a.png", "b.jpg"):
        Image.fromarray(grids.photo()).save(path / name)


def slices(path):
    path.mkdir()
    for number, pixels in enumerate(grids.scan((6, 37, 50))):
        Image.fromarray(pixels).save(path / f"slice{number}.png")


def scan(path):
    nibabel.save(nibabel.Nifti1Image(grids.scan(), np.diag([0.5, 0.5, 2, 1])), path)


def weather(path):
    values = 280 + grids.smooth((30, 12, 16)).astype(np.float32)
    hours = xarray.date_range("2020-01-01", periods=30, freq="h")
    air = xarray.DataArray(values, {"time": hours, "lat": np.arange(12.0), "lon": np.arange(16.0)})
    xarray.Dataset({"t2m": air, "d2m": air - 5}).to_netcdf(path, engine="h5netcdf")


def mesh(path):
    trimesh.creation.torus(20, 6, major_sections=24, minor_sections=12).export(path)


def table(header):
    def write(path):
        x, y = np.random.default_rng(0).random((2, 100))
        columns = [x, y, np.sin(3 * x) * y, x + y**2][: header.count(",") + 1]
        np.savetxt(path, np.column_stack(columns), delimiter=",", header=header, comments="")

    return write


OWN_MODEL = """
import torch

def Fourier(dims, out_features, width=16):
    last = torch.nn.Linear(width, out_features)
    torch.nn.init.zeros_(last.weight)
    torch.nn.init.ones_(last.bias)
    return torch.nn.Sequential(torch.nn.Linear(dims, width), torch.nn.Tanh(), last)
"""

INPUTS = {
    "photo.png": photo,
    "photo.png.inrz": lambda path: inr.fit(grids.photo(200, 300), output=path),
    "photos": photos,
    "slices": slices,
    "frame.raw": grids.photo(48, 64).tofile,
    "scan.nii.gz": scan,
    "era5.nc": weather,
    "part.stl": mesh,
    "part.stl.inrz": lambda path: shutil.copy(Path(__file__).parent / "golden" / "v2-mended.inrz", path),
    "stations.csv": table("x,y,rain"),
    "sites.csv": table("x,y"),
    "flow.csv": table("x,y,u,v"),
}
