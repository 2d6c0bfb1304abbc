"""Many signals as one shared model and a code for each: an auto-decoder, trained by gradient descent on

L = mean over members and their samples of (weight · (u(x; code) - value))².
"""

from __future__ import annotations

from pydantic import Field

from inr.methods.base import Job, Method
from inr.methods.options import TrainOptions
from inr.runtime.options import Count, Options, Positive


class CollectionOptions(Options):
    """The shared model of a collection."""

    code: int = Field(64, ge=1, le=4096, description="Numbers for each member. A shape's box takes four of them.")
    rank: Count = Field(256, description="Shared terms.")
    spans: Count = Field(64, description="The most along an axis.")
    hidden: Count = Field(16, description="The width of the residual MLP.")
    modulation: Count = Field(256, description="The width of the MLP from a code to the terms' gains.")
    members: Count = Field(32, description="In a batch.")
    visits: Count = Field(80, description="To each member, at the least, unless train.steps is given.")
    code_lr: Positive | None = Field(None, description="The RMS of a code's first steps: 0.001, or 0.03 for shapes.")
    prior: Positive | None = Field(
        None, description="Holds a code to its start: 128, or 4 for shapes. Less fits closer, and classifies worse."
    )
    noise: float = Field(0.05, ge=0, description="Added to the codes in training; their own size is about 1.")


class AutoDecoder(Method):
    targets = ()
    takes_device = True

    collection: CollectionOptions = CollectionOptions()
    train: TrainOptions = TrainOptions()

    def unread(self, job: Job) -> dict[str, str]:
        return {"train.optimiser": ""}
