"""LightningDataModules that draw training samples from a signal, normalised to the unit cube.

The names in `__init__.pyi` are imported on first use, so that a closed-form fit need not load Lightning.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
