"""LightningDataModules that draw training samples from a signal, normalised to the unit cube."""

from inr.datamodules.base import SignalDataModule
from inr.datamodules.grids import GridDataModule, ImageDataModule, VolumeDataModule
from inr.datamodules.pde import PoissonDataModule
from inr.datamodules.scattered import ScatteredDataModule
from inr.datamodules.shapes import SdfDataModule

__all__ = [
    "GridDataModule",
    "ImageDataModule",
    "PoissonDataModule",
    "ScatteredDataModule",
    "SdfDataModule",
    "SignalDataModule",
    "VolumeDataModule",
]
