"""What all fits of a shape start from: its solid, and its colours as a second cascade for each of three channels.

The colours are right near the surface alone. A step takes one level, in the patches where the error is above that of
the target. It ends when fresh points reach the target, or the levels or the bytes run out.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from inr.codec.cascade import AXES, Terms, decode_cascade, encode_cascade, encode_colours
from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.errors import InrError
from inr.geometry.meshing import function_mesh
from inr.geometry.solid import Solid, as_mesh
from inr.geometry.tree import TriangleTree
from inr.measures.shapes import ShapeTest
from inr.methods.base import Job
from inr.methods.shapes import TOLERANCE, ShapeMethod
from inr.methods.shapes.cascade import lattices
from inr.methods.shapes.decomposition import Decomposition, owners
from inr.methods.shapes.samples import field_of
from inr.models.frame import Frame
from inr.models.record import Record
from inr.models.shapes import blank_record
from inr.signals.function import Function
from inr.signals.shape import FILL, Shape, area_vectors, in_batches, norms
from inr.splines.lattice import Lattice
from inr.training.solver import Solver

_LEAST_TOLERANCE = 1e-5
_LEAST_FOR_FUNCTION = 5e-5
_MESHING = 0.15
"""Of the tolerance, for the mesh that takes a function's place."""
_COLOUR_SHARE = 0.25
"""The most of a budget of bytes."""
_SHELL = 1.3
"""An open surface's thickness, over the tolerance. Half of it is on each side, which leaves the fit some room."""
_THINNEST_SHELL = 0.008
"""Of the longest side, under a budget: two cells of its default mesh."""
_CHECKS = 100_000
_MARGIN = 0.2
"""In dB, for what the checks fail to show."""


class Subject:
    """What a job's signal and keys make: a solid, its file but for the model, and what fits its colours.

    An open surface becomes a shell within the tolerance or, under a `budget`, as thin as that can hold. With no
    `max_error`, the tolerance is this `share` of the longest side.
    """

    def __init__(self, method: ShapeMethod, job: Job, budget: int = 0, share: float = TOLERANCE) -> None:
        signal, options, given, self.spent = job.signal, method.shape, job.target.max_error, 0.0

        def require_least(least: float, what: str) -> None:
            if given is not None and given < least:
                raise InrError(f"max_error is {given:g}; for {what} it must be at least {least:.3g}")

        if isinstance(signal, Function):
            require_least(_LEAST_FOR_FUNCTION * np.ptp(signal.bounds, axis=0).max(), "a function in these bounds")
            signal, self.spent = function_mesh(signal, given and _MESHING * given, _MESHING * share)
        mesh = signal if options.room else as_mesh(signal)
        require_least(_LEAST_TOLERANCE * (side := mesh.longest_side), "this shape")
        self.tolerance = given or share * side
        thickness = _SHELL * self.tolerance
        if budget and not given:
            thickness = max(2 / math.sqrt(budget), _THINNEST_SHELL) * side
        self.solid = Solid(mesh, options.thickness or thickness, options.room)
        self.blank = blank_record(self.solid, job.target.bytes)
        self.test, colours = ShapeTest(self.solid), signal.colours if options.colour else None
        self._missing = {"missing_textures": ", ".join(colours.missing)} if colours and colours.missing else {}
        self.painters: list[Painter] = []
        if colours is not None and not colours.is_blank:
            error = 0.15 * self.tolerance / self.blank.frame.scale[0]
            most = _COLOUR_SHARE * (job.target.bytes or math.inf)
            self.painters = [Painter(signal, self.solid, error, most, method, job.seed)]

    def painted(self, field: Record) -> Record:
        if self.painters:
            field.colours = Encoded(Tag.COLOURS, self.painters[0].payload(), Frame.unit(3, 3))
        return field

    def colour_metrics(self, field: Record) -> dict[str, Any]:
        return self._missing | (self.painters[0].measure(field) if self.painters else {})

    def measure(self, field: Record) -> dict[str, Any]:
        return self.test.measure_field(field) | self.colour_metrics(field)


class Lookup:
    """The colours of a `shape` at its points that are nearest to any others, on the unit cube of its `solid`."""

    def __init__(self, shape: Shape, solid: Solid) -> None:
        assert shape.colours is not None
        self._colours, self._solid = shape.colours, solid.in_unit_cube
        points = (shape.vertices - solid.shape.box[0]) * FILL / solid.shape.longest_side
        if shape.faces is None:
            from scipy.spatial import KDTree

            self._cloud = KDTree(points, balanced_tree=False)
        else:
            self._rows = np.flatnonzero(area_vectors(points[shape.faces]).any(axis=1))
            self._tree = TriangleTree(points[shape.faces[self._rows]])

    def __call__(self, points: np.ndarray) -> list[np.ndarray]:
        """The nearest points of the surface, and the (N, 3) colours there."""
        return in_batches(self._of_cloud if hasattr(self, "_cloud") else self._of_mesh, points, 1 << 14)

    def _of_mesh(self, points: np.ndarray) -> list[np.ndarray]:
        closest, index = self._tree.nearest(np.asarray(points, np.float64))
        offsets = self._tree.triangles[index] - closest[:, None]
        weights = norms(np.cross(offsets[:, [1, 2, 0]], offsets[:, [2, 0, 1]])) + 1e-30
        return [closest, self._colours.at(self._rows[self._tree.order[index]], weights / weights.sum(axis=1)[:, None])]

    def _of_cloud(self, points: np.ndarray) -> list[np.ndarray]:
        """Four neighbours are blended, with weights that fall to zero at the fifth."""
        closest = self._solid.closest(points)[0]
        distances, index = self._cloud.query(closest, 5)
        weights = np.square(1 / (distances[:, :4] + 1e-9) - 1 / (distances[:, 4:] + 1e-9)) + 1e-9
        colours = self._colours.at(index[:, :4].ravel(), np.full((4 * len(index), 3), 1 / 3)).reshape(-1, 4, 3)
        return [closest, np.einsum("nk,nkc->nc", weights / weights.sum(axis=1)[:, None], colours)]


