// One of a volume's three slices. They meet at `state.at`, which a drag or the wheel moves.

const WHEEL_PIXELS = 40;

class SlicePane extends CutPane {
  constructor(app, which) {
    const normal = 3 - which[0] - which[1],
      { space } = app.state;
    const letters = which.map((n) => app.field.axes[space[n].axis].name).join(app.field.content.hasAxes ? ", " : "");
    super(app, space[0].ends ? ["Sagittal", "Coronal", "Axial"][normal] : letters, which);
    Object.assign(this, { normal, wheeled: 0 });
  }

  // All three slices have one scale.
  get fitted() {
    const lengths = this.state.space.map(({ axis }) => this.field.axes[axis].count * this.field.axes[axis].width);
    const longest = [Math.max(lengths[0], lengths[1]), Math.max(lengths[1], lengths[2])];
    return this.app.enlarged || this.hasAxes ? super.fitted : longest.map((side, k) => Math.max(side, super.fitted[k]));
  }

  tap(position) {
    const point = this.locate(position);
    this.point(position);
    if (point) this.app.moveTo(point);
  }

  drag(_, position) {
    this.tap(position);
  }

  pointByKey() {
    this.app.read(() => [...this.state.at]);
  }

  arrow(direction) {
    const k = direction[0] ? 0 : 1;
    this.app.step(this.axes[k].axis, direction[k] * this.axes[k].sign);
  }

  step(count) {
    this.app.step(this.state.space[this.normal].axis, count);
  }

  wheel(pixels, position) {
    this.point(position);
    this.wheeled += pixels;
    if (Math.abs(this.wheeled) < WHEEL_PIXELS) return;
    this.step(-Math.sign(this.wheeled));
    this.wheeled = 0;
  }

  annotate() {
    const pen = super.annotate(),
      { axes } = this,
      [right, bottom] = this.size.map((side) => side / 2);
    const [cotangent, cosecant] = this.shear,
      [a, b] = axes.map(({ axis }, k) => this.toPen(this.state.at[axis], k));
    const [x, y] = [a - (cotangent * b) / cosecant, b / cosecant];
    const [across, up] = this.which.map((n) => `${AXIS_COLOURS[n]}90`),
      gap = 9;
    for (const side of [-1, 1]) {
      drawLine(pen, ...[gap, 1e4].map((far) => [x - cotangent * side * far, y + side * far]), across);
      drawLine(pen, [x + side * gap, y], [x + side * 1e4, y], up);
    }
    if (axes[0].ends) {
      [-1, 1].forEach((side, n) => {
        drawText(pen, axes[0].ends[n], [side * (right - 11), 0]);
        drawText(pen, axes[1].ends[n], [0, -side * (bottom - 11)]);
      });
    }
    const { axis } = this.state.space[this.normal],
      place = `${this.field.axes[axis].name} = ${this.field.axes[axis].label(this.state.at[axis])}`;
    drawText(
      pen,
      axes[0].ends && right > 140 ? `${this.name}, ${place}` : place,
      [this.hasAxes ? right - 10 : 10 - right, 14 - bottom],
      this.hasAxes ? "right" : "left",
      AXIS_COLOURS[this.normal],
    );
    return pen;
  }
}
