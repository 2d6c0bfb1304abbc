"""`inr decode`"""

from __future__ import annotations

import argparse
from pathlib import Path

from inr.errors import InrError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a .inrz or .safetensors file")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="its suffix picks the format")
    parser.add_argument("--scale", type=scale, default=1, metavar="S", help="one factor, or one for each axis: 2,2,1")
    parser.add_argument("--region", type=region, metavar="a:b,c:d", help="half-open, in the input's indices")
    parser.add_argument(
        "--resolution", type=int, metavar="N", help="for a shape: cells along its box, or pixels along a picture of it"
    )


def scale(text: str) -> list[float]:
    return [float(part) for part in text.split(",")]


def region(text: str) -> list[tuple[int | None, int | None]]:
    runs = [[int(end) if end.strip() else None for end in part.split(":")] for part in text.split(",")]
    return [(start, stop) for start, stop in runs]


def run(arguments: argparse.Namespace) -> None:
    decode(arguments.file, arguments.output, arguments.region, arguments.scale, arguments.resolution)


def decode(
    file: Path,
    output: Path,
    region: list[tuple[int | None, int | None]] | None = None,
    scale: float | list[float] = 1,
    resolution: int | None = None,
) -> None:
    from inr.export import files
    from inr.formats.grid import Grid
    from inr.formats.shape import MESH_OUTPUT_SUFFIXES
    from inr.formats.writing import write_grid, write_grid_slabs
    from inr.runtime.files import check_output, suffix

    check_output(output, [file])
    field, ending = files.load(file), suffix(output)
    rendered = field.kind == "shape" and ending in (".png", ".jpg", ".jpeg", ".webp")
    if not (rendered or ending in (*MESH_OUTPUT_SUFFIXES, *files.SUFFIXES)):
        write_grid_slabs(*field.to_slabs(region, scale, resolution), output)
    elif region is not None or scale != 1:
        raise InrError(f"--region and --scale are for arrays of samples, and do not apply to {ending} here")
    elif rendered:
        write_grid(
            Grid.of(field.render() if resolution is None else field.render(resolution), "yxc", colour="rgb"), output
        )
    elif ending in files.SUFFIXES:
        field.save(output)
    else:
        from inr.formats.meshes import write_mesh

        write_mesh(*field.mesh_arrays(resolution), output)
