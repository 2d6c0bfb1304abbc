"""The object that users hold: a fitted signal that can be queried, decoded and saved."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from inr.errors import InrError
from inr.formats.signals import grid_kind
from inr.formats.tables.columns import with_column_names
from inr.kernels.orders import hessian_positions
from inr.models import resampling
from inr.models.frame import Frame
from inr.models.interpolation import Interpolant
from inr.models.model import Box, Model, Overlay, SampledModel, box_shape
from inr.models.resampling import Region, Scale
from inr.models.sparse import SparseModel
from inr.models.spline import Spline
from inr.runtime.files import PathLike
from inr.runtime.memory import require_memory
from inr.signals.grid import MAX_AXES, GridInfo
from inr.signals.shape import TRIMESH_UNITS

if TYPE_CHECKING:
    import torch
    import trimesh

    from inr.codec.sections import Encoded
    from inr.models.exterior import Exterior
    from inr.models.surface import SurfaceSettings

DEFAULT_RESOLUTION = 256


class Field:
    """A function from D coordinates to C values, with exact derivatives.

    A grid's coordinates are its array indices and its values are physical ones. A shape's coordinates and distances are
    in the mesh's own units, negative inside. Queries take arrays or tensors and give back the same kind. `inr.fit`,
    `inr.load` and `Field.from_torch` make a field. After a fit, `report` holds the metrics of the written file.

    Args:
        model: The function on the unit cube, alone or with its bytes in a file.
        frame: What turns the model's coordinates and values into those of the signal.
    """

    def __init__(self, model: Model | Encoded, frame: Frame) -> None:
        self._model = model
        self.frame = frame
        self._interpolant: Interpolant | None = None
        self.overlays: list[Overlay] = []
        self.anchors: np.ndarray | None = None
        """Balls inside a shape, which carry its distances beyond its box."""
        self.surface: SurfaceSettings | None = None
        """How a shape's solid was defined, and how its default mesh is made."""
        self.report: dict[str, Any] = {}
        """What `inr.fit` measured on the written file. Empty for a loaded field."""

    @property
    def model(self) -> Model:
        return self._model if isinstance(self._model, Model) else self._model.model

    @property
    def encoded(self) -> Encoded | None:
        """The model's bytes, if it has been quantised or was read from a file."""
        return None if isinstance(self._model, Model) else self._model

    @property
    def interpolant(self) -> Interpolant | None:
        """What answers a grid's queries, so that they agree with its samples. None where the model does that itself."""
        is_stored = isinstance(self.model, Spline) and bool(self.encoded or self.overlays)
        if self.frame.grid is None or not (is_stored or isinstance(self.model, SampledModel)):
            return None
        if self._interpolant is None or self._interpolant.overlays != self.overlays:
            self._interpolant = Interpolant(self.model, self.frame, self.overlays)
        return self._interpolant

    def as_spline(self) -> tuple[Spline, Frame]:
        """The field as levels of terms, and the frame that gives their values a meaning."""
        if interpolant := self.interpolant:
            return interpolant.as_spline(), interpolant.frame
        return self.model.as_spline(), self.frame

    def with_model(self, model: Model | Encoded) -> Field:
        """A field of another model, with this one's frame, overlays and anchors."""
        field = Field(model, self.frame)
        field.overlays = list(self.overlays)
        field.anchors = self.anchors
        field.surface = self.surface
        return field

    @property
    def dims(self) -> int:
        """D, the number of coordinates."""
        return self.frame.dims

    @property
    def channels(self) -> int:
        """C, the number of values at each point."""
        return self.frame.channels

    @property
    def kind(self) -> str:
        """image, volume, shape, or field for anything else."""
        if (info := self.frame.grid) is not None:
            return grid_kind(info)
        return "shape" if self.frame.is_shape else "field"

    @property
    def bounds(self) -> np.ndarray:
        """(2, D): the lowest and highest coordinates. Beyond them points are clamped, except for a shape."""
        return self.frame.bounds.copy()

    @property
    def affine(self) -> np.ndarray:
        """The homogeneous matrix from the field's coordinates to the world."""
        return np.eye(self.dims + 1) if self.frame.grid is None else self.frame.grid.affine

    @property
    def unit(self) -> str | None:
        """The world's unit of length, such as "mm". None if the input did not say."""
        return self.frame.length_unit if self.frame.grid is None else self.frame.grid.unit

    @property
    def parameters(self) -> int:
        """How many fitted numbers the model has."""
        return self.model.parameters

    def __call__(self, points: Any) -> Any:
        """The values at `points`: (..., D) -> (..., C)."""
        return self._query(points, 0)

    def gradient(self, points: Any) -> Any:
        """The first derivatives at `points`: (..., D) -> (..., C, D)."""
        return self._query(points, 1)

    def hessian(self, points: Any) -> Any:
        """The second derivatives at `points`: (..., D) -> (..., C, D, D)."""
        return self._query(points, 2)

    def value_and_gradient(self, points: Any) -> tuple[np.ndarray, np.ndarray]:
        """The values and the gradient at `points`, as arrays, from one pass."""
        value, gradient = self.derivatives(points, 1)
        return value, gradient

    def derivatives(self, points: Any, highest: int) -> list[np.ndarray]:
        """The value, then the gradient and the Hessian as far as `highest` is 1 or 2, as float64 arrays."""
        array = self._checked(points)
        flat = array.reshape(-1, self.dims)
        value_map, hessian = self.frame.value_map, hessian_positions(self.dims)
        if interpolant := self.interpolant:
            results = value_map.chain(interpolant.derivatives(flat, highest), highest, hessian)
        else:
            results = value_map.derivatives(self.model.derivatives(self.frame, flat, highest), highest, hessian)
        results = [np.ascontiguousarray(result) for result in results]
        if self._exterior is not None:
            results = [result[:, None] for result in self._exterior.extend(flat, [result[:, 0] for result in results])]
        if np.isnan(flat.max(initial=0)):
            for result in results:
                result[np.isnan(flat).any(axis=1)] = np.nan
        return [result.reshape(*array.shape[:-1], *result.shape[1:]) for result in results]

    def to_array(self, region: Region | None = None, scale: Scale = 1, resolution: int | None = None) -> np.ndarray:
        """The samples, with the input's axes and type.

        Args:
            region: For each axis, a (start, stop) pair of input indices without `stop`, a slice, or None for all.
            scale: Output samples for each input sample: one number, or one for each axis. The extent stays the same.
            resolution: For a field that is not of a grid, the number of cells along the longest side of its box.
        """
        info, slabs = self.to_slabs(region, scale, resolution)
        require_memory(math.prod(info.shape) * info.channels * info.physical_dtype.itemsize, "decoding the array")
        first = info.physical(next(slabs))
        if len(first) == info.shape[0]:
            return info.to_user(first)
        out, filled = np.empty((*info.shape, info.channels), first.dtype), len(first)
        out[:filled] = first
        for slab in slabs:
            out[filled : filled + len(slab)] = info.physical(slab)
            filled += len(slab)
        return info.to_user(out)

    def to_slabs(
        self, region: Region | None = None, scale: Scale = 1, resolution: int | None = None
    ) -> tuple[GridInfo, Iterator[np.ndarray]]:
        """`to_array` a part at a time: the result's description, and its stored samples, (..., C), cut along axis 0.

        Args:
            region, scale, resolution: As for `to_array`.
        """
        frame = self.frame
        if frame.grid is not None and resolution is not None:
            raise InrError("a resolution is for shapes; give a grid a scale")
        info = frame.grid or self._covering_grid(DEFAULT_RESOLUTION if resolution is None else resolution)
        box = resampling.region_box(region, info.shape)
        shape = resampling.scaled_shape(box, scale)
        result = info.resampled([(interval.start, interval.stop) for interval in box], shape)
        per_index = 0 if frame.grid is not None and shape == box_shape(box) else 256  # Positions and their weights.
        require_memory(16 * math.prod(shape[1:]) * info.channels + per_index * sum(shape), "decoding a slice")
        if frame.grid is None:
            return result, resampling.covering_slabs(self.model, frame, result)
        return result, resampling.slabs(self, box, shape)

    def read(self, box: Box) -> np.ndarray:
        """A grid's stored samples in `box`, (..., C)."""
        samples = self.model.read(self.frame, box)
        for overlay in self.overlays:
            overlay.apply(box, samples)
        return samples

    @property
    def mesh_resolution(self) -> int:
        """A cell to each span of the finest level, so that a mesh loses no wall which the field holds."""
        spline = self.model.as_spline() if isinstance(self.model, SparseModel) else self.model
        levels = spline.levels if isinstance(spline, Spline) else []
        finest = max((max(level.lattice.spans) for level in levels), default=0)
        return min(max(finest, DEFAULT_RESOLUTION), 4 * DEFAULT_RESOLUTION)

    def to_mesh(self, resolution: int | None = None) -> trimesh.Trimesh:
        """A shape's surface: watertight and facing outward.

        `resolution` is the cells along the longest side of the box. Without it, a field that was fitted to a tolerance
        gets a mesh within that, whose cells are small only at thin walls and sharp edges.
        """
        import trimesh

        metadata = {} if self.unit is None else {"units": TRIMESH_UNITS[self.unit]}
        return trimesh.Trimesh(*self.mesh_arrays(resolution), process=False, metadata=metadata)

    def mesh_arrays(self, resolution: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The vertices and faces of `to_mesh`."""
        from inr.geometry.meshing import extract_mesh

        distance, _ = self.distance_queries()
        if resolution is None and self.surface is not None and self.surface.cell:
            mesh = self.surface.mesh(self.model, self.frame)
        else:
            mesh = extract_mesh(distance, self.bounds, self.mesh_resolution if resolution is None else resolution)
        if not len(mesh[1]):
            raise InrError("the field has no surface at this resolution; try a higher one")
        return mesh

    def render(self, size: int = 768) -> np.ndarray:
        """A shaded picture of a shape, `size` pixels a side: (size, size, 3) uint8."""
        from inr.viz.rendering import render

        return render(*self.distance_queries(), self.bounds, size)

    def distance_queries(self) -> tuple[Any, Any]:
        """A shape's (N, 3) -> (N,) distance and (N, 3) -> (N, 3) gradient."""
        if self.frame.grid is not None or (self.dims, self.channels) != (3, 1):
            raise InrError(f"only a shape has a surface, and this is a fitted {self.kind}; decode it to an array")
        return (lambda points: self(points)[:, 0]), (lambda points: self.gradient(points)[:, 0])

    def save(self, path: PathLike, force: bool = False, *, psnr: float | None = None, bytes: int | None = None) -> None:
        """Write a .inrz or a .safetensors file. It appears only when it is complete.

        Args:
            path: Its suffix picks the format.
            force: Replace a .safetensors file that another program wrote.
            psnr: Write the smallest .inrz that has this quality, in dB against this field.
            bytes: Write the best .inrz of at most this size.
        """
        from inr.export.files import save

        if psnr is None and bytes is None:
            return save(self, path, force)
        from inr.export.quantising import check_target
        from inr.recipes.shrinking import shrunk

        check_target(path, psnr, bytes)
        return save(shrunk(self, psnr, bytes), path, force)

    def to_torch(self) -> torch.nn.Module:
        """A trainable copy of the smooth field inside its bounds, with the same coordinates and values."""
        from inr.bridge.modules import to_module

        return to_module(self)

    @staticmethod
    def from_torch(module: torch.nn.Module, like: Any = None) -> Field:
        """A field from a torch module.

        Args:
            module: What `to_torch` gave, or a layer or network of `inr.nn`.
            like: A field or a datamodule of the signal. The unit cube then stands for its box, and the network's
                outputs for its normalised values. Its missing samples and its distances beyond the box carry over.
        """
        from inr.bridge.modules import to_field

        field = to_field(module, None if like is None else like.frame)
        field.anchors = getattr(like, "anchors", None)
        field.surface = like.surface if isinstance(like, Field) else getattr(like, "surface_settings", None)
        field.overlays = [overlay for overlay in getattr(like, "overlays", ()) if not overlay.rests_on_model]
        return field

    def __getstate__(self) -> dict[str, Any]:
        """What has been encoded is pickled as its bytes, without the arrays, caches and locks of its decoded form."""
        state = {name: value for name, value in vars(self).items() if name != "_exterior"}
        state["_interpolant"] = None
        state["overlays"] = [overlay.section for overlay in self.overlays]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        from inr.codec.sections import decode_overlay

        vars(self).update(state)
        self.overlays = [decode_overlay(tag, payload, state["frame"].grid) for tag, payload in state["overlays"]]

    def __repr__(self) -> str:
        info = self.frame.grid
        size = f"{' x '.join(map(str, info.shape))} {info.dtype}" if info else f"{self.dims}-D"
        return f"<inr.Field: {self.kind}, {size}, {self.channels} channel{'s' * (self.channels > 1)}>"

    def _repr_html_(self) -> str | None:
        from inr.viz.page import to_notebook

        return to_notebook(self)

    @functools.cached_property
    def _exterior(self) -> Exterior | None:
        if self.anchors is None:
            return None
        from inr.models.exterior import Exterior

        return Exterior(self.anchors, self.frame.bounds)

    def _covering_grid(self, resolution: int) -> GridInfo:
        if resolution < 1 or self.dims > MAX_AXES:
            raise InrError(f"cannot sample {self.dims} axes at resolution {resolution}; query the field at points")
        extent = self.frame.extent
        shape = np.maximum(1, np.rint(extent / extent.max() * resolution))
        spacing, axes = extent / shape, "xyzt"[: self.dims] + "c" * (self.channels > 1)
        origin = tuple((self.frame.bounds[0] + spacing / 2).tolist())
        sizes = tuple(int(n) for n in shape)
        steps = tuple(spacing.tolist())
        info = GridInfo(sizes, self.channels, "float32", axes, spacing=steps, origin=origin, unit=self.unit)
        return info if self.frame.names is None else with_column_names(info, self.frame.names)

    def _checked(self, points: Any) -> np.ndarray:
        try:
            array = np.asarray(points)
        except ValueError as error:
            raise InrError(f"points must be an array of shape (N, {self.dims})") from error
        if array.dtype.kind not in "fiu" or array.ndim == 0 or array.shape[-1] != self.dims:
            raise InrError(
                f"points are {array.dtype} of shape {array.shape}; give real numbers of shape (N, {self.dims})"
            )
        return np.require(array, np.float32 if array.dtype == np.float32 else np.float64, ["C", "A", "W"])

    def _query(self, points: Any, order: int) -> Any:
        if "torch" in sys.modules and isinstance(points, sys.modules["torch"].Tensor):
            from inr.bridge.tensor_queries import query_tensor

            return query_tensor(self, points, order)
        return self.derivatives(points, order)[order]
