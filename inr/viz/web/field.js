// The field on the GPU: its programs, and its physical values and gradients at any points.

const FLOATS = ["R32F", "RED", "FLOAT"];
const POINTS_AT_ONCE = 2048;

class Field {
  static async load(content, gpu) {
    const field = Object.assign(new Field(), { content, gpu, programs: new Map() });
    field.axes = content.axes;
    field.shown = content.picture ? content.channels.length : 1;
    field.samples = content.samples && (await Samples.unpack(content.samples));
    if (content.texels) {
      gpu.array("data", ["RGBA32F", "RGBA", "FLOAT"], new Float32Array((await inflate(content.texels, 16)).buffer), 4);
    } else {
      gpu.array("data", FLOATS, field.samples.coefficients());
    }
    if (field.samples?.missing) gpu.array("missing", ["R8UI", "RED_INTEGER", "UNSIGNED_BYTE"], field.samples.missing);
    field.results = gpu.target(
      "results",
      [POINTS_AT_ONCE, field.axes.length + 1],
      ["RGBA32UI", "RGBA_INTEGER", "UNSIGNED_INT"],
    );
    return field;
  }

  // The program of these shader files, compiled when it is first needed.
  program(...names) {
    const { shaders, picture } = this.content,
      key = names.join();
    if (!this.programs.has(key)) {
      const sizes = `#define INR_SHOWN ${this.shown}\n#define COLOURS ${picture?.colours ?? 1}`;
      const parts = [sizes, this.samples?.defines ?? "", shaders.field, ...names.map((name) => shaders[name])];
      this.programs.set(key, this.gpu.compile(parts.join("\n")));
    }
    return this.programs.get(key);
  }

  toUnit(point) {
    return this.axes.map(({ low, extent }, d) => (point[d] - low) / extent);
  }

  // A physical value from the model's, and its derivative.
  physical(m, channel) {
    const { offset, scale, gain } = this.content.channels[channel],
      w = offset + scale * m;
    return gain ? [gain * Math.sinh(w), gain * Math.cosh(w) * scale] : [w, scale];
  }

  // About how far the page's value may be from the field's, by rounding.
  precision(value, channel) {
    const { offset, scale, gain } = this.content.channels[channel];
    if (gain) return 1e-3 * Math.hypot(value, gain);
    if (this.content.texels) return Math.max(1e-4 * Math.abs(value - offset), 1e-5 * Math.abs(scale));
    const { spread, levels } = this.samples.channels[channel];
    return 2 * (levels ? Math.hypot(scale * spread, value - offset) / levels : Math.abs(scale) * spread);
  }

  isMissing(point, channel) {
    return Boolean(this.samples?.missing?.[this.samples.place(this.toUnit(point), channel)]);
  }

  // For each point and each shown channel from `channel` on, { value, gradient } in the field's own units.
  probe(points, channel, withGradient = true) {
    if (points.length > POINTS_AT_ONCE) {
      const parts = [points.slice(0, POINTS_AT_ONCE), points.slice(POINTS_AT_ONCE)];
      return parts.flatMap((part) => this.probe(part, channel, withGradient));
    }
    const gl = this.gpu.gl,
      dims = this.axes.length,
      count = points.length,
      rows = withGradient ? dims + 1 : 1;
    this.gpu.texture("points", FLOATS, [dims, count], new Float32Array(points.flatMap((point) => this.toUnit(point))));
    this.program("probe")(this.results, [0, 0, count, rows], { channel });
    const bits = new Uint32Array(4 * count * rows),
      numbers = new Float32Array(bits.buffer);
    gl.readPixels(0, 0, count, rows, gl.RGBA_INTEGER, gl.UNSIGNED_INT, bits);
    return points.map((_, n) =>
      range(this.shown).map((k) => {
        const [value, stretch] = this.physical(numbers[4 * n + k], channel + k);
        const along = (d) => (stretch * numbers[4 * ((d + 1) * count + n) + k]) / this.axes[d].extent;
        return { value, gradient: range(rows - 1).map(along) };
      }),
    );
  }
}
