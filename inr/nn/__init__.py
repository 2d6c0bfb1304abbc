"""The layers and their peers, as torch modules."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from inr.nn.baselines import AdditiveKAN, DenseSpline, FourierFeatures, HashGrid, ResidualKAN, Siren
from inr.nn.boundary import BoundaryMask
from inr.nn.collection import CodedSpline
from inr.nn.encoding import SplineEncoding
from inr.nn.level import SplineLevel
from inr.nn.network import ResidualMLP, SplineNetwork
from inr.nn.separable import PatchSpline, SeparableSpline

if TYPE_CHECKING:
    from torch.nn import Module

    from inr.runtime.files import PathLike

__all__ = [
    "AdditiveKAN",
    "BoundaryMask",
    "CodedSpline",
    "DenseSpline",
    "FourierFeatures",
    "HashGrid",
    "PatchSpline",
    "ResidualKAN",
    "ResidualMLP",
    "SeparableSpline",
    "Siren",
    "SplineEncoding",
    "SplineLevel",
    "SplineNetwork",
    "load_weights",
]


def load_weights(path: PathLike, module: Module) -> Any:
    """The `Field` in the .safetensors file of a fit of your own model. `module` is a new one, built in the same way."""
    from inr.bridge.modules import load_own
    from inr.field.field import Field

    return Field(load_own(path, module))