class Painter(Solver):
    """The fit's surface may be about `error` sides of the box from the true one. The colours take at most `bytes`."""

    state_names = "_points", "_errors", "_is_full"

    def __init__(self, shape: Shape, solid: Solid, error: float, bytes: float, method: ShapeMethod, seed: int) -> None:
        self._least_squares, self._options, self._seed = method.levels, method.colour, seed
        self._error, self._bytes = error, bytes
        self._lookup, self._solid = Lookup(shape, solid), solid.in_unit_cube
        self._lattices, self._allowed = lattices(3, self._options.finest), 10 ** (-self._options.psnr / 10)
        self._checks, true = self._surface(0)
        self._mean, self._errors = true.mean(axis=0), true - true.mean(axis=0)
        self._terms: list[list[Terms]] = [[], [], []]
        self._points = self._checks[:0]
        """Those that the last level was fitted to."""
        self._is_full = False

    @property
    def done(self) -> bool:
        is_met = _psnr(self._errors) >= self._options.psnr + _MARGIN
        return is_met or self._is_full or len(self._terms[0]) == len(self._lattices)

    @property
    def progress(self) -> float:
        return 1.0 if self.done else len(self._terms[0]) / len(self._lattices)

    def step(self) -> dict[str, float]:
        level, options = len(self._terms[0]), self._options
        lattice, rng = self._lattices[level], np.random.default_rng([self._seed, 1, level])
        knot, count = 1 / lattice.scale[0], math.ceil(3 * self._solid.area * lattice.scale[0] ** 2)
        # While there are few, samples cover the surface. Then each of the last level's has children.
        if count < 2 * _CHECKS or not level:
            seeds = self._solid.sample_surface(max(count, _CHECKS // 4), rng)[0]
        else:
            parents = self._worst(self._lattices[level - 1])
            seeds = np.repeat(parents, 4, axis=0) + rng.normal(0, knot, (4 * len(parents), 3))
        closest, colours = self._lookup(seeds)
        self._points = closest.astype(np.float32)
        points = (closest + rng.normal(0, min(self._error, knot / 2), closest.shape)).astype(np.float32)
        density = max(len(seeds) / count, 1)
        reached, own = np.unique(owners(lattice, points), return_inverse=True)
        multiplier = options.multiplier * self._allowed * density
        for channel, wanted in enumerate((colours @ AXES.T - self._mean).T):
            residuals = (wanted - _values(self._terms[channel], points)).astype(np.float32)
            patches = reached[np.bincount(own, np.square(residuals)) > 2 * multiplier]
            zeros = np.zeros((len(patches), *lattice.sides), np.float32)
            blocks, samples = (zeros, zeros + options.ridge * density), (points, residuals, np.ones_like(residuals))
            fit = Decomposition(lattice, patches, blocks, samples, self._least_squares)
            fit.sweep(2 * multiplier)
            fit.sweep(multiplier, 0.025 * multiplier)
            self._terms[channel].append(terms := fit.terms())
            self._errors[:, channel] -= _values([terms], self._checks)
        if len(self.payload()) > self._bytes:
            self._terms, self._is_full = [each[:-1] for each in self._terms], True
        return {"colour_psnr": _psnr(self._errors)}

    def measure(self, field: Record) -> dict[str, float]:
        """At fresh points of the surface."""
        assert field.colours is not None
        points, true = self._surface(1)
        found = field.colours.model.derivatives(Frame.unit(3, 3), points, 0)[:, 0].clip(0, 1)
        return {"colour_psnr": _psnr(found - true @ AXES), "colour_bytes": len(field.colours.payload)}

    def payload(self) -> bytes:
        return encode_colours(self._mean, [[terms for terms in each if len(terms.heads)] for each in self._terms])

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_terms": [encode_cascade(each) for each in self._terms]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state | {"_terms": [decode_cascade(each) for each in state["_terms"]]})

    def _surface(self, purpose: int) -> tuple[np.ndarray, np.ndarray]:
        points = self._solid.sample_surface(_CHECKS, np.random.default_rng([self._seed, 0, purpose]))[0]
        return points, self._lookup(points)[1] @ AXES.T

    def _worst(self, lattice: Lattice) -> np.ndarray:
        """The last level's points in its worst patches: as many as reach the target if their squares are halved."""
        patches, own = np.unique(owners(lattice, self._checks), return_inverse=True)
        sums = np.bincount(own, np.square(self._errors).mean(axis=1))
        order = np.argsort(-sums / np.bincount(own), kind="stable")
        wanted = min(2 * (sums.sum() - 0.93 * self._allowed * _CHECKS), 0.97 * sums.sum())
        count = min(int(np.searchsorted(np.cumsum(sums[order]), wanted)) + 1, self._options.patches)
        return self._points[np.isin(owners(lattice, self._points), patches[order[:count]])]


def _psnr(errors: np.ndarray) -> float:
    return -10 * math.log10(max(float(np.square(errors).mean()), 1e-10))


def _values(levels: list[Terms], points: np.ndarray) -> np.ndarray:
    return field_of([terms.level for terms in levels], lambda *_: np.zeros(1, np.float32))(points, 0)[:, 0]
