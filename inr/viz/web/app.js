// The viewer's state and its panes.

class App {
  constructor(field) {
    const { view } = field.content;
    this.field = field;
    this.state = this.firstState();
    field.space = this.state.space;
    this.tone = new Tone(field, this.state);
    this.state.level = this.firstLevel();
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
    this.renderer = new Renderer(field, this.panes);
    this.controls = buildPanel(this);
    this.tone.follow();
    this.controls.update();
    byId("panes").classList.toggle("four", slices.length > 0);
    this.read(null);
  }

  firstState() {
    const { view, space } = this.field.content;
    return {
      at: this.field.axes.map(({ isTime, low, extent, count }) => (!count ? low + extent / 2 : isTime ? 0 : count >> 1)),
      space: space.map((each) => ({ ...each })),
      channel: 0,
      showsGradient: false,
      isNearest: false,
      hasContours: view === "cut",
      up: view === "shape" ? 1 : 2,
      method: COMPOSITE,
      cutAxis: -1,
      cutAt: 0.5,
      playing: null,
    };
  }

  // A shape's offset, or the value of an isosurface.
  firstLevel() {
    return this.field.content.view === "shape" ? 0 : this.tone.low + 0.4 * (this.tone.high - this.tone.low);
  }

  change(action, panes = this.panes) {
    action();
    this.tone.follow();
    this.controls.update();
    this.renderer.redraw(panes);
    this.read(this.locate);
  }

  // `locate()` gives the point to read: under the pointer, or at the cross. It is asked again after each change.
  read(locate) {
    this.locate = locate;
    const point = locate?.();
    byId("values").replaceChildren(...(point ? readout(this, point) : ["Point, tap or press Enter to read a value."]));
  }

  // The panes that show where the cuts are: all but the 3-D view.
  get cuts() {
    return this.panes.filter((pane) => pane instanceof CutPane);
  }

  moveTo(point) {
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
    if (this.panes.length === 1) return this.change(() => pane.reset());
    this.change(() => {
      this.enlarged = this.enlarged ? null : pane;
    });
    this.arrange();
  }

  arrange() {
    for (const pane of this.panes) pane.element.hidden = Boolean(this.enlarged) && pane !== this.enlarged;
    byId("panes").classList.toggle("four", !this.enlarged && this.panes.length > 1);
    this.renderer.resize();
  }

  // The controls are bound to the state's own lists, so those are refilled and not replaced.
  reset() {
    const { at, space, ...rest } = this.firstState();
    this.change(() => {
      Object.assign(this.state, rest);
      Object.assign(this.state.at, at);
      space.forEach((each, n) => Object.assign(this.state.space[n], each));
      for (const pane of this.panes) pane.reset();
      this.tone.restart();
      this.state.level = this.firstLevel();
      this.enlarged = null;
    });
    this.arrange();
  }
}
