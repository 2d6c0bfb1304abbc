"""The last step of a shape's fit: taking stray pieces out of the stored field, within its budget."""

from __future__ import annotations

import copy
import math

from inr.datamodules import SdfDataModule
from inr.export import container
from inr.export.mended import BYTES_EACH, HEADER_BYTES, MOST_MENDS, encode_mended, stored
from inr.export.sections import Tag, decode_model
from inr.field.field import DEFAULT_RESOLUTION, Field
from inr.field.sparse import NUMBERS_EACH
from inr.methods.base import Target
from inr.methods.sdf.floaters import mends

_SHARE = 0.004


def room_for_mends(budget: int) -> int:
    """Of a budget of bytes or parameters, what a fit should leave unspent."""
    return math.ceil(_SHARE * budget)


def room_left(field: Field, target: Target, budget: int) -> int:
    """How many more mends the budget has room for. It is negative if the budget is overspent."""
    if target.bytes is not None:
        header = 0 if field.model.section and field.model.section[0] == Tag.MENDED else HEADER_BYTES
        return (target.bytes - len(container.encode(field)) - header) // BYTES_EACH
    return ((target.params or budget) - field.parameters) // NUMBERS_EACH


def mended(field: Field, data: SdfDataModule, most: int) -> Field:
    """`field` is as it will be stored. If it needs no mends, it is returned itself."""
    section = field.model.section
    if section is None or section[0] not in (Tag.SPLINE, Tag.PYRAMID):
        return field
    spline = field.model.as_spline()
    sizes = [edges[-1] for edges in spline.levels[-1].lattice.edges]
    if most < 1 or math.prod(sizes) >= 1 << 32:
        return field
    resolutions = sorted({DEFAULT_RESOLUTION, field.mesh_resolution})
    indices, values = mends(spline, data.distances, data.solid.components, resolutions, stored, min(most, MOST_MENDS))
    if not len(values):
        return field
    field = copy.copy(field)
    field.model = decode_model(Tag.MENDED, encode_mended(section, sizes, indices, values), field.frame)
    return field
