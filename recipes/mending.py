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
from inr.measures.strays import mends
from inr.recipes.schema import Recipe

_SHARE = 0.004


def room_for_mends(budget: int) -> int:
    """Of a budget of bytes or parameters, what a fit should leave unspent."""
    return math.ceil(_SHARE * budget)


def mended(field: Field, data: SdfDataModule, recipe: Recipe) -> Field:
    """`field` is as it will be stored."""
    if (section := field.model.section) is None or section[0] not in (Tag.SPLINE, Tag.PYRAMID):
        return field
    most = MOST_MENDS
    if recipe.bytes is not None:
        most = min(most, (recipe.bytes - len(container.encode(field)) - HEADER_BYTES) // BYTES_EACH)
    else:
        most = min(most, ((recipe.params or recipe.model.budget) - field.parameters) // NUMBERS_EACH)
    spline = field.model.as_spline()
    sizes = [edges[-1] for edges in spline.levels[-1].lattice.edges]
    if most < 1 or math.prod(sizes) >= 1 << 32:
        return field
    resolutions = {DEFAULT_RESOLUTION, field.mesh_resolution}
    indices, values = mends(spline, data.distances, data.solid.components, sorted(resolutions), stored, most)
    if not len(values):
        return field
    field = copy.copy(field)
    field.model = decode_model(Tag.MENDED, encode_mended(section, sizes, indices, values), field.frame)
    return field
