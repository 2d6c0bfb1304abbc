"""Draws the README's picture from what `inr demo` makes."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

import inr
from inr.cli import main as command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    with tempfile.TemporaryDirectory() as folder:
        command(["demo", folder])
        paths = [Path(folder, f"{name}.inrz") for name in ("astronaut.png", "shells.nii.gz", "knot.ply")]
        photo, volume, shape = map(inr.load, paths)
        sizes = [f"{path.stat().st_size / 1000:.0f} kB" for path in paths]
    panels = {
        f"512 x 512 photograph, {sizes[0]}": photo.to_array(),
        "a region of it, at 6x": photo.to_array([(75, 160), (180, 265)], scale=6),
        f"slice of a 128³ volume, {sizes[1]}": volume.to_array([None, None, (70, 71)], scale=(4, 4, 1))[..., 0],
        f"signed distance field, {sizes[2]}": shape.render(512),
    }
    figure = Figure((12, 3.3), layout="constrained")
    for axes, (title, pixels) in zip(figure.subplots(1, len(panels)), panels.items()):
        axes.imshow(pixels, cmap="magma")
        axes.set_title(title)
        axes.axis("off")
    figure.savefig(parser.parse_args().output, dpi=90, pil_kwargs={"quality": 90})


if __name__ == "__main__":
    main()
