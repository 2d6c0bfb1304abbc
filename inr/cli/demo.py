"""`inr demo`"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from inr.cli.decode import decode
from inr.cli.output import add_force, printable, summary

_SAMPLES: dict[str, tuple[list[str], dict[str, Any]]] = {
    "astronaut.png": (["astronaut.decoded.png"], {"psnr": 34}),
    "shells.nii.gz": (["shells.decoded.nii.gz"], {"psnr": 45}),
    "knot.ply": (["knot.decoded.ply", "knot.rendered.png"], {}),
}
"""For each input: what it is decoded to, and how it is fitted."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path("inr-demo"), metavar="DIR", help="inr-demo by default"
    )
    add_force(parser)


def run(arguments: argparse.Namespace) -> None:
    from inr.cli.inputs import make_folder
    from inr.cli.samples import write_sample
    from inr.field.fitting import fit
    from inr.runtime.files import check_output

    folder, force = make_folder(arguments.folder), arguments.force
    for name, (outputs, _) in _SAMPLES.items():
        for each in (name, *outputs):
            check_output(folder / each, force=force)
    for name, (outputs, options) in _SAMPLES.items():
        fitted = folder / f"{name}.inrz"
        write_sample(folder / name)
        print(summary(fitted, fit(folder / name, output=fitted, force=force, **options).report), flush=True)
        for output in outputs:
            decode(fitted, folder / output, force=force)
    print(f"The inputs, the fitted files and what they decode to are in {printable(folder)}.")
