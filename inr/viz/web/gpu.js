// The WebGL 2 context: textures, render targets, and fragment shaders that fill a rectangle.

const VERTEX_SHADER = `#version 300 es
void main() { gl_Position = vec4((gl_VertexID & 1) * 4 - 1, (gl_VertexID & 2) * 2 - 1, 0, 1); }`;

const ROW_BITS = 10;

class Gpu {
  constructor() {
    const gl = (this.gl = element("canvas").getContext("webgl2", { antialias: false, alpha: false, depth: false }));
    if (!gl) throw new Error("this browser has no WebGL 2, or it is switched off");
    this.units = new Map();
    this.made = new Map();
    gl.pixelStorei(gl.UNPACK_ALIGNMENT, 1);
  }

  release() {
    if (!this.gl.isContextLost()) this.gl.getExtension("WEBGL_lose_context")?.loseContext();
  }

  // What `make()` gave when `name` was last asked for with the same `key`.
  keep(name, key, make) {
    if (!this.made.has(name) || this.made.get(name).key !== key) this.made.set(name, { key, value: make() });
    return this.made.get(name).value;
  }

  // Replace the texture that shaders know by `name`. `size` has two or three sides.
  texture(name, [inner, format, type], size, values = null, filter = "NEAREST", isLayered = false) {
    const gl = this.gl,
      kind = size.length === 2 ? gl.TEXTURE_2D : isLayered ? gl.TEXTURE_2D_ARRAY : gl.TEXTURE_3D;
    const old = this.units.get(name),
      entry = { unit: old?.unit ?? this.units.size, texture: gl.createTexture() };
    gl.deleteTexture(old?.texture ?? null);
    this.units.set(name, entry);
    gl.activeTexture(gl.TEXTURE0 + entry.unit);
    gl.bindTexture(kind, entry.texture);
    for (const side of ["MIN", "MAG"]) gl.texParameteri(kind, gl[`TEXTURE_${side}_FILTER`], gl[filter]);
    for (const axis of "STR") gl.texParameteri(kind, gl[`TEXTURE_WRAP_${axis}`], gl.CLAMP_TO_EDGE);
    gl[`texImage${size.length}D`](kind, 0, gl[inner], ...size, 0, gl[format], gl[type], values);
    if (gl.getError() && !gl.isContextLost()) {
      throw new Error(`the graphics device cannot hold a texture of ${size.join(" x ")}`);
    }
    return entry.texture;
  }

  // A long array of texels, each of `width` numbers, in square layers that every device can hold.
  array(name, format, values, width = 1) {
    const side = 2 ** ROW_BITS,
      rows = Math.ceil(values.length / width / side);
    const size = [side, Math.min(rows, side), Math.ceil(rows / side)],
      padded = new values.constructor(product(size) * width);
    padded.set(values);
    this.texture(name, format, size, padded, "NEAREST", true);
  }

  target(name, size, format = ["RGBA8", "RGBA", "UNSIGNED_BYTE"]) {
    const gl = this.gl;
    gl.deleteFramebuffer(this.units.get(name)?.buffer ?? null);
    const texture = this.texture(name, format, size),
      buffer = (this.units.get(name).buffer = gl.createFramebuffer());
    gl.bindFramebuffer(gl.FRAMEBUFFER, buffer);
    gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, texture, 0);
    return buffer;
  }

  // Returns a function that draws the shader, with some uniforms, into a rectangle of a target.
  compile(source) {
    const gl = this.gl,
      program = gl.createProgram();
    const head = `#version 300 es\nprecision highp float;\nprecision highp int;
      const int ROW_BITS = ${ROW_BITS}, ROW = 1 << ROW_BITS;\n`;
    const shaders = [
      [gl.VERTEX_SHADER, VERTEX_SHADER],
      [gl.FRAGMENT_SHADER, head + source],
    ].map(([kind, text]) => {
      const shader = gl.createShader(kind);
      gl.shaderSource(shader, text);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
      return shader;
    });
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS) && !gl.isContextLost()) {
      throw new Error(`a shader did not compile: ${gl.getShaderInfoLog(shaders[1]) || gl.getProgramInfoLog(program)}`);
    }
    const setters = range(gl.getProgramParameter(program, gl.ACTIVE_UNIFORMS)).map((n) => this.setter(program, n));
    return (target, rectangle, uniforms) => {
      gl.useProgram(program);
      for (const set of setters) set(uniforms);
      gl.bindFramebuffer(gl.FRAMEBUFFER, target);
      gl.viewport(...rectangle);
      gl.drawArrays(gl.TRIANGLES, 0, 3);
    };
  }

  setter(program, index) {
    const gl = this.gl,
      { name, type } = gl.getActiveUniform(program, index);
    const place = gl.getUniformLocation(program, name),
      key = name.replace("[0]", "");
    const numbers = (uniforms) => [uniforms[key]].flat(2).map(Number);
    const kind = {
      [gl.FLOAT]: "1f",
      [gl.FLOAT_VEC2]: "2f",
      [gl.FLOAT_VEC3]: "3f",
      [gl.FLOAT_VEC4]: "4f",
      [gl.INT]: "1i",
      [gl.INT_VEC2]: "2i",
      [gl.INT_VEC3]: "3i",
      [gl.BOOL]: "1i",
    }[type];
    if (kind) return (uniforms) => gl[`uniform${kind}v`](place, numbers(uniforms));
    if (type === gl.FLOAT_MAT3) return (uniforms) => gl.uniformMatrix3fv(place, false, numbers(uniforms));
    return () => gl.uniform1i(place, this.units.get(key).unit);
  }
}
