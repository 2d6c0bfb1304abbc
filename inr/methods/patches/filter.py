"""Trains the post-filter of a fitted grid, and keeps it only if it lowers J = distortion + λ · bits."""

from __future__ import annotations

import itertools
import math

import numpy as np
import torch
from torch import Tensor

from inr.codec.patches.filter_section import encode_filter
from inr.codec.patches.filtering import HALO, LIMIT, MAX_CHANNELS, stencil, surroundings
from inr.methods.patches.fitting import GridFit, sample_box
from inr.methods.patches.rates import BIT_LAMBDA
from inr.models.normalising import normalised

_SEEN = 1 << 24
_EXAMPLES = 1 << 19
_SLIGHT, _QUIET_SHARE = 0.02, 0.05
_BATCH = 4096
_ROUNDED_FROM = 0.7
"""The share of the steps after which the weights are used as they will be stored."""


def learn_filter(fit: GridFit, seed: int) -> bytes:
    """The coded post-filter, or no bytes."""
    if fit.frame.channels > MAX_CHANNELS:
        return b""
    options = fit.options
    steps = options.filter_steps
    units, size, generator = fit.solver.steps, fit.size(), torch.Generator().manual_seed(seed)
    inputs, wanted, free, weights = _examples(fit, units, generator)
    # A small file can afford only a small filter, coarsely stored.
    width = options.filter_width or int(np.clip(4 * round(math.sqrt(size) / 36), 4, 32))
    quantum = float(np.clip(2.5 / math.sqrt(size), 0.004, 0.02))
    widths, quanta = [inputs.shape[1], width, width, len(units)], [2 * quantum, 2 * quantum, quantum / 2]
    layers = [torch.randn(m, n + 1, generator=generator) / math.sqrt(n) for n, m in itertools.pairwise(widths)]
    layers[-1].zero_()

    def loss(rows: slice, rounded: bool) -> Tensor:
        x = inputs[rows]
        for n, (layer, quantum) in enumerate(zip(layers, quanta)):
            layer = layer + ((layer / quantum).round() * quantum - layer).detach() if rounded else layer
            x = torch.addmm(layer[:, -1], x.relu() if n else x, layer[:, :-1].T)
        errors = x - wanted[rows]
        # An error in a free direction is none, since clipping will take it away.
        return (errors.square() * (errors * free[rows] <= 0) * weights[rows]).mean()

    optimiser = torch.optim.Adam([layer.requires_grad_() for layer in layers], betas=(0.9, 0.99), fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = options.filter_lr * (1 + math.cos(math.pi * step / steps)) / 2
        # The examples are in random order already.
        start = int(torch.randint(max(1, len(inputs) - _BATCH), (), generator=generator))
        optimiser.zero_grad()
        loss(slice(start, start + _BATCH), step >= _ROUNDED_FROM * steps).backward()
        optimiser.step()

    coded = encode_filter(units, [layer.detach().numpy() for layer in layers], quanta)
    test, frame = fit.criterion.statistics.test, fit.frame
    before, after = (test.errors(fit.live_field(each).to_slabs()[1], frame.scale).squared for each in (b"", coded))
    saved = np.sum((before - after) / units**2) * math.prod(fit.solver.shape)
    return coded if saved > BIT_LAMBDA * 8 * len(coded) else b""


def _examples(fit: GridFit, units: np.ndarray, generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """At random samples: the filter's inputs, the changes wanted of it, their free directions, and their weights."""
    frame, statistics = fit.frame, fit.criterion.statistics
    box = sample_box(fit.solver.shape, _SEEN / frame.channels)
    padded, borders = surroundings(fit.solver.model(), frame, box)
    true, missing = normalised(statistics, frame, box)
    errors = true - padded[:, *[slice(HALO, -HALO)] * frame.dims]
    if missing is not None:
        errors[missing] = 0
    # Most of a scan is background that is right already. A few of those samples stand for them all.
    off = np.any([np.abs(plane) > _SLIGHT * unit for plane, unit in zip(errors, units)], axis=0).ravel()
    candidates = np.flatnonzero(off | (torch.rand(len(off), generator=generator).numpy() < _QUIET_SHARE))
    picks = np.append(candidates[torch.randperm(len(candidates), generator=generator)[:_EXAMPLES].numpy()], 0)
    weights = np.where(off[picks], 1, 1 / _QUIET_SHARE).astype(np.float32)[:, None]
    index = np.array(np.unravel_index(picks, true.shape[1:]))
    values = padded[:, *(index + HALO)]
    taps = stencil(frame.dims, frame.channels)
    changes = [(padded[c, *(index + HALO + np.array(offset)[:, None])] - values[c]) / units[c] for c, *offset in taps]
    inputs = np.stack([*np.clip(changes, -LIMIT, LIMIT), *values, *np.take_along_axis(borders, index, axis=1)], axis=1)
    free = np.zeros((len(picks), frame.channels), np.float32)
    if frame.mixing is None:
        samples = statistics.grid.samples[box][*index]
        free += (samples >= statistics.limits[1]).astype(np.float32) - (samples <= statistics.limits[0])
    wanted = np.ascontiguousarray(errors[:, *index].T / units)
    return torch.from_numpy(inputs), torch.from_numpy(wanted), torch.from_numpy(free), torch.from_numpy(weights)
