"""The recipes of the global layer: on photographs and a volume, on scattered samples, and on Poisson problems."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.interpolate import RBFInterpolator

import inr
from benchmarks.results import Table
from benchmarks.setting import Setting

GRIDS = {
    "image-global": ["kodak/kodim01.png", "kodak/kodim19.png", "kodak/kodim22.png"],
    "volume-global": ["volumes/engine.nii.gz"],
}
PROBLEMS = [("smooth", 2), ("front", 2), ("smooth", 3), ("products", 10), ("products", 20)]
FUNCTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "smooth": lambda x: np.exp(-3 * np.square(x - 0.4).sum(axis=1)) + 0.3 * np.sin(3 * x.sum(axis=1)),
    "cone": lambda x: np.linalg.norm(x - 0.5, axis=1),
    "step": lambda x: 1.0 * (x.mean(axis=1) > 0.5),
}
SAMPLES = [
    ("smooth", 1, 50, 0.1),
    ("smooth", 2, 50, 0),
    ("smooth", 2, 2000, 0.1),
    ("cone", 2, 2000, 0),
    ("step", 2, 2000, 0),
    ("smooth", 6, 2000, 0),
    ("cone", 6, 20_000, 0),
    ("smooth", 3, 10_000_000, 0.1),
]


def grids(setting: Setting) -> Iterator[Table]:
    rows, brief = [], {"train.steps": 2}
    inr.fit(np.eye(40), "image-global", progress=False, **brief)
    inr.fit(np.indices((9, 9, 9)).sum(axis=0) / 24, "volume-global", axes="zyx", progress=False, **brief)
    for recipe, names in GRIDS.items():
        for path in (setting.data / name for name in names):
            report = inr.fit(path, recipe, progress=False, **setting.pick({}, brief)).report
            figures = (report[key] for key in ("parameters", "bytes", "seconds"))
            rows.append([f"`{recipe}`", path.name, f"{report['psnr']:.2f}", *figures])
    yield Table("global-grids", ["recipe", "input", "PSNR, dB", "parameters", "bytes", "time, s"], rows)


def scattered(setting: Setting) -> Iterator[Table]:
    """Errors are against the function at new points, over its standard deviation. The peer is SciPy's thin-plate
    spline, with the smoothing that turns out best."""
    rows = []
    for name, dims, count, noise in setting.pick(SAMPLES, SAMPLES[:2]):
        rng = np.random.default_rng(0)
        x = rng.random((count, dims))
        new = rng.uniform(x.min(axis=0), x.max(axis=0), (5000, dims))
        true = FUNCTIONS[name](new)
        y = FUNCTIONS[name](x) + noise * true.std() * rng.standard_normal(count)
        inr.fit(points=x[:20], values=y[:20], progress=False)  # Loads the kernels for these dimensions.
        field = inr.fit(points=x, values=y, progress=False)
        peers = [RBFInterpolator(x, y, smoothing=s)(new) for s in (0, 1e-3, 1e-2, 0.1, 1) if count <= 2000]
        ours, *theirs = (np.sqrt(np.square(each - true).mean()) / true.std() for each in (field(new)[:, 0], *peers))
        peer = f"{min(theirs):.2g}" if theirs else "not run"
        rows.append([name, dims, count, noise, f"{ours:.2g}", peer, field.report["seconds"]])
    columns = ["function", "dimensions", "samples", "noise", "ours", "thin-plate spline", "our time, s"]
    yield Table("scattered", columns, rows)


def poisson(setting: Setting) -> Iterator[Table]:
    def solved(problem: str, dims: int = 2, **model: int) -> dict[str, float]:
        return inr.fit(None, "poisson", pde={"problem": problem, "dims": dims}, model=model, progress=False).report

    rows = []
    inr.fit(inr.Poisson(1.0), progress=False)
    for problem, dims in setting.pick(PROBLEMS, PROBLEMS[-1:]):
        report = solved(problem, dims)
        errors = (f"{report[key]:.1e}" for key in ("relative_error", "weak_residual"))
        rows.append([f"`{problem}`", dims, *errors, report["parameters"], report["seconds"]])
    yield Table("poisson", ["problem", "dimensions", "relative error", "weak residual", "parameters", "time, s"], rows)

    degrees = range(1, 5)
    pairs = ([solved("rank-one", grid=n, degree=degree)["relative_error"] for n in (8, 16)] for degree in degrees)
    orders = (f"{math.log2(coarse / fine):.2f}" for coarse, fine in pairs)
    yield Table("poisson-orders", ["degree", *map(str, degrees)], [["order", *orders]])
