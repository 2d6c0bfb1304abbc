"""Grids with the character of real data, and a PSNR written apart from the package's own."""

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage import data


def photo(height=96, width=128):
    return data.astronaut()[60 : 60 + height, 150 : 150 + width]


def scan(shape=(40, 37, 50), seed=0):
    """Textured objects with soft edges in empty space, as uint16."""
    rng = np.random.default_rng(seed)
    blobs = gaussian_filter(rng.normal(size=shape), 4)
    texture = 1 + 0.5 * gaussian_filter(rng.normal(size=shape), 1)
    return (2000 * gaussian_filter((blobs > 0.3 * blobs.std()) * texture, 0.9)).round().astype(np.uint16)


def smooth(shape, width=4, seed=0):
    field = gaussian_filter(np.random.default_rng(seed).normal(size=shape), width)
    return field / field.std()


def noise(shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape)


def psnr(true, decoded, peak=None):
    finite = np.isfinite(true)
    true, decoded = true[finite].astype(float), decoded[finite].astype(float)
    squared = np.mean((true - decoded) ** 2)
    return np.inf if squared == 0 else 10 * np.log10((np.ptp(true) if peak is None else peak) ** 2 / squared)
