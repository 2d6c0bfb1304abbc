"""The objects that users hold: a fitted signal that can be queried, decoded and saved, and a dataset of them."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from inr.codec import variables
from inr.codec.sections import decode_overlay
from inr.errors import InrError
from inr.export import files
from inr.models.queries import Queries
from inr.models.record import Record, record_of
from inr.models.resampling import Region, Scale
from inr.runtime.files import PathLike, suffix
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
        self._record, self.frame, self.report = record, record.frame, record.report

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

    def to_mesh(self, resolution: int | None = None, level: float = 0.0) -> trimesh.Trimesh:
        """A shape's surface: watertight and facing outward, with vertex colours if it has any.

        Args:
            resolution: The cells along the longest side of the box. Without it, a field that was fitted to a tolerance
                gets a mesh within that, whose cells are small only at thin walls and sharp edges.
            level: The distance at which to take the surface, in the shape's units: an offset, outward if positive.
        """
        import trimesh

        from inr.models.shapes import coloured_mesh

        vertices, faces, colours = coloured_mesh(self._record, resolution, level)
        colours = None if colours is None else np.rint(255 * colours).astype(np.uint8)
        metadata = {} if self.unit is None else {"units": TRIMESH_UNITS[self.unit]}
        return trimesh.Trimesh(vertices, faces, vertex_colors=colours, process=False, metadata=metadata)

    def closest_point(self, points: Any) -> Any:
        """The surface's nearest points to `points`: (..., 3) -> (..., 3). The first call makes the default mesh."""
        return self._of_shape("closest_points", points)

    def raycast(self, origins: Any, directions: Any) -> Any:
        """How far each ray goes until it crosses a shape's surface, or infinity: (..., 3) -> (...).

        Args:
            origins: They may lie anywhere. From inside, a ray hits where it leaves.
            directions: Of any length but zero. They broadcast with the origins.
        """
        return self._of_shape("ray_hits", origins, directions)

    def colour(self, points: Any) -> Any:
        """The sRGB colours, from 0 to 1, of a shape's surface at or nearest to `points`: (..., 3) -> (..., 3)."""
        return self._of_shape("colours_at", points)

    def render(self, size: int = 768) -> np.ndarray:
        """A shaded picture of a shape, `size` pixels a side: (size, size, 3) uint8."""
        from inr.viz.rendering import render_field

        return render_field(self._record, size)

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
        from inr.recipes.runner import shrunk

        check_target(path, psnr, bytes)
        return files.save(shrunk(self._record, psnr, bytes), path, force)

    def to_torch(self) -> torch.nn.Module:
        """A trainable copy of the smooth field inside its bounds, with the same coordinates and values."""
        from inr.bridge.modules import to_module

        return to_module(self._record)

    @staticmethod
    def from_torch(module: torch.nn.Module, like: Any = None) -> Field:
        """A field from a torch module. It is compared with the module's own `forward`, and refused if they differ.

        Args:
            module: What `to_torch` gave, or a layer or network of `inr.nn`.
            like: A field or a datamodule of the signal. The unit cube then stands for its box, and the network's
                outputs for its normalised values. Its missing samples and its distances beyond the box carry over.
                A module with another number of outputs takes only its coordinates, and keeps its own values.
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
        grid = state["record"].frame.grid
        self._record.overlays = [decode_overlay(tag, data, grid) for tag, data in state["overlays"]]

    def __repr__(self) -> str:
        info = self.frame.grid
        size = f"{' x '.join(map(str, info.shape))} {info.dtype}" if info else f"{self.dims}-D"
        return f"<inr.Field: {self.kind}, {size}, {self.channels} channel{'s' * (self.channels > 1)}>"

    def _repr_html_(self) -> str | None:
        from inr.viz.page import to_notebook

        return to_notebook(self._record)

    def _of_shape(self, query: str, *given: Any) -> Any:
        """A function of `inr.models.shapes` on rows of three. A tensor gives a tensor, with no gradient."""
        from inr.models import shapes

        self._record.distance_queries()
        on_host = (each.detach().cpu().double() if hasattr(each, "detach") else each for each in given)
        arrays = [self._record.checked(each) for each in on_host]
        try:
            arrays = list(np.broadcast_arrays(*arrays))
        except ValueError as error:
            raise InrError(f"origins {arrays[0].shape} and directions {arrays[1].shape} do not match") from error
        result = getattr(shapes, query)(self._record, *(np.float64(each.reshape(-1, 3)) for each in arrays))
        result = result.reshape(arrays[0].shape[:-1] + result.shape[1:])
        return given[0].new_tensor(result) if hasattr(given[0], "detach") and given[0].is_floating_point() else result

    def _query(self, points: Any, order: int) -> Any:
        if "torch" in sys.modules and isinstance(points, sys.modules["torch"].Tensor):
            from inr.bridge.tensor_queries import query_tensor

            return query_tensor(self._record, points, order)
        return self.derivatives(points, order)[order]


class Variables(dict[str, Field]):
    """A dict with a `Field` for each variable of a dataset. `inr.fit` and `inr.load` give it."""

    @property
    def report(self) -> dict[str, Any]:
        """The `bytes` of their one file, and under `variables` the metrics of each, without its coordinates."""
        return {"variables": {name: field.report for name, field in self.items()}, "bytes": len(self._encoded())}

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write them to `path`, one .inrz file with each coordinate once. `force` is as for `Field.save`."""
        if suffix(path) != ".inrz":
            raise InrError(f"cannot write {path}: only a .inrz file holds several variables")
        files.write(self._encoded(), path, force)

    def _encoded(self) -> bytes:
        return variables.encode({name: record_of(field) for name, field in self.items()})
