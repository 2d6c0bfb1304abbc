"""Every key of a recipe. Imports neither NumPy nor torch, so that `inr fit --help` is quick."""

from __future__ import annotations

from typing import Literal

from pydantic import Field

from inr.formats.options import ReadOptions
from inr.recipes.schema.base import Count, Section
from inr.recipes.schema.model import ModelOptions, TrainOptions
from inr.recipes.schema.pde import PdeOptions
from inr.recipes.schema.shape import ShapeOptions
from inr.recipes.schema.solver import SolverOptions
from inr.recipes.schema.tracking import TrackingOptions

TARGETS = ("psnr", "max_error", "bytes", "params")


class Recipe(Section):
    description: str = Field("", description="One line for `inr recipes`.")
    method: Literal["solver", "gradient", "pde"] = Field("gradient", description="How the model is fitted.")
    psnr: float | None = Field(None, gt=0, le=400, description="Reach at least this PSNR, in dB.")
    max_error: float | None = Field(None, ge=0, description="Keep every sample of a grid this close; 0 is lossless.")
    bytes: Count | None = Field(None, description="Write at most this many bytes.")
    params: Count | None = Field(None, description="Store at most this many parameters.")
    seed: int = Field(0, ge=0, lt=2**63, description="The same input, options and seed give the same file.")
    device: str = Field("auto", description="auto, cpu, cuda or any other torch device.")
    devices: int = Field(1, ge=1, description="Processes on each machine that share a gradient fit.")
    nodes: int = Field(1, ge=1, description="Machines that share a gradient fit.")
    wandb: bool = Field(False, description="Track the fit with Weights & Biases.")
    input: ReadOptions = ReadOptions()
    solver: SolverOptions = SolverOptions()
    model: ModelOptions = ModelOptions()
    train: TrainOptions = TrainOptions()
    shape: ShapeOptions = ShapeOptions()
    pde: PdeOptions = PdeOptions()
    tracking: TrackingOptions = TrackingOptions()
