"""The codec as Zarr sees it: its configuration and its threads."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, Self

import numpy as np
from zarr.abc.codec import ArrayBytesCodec
from zarr.core.array_spec import ArraySpec
from zarr.core.buffer import Buffer, NDBuffer

from inr.errors import InrError
from inr.runtime.threads import thread_count
from inr.signals.grid import DTYPES
from inr.zarr.chunk import decode_chunk, encode_chunk

_TARGETS = ("max_error", "relative_error", "psnr")

_just_decoded: contextvars.ContextVar[Sequence[np.ndarray | None]] = contextvars.ContextVar("just_decoded", default=())
"""To write part of a chunk, one task of Zarr's decodes it, changes a copy and encodes that."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class InrCodec(ArrayBytesCodec):
    """A lossy serializer for Zarr 3 arrays.

    Give exactly one target. It holds in the values that Zarr is first given, however often they are copied.

    Args:
        max_error: Every sample is this close; 0 is lossless.
        relative_error: Every sample is within this share of its size.
        psnr: In dB, of each chunk on its own range, and so at least that of the whole array.
        nodata: Values that come back exactly, besides NaN, infinities, the fill value and each chunk's extremes.
    """

    is_fixed_size: ClassVar[bool] = False  # type: ignore[misc]

    max_error: float | None = None
    relative_error: float | None = None
    psnr: float | None = None
    nodata: float | Sequence[float] = ()

    def __post_init__(self) -> None:
        from inr.recipes.library import resolve

        if len(self._target) != 1:
            raise InrError("give InrCodec exactly one of max_error, relative_error and psnr")
        ((name, value),) = self._target.items()
        # Plain numbers, which JSON can hold.
        object.__setattr__(self, name, getattr(resolve(None, {name: np.asarray(value).tolist()}), name))
        if (codes := np.ravel(self.nodata)).dtype.kind not in "iuf":
            raise InrError(f"nodata is {self.nodata!r}; give a number, or a list of numbers")
        object.__setattr__(self, "nodata", tuple(codes[np.isfinite(codes)].tolist()))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        configuration = data.get("configuration", {})
        if unknown := set(configuration) - {*_TARGETS, "nodata"}:
            raise InrError(f"this release's InrCodec has no setting {min(unknown)}; upgrade inr")
        return cls(**configuration)

    def to_dict(self) -> dict[str, Any]:
        return {"name": "inr", "configuration": self._target | ({"nodata": self.nodata} if self.nodata else {})}

    def evolve_from_array_spec(self, array_spec: ArraySpec) -> Self:
        if (dtype := array_spec.dtype.to_native_dtype()).name not in DTYPES:
            raise InrError(f"InrCodec cannot fit samples of type {dtype}; give this array another serializer")
        return self

    def compute_encoded_size(self, input_byte_length: int, chunk_spec: ArraySpec) -> int:
        raise NotImplementedError("the size of a fit is not known before it is made")

    async def decode(self, chunks_and_specs: Iterable[tuple[Buffer | None, ArraySpec]]) -> list[NDBuffer | None]:
        batch = list(chunks_and_specs)
        _just_decoded.set(decoded := await asyncio.gather(*(_on_thread(_decode, *each) for each in batch)))
        return [None if each is None else _buffer(each, spec) for each, (_, spec) in zip(decoded, batch)]

    async def encode(self, chunks_and_specs: Iterable[tuple[NDBuffer | None, ArraySpec]]) -> list[Buffer | None]:
        batch, before = list(chunks_and_specs), _just_decoded.get()
        _just_decoded.set(())
        olds = before if len(before) == len(batch) else [None] * len(batch)
        return await asyncio.gather(*(_on_thread(self._encode, *each, old) for each, old in zip(batch, olds)))

    async def _decode_single(self, chunk_data: Buffer, chunk_spec: ArraySpec) -> NDBuffer:
        (decoded,) = await self.decode([(chunk_data, chunk_spec)])
        assert decoded is not None
        return decoded

    async def _encode_single(self, chunk_data: NDBuffer, chunk_spec: ArraySpec) -> Buffer | None:
        """For a pipeline that gives chunks singly, and so does not show which of them it has decoded and changed."""
        if _just_decoded.get() and self.psnr is not None:
            raise InrError("with psnr, InrCodec changes part of a chunk only in Zarr's BatchedCodecPipeline")
        return (await self.encode([(chunk_data, chunk_spec)]))[0]

    @property
    def _target(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in _TARGETS if getattr(self, name) is not None}

    def _encode(self, chunk: NDBuffer, spec: ArraySpec, old: np.ndarray | None) -> Buffer:
        from inr.methods.base import Target
        from inr.zarr.writing import parts_of

        fill, target, nodata = _fill(spec), Target(**self._target), np.ravel(self.nodata).tolist()
        samples = np.atleast_1d(chunk.as_numpy_array().astype(fill.dtype, copy=False))
        if self.psnr is not None and old is not None and old.size == samples.size:
            both = np.stack([old.ravel(), samples.ravel()]).astype(np.float64)
            both[np.isinf(both) | np.isin(both, [fill, *nodata])] = np.nan
            if (both[0] == both[1]).any():
                if np.diff(np.nanmax(both, axis=1) - np.nanmin(both, axis=1)) < 0:
                    cause = "this write narrows the range of a chunk, so the samples that it leaves would miss the psnr"
                    raise InrError(f"{cause}: write the whole chunk from its source, or use max_error")
                target = Target(max_error=0)
        return spec.prototype.buffer.from_bytes(encode_chunk(parts_of(samples, fill, target, nodata)))


def _decode(chunk: Buffer, spec: ArraySpec) -> np.ndarray:
    try:
        samples = decode_chunk(chunk.to_bytes(), spec.shape, _fill(spec))
    except InrError as error:
        raise InrError(f"cannot read a chunk: {error}") from error
    samples.flags.writeable = False  # A change made in place would look like no change.
    return samples


def _buffer(samples: np.ndarray, spec: ArraySpec) -> NDBuffer:
    return spec.prototype.nd_buffer.from_numpy_array(samples.astype(spec.dtype.to_native_dtype(), copy=False))


def _fill(spec: ArraySpec) -> np.ndarray:
    return np.array(spec.fill_value, spec.dtype.to_native_dtype().name)


async def _on_thread(work: Callable[..., Any], chunk: Any, *arguments: Any) -> Any:
    """None for a chunk that is not there."""
    if chunk is None:
        return None
    return await asyncio.get_running_loop().run_in_executor(_pool(os.getpid(), thread_count()), work, chunk, *arguments)


@functools.cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """Zarr offers many chunks at once, and fitting more than there are cores would only take memory."""
    return ThreadPoolExecutor(workers, thread_name_prefix="inr-zarr")
