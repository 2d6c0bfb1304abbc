"""All that a file holds of a fitted signal. The package works on records, and gives users an `inr.Field` of one."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from inr.errors import InrError
from inr.kernels.orders import hessian_positions
from inr.models import resampling
from inr.models.frame import Frame
from inr.models.interpolation import Interpolant
from inr.models.model import Model, Overlay, SampledModel, Stored
from inr.models.queries import Queries
from inr.models.resampling import Region, Scale
from inr.models.sparse import SparseModel
from inr.models.spline import Spline
from inr.models.surface import SurfaceSettings
from inr.runtime.memory import require_memory
from inr.signals.boxes import Box, box_shape
from inr.signals.grid import FEW_AXES, GridInfo
from inr.signals.scattered import with_column_names

if TYPE_CHECKING:
    from inr.models.exterior import Exterior
    from inr.models.octree import Octree

DEFAULT_RESOLUTION = 256
_COLUMNS = slice(1), slice(1, 4), slice(4, 13)


class Record(Queries):
    """`model` is a function on the unit cube, and `frame` turns its coordinates and values into the signal's."""

    def __init__(self, model: Model | Stored, frame: Frame) -> None:
        self._model = model
        self.frame = frame
        self._interpolant: Interpolant | None = None
        self.overlays: list[Overlay] = []
        self.anchors: np.ndarray | None = None
        """Balls inside a shape, which carry its distances beyond its box."""
        self.surface: SurfaceSettings | None = None
        """How a shape's solid was defined, and how its default mesh is made."""
        self.colours: Stored | None = None
        """A shape's second model, from the unit cube to sRGB. It holds near the surface."""
        self.report: dict[str, Any] = {}

    @property
    def model(self) -> Model:
        return self._model if isinstance(self._model, Model) else self._model.model

    @property
    def encoded(self) -> Stored | None:
        """The model's bytes, if it has been quantised or was read from a file."""
        return None if isinstance(self._model, Model) else self._model

    @property
    def interpolant(self) -> Interpolant | None:
        """What answers a grid's queries, so that they agree with its samples. None where the model does that itself."""
        is_stored = isinstance(self.model, Spline) and bool(self.encoded or self.overlays)
        is_stored |= any(overlay.rests_on_model for overlay in self.overlays)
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

    def with_model(self, model: Model | Stored) -> Record:
        """A record of another model, with this one's frame, overlays and anchors."""
        record = Record(model, self.frame)
        record.overlays = list(self.overlays)
        record.anchors, record.surface, record.colours = self.anchors, self.surface, self.colours
        return record

    @property
    def parameters(self) -> int:
        return self.model.parameters

    def derivatives(self, points: Any, highest: int) -> list[np.ndarray]:
        if highest not in (0, 1, 2):
            raise InrError(f"highest is {highest!r}; give 0, 1 or 2")
        array = self.checked(points)
        flat = array.reshape(-1, self.dims)
        if self._octree is not None:
            table, outside = self._octree.derivatives(flat, highest)
            if outside and self._exterior is not None:
                self._exterior.extend_in_place(flat, table)
            if outside and np.isnan(flat.max()):
                table[np.isnan(flat).any(axis=1)] = np.nan
            return [table[:, _COLUMNS[n]].reshape(*array.shape[:-1], 1, *[3] * n) for n in range(highest + 1)]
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

    def to_slabs(
        self, region: Region | None = None, scale: Scale = 1, resolution: int | None = None
    ) -> tuple[GridInfo, Iterator[np.ndarray]]:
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
            return result, resampling.covering_slabs(self._octree or self.model, frame, result)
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

    def mesh_arrays(self, resolution: int | None = None, level: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
        """The vertices and faces of `to_mesh`."""
        from inr.geometry.meshing import extract_mesh

        distance, _ = self.distance_queries()
        if not abs(level) < 1e6 * self.frame.extent.max():
            raise InrError(f"level is {level}; give a distance in the shape's units")
        bounds = self.bounds + max(level, 0) * np.array([[-1], [1]])
        if resolution is None and self.surface is not None and self.surface.cell:
            mesh = self.surface.mesh(self, bounds, level)
        else:
            cells = self.mesh_resolution if resolution is None else resolution
            mesh = extract_mesh(lambda points: distance(points) - level, bounds, cells)
        if not len(mesh[1]):
            where = "this level" if level else "this resolution; try a higher one"
            raise InrError(f"the field has no surface at {where}")
        return mesh

    def distance_queries(self) -> tuple[Any, Any]:
        """A shape's (N, 3) -> (N,) distance and (N, 3) -> (N, 3) gradient."""
        if self.frame.grid is not None or (self.dims, self.channels) != (3, 1):
            raise InrError(f"only a shape has a surface, and this is a fitted {self.kind}; decode it to an array")
        return (lambda points: self(points)[:, 0]), (lambda points: self.gradient(points)[:, 0])

    @functools.cached_property
    def _octree(self) -> Octree | None:
        if not self.frame.is_shape:
            return None
        from inr.models.octree import Octree

        return Octree.of(self.model, self.frame)

    @functools.cached_property
    def _exterior(self) -> Exterior | None:
        if self.anchors is None:
            return None
        from inr.models.exterior import Exterior

        return Exterior(self.anchors, self.frame.bounds)

    def _covering_grid(self, resolution: int) -> GridInfo:
        if resolution < 1 or self.dims > FEW_AXES:
            raise InrError(f"cannot sample {self.dims} axes at resolution {resolution}; query the field at points")
        extent = self.frame.extent
        shape = np.maximum(1, np.rint(extent / extent.max() * resolution))
        spacing, axes = extent / shape, "xyzt"[: self.dims] + "c" * (self.channels > 1)
        origin = tuple((self.frame.bounds[0] + spacing / 2).tolist())
        sizes, steps = tuple(map(int, shape)), tuple(spacing.tolist())
        info = GridInfo(sizes, self.channels, "float32", axes, spacing=steps, origin=origin, unit=self.unit)
        return info if self.frame.names is None else with_column_names(info, self.frame.names)

    def checked(self, points: Any) -> np.ndarray:
        try:
            array = np.asarray(points)
        except ValueError as error:
            raise InrError(f"points must be an array of shape (N, {self.dims})") from error
        if array.dtype.kind not in "fiu" or array.ndim == 0 or array.shape[-1] != self.dims:
            wanted = f"real numbers of shape (N, {self.dims})"
            raise InrError(f"points are {array.dtype} of shape {array.shape}; give {wanted}")
        dtype = np.float32 if array.dtype == np.float32 else np.float64
        return array if array.dtype == dtype and array.flags.carray else np.array(array, dtype, order="C")


def record_of(field: Queries) -> Record:
    """A user's `inr.Field` as its record, and a record as itself."""
    return vars(field).get("_record", field)
