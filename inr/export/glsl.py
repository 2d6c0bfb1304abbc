"""A shape as GLSL source: `float sdf(vec3 p)` and its data, from the shaders that the viewer runs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from importlib import resources

import numpy as np

from inr.errors import InrError
from inr.export.texels import Texels, pack
from inr.models.record import Record
from inr.runtime.files import PathLike, atomic

DATA_SUFFIX = ".rgba32f"
"""Added to the name of a .glsl file, it gives the name of the file that holds its texture."""
_WIDTH = 2048
"""Of the texture. Every device with GLSL ES 3.00 takes a square of this side."""
MAX_TEXELS = _WIDTH**2
_MOST_CONSTANTS = 4000
"""Texels in the source itself. Browsers refuse a variable of over 64 KiB, and the time to compile grows as the square
of its size."""

_HEADER = """\
// float sdf(vec3 p): a fitted shape's signed distance, written by inr. For GLSL ES 3.00 and GLSL 3.30 or later.
// Paste it after your #version line. The shape lies in the box from {low} to {high}.
// Far from the origin, float32 cannot tell its points apart. Then call sdf_local(p - origin), and subtract in double
// precision, with origin = {origin}.
precision highp float;
precision highp int;
"""
_CONSTANTS = """\
const vec4 INR_DATA[{count}] = vec4[](
{rows});

vec4 inr_texel(int i) {{
    return INR_DATA[clamp(i, 0, {count} - 1)];
}}
"""
_TEXTURE = """\
// The data is in the file that has this one's name plus {suffix}: {width} x {height} texels of four little-endian
// float32, with no header. Bind it to inr_data as an RGBA32F texture with NEAREST filters. In WebGL 2, with the file's
// ArrayBuffer in `bytes`:
//     gl.bindTexture(gl.TEXTURE_2D, gl.createTexture());
//     gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
//     gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
//     gl.texImage2D(gl.TEXTURE_2D, 0, gl.RGBA32F, {width}, {height}, 0, gl.RGBA, gl.FLOAT, new Float32Array(bytes));
uniform highp sampler2D inr_data;

vec4 inr_texel(int i) {{
    i = max(i, 0);
    return texelFetch(inr_data, ivec2(i % {width}, i / {width}), 0);
}}
"""


def write_glsl(field: Record, path: PathLike) -> str | None:
    """A small shape's data is in the source. A larger one's is a texture beside it, and the result then says so."""
    texels = _packed(field)
    count = len(texels.array)
    with atomic(path) as source:
        if count <= _MOST_CONSTANTS:
            data = _CONSTANTS.format(count=count, rows=",\n".join(map(_vector, texels.array)))
            source.write_text(_source(field, texels, data), "ascii")
            return None
        texture = np.pad(texels.array, ((0, -count % _WIDTH), (0, 0))).astype("<f4")
        data = _TEXTURE.format(suffix=DATA_SUFFIX, width=_WIDTH, height=len(texture) // _WIDTH)
        source.write_text(_source(field, texels, data), "ascii")
        with atomic(f"{path}{DATA_SUFFIX}") as beside:
            texture.tofile(beside)
    return f"its data is the texture {path}{DATA_SUFFIX}; the first lines of the shader say how to load it"


def _packed(field: Record) -> Texels:
    if not field.frame.is_shape:
        raise InrError(f"only a shape can be written as .glsl, and this is a fitted {field.kind}; use .onnx")
    try:
        spline = field.model.as_spline()
    except InrError as error:
        raise InrError(f"cannot write .glsl: {error}") from error
    if (texels := pack(field, spline, MAX_TEXELS)) is None:
        raise InrError(f"the shape needs over {4 * MAX_TEXELS:,} numbers in .glsl; fit it with fewer, or use .onnx")
    return texels


def _source(field: Record, texels: Texels, data: str) -> str:
    low, high = (_vector(corner) for corner in field.bounds)
    own = {"INR_SHOWN": 1, "INR_LOW": low, "INR_SIZE": field.frame.extent.max()}
    defines = define(texels.defines | distance_defines(field) | own)
    header = _HEADER.format(low=low, high=high, origin=tuple(field.bounds[0].tolist()))
    return "\n".join([header, data, defines, shaders("basis", "levels", "distance", "sdf")])


def shaders(*names: str) -> str:
    return "\n".join((resources.files("inr.export") / "shaders" / f"{name}.glsl").read_text("ascii") for name in names)


def define(values: Mapping[str, object]) -> str:
    return "".join(f"#define {name} ({value})\n" for name, value in values.items())


def distance_defines(field: Record) -> dict[str, object]:
    """What `shaders/distance.glsl` needs of a shape's frame."""
    frame, size = field.frame, field.frame.extent.max()
    sides = _vector(frame.extent / size)
    return {"INR_SIDES": sides, "INR_SCALE": frame.scale[0] / size, "INR_OFFSET": frame.offset[0] / size}


def _vector(numbers: Iterable[float]) -> str:
    texts = [str(np.float32(number)).removesuffix(".0") for number in numbers]
    return f"vec{len(texts)}({','.join(texts)})"
