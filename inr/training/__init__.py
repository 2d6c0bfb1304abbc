"""Lightning modules that fit a model to a datamodule, and callbacks for any Trainer."""

from inr.training.callbacks import ClipFactors, ExportField, NormaliseFactors
from inr.training.modules import FitModule
from inr.training.poisson import DenseGalerkin, PoissonModule, SeparableGalerkin
from inr.training.refining import RefineModule
from inr.training.sdf import SdfModule

__all__ = [
    "ClipFactors",
    "DenseGalerkin",
    "ExportField",
    "FitModule",
    "NormaliseFactors",
    "PoissonModule",
    "RefineModule",
    "SdfModule",
    "SeparableGalerkin",
]
