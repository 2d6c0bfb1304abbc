"""A Zarr 3 serializer that fits each chunk. Zarr finds it by an entry point. It imports no torch."""

from inr.runtime.surroundings import import_extra

import_extra("zarr", "zarr")

from inr.zarr.codec import InrCodec  # noqa: E402

__all__ = ["InrCodec"]
