"""Adds any missing golden files to tests/golden. It never replaces one."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import runpy
from collections.abc import Callable
from pathlib import Path

import numpy as np
import skimage.data
import trimesh

import inr
from inr.codec import container
from inr.codec.networks import Network
from inr.codec.repaired import encode_repaired, stored
from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.models.record import record_of
from inr.models.spline import Spline
from inr.signals import headers
from inr.signals.grid import Grid
from inr.signals.scattered import Scattered

FOLDER = Path(__file__).parents[1] / "tests" / "golden"


def makers() -> dict[str, Callable[[], inr.Field]]:
    photo = skimage.data.astronaut()[60:156, 170:290]
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in (35, 22, 33)), indexing="ij")
    volume = (np.tanh(9 * (0.7 - np.hypot(x, y))) * np.sign(np.sin(14 * z)) + x * y).astype(np.float32)
    holed = volume[:, :, :6].copy()
    holed[3:12, 4:9], holed[20, 20, 2], holed[21, 3, 3] = np.nan, 1e30, -np.inf
    clear = np.dstack([photo[:40, :40], np.clip(np.indices((40, 40)).sum(0) * 9 - 200, 0, 255).astype(np.uint8)])
    in_time = (np.stack([volume[::2, ::2, ::2], -volume[1::2, ::2, ::2][[0, *range(17)]]] * 2) * 900).astype(np.int16)
    brief, points = {"steps": 100}, np.random.default_rng(0).random((500, 2))
    return {
        "photo": lambda: inr.fit(photo, params=2500),
        "alpha": lambda: inr.fit(clear, psnr=33),
        "volume": lambda: inr.fit(
            Grid.of(volume, "xyz", spacing=(0.5, 2.0, 3.0), unit="mm"), psnr=40, solver={"coarse": 4}
        ),
        "time": lambda: inr.fit(in_time, axes="tzyx", params=1500),
        "bounded": lambda: inr.fit(holed, axes="zyx", max_error=0.02),
        "line": lambda: inr.fit(volume[:, :, 9].ravel(), psnr=30),
        "labels": lambda: inr.fit(volume.round().astype(np.int8)),
        "samples": lambda: inr.fit(volume[:9, :12, 3], max_error=0),
        "global": lambda: inr.fit(photo, "image-global", model={"rank": 5, "grid": 20, "hidden": [8, 8]}, train=brief),
        "scattered": lambda: inr.fit(points=points, values=np.sin(3 * points), train=brief),
        "shape": lambda: inr.fit(trimesh.creation.torus(2, 0.7), bytes=1500, train={"steps": 300}),
        "pyramid": lambda: inr.fit(trimesh.creation.cone(1, 3), "sdf-compact", bytes=2500, train={"steps": 600}),
        "tolerance": lambda: inr.fit(trimesh.Trimesh([[0, 0, 0], [9, 0, 1], [0, 1, 2]], [[0, 1, 2]]), max_error=0.3),
        "cascade": in_colour,
        "mended": with_repairs,
        "millimetres": in_millimetres,
        "declared": declared,
        "lapped": lambda: inr.fit(skimage.data.astronaut()[60:143, 170:240], psnr=34),
        "bands": bands,
        "table": lambda: inr.fit(
            Scattered.of(points, np.sin(3 * points[:, 0]), ("x", "y (µm)", "=height")), params=300
        ),
        "measured": measured,
        "relative": lambda: inr.fit((volume[:20, :, 4:9] * 3e4).astype(np.int32), axes="zyx", relative_error=0.01),
        "quiet": lambda: inr.fit(
            skimage.data.camera()[100:140, 200:240] * np.repeat([[1.1], [0.1], [0.01], [1.1]], 10, 0) + 900
        ),
        "terms": lambda: inr.fit(
            np.multiply.outer(np.sqrt(1 + np.eye(3, 2)), volume[::5, ::3, ::3]) ** 3, max_error=0.01
        ),
        "function": lambda: inr.fit(
            lambda x: np.sin(x @ np.arange(10).reshape(5, 2) / 9), bounds=([0] * 5, 1), psnr=50
        ),
        "coordinates": with_coordinates,
        "siren": lambda: inr.fit(photo, "image-global", params=300, model={"kind": "siren"}, train=brief),
    }


def with_repairs() -> inr.Field:
    field = inr.load(FOLDER / "v1-shape.inrz")
    sizes, rng = record_of(field).model.as_spline().levels[-1].lattice.sizes, np.random.default_rng(0)
    assert record_of(field).encoded is not None
    payload = encode_repaired(
        record_of(field).encoded.section, sizes, rng.integers(sizes, size=(200, 3)), stored(rng.normal(0, 0.1, 200))
    )
    return inr.Field(record_of(field).with_model(Encoded(Tag.REPAIRED, payload, field.frame)))


def in_colour() -> inr.Field:
    cone = trimesh.creation.cone(1, 3)
    cone.visual.face_colors = np.rint(127 * (1 + cone.face_normals)).astype(np.uint8)
    return inr.fit(cone, max_error=0.05, colour={"psnr": 28})


def in_millimetres() -> inr.Field:
    field = inr.load(FOLDER / "v1-shape.inrz")
    field.frame = dataclasses.replace(field.frame, length_unit="mm")
    return field


def bands() -> inr.Field:
    """A lapped volume whose channels are mixed in two groups."""
    colours = skimage.data.astronaut()[60:126, 170:240].reshape(3, 22, 70, 3).astype(np.float32)
    spectra = np.cos(np.outer([1, 2, 3], np.arange(35)) / 20).astype(np.float32)
    return inr.fit(colours @ spectra, axes="zyxc", psnr=30)


def declared() -> inr.Field:
    """Every field that version 3 adds to a grid's description."""
    pixels = skimage.data.astronaut()[60:92, 170:210, :2].astype(np.uint16) * 4
    pixels[:5, :9] = 1023
    header = headers.keep("tiff", {"GeoKeyDirectoryTag": (1, 1, 0, 0), "GeoAsciiParamsTag": "WGS 84|"})
    details = {"colour": "grey+alpha", "white": 1023, "inverted": True, "straight_alpha": True, "header": header}
    return inr.fit(Grid.of(pixels, "yxc", nodata=(1023,), labels=(1,), value_unit="K", **details), psnr=35)


