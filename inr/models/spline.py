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
from inr.splines.level import Level
from inr.splines.network import IDENTITY, SILU, Activation, Hashed, Network

_ADDEND_AT_ONCE = 1 << 18
"""Few enough numbers that they stay in the cache between two kernels."""
_SAMPLES_AT_ONCE = 1 << 23


@dataclass(eq=False)
class Spline(Model):
    """With z = bias + the sum of the levels, the model is `z[:C] + mlp(z[C:])`, where each of `layers` follows a SiLU.

    The MLP's first layer is thus in the terms' weights. With `activations`, the layers L are a head instead, and the
    model is f_n(L_n(... f_1(L_1(f_0(z))))).
    """

    levels: list[Level]
    bias: np.ndarray
    layers: list[tuple[np.ndarray, np.ndarray]]
    """Each matrix and its bias."""
    activations: Sequence[Activation] = ()
    """A head's functions f: one more than there are layers."""
    hashed: tuple[Hashed, np.ndarray] | None = None
    """Hashed levels, which add to the end of z before a head, and their table."""

    def __post_init__(self) -> None:
        self._kernels: dict[bytes, Fused] = {}  # For each box.

    @property
    def channels(self) -> int:
        return len(self.layers[-1][1] if self.layers else self.bias)

    @property
    def direct(self) -> int:
        """How many entries of z pass by the layers."""
        return self.channels if self.layers and not self.activations else 0

    @property
    def functions(self) -> tuple[Activation, ...]:
        """The activation before each layer and after the last."""
        return tuple(self.activations or [*[SILU] * len(self.layers), IDENTITY])

    @property
    def parameters(self) -> int:
        dense = self.bias.size + sum(matrix.size + bias.size for matrix, bias in self.layers)
        return sum(level.parameters for level in self.levels) + dense + (self.hashed[1].size if self.hashed else 0)

    def as_spline(self) -> Spline:
        """Without a head."""
        if not self.activations:
            return self
        if self.hashed:
            raise InrError("this model has hashed levels, so it is not a sum of separable levels")
        direct = (self.channels, 0)
        levels = [replace(level, weights=np.pad(level.weights, (direct, (0, 0)))) for level in self.levels]
        if (spline := Spline(levels, np.pad(self.bias, direct), self.layers)).functions != self.functions:
            names = ", ".join(name for name, _ in self.activations if name != "identity") or "no activation"
            raise InrError(f"this model has a head with {names}, so it is not a sum of levels with a SiLU path")
        return spline

    def describe(self) -> dict[str, object]:
        levels = [
            {"grid": list(lattice.spans), "degree": lattice.degree, "patches": list(lattice.patches), "terms": terms}
            for lattice, terms in ((level.lattice, int(level.starts[-1])) for level in self.levels)
        ]
        hashed = {"hashed": [list(grid) for grid in self.hashed[0].grids]} if self.hashed else {}
        head = {"activations": [name for name, _ in self.activations]} if self.activations else {}
        return {"levels": levels, "mlp": [matrix.shape[1] for matrix, _ in self.layers], **hashed, **head}

    def derivatives(self, frame: Frame, points: np.ndarray, highest: int) -> np.ndarray:
        inside, outside = self._split
        if not inside and not self.layers:
            return self.level_sum(frame, points, highest)
        orders = up_to(frame.dims, highest)
        added = len(self.bias) if outside else self.hashed[0].width if self.hashed else 0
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
        """The sum of some of the levels and of any hashed ones, each by its own kernel."""
        orders = up_to(frame.dims, highest)
        features = cpu_hashed.evaluate(*self.hashed, points, orders, frame.bounds) if self.hashed else None
        if features is not None and not levels:
            return features
        # Not `zeros`, whose fresh pages would each fault twice, since the kernel reads before it writes.
        z = np.full((len(points), len(orders), len(self.bias)), 0, np.float32)
        for level in levels:
            arrays = level.starts, level.coefficients, level.weights
            cpu.evaluate(level.lattice, *arrays, points, orders, frame.bounds, z)
        if features is not None:
            z[..., -features.shape[2] :] += features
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
        return Fused(Network(bounds.shape[1], ranges, widths, self.functions, self.direct, added), parameters, bounds)

    @functools.cached_property
    def _split(self) -> tuple[list[Level], list[Level]]:
        """The levels that go through the fused kernel, and the others."""
        is_wide = self.layers or len(self.bias) > cpu.FUSED_OUTPUTS
        whole = [level for level in self.levels if is_wide and level.lattice.is_global]
        inside = [level for level in whole if level.lattice.degree == whole[0].lattice.degree]
        return inside, [level for level in self.levels if level not in inside]

    def __getstate__(self) -> dict[str, object]:
        return vars(replace(self))

    def sample(self, frame: Frame, positions: Sequence[np.ndarray], sink: Sink) -> None:
        if self.layers:  # Beside an MLP, the levels cost little even point by point.
            return sample_by_points(self, frame, positions, sink)
        units = [(x - low) / extent for x, low, extent in zip(positions, frame.bounds[0], frame.extent)]
        shape = [len(u) for u in units]
        deepest = max((int(np.diff(level.starts).max()) for level in self.levels), default=0)
        for rows in _slabs(frame, shape, max(shape[-1], deepest)):
            z = np.zeros((len(self.bias), rows.stop - rows.start, *shape[1:]), np.float32)
            for level in self.levels:
                level.add_on_grid([units[0][rows], *units[1:]], z)
            z.reshape(len(z), -1)[:] += self.bias[:, None]
            sink((rows, *whole_box(shape[1:])), z)


def sample_by_points(model: Model, frame: Frame, positions: Sequence[np.ndarray], sink: Sink) -> None:
    """`Model.sample`, through the model's `derivatives`."""
    shape = [len(x) for x in positions]
    for rows in _slabs(frame, shape, shape[-1]):
        points = np.stack(np.meshgrid(positions[0][rows], *positions[1:], indexing="ij", copy=False), -1)
        values = model.derivatives(frame, points.reshape(-1, frame.dims).astype(np.float64, copy=False), 0)
        sink((rows, *whole_box(shape[1:])), np.ascontiguousarray(values[:, 0].T).reshape(-1, *points.shape[:-1]))


def _slabs(frame: Frame, shape: Sequence[int], line: int) -> list[slice]:
    """Ranges of the first axis, where a line along the last takes the memory of `line` samples."""
    step = max(1, _SAMPLES_AT_ONCE // (math.prod(shape[1:-1]) * line * (frame.channels + 2 * frame.dims)))
    return [slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step)]
