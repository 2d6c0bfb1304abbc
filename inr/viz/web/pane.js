// A part of the stage with one view in it. A subclass draws the view, and gives `locate`, `pan`, `zoom` and `reset`.

class Pane {
  constructor(app, name) {
    Object.assign(this, { app, name, field: app.field, state: app.state, tone: app.tone, size: [1, 1] });
    this.marks = element("canvas");
    this.element = element("div", { className: "pane", tabIndex: 0, role: "application", ariaLabel: name }, this.marks);
    listen(this);
  }

  moved() {
    this.app.renderer.redraw([this]);
  }

  // At most once a frame, since it waits for the GPU.
  hover(position) {
    if (!this.hovered) {
      requestAnimationFrame(() => {
        this.point(this.hovered);
        this.hovered = null;
      });
    }
    this.hovered = position;
  }

  point(position) {
    this.app.read(() => this.locate(position));
    this.mark(false);
  }

  // The keyboard reads the middle of the view.
  pointByKey() {
    this.app.read(() => this.locate([0, 0]));
    this.mark(true);
  }

  mark(hasCross) {
    if (Boolean(this.hasCross) === hasCross) return;
    this.hasCross = hasCross;
    const pen = this.annotate();
    if (hasCross) drawCross(pen);
  }

  // Whether one point in each pixel is enough, with `ratio` pixels to a CSS pixel.
  isSmooth(ratio) {
    return false;
  }

  tap(position) {
    this.hover(position);
  }

  drag(move) {
    this.pan(move);
  }

  wheel(pixels, position) {
    this.zoom(Math.exp(-pixels / 400), position);
    this.hover(position);
  }

  // Move along the first axis that the view does not show, such as time.
  step(count) {
    const axis = this.field.axes.findIndex((_, d) => !this.state.space.some((each) => each.axis === d));
    if (axis >= 0) this.app.step(axis, count);
  }

  // A pen for lines and text over the view, with the origin in the middle and y down.
  pen() {
    const [width, height] = this.size,
      pen = this.marks.getContext("2d");
    [this.marks.width, this.marks.height] = this.size.map((side) => side * devicePixelRatio);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.translate(width / 2, height / 2);
    return Object.assign(pen, { font: `11px ${getComputedStyle(this.element).fontFamily}`, textBaseline: "middle" });
  }
}
