"""What the shaders compute, against `field(points)`."""

import base64
import dataclasses
import re

import numpy as np
import pytest
import torch
from fields import FILES, assert_agrees, golden, points_for, random_field, random_fields, sparse_shape

import inr
from inr.cli import main
from inr.export.glsl import write_glsl
from inr.field.field import Field
from inr.models.record import Record, record_of
from inr.nn import Siren
from inr.splines.lattice import Lattice
from inr.viz.page import to_page

LAYOUTS = """v1-line v1-alpha v1-bounded v1-time v3-bands v3-declared v3-measured v3-relative v1-siren v3-head
v1-global v1-scattered v4-terms v2-pyramid v4-cascade"""
"""A golden file for each way in which a page holds a field. Each costs the browser a shader."""
RUN_SDF = """([source, points, loading, data, call]) => {
  const gl = document.createElement("canvas").getContext("webgl2"), program = gl.createProgram();
  const sources = {
    VERTEX_SHADER: "void main() { gl_Position = vec4((gl_VertexID & 1) * 4 - 1, (gl_VertexID & 2) * 2 - 1, 0, 1); }",
    FRAGMENT_SHADER: `${source} uniform vec3 points[${points.length}]; out vec4 bytes;
      void main() {
        uint bits = floatBitsToUint(${call}(points[int(gl_FragCoord.x)]));
        bytes = vec4((uvec4(bits) >> uvec4(0, 8, 16, 24)) & 255u) / 255.0;
      }`,
  };
  for (const [kind, text] of Object.entries(sources)) {
    const shader = gl.createShader(gl[kind]);
    gl.shaderSource(shader, `#version 300 es\\n${text}`);
    gl.compileShader(shader);
    if (!gl.getShaderParameter(shader, gl.COMPILE_STATUS)) throw new Error(gl.getShaderInfoLog(shader));
    gl.attachShader(program, shader);
  }
  gl.linkProgram(program);
  gl.useProgram(program);
  gl.uniform3fv(gl.getUniformLocation(program, "points"), points.flat());
  new Function("gl", "bytes", loading)(gl, Uint8Array.from(atob(data), (c) => c.charCodeAt(0)).buffer);
  gl.viewport(0, 0, points.length, 1);
  gl.drawArrays(gl.TRIANGLES, 0, 3);
  const bytes = new Uint8Array(4 * points.length);
  gl.readPixels(0, 0, points.length, 1, gl.RGBA, gl.UNSIGNED_BYTE, bytes);
  return Array.from(new Float32Array(bytes.buffer), (distance) => [distance]);
}"""


def glsl_distances(page, path, points, call="sdf"):
    """Runs a .glsl file, and loads its texture, if it has one, by the lines in its comment."""
    source, texture = path.read_text(), path.with_name(f"{path.name}.rgba32f")
    loading = "".join(re.findall(r"^//     (gl\..*)", source, re.MULTILINE))
    data = base64.b64encode(texture.read_bytes()).decode() if loading else ""
    return page.evaluate(RUN_SDF, [source, points.tolist(), loading, data, call])


def check(page, field, value_share, gradient_share):
    points = points_for(field)
    assert_agrees(page.evaluate("points => inr.evaluate(points)", points.tolist()), field(points), value_share)
    inside = points[((points > field.bounds[0]) & (points < field.bounds[1])).all(axis=1) | field.frame.is_shape]
    gradient = page.evaluate("points => inr.gradient(points)", inside.tolist())
    assert_agrees(gradient, field.gradient(inside), gradient_share)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_every_golden_file_has_a_page_that_is_sampled_only_if_it_has_no_levels(path):
    record = record_of(inr.load(path))
    if "spline through" in to_page(record, most=1 << 20).partition('"notes"')[2].partition("]")[0]:
        with pytest.raises(inr.InrError):
            record.as_spline()


@pytest.mark.parametrize("name", LAYOUTS.split())
def test_every_layout_of_a_page(show, name):
    field = golden(name)
    page = show(field)
    if "spline through" in page.text_content("#notes"):
        points = points_for(field)
        assert_agrees(page.evaluate("points => inr.evaluate(points)", points.tolist()), field(points), 0.03)
    elif field.frame.grid is None:
        check(page, field, 2e-5, 1e-3)
    elif field.frame.grid.labels:  # The page gives the nearest label, and the other channels as they are.
        points = np.rint(points_for(field).clip(*field.bounds))
        found, expected = np.array(page.evaluate("points => inr.evaluate(points)", points.tolist())), field(points)
        for c in range(field.channels):
            assert_agrees(found[:, [c]], expected[:, [c]], 1e-3)
    else:
        check(page, field, 1e-3, 2e-2)


@pytest.mark.parametrize("name", ["line", "degrees", "many axes"])
def test_any_levels_with_an_mlp(show, name):
    field = random_fields()[name]
    check(show(field), field, 2e-5, 2e-5)


