"""A shape as GLSL source: `float sdf(vec3 p)` and its data, from the shaders that the viewer runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from importlib import resources

import numpy as np

from inr.errors import InrError
from inr.export.texels import Texels, pack, texel_count
from inr.field.field import Field
from inr.runtime.files import PathLike, atomic

MAX_TEXELS = 1 << 19
_ARRAY = 4000
"""Texels in one array: browsers refuse a variable of over 64 KiB."""
_HEADER = """\
// float sdf(vec3 p): a fitted shape's signed distance, written by inr. For GLSL ES 3.00 and GLSL 3.30 or later.
// Paste it after your #version line. The shape lies in the box from {low} to {high}.
//
// The data is in the constant arrays below. Large ones compile slowly or not at all. To avoid them, put their
// INR_TEXELS rows in an RGBA32F texture (in Python they are inr.export.glsl.sdf_texels(field)), and before this text:
// #define INR_FETCH(i) texelFetch(my_texture, ivec2((i) % 1024, (i) / 1024), 0)
precision highp float;
precision highp int;
"""


def write_glsl(field: Field, path: PathLike) -> str | None:
    """Returns advice, if the data is more than every compiler takes as constants."""
    texels = _packed(field)
    with atomic(path) as temporary:
        temporary.write_text(_source(field, texels), "ascii")
    if len(texels.array) <= _ARRAY:
        return None
    return f"its {texels.array.size:,} constants may compile slowly; its first lines say how to use a texture instead"


def to_glsl(field: Field) -> str:
    return _source(field, _packed(field))


def sdf_texels(field: Field) -> np.ndarray:
    """The data of a shape's .glsl file, for a texture: float32 (N, 4)."""
    return _packed(field).array


def _packed(field: Field) -> Texels:
    if not field.frame.is_shape:
        raise InrError(f"only a shape can be written as .glsl, and this is a fitted {field.kind}; use .onnx")
    try:
        spline = field.model.as_spline()
    except InrError as error:
        raise InrError(f"cannot write .glsl: {error}") from error
    if (count := texel_count(spline)) > MAX_TEXELS:
        raise InrError(
            f"the shape needs {4 * count:,} numbers in .glsl, over the limit of {4 * MAX_TEXELS:,}; "
            "fit it with fewer parameters, or use .onnx"
        )
    return pack(field, spline)


def _source(field: Field, texels: Texels) -> str:
    low, high = (_vector(corner) for corner in field.bounds)
    own = {"INR_SHOWN": 1, "INR_TEXELS": len(texels.array), "INR_LOW": low, "INR_SIZE": field.frame.extent.max()}
    head = _HEADER.format(low=low, high=high), define(texels.defines | distance_defines(field) | own)
    return "\n".join([*head, _constants(texels), shaders("basis", "levels", "distance", "sdf")])


def shaders(*names: str) -> str:
    return "\n".join((resources.files("inr.export") / "shaders" / f"{name}.glsl").read_text("ascii") for name in names)


def define(values: Mapping[str, object]) -> str:
    return "".join(f"#define {name} ({value})\n" for name, value in values.items())


def distance_defines(field: Field) -> dict[str, object]:
    """What `shaders/distance.glsl` needs of a shape's frame."""
    frame, size = field.frame, field.frame.extent.max()
    sides = _vector(frame.extent / size)
    return {"INR_SIDES": sides, "INR_SCALE": frame.scale[0] / size, "INR_OFFSET": frame.offset[0] / size}


def _vector(numbers: Iterable[float]) -> str:
    texts = [str(np.float32(number)).removesuffix(".0") for number in numbers]
    return f"vec{len(texts)}({','.join(texts)})"


def _constants(texels: Texels) -> str:
    arrays, cases = [], []
    for n, start in enumerate(range(0, len(texels.array), _ARRAY)):
        part = texels.array[start : start + _ARRAY]
        arrays.append(f"const vec4 INR_DATA_{n}[{len(part)}] = vec4[](\n" + ",\n".join(map(_vector, part)) + ");\n")
        cases.append(f"    if (i < {start + len(part)}) return INR_DATA_{n}[i - {start}];\n")
    return (
        "#ifndef INR_FETCH\n#define INR_FETCH(i) inr_constant(i)\n"
        f"{''.join(arrays)}\nvec4 inr_constant(int i) {{\n{''.join(cases)}    return vec4(0);\n}}\n#endif\n\n"
        "vec4 inr_texel(int i) {\n    return INR_FETCH(max(i, 0));\n}\n"
    )
