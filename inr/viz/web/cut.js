// A plane through the field: a picture, a slice of a volume, a cut with labelled axes, or the graph of one axis.

const MOST_STRETCH = 8;
const AXES_ROOM = [150, 100];

class CutPane extends Pane {
  // `which` has the two entries of `state.space` that point right and up.
  constructor(app, name, which = [0, 1]) {
    super(app, name);
    this.which = which;
    this.isGraph = this.field.axes.length === 1;
    this.hasAxes = this.isGraph || this.field.content.hasAxes;
    this.reset();
  }

  reset() {
    Object.assign(this, { centre: [0.5, 0.5], magnified: 1 });
  }

  // The axes across and up. A graph has values for its second.
  get axes() {
    const shown = this.which.slice(0, this.isGraph ? 1 : 2).map((n) => this.state.space[n]);
    const axes = shown.map((each) => new Axis({ ...this.field.axes[each.axis], ...each }));
    if (!this.isGraph) return axes;
    const name = this.state.showsGradient ? "|gradient|" : this.field.content.channels[this.state.channel].name;
    const { low, high } = this.state.showsGradient ? { low: 0, high: this.tone.gradientTop } : this.tone;
    return [...axes, new Axis({ axis: -1, sign: 1, low, extent: high - low, name })];
  }

  // How far the field reaches beyond the unit square: half a sample, for a grid.
  get margin() {
    return this.axes.map(({ count, extent, axis }) => (count ? 0.5 / extent : axis < 0 ? 0.06 : 0));
  }

  // The width and height, in the world, that fill the pane before any zoom.
  get fitted() {
    const [across, up] = this.lengths,
      [cotangent, cosecant] = this.shear;
    return [across + Math.abs((cotangent * up) / cosecant), up / cosecant];
  }

  get lengths() {
    const { margin } = this;
    return this.axes.map(({ extent, width }, k) => extent * width * (1 + 2 * margin[k]));
  }

  // Of the angle between the two axes in the world, which a tilted gantry makes other than right.
  get shear() {
    const [a, b] = this.axes,
      cosine = this.isGraph ? 0 : a.sign * b.sign * this.field.content.cosines[a.axis][b.axis];
    return [cosine, 1].map((n) => n / Math.sqrt(1 - cosine ** 2));
  }

  // A position on the screen as lengths along the two axes.
  unsheared([x, y]) {
    const [cotangent, cosecant] = this.shear;
    return [x - cotangent * y, cosecant * y];
  }

  get isStretched() {
    const { axes, lengths } = this;
    if (this.isGraph || !this.hasAxes) return this.isGraph;
    return axes[0].kind !== axes[1].kind || Math.max(...lengths) > MOST_STRETCH * Math.min(...lengths);
  }

  // The step in the unit square for one pixel.
  get perPixel() {
    const { axes, margin, lengths, fitted } = this,
      sides = margin.map((each) => 1 + 2 * each);
    const room = this.size.map((side, k) => Math.max(20, side - (this.hasAxes ? Math.min(AXES_ROOM[k], 0.35 * side) : 24)));
    const scale = Math.min(room[0] / fitted[0], room[1] / fitted[1]);
    const pixels = this.isStretched ? room : lengths.map((length) => length * scale);
    return axes.map(({ sign, axis }, k) => (sign * sides[k]) / pixels[k] / (axis < 0 ? 1 : this.magnified));
  }

  toUnit(position) {
    return this.perPixel.map((step, k) => this.centre[k] + step * this.unsheared(position)[k]);
  }

  // Where the pen draws coordinate x of the axis across (k = 0) or up.
  toPen(x, k) {
    const { low, extent } = this.axes[k];
    return (((x - low) / extent - this.centre[k]) / this.perPixel[k]) * (k ? -1 : 1);
  }

  // The field's coordinates under a position, or null beside the field.
  locate(position) {
    const point = [...this.state.at],
      units = this.toUnit(position),
      { margin } = this;
    for (const [k, { axis, low, extent, count }] of this.axes.entries()) {
      if (axis < 0) continue;
      if (Math.abs(units[k] - 0.5) > 0.5 + margin[k]) return null;
      point[axis] = low + extent * clamp(units[k], 0, count === 1 ? 0 : 1);
      // Between the samples only once there is room to point there.
      const isCrowded = Math.abs(this.perPixel[k] * extent) > 1 / 8;
      if (count && (isCrowded || this.isNearest)) point[axis] = Math.round(point[axis]);
    }
    return point;
  }

  get isNearest() {
    return this.state.isNearest || this.tone.hasLabels;
  }

  isSmooth(ratio) {
    const { perPixel } = this,
      isEnlarged = ({ extent }, k) => Math.abs(perPixel[k]) * extent < 1.01 * ratio;
    return !this.hasAxes && !this.isNearest && this.axes.every(isEnlarged);
  }