def test_the_rounding_of_many_coefficients_changes_little(show):
    field = random_field([Lattice.uniform([100] * 3, 3, 8)])
    assert field.parameters > 100_000
    check(show(field), field, 2e-5, 1e-4)


def test_the_coarser_rounding_of_a_shape_changes_little(show):
    field = random_field([Lattice.uniform([100] * 3, 3, 8)])
    field = Field(Record(record_of(field).model, dataclasses.replace(field.frame, is_shape=True)))
    check(show(field), field, 2e-4, 1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (2, 3, 1, 2)])
def test_axes_of_one_or_two_samples(show, shape):
    samples = np.random.default_rng(0).integers(-999, 999, shape).astype(np.int16)
    field = inr.fit(samples, axes="tzyx"[-len(shape) :], max_error=0, labels=False)
    points = points_for(field)
    assert_agrees(show(field).evaluate("points => inr.evaluate(points)", points.tolist()), field(points), 1e-4)


def test_dim_values_beside_bright_ones_are_right_relatively(show):
    y, x = np.indices((40, 50))
    field = inr.fit(np.exp(9 * np.sin(x / 9) * np.cos(y / 7)).astype(np.float32), relative_error=0.01)
    points = points_for(field)
    assert np.allclose(show(field).evaluate("points => inr.evaluate(points)", points.tolist()), field(points), 2e-3, 0)


def test_a_large_grid_is_reduced_and_the_page_says_by_how_much(show):
    y, x = np.indices((120, 200))
    field = inr.fit((np.sin(x / 20) * np.cos(y / 15)).astype(np.float32), psnr=70)
    page, points = show(field, most=6000), np.random.default_rng(0).uniform(4, 115, (200, 2))
    assert page.text_content("#notes") == "Reduced 2 times: the page has 60 × 100 of 120 × 200."
    assert_agrees(page.evaluate("points => inr.evaluate(points)", points.tolist()), field(points), 2e-3)


def test_a_model_without_levels_is_sampled_or_refused_by_name(show):
    torch.manual_seed(0)
    field = inr.Field.from_torch(Siren(2, 1, 8, 1))
    page = show(field, most=40_000)
    assert "200 × 200 samples" in page.text_content("#notes")
    check(page, field, 5e-3, 0.1)
    field = inr.Field.from_torch(Siren(5, 1, 8, 1))
    with pytest.raises(inr.InrError, match="siren"):
        to_page(record_of(field))
    assert field._repr_html_() is None


def test_the_glsl_file_compiles_alone_and_gives_the_distances(show, tmp_path):
    field = random_field([Lattice.uniform([4] * 3), Lattice.uniform([5, 2, 2], 3, 4)])
    field = Field(Record(record_of(field).model, dataclasses.replace(field.frame, is_shape=True)))
    record_of(field).anchors = np.uint8([[100, 120, 90, 30], [200, 40, 130, 0]])
    field.save(tmp_path / "shape.inrz")
    assert main(["decode", str(tmp_path / "shape.inrz"), "-o", str(tmp_path / "shape.glsl")]) == 0
    points = points_for(field, 90)
    distances = glsl_distances(show(""), tmp_path / "shape.glsl", points)
    assert not (tmp_path / "shape.glsl.rgba32f").exists()
    assert_agrees(distances, inr.load(tmp_path / "shape.inrz")(points), 1e-5)


def test_a_part_far_from_the_origin_has_a_function_in_local_coordinates(show, tmp_path):
    field = random_field([Lattice.uniform([4] * 3)])
    frame = dataclasses.replace(field.frame, is_shape=True, bounds=field.bounds + 4_321_987.123)
    field = inr.Field(Record(record_of(field).model, frame))
    write_glsl(record_of(field), path := tmp_path / "shape.glsl")
    origin = np.array(re.search(r"origin = \((.*)\)", path.read_text())[1].split(","), float)
    points = points_for(field, 90)
    assert_agrees(glsl_distances(show(""), path, points - origin, "sdf_local"), field(points), 1e-5)


def test_a_large_glsl_file_has_a_texture_beside_it_and_says_how_to_load_it(show, tmp_path, capsys):
    field = golden("v2-mended")
    field.save(tmp_path / "shape.inrz")
    assert main(["decode", str(tmp_path / "shape.inrz"), "-o", str(tmp_path / "shape.glsl")]) == 0
    assert "shape.glsl.rgba32f" in capsys.readouterr().out
    assert (tmp_path / "shape.glsl").stat().st_size < 16_000
    points = points_for(field, 90)
    assert_agrees(glsl_distances(show(""), tmp_path / "shape.glsl", points), field(points), 1e-5)


def test_empty_patches_take_little_room_in_a_shader(show, tmp_path):
    field, points = sparse_shape()
    write_glsl(record_of(field), tmp_path / "shape.glsl")
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 200_000
    assert_agrees(glsl_distances(show(""), tmp_path / "shape.glsl", points), field(points), 1e-4)
