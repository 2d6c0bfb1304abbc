"""Factors stored as DCT amplitudes, so that one learning rate suits a whole model.

A step of Adam moves each parameter by about the learning rate, but a factor must move by about its own size. So a layer
trains the amplitudes a, and its B-spline coefficients along an axis are

    c = gain · DCT · diag((1 + k / 4)^-0.5) · a,

with the diagonal scaled to unit RMS. Low frequencies k move fastest, which keeps a factor smooth between the samples.
For n coefficients the gain is 2 √min(n, 128), since a coarse grid is for smooth fields, which want precise steps. Past
three dimensions it falls as 3 / D, since the changes of a term's factors add up.

Factors are 1-D, so the cost of this does not grow with the number of points.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from inr.errors import InrError
from inr.kernels.internals import cached_tensor, once, without_autocast, writes
from inr.splines.lattice import Lattice

_GAIN = 2.0
_LONG_SIDE = 128
_KNEE = 4.0
_MOST_ROWS = 320
"""A longer axis is transformed in equal parts, so that the cost stays linear in its length."""
_READ_ONLY = (
    "this layer computes `coefficients` from its `amplitudes`, so they cannot be changed in place; "
    'assign to them, as in layer.coefficients = 2 * layer.coefficients, or call layer.store("coefficients") first'
)


class Computed(Tensor):
    """A computed tensor, or a view of one. It refuses a change in place, which would never reach the layer."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = [each if isinstance(each, tuple | list) else [each] for each in (*args, *(kwargs or {}).values())]
        own = [each.as_subclass(Tensor) for each in itertools.chain(*given) if isinstance(each, cls)]
        before = list(map(writes, own))
        # torch counts neither of these as a change.
        if func == Tensor.data.__set__ or getattr(func, "__module__", None) == "torch.distributed.distributed_c10d":  # type: ignore[attr-defined]
            raise InrError(_READ_ONLY)
        result = super().__torch_function__(func, types, args, kwargs)
        if list(map(writes, own)) != before:
            raise InrError(_READ_ONLY)
        if func in (Tensor.numpy, Tensor.__array__):
            result.flags.writeable = False

        def ordinary_unless_view(value: Any) -> Any:
            plain = value.as_subclass(Tensor) if isinstance(value, cls) else value
            is_view = plain is value or any(plain.untyped_storage() is each.untyped_storage() for each in own)
            return value if is_view else plain

        is_many = isinstance(result, tuple | list)
        return type(result)(list(map(ordinary_unless_view, result))) if is_many else ordinary_unless_view(result)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy or a file gets an ordinary tensor."""
        return self.detach().clone().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.detach().clone()


def to_coefficients(amplitudes: Tensor, lattice: Lattice, is_gradient: bool = False) -> Tensor:
    """(rows, terms) -> (rows, terms). A gradient with respect to the one becomes that with respect to the other."""
    return _transformed(amplitudes, lattice, -1 if is_gradient else 1, False)


def to_amplitudes(coefficients: Tensor, lattice: Lattice, is_gradient: bool = False) -> Tensor:
    """The inverse of `to_coefficients`."""
    return _transformed(coefficients, lattice, 1 if is_gradient else -1, True)


def gain(size: int, dims: int) -> float:
    """The RMS of so many coefficients along one of `dims` axes, over that of their amplitudes."""
    return _GAIN * math.sqrt(min(size, _LONG_SIDE)) * min(1, 3 / dims)


def part_sizes(side: int) -> list[int]:
    """The rows of each part of an axis that is transformed on its own."""
    count = -(-side // _MOST_ROWS)
    return [side // count + (n < side % count) for n in range(count)]


def _transformed(matrix: Tensor, lattice: Lattice, power: int, transposed: bool) -> Tensor:
    wide = matrix if matrix.dtype == torch.float64 else matrix.float()
    runs, parts = _runs(lattice.sides), []
    blocks = wide.split([size * count for size, count in runs]) if runs[1:] else [wide]
    with without_autocast(wide):
        for (size, count), rows in zip(runs, blocks):
            transform = _basis(size, lattice.dims, power, wide.device, wide.dtype)
            batch = (transform.T if transposed else transform).expand(count, size, size)
            parts.append(batch.bmm(rows.unflatten(0, (count, size))).flatten(0, 1))
    return (torch.cat(parts) if parts[1:] else parts[0]).to(matrix.dtype)


@once
def _runs(sides: tuple[int, ...]) -> tuple[tuple[int, int], ...]:
    """Each size of part, and how many of them follow one another. They take one batched product."""
    sizes = [size for side in sides for size in part_sizes(side)]
    return tuple((size, len(list(run))) for size, run in itertools.groupby(sizes))


@cached_tensor
def _basis(size: int, dims: int, power: int, device: torch.device, dtype: torch.dtype) -> Tensor:
    """The orthonormal DCT-II, with each frequency's column times that power of its gain."""
    k = torch.arange(size, device=device)
    cosines = (((2 * k[:, None] + 1) * k % (4 * size)).to(dtype) * (math.pi / (2 * size))).cos()
    squares = 1 / (1 + k.to(dtype) / _KNEE)
    gains = gain(size, dims) * (squares / squares.mean()).sqrt()
    return cosines * ((1 + (k > 0).to(dtype)) / size).sqrt() * gains**power
