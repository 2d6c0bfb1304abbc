"""Lightning modules that fit a model to a datamodule, and callbacks for any Trainer.

Each name is imported when it is first used, so that a closed-form fit need not load Lightning.
"""

from typing import TYPE_CHECKING

from inr.runtime.importing import on_first_use

if TYPE_CHECKING:
    from inr.training.callbacks import ClipFactors, ExportField, NormaliseFactors  # noqa: F401
    from inr.training.fine_tuning import soap_for_layer  # noqa: F401
    from inr.training.knots import RefineKnots  # noqa: F401
    from inr.training.losses import predict  # noqa: F401
    from inr.training.modules import FitModule, SolverModule  # noqa: F401
    from inr.training.poisson import DenseGalerkin, PoissonModule, SeparableGalerkin  # noqa: F401
    from inr.training.sdf import SdfModule  # noqa: F401
    from inr.training.start import start_from_grid  # noqa: F401

_HOMES = {
    "ClipFactors": "callbacks",
    "DenseGalerkin": "poisson",
    "ExportField": "callbacks",
    "FitModule": "modules",
    "NormaliseFactors": "callbacks",
    "PoissonModule": "poisson",
    "RefineKnots": "knots",
    "SdfModule": "sdf",
    "SeparableGalerkin": "poisson",
    "SolverModule": "modules",
    "predict": "losses",
    "soap_for_layer": "fine_tuning",
    "start_from_grid": "start",
}
__all__ = list(_HOMES)
__getattr__ = on_first_use(__name__, _HOMES)
