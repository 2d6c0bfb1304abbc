"""The list of parts. Each is imported only when it runs, so that it alone needs its peers installed."""

from __future__ import annotations

import dataclasses
import pkgutil
from collections.abc import Iterator

from benchmarks.results import File, Table
from benchmarks.setting import Setting


@dataclasses.dataclass(frozen=True)
class Part:
    function: str
    """`module:function` in this package: a generator of results, given a `Setting`."""
    yields: str
    """The names of its results, in order. Those of files have a suffix."""
    minutes: float
    """Roughly, on two cores, with the peers' results in the cache."""
    about: str

    def results(self, setting: Setting) -> Iterator[Table | File]:
        results = pkgutil.resolve_name(f"benchmarks.{self.function}")(setting)
        for name, result in zip(self.yields.split(), results, strict=True):
            if result.name != name:
                raise LookupError(f"{self.function} yields {result.name}, but is listed with {name}")
            yield result


PARTS = {
    "photo-sizes": Part("photos:sizes", "photo-sizes photos.png", 9, "bytes against JPEG, WebP, JPEG 2000 and AVIF"),
    "photo-speeds": Part("photos:speeds", "photo-speeds", 0.5, "time to fit and decode, beside AVIF"),
    "looks": Part("looks:compare", "photo-looks patch-borders", 1, "SSIM beside AVIF; patch borders; terms' share"),
    "photo-race": Part("races:photo", "photo-race", 4, "time to the PSNR that SIREN and a hash grid reach in 120 s"),
    "volume-sizes": Part("volumes:sizes", "volume-sizes volumes.png", 8, "bytes against SPERR and SZ3"),
    "volume-bounds": Part("volumes:bounds", "volume-bounds", 2, "bounded errors against SZ3; lossless against zstd"),
    "volume-speeds": Part("volumes:speeds", "volume-speeds", 0.5, "time to fit and decode, beside SPERR"),
    "many-axes": Part("many_axes:grids", "many-axes", 1.5, "grids of five and six axes against SZ3"),
    "functions": Part("many_axes:functions", "functions", 0.3, "functions of six and eight variables"),
    "digits": Part("collections:pictures", "collection-pictures collection-memory", 3, "a collection against PCA"),
    "furniture": Part("collections:shapes", "collection-shapes", 9, "a collection of shapes against DeepSDF"),
    "default-sizes": Part("measurements:defaults", "default-sizes", 0.5, "measured data with no target"),
    "relative-sizes": Part("measurements:relative", "relative-sizes", 0.3, "relative bounds against SZ"),
    "zarr": Part("chunks:codec", "zarr-chunking zarr-peers zarr-cost", 1, "the Zarr codec beside SZ3, SPERR and ZFP"),
    "dask": Part("cluster:scaling", "dask", 2.5, "4 GB through the codec on one worker and on two"),
    "shape-default": Part(
        "shape_queries:default_fit",
        "shape-default shape-margins shape-queries shape-uses",
        1,
        "the default fit; queries",
    ),
    "shape-parts": Part("shape_parts:tolerances", "shape-parts", 3, "default fits of simple, thin and untidy parts"),
    "shape-openvdb": Part("level_set:against_openvdb", "shape-openvdb", 1, "the default fit beside OpenVDB"),
    "shape-rays": Part("level_set:against_embree", "shape-rays", 0.5, "rays beside Embree"),
    "shape-accuracy": Part("shapes:accuracy", "shape-accuracy", 11, "IoU at half a hash grid's parameters"),
    "shape-sizes": Part("shapes:sizes", "shape-sizes", 2, "bytes against decimation and Draco"),
    "shape-race": Part("races:shape", "shape-race", 7, "time to the IoU that SIREN and hash grids reach in 120 s"),
    "operations": Part("operations:in_python", "operations", 3, "every operation in Python, from tiny to large"),
    "commands": Part("operations:by_command", "commands", 5, "the same by the command line, cold and warm"),
    "largest": Part("operations:largest", "largest", 2, "time and memory on a volume of 1024 a side"),
    "start": Part("running:start", "start", 2, "what a command takes to start, and the demo, cold and warm"),
    "folder": Part("running:folder", "folder", 1, "a folder of photographs against single fits"),
    "tracking": Part("running:tracking", "tracking", 5, "a fit with W&B against one without"),
    "layer": Part(
        "layer:speeds",
        "layer-tensorf layer-floor layer-training layer-fused layer-queries",
        1,
        "the layer beside TensoRF and the machine's floor, in training, and as a field",
    ),
    "lone-points": Part("layer:lone_points", "lone-points", 0.3, "100 points of a large grid, from a cold field"),
    "layer-compiled": Part("layer:against_compiled", "layer-compiled", 2, "beside TensoRF under torch.compile"),
    "from-scratch": Part("training:against_recipes", "layer-from-scratch layer-export", 2, "own loops and the recipe"),
    "callbacks": Part("training:callbacks", "layer-callbacks", 1, "where the factor callbacks help"),
    "encoding": Part("encodings:small", "encoding-race", 6, "SplineEncoding's time to a compiled hash grid's quality"),
    "encoding-large": Part("encodings:large", "encoding-race-large", 24, "the same at 1 and 10 million parameters"),
    "encoding-shapes": Part("encodings:robustness", "encoding-robustness", 0.5, "a shape by rate and starting gain"),
    "global-grids": Part("recipes:grids", "global-grids", 1.5, "the global layer on photographs and a volume"),
    "scattered": Part("recipes:scattered", "scattered", 1.5, "scattered samples against a thin-plate spline"),
    "poisson": Part("recipes:poisson", "poisson poisson-orders", 0.3, "accuracy and time on Poisson problems"),
    "trial-spaces": Part(
        "trial_spaces:compare",
        "layers-rank-one layers-smooth layers-front",
        10,
        "the layer, a dense grid and KANs on Poisson problems",
    ),
}
