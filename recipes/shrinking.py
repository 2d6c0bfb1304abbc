"""`Field.save` with a target. No data is at hand, so quality is measured against the field itself."""

from __future__ import annotations

from inr.codec import container
from inr.codec.networks import ModuleModel
from inr.errors import InrError
from inr.export.quantising import for_target
from inr.measures.fields import decoded_grid, psnr_against
from inr.methods.base import Job
from inr.models.record import Record
from inr.models.spline import Spline
from inr.recipes.library import resolve
from inr.recipes.runner import fit_by_default


def shrunk(field: Record, psnr: float | None, bytes: int | None) -> Record:
    """A trained model is rounded. A grid's patches are not trained, so its samples are fitted anew."""
    if field.frame.grid is not None and not isinstance(field.model, Spline | ModuleModel):
        job = Job(decoded_grid(field), field.kind, resolve(None, {"psnr": psnr, "bytes": bytes}).target)
        record = fit_by_default(job)
        if bytes is not None:
            job.target.check({"bytes": len(container.encode(record))})
        return record
    stored, miss = for_target(field, psnr, bytes, psnr_against(field))
    if miss:
        raise InrError(f"{miss}; nothing was written")
    return stored
