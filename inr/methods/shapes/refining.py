"""Adds samples and finer levels where a shape's field is too far from its surface, until the default mesh is right.

Each level is quantised before the next is fitted, so what is checked is what the file holds. Lengths are in box sides.
"""

from __future__ import annotations

import dataclasses
import itertools
import math

import numpy as np

from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.datamodules import SdfDataModule
from inr.errors import InrError
from inr.geometry.meshing import project
from inr.geometry.orienting import label_vertices
from inr.measures.shapes import Comparison, ShapeTest
from inr.methods.shapes import DescentOptions
from inr.methods.shapes.checks import Checks, make_checks
from inr.methods.shapes.descent import MOST_SIDE, PatchDescent, is_reached, owners, patch_lattice, peaks
from inr.methods.shapes.labels import THINNEST_WALL, refusal
from inr.methods.shapes.levels import values_at
from inr.methods.shapes.sampling import refining_samples
from inr.methods.shapes.stored import StoredLevels
from inr.models.record import Record
from inr.models.surface import SurfaceSettings
from inr.runtime.memory import require_memory
from inr.splines.level import Level

_FIELD_SHARE = 0.72
_MESH_SHARE = 0.4
"""Of the tolerance: for the field, and for the mesh of it. The two are seldom at their worst in one place."""
_NEARLY = 0.85
"""Errors past this share of their limit are refined along with those past the limit."""
_ROUGH = 0.6
"""Beside errors past this share, up to `_BESIDE` new points are checked in each round."""
_BESIDE = 30_000
_THIN = 0.003
"""Walls and gaps thinner than this are sought. So are those within three tolerances."""
_CHECKS = 200_000
_MOST_WALL_CHECKS = 1_000_000
_PROBES = 200_000
"""Of the field alone, for floaters."""
_MOST_ROUNDS = 14
"""Before each mesh."""
_MOST_FAILURES = 3
_MOST_MESHES = 6
_MESHES_FOR_TOPOLOGY = 3
_SLIVER_ERROR = 3
"""In tolerances. Parts that cross, touch or are open leave slivers that no knots can follow, and may be so far off."""
_SLIVER_SHARE = 1e-3
"""Of the points at which a mesh is measured: the most that may be past the tolerance at slivers."""
_FEW_FAULTS = 40
"""So few points past the tolerance are worth more meshes. More are left if a mesh has not mended most of them."""
_MOST_PATCHES = 25_000
"""In one round. More would take minutes and gigabytes."""
_MOST_WORK = 50_000
"""Patches in all rounds together."""
_ROUND_WORK = 800
"""The patches that cost as much as the checks of one round."""
_MOST_RANK = 12
_EASY_WALL = 0.7
"""In knots: a wall or a gap that a level holds at the first try."""
_SPANS_FOR_CORNERS = 0.4
"""Over the tolerance: enough for the corner of a cube."""
_CELL = 0.7
"""Of the mesh, over the thickness of a wall."""
_SMALLER_CELL = 0.95
_VOLUME_ERROR = 0.025
_CORNERS = np.array(list(itertools.product((-1, 1), repeat=3)))


