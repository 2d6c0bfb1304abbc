"""Levels of patches, each twice as fine as the last, wherever samples show that the field is not yet right.

A step takes one level. It activates the patches in which a sample is past its limit, and decomposes what is left
there. Terms are rounded at once, so what is checked is what the file holds. After the last level that is needed, fresh
points are checked, and any that fail start another descent through the levels.

It must end, since the levels and the descents are counted. Lengths are in sides of the box.
"""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from inr.codec.cascade import Terms, cubic_lattice, decode_cascade, encode_cascade, encode_shape
from inr.errors import InrError
from inr.geometry.solid import Solid
from inr.geometry.tree import speck_tree
from inr.methods.shapes import Sdf
from inr.methods.shapes.decomposition import Decomposition, owners
from inr.methods.shapes.samples import Nodes, Samples, across, empty_balls, field_of, labelled, on_surface, thinned
from inr.models.surface import SurfaceSettings
from inr.signals.shape import CORNERS, FILL, norms
from inr.splines.lattice import Lattice
from inr.training.solver import Solver

COARSEST = 32
"""Coefficients along the first level, which is one patch."""

_DIRECTIONS = np.array([*np.eye(3), *-np.eye(3), *(2 * CORNERS - 1) / 3**0.5], np.float32)
_BANDS = 0.003, 0.01, 0.03, 0.1
"""The distances that part the checks, for the margin at each distance."""
_CLIMBS = 0.3, 0.1, 0.03
"""The steps of the search for the worst margin, over the distance."""


def lattices(degree: int, finest: float) -> list[Lattice]:
    """Of a cascade's levels. The finest have larger patches, as a level has a table of them all."""
    spans = [(COARSEST - degree) << n for n in range(8)]
    sides = [COARSEST, *(4 * max(2, math.ceil(each**0.5 / 16)) for each in spans[1:])]
    return [cubic_lattice(each, side, degree) for each, side in zip(spans, sides) if each <= finest]


