"""The layers, as torch modules on [0, 1]^D."""

from inr.nn.framed import Framed
from inr.nn.level import SplineLevel
from inr.nn.network import ResidualMLP, SplineNetwork
from inr.nn.separable import PatchSpline, SeparableSpline

__all__ = ["Framed", "PatchSpline", "ResidualMLP", "SeparableSpline", "SplineLevel", "SplineNetwork"]
