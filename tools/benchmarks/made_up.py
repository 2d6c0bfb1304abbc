"""Small stand-ins for the public data, under its names, on which to try the parts."""

from __future__ import annotations

import shutil
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.data import astronaut

from inr.formats.writing import write_grid
from inr.signals.grid import Grid


def write_data(folder: Path) -> Path:
    for name in ("kodak", "photos", "volumes", "real", "meshes"):
        (folder / name).mkdir(parents=True)
    for n in (1, 5, 19, 22):
        Image.fromarray(astronaut()[8 * n : 8 * n + 96, 150:278]).save(folder / "kodak" / f"kodim{n:02}.png")
    Image.fromarray(astronaut()[:160, 100:356]).save(folder / "photos" / "Path_2560x1600.jpg")

    rng = np.random.default_rng(0)
    for name in ("engine", "bonsai", "heptane", "CT_pitch", "vorticity"):
        clouds = gaussian_filter(rng.standard_normal((32, 32, 32), np.float32), 2)
        samples = clouds if name == "vorticity" else np.clip(255 * clouds / clouds.max(), 0, 255).astype(np.uint8)
        write_grid(Grid.of(samples, "xyz"), folder / "volumes" / f"{name}.nii.gz")

    for name in ("693_J2KR", "pcasl"):
        shutil.copy(folder / "volumes" / "engine.nii.gz", folder / "real" / f"{name}.nii.gz")
    radiance = np.exp(astronaut()[:96, 150:278] / 30).astype(np.float16)
    write_grid(Grid.of(radiance, "yxc", colour="rgb"), folder / "real" / "KernerEnvCube.exr")

    ball, meshes = trimesh.creation.icosphere(4), folder / "meshes"
    ball.vertices *= 1 + 0.15 * np.sin(5 * ball.vertices).prod(axis=1, keepdims=True)
    for name, twin in (("armadillo.obj", "fandisk.obj"), ("lucy.ply", "dragon.ply")):
        ball.export(meshes / name)
        shutil.copy(meshes / name, meshes / twin)
    return folder
