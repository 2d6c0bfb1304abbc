"""Lightning modules that fit a model to a datamodule, and callbacks for any Trainer.

Each name is imported when it is first used, so that a closed-form fit need not load Lightning.
"""

from typing import TYPE_CHECKING

from inr.runtime.importing import on_first_use

if TYPE_CHECKING:
    from inr.training.callbacks import ClipFactors, ExportField, NormaliseFactors  # noqa: F401
    from inr.training.losses import predict  # noqa: F401
    from inr.training.modules import FitModule, SolverModule  # noqa: F401
    from inr.training.poisson import DenseGalerkin, PoissonModule, SeparableGalerkin  # noqa: F401
    from inr.training.sdf import SdfModule  # noqa: F401

_HOMES = {
    "ClipFactors": "callbacks",
    "DenseGalerkin": "poisson",
    "ExportField": "callbacks",
    "FitModule": "modules",
    "NormaliseFactors": "callbacks",
    "PoissonModule": "poisson",
    "SdfModule": "sdf",
    "SeparableGalerkin": "poisson",
    "SolverModule": "modules",
    "predict": "losses",
}
__all__ = list(_HOMES)
__getattr__ = on_first_use(__name__, _HOMES)
