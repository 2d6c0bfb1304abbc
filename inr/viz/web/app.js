// The viewer's state, its panes and the value under the pointer.

const LISTED_AXES = 4;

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
    const slices = view === "volume" ? [[0, 2], [1, 2], [0, 1]].map((which) => new SlicePane(this, which)) : [];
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
    this.change(() => this.field.axes.forEach(({ low, extent, count }, d) => {
      this.state.at[d] = count ? clamp(Math.round(point[d]), 0, count - 1) : clamp(point[d], low, low + extent);
    }), this.cuts);
  }

  step(axis, steps) {
    const { extent, count } = this.field.axes[axis], point = [...this.state.at];
    point[axis] += steps * (count ? 1 : extent / 40);
    this.moveTo(point);
  }

  enlarge(pane) {
    if (this.panes.length === 1) return this.reset();
    this.change(() => { this.enlarged = this.enlarged ? null : pane; });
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
    if (!point) return byId("readout").replaceChildren("Point or tap to read a value.");
    const { field, state } = this, { channels, valueUnit, view, isWhole } = field.content;
    const item = (name, text) => element("span", {}, `${name} `, element("b", {}, text));
    const listed = field.axes.length > LISTED_AXES ? state.space.map(({ axis }) => axis) : range(field.axes.length);
    const isOnSample = field.axes[0].count && point.every(Number.isInteger), [results] = field.probe([point], state.channel);
    const values = results.map(({ value }, k) => {
      const { name } = channels[state.channel + k], step = isWhole && isOnSample ? 1 : field.precision(value, state.channel + k);
      const text = field.isMissing(point, state.channel + k) ? "no data" : withUnit(formatNumber(value, step), valueUnit);
      return item(name ?? (view === "shape" ? "distance" : "value"), text);
    });
    const length = this.tone.steepness(results), texts = state.space.map(({ axis }) => results[0].gradient[axis])
      .map((x, n) => formatNumber(x / field.axes[state.space[n].axis].spacing, length / 100));
    byId("readout").replaceChildren(
      ...listed.map((d) => item(field.axes[d].name, formatNumber(point[d], field.axes[d].count ? 0.01 : field.axes[d].extent / 1e4))),
      ...values,
      results.length > 1 ? item("|gradient|", formatNumber(length, length / 100))
        : item(`gradient (${state.space.map(({ axis }) => field.axes[axis].name).join(", ")})`, texts.join(", ")),
    );
  }
}
