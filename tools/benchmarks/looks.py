"""What PSNR does not say: structural similarity beside AVIF's, how far patch borders show, and what terms hold."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

import inr
from benchmarks.photos import PEERS, decoded, encoded, kodak
from benchmarks.results import Table
from benchmarks.setting import Setting
from benchmarks.volumes import volumes
from inr.codec.patches.model import PatchModel
from inr.codec.patches.section import encode_chunk
from inr.codec.patches.transforms import DIAGONALS, RANK
from inr.models.record import record_of
from inr.signals.grid import Grid
from inr.signals.metrics import GridTest

_AVIF = PEERS["AVIF"][3]
_SCALE_WEIGHTS = 0.0448, 0.2856, 0.3001, 0.2363, 0.1333
"""Of Wang, Simoncelli and Bovik's MS-SSIM."""
_LEVELS = 30, 36


def compare(setting: Setting) -> Iterator[Table]:
    photos, scores = kodak(setting), []
    for photo in photos:
        data, test = encoded(Image.fromarray(photo.samples), _AVIF), GridTest(photo)
        ours = inr.fit(photo, bytes=len(data), progress=False).to_array()
        pictures = ours, decoded(data)
        scores.append([[test.errors([x]).psnr, test.ssim(x), ms_ssim(photo.samples, x)] for x in pictures])
    means = zip(("`image`", "AVIF"), np.mean(scores, axis=0))
    rows = [[name, f"{psnr:.2f}", f"{ssim:.4f}", f"{multiscale:.4f}"] for name, (psnr, ssim, multiscale) in means]
    yield Table("photo-looks", ["", "PSNR, dB", "SSIM", "MS-SSIM"], rows)

    groups = {"Kodak": photos} | {name: [grid] for name, grid in volumes(setting).items()}
    columns = ["input", "roughness at 30 / 36 dB", "terms", "dense blocks", "terms' share of patches", "of bytes"]
    yield Table("patch-borders", columns, [[name, *_patches(grids)] for name, grids in groups.items()])


def ms_ssim(true: np.ndarray, fitted: np.ndarray) -> float:
    """The mean over the colours of two 8-bit pictures, with a Gaussian window of 1.5 pixels."""
    x, y, result = true / 255, fitted / 255, np.ones(true.shape[-1])
    for scale, weight in enumerate(_SCALE_WEIGHTS, 1):
        mx, my, xx, yy, xy = (gaussian_filter(a, 1.5, radius=5, axes=(0, 1)) for a in (x, y, x * x, y * y, x * y))
        similarity = (2 * (xy - mx * my) + 0.03**2) / (xx - mx**2 + yy - my**2 + 0.03**2)
        if scale == len(_SCALE_WEIGHTS):
            similarity *= (2 * mx * my + 0.01**2) / (mx**2 + my**2 + 0.01**2)
        result *= similarity.mean(axis=(0, 1)).clip(0) ** weight
        x, y = ((a[:-1:2, :-1:2] + a[1::2, :-1:2] + a[:-1:2, 1::2] + a[1::2, 1::2]) / 4 for a in (x, y))
    return float(result.mean())


def _patches(grids: list[Grid]) -> list[object]:
    fits = ([_roughness(grid, inr.fit(grid, psnr=q, progress=False)) for q in _LEVELS] for grid in grids)
    roughness = " / ".join(f"{mean:.2f}" for mean in np.mean(list(fits), axis=0))
    counts = np.mean([_forms(inr.fit(grid, psnr=40, progress=False)) for grid in grids], axis=0)
    terms, dense, with_terms, in_terms, size = counts
    shares = (f"{share:.1%}" for share in (with_terms / max(with_terms + dense, 1), in_terms / max(size, 1)))
    return [roughness, round(terms), round(dense), *shares]


def _roughness(grid: Grid, field: inr.Field) -> float:
    """The RMS step of the error from one sample to the next across patch borders, over that elsewhere."""
    if not isinstance(model := record_of(field).model, PatchModel):
        return np.nan
    errors = np.concatenate(list(field.to_slabs()[1])).astype(np.float32) - grid.samples
    ratios = []
    for axis, d in zip(model.levels[-1].layout.axes, model.order):
        squares = np.square(np.diff(errors, axis=d)).mean(axis=tuple(set(range(errors.ndim)) - {d}))
        is_border = np.isin(np.arange(1, axis.samples), axis.cuts)
        if is_border.any():
            ratios.append(squares[is_border].mean() / squares[~is_border].mean())
    return float(np.sqrt(np.mean(ratios)))


def _forms(field: inr.Field) -> np.ndarray:
    """Terms, dense blocks, patches of terms, the bytes that go if the terms do, and all the patches' bytes."""
    counts = np.zeros(5)
    for level in record_of(field).model.levels if isinstance(record_of(field).model, PatchModel) else []:
        for chunk in level.each_chunk():
            ranks, heads = chunk.heads[..., RANK], chunk.heads.copy()
            heads[..., RANK] = 0
            size, rest = (len(encode_chunk(level.layout, each)) for each in (chunk, chunk._replace(heads=heads)))
            counts += ranks.sum(), np.count_nonzero(heads[..., DIAGONALS]), np.count_nonzero(ranks), size - rest, size
    return counts
