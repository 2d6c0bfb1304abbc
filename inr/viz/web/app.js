// The viewer's state and its panes.

class App {
  constructor(field) {
    const { view, space } = field.content;
    this.field = field;
    this.state = {
      at: field.axes.map(({ name, low, extent, count }) => (!count ? low + extent / 2 : name === "t" ? 0 : count >> 1)),
      space: view === "cut" ? space.slice(0, 2) : space,
      channel: 0,
      showsGradient: false,
      isNearest: false,
      hasContours: view === "cut",
      up: view === "shape" ? 1 : 2,
      method: COMPOSITE,
      level: view === "shape" ? 0 : 0.4,
      cutAxis: -1,
      cutAt: 0.5,
    };
    this.tone = new Tone(field, this.state);
    const slices =
      view === "volume"
        ? [
            [0, 2],
            [1, 2],
            [0, 1],
          ].map((which) => new SlicePane(this, which))
        : [];
    this.panes = [...slices, view === "volume" || view === "shape" ? new OrbitPane(this) : new CutPane(this, "View")];
    this.enlarged = null;
    byId("panes").append(...this.panes.map((pane) => pane.element));
    this.renderer = new Renderer(field.gpu, this.panes);
    this.controls = buildPanel(this);
    this.controls.update();
    byId("panes").classList.toggle("four", slices.length > 0);
    this.showValue(null);
  }

  change(action, panes = this.panes) {
    action();
    this.controls.update();
    this.renderer.redraw(panes);
    if (this.pointed) this.showValue(this.state.at.map((x, d) => (this.isPointedAlong(d) ? this.pointed[d] : x)));
  }

  // A volume's readout follows its slices. Others stay at the pointer, and follow the sliders.
  isPointedAlong(d) {
    return this.field.content.view !== "volume" && this.state.space.some(({ axis }) => axis === d);
  }

  // The panes that show where the cuts are: all but the 3-D view.
  get cuts() {
    return this.panes.filter((pane) => pane instanceof CutPane);
  }

  moveTo(point) {
    this.pointed ??= point;
    this.change(
      () =>
        this.field.axes.forEach(({ low, extent, count }, d) => {
          this.state.at[d] = count ? clamp(Math.round(point[d]), 0, count - 1) : clamp(point[d], low, low + extent);
        }),
      this.cuts,
    );
  }

  step(axis, steps) {
    const { extent, count } = this.field.axes[axis],
      point = [...this.state.at];
    point[axis] += steps * (count ? 1 : extent / 40);
    this.moveTo(point);
  }

  enlarge(pane) {
    if (this.panes.length === 1) return this.reset();
    this.change(() => {
      this.enlarged = this.enlarged ? null : pane;
    });
    this.arrange();
  }

  arrange() {
    for (const pane of this.panes) pane.element.hidden = Boolean(this.enlarged) && pane !== this.enlarged;
    byId("panes").classList.toggle("four", !this.enlarged);
    this.renderer.resize();
  }

  reset() {
    this.change(() => {
      for (const pane of this.panes) pane.reset();
      this.tone.reset();
    });
  }

  showValue(point) {
    this.pointed = point;
    byId("readout").replaceChildren(...(point ? readout(this, point) : ["Point or tap to read a value."]));
  }
}
