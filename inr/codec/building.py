"""Sizing a built-in architecture, and building its torch module."""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from inr.codec.architectures import KINDS, Architecture, largest_within
from inr.errors import InrError
from inr.nn.boundary import ENDS, BoundaryMask
from inr.nn.builtin import BuiltIn, Request
from inr.nn.level import with_coefficients
from inr.nn.separable import SeparableSpline


def class_of(kind: str) -> type[BuiltIn]:
    return pkgutil.resolve_name(KINDS[kind].module)


def nth_architecture(kind: str, request: Request, channels: int, n: int) -> Architecture:
    """See `BuiltIn.sizes_for`."""
    dims, most = len(request.finest), KINDS[kind].max_dims
    if dims > most:
        raise InrError(f"a {kind} model takes up to {most} dimensions, not {dims}; use the separable layer")
    return Architecture(kind, dims, channels, class_of(kind).sizes_for(request, n))


def sized(kind: str, request: Request, channels: int, params: int) -> Architecture:
    """The largest model of that kind with at most `params` parameters."""
    return largest_within(lambda n: nth_architecture(kind, request, channels, n), params)


def build(architecture: Architecture) -> nn.Module:
    """A new module, at its random start."""
    dims, channels = architecture.dims, architecture.channels
    if architecture.mask is not None:
        mask = architecture.mask
        lift = SeparableSpline(dims, mask[1], mask[2:], mask[0], channels) if mask else None
        faces = None if architecture.faces is None else [(n // 2, ENDS[n % 2]) for n in architecture.faces]
        return BoundaryMask(build(replace(architecture, mask=None)), lift, faces)
    return class_of(architecture.kind).from_sizes(dims, channels, architecture.sizes)


def from_arrays(architecture: Architecture, arrays: Sequence[np.ndarray]) -> nn.Module:
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        module = with_coefficients(build(architecture).float())
        for parameter, array in zip(module.parameters(), arrays, strict=True):
            parameter.data = torch.tensor(array)
    return module