  pan(move) {
    const { perPixel, margin } = this;
    this.centre = this.centre.map((u, k) =>
      k && this.isGraph ? u : clamp(u - perPixel[k] * this.unsheared(move)[k], -margin[k], 1 + margin[k]),
    );
    this.moved();
  }

  zoom(factor, position) {
    const before = this.toUnit(position);
    this.magnified = clamp(this.magnified * factor, 0.25, 1e30);
    const [across, up] = this.toUnit(position).map((u, k) => (u - before[k]) / this.perPixel[k]),
      [cotangent, cosecant] = this.shear;
    this.pan([across + (cotangent * up) / cosecant, up / cosecant]);
  }

  arrow(direction) {
    this.pan(direction.map((n) => -40 * n));
  }

  // Whether it is a graph with more samples than pixels, whose spikes a few points in each pixel would miss.
  loadEnvelope() {
    const { gpu, samples } = this.field,
      [step] = this.perPixel,
      width = Math.ceil(this.size[0]);
    const isDense = this.isGraph && !this.state.showsGradient && Math.abs(step) * this.axes[0].count > 1;
    gpu.keep("envelope", isDense && [step, this.centre[0], width, this.state.channel].join(), () => {
      const places = range(width + 1).map((n) => this.centre[0] + step * (n - width / 2));
      const values = isDense ? samples.envelope(places, this.state.channel) : new Float32Array(2);
      gpu.texture("envelope", ["RG32F", "RG", "FLOAT"], [values.length / 2, 1], values);
    });
    return isDense;
  }

  draw(target, box, fragment) {
    const { tone, state } = this,
      hasEnvelope = this.loadEnvelope();
    this.field.program("tone", "cut")(target, box, {
      ...tone.uniforms(),
      ...tone.gradientUniforms(),
      fragment,
      plane: this.axes.map(({ axis }) => axis),
      centre: this.centre,
      per_pixel: this.perPixel,
      margin: this.margin,
      shear: this.shear,
      missing_colour: tone.stops.length > 2 ? [0.4, 0.4, 0.4] : [0.25, 0.45, 0.7], // One that the map does not have.
      has_envelope: hasEnvelope,
      is_nearest: this.isNearest,
      is_linear: tone.isLinear,
      is_premultiplied: tone.picture?.isPremultiplied ?? false,
      has_contours: state.hasContours,
    });
  }

  annotate() {
    const pen = this.pen(),
      [{ extent, spacing, unit }] = this.axes;
    if (this.hasAxes) this.drawAxes(pen);
    else
      drawScaleBar(pen, this.size, Math.abs(this.perPixel[0]) * extent * spacing, unit ?? (spacing === 1 ? "px" : ""));
    return pen;
  }

  // Ticks stay on the field's lower and left edges or, once those are out of sight, on the pane's.
  drawAxes(pen) {
    const { axes, margin, size } = this,
      halves = size.map((side) => side / 2);
    const spans = axes.map(({ low, extent, count }, k) =>
      [-1, 1]
        .map((side) => low + extent * clamp(this.centre[k] + side * halves[k] * this.perPixel[k], 0, count === 1 ? 0 : 1))
        .sort((a, b) => a - b),
    );
    const ticks = axes.map((axis, k) => spacedTicks(pen, axis, spans[k], (x) => this.toPen(x, k), !k));
    const [edges, ends] = axes.map(({ low, extent }, k) =>
      [-margin[k], 1 + margin[k]].map((u) => this.toPen(low + u * extent, k)),
    );
    const widthOf = (text) => pen.measureText(text).width;
    const left = Math.max(Math.min(...edges), 14 + Math.max(0, ...ticks[1].map(([, text]) => widthOf(text))) - halves[0]);
    const [top, bottom] = [Math.max(Math.min(...ends), 34 - halves[1]), Math.min(Math.max(...ends), halves[1] - 38)];
    for (const [at, text] of ticks[0].filter(([at, text]) => Math.abs(at) + widthOf(text) / 2 < halves[0])) {
      drawLine(pen, [at, bottom], [at, bottom + 5], FAINT);
      drawText(pen, text, [at, bottom + 14]);
    }
    for (const [at, text] of ticks[1].filter(([at]) => at > top - 1 && at < bottom + 1)) {
      drawLine(pen, [left, at], [left - 5, at], FAINT);
      drawText(pen, text, [left - 9, at], "right");
    }
    drawText(pen, axes[0].title, [(left + Math.min(Math.max(...edges), halves[0])) / 2, bottom + 29], "center", "#fff");
    drawText(pen, axes[1].title, [Math.max(left - widthOf(axes[1].title) / 2, 4 - halves[0]), top - 12], "left", "#fff");
  }
}