class Cascade(Solver):
    """Of a `solid` on the unit cube. If a limit stands in the way of a tolerance that `is_strict`, it raises."""

    state_names = "_level", "_steps", "_descents", "_used", "_failures", "done", "_checking", "_margins", "_fitted"
    done = False

    def __init__(self, solid: Solid, tolerance: float, is_strict: bool, method: Sdf, seed: int) -> None:
        self._solid, self._tolerance, self._is_strict = solid, tolerance, is_strict
        self._least_squares, self._options, self._seed = method.levels, method.tolerance, seed
        self._thin, self._fine = self._options.thin * tolerance, self._options.fine * tolerance
        self._lattices = lattices(method.model.degree, self._options.finest)
        self._terms: dict[int, Terms] = {}
        self._level = self._steps = self._descents = 0
        self._used = 0.0
        self._rng = np.random.default_rng(self._seed)
        self._margins = [math.inf, math.inf]
        self._field = self._coarse = field_of([])
        self._failures = 1 << 62
        self._checking = False
        points, normals = solid.sample_surface(self._options.checks // 4, self._rng)
        self._across = across(solid, self._field, points, normals, self._thin)
        self.width, self.wall_patches = self._least_width()
        """Thinner walls and gaps are widened to this width, and then need so many patches."""
        finest = max(2.5 / tolerance, 2 * self._options.wall / self.width, 2 * COARSEST)
        self._lattices = [lattice for lattice in self._lattices if lattice.scale[0] <= finest]
        self._first_fine = max(sum(each.scale[0] * self._thin < 1 for each in self._lattices[:-1]), 1)
        on = on_surface(solid, points, normals, self._across, self.width)
        self._samples = on.joined(self._off_surface(points, normals))
        self._fitted = np.zeros((len(self._samples.points), 4), np.float32)
        """The field and its gradient at the samples."""

    @property
    def progress(self) -> float:
        return 1.0 if self.done else 1 - (1 - 0.8 * self._level / len(self._lattices)) / 5**self._descents

    @property
    def widened(self) -> dict[str, float]:
        """The width that walls were thickened to, and gaps widened to, if any were."""
        narrow = self._across[np.abs(self._across) < 0.99 * self.width]
        return {name: self.width for name, side in (("thickened", narrow < 0), ("widened", narrow > 0)) if side.any()}

    def step(self) -> dict[str, float]:
        self._steps += 1
        self._rng = np.random.default_rng([self._seed, self._steps])
        lattice = self._lattices[min(self._level, len(self._lattices) - 1)]
        if not self._checking and self._level and lattice.scale[0] * self._fine > 1:
            self._draw_checks()
        errors, offsets = self._errors(self._samples, self._fitted)
        median = float(np.median(offsets[: self._options.checks // 4]))
        metrics = {"surface_distance": median, "failing": float(np.mean(errors > 1))}
        is_rough = not self._level or (not self._descents and median > self._options.median * self._tolerance)
        if self._checking and not is_rough:
            errors = np.append(errors, self._look_beside(errors, 1 / lattice.scale[0]))
        if lattice.scale[0] * self._thin > 2:  # The finest levels are not worth what barely fails.
            errors /= math.sqrt(self._options.slack)
        if self._level < len(self._lattices) and self._used < self._options.patches and (is_rough or errors.max() > 1):
            self._refine(lattice, errors, is_rough)
        else:
            self._check(self._samples.take(np.flatnonzero(errors > 1)))
        return metrics | {"terms": sum(len(terms.heads) for terms in self._terms.values())}

    def payload(self, tolerance: float) -> bytes:
        usual, worst = np.nan_to_num(self._margins, posinf=1e9)
        return encode_shape([terms for terms in self._terms.values() if len(terms.heads)], tolerance, (usual, worst))

    def mesh_settings(self, settings: SurfaceSettings) -> SurfaceSettings:
        """The mesh gets what the field has left of the tolerance. Its cells just fit the usual thin wall."""
        widths = self._samples.widths[self._samples.widths > 0]
        usual = float(np.quantile(widths, 0.1)) if len(widths) > len(self._samples.widths) / 20 else 0
        error = self._options.mesh * self._tolerance
        # Chords cut much of the volume from a thin rod. Only a small area can afford the faces that prevent it.
        if (volume := self._solid.volume) and not self._is_strict:
            error = min(error, max(0.02 * volume / self._solid.area, error * max(self._solid.area, 1 / 8)))
        smallest = min(error, 0.35 * float(widths.min(initial=1)))
        return dataclasses.replace(settings, mesh_error=error, cell=0.7 * usual or 0.01, smallest_cell=smallest)

    def state_dict(self) -> dict[str, Any]:
        terms = encode_cascade(list(self._terms.values()))
        return super().state_dict() | {"_terms": terms, "_samples": [*self._samples]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._terms, self._samples = dict(enumerate(decode_cascade(state["_terms"]))), Samples(*state["_samples"])
        self._update_field(0)

    def _least_width(self) -> tuple[float, float]:
        """As wide as the volume allows, and then wider, within the tolerance, until the walls fit in the patches."""
        options, solid, thin = self._options, self._solid, np.abs(self._across[self._across != 0])
        share, spans = solid.area / len(self._across), np.array([lattice.scale[0] for lattice in self._lattices])
        width = widest = options.width * self._tolerance
        while solid.volume and share * np.maximum(width - thin, 0).sum() / 2 > options.volume * solid.volume:
            width *= 0.9
        width = max(width, 1.001 * options.wall / spans[-1])
        while True:
            needed = spans[np.searchsorted(spans, options.wall / np.maximum(thin, width))]
            patches = share * np.square(needed / 8).sum()
            if patches <= options.patches / 2 or width > 1.3 * self._tolerance:
                break
            width *= 1.05
        if self._is_strict and width > widest and ((thin < width).any() or patches > options.patches / 2):
            raise self._refusal(f"it has walls or gaps under {width * solid.shape.longest_side / FILL:.2g} across")
        return width, patches

    def _update_field(self, changed: int) -> None:
        """The levels that a later descent leaves alone are queried through an octree, which is quicker."""
        levels = [terms.level for terms in self._terms.values()]
        if changed < self._first_fine:
            self._coarse = field_of(levels[: self._first_fine])
        self._field = field_of(levels[self._first_fine :], self._coarse)

    def _on_surface(self, points: np.ndarray, normals: np.ndarray) -> Samples:
        widths = across(self._solid, self._field, points, normals, self._thin)
        return on_surface(self._solid, points, normals, widths, self.width)

    def _off_surface(self, points: np.ndarray, normals: np.ndarray) -> Samples:
        """On the creases of the distance, where a spline errs most; at all distances from these points of the surface;
        and in the whole box, its faces included."""
        rng, heights = self._rng, np.geomspace(self._tolerance, 0.1, len(points))
        beside = points + rng.normal(size=points.shape) * heights[:, None]
        points, normals, radii = points[::2], normals[::2], 3 * heights[::2] * rng.choice([-1, 1], len(heights[::2]))
        creases = points + empty_balls(self._solid, points, normals, radii)[:, None] * normals
        return labelled(self._solid, np.concatenate([creases, beside, rng.uniform(-0.03, 1.03, points.shape)]))

    def _draw_checks(self) -> None:
        """Uniform points of the surface, points of its edges and corners, and points off it."""
        count = self._options.checks
        points, normals = self._solid.sample_both(count, count, self._rng)
        some = self._rng.integers(len(points), size=count // 4)
        self._samples = self._on_surface(points, normals).joined(self._off_surface(points[some], normals[some]))
        self._fitted, self._checking = self._field(self._samples.points, 1), True

    def _look_beside(self, errors: np.ndarray, knot: float) -> np.ndarray:
        """Add samples near those that almost fail, as few lie on the very top of a bump. Returns their errors."""
        rows = np.flatnonzero(errors > self._options.almost)
        rows = np.repeat(self._rng.permutation(rows)[: self._options.checks // 25], self._options.beside)
        seeds = self._samples.take(rows)
        points = seeds.points + self._rng.normal(0, knot, seeds.points.shape)
        is_on = (seeds.distances == 0) | (seeds.widths > 0)
        on = self._solid.unburied(*self._solid.closest(points[is_on]))
        new = self._on_surface(*on).joined(labelled(self._solid, points[~is_on]))
        self._add(new)
        return self._errors(new, self._fitted[len(errors) :])[0]

    def _add(self, *parts: Samples) -> None:
        self._samples = self._samples.joined(*parts)
        self._fitted = np.concatenate([self._fitted, self._field(self._samples.points[len(self._fitted) :], 1)])

    def _excess(self, errors: np.ndarray) -> np.ndarray:
        """Each sample's (|f - d| - τ) / |d|, or zero where that is less or does not apply."""
        distances = self._samples.distances
        excess = np.maximum(np.abs(self._fitted[:, 0] - distances) - self._tolerance, 0)
        return np.divide(excess, np.abs(distances), out=np.zeros_like(excess), where=(distances != 0) & (errors > 0))

    def _check(self, failed: Samples) -> None:
        """On fresh points. Those that `failed` in this descent go on to the next, as they may not be found again."""
        self._draw_checks()
        errors, fair = self._errors(self._samples, self._fitted)[0], slice(-3 * self._options.checks // 8, None)
        excess, bands = self._excess(errors)[fair], np.digitize(np.abs(self._samples.distances[fair]), _BANDS)
        usual = max(float(np.quantile(excess[bands == band], 0.99)) for band in np.unique(bands))
        for spread in _CLIMBS:  # Few samples lie on the very top of a bump, so the worst are followed uphill.
            worst = np.argpartition(self._excess(errors), -(count := self._options.checks // 200))[-count:]
            points, distances, _ = self._samples.take(np.repeat(worst, self._options.beside))
            self._add(new := labelled(self._solid, self._rng.normal(points, spread * np.abs(distances)[:, None])))
            errors = np.append(errors, self._errors(new, self._fitted[len(errors) :])[0])
        self._margins = [usual, float(self._excess(errors).max())]
        self._add(failed)
        self._descents += 1
        before, self._failures = self._failures, int(np.count_nonzero(errors > self._options.slack))
        is_spent = self._descents == self._options.descents or self._used >= self._options.patches
        self.done = not self._failures or self._failures > before / 2 > 10 or is_spent
        self._level = self._first_fine

    def _limits(self, depths: np.ndarray) -> np.ndarray:
        """Beside the surface the sign must be right, so that no part of the zero set is far from it."""
        near = np.float32(self._options.near * self._tolerance)
        far = np.float32(self._tolerance / self._options.slack) + np.float32(self._options.relative) * depths
        return np.minimum(np.maximum(near, depths / np.float32(self._options.slack)), far)

    def _errors(self, samples: Samples, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each sample, over its limit and as a length. On the surface, that is the distance to the zero set."""
        (points, distances, widths), values = samples, fitted[:, 0]
        offsets, limits = np.abs(values - distances), self._limits(np.abs(distances))
        offsets /= np.where(distances == 0, np.clip(norms(fitted[:, 1:]), 1e-6, 1), 1)
        faces, middles = (np.flatnonzero((widths > 0) & side) for side in (distances == 0, distances != 0))
        limits[faces] = np.minimum(limits[faces], self._options.shift * widths[faces])
        # Where the field is flat, as at the tip of a crevice, look for the other sign in place of a Newton step.
        flat = np.flatnonzero((distances == 0) & (offsets > limits) & (np.abs(values) < limits / 3))
        around = points[flat, None] + limits[flat, None, None] * _DIRECTIONS
        signs = self._field(around.reshape(-1, 3), 0).reshape(-1, len(_DIRECTIONS)) * values[flat, None]
        errors = offsets / limits
        errors[flat[(signs <= 0).any(axis=1)]] = 0.9
        depths = values[middles] / distances[middles] / self._options.depth
        errors[middles] = np.maximum(errors[middles], np.clip(2 - depths, 0, 3))
        wrong = np.flatnonzero(errors > 1)
        errors[wrong[self._solid.is_vague(points[wrong])]] = 0
        return errors, offsets

    def _active(self, lattice: Lattice, errors: np.ndarray, is_rough: bool) -> np.ndarray:
        """The patches by the samples that fail and, if the surface `is_rough`, those whose mean error is large."""
        points, distances, widths = self._samples
        wrong = points[errors > 1]
        found = [owners(lattice, wrong + (corner - 0.5) / lattice.scale[0]) for corner in CORNERS.astype(np.float32)]
        for group in (distances == 0, distances != 0) if is_rough else ():
            rows = np.flatnonzero(group & (widths == 0))
            excess = errors[rows] - self._options.rough * self._options.median / self._options.near
            found.append(np.flatnonzero(np.bincount(owners(lattice, points[rows]), excess) > 1))
        patches, counts = np.unique(np.concatenate(found), return_counts=True)
        size = (lattice.sides[0] // 4) ** 3 / 8  # Of these patches, in those of 8³ coefficients.
        most = math.ceil((self._options.patches - self._used) / size)
        self._used += min(len(patches), most) * size
        if self._is_strict and (len(patches) > most or self._is_hopeless(errors)):
            raise self._refusal("it has too much fine detail")
        return np.sort(patches[np.argsort(-counts, kind="stable")[:most]])

    def _is_hopeless(self, errors: np.ndarray) -> bool:
        """Whether the levels to come would need too many patches, even if each gained a factor of eight."""
        count = self._options.checks // 4
        uniform = errors[:count][self._samples.widths[:count] == 0] if self._level > 1 else errors[:0]
        patches = [(lattice.scale[0] / 8) ** 2 for lattice in self._lattices[self._level :]]
        shares = [np.count_nonzero(uniform > 8**ahead) / count for ahead in range(len(patches))]
        return bool(self._solid.area * np.dot(shares, patches) > self._options.patches / 2)

    def _refine(self, lattice: Lattice, errors: np.ndarray, is_rough: bool) -> None:
        keys, options, knot = self._least_squares, self._options, 1 / lattice.scale[0]
        patches = self._active(lattice, errors, is_rough) if self._level else np.zeros(1, int)
        is_sparse = self._solid.area / knot**2 > len(errors) / 6 or self._descents > 0

        def sampler(closest: np.ndarray, normals: np.ndarray) -> Samples:
            rows = thinned(Samples.of(closest), keys.spacing * knot / 2, np.zeros(0, int))
            return self._on_surface(*self._solid.unburied(closest[rows], normals[rows]))

        nodes = Nodes(self._solid, self._field, lattice, patches, sampler if is_sparse else None)
        self._add(*nodes.samples)
        gain = keys.nodes * (options.coarse if is_rough and knot > self._fine else 1)
        misses, masses = nodes.wanted, nodes.weights(gain, options.near * self._tolerance, keys.relative, keys.floor)
        rows = thinned(self._samples, keys.spacing * knot * (1 if self._level else 2), np.flatnonzero(errors > 1))
        targets, weights, limits = self._targets(used := self._samples.take(rows), knot)
        residuals, bounds = targets - self._fitted[rows, 0], self._limits(nodes.depths)
        fit = Decomposition(lattice, patches, (misses, masses), (used.points, residuals, weights), keys)
        has_walls = knot < self._thin and used.widths.any()
        multiplier = keys.multiplier * (1 if is_rough or has_walls else options.sparing)
        if knot < self._fine:
            fit.sweep(multiplier)
            weights *= np.clip(np.square(residuals / (options.safe * limits)), 1, options.boost)
            masses *= np.clip(np.square(np.square(misses / bounds)), 1, options.boost**2)
        fit.sweep(multiplier, multiplier * options.noise)
        terms = fit.terms()
        self._terms[self._level] = self._terms[self._level].joined(terms) if self._level in self._terms else terms
        self._fitted = field_of([terms.level], lambda *_: self._fitted)(self._samples.points, 1)
        self._update_field(self._level)
        is_doubtful = np.abs(misses) / 2 + 2 * nodes.bends > options.safe * bounds
        is_doubtful &= nodes.depths > self._tolerance / 2
        if self._level:
            self._add(labelled(self._solid, nodes.beside(is_doubtful, self._rng)))
        self._level += 1

    def _targets(self, samples: Samples, knot: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values, weights and limits of samples of the surface and of middles.

        No spline follows the crease in a wall of thickness t. At s from its middle, the target is therefore
        sqrt(s² + a²) - sqrt(t² / 4 + a²), which has the same zero set. A wall that is too thin waits for a finer level.
        """
        keys, options = self._least_squares, self._options
        targets, limits = samples.distances.copy(), self._limits(np.abs(samples.distances))
        weights = np.where(targets == 0, keys.surface, 1) / (np.square(limits) + (keys.floor * knot) ** 2)
        limits[samples.widths > 0] = 1
        rows = np.flatnonzero(samples.widths > options.wall * knot)
        depths = np.hypot(samples.widths[rows] / 2, options.blur * knot) - options.blur * knot
        targets[rows] = np.sign(targets[rows]) * depths
        gains = np.where(targets[rows] == 0, options.faces, options.middles)
        weights[rows] = np.maximum(weights[rows], gains / depths**2)
        limits[rows] = np.minimum(options.near * self._tolerance, 0.8 * depths)
        # At the rim of what is widened, the input's faces run on into it, and would close it.
        middles = samples.points[rows[(targets[rows] != 0) & (samples.widths[rows] < 1.001 * self.width)]]
        if len(middles):
            plain, reach = np.flatnonzero(samples.widths == 0), options.rim * self.width
            points, tree = samples.points[plain].astype(np.float64), speck_tree(middles.astype(np.float64))
            weights[plain[norms(points - tree.nearest(points, reach)[0]) < reach]] = 0
        return targets, weights.astype(np.float32), limits

    def _refusal(self, cause: str) -> InrError:
        limits = f"{self._solid.shape.name}: {cause}, which is past the limits of a fit to this tolerance"
        return InrError(f"{limits}; give a larger max_error, or params for the best fit of that size")
