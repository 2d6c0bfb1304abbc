"""What a fit tells W&B and a CSV file."""

from __future__ import annotations

import contextlib
import math
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

from inr.codec.container import MAGIC
from inr.codec.tags import Tag
from inr.errors import InrError
from inr.geometry.solid import Solid
from inr.methods.base import Fit, Job
from inr.models.record import Record
from inr.recipes.runner import Run, encode
from inr.runtime.files import check_output, suffix
from inr.signals.grid import Grid
from inr.signals.shape import Shape
from inr.signals.statistics import GridStatistics
from inr.training.loggers import CurvesLogger, FusedWandbLogger, SizeCurve, StepLogger, is_log_point, steps_done
from inr.training.wandb_runs import log_figures, log_file, wandb_run

__all__ = ["Tracking", "log_figures", "tracked"]

_SIZES = {"image": 768, "shape": 256}
_USUAL_SIZE = 384
_MESH_RESOLUTION = 128


@contextlib.contextmanager
def tracked(run: Run, saved: dict[str, Any]) -> Iterator[Tracking]:
    """`saved` is the checkpoint that the fit resumes from, or empty. What cannot be tracked is refused at once."""
    options, state = run.recipe.tracking, saved.get("callbacks", {}).get(Tracking.__qualname__, {})
    name = "field.inrz" if run.output is None else run.output.name
    with contextlib.ExitStack() as stack:
        curves = board = None
        if options.csv is not None:
            path = Path(options.csv, f"{name}.csv") if os.path.isdir(options.csv) else Path(options.csv)
            if suffix(path) != ".csv":
                raise InrError(f"tracking.csv is {options.csv}: give a name that ends in .csv, or a folder that exists")
            # A resumed fit goes on with its curves, even if it was killed before its first checkpoint.
            are_own = run.resume and path.is_file() and path.read_bytes().startswith(b"step,")
            check_output(path, run.inputs, run.force or are_own)
            curves = CurvesLogger(path)
            curves.rows = state.get("rows", {})
            stack.callback(curves.write)
        if run.recipe.wandb:
            named = options.model_copy(update={"name": options.name and options.name.replace("{output}", name)})
            board = FusedWandbLogger(stack.enter_context(wandb_run(named, _config(run), state.get("run"))))
        yield Tracking(run, curves, board)


class Tracking(pl.Callback):
    """Holds a fit's loggers, and keeps their place in its checkpoints."""

    def __init__(self, run: Run, curves: CurvesLogger | None, board: FusedWandbLogger | None) -> None:
        self._run, self._curves, self._board = run, curves, board
        self.loggers: list[StepLogger] = [logger for logger in (curves, board) if logger is not None]

    def callbacks(self, fit: Fit) -> list[pl.Callback]:
        if not (self.loggers and (draft := fit.draft)):
            return [self] if self.loggers else []
        return [self, SizeCurve(lambda: len(encode(draft(), self._run.output)), fit.steps or 1, self.loggers)]

    def on_train_batch_end(self, trainer: pl.Trainer, module: pl.LightningModule, *_: Any) -> None:
        # Lightning logs a step after its callbacks, which is too late for a checkpoint of that step.
        if self._curves and is_log_point(trainer):
            self._curves.log_metrics(trainer.logged_metrics, steps_done(trainer) - 1)  # type: ignore[arg-type]

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self._curves.rows if self._curves else {}, "run": self._board and self._board.run.id}

    def finish(self, fit: Fit, field: Record, data: bytes, step: int) -> None:
        """Log the metrics of the written file, whose bytes are `data`, and to W&B also pictures and the file."""
        numbers = {name: value for name, value in field.report.items() if not isinstance(value, str)}
        metrics = {f"file/{name}": value for name, value in numbers.items()} | {"bytes": len(data)}
        for logger in self.loggers:
            logger.record(metrics, step)
        if self._board is None or self._board.fuse.blown or not self._run.recipe.tracking.media:
            return
        run = self._board.run
        with self._board.fuse():
            finite = {name: value for name, value in numbers.items() if math.isfinite(value)}
            log_file(run, "field.inrz" if data.startswith(MAGIC) else "field.safetensors", data, finite)
        with self._board.fuse(), tempfile.TemporaryDirectory() as folder:
            run.log({**dict(_media(self._run.job, fit, field, Path(folder))), "trainer/global_step": step})


def _media(job: Job, fit: Fit, field: Record, folder: Path) -> Iterator[tuple[str, Any]]:
    import wandb
    from PIL import Image

    from inr.formats.meshes.writing import write_mesh
    from inr.models.shapes import coloured_mesh
    from inr.viz import pictures
    from inr.viz.page import MOST_EMBEDDED_SAMPLES, to_page

    size = _SIZES.get(field.kind, _USUAL_SIZE)
    if isinstance(job.signal, Grid):
        left_out = None if job.mask is None else GridStatistics.of(job.signal, job.mask).left_out
        panels = [panel for row in pictures.grid_panels(field, size, job.signal, left_out) for panel in row[1:]]
    elif job.kind == "collection":
        panels = [pictures.members_panel(field)]
    else:
        panels = pictures.field_panels(field, size)
    if isinstance(job.signal, Shape):
        solid = getattr(fit.datamodule, "solid", None) or Solid(job.signal)
        panels.append(pictures.surface_error_panel(field, solid, size))
    if not (field.encoded and field.encoded.tag == Tag.SAMPLES):
        with contextlib.suppress(InrError):  # It has no splines.
            panels += pictures.rank_panels(field, _USUAL_SIZE)
    for n, panel in enumerate(panels):
        Image.fromarray(panel.pixels).save(folder / f"{n}.png", compress_level=1)
        yield panel.name, wandb.Image(folder / f"{n}.png", caption=panel.caption)
    with contextlib.suppress(InrError):  # The viewer cannot show it.
        (folder / "viewer.html").write_text(to_page(field, most=MOST_EMBEDDED_SAMPLES), "ascii")
        yield "viewer", wandb.Html(str(folder / "viewer.html"), inject=False)
    if field.frame.is_shape:
        with contextlib.suppress(InrError):  # It has no surface.
            vertices, faces, colours = coloured_mesh(field, _MESH_RESOLUTION)
            # The viewer's float32 camera wants a shape of about unit size at the origin.
            vertices = (vertices - field.bounds.mean(axis=0)) / field.frame.extent.max()
            write_mesh(vertices, faces, folder / "shape.glb", colours=colours)
            yield "shape", wandb.Object3D(folder / "shape.glb")


def _config(run: Run) -> dict[str, Any]:
    """The recipe under the dotted keys that a sweep sets, without this machine's paths; and the signal's size."""
    job, config = run.job, run.recipe.dotted(exclude={"tracking": {"csv", "dir"}})
    config["model.kind"] = Path(config["model.kind"]).name if job.model is None else type(job.model).__name__
    config["signal.kind"] = "pde" if job.kind == "equation" else job.kind
    if isinstance(job.signal, Grid):
        info = job.signal.info
        config |= {"signal.shape": list(info.shape), "signal.channels": info.channels, "signal.dtype": info.dtype}
    return config
