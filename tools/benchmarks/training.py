"""The layer in a user's training loop: against the recipe, and with and without the callbacks."""

from __future__ import annotations

import numpy as np
from PIL import Image

from benchmarks.inputs import loaded
from benchmarks.setting import Setting


def small_photo(setting: Setting, number: int, side: int) -> np.ndarray:
    """The square at a Kodak photograph's top left, reduced."""
    paths = sorted((setting.data / "kodak").glob("*.png"))
    with Image.open(paths[(number - 1) % len(paths)]) as photo:
        square = photo.convert("RGB").crop((0, 0, min(photo.size), min(photo.size)))
    return np.array(square.resize((setting.pick(side, 16),) * 2, Image.Resampling.LANCZOS))


def small_volume(setting: Setting, name: str, side: int) -> np.ndarray:
    """A scan of 8 bits, averaged down to a cube."""
    import torch

    samples = torch.tensor(loaded(setting.data / "volumes" / f"{name}.nii.gz").samples[..., 0]).float()
    return torch.nn.functional.adaptive_avg_pool3d(samples[None], setting.pick(side, 8))[0].round().byte().numpy()
