"""Between a built-in module and its architecture and arrays."""

from __future__ import annotations

import copy
from dataclasses import replace

from torch import nn

from inr.codec.architectures import KINDS, Architecture, largest_within
from inr.codec.building import class_of
from inr.codec.networks import Network
from inr.errors import InrError
from inr.nn.boundary import ENDS, BoundaryMask
from inr.nn.builtin import BuiltIn, Request
from inr.nn.level import as_array, with_coefficients


def nth_architecture(kind: str, request: Request, channels: int, n: int) -> Architecture:
    """See `BuiltIn.sizes_for`."""
    dims, most = len(request.finest), KINDS[kind].max_dims
    if dims > most:
        raise InrError(f"a {kind} model takes up to {most} dimensions, not {dims}; use the separable layer")
    return Architecture(kind, dims, channels, class_of(kind).sizes_for(request, n))


def sized(kind: str, request: Request, channels: int, params: int) -> Architecture:
    """The largest model of that kind with at most `params` parameters."""
    return largest_within(lambda n: nth_architecture(kind, request, channels, n), params)


def to_network(module: nn.Module) -> Network | None:
    """A copy of the module's numbers, or None if it is not built in."""
    architecture = architecture_of(module)
    if architecture is None or [tuple(each.shape) for each in module.parameters()] != architecture.shapes():
        return None
    plain = with_coefficients(copy.deepcopy(module))
    return Network(architecture, [as_array(parameter) for parameter in plain.parameters()])


def architecture_of(module: nn.Module) -> Architecture | None:
    """Types must match exactly, since a subclass may compute something else from the same numbers."""
    if type(module) is BoundaryMask:
        inner, lift = architecture_of(module.model), module.lift
        mask = () if lift is None else (lift.degree, lift.rank, *lift.grid)
        faces = None if module.faces is None else tuple(2 * axis + ENDS.index(end) for axis, end in module.faces)
        return None if inner is None or inner.mask is not None else replace(inner, mask=mask, faces=faces)
    kind = next((kind for kind in KINDS if type(module) is class_of(kind)), None)
    if kind is None or not isinstance(module, BuiltIn) or module.sizes is None:
        return None
    return Architecture(kind, module.dims, module.out_features, module.sizes)
