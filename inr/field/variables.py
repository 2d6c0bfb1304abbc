"""The fields of all the variables of a NetCDF file, a Zarr store or an xarray Dataset."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from inr.codec import variables
from inr.errors import InrError
from inr.export import files
from inr.field.field import Field
from inr.formats.options import ReadOptions
from inr.formats.signals import read_mask, read_signal
from inr.models.record import record_of
from inr.runtime.files import PathLike, suffix
from inr.signals.grid import Grid


class Variables(dict[str, Field]):
    """A dict with a `Field` for each variable of a dataset. `inr.fit` and `inr.load` give it."""

    @property
    def report(self) -> dict[str, Any]:
        """The `bytes` of their one file, and under `variables` the metrics of each, without its coordinates."""
        return {"variables": {name: field.report for name, field in self.items()}, "bytes": len(self._encoded())}

    def save(self, path: PathLike, force: bool = False) -> None:
        """Write them to `path`, one .inrz file with each coordinate once. `force` is as for `Field.save`."""
        if suffix(path) != ".inrz":
            raise InrError(f"cannot write {path}: only a .inrz file holds several variables")
        files.write(self._encoded(), path, force)

    def _encoded(self) -> bytes:
        return variables.encode({name: record_of(field) for name, field in self.items()})


def fit_variables(
    source: Any, names: Sequence[str], options: ReadOptions, mask: Any, fit: Callable[..., Field]
) -> Variables:
    """`fit` takes one grid and its mask. It is not given the coordinates, whose bytes are not the variable's own."""
    fields = Variables()
    for name in names:
        try:
            grid = read_signal(source, replace(options, key=name, others=True))
            assert isinstance(grid, Grid)
            field = fit(grid.with_info(coordinate_variables=None), mask=read_mask(mask, grid.info))
        except InrError as error:
            raise InrError(f"variable {name}: {error}; to fit one variable, give --input.key") from error
        fields[name] = Field(variables.with_coordinates(record_of(field), grid.info.coordinate_variables or ()))
    return fields
