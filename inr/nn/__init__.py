"""The layers and their peers, as torch modules on [0, 1]^D."""

from inr.nn.boundary import BoundaryMask
from inr.nn.dense import DenseSpline
from inr.nn.framed import Framed, load_weights
from inr.nn.hashgrid import HashGrid
from inr.nn.kan import AdditiveKAN, ResidualKAN
from inr.nn.level import SplineLevel
from inr.nn.network import ResidualMLP, SplineNetwork
from inr.nn.separable import PatchSpline, SeparableSpline
from inr.nn.siren import Siren

__all__ = [
    "AdditiveKAN",
    "BoundaryMask",
    "DenseSpline",
    "Framed",
    "HashGrid",
    "PatchSpline",
    "ResidualKAN",
    "ResidualMLP",
    "SeparableSpline",
    "Siren",
    "SplineLevel",
    "SplineNetwork",
    "load_weights",
]
