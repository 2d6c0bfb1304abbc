"""Adds samples and finer levels where a shape's field is too far from its surface, until the default mesh is right.

Each level is quantised before the next is fitted, so what is checked is what the file holds. Lengths are in box sides.
"""

from __future__ import annotations

import dataclasses
import itertools
import math

import numpy as np

from inr.datamodules import SdfDataModule
from inr.errors import InrError
from inr.export.sections import Encoded, Tag
from inr.field.field import Field
from inr.field.surface import SurfaceSettings
from inr.formats.shape import unit
from inr.geometry.meshing import project
from inr.geometry.orienting import label_vertices
from inr.measures.shapes import Comparison, ShapeTest
from inr.methods.sdf import DescentOptions
from inr.methods.sdf.checks import Checks, make_checks
from inr.methods.sdf.descent import MOST_SIDE, PatchDescent, is_reached, owners, patch_lattice, peaks
from inr.methods.sdf.levels import values_at
from inr.methods.sdf.sampling import refining_samples
from inr.methods.sdf.stored import StoredLevels
from inr.runtime.memory import require_memory
from inr.splines.level import Level

_FIELD_SHARE = 0.72
_MESH_SHARE = 0.4
"""Of the tolerance: for the field, and for the mesh of it. The two are seldom at their worst in one place."""
_NEARLY = 0.85
"""Errors past this share of their limit are refined along with those past the limit."""
_THIN = 0.003
"""Walls and gaps thinner than this are sought. So are those within three tolerances."""
_CREVICE = 0.45
"""Of the default tolerance: parts that are nearer to each other than about this are taken to touch."""
_CHECKS = 200_000
_MOST_WALL_CHECKS = 1_000_000
_PROBES = 400_000
"""Of the field alone, for floaters."""
_MOST_ROUNDS = 14
"""Before each mesh."""
_MOST_MESHES = 6
_MESHES_FOR_TOPOLOGY = 3
_MOST_PATCHES = 25_000
"""In one round. More would take minutes and gigabytes."""
_MOST_WORK = 50_000
"""Patches in all rounds together."""
_ROUND_WORK = 800
"""The patches that cost as much as the checks of one round."""
_MOST_RANK = 12
_THINNEST_WALL = 0.6
_EASY_WALL = 0.7
"""In knots: the thinnest wall or gap that a level can hold, and one that it holds at the first try."""
_SPANS_FOR_CORNERS = 0.4
"""Over the tolerance: enough for the corner of a cube."""
_CELL = 0.7
"""Of the mesh, over the thickness of a wall."""
_VOLUME_ERROR = 0.025
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