def measured() -> inr.Field:
    """A channel that spans decades, one with a fill code, both mostly zero, and one of labels."""
    grey = skimage.data.camera()[80:128, 200:256].astype(np.float32)
    y, x = np.indices(grey.shape)
    inside = np.hypot(y - 24, x - 28) < 13
    channels = np.exp(x / 2 + grey / 100) * inside, np.where(y < 15, -9999, grey + 0.25) * inside, y // 9 * 77 + x // 11
    return inr.fit(np.stack(channels).astype(np.float32), axes="cyx")


def with_coordinates() -> inr.Field:
    import xarray

    lat, days = np.linspace(50, 40.5, 20, dtype="f4"), np.arange("2001-01", "2001-10", dtype="M8[M]").astype("M8[ns]")
    labels = {"time": days, "lat": ("lat", lat, {"units": "degrees_north"}), "month": ("time", [*"JFÄAMJJAS"])}
    labels["product"] = ("lat", "time"), lat[:, None] * np.arange(9, dtype="f4")
    values = np.sin(lat) * np.arange(9)[:, None]
    return inr.fit(xarray.DataArray(values, labels, ("time", "lat"), "tas", {"units": "K"}), max_error=0.01)


def networks() -> dict[str, Callable[[], inr.Field]]:
    """Untrained models, one for each thing that the section for networks can hold."""
    import torch

    torch.manual_seed(0)
    head = torch.nn.Linear(4, 5), torch.nn.ReLU(), torch.nn.Linear(5, 2), torch.nn.Sigmoid()
    models = {
        "head": torch.nn.Sequential(inr.nn.SplineEncoding(2, 9, 3, 2, 2, (-1, 1), rank=3), *head),
        "small-hashgrid": inr.nn.HashGrid(2, 1, 30, 24, 3, 6),
        "fourier": inr.nn.FourierFeatures(2, 1, 6, 2, 40),
    }
    models["hashed"] = inr.nn.SplineEncoding(3, 16, rank=2, params=700, hidden=(5,), out_features=2)
    models["scales"] = inr.nn.SeparableSpline(2, 3, 4, out_features=2)
    models["scales"].weights.data[1] *= 1e-3
    models["faces"] = inr.nn.BoundaryMask(inr.nn.SplineNetwork.separable(2, 2, 3), faces=[(0, "low"), (1, "high")])
    for table in (*models["small-hashgrid"].features, models["hashed"].hashed.table):
        torch.nn.init.normal_(table)
    return {name: functools.partial(inr.Field.from_torch, model) for name, model in models.items()}


