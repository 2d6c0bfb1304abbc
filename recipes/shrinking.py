"""`Field.save` with a target. No data is at hand, so quality is measured against the field itself."""

from __future__ import annotations

from inr.codec.networks import ModuleModel
from inr.errors import InrError
from inr.export.quantising import for_target
from inr.field.field import Field
from inr.field.fitting import fit
from inr.measures.fields import decoded_grid, psnr_against
from inr.models.spline import Spline


def shrunk(field: Field, psnr: float | None, bytes: int | None) -> Field:
    """A trained model is rounded. A grid's patches are not trained, so its samples are fitted anew."""
    if field.frame.grid is not None and not isinstance(field.model, Spline | ModuleModel):
        return fit(decoded_grid(field), psnr=psnr, bytes=bytes, progress=False)
    stored, miss = for_target(field, psnr, bytes, psnr_against(field))
    if miss:
        raise InrError(f"{miss}; nothing was written")
    return stored
