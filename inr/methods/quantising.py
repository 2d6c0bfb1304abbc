"""Choosing the step at which a trained field is stored."""

from __future__ import annotations

import math
from collections.abc import Callable

from inr.export import container
from inr.export.networks import ModuleModel, Network, NetworkQuantiser
from inr.export.sections import Encoded, Tag
from inr.export.trained import Quantiser
from inr.field.field import Field
from inr.methods.base import Job

_SHARE = 0.12
"""With no target, rounding may add this share of the fit's own error, in quadrature: 0.06 dB."""
_FINEST, _COARSEST = 1e-7, 30.0
"""Errors, relative to the signal's range, between which a step is sought."""


def quantised(field: Field, job: Job, error: Callable[[Field], float], is_loss: bool = False) -> Field:
    """`field` as it will be stored. `error` is a field's root mean square error, in the frame's normalised values;
    or, if `is_loss`, a loss of any scale.

    If no step meets the job's target this gives the nearest, and the runner reports what that reaches.
    """
    if job.full_precision or type(field.model) is ModuleModel:
        return field
    tag, quantiser = (
        (Tag.NETWORK, NetworkQuantiser(field.model))
        if isinstance(field.model, Network)
        else (Tag.SPLINE, Quantiser(field.model.as_spline()))
    )

    def stored(rounding: float) -> Field:
        return field.with_model(Encoded(tag, quantiser.encode(quantiser.step_for(rounding)), field.frame))

    if (most := job.target.bytes) is not None:
        return stored(_boundary(lambda x: len(container.encode(stored(x))) <= most, _COARSEST, _FINEST))
    own = error(field)
    if is_loss:
        return stored(_boundary(lambda x: error(stored(x)) <= own + _SHARE**2 * abs(own), _FINEST, _COARSEST))
    if job.target.psnr is None:
        return stored(max(_SHARE * own, _FINEST))
    allowed = 10 ** (-job.target.psnr / 20)
    return stored(_boundary(lambda x: error(stored(x)) <= allowed, _FINEST, _COARSEST) if own <= allowed else _FINEST)


def _boundary(meets: Callable[[float], bool], safe: float, bold: float) -> float:
    """Bisection for the value nearest `bold` that meets the target; `safe` if none does."""
    while abs(math.log(safe / bold)) > 0.004:
        middle = math.sqrt(safe * bold)
        safe, bold = (middle, bold) if meets(middle) else (safe, middle)
    return safe