class Refinement:
    """`tolerance` is in the shape's units. Unless it `is_strict`, the narrowest gaps may close."""

    def __init__(
        self, data: SdfDataModule, test: ShapeTest, options: DescentOptions, tolerance: float, is_strict: bool
    ) -> None:
        self._data, self._test, self._is_strict = data, test, is_strict
        self._options = options.model_copy(update={"lr": options.lr / 2, "relative": 0.6 * options.relative})
        self._side = float(data.frame.scale[0])
        self._tolerance = tolerance / self._side
        self._limit = _FIELD_SHARE * self._tolerance
        self._mesh_error = _MESH_SHARE * self._tolerance
        self._narrowest = _THINNEST_WALL / options.finest
        self._rng = np.random.default_rng([data.seed, 2])
        self._levels = StoredLevels()
        self._rounds = self._work = 0
        self._has_crevices = False
        """Whether the parts nearly touch in so many places that crevices cannot be told from concave edges."""
        self._spans = 0
        """Of the level that is being added to."""

    def run(self, levels: list[Level]) -> Field:
        """From the trained `levels` to the field of the file."""
        error = math.sqrt(np.square(values_at(levels, self._data.surface(20_000, self._rng)[0])).mean())
        for level in levels:
            self._levels.add(level, min(error, self._tolerance / 4))
        checks = self._first_checks()
        self._spans = self._first_spans(checks, levels[-1].lattice.spans[0])
        seeds = self._wrong_signs(*self._data.arrays())
        euler_number = self._data.solid.euler_number
        for meshes in range(_MOST_MESHES):
            checks = self._satisfy(checks, seeds)
            field = self._as_field(checks)
            comparison = self._test.compare(field)
            lost, stray = self._too_far(comparison)
            far = np.concatenate([lost.points, stray])
            holes, floaters = self._topology_faults(comparison, euler_number)
            seeds = np.concatenate([far, holes.points, floaters])
            if not (self._tighten_mesh(comparison) or len(seeds)) or (meshes >= _MESHES_FOR_TOPOLOGY and not len(far)):
                break
            found = lost.joined(self._checks_at(*self._data.closest(stray)))
            checks = checks.joined(found._replace(limits=0.6 * found.limits)).joined(holes)
            if meshes and len(far):
                self._spans = min(2 * self._spans, self._options.finest)
        # The result line tells if the pieces still differ, but a distance too great is an error.
        if len(far):
            raise self._refusal(far[0], f"the fit is still over {self._tolerance * self._side:.2g} from the surface")
        return field

    def _satisfy(self, checks: Checks, seeds: np.ndarray) -> Checks:
        """Refine round the `seeds`, and then until the checks pass and no floater is found, or that gains nothing."""
        failures, before = np.zeros(len(checks.points), np.int32), math.inf
        errors = checks.errors(self._levels.with_gradient)
        for _ in range(_MOST_ROUNDS):
            if np.count_nonzero(errors > 1) < len(errors) / 1000:
                holes = self._failing_walls(checks.doubtful_middles(self._levels.values, self._rng))
                checks, errors = checks.joined(holes), np.append(errors, np.full(len(holes.points), 2))
            failures = (np.pad(failures, (0, len(errors) - len(failures))) + 1) * (errors > 1)
            failed = checks.take(errors > 1)
            floaters = self._floaters()
            wrong = np.concatenate([failed.points, seeds, floaters], dtype=np.float32)
            # A few checks that barely fail are left for the mesh to judge.
            if len(wrong) == len(failed.points) <= 10 and errors.max() < 1.2:
                break
            if len(failed.points) and before < math.inf:
                # The same knots get another try, unless they have failed often or the walls are too thin for them.
                is_stuck = np.median(failures[errors > 1]) >= 3 or len(wrong) > max(0.7 * before, 300)
                thickness = np.median(np.where(failed.across == 0, 1, np.abs(failed.across)))
                if is_stuck and self._spans == self._options.finest and failures.max() > 4:
                    break
                if is_stuck or (thickness * self._spans < _THINNEST_WALL and failures.max() > 1):
                    self._spans = min(2 * self._spans, self._options.finest)
                    failures = np.minimum(failures, 1 if self._spans < self._options.finest else failures)
            is_few = len(failed.points) < len(errors) / 20
            urgent = checks._replace(limits=checks.limits * np.float32(0.6) ** failures) if is_few else checks
            changed = self._refine(urgent, wrong, checks.points[errors > _NEARLY])
            errors[changed] = checks.take(changed).errors(self._levels.with_gradient)
            before, seeds = len(wrong), seeds[:0]
        return checks

    def _refine(self, checks: Checks, wrong: np.ndarray, doubtful: np.ndarray) -> np.ndarray:
        """Add terms round the points that are `wrong` or `doubtful`. Returns which checks they may have changed."""
        lattice = patch_lattice(self._spans, MOST_SIDE, self._levels.stored[0].lattice.degree)
        places = np.concatenate([wrong, doubtful])
        reached = [owners(lattice, places + corner * (0.7 / self._spans)) for corner in _CORNERS]
        patches, counts = np.unique(reached, return_counts=True)
        self._work += len(patches) + _ROUND_WORK
        if len(patches) > _MOST_PATCHES or self._work > _MOST_WORK:
            raise self._refusal(wrong[len(wrong) // 2], "there is too much fine detail")
        require_memory(len(patches) * 100_000, "refining the shape")
        ranks = np.zeros(math.prod(lattice.patches), np.int8)
        ranks[patches] = np.minimum(np.ceil(1.5 + np.sqrt(counts / 4)), _MOST_RANK)
        values, is_near = self._levels.values, is_reached(lattice, patches, checks.points)
        checks = checks.take(is_near)
        samples = refining_samples(
            self._data, values, lattice, patches, checks, wrong, self._limit, self._options, self._rng
        )
        descent = PatchDescent(lattice, ranks, samples, self._data.seed + self._rounds)
        level = descent.run(self._options, int(ranks.sum()), self._options.multiplier)
        self._levels.add(level, 0.3 * float(np.quantile(samples.allowed, 0.02)))
        self._rounds += 1
        return is_near

    def _checks_at(self, points: np.ndarray, normals: np.ndarray) -> Checks:
        reach = min(max(_THIN, 3 * self._tolerance), 10 * _THIN)
        points, normals = self._data.unburied(points, normals)
        if not self._is_strict:
            probes = points + _CREVICE * self._tolerance * normals
            rows = np.flatnonzero(self._levels.values(probes) < 0.5 * _CREVICE * self._tolerance)
            rows = rows[self._data.distances(probes[rows]) < 0.1 * _CREVICE * self._tolerance]
            # A plain concave edge passes that test too, but has open space in front of it.
            outward = self._tolerance * unit(self._levels.with_gradient(points[rows])[1])
            rows = rows[self._has_crevices | (self._data.distances(points[rows] + outward) < 0.5 * self._tolerance)]
            self._has_crevices |= len(points) >= _CHECKS / 2 and len(rows) > len(points) / 1000
            points, normals = np.delete(points, rows, axis=0), np.delete(normals, rows, axis=0)
        checks = make_checks(self._data, self._levels.values, points, normals, self._limit, reach)
        too_thin = (checks.across != 0) & (np.abs(checks.across) < self._narrowest)
        is_wall = too_thin & (checks.across < 0)
        if is_wall.sum() > max(0.02 * len(points), 2000):  # More than the edge of a blade.
            thickness = -np.median(checks.across[is_wall]) * self._side
            raise self._refusal(checks.points[is_wall][0], f"a wall is only {thickness:.2g} thick")
        checks.across[too_thin], checks.limits[too_thin] = 0, self._limit
        return checks

    def _first_checks(self) -> Checks:
        """Uniform points, points of edges and corners, and about one to each square thickness of the thin walls."""
        data = self._data
        uniform = self._checks_at(*data.surface(_CHECKS, self._rng))
        checks = uniform.joined(self._checks_at(*data.features(_CHECKS, self._rng)))
        thin = uniform.take(uniform.across != 0)
        area = data.solid.area / self._side**2 / _CHECKS
        copies = area / np.square(thin.across, dtype=np.float64)
        copies = self._rng.poisson(copies * min(1, _MOST_WALL_CHECKS / max(copies.sum(), 1)))
        points, normals = np.repeat(thin.points, copies, axis=0), np.repeat(thin.normals, copies, axis=0)
        points += np.cross(normals, self._rng.normal(0, math.sqrt(area), points.shape))
        return checks.joined(self._checks_at(*data.closest(points)))

    def _first_spans(self, checks: Checks, spans: int) -> int:
        """Enough for corners or, if there are many thin walls, a number that doubles to what those need."""
        wanted = max(2 * spans, _SPANS_FOR_CORNERS / self._tolerance)
        if (thickness := checks.usual_thickness) and _EASY_WALL / thickness > wanted:
            wanted = _EASY_WALL / thickness / 2 ** math.floor(math.log2(_EASY_WALL / thickness / (1.8 * spans)))
        return min(round(wanted), self._options.finest)

    def _wrong_signs(self, points: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Those of the points past the tolerance at which the field has the wrong sign, or nearly so."""
        is_off = np.abs(distances) > 0.9 * self._tolerance
        return points[is_off & (self._levels.values(points) * distances < 0.1 * distances**2)]

    def _failing_walls(self, points: np.ndarray) -> Checks:
        """New checks by the `points`, of thin walls and gaps that the field has wrong."""
        near = self._checks_at(*self._data.closest(points))
        return near.take((near.errors(self._levels.with_gradient) > 1) & (near.across != 0))

    def _floaters(self) -> np.ndarray:
        """Points of the zero set that are too far from the surface. They are sought where terms are large."""
        levels = self._levels.stored[2:] or self._levels.stored[1:]
        count = min(max(_PROBES // max(1, sum(level.weights.size for level in levels)), 4), 200)
        found = [np.empty((0, 3), np.float32)]
        for level in levels[-2:] if self._rounds else levels:
            points, reach = peaks(level, count, self._rng), 0.4 / level.lattice.spans[0]
            points = points[np.abs(self._levels.values(points)) < reach]
            points = project(self._levels.values, lambda at: self._levels.with_gradient(at)[1], points, 2 * reach, 1)
            found.append(self._wrong_signs(points, self._data.distances(points)))
        return np.concatenate(found)

    def _as_field(self, checks: Checks) -> Field:
        field = Field(Encoded(Tag.SPLINE, self._levels.encode(), self._data.frame), self._data.frame)
        # The usual thin wall then just fits a size of cell, and does not need cells of half that.
        cell = _CELL * checks.usual_thickness or 1 / 100
        smallest = min(self._mesh_error, 0.35 * float(np.abs(checks.across[checks.across != 0]).min(initial=1)))
        sizes = {"mesh_error": self._mesh_error, "cell": cell, "smallest_cell": smallest}
        field.surface = dataclasses.replace(self._data.surface_settings or SurfaceSettings(), **sizes)
        field.anchors = self._data.anchors
        return field

    def _too_far(self, comparison: Comparison) -> tuple[Checks, np.ndarray]:
        """Checks at the points of the true surface that are past the tolerance, and such points of the fitted one."""
        data, tolerance = self._data, self._tolerance * self._side
        lost = self._checks_at(*data.closest(data.to_unit(comparison.true[comparison.to_fit > tolerance])))
        stray = data.to_unit(comparison.fitted[comparison.from_fit > tolerance])
        # A shell that the caller has made thicker than the tolerance is itself the surface to be matched.
        if data.solid.thickness > 1.5 * tolerance:
            stray = stray[np.abs(data.distances(stray)) > self._tolerance]
            lost = lost.take(lost.errors(self._levels.with_gradient) > 1)
        return lost, stray

    def _topology_faults(self, comparison: Comparison, euler_number: int | None) -> tuple[Checks, np.ndarray]:
        """Checks at the holes in thin walls, and the vertices of the small pieces that the input lacks."""
        data, solid = self._data, self._data.solid
        vertices = data.to_unit(comparison.vertices)
        floaters = suspects = vertices[:0]
        if comparison.components > solid.components:
            labels = label_vertices(comparison.faces)
            sizes = np.bincount(labels)
            extra = np.argsort(-sizes, kind="stable")[solid.components :]
            floaters = vertices[np.isin(labels, extra[sizes[extra] < 1000])]
        # Where the input's own number is not known, a mesh with no handles has none too many.
        if comparison.euler_number != (2 * comparison.components if euler_number is None else euler_number):
            # The rim of a hole through a wall lies well inside that wall.
            offsets = np.abs(data.distances(vertices)) if solid.thickness else comparison.from_fit[: len(vertices)]
            suspects = vertices[offsets > np.quantile(offsets, 0.9)]
        return self._failing_walls(suspects), floaters

    def _tighten_mesh(self, comparison: Comparison) -> bool:
        """Chords cut much of the volume from a thin rod. Returns whether the mesh has to be made again."""
        volume = self._data.solid.volume
        if (
            not volume
            or abs(comparison.volume / volume - 1) < _VOLUME_ERROR
            or self._is_strict
            or self._mesh_error < self._tolerance / 30
        ):
            return False
        self._mesh_error /= 3
        return True

    def _refusal(self, point: np.ndarray, cause: str) -> InrError:
        place = ", ".join(f"{x:.6g}" for x in self._data.frame.bounds[0] + point * self._side)
        return InrError(
            f"{self._data.solid.shape.name}: near ({place}) {cause}, which is past the limits of a fit to a tolerance; "
            "give a larger max_error, or params for the best fit of that size"
        )