class Refinement:
    """`tolerance` is in the shape's units. Unless it `is_strict`, slivers between parts may be past it."""

    def __init__(
        self,
        data: SdfDataModule,
        test: ShapeTest,
        options: DescentOptions,
        tolerance: float,
        narrowest: float,
        is_strict: bool,
    ) -> None:
        self._data, self._test, self._is_strict = data, test, is_strict
        self._options = options.model_copy(update={"lr": options.lr / 2, "relative": 0.6 * options.relative})
        self._side = float(data.frame.scale[0])
        self._tolerance = tolerance / self._side
        self._limit = _FIELD_SHARE * self._tolerance
        self._mesh_error = _MESH_SHARE * self._tolerance
        self._cell_share = 1.0
        self._narrowest = 0.7 * narrowest / self._side
        self._finest = min(round(0.7 / self._narrowest), options.finest)
        self._rng = np.random.default_rng([data.seed, 2])
        self._levels = StoredLevels()
        self._rounds = self._work = 0
        self._has_thick_shell = data.solid.thickness > 1.5 * tolerance
        self._unsearched: list[Level] = []
        self._spans = 0
        """Of the level that is being added to."""

    def run(self, levels: list[Level]) -> Record:
        """From the trained `levels` to the field of the file."""
        error = math.sqrt(np.square(values_at(levels, self._data.surface(20_000, self._rng)[0])).mean())
        for level in levels:
            self._levels.add(level, min(error, self._tolerance / 4))
        self._unsearched = levels[2:] or levels[1:]
        checks = self._first_checks()
        self._spans = self._first_spans(checks, levels[-1].lattice.spans[0])
        seeds = self._wrong_signs(*self._data.arrays())
        euler_number, far_before = self._data.solid.euler_number, math.inf
        for meshes in range(_MOST_MESHES):
            checks = self._satisfy(checks, seeds)
            field = self._as_field(checks)
            comparison = self._test.compare(field)
            lost, stray = self._too_far(comparison)
            far = np.concatenate([lost.points, stray])
            is_last = meshes == _MOST_MESHES - 1 or self._work > 0.75 * _MOST_WORK
            if (is_last or len(far) > max(far_before / 4, _FEW_FAULTS)) and self._is_at_slivers(comparison, len(far)):
                return field
            far_before = len(far)
            holes, floaters = self._topology_faults(comparison, euler_number)
            seeds = np.concatenate([far, holes.points, floaters])
            is_known = euler_number is not None or len(floaters)
            is_enough = meshes >= (_MESHES_FOR_TOPOLOGY if is_known else 1) and not len(far)
            if is_enough or not (self._tighten_mesh(comparison) or len(seeds)):
                break
            found = lost.joined(self._checks_at(*self._data.closest(stray)))
            checks = checks.joined(found._replace(limits=0.6 * found.limits)).joined(holes)
            if meshes and len(far):
                self._spans = self._finer()
                # The fault may be the mesh's own, where a large cell happens to miss a corner. Other cells will not.
                self._cell_share *= _SMALLER_CELL
        # The result line tells if the pieces still differ, but a distance too great is an error.
        if len(far):
            raise self._refusal(far[0], f"the fit is still over {self._tolerance * self._side:.2g} from the surface")
        return field

    def _satisfy(self, checks: Checks, seeds: np.ndarray) -> Checks:
        """Refine round the `seeds`, and then until the checks pass and no floater is found, or that gains nothing."""
        failures, before, stalls = np.zeros(len(checks.points), np.int32), math.inf, 0
        errors = checks.errors(self._levels.with_gradient)
        for _ in range(_MOST_ROUNDS):
            if np.count_nonzero(errors > 1) < len(errors) / 1000:
                found = self._failing_walls(checks.doubtful_middles(self._levels.values, self._rng))
                if np.count_nonzero(errors > 1) < 50:
                    found = found.joined(self._failing_beside(checks.take(errors > _ROUGH)))
                checks, errors = checks.joined(found), np.append(errors, np.full(len(found.points), 2))
            failures = (np.pad(failures, (0, len(errors) - len(failures))) + 1) * (errors > 1)
            # A check that the finest knots cannot pass may be in a sliver. It is left for the mesh to judge.
            if self._spans == self._finest and failures.max() > _MOST_FAILURES:
                is_kept = failures <= _MOST_FAILURES
                checks, errors, failures = checks.take(is_kept), errors[is_kept], failures[is_kept]
            failed = checks.take(errors > 1)
            wrong = np.concatenate([failed.points, seeds, self._strays()], dtype=np.float32)
            # A few checks that barely fail are left for the mesh to judge.
            if len(wrong) == len(failed.points) <= 3 and errors.max() < 1.05:
                break
            if len(failed.points) and before < math.inf:
                # The same knots get another try, unless they have failed often or the walls are too thin for them.
                stalls += (len(wrong) > max(0.5 * before, 12)) + (len(wrong) > max(0.7 * before, 300))
                is_stuck = np.median(failures[errors > 1]) >= 3 or stalls >= 2
                thickness = np.median(np.where(failed.across == 0, 1, np.abs(failed.across)))
                if self._spans == self._finest:
                    if stalls >= 3:
                        break
                elif is_stuck or (thickness * self._spans < THINNEST_WALL and failures.max() > 1):
                    self._spans, stalls = self._finer(), 0
                    failures = np.minimum(failures, 1)
            is_few = len(failed.points) < len(errors) / 20
            urgent = (
                checks._replace(limits=checks.limits * np.float32(0.6) ** np.minimum(failures, 2)) if is_few else checks
            )
            changed = self._refine(urgent, wrong, checks.points[errors > _NEARLY])
            errors[changed] = checks.take(changed).errors(self._levels.with_gradient)
            before, seeds = len(wrong), seeds[:0]
        return checks

    def _finer(self) -> int:
        return self._finest if 2.8 * self._spans > self._finest else 2 * self._spans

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
        self._unsearched += [level] if level.weights.size else []
        self._rounds += 1
        return is_near

    def _checks_at(self, points: np.ndarray, normals: np.ndarray) -> Checks:
        reach = min(max(_THIN, 3 * self._tolerance), 10 * _THIN)
        points, normals = self._data.of_input(points, normals)
        checks = make_checks(self._data, self._levels.values, points, normals, self._limit, reach)
        too_thin = (checks.across != 0) & (np.abs(checks.across) < self._narrowest)
        checks.across[too_thin], checks.limits[too_thin] = 0, self._limit
        if self._data.solid.is_composite:
            # What a shell or a widened gap has used of the tolerance is not left for the fit.
            moved = self._from_input(points)
            np.minimum(checks.limits, np.maximum(self._limit - moved, self._limit / 3), out=checks.limits)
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
        return min(round(wanted), self._finest)

    def _wrong_signs(self, points: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Those of the points past the tolerance at which the field has the wrong sign, or nearly so."""
        is_off = np.abs(distances) > 0.9 * self._tolerance
        points = points[is_off & (self._levels.values(points) * distances < 0.1 * distances**2)]
        return points[self._from_input(points) > 0]

    def _failing_walls(self, points: np.ndarray) -> Checks:
        """New checks by the `points`, of thin walls and gaps that the field has wrong."""
        near = self._checks_at(*self._data.closest(points))
        return near.take((near.errors(self._levels.with_gradient) > 1) & (near.across != 0))

    def _failing_beside(self, checks: Checks) -> Checks:
        """New checks that fail, about a knot from these. A check seldom lies on the very top of a bump."""
        checks = checks.take(self._rng.integers(len(checks.points), size=min(8 * len(checks.points), _BESIDE)))
        points, normals = self._data.closest(checks.points + self._rng.normal(0, 1 / self._spans, checks.points.shape))
        beside = Checks(points, normals, np.zeros(len(points)), checks.limits)
        is_suspect = beside.errors(self._levels.with_gradient) > 1
        found = self._checks_at(points[is_suspect], normals[is_suspect])
        return found.take(found.errors(self._levels.with_gradient) > 1)

    def _strays(self) -> np.ndarray:
        """Points of the zero set that are nearly too far from the input. They are sought where new terms are large."""
        levels, self._unsearched = self._unsearched, []
        count = min(max(_PROBES // max(1, sum(level.weights.size for level in levels)), 4), 600)
        found = [np.empty((0, 3), np.float32)]
        for level in levels:
            points, reach = peaks(level, count, self._rng), 0.5 / level.lattice.spans[0]
            points = points[np.abs(self._levels.values(points)) < reach]
            points = project(self._levels.values, lambda at: self._levels.with_gradient(at)[1], points, 2 * reach, 2)
            points = points[np.abs(self._levels.values(points)) < 0.1 * self._tolerance]
            found.append(points[self._from_input(points) > _NEARLY * self._tolerance])
        return np.concatenate(found)

    def _from_input(self, points: np.ndarray) -> np.ndarray:
        """A shell that the caller has made thicker than the tolerance is itself the surface to be matched."""
        if self._has_thick_shell:
            return np.abs(self._data.distances(points))
        return self._test.to_input(self._data.frame.bounds[0] + points * self._side) / self._side

    def _as_field(self, checks: Checks) -> Record:
        field = Record(Encoded(Tag.SPLINE, self._levels.encode(), self._data.frame), self._data.frame)
        # The usual thin wall then just fits a size of cell, and does not need cells of half that.
        cell = self._cell_share * (_CELL * checks.usual_thickness or 1 / 100)
        smallest = min(self._mesh_error, 0.35 * float(np.abs(checks.across[checks.across != 0]).min(initial=1)))
        settings = self._data.surface_settings or SurfaceSettings()
        field.surface = dataclasses.replace(
            settings, mesh_error=self._mesh_error, cell=cell, smallest_cell=smallest, pieces=self._data.solid.components
        )
        field.anchors = self._data.anchors
        return field

    def _too_far(self, comparison: Comparison) -> tuple[Checks, np.ndarray]:
        """Checks at the points of the true surface that are past the tolerance, and such points of the fitted one."""
        data, tolerance = self._data, self._tolerance * self._side
        lost = self._checks_at(*data.closest(data.to_unit(comparison.true[comparison.to_fit > tolerance])))
        stray = data.to_unit(comparison.fitted[comparison.from_fit > tolerance])
        if self._has_thick_shell:
            stray = stray[self._from_input(stray) > self._tolerance]
            lost = lost.take(lost.errors(self._levels.with_gradient) > 1)
        return lost, stray

    def _is_at_slivers(self, comparison: Comparison, far: int) -> bool:
        """Whether the `far` points are few and near enough to be left. The result line then tells of them."""
        worst = max(comparison.to_fit.max(), comparison.from_fit.max()) / self._side
        may_have_slivers = not self._is_strict and self._data.solid.euler_number is None
        is_few = 0 < far <= _SLIVER_SHARE * len(comparison.true)
        return may_have_slivers and is_few and worst <= _SLIVER_ERROR * self._tolerance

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
        return refusal(self._data.solid, self._data.frame.bounds[0] + point * self._side, cause)
