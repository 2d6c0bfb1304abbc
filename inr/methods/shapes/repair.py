"""The last step of a shape's fit: topology repair of the stored field, within its budget."""

from __future__ import annotations

import math

from inr.codec import container
from inr.codec.repaired import BYTES_EACH, HEADER_BYTES, MOST_REPAIRS, REPAIRABLE, encode_repaired, stored
from inr.codec.sections import Encoded
from inr.codec.tags import Tag
from inr.datamodules import SdfDataModule
from inr.methods.base import Target
from inr.methods.shapes.floaters import find_repairs
from inr.models.record import DEFAULT_RESOLUTION, Record
from inr.models.sparse import NUMBERS_EACH

_SHARE = 0.004


def room_for_repairs(budget: int) -> int:
    """Of a budget of bytes or parameters, what a fit should leave unspent."""
    return math.ceil(_SHARE * budget)


def room_left(field: Record, target: Target, budget: int) -> int:
    """How many more repairs the budget has room for. It is negative if the budget is overspent."""
    if target.bytes is not None:
        header = 0 if field.encoded and field.encoded.tag == Tag.REPAIRED else HEADER_BYTES
        return (target.bytes - len(container.encode(field)) - header) // BYTES_EACH
    return ((target.params or budget) - field.parameters) // NUMBERS_EACH


def repaired(field: Record, data: SdfDataModule, most: int) -> Record:
    """`field` is as it will be stored. If it needs no repairs, it is returned itself."""
    encoded = field.encoded
    if encoded is None or encoded.tag not in REPAIRABLE:
        return field
    spline = field.model.as_spline()
    sizes = spline.levels[-1].lattice.sizes
    if most < 1 or math.prod(sizes) >= 1 << 32:
        return field
    resolutions = sorted({DEFAULT_RESOLUTION, field.mesh_resolution})
    indices, values = find_repairs(
        spline, data.distances, data.solid.components, resolutions, stored, min(most, MOST_REPAIRS)
    )
    if not len(values):
        return field
    payload = encode_repaired(encoded.section, sizes, indices, values)
    return field.with_model(Encoded(Tag.REPAIRED, payload, field.frame))
