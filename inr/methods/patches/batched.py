"""The refit of a patch in plain torch, for a batch of B patches on any device: the reference of `terms` and `dense`.

Everything is in units of the step. A block is (B, *sides), with the last side padded to 16; a term is (..., D + 1, 16),
as `kernels.blocks` describes, and one with a scale of zero is no term. `lambdas` is (B, 2).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from inr.kernels.blocks import DIAGONALS, EXTENTS, HEAD, RANK, TRIED
from inr.methods.patches import rates as rates
from inr.methods.patches.rates import PER_BIT, PER_PARAMETER
from inr.runtime.lanes import LANES

Sides = Sequence[int]


def padded(sides: Sides) -> tuple[int, ...]:
    return (*sides[:-1], LANES)


def energy(blocks: Tensor) -> Tensor:
    return blocks.flatten(1).square().sum(1)


def each(numbers: Tensor, like: Tensor) -> Tensor:
    """(B,), to multiply the blocks or terms `like`."""
    return numbers.view(-1, *[1] * (like.ndim - 1))


def expand(terms: Tensor, sides: Sides) -> Tensor:
    """The sum of T terms, (B, T, D + 1, 16), as blocks."""
    units, half = _units(terms[:, :, :-1], sides), len(sides) // 2
    left, right = _outer([terms[:, :, -1, :1] / 2, *units[:half]]), _outer(units[half:])
    return (left.mT @ right).view(len(terms), *padded(sides))


def refit(
    target: Tensor, terms: Tensor, holding: Sequence[int], sides: Sides, lambdas: Tensor, most: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The cheaper of terms and a dense block for each `target`: the heads, the terms that were tried, the integers of
    the dense blocks, and what the choice adds up to. The first `holding[n]` patches start with an n-th term."""
    cost, rest = torch.zeros_like(lambdas[:, 0]), target
    if len(sides) > 1:
        terms, cost, rest = fit_terms(target, terms, holding, sides, lambdas, most)
    integers, dense_cost = fit_dense(target, sides, lambdas)
    is_dense = dense_cost < cost + energy(rest)
    integers *= each(is_dense, integers)
    heads = _describe(integers)
    heads[:, TRIED] = (terms[:, :, -1, 0] > 0).sum(1)
    heads[:, RANK] = heads[:, TRIED] * ~is_dense
    return heads, terms, integers, integers + expand(terms, sides) * each(~is_dense, integers)


