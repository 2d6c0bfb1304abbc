"""A trained field as a job's target has it stored."""

from __future__ import annotations

from collections.abc import Callable

from inr.codec.networks import ModuleModel
from inr.export.quantising import FINEST, SHARE, Roundings
from inr.methods.base import Job
from inr.models.record import Record


def quantised(field: Record, job: Job, error: Callable[[Record], float], is_loss: bool = False) -> Record:
    """`field` as it will be stored. `error` is a field's root mean square error, in the frame's normalised values;
    or, if `is_loss`, a loss of any scale.

    If no step meets the job's target this gives the nearest, and the runner reports what that reaches.
    """
    if job.full_precision or type(field.model) is ModuleModel:
        return field
    roundings = Roundings(field)
    if job.target.bytes is not None:
        return roundings.within_bytes(job.target.bytes)
    own = error(field)
    if is_loss:
        return roundings.coarsest(lambda stored: error(stored) <= own + SHARE**2 * abs(own))
    if job.target.psnr is None:
        return roundings.at(max(SHARE * own, FINEST))
    allowed = 10 ** (-job.target.psnr / 20)
    return roundings.coarsest(lambda stored: error(stored) <= allowed) if own <= allowed else roundings.at(FINEST)
