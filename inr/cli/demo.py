"""`inr demo`"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from inr.cli.decode import decode
from inr.cli.output import printable, summary
from inr.errors import InrError

_SAMPLES: dict[str, tuple[list[str], dict[str, Any]]] = {
    "astronaut.png": (["astronaut.decoded.png"], {"psnr": 34}),
    "shells.nii.gz": (["shells.decoded.nii.gz"], {"psnr": 45}),
    "knot.ply": (
        ["knot.decoded.ply", "knot.rendered.png"],
        {"params": 30_000, "train.steps": 150, "train.batch": 8192},
    ),
}
"""For each input: what it is decoded to, and how it is fitted."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", nargs="?", type=Path, default=Path("inr-demo"), metavar="DIR", help="inr-demo by default"
    )


def run(arguments: argparse.Namespace) -> None:
    from inr.cli.samples import write_sample
    from inr.field.fitting import fit

    folder = arguments.folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InrError(f"cannot make the folder {folder}: {error.strerror}") from error
    for name, (outputs, options) in _SAMPLES.items():
        fitted = folder / f"{name}.inrz"
        write_sample(folder / name)
        print(summary(fitted, fit(folder / name, output=fitted, **options).report), flush=True)
        for output in outputs:
            decode(fitted, folder / output)
    print(f"The inputs, the fitted files and what they decode to are in {printable(folder)}.")
