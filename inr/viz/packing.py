"""Arrays as deflated text, which `web/unpacking.js` reads."""

from __future__ import annotations

import base64
import zlib
from typing import Any

import numpy as np

from inr.viz.layout import Labels, Samples

_LEVELS = 1 << 13
"""A real sample m is held as the whole number nearest to this times asinh((m - centre) / spread)."""
_LEAST_SPREAD = 2.0**-10
"""In the model's units, so that no step is finer than float32 can tell."""


def deflated(items: np.ndarray) -> str:
    """The rows of a 2-D array, as all their first bytes, then all their second bytes, and so on."""
    planes = np.ascontiguousarray(items, items.dtype.newbyteorder("<")).view(np.uint8).T
    packer = zlib.compressobj()
    # A block for each plane gives it a Huffman code of its own.
    parts = [packer.compress(plane.tobytes()) + packer.flush(zlib.Z_BLOCK) for plane in planes]
    return base64.b64encode(b"".join([*parts, packer.flush()])).decode()


def packed_labels(labels: Labels) -> dict[str, Any]:
    """Ids are text, since JavaScript's numbers end at 2^53."""
    runs = {name: deflated(each.astype("u4")[:, None]) for name, each in zip(("lengths", "codes"), labels.runs)}
    return {"ids": [str(each).removesuffix(".0") for each in labels.ids], "names": labels.names} | runs


def packed_samples(samples: Samples) -> dict[str, Any]:
    """Whole numbers, differenced along every axis, with their signs in the lowest bit."""
    codes, channels = np.empty(samples.values.shape, np.int32), []
    for out, values, step in zip(codes, samples.values, samples.steps):
        if step:
            centre = float(values.min())
            out[...] = np.rint((values - centre) / step)
            channels.append({"centre": centre, "spread": float(step), "levels": 0})
        else:
            few = values.flat[np.random.default_rng(0).integers(values.size, size=1 << 16)].astype(np.float64)
            centre = float(np.quantile(few, 0.5, method="lower"))
            away = np.abs(few[few != centre] - centre)
            spread = max(float(np.median(away)), _LEAST_SPREAD) if len(away) else 1.0
            out[...] = np.rint(_LEVELS * np.arcsinh((values - centre) / spread))
            channels.append({"centre": centre, "spread": spread, "levels": _LEVELS})
    for axis in range(1, codes.ndim):
        codes = np.diff(codes, axis=axis, prepend=np.int32(0))
    codes = (codes << 1) ^ (codes >> 31)
    width = next(n for n in (1, 2, 4) if codes.view(np.uint32).max() < 256**n)
    return {
        "shape": codes.shape[1:],
        "scale": samples.scale.tolist(),
        "shift": samples.shift.tolist(),
        "channels": channels,
        "width": width,
        "codes": deflated(codes.astype(f"u{width}").reshape(-1, 1)),
        "missing": None if samples.missing is None else deflated(samples.missing.reshape(-1, 1)),
    }
