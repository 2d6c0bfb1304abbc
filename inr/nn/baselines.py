"""The models that the spline layers are compared with."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from inr.errors import InrError
from inr.kernels import autograd, reference
from inr.nn.builtin import BuiltIn, CheckedSettings, PerAxis, Request, Sizes
from inr.nn.separable import per_axis
from inr.splines.lattice import Lattice
from inr.splines.sizes import KAN_INNER_GRID, geometric_grids

_OMEGA = 30.0
_CELLS_PER_CYCLE = 40
_HASH_FEATURES = 2
_PRIMES = (1, 2654435761, 805459861, 3674653429, 2097192037, 1434869437, 2165219737)


class DenseSpline(CheckedSettings, BuiltIn):
    """The full tensor-product spline, which the separable layer approximates:

    u_c(x) = sum over m of `coefficients[m_1, ..., m_D, c]` * prod over axes d of B_{m_d}(x_d), on [0, 1]^dims.

    It has (grid + degree)^dims parameters for each output, and starts at zero.
    """

    lr = 3e-2

    def __init__(self, dims: int, grid: PerAxis, degree: int = 3, out_features: int = 1) -> None:
        lattice = Lattice.uniform(per_axis(grid, dims, "grid"), degree)
        super().__init__(degree=lattice.degree, grid=lattice.spans)
        self.dims, self.out_features, self.lattice = dims, out_features, lattice
        self.coefficients = nn.Parameter(torch.zeros(*lattice.sides, out_features))
        self.sizes = lattice.degree, *lattice.spans

    @classmethod
    def from_sizes(cls, dims: int, out_features: int, sizes: Sizes) -> DenseSpline:
        return cls(dims, sizes[1:], sizes[0], out_features)

    @staticmethod
    def sizes_for(request: Request, n: int) -> Sizes:
        return request.degree, *request.scaled(n / max(request.finest))

    def forward(self, points: Tensor) -> Tensor:
        """(..., D) -> (..., C)"""
        x, sides = points.reshape(-1, self.dims).to(self.coefficients.dtype), self.lattice.sides
        entries, weights = reference.basis(self.lattice, 0, x[:, 0])
        for axis in range(1, self.dims):
            m, splines = reference.basis(self.lattice, axis, x[:, axis])
            entries = (entries[:, :, None] * sides[axis] + m[:, None]).flatten(1)
            weights = (weights[:, :, None] * splines[:, None]).flatten(1)
        planes = self.coefficients.reshape(math.prod(sides), -1).T
        near = planes.gather(1, entries.reshape(1, -1).expand(len(planes), -1)).view(len(planes), *entries.shape)
        return (near * weights).sum(-1).T.reshape(*points.shape[:-1], self.out_features)

    def on_grid(self, axes: Sequence[Tensor]) -> Tensor:
        """The spline on the tensor grid of D vectors of coordinates: (n_1, ..., n_D, C)."""
        result: Tensor = self.coefficients
        for axis, x in enumerate(axes):
            m, splines = reference.basis(self.lattice, axis, x.to(result.dtype))
            rows = result.flatten(1).index_select(0, m.ravel()).unflatten(0, m.shape)
            result = (splines[:, None] @ rows).view(len(x), *result.shape[1:]).movedim(0, -2)
        return result

    def extra_repr(self) -> str:
        return f"grid={self.lattice.spans}, degree={self.lattice.degree}, out_features={self.out_features}"


class AdditiveLayer(CheckedSettings):
    """y_j = sum over inputs i of s[i, j](x_i), on [0, 1]^in_features.

    `coefficients` is (inputs, grid + degree, outputs). Each spline starts as a straight line, with a random rise of
    about `rise` over the root of the number of inputs.
    """

    starts: Tensor

    def __init__(self, in_features: int, out_features: int, grid: int, degree: int, rise: float) -> None:
        super().__init__(degree=degree, grid=grid)
        self.grid, self.degree, side = grid, degree, grid + degree
        # With the inputs' splines laid end to end, one call of the 1-D kernel evaluates them all.
        self.lattice = Lattice.uniform([in_features * side - degree], degree)
        _ = self.lattice.text, self.lattice.sides  # Filled now, as torch.compile cannot trace the filling of a cache.
        self.register_buffer("starts", torch.tensor([0, out_features]), persistent=False)
        line = (torch.arange(side) - (side - 1) / 2)[:, None] / grid
        slopes = torch.randn(in_features, 1, out_features)
        self.coefficients = nn.Parameter(line * slopes * rise / math.sqrt(in_features))

    def forward(self, x: Tensor) -> Tensor:
        """(..., inputs) -> (..., outputs)"""
        return self.splines(x, torch.arange(len(self.coefficients), device=x.device)).sum(-2)

    def splines(self, x: Tensor, inputs: Tensor | int) -> Tensor:
        """s[inputs, :](x): (...) -> (..., outputs)"""
        knots = reference.clamped(x.to(self.coefficients.dtype)) * self.grid + inputs * (self.grid + self.degree)
        along = knots.reshape(-1, 1) / self.lattice.spans[0]
        values = autograd.evaluate(self.lattice, self.starts, self.coefficients.flatten(0, 1), None, along, ((0,),))
        return values.view(*x.shape, values.shape[-1])


class AdditiveKAN(BuiltIn):
    """A Kolmogorov-Arnold network on [0, 1]^dims: layers that are sums of 1-D splines, with a sigmoid between them.

    With no `hidden` widths it is one layer, a sum of functions of one coordinate each. The first layer has `grid`
    spans, and later ones have 8. It starts at zero.
    """

    lr = 3e-2

    def __init__(
        self, dims: int, grid: int, degree: int = 3, out_features: int = 1, hidden: Sequence[int] = ()
    ) -> None:
        super().__init__()
        widths = [dims, *hidden, out_features]
        if min(*widths, grid) < 1:
            raise InrError(f"a KAN's widths are {widths} and its grid is {grid}; each must be at least 1")
        self.dims, self.out_features, self.grid, self.degree, self.hidden = dims, out_features, grid, degree, [*hidden]
        self.layers = nn.ModuleList()
        for n, sizes in enumerate(itertools.pairwise(widths)):
            self.layers.append(AdditiveLayer(*sizes, KAN_INNER_GRID if n else grid, degree, 4.0 * (n < len(hidden))))
        self.sizes = degree, grid, *hidden

    @classmethod
    def from_sizes(cls, dims: int, out_features: int, sizes: Sizes) -> AdditiveKAN:
        degree, grid, *hidden = sizes
        return cls(dims, grid, degree, out_features, hidden)

    @staticmethod
    def sizes_for(request: Request, n: int) -> Sizes:
        if request.layers == 1:
            return request.degree, max(request.scaled(n / max(request.finest)))
        return request.degree, max(request.spans), *[request.rank or n] * ((request.layers or 2) - 1)

    def forward(self, points: Tensor) -> Tensor:
        return self._finish(self.layers[0](points))

    def on_grid(self, axes: Sequence[Tensor]) -> Tensor:
        """The network on the tensor grid of D vectors of coordinates: (n_1, ..., n_D, C)."""
        first = cast(AdditiveLayer, self.layers[0])
        total = first.splines(axes[0], 0)
        for axis in range(1, self.dims):
            total = total[..., None, :] + first.splines(axes[axis], axis)
        return self._finish(total)

    def _finish(self, x: Tensor) -> Tensor:
        for layer in self.layers[1:]:
            x = layer(x.sigmoid())
        return x


class ResidualKAN(AdditiveKAN):
    """An additive KAN as the residual path of a `SplineNetwork`. `widths` are those of its layers' inputs."""

    def __init__(self, widths: Sequence[int], out_features: int, degree: int = 3) -> None:
        super().__init__(widths[0], KAN_INNER_GRID, degree, out_features, widths[1:])
        self.in_features = widths[0]

    def forward(self, points: Tensor) -> Tensor:
        return super().forward(points.sigmoid())


