"""The object that users hold: a fitted signal that can be queried, decoded and saved."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from inr.codec.sections import decode_overlay
from inr.export import files
from inr.models.queries import Queries
from inr.models.record import Record
from inr.models.resampling import Region, Scale
from inr.runtime.files import PathLike
from inr.signals.grid import GridInfo
from inr.signals.shape import TRIMESH_UNITS

if TYPE_CHECKING:
    import torch
    import trimesh


class Field(Queries):
    """A function from D coordinates to C values, with exact derivatives.

    A grid's coordinates are its array indices and its values are physical ones. A shape's coordinates and distances are
    in the mesh's own units, negative inside. Queries take arrays or tensors and give back the same kind. After a fit,
    `report` holds the metrics of the written file. `frame.grid` describes a grid: its axes, type, units and no-data.

    Args:
        record: What a file holds. `inr.fit`, `inr.load` and `Field.from_torch` give it.
    """

    def __init__(self, record: Record) -> None:
        self._record = record
        self.frame = record.frame
        self.report = record.report

    @property
    def parameters(self) -> int:
        """How many fitted numbers the model has."""
        return self._record.parameters

    def derivatives(self, points: Any, highest: int) -> list[np.ndarray]:
        return self._record.derivatives(points, highest)

    def to_slabs(
        self, region: Region | None = None, scale: Scale = 1, resolution: int | None = None
    ) -> tuple[GridInfo, Iterator[np.ndarray]]:
        return self._record.to_slabs(region, scale, resolution)

    def to_mesh(self, resolution: int | None = None) -> trimesh.Trimesh:
        """A shape's surface: watertight and facing outward.

        `resolution` is the cells along the longest side of the box. Without it, a field that was fitted to a tolerance
        gets a mesh within that, whose cells are small only at thin walls and sharp edges.
        """
        import trimesh

        metadata = {} if self.unit is None else {"units": TRIMESH_UNITS[self.unit]}
        return trimesh.Trimesh(*self._record.mesh_arrays(resolution), process=False, metadata=metadata)

    def render(self, size: int = 768) -> np.ndarray:
        """A shaded picture of a shape, `size` pixels a side: (size, size, 3) uint8."""
        from inr.viz.rendering import render

        return render(*self._record.distance_queries(), self.bounds, size)

    def save(self, path: PathLike, force: bool = False, *, psnr: float | None = None, bytes: int | None = None) -> None:
        """Write a .inrz or a .safetensors file. It appears only when it is complete.

        Args:
            path: Its suffix picks the format.
            force: Replace a .safetensors file that another program wrote.
            psnr: Write the smallest .inrz that has this quality, in dB against this field.
            bytes: Write the best .inrz of at most this size.
        """
        if psnr is None and bytes is None:
            return files.save(self._record, path, force)
        from inr.export.quantising import check_target
        from inr.recipes.shrinking import shrunk

        check_target(path, psnr, bytes)
        return files.save(shrunk(self._record, psnr, bytes), path, force)

    def to_torch(self) -> torch.nn.Module:
        """A trainable copy of the smooth field inside its bounds, with the same coordinates and values."""
        from inr.bridge.modules import to_module

        return to_module(self._record)

    @staticmethod
    def from_torch(module: torch.nn.Module, like: Any = None) -> Field:
        """A field from a torch module.

        Args:
            module: What `to_torch` gave, or a layer or network of `inr.nn`.
            like: A field or a datamodule of the signal. The unit cube then stands for its box, and the network's
                outputs for its normalised values. Its missing samples and its distances beyond the box carry over.
        """
        from inr.bridge.modules import to_record

        return Field(to_record(module, like))

    def __getstate__(self) -> dict[str, Any]:
        """What has been encoded is pickled as its bytes, without the arrays, caches and locks of its decoded form."""
        record = self._record.with_model(self._record.encoded or self._record.model)
        record.overlays, record.report = [], self.report
        return {"record": record, "overlays": [overlay.section for overlay in self._record.overlays]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Field.__init__(self, state["record"])
        self._record.overlays = [
            decode_overlay(tag, data, state["record"].frame.grid) for tag, data in state["overlays"]
        ]

    def __repr__(self) -> str:
        info = self.frame.grid
        size = f"{' x '.join(map(str, info.shape))} {info.dtype}" if info else f"{self.dims}-D"
        return f"<inr.Field: {self.kind}, {size}, {self.channels} channel{'s' * (self.channels > 1)}>"

    def _repr_html_(self) -> str | None:
        from inr.viz.page import to_notebook

        return to_notebook(self._record)

    def _query(self, points: Any, order: int) -> Any:
        if "torch" in sys.modules and isinstance(points, sys.modules["torch"].Tensor):
            from inr.bridge.tensor_queries import query_tensor

            return query_tensor(self._record, points, order)
        return self.derivatives(points, order)[order]