def write_chunks(path: Path) -> None:
    """A Zarr array with an edge chunk, and with samples that are rounded to a lattice and moved on it."""
    import zarr

    from inr.zarr import InrCodec

    grey = skimage.data.camera()[100:140, 200:240].astype(np.float32)
    settings: dict = {"serializer": InrCodec(max_error=4), "compressors": None, "fill_value": np.nan}
    array = zarr.create_array(path, shape=(40, 40), dtype="f4", chunks=(32, 40), **settings)
    array[:, :36] = grey[:, :36]
    array[4:30:2, 5:] = grey[4:30:2, :35]
    array[9, 9] = -1
    array[32:39] = grey[32:39]
    np.save(path.with_suffix(".npy"), array[...])


def write_collection(path: Path) -> None:
    sizes = {"rank": 6, "spans": 4, "hidden": 3, "modulation": 4}
    boxes = [trimesh.creation.box((n, 2, 3)) for n in (1, 2, 4)]
    collection = inr.fit_collection(boxes, 6, collection=sizes, train={"steps": 100}, output=path)
    points = np.random.default_rng(0).uniform(-1, 1, (40, 3))
    values = [collection.field(code)(points) for code in collection.codes]
    np.savez_compressed(path.with_suffix(".npz"), points=points, values=values)


def write_variables(path: Path) -> None:
    """Two variables that share a smooth 2-D coordinate."""
    import xarray

    y, x = np.mgrid[:16, :20] / 99
    variables = {"u": (("y", "x"), np.sin(9 * x) + y), "v": (("y", "x"), np.cos(9 * y) + x)}
    path.parent.mkdir(exist_ok=True)
    inr.fit(xarray.Dataset(variables, {"lat": (("y", "x"), 40 + np.sin(y + x * y))}), max_error=0.01, output=path)
    found = xarray.load_dataset(path).variables
    np.savez_compressed(
        path.with_suffix(".npz"), allow_pickle=False, **{str(name): found[name].values for name in found}
    )


def main() -> None:
    if not (collection := FOLDER / "collections" / "v4-boxes.inrz").exists():
        collection.parent.mkdir()
        write_collection(collection)
    for name, write in (("v4-chunks.zarr", write_chunks), ("datasets/v4-variables.inrz", write_variables)):
        if not (FOLDER / name).exists():
            write(FOLDER / name)
    model_alone = runpy.run_path(str(FOLDER.with_name("golden_values.py")))["model_alone"]
    for name, make in (makers() | networks()).items():
        if not any(FOLDER.glob(f"v*-{name}.inrz")):
            data = container.encode(record_of(make()))
            path = FOLDER / f"v{data[len(container.MAGIC)]}-{name}.inrz"
            path.write_bytes(data)
            field = inr.load(path)
            points = np.random.default_rng(0).uniform(
                *(field.bounds * 1.2 - 0.2 * field.bounds[::-1]), (40, field.dims)
            )
            arrays = {"points": points, "values": model_alone(field)(points), "affine": field.affine}
            if field.frame.grid and not isinstance(record_of(field).model, Spline | Network):
                arrays["sha256"] = np.array(hashlib.sha256(field.to_array().tobytes()).hexdigest())
            np.savez_compressed(path.with_suffix(".npz"), allow_pickle=False, **arrays)
            print(path.name, path.stat().st_size, record_of(field).model.describe())


if __name__ == "__main__":
    main()
