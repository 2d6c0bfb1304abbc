"""`inr decode`"""

from __future__ import annotations

import argparse
from pathlib import Path

from inr.errors import InrError
from inr.export import files
from inr.export.glsl import DATA_SUFFIX, write_glsl
from inr.export.onnx import write_onnx
from inr.field.field import Field
from inr.formats.arrays.stores import is_zarr
from inr.formats.writing import DATASET_SUFFIXES, write_grid, write_grids
from inr.runtime.files import FOLDER_SUFFIXES, check_output, suffix
from inr.runtime.messages import printable
from inr.signals.grid import Grid
from inr.signals.shape import MESH_OUTPUT_SUFFIXES, SHAPE_SUFFIXES

_EXPORTERS = {".onnx": write_onnx, ".glsl": write_glsl}


def run(arguments: argparse.Namespace) -> None:
    if loss := _decode(arguments.file, arguments.output, arguments):
        print(printable(f"{arguments.output}: {loss}"))


def _decode(file: Path, output: Path, arguments: argparse.Namespace) -> str | None:
    """Returns a note for the user, such as what the output's format lost."""
    region, scale, resolution, force = arguments.region, arguments.scale, arguments.resolution, arguments.force
    if (ending := suffix(output)) not in FOLDER_SUFFIXES or not output.is_dir():
        check_output(output, [file], force)
    elif any(output.iterdir()):  # Writing a store deletes all that its folder held.
        if not is_zarr(output) or file.resolve().is_relative_to(output.resolve()):
            raise InrError(f"{output} is a folder that holds more than a Zarr store: choose another output")
        if not force:
            raise InrError(f"{output} exists: choose another output, or replace it with --force")
    if ending == ".glsl":
        check_output(f"{output}{DATA_SUFFIX}", [file], force)
    fields = files.load_all(file, arguments.variable)
    if len(fields) > 1 and ending in DATASET_SUFFIXES and (region, scale, resolution) == (None, 1, None):
        return write_grids({name: field.to_slabs() for name, field in fields.items()}, output)

    field = files.one_field(fields, file)
    rendered = field.kind == "shape" and ending in (".png", ".jpg", ".jpeg", ".webp")
    if not (rendered or ending in (*SHAPE_SUFFIXES, *files.SUFFIXES, *_EXPORTERS)):
        return write_grids({"": field.to_slabs(region, scale, resolution)}, output)
    if region is not None or scale != 1:
        raise InrError(f"--region and --scale are for arrays of samples, and do not apply to {ending} here")
    if rendered:
        picture = Field(field).render() if resolution is None else Field(field).render(resolution)
        write_grid(Grid.of(picture, "yxc", colour="rgb"), output)
    elif ending in files.SUFFIXES:
        files.save(field, output, force)
    elif ending in _EXPORTERS:
        if resolution is not None:
            raise InrError(f"--resolution does not apply to {ending}, which holds the field itself")
        return _EXPORTERS[ending](field, output)
    elif ending in MESH_OUTPUT_SUFFIXES:
        from inr.formats.meshes.writing import write_mesh
        from inr.models.shapes import coloured_mesh

        vertices, faces, colours = coloured_mesh(field, resolution)
        write_mesh(vertices, faces, output, field.unit, colours)
    else:
        raise InrError(f"cannot write {output}: {ending} is only read; use one of {', '.join(MESH_OUTPUT_SUFFIXES)}")
    return None
