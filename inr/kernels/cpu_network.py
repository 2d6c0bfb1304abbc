"""The fused CPU twin of `reference.network`, and its adjoint, on NumPy arrays. The loops are in `network_loops`."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from inr.errors import InrError
from inr.kernels import cpu_hashed
from inr.kernels.cpu import BLOCK, LONGEST_TASK, aligned, aligned_zeros, geometry, share, summed
from inr.kernels.network_loops import ACTIVATION, ADDEND, LEVEL, LINEAR, RESULT, ROWS, network_loops
from inr.kernels.orders import Orders
from inr.runtime.lanes import LANES
from inr.runtime.threads import in_parallel
from inr.splines.network import ACTIVATIONS, IDENTITY, Hashed, Network

Array = np.ndarray
_MOST_KEPT = 31 << 20
"""Bytes of sums that wait for the backward pass. More would leave the cache, and are quicker to compute again."""
_COST = 4
"""Of a point, over that in a bare level."""
_NOTHING = np.zeros((0, 0, 0), np.float32)


class Program:
    """A network as the steps of `network_loops`.

    A row of a tile starts with the `summed` columns, which begin as biases. `packing` says which of the parameters
    after the coefficients goes to each place of the packed array: those biases, and the matrices in whole vectors.
    """

    def __init__(self, network: Network) -> None:
        self.network, count, direct = network, len(network.levels), network.direct
        starts = np.cumsum([0, *map(math.prod, network.shapes)])
        self.size, self.first_dense = int(starts[-1]), int(starts[count])
        # The number after the last stands for a zero.
        self._zero = self.size - self.first_dense
        spans = zip(starts[count:] - self.first_dense, network.shapes[count:])
        dense = [np.arange(start, start + math.prod(shape), dtype=np.int32).reshape(shape) for start, shape in spans]
        weights, bias, layers = dense[:count], dense[count], dense[count + 1 :]
        bias = bias if network.has_bias else np.full(network.widths[0], self._zero)

        biases = [bias[direct:], *layers[1::2], bias[:direct]]
        self._parts = [self._padded(each[None], 1).ravel() for each in biases]
        columns = np.cumsum([0, *map(len, self._parts)]).tolist()
        self.summed = columns[-1]
        self.stride = self.summed + LANES  # A sum that starts inside a vector may overrun its end.
        self.needed = 0
        """The columns that a backward pass needs from the forward one."""
        self._steps: list[tuple[int, ...]] = []
        self._arguments: dict[int, float] = {}

        def parts_of_z(start: int, stop: int) -> Any:
            """For its direct part and the rest: where they start within that range, their column, and their width."""
            for low, high, column in ((0, direct, columns[-2]), (direct, len(bias), 0)):
                if (first := max(low, start)) < min(high, stop):
                    yield first - start, column + first - low, min(high, stop) - first

        for n, (_, terms, start, stop) in enumerate(network.levels):
            products = self._new_columns(terms)
            self._steps.append((LEVEL, n, 0, products, terms, starts[n], 0))
            for row, column, width in parts_of_z(start, stop):
                self._add_linear(products, weights[n][row : row + width], column)
        for source, column, width in parts_of_z(len(bias) - network.added, len(bias)):
            self._steps.append((ADDEND, source, width, column, width, 0, 0))
        for n, ((name, parameter), width) in enumerate(zip(network.activations, map(len, biases))):
            source = columns[n]
            if name != IDENTITY.name:
                self._arguments[len(self._steps)] = parameter
                source, kind = self._new_columns(width), ACTIVATIONS.index(name)
                self._steps.append((ACTIVATION, columns[n], width, source, width, kind, 0))
            if 2 * n < len(layers) or source != columns[n]:
                self.needed = columns[n + 1]
            if 2 * n < len(layers):
                self._add_linear(source, layers[2 * n], columns[n + 1])
        self._steps += [(RESULT, source, width, 0, width, 0, 0), (RESULT, columns[-2], direct, 0, direct, 0, 0)]
        self.stride |= LANES  # An odd number of cache lines spreads the rows over all sets of the cache.

        self.packing = np.concatenate(self._parts)
        self.unpacking = np.unique(self.packing, return_index=True)[1][: self._zero]
        self.degree = network.lattices[0].degree if network.levels else 1
        self.unit_arrays = self.arrays(None)

    def _new_columns(self, count: int) -> int:
        first, self.stride = self.stride, self.stride + -(-count // LANES) * LANES
        return first

    def _padded(self, matrix: Array, rows: int) -> Array:
        return np.pad(matrix, ((0, -len(matrix) % rows), (0, -matrix.shape[1] % LANES)), constant_values=self._zero)

    def _add_linear(self, source: int, matrix: Array, target: int) -> None:
        start = sum(map(len, self._parts))
        self._parts += [self._padded(matrix, ROWS).ravel(), self._padded(matrix.T, 1).ravel()]
        self._steps.append((LINEAR, source, matrix.shape[1], target, len(matrix), start, start + len(self._parts[-2])))

    def arrays(self, bounds: Array | None) -> tuple[Any, ...]:
        """As the loops take it, for points in the box `bounds` or else in the unit cube."""
        lattices, dims = self.network.lattices, self.network.dims
        arguments = np.array([self._arguments.get(n, 0) for n in range(len(self._steps))], np.float32)
        maps = np.array([geometry(lattice, bounds) for lattice in lattices]).reshape(-1, dims, 5)
        places = np.array([lattice.places[:, :1] for lattice in lattices], np.int64).reshape(-1, dims, 1, 2)
        starts = np.array([(0, terms) for _, terms, *_ in self.network.levels], np.int64).reshape(-1, 2)
        return np.array(self._steps, np.int64), arguments, maps, places, starts, self.stride, self.summed, self.needed


program_of = functools.lru_cache(maxsize=64)(Program)


def kept_shape(network: Network, points: int, derivatives: int) -> tuple[int, int]:
    """Of the sums that the backward pass will not compute again."""
    width = program_of(network).needed
    return points * derivatives, width if 4 * points * derivatives * width <= _MOST_KEPT else 0


class Fused:
    """A network with its float32 `parameters`. `bounds`, (2, D), stands in for the unit cube."""

    def __init__(self, network: Network, parameters: Array, bounds: Array | None = None) -> None:
        self._program = program = program_of(network)
        if parameters.shape != (program.size,):  # The loops check no bounds.
            raise InrError(f"the parameters do not have the shapes that the layers need: {network.shapes}")
        self._arrays = program.unit_arrays if bounds is None else program.arrays(bounds)
        dense = np.append(parameters[program.first_dense :], np.float32(0))
        packed = dense.take(program.packing, out=aligned(len(program.packing)), mode="clip")
        self._numbers, self._bounds = (parameters, packed), bounds
        self._hashed = Hashed(*network.hashed) if network.hashed else None

    def evaluate(self, addend: Array | None, points: Array, orders: Orders, kept: Array = _NOTHING) -> Array:
        """(N, K, C). `kept`, of `kept_shape`, gets the sums."""
        forward, kept = network_loops(self._program.degree, orders)[0], _by_point(kept, len(orders))
        out = np.empty((len(points), len(orders), self._program.network.width), np.float32)

        def work(start: int, stop: int) -> None:
            out[start:stop] = 0
            forward(*self._inputs(addend, points, orders, slice(start, stop)), kept[start:stop], out[start:stop])

        in_parallel(work, len(points), min(LONGEST_TASK // _COST, share(len(points), _COST * len(orders))))
        return out

    def adjoint(self, addend: Any, points: Array, orders: Orders, to: Array, kept: Array = _NOTHING) -> Any:
        """The gradients of `sum(to * evaluate(...))` with respect to the parameters and the addend."""
        backward, program = network_loops(self._program.degree, orders)[1], self._program
        cotangent, kept = np.require(to, requirements=["C", "W"]), _by_point(kept, len(orders))
        to_addend = np.zeros((len(points), len(orders), program.network.added), np.float32)

        def work(rows: slice) -> tuple[Array]:
            own, to_packed = aligned_zeros(program.size), aligned_zeros(len(program.packing))
            inputs = self._inputs(addend if program.needed and not kept.size else None, points, orders, rows)
            backward(*inputs, kept[rows], cotangent[rows], (own, to_packed, to_addend[rows], aligned(len(inputs[-1]))))
            own[program.first_dense :] = to_packed.take(program.unpacking)
            return (own,)

        (to_parameters,) = summed(work, len(points), share(len(points), _COST * len(orders)))
        if self._hashed:
            to_addend = cpu_hashed.adjoint(self._hashed, points, orders, to_addend)
        return to_parameters, to_addend if program.network.added else None

    def _inputs(self, addend: Array | None, points: Array, orders: Orders, part: slice) -> tuple[Any, ...]:
        if addend is not None and self._hashed:
            rows = cpu_hashed.evaluate(self._hashed, addend, points[part], orders, self._bounds)
        else:
            rows = _NOTHING if addend is None else addend[part]
        tile = aligned_zeros(BLOCK * len(orders) * self._program.stride)
        return points[part], self._arrays, self._numbers, rows, tile


def _by_point(kept: Array, derivatives: int) -> Array:
    return kept.reshape(-1, derivatives, kept.shape[1]) if kept.size else _NOTHING
