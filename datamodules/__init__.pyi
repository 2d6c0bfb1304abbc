from .collection import CollectionDataModule as CollectionDataModule
from .pde import PoissonDataModule as PoissonDataModule
from .samples import GridDataModule as GridDataModule
from .samples import ImageDataModule as ImageDataModule
from .samples import ScatteredDataModule as ScatteredDataModule
from .samples import SignalDataModule as SignalDataModule
from .samples import VolumeDataModule as VolumeDataModule
from .shapes import SdfDataModule as SdfDataModule
