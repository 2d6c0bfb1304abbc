"""The peers of the shape benchmark: networks, trained on the product's own samples and loss, and Draco."""

from __future__ import annotations

import contextlib
import itertools
import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from inr.datamodules import SdfDataModule
from inr.formats.meshes.reading import read_shape
from inr.geometry.solid import Solid
from inr.measures.shapes import ShapeTest
from inr.nn import HashGrid, Siren
from inr.training import SdfModule

TABLES = {"hash-137k": (1 << 12, 512), "hash-933k": (1 << 15, 1024)}
"""The entries of a level, and the cells of the finest."""
LABELS = {"hash-137k": 4_000_000, "hash-933k": 12_000_000, "siren": 4_000_000}
"""At least as many as the spline that each is compared with gets."""
HASH_LOSS = {"face_tolerance": 1, "tolerance": 1, "reach": 0.0007, "floor": 0.002}
"""Of those tried, the best for the small hash grid's IoU. It spares most of the work on the far field."""


@numba.njit(fastmath=True, cache=True)
def _interpolate(x: Any, cells: int, hashed: bool, table: Any, encoded: Any, backward: bool) -> None:
    """One level: fill `encoded`, (2, N), from `table`, (2, entries), or add its cotangent to the table."""
    p, q = (2654435761, 805459861) if hashed else (cells + 1, (cells + 1) ** 2)
    mask = table.shape[1] - 1
    for n in range(x.shape[1]):
        u, v, w = x[0, n] * np.float32(cells), x[1, n] * np.float32(cells), x[2, n] * np.float32(cells)
        i, j, k = min(int(u), cells - 1), min(int(v), cells - 1), min(int(w), cells - 1)
        u, v, w, one = u - np.float32(i), v - np.float32(j), w - np.float32(k), np.float32(1)
        first, second = (encoded[0, n], encoded[1, n]) if backward else (np.float32(0), np.float32(0))
        for corner in range(8):
            a, b, c = corner & 1, corner >> 1 & 1, corner >> 2
            share = (u if a else one - u) * (v if b else one - v) * (w if c else one - w)
            entry = np.uint64(
                ((i + a) ^ (j + b) * p ^ (k + c) * q) & mask if hashed else i + a + (j + b) * p + (k + c) * q
            )
            if backward:
                table[0, entry] += share * first
                table[1, entry] += share * second
            else:
                first += share * table[0, entry]
                second += share * table[1, entry]
        if not backward:
            encoded[0, n], encoded[1, n] = first, second


class _Encode(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, grid: HashGrid, x: Tensor, *tables: Tensor) -> Tensor:
        ctx.grid, ctx.x = grid, x.numpy()
        encoded = torch.empty(2 * len(tables), x.shape[1])
        _each_level(ctx, [table.detach() for table in tables], encoded, False)
        return encoded

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        tables = [torch.zeros_like(table) for table in ctx.grid.features]
        _each_level(ctx, tables, cotangents[0].contiguous(), True)
        return None, None, *tables


def _each_level(ctx: Any, tables: list[Tensor], encoded: Tensor, backward: bool) -> None:
    for cells, table, rows in zip(ctx.grid.cells, tables, encoded.split(2)):
        _interpolate(ctx.x, cells, (cells + 1) ** 3 > ctx.grid.table, table.numpy(), rows.numpy(), backward)


class CompiledHashGrid(HashGrid):
    """The same function as a 3-D `HashGrid` whose table is a power of two, several times faster on a CPU."""

    def encode(self, points: Tensor) -> Tensor:
        return _Encode.apply(self, points.T.contiguous().clamp(0, 1), *self.features).T

    def forward(self, points: Tensor) -> Tensor:
        hidden = self.encode(points).T
        for layer in self.mlp:  # With the points along the last axis, nothing is transposed.
            hidden = layer.bias[:, None].addmm(layer.weight, hidden) if isinstance(layer, nn.Linear) else layer(hidden)
        return hidden.T


def peer(name: str) -> nn.Module:
    if name == "siren":
        return Siren(3)
    grid, points = CompiledHashGrid(3, 1, *TABLES[name]), torch.rand(100, 3)
    torch.testing.assert_close(grid(points), grid.mlp(HashGrid.encode(grid, points)), atol=1e-7, rtol=1e-5)
    return grid


@contextlib.contextmanager
def without_denormals() -> Iterator[None]:
    """Adam's state for unused entries of a table would slow every step."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def train(module: pl.LightningModule, data: pl.LightningDataModule, callbacks: Sequence[pl.Callback] = ()) -> float:
    """Returns the processor seconds that it took."""
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    quiet: Any = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer, started = (
        pl.Trainer(accelerator="cpu", max_epochs=1, callbacks=list(callbacks), **quiet),
        time.process_time(),
    )
    trainer.fit(module, datamodule=data)
    return time.process_time() - started


def distance_of(model: nn.Module, data: SdfDataModule) -> Callable[[np.ndarray], np.ndarray]:
    """A network on the unit cube as (N, 3) -> (N,) distances, in the shape's own frame and units."""

    @torch.no_grad()
    def distance(points: np.ndarray) -> np.ndarray:
        unit = torch.from_numpy((points - data.frame.bounds[0]) / data.frame.extent).float()
        return torch.cat([model(part) for part in unit.split(1 << 14)])[:, 0].numpy() * data.frame.scale

    return distance


def trained_peer(name: str, mesh: Path, steps: int, batch: int, cache: Path) -> dict[str, float]:
    """Its measures, and the processor seconds of its training. They are kept in `cache`, as they take long to get."""
    record = cache / f"{name}-{mesh.stem}-{steps}x{batch}.json"
    if not record.exists():
        torch.manual_seed(0)
        data, model = SdfDataModule(mesh, batch, steps, labels=min(LABELS[name], steps * batch)), peer(name)
        _ = data.tensors
        with without_denormals():
            seconds, test = train(SdfModule(model, **HASH_LOSS), data), ShapeTest(data.solid)
        distance = distance_of(model, data)
        figures = {"iou_near": test.iou_near(distance), "box_error": test.box_error(distance), "seconds": seconds}
        cache.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps(figures | {"parameters": sum(p.numel() for p in model.parameters())}))
    return dict(json.loads(record.read_text()))


def draco_curve(mesh: Path, cache: Path) -> np.ndarray:
    """(settings, 2): mean surface distance over L, and bytes, for many face counts, decimators and quantisations."""
    import DracoPy
    import igl
    from fast_simplification import simplify

    record = cache / f"draco-{mesh.stem}.npy"
    if not record.exists():
        shape, curve = read_shape(mesh), []
        points = Solid(shape).sample_surface(10_000, np.random.default_rng(0))[0]
        for count, aggression in itertools.product(np.geomspace(8000, 48_000, 8).astype(int), (3, 5, 7)):
            vertices, faces = shape.vertices, np.asarray(shape.faces)
            for _ in range(3):  # One pass can stop short of the count.
                if len(faces) > 1.01 * count:
                    vertices, faces = simplify(vertices, faces, target_count=count, agg=aggression)
            for bits in (10, 11, 12):
                stream = DracoPy.encode(vertices, faces, quantization_bits=bits, compression_level=10)
                back = DracoPy.decode(stream)
                squares = igl.point_mesh_squared_distance(
                    points, np.array(back.points, float), np.array(back.faces, np.int64)
                )[0]
                curve.append((np.sqrt(squares).mean() / shape.longest_side, len(stream)))
        cache.mkdir(parents=True, exist_ok=True)
        np.save(record, curve)
    return np.asarray(np.load(record))
