"""LightningDataModules that draw training samples from a signal, normalised to the unit cube.

Each name is imported when it is first used, so that a closed-form fit need not load Lightning.
"""

from typing import TYPE_CHECKING

from inr.runtime.importing import on_first_use

if TYPE_CHECKING:
    from inr.datamodules.base import SignalDataModule  # noqa: F401
    from inr.datamodules.grids import GridDataModule, ImageDataModule, VolumeDataModule  # noqa: F401
    from inr.datamodules.pde import PoissonDataModule  # noqa: F401
    from inr.datamodules.scattered import ScatteredDataModule  # noqa: F401
    from inr.datamodules.shapes import SdfDataModule  # noqa: F401

_HOMES = {
    "GridDataModule": "grids",
    "ImageDataModule": "grids",
    "PoissonDataModule": "pde",
    "ScatteredDataModule": "scattered",
    "SdfDataModule": "shapes",
    "SignalDataModule": "base",
    "VolumeDataModule": "grids",
}
__all__ = list(_HOMES)
__getattr__ = on_first_use(__name__, _HOMES)
