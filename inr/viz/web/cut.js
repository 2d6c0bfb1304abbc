// A plane through the field: a picture, a slice of a volume, a cut with labelled axes, or the graph of one axis.

const MOST_STRETCH = 8;
const AXES_ROOM = [150, 100];

class CutPane extends Pane {
  // `which` has the two entries of `state.space` that point right and up.
  constructor(app, name, which = [0, 1]) {
    super(app, name);
    this.which = which;
    this.isGraph = this.field.axes.length === 1;
    this.hasAxes = this.isGraph || this.field.content.view === "cut";
    this.reset();
  }

  reset() {
    Object.assign(this, { centre: [0.5, 0.5], magnified: 1 });
  }

  // The axes across and up. A graph has values for its second.
  get axes() {
    const shown = this.which.slice(0, this.isGraph ? 1 : 2).map((n) => this.state.space[n]);
    const axes = shown.map((each) => ({ ...this.field.axes[each.axis], ...each }));
    if (!this.isGraph) return axes;
    const { low, high } = this.state.showsGradient ? { low: 0, high: this.tone.gradientTop } : this.tone;
    return [...axes, { axis: -1, sign: 1, low, extent: high - low, name: "" }];
  }

  // How far the field reaches beyond the unit square: half a sample, for a grid.
  get margin() {
    return this.axes.map(({ count, extent, axis }) => (count ? 0.5 / extent : axis < 0 ? 0.06 : 0));
  }

  // The width and height, in the world, that fill the pane before any zoom.
  get fitted() {
    return this.lengths;
  }

  get lengths() {
    const { margin } = this;
    return this.axes.map(({ extent, spacing }, k) => extent * spacing * (1 + 2 * margin[k]));
  }

  // The step in the unit square for one pixel.
  get perPixel() {
    const { axes, margin, lengths, fitted } = this,
      sides = margin.map((each) => 1 + 2 * each);
    const room = this.size.map((side, k) => Math.max(20, side - (this.hasAxes ? AXES_ROOM[k] : 24)));
    const isStretched = this.isGraph || (this.hasAxes && Math.max(...lengths) > MOST_STRETCH * Math.min(...lengths));
    const scale = Math.min(room[0] / fitted[0], room[1] / fitted[1]);
    const pixels = isStretched ? room : lengths.map((length) => length * scale);
    return axes.map(({ sign, axis }, k) => (sign * sides[k]) / pixels[k] / (axis < 0 ? 1 : this.magnified));
  }

  toUnit(position) {
    return this.perPixel.map((step, k) => this.centre[k] + step * position[k]);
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
      k && this.isGraph ? u : clamp(u - perPixel[k] * move[k], -margin[k], 1 + margin[k]),
    );
    this.moved();
  }

  zoom(factor, position) {
    const before = this.toUnit(position);
    this.magnified = clamp(this.magnified * factor, 0.25, 1e30);
    this.pan(this.toUnit(position).map((u, k) => (u - before[k]) / this.perPixel[k]));
  }

  arrow(direction) {
    this.pan(direction.map((n) => -40 * n));
  }

  draw(target, box, fragment) {
    const { tone, state } = this;
    this.field.program("tone", "cut")(target, box, {
      ...tone.uniforms(),
      ...tone.gradientUniforms(),
      fragment,
      plane: this.axes.map(({ axis }) => axis),
      centre: this.centre,
      per_pixel: this.perPixel,
      margin: this.margin,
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
    const left = Math.max(this.toPen(axes[0].low - margin[0] * axes[0].extent, 0), 62 - halves[0]);
    const bottom = Math.min(this.toPen(axes[1].low - margin[1] * axes[1].extent, 1), halves[1] - 42);
    axes.forEach(({ low, extent, name }, k) => {
      const [from, to] = [-1, 1].map(
        (side) => low + extent * clamp(this.centre[k] + side * halves[k] * this.perPixel[k], 0, 1),
      );
      const [start, end] = [from, to].map((x) => this.toPen(x, k));
      for (const [x, text] of ticks(from, to, Math.abs(end - start))) {
        const at = this.toPen(x, k),
          point = (away) => (k ? [left - away, at] : [at, bottom + away]);
        drawLine(pen, point(0), point(5), FAINT);
        drawText(pen, text, point(k ? 9 : 15), k ? "right" : "center");
      }
      drawText(pen, name, k ? [left - 52, (start + end) / 2] : [(start + end) / 2, bottom + 32], "center", "#fff");
    });
  }
}
