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
    "shape-default": Part(
        "shape_queries:default_fit",
        "shape-default shape-queries",
        1,
        "the default fit; queries beside SIREN and libigl",
    ),
    "shape-accuracy": Part(
        "shapes:accuracy", "shape-accuracy", 6, "IoU at half a hash grid's parameters; 45 min more to train those"
    ),
    "shape-sizes": Part("shapes:sizes", "shape-sizes", 5, "bytes against decimation and Draco"),
    "shape-race": Part("races:shape", "shape-race", 7, "time to the IoU that SIREN and hash grids reach in 120 s"),
    "photo-race": Part("races:photo", "photo-race", 4, "time to the PSNR that SIREN and a hash grid reach in 120 s"),
}
