"""Values and derivatives of a sum of levels with its MLP."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from inr.errors import InrError
from inr.kernels import cpu, cpu_hashed
from inr.kernels.cpu_network import Fused
from inr.kernels.orders import up_to
from inr.models.frame import Frame
from inr.models.model import Model, Sink
from inr.runtime.threads import in_parallel
from inr.signals.boxes import whole_box
from inr.splines.level import Level, NetworkArrays
from inr.splines.network import IDENTITY, SILU, Activation, Hashed, Network

_ADDEND_AT_ONCE = 1 << 18
"""Few enough numbers that they stay in the cache between two kernels."""
_SAMPLES_AT_ONCE = 1 << 23


class Spline(NetworkArrays, Model):
    """The model that `NetworkArrays` describes, evaluated without torch."""

    @staticmethod
    def of(arrays: NetworkArrays) -> Spline:
        return Spline(arrays.levels, arrays.bias, arrays.layers)

    def as_spline(self) -> Spline:
        return self

    def describe(self) -> dict[str, object]:
        levels = [
            {"grid": list(lattice.spans), "degree": lattice.degree, "patches": list(lattice.patches), "terms": terms}
            for lattice, terms in ((level.lattice, int(level.starts[-1])) for level in self.levels)
        ]
        return {"levels": levels, "mlp": [matrix.shape[1] for matrix, _ in self.layers]}

    def derivatives(self, frame: Frame, points: np.ndarray, highest: int) -> np.ndarray:
        inside, outside = self._split
        if not inside and not self.layers:
            return self.level_sum(frame, points, highest)
        orders, added = up_to(frame.dims, highest), len(self.bias) if outside else self._hashed_width
        if (key := frame.bounds.tobytes()) not in self._kernels:
            self._kernels[key] = self.kernel(inside, added, frame.bounds)
        if not added:
            return self._kernels[key].evaluate(None, points, orders)
        out = np.empty((len(points), len(orders), self.channels), np.float32)

        def work(start: int, stop: int) -> None:
            addend = self.addend(outside, frame, points[start:stop], highest)
            out[start:stop] = self._kernels[key].evaluate(addend, points[start:stop], orders)

        in_parallel(work, len(points), max(1, _ADDEND_AT_ONCE // (len(orders) * added)))
        return out

    def level_sum(self, frame: Frame, points: np.ndarray, highest: int) -> np.ndarray:
        """z and its derivatives: (N, K, width)."""
        z = self.addend(self.levels, frame, points, highest)
        if self.bias.any():
            z[:, 0] += self.bias
        return z

    def addend(self, levels: Sequence[Level], frame: Frame, points: np.ndarray, highest: int) -> np.ndarray:
        """The sum of some of the levels, each by its own kernel."""
        orders = up_to(frame.dims, highest)
        # Not `zeros`, whose fresh pages would each fault twice, since the kernel reads before it writes.
        z = np.full((len(points), len(orders), len(self.bias)), 0, np.float32)
        for level in levels:
            cpu.evaluate(
                level.lattice, level.starts, level.coefficients, level.weights, points, orders, frame.bounds, z
            )
        return z

    def kernel(self, levels: Sequence[Level], added: int, bounds: np.ndarray) -> Fused:
        """For some of the levels and the MLP, with the others in an addend of that width."""
        # A level of an encoding has weights of zero outside its own outputs.
        rows = [np.flatnonzero(level.weights.any(axis=1)) for level in levels]
        used = [(level, int(own[0]), int(own[-1]) + 1) for level, own in zip(levels, rows) if len(own)]
        ranges = tuple((level.lattice.text, level.weights.shape[1], start, stop) for level, start, stop in used)
        widths = len(self.bias), *(len(bias) for _, bias in self.layers)
        arrays = [level.coefficients for level, _, _ in used] + [level.weights[a:b] for level, a, b in used]
        arrays += [self.bias, *(array for layer in self.layers for array in layer)]
        parameters = np.concatenate(arrays, axis=None, out=cpu.aligned(sum(array.size for array in arrays)))
        return Fused(Network(bounds.shape[1], ranges, widths, *self._head, added), parameters, bounds)

    @property
    def _head(self) -> tuple[tuple[Activation, ...], int]:
        """The activations, and the outputs that come directly from z."""
        return (*[SILU] * len(self.layers), IDENTITY), self.channels if self.layers else 0

    @property
    def _hashed_width(self) -> int:
        return 0

    @functools.cached_property
    def _split(self) -> tuple[list[Level], list[Level]]:
        """The levels that go through the fused kernel, and the others."""
        is_wide = self.layers or len(self.bias) > cpu.FUSED_OUTPUTS
        whole = [level for level in self.levels if is_wide and level.lattice.is_global]
        inside = [level for level in whole if level.lattice.degree == whole[0].lattice.degree]
        return inside, [level for level in self.levels if level not in inside]

    @functools.cached_property
    def _kernels(self) -> dict[bytes, Fused]:
        """For each box."""
        return {}

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name not in ("_split", "_kernels")}

    def sample(self, frame: Frame, positions: Sequence[np.ndarray], sink: Sink) -> None:
        units = [(x - low) / extent for x, low, extent in zip(positions, frame.bounds[0], frame.extent)]
        shape = [len(u) for u in units]
        deepest = max((int(np.diff(level.starts).max()) for level in self.levels), default=0)
        per_row = math.prod(shape[1:-1]) * max(shape[-1], deepest) * (self.channels + 2 * frame.dims)
        step = max(1, _SAMPLES_AT_ONCE // per_row)
        for start in range(0, shape[0], step):
            rows = slice(start, min(start + step, shape[0]))
            if self.layers:  # Beside an MLP, the levels cost little even point by point.
                points = np.stack(np.meshgrid(positions[0][rows], *positions[1:], indexing="ij", copy=False), -1)
                z = self.derivatives(frame, points.reshape(-1, frame.dims).astype(np.float64, copy=False), 0)
                z = np.ascontiguousarray(z[:, 0].T).reshape(-1, *points.shape[:-1])
            else:
                z = np.zeros((len(self.bias), rows.stop - start, *shape[1:]), np.float32)
                for level in self.levels:
                    level.add_on_grid([units[0][rows], *units[1:]], z)
                z.reshape(len(z), -1)[:] += self.bias[:, None]
            sink((rows, *whole_box(shape[1:])), z)


@dataclass(eq=False)
class HeadedSpline(Spline):
    """With z = bias + the sum of the levels, the model is f_n(L_n(... f_1(L_1(f_0(z))))), where L are the `layers`."""

    activations: list[Activation]
    """The functions f: one more than there are layers."""
    hashed: tuple[Hashed, np.ndarray] | None = None
    """Hashed levels, which add to the end of z, and their table."""

    @property
    def parameters(self) -> int:
        return super().parameters + (self.hashed[1].size if self.hashed else 0)

    def as_spline(self) -> Spline:
        if self.hashed:
            raise InrError("this model has hashed levels, so it is not a sum of separable levels")
        if self.activations != [*[SILU] * len(self.layers), IDENTITY]:
            names = ", ".join(name for name, _ in self.activations if name != "identity") or "no activation"
            raise InrError(f"this model has a head with {names}, so it is not a sum of levels with a SiLU path")
        direct = (self.channels, 0)
        levels = [replace(level, weights=np.pad(level.weights, (direct, (0, 0)))) for level in self.levels]
        return Spline(levels, np.pad(self.bias, direct), self.layers)

    def describe(self) -> dict[str, object]:
        hashed = {"hashed": [list(grid) for grid in self.hashed[0].grids]} if self.hashed else {}
        return super().describe() | hashed | {"activations": [name for name, _ in self.activations]}

    def addend(self, levels: Sequence[Level], frame: Frame, points: np.ndarray, highest: int) -> np.ndarray:
        if self.hashed is None:
            return super().addend(levels, frame, points, highest)
        features = cpu_hashed.evaluate(*self.hashed, points, up_to(frame.dims, highest), frame.bounds)
        if not levels:
            return features
        z = super().addend(levels, frame, points, highest)
        z[..., -features.shape[2] :] += features
        return z

    @property
    def _head(self) -> tuple[tuple[Activation, ...], int]:
        return tuple(self.activations), 0

    @property
    def _hashed_width(self) -> int:
        return self.hashed[0].width if self.hashed else 0
