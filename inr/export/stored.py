"""Between a built-in module and its architecture and arrays."""

from __future__ import annotations

from dataclasses import replace

import torch
from torch import nn

from inr.export.architectures import PATHS, Architecture
from inr.export.networks import Network
from inr.nn.baselines.dense import DenseSpline
from inr.nn.baselines.hashgrid import HashGrid
from inr.nn.baselines.siren import Siren
from inr.nn.boundary import BoundaryMask
from inr.nn.kan import AdditiveKAN, ResidualKAN
from inr.nn.level import as_array
from inr.nn.network import ResidualMLP, SplineNetwork
from inr.nn.separable import SeparableSpline


def build(architecture: Architecture) -> nn.Module:
    """A new module, at its random start."""
    dims, channels = architecture.dims, architecture.channels
    if architecture.mask is not None:
        mask = architecture.mask
        lift = SeparableSpline(dims, mask[1], mask[2:], mask[0], channels) if mask else None
        return BoundaryMask(build(replace(architecture, mask=None)), lift)
    match architecture.kind, architecture.sizes:
        case "separable", (degree, rank, path, *rest):
            return SplineNetwork.separable(dims, rank, rest[:dims], degree, channels, rest[dims:], PATHS[path])
        case "dense", (degree, *grid):
            return DenseSpline(dims, grid, degree, channels)
        case "kan", (degree, spans, *hidden):
            return AdditiveKAN(dims, spans, degree, channels, hidden)
        case kind, sizes:
            return {"siren": Siren, "hashgrid": HashGrid}[kind](dims, channels, *sizes)


def from_network(network: Network) -> nn.Module:
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False):
        module = build(network.architecture).float()
        for parameter, array in zip(module.parameters(), network.arrays, strict=True):
            parameter.data = torch.tensor(array)
    return module


def to_network(module: nn.Module) -> Network | None:
    """A copy of the module's numbers, or None if it is not built in."""
    architecture = architecture_of(module)
    if architecture is None or [tuple(each.shape) for each in module.parameters()] != architecture.shapes():
        return None
    return Network(architecture, [as_array(parameter) for parameter in module.parameters()])


def architecture_of(module: nn.Module) -> Architecture | None:
    """Types must match exactly, since a subclass may compute something else from the same numbers."""
    if type(module) is BoundaryMask:
        inner, lift = architecture_of(module.model), module.lift
        mask = () if lift is None else (lift.degree, lift.rank, *lift.grid)
        return None if inner is None or inner.mask is not None else replace(inner, mask=mask)
    if type(module) is SplineNetwork:
        return _separable(module)
    if type(module) is DenseSpline:
        return Architecture("dense", module.dims, module.out_features, (module.lattice.degree, *module.lattice.spans))
    if type(module) is AdditiveKAN:
        return Architecture("kan", module.dims, module.out_features, (module.degree, module.grid, *module.hidden))
    if type(module) is Siren:
        return Architecture("siren", module.dims, module.out_features, (module.width, module.depth))
    if type(module) is HashGrid:
        return Architecture("hashgrid", module.dims, module.out_features, (module.table, module.finest))
    return None


def _separable(network: SplineNetwork) -> Architecture | None:
    (level, *others), residual = network.splines, network.residual
    lattice = level.lattice
    if others or lattice != lattice.uniform(lattice.spans, lattice.degree):
        return None
    if type(residual) is ResidualKAN and residual.degree == lattice.degree:
        path, hidden = "kan", [residual.in_features, *residual.hidden]
    elif type(residual) is ResidualMLP:
        path, hidden = "mlp", [linear.in_features for linear in residual.linears]
    elif residual is None:
        path, hidden = "none", []
    else:
        return None
    sizes = lattice.degree, level.weights.shape[1], PATHS.index(path), *lattice.spans, *hidden
    return Architecture("separable", network.dims, network.out_features, sizes)