class Siren(BuiltIn):
    """SIREN (Sitzmann et al., 2020): `depth` layers of sin(30 (W x + b)), then a linear one, on [0, 1]^dims."""

    lr = 5e-4
    """With a cosine decay. The authors' constant 1e-4 is slower."""

    def __init__(self, dims: int, out_features: int = 1, width: int = 256, depth: int = 4) -> None:
        super().__init__()
        self.dims, self.out_features, self.width, self.depth = dims, out_features, width, depth
        linears = [nn.Linear(*sizes) for sizes in itertools.pairwise([dims, *[width] * depth, out_features])]
        for n, linear in enumerate(linears):
            bound = math.sqrt(6 / width) / _OMEGA if n else 1 / dims
            nn.init.uniform_(linear.weight, -bound, bound)
        self.linears = nn.ModuleList(linears)
        self.sizes = width, depth

    @staticmethod
    def sizes_for(request: Request, n: int) -> Sizes:
        return request.rank or n, request.layers or 4

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        return [{"params": list(self.parameters()), "lr": lr, "betas": (0.9, 0.999), "eps": 1e-8}]

    def forward(self, points: Tensor) -> Tensor:
        *sines, last = self.linears
        x = 2 * reference.clamped(points.to(self.get_parameter("linears.0.bias").dtype)) - 1
        for linear in sines:
            # Scaling the weights costs less than scaling a batch of activations.
            weight, bias = (_OMEGA * parameter for parameter in linear.parameters())
            x = torch.sin(nn.functional.linear(x, weight, bias))
        return last(x)


