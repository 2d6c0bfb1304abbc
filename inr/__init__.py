"""Images, shapes and volumes as small files of separable splines that can be queried anywhere.

The names in `__init__.pyi` are imported on first use, so that reading a file never loads torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("zarr")  # `from inr import *` must work without that extra.
