// The field on the GPU: its programs, and its physical values and gradients at any points.

const FLOATS = ["R32F", "RED", "FLOAT"];
const TEXELS = ["RGBA32F", "RGBA", "FLOAT"];
const POINTS_AT_ONCE = 2048;
const MOST_SMOOTH_AXES = 4;

class Field {
  static async load(content) {
    const field = Object.assign(new Field(), { content, axes: content.axes.map((axis) => new Axis(axis)) });
    field.shown = content.picture ? content.channels.length : 1;
    field.space = content.space;
    field.samples = content.samples && (await Samples.unpack(content.samples));
    for (const name of ["texels", "colours"]) {
      field[name] = content[name] && new Float32Array((await inflate(content[name], 16)).buffer);
    }
    field.labels = await Promise.all(content.channels.map((_, c) => content.labels[c] && Labels.unpack(content.labels[c])));
    return field;
  }

  // The axes along which samples are interpolated. With many axes, that is only those in view.
  get smooth() {
    return this.axes.length > MOST_SMOOTH_AXES ? this.space.map(({ axis }) => axis) : range(this.axes.length);
  }

  // A browser has only a few contexts for all its pages, and takes the oldest away. So one is made whenever it is needed.
  get gpu() {
    if (!this.device || this.device.gl.isContextLost()) this.device = new Gpu();
    const { device, samples, texels, smooth } = this;
    device.keep("data", texels ? "" : smooth.join(), () => {
      if (texels) device.array("data", TEXELS, texels, 4);
      else device.array("data", FLOATS, samples.coefficients(smooth));
      if (this.colours) device.array("paints", TEXELS, this.colours, 4);
      if (samples?.missing) device.array("missing", ["R8UI", "RED_INTEGER", "UNSIGNED_BYTE"], samples.missing);
    });
    return device;
  }

  // The program of these shader files, compiled when it is first needed.
  program(...names) {
    const { shaders, picture } = this.content,
      { gpu, smooth } = this;
    return gpu.keep(names.join(), this.texels ? "" : smooth.join(), () => {
      const sizes = `#define INR_SHOWN ${this.shown}\n#define COLOURS ${picture?.colours ?? 1}`;
      const parts = [sizes, this.samples?.defines(smooth) ?? "", shaders.field, ...names.map((name) => shaders[name])];
      return gpu.compile(parts.join("\n"));
    });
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
    const { gpu } = this,
      { gl } = gpu,
      dims = this.axes.length,
      count = points.length,
      rows = withGradient ? dims + 1 : 1;
    const format = ["RGBA32UI", "RGBA_INTEGER", "UNSIGNED_INT"];
    const results = gpu.keep("results", "", () => gpu.target("results", [POINTS_AT_ONCE, dims + 1], format));
    gpu.texture("points", FLOATS, [dims, count], new Float32Array(points.flatMap((point) => this.toUnit(point))));
    this.program("probe")(results, [0, 0, count, rows], { channel });
    const bits = new Uint32Array(4 * count * rows),
      numbers = new Float32Array(bits.buffer);
    gl.readPixels(0, 0, count, rows, gl.RGBA_INTEGER, gl.UNSIGNED_INT, bits);
    return points.map((point, n) =>
      range(this.shown).map((k) => {
        const label = this.labels[channel]?.at(this, point, channel);
        if (label) return { value: Number(label), label, gradient: range(rows - 1).fill(0) };
        const [value, stretch] = this.physical(numbers[4 * n + k], channel + k);
        const along = (d) => (stretch * numbers[4 * ((d + 1) * count + n) + k]) / this.axes[d].extent;
        return { value, gradient: range(rows - 1).map(along) };
      }),
    );
  }
}
