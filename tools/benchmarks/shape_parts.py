"""The default fit of simple, thin and untidy parts: its cost, and what its default mesh keeps of them."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator

import trimesh
from trimesh.creation import annulus, box, cylinder
from trimesh.transformations import euler_matrix, rotation_matrix

import inr
from benchmarks.results import Table
from benchmarks.setting import Setting
from benchmarks.timing import command
from inr.formats.meshes.reading import read_shape
from inr.measures.shapes import ShapeTest, solid_like
from inr.models.record import record_of

FILES: tuple[str, ...] = (
    "meshes/spot.obj",
    "meshes/fandisk.obj",
    "meshes/dragon.ply",
    "meshes/teapot.obj",
    "real/trumpet.obj",
)
FILES += "real/Einsy-doors.stl", "real/collision_vhacd.obj", "meshes/truck.obj", "real/noisy_scan.xyz"


def _boxes(*sides_and_centres: tuple[tuple[float, ...], tuple[float, ...]]) -> trimesh.Trimesh:
    return trimesh.util.concatenate([box(sides).apply_translation(centre) for sides, centre in sides_and_centres])


def _fin() -> trimesh.Trimesh:
    parts = _boxes(((40, 40, 40), (-30, 0, 0)), ((61, 30, 0.1), (19.5, 0, 0)))
    return parts.apply_transform(rotation_matrix(0.5, (1, 1, 0.3)))


def _cover() -> trimesh.Trimesh:
    flanges = (((600, 1, 200), (0, y, 0)) for y in (-149.5, 149.5))
    parts = _boxes(((600, 300, 1), (0, 0, 100)), *flanges, ((200, 120, 60), (0, 0, -60)))
    places = [(x, y, -20) for x in range(-75, 76, 30) for y in (-40, 40)]
    pins = [cylinder(1.5, 22, sections=16).apply_translation(place) for place in places]
    return trimesh.util.concatenate([parts, *pins]).apply_transform(euler_matrix(0.3, 0.2, 0.5))


def _chair() -> trimesh.Trimesh:
    legs = (((5, 5, 45), (x, y, 22.5)) for x in (-20, 20) for y in (-20, 20))
    back = trimesh.Trimesh([[-22, 22, 48], [22, 22, 48], [22, 22, 95], [-22, 22, 95]], [[0, 1, 2], [0, 2, 3]])
    return trimesh.util.concatenate([_boxes(((45, 45, 6), (0, 0, 45)), *legs), back])


MADE = {
    "cube": box,
    "pipe": lambda: annulus(11, 12.5, 2000, sections=48),
    "fin": _fin,
    "cover": _cover,
    "chair": _chair,
}


def tolerances(setting: Setting) -> Iterator[Table]:
    meshes, rows = [setting.data / name for name in setting.pick(FILES, ())], []
    for name in setting.pick(list(MADE), ["cube"]):
        meshes.append(setting.scratch / f"{name}.ply")
        MADE[name]().export(meshes[-1])
    for mesh in meshes:
        output = setting.scratch / f"{mesh.stem}.inrz"
        fit = command("fit", mesh, "-o", output, "--json")
        report, field = json.loads(fit.output), record_of(inr.load(output))
        solid = solid_like(read_shape(mesh), field)
        found = ShapeTest(solid).compare(field)
        worst = max(found.to_fit.max(), found.from_fit.max()) / solid.shape.longest_side
        volume = (
            solid.volume and f"{trimesh.Trimesh(found.vertices, found.faces, process=False).volume / solid.volume:.3f}"
        )
        cost = [report["seconds"], fit.megabytes, report["bytes"], f"{report['margin']:.0%}"]
        kept = [f"{found.components} / {solid.components}", found.euler_number, volume, len(found.faces)]
        rows.append([mesh.stem, *cost, f"{worst:.5f}", *kept])
        print(*rows[-1], file=sys.stderr)
    columns = ["shape", "s", "peak, MB", "bytes", "margin", "worst distance", "pieces / input's", "Euler number"]
    yield Table("shape-parts", [*columns, "volume over the input's", "faces"], rows)