class FourierFeatures(BuiltIn):
    """Gaussian Fourier features (Tancik et al., 2020): (..., dims) in [0, 1] -> (..., out_features).

    (sin 2πBx, cos 2πBx) feed `depth` ReLU layers of `width`.
    B has `width` fixed rows, which are normal with the deviation `finest` / 40.
    """

    lr = 2e-2

    def __init__(self, dims: int, out_features: int = 1, width: int = 256, depth: int = 3, finest: int = 512) -> None:
        super().__init__()
        self.dims, self.out_features, self.depth, self.finest = dims, out_features, depth, finest
        self.frequencies = nn.Parameter(torch.randn(width, dims) * finest / _CELLS_PER_CYCLE, requires_grad=False)
        hidden = [each for n in range(depth) for each in (nn.Linear(width if n else 2 * width, width), nn.ReLU(True))]
        self.mlp = nn.Sequential(*hidden, nn.Linear(width, out_features))
        self.sizes = width, depth, finest

    @staticmethod
    def sizes_for(request: Request, n: int) -> Sizes:
        return request.rank or n, request.layers or 3, max(request.scaled(1))

    def forward(self, points: Tensor) -> Tensor:
        angles = reference.clamped(points.to(self.frequencies.dtype)) @ (2 * math.pi * self.frequencies.T)
        return self.mlp(torch.cat([angles.sin(), angles.cos()], -1))


class HashGrid(CheckedSettings, BuiltIn):
    """Instant-NGP's hash grid (Müller et al., 2022): (..., dims) in [0, 1] -> (..., out_features).

    `levels` of 2 features, from 16 cells a side to `finest`, are interpolated linearly and fed to a ReLU MLP with two
    hidden layers of `width`. A level has at most `table` entries; if it has more vertices, they are hashed.
    """

    lr = 1e-2

    def __init__(
        self, dims: int, out_features: int = 1, table: int = 16384, finest: int = 512, levels: int = 16, width: int = 64
    ) -> None:
        if not 1 <= dims <= len(_PRIMES):
            raise InrError(f"a hash grid takes 1 to {len(_PRIMES)} dimensions, not {dims}; use the separable layer")
        cells = geometric_grids(min(16, finest), finest, levels)
        super().__init__(dims=dims, cells=cells)
        self.dims, self.out_features, self.table, self.finest, self.width = dims, out_features, table, finest, width
        self.cells = cells
        entries = [min(table, (n + 1) ** dims) for n in cells]
        self.features = nn.ParameterList(torch.empty(_HASH_FEATURES, n).uniform_(-1e-4, 1e-4) for n in entries)
        first, second = nn.Linear(levels * _HASH_FEATURES, width), nn.Linear(width, width)
        self.mlp = nn.Sequential(first, nn.ReLU(True), second, nn.ReLU(True), nn.Linear(width, out_features))
        for linear in (first, second):
            nn.init.xavier_uniform_(linear.weight)
            nn.init.zeros_(linear.bias)
        # The paper's levels and width are left out, as format version 1 has it.
        self.sizes = (table, finest) if (levels, width) == (16, 64) else (table, finest, levels, width)

    @staticmethod
    def sizes_for(request: Request, n: int) -> Sizes:
        """With n entries in all. A small budget goes further in few levels with large tables, and a narrow MLP."""
        levels = min(max(round(math.log2(n) - 8.5), 3), 16)
        width = min(max(round(math.sqrt(n) / 2.5), 4), 64)
        return max(1, n // levels), max(request.scaled(1)), levels, width

    def forward(self, points: Tensor) -> Tensor:
        return self.mlp(self.encode(points.reshape(-1, self.dims))).reshape(*points.shape[:-1], self.out_features)

    def encode(self, points: Tensor) -> Tensor:
        """(N, D) -> (N, 2 * levels)"""
        # With the points along the last axis of every array, each operation runs over long contiguous rows.
        x = reference.clamped(points.T.contiguous().to(self.features[0].dtype))
        return torch.cat([self._level(x, cells, features) for cells, features in zip(self.cells, self.features)]).T

    def _level(self, x: Tensor, cells: int, features: Tensor) -> Tensor:
        """(D, N) -> (features, N)"""
        scaled, hashed = x * cells, (cells + 1) ** self.dims > self.table
        low = scaled.detach().nan_to_num().floor().clamp(max=cells - 1)
        fraction, vertex = scaled - low, low.long()
        shares, ends = torch.stack([1 - fraction, fraction], 1), torch.stack([vertex, vertex + 1], 1)
        weights, entries = shares[0], ends[0]
        for axis in range(1, self.dims):
            weights = (weights[:, None] * shares[axis]).flatten(0, 1)
            along = ends[axis] * (_PRIMES[axis] if hashed else (cells + 1) ** axis)
            entries = (entries[:, None] ^ (along & 0xFFFFFFFF) if hashed else entries[:, None] + along).flatten(0, 1)
        entries = entries % self.table if hashed else entries
        corners = features.gather(1, entries.reshape(1, -1).expand(_HASH_FEATURES, -1))
        return (corners.view(_HASH_FEATURES, *weights.shape) * weights).sum(1)
