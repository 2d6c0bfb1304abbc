"""The layers and their peers, as torch modules on [0, 1]^D."""

from inr.nn.framed import Framed
from inr.nn.hashgrid import HashGrid
from inr.nn.level import SplineLevel
from inr.nn.network import ResidualMLP, SplineNetwork
from inr.nn.separable import PatchSpline, SeparableSpline
from inr.nn.siren import Siren

__all__ = [
    "Framed",
    "HashGrid",
    "PatchSpline",
    "ResidualMLP",
    "SeparableSpline",
    "Siren",
    "SplineLevel",
    "SplineNetwork",
]
