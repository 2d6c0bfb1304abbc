from .base import SignalDataModule as SignalDataModule
from .collection import CollectionDataModule as CollectionDataModule
from .grids import GridDataModule as GridDataModule
from .grids import ImageDataModule as ImageDataModule
from .grids import VolumeDataModule as VolumeDataModule
from .pde import PoissonDataModule as PoissonDataModule
from .scattered import ScatteredDataModule as ScatteredDataModule
from .shapes import SdfDataModule as SdfDataModule