def fit_terms(
    target: Tensor, terms: Tensor, holding: Sequence[int], sides: Sides, lambdas: Tensor, most: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Refit each term against the others, then add more while J falls. Returns them, their cost and the rest."""
    rest, cost = target - expand(terms, sides), torch.zeros_like(lambdas[:, 0])
    terms = pad(terms, (0, 0, 0, 0, 0, rates.NEW_TERMS))
    for n, count in enumerate(holding):
        own, term = rest[:count], terms[:count, n : n + 1]
        own += expand(term, sides)
        term[:, 0], term_cost = _take(own, term[:, 0, :-1], sides, lambdas[:count])
        own -= expand(term, sides)
        cost[:count] += term_cost
    kept = (terms[:, :, -1, 0] > 0).sum(1)
    growing = (kept < most).nonzero()[:, 0]
    for n in range(rates.NEW_TERMS):
        if not len(growing):
            break
        own = rest[growing]
        factors = _start(own)
        for _ in range(rates.PASSES):
            factors = _alternate(own, factors, sides, whole=False)[0]
        term, term_cost = _take(own, factors, sides, lambdas[growing])
        terms[growing, len(holding) + n], rest[growing] = term, own - expand(term[:, None], sides)
        cost[growing] += term_cost
        growing = growing[(term_cost > 0) & (kept[growing] + n + 1 < most)]
    return _in_order(terms), cost, rest


def fit_dense(target: Tensor, sides: Sides, lambdas: Tensor) -> tuple[Tensor, Tensor]:
    """The integers, each rounded against its bits, and their squared error plus their cost."""
    exact, per_bit = target.abs(), lambdas[:, PER_BIT]
    size = (exact + rates.DENSE_ROUNDING).floor()
    is_empty = size.flatten(1).amax(1) == 0
    for _ in range(2):
        mean = (_neighbourhood(size) - size) / (3 ** len(sides) - 1) + rates.OWN_SHARE * (size - 1).relu()
        slope = _rough_log2(1 + 1 / (mean + rates.LEAST_MEAN))
        size = (exact + 0.5 - 0.5 * each(per_bit, slope) * slope).floor().relu()
    bits = rates.HEAD_BITS + (_rough_log2(1 + mean) + size * slope + size.clamp(max=1)).flatten(1).sum(1)
    cost = energy(exact - size) + per_bit * bits + lambdas[:, PER_PARAMETER] * math.prod(sides)
    return size * target.sign(), cost.masked_fill(is_empty, math.inf)


def _units(factors: Tensor, sides: Sides) -> list[Tensor]:
    return [unit[..., :side] for unit, side in zip(_unit(factors).unbind(-2), padded(sides))]


def _unit(vectors: Tensor) -> Tensor:
    return vectors * vectors.square().sum(-1, keepdim=True).clamp(min=1e-30).rsqrt()


def _outer(vectors: Sequence[Tensor]) -> Tensor:
    return functools.reduce(lambda a, b: (a[..., None] * b[..., None, :]).flatten(-2), vectors)


def _rough_log2(values: Tensor) -> Tensor:
    return values.view(torch.int32).float() * 2.0**-23 - 127


def _alternate(blocks: Tensor, factors: Tensor, sides: Sides, whole: bool) -> tuple[Tensor, Tensor]:
    """Solve for each of the `factors`, (B, D, 16), in turn against the others. Returns them and their best scale."""
    units, solved = _units(factors, sides), torch.zeros_like(factors)
    for d, side in enumerate(padded(sides)):
        blocks = blocks.reshape(len(blocks), side, -1)
        factor = (blocks @ _outer(units[d + 1 :])[..., None] if units[d + 1 :] else blocks)[..., 0]
        solved[:, d, :side] = factor = (factor.abs() + rates.TERM_ROUNDING).floor() * factor.sign() if whole else factor
        blocks = _unit(factor)[:, None] @ blocks
    return solved, blocks.flatten()


def _take(blocks: Tensor, factors: Tensor, sides: Sides, lambdas: Tensor) -> tuple[Tensor, Tensor]:
    """A refitted and quantised term for each block, and its cost. Scale and cost are 0 where J would not fall."""
    factors, best = _alternate(blocks, factors, sides, whole=True)
    halves, size, entries = (2 * best + 0.5).floor(), factors.abs(), sum(sides)
    bits = (rates.NONZERO_BITS * size.sign() + rates.OCTAVE_BITS * _rough_log2(1 + size)).sum((1, 2))
    bits += rates.HEAD_BITS + rates.ENTRY_BITS * entries
    cost = lambdas[:, PER_BIT] * bits + lambdas[:, PER_PARAMETER] * (entries + 1)
    lowers = halves * (best - halves / 4) > cost
    return torch.cat([factors, pad(each(halves * lowers, factors), (0, LANES - 1))], 1), cost * lowers


def _start(blocks: Tensor) -> Tensor:
    """The factors of a term through each block's largest entry."""
    rows, lanes = blocks.view(len(blocks), -1, LANES), torch.arange(LANES, device=blocks.device)
    row = blocks.flatten(1).abs().argmax(1, keepdim=True) // LANES
    factors = [rows.gather(1, row[..., None].expand(-1, 1, LANES))[:, 0]]
    for side in reversed(blocks.shape[1:-1]):
        factors, row = [(lanes == row % side).float(), *factors], row // side
    return torch.stack(factors, 1)


def _in_order(terms: Tensor) -> Tensor:
    """As the coder needs them: scales falling, and each factor but the first starting with a positive entry."""
    later, falling = terms[:, :, 1:-1], 0.25 ** torch.arange(LANES, dtype=terms.dtype, device=terms.device)
    signs = (later.sign() * falling).sum(-1, keepdim=True).sign()  # The first entry outweighs all those after it.
    later *= signs
    terms[:, :, 0] *= signs.prod(2)
    order = terms[:, :, -1:, :1].argsort(dim=1, descending=True, stable=True)
    return terms.gather(1, order.expand_as(terms))


def _neighbourhood(sizes: Tensor) -> Tensor:
    """The sum over the box of three a side round each entry, mirrored at the block's faces."""
    for axis, side in enumerate(sizes.shape[1:], 1):
        ends = [sizes.narrow(axis, at, 1) for at in (min(1, side - 1), max(side - 2, 0))]
        sizes = torch.cat([ends[0], sizes, ends[1]], axis)
        sizes = sizes.narrow(axis, 0, side) + sizes.narrow(axis, 1, side) + sizes.narrow(axis, 2, side)
    return sizes


def _describe(integers: Tensor) -> Tensor:
    """Heads with the diagonals and the extents of these dense blocks."""
    heads, used = integers.new_zeros(len(integers), HEAD, dtype=torch.int32), integers != 0
    axes = (torch.arange(side, dtype=torch.int32, device=used.device) for side in used.shape[1:])
    frequencies = torch.meshgrid(*axes, indexing="ij")
    for entry, frequency in ((DIAGONALS, sum(frequencies)), *enumerate(frequencies, EXTENTS)):
        heads[:, entry] = (used * (frequency + 1)).flatten(1).amax(1)
    return heads
