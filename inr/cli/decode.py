"""`inr decode`"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from inr.cli.output import add_file, add_force
from inr.errors import InrError
from inr.runtime.messages import printable

if TYPE_CHECKING:
    from inr.models.record import Record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="its suffix picks the format")
    parser.add_argument("--scale", type=scale, default=1, metavar="S", help="one factor, or one for each axis: 2,2,1")
    parser.add_argument("--region", type=region, metavar="a:b,c:d", help="half-open, in the input's indices")
    parser.add_argument(
        "--resolution", type=int, metavar="N", help="for a shape: cells along its box, or pixels along a picture of it"
    )
    add_force(parser)


def scale(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def region(text: str) -> list[tuple[int | None, int | None]]:
    runs = [[int(end) if end.strip() else None for end in part.split(":")] for part in text.split(",")]
    return [(start, stop) for start, stop in runs]


def run(arguments: argparse.Namespace) -> None:
    options = {name: getattr(arguments, name) for name in ("region", "scale", "resolution", "force", "variable")}
    if loss := decode(arguments.file, arguments.output, **options):
        print(printable(f"{arguments.output}: {loss}"))


def decode(
    file: Path,
    output: Path,
    region: list[tuple[int | None, int | None]] | None = None,
    scale: float | list[float] = 1,
    resolution: int | None = None,
    force: bool = False,
    variable: str | None = None,
) -> str | None:
    """Returns a note for the user, such as what the output's format lost."""
    from inr.export import files
    from inr.export.glsl import DATA_SUFFIX
    from inr.formats.writing import DATASET_SUFFIXES, write_grids
    from inr.runtime.files import FOLDER_SUFFIXES, check_output, suffix

    if suffix(output) in FOLDER_SUFFIXES and output.is_dir():
        _check_store(output, file, force)
    else:
        check_output(output, [file], force)
    if suffix(output) == ".glsl":
        check_output(f"{output}{DATA_SUFFIX}", [file], force)
    fields = files.load_all(file, variable)
    if len(fields) > 1 and suffix(output) in DATASET_SUFFIXES and (region, scale, resolution) == (None, 1, None):
        return write_grids({name: field.to_slabs() for name, field in fields.items()}, output)
    return _write(files.one_field(fields, file), output, region, scale, resolution, force)


def _check_store(output: Path, file: Path, force: bool) -> None:
    """Writing a store deletes all that its folder held."""
    from inr.formats.folders import is_zarr

    if not any(output.iterdir()):
        return
    if not is_zarr(output) or file.resolve().is_relative_to(output.resolve()):
        raise InrError(f"{output} is a folder that holds more than a Zarr store: choose another output")
    if not force:
        raise InrError(f"{output} exists: choose another output, or replace it with --force")


def _write(
    field: Record,
    output: Path,
    region: list[tuple[int | None, int | None]] | None,
    scale: float | list[float],
    resolution: int | None,
    force: bool,
) -> str | None:
    from inr.export import files
    from inr.export.glsl import write_glsl
    from inr.export.onnx import write_onnx
    from inr.field.field import Field
    from inr.formats.writing import write_grid, write_grid_slabs
    from inr.runtime.files import suffix
    from inr.signals.grid import Grid
    from inr.signals.shape import MESH_OUTPUT_SUFFIXES, SHAPE_SUFFIXES

    ending, exporters = suffix(output), {".onnx": write_onnx, ".glsl": write_glsl}
    rendered = field.kind == "shape" and ending in (".png", ".jpg", ".jpeg", ".webp")
    if not (rendered or ending in (*SHAPE_SUFFIXES, *files.SUFFIXES, *exporters)):
        return write_grid_slabs(*field.to_slabs(region, scale, resolution), output)
    if region is not None or scale != 1:
        raise InrError(f"--region and --scale are for arrays of samples, and do not apply to {ending} here")
    if rendered:
        picture = Field(field).render() if resolution is None else Field(field).render(resolution)
        write_grid(Grid.of(picture, "yxc", colour="rgb"), output)
    elif ending in files.SUFFIXES:
        files.save(field, output, force)
    elif ending in exporters:
        if resolution is not None:
            raise InrError(f"--resolution does not apply to {ending}, which holds the field itself")
        return exporters[ending](field, output)
    elif ending in MESH_OUTPUT_SUFFIXES:
        from inr.formats.meshes.writing import write_mesh
        from inr.models.shapes import coloured_mesh

        vertices, faces, colours = coloured_mesh(field, resolution)
        write_mesh(vertices, faces, output, field.unit, colours)
    else:
        raise InrError(f"cannot write {output}: {ending} is only read; use one of {', '.join(MESH_OUTPUT_SUFFIXES)}")
    return None
