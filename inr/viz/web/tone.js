// How values become colours: the window, exposure and colour map, and their uniforms in tone.glsl.

// Viridis and inferno are by Smith, van der Walt and Firing (CC0); cool-warm is by Moreland.
const COLOUR_MAPS = {
  grey: "000000 ffffff",
  inverted: "ffffff 000000",
  viridis: "440154 472d7b 3b528b 2c728e 21918c 28ae80 5ec962 addc30 fde725",
  inferno: "000004 210c4a 57106e 8a226a bc3754 e45a31 f98e09 f9cb35 fcffa4",
  "cool-warm": "3b4cc0 6282ea 8db0fe b8d0f9 dddddd f5c4ad f49a7b de604d b40426",
};
const GRADIENT_MAP = "inferno";
const SURVEYED = 4096;
const MID_GREY = 0.18;

const quantile = (sorted, share) => sorted[Math.round(share * (sorted.length - 1))] ?? 0;

// The n-th point of a sequence that covers the unit cube evenly: multiples of the roots of the primes.
const PRIMES = range(320).filter((n) => n > 1 && range(n).every((k) => k < 2 || n % k));
const scattered = (n, dims) => range(dims).map((d) => (0.5 + n * Math.sqrt(PRIMES[d])) % 1);

class Tone {
  constructor(field, state) {
    Object.assign(this, { field, state, picture: field.content.picture });
    this.restart();
  }

  restart() {
    const { picture, isInverted, view, hasAxes, channels } = this.field.content;
    Object.assign(this, { exposure: 0, low: 0, high: 1, sorted: [], isLinear: false });
    this.map = hasAxes && !picture ? "viridis" : isInverted ? "inverted" : "grey";
    if (view === "shape") return;
    this.survey(true);
    // Real colours that reach far above both 1 and their median are radiance.
    const median = quantile(this.sorted, 0.5),
      top = quantile(this.sorted, 1);
    this.isLinear = picture?.colours === 3 && picture.isReal && (channels[0].gain !== 0 || top > Math.max(1, 8 * median));
    this.reset();
  }

  // The channel, and where the view lies along the axes that it does not show.
  get cut() {
    const { channel, at, space } = this.state;
    return [channel, ...at.map((x, d) => (space.some(({ axis }) => axis === d) ? "" : x))].join();
  }

  // A moved cut gets its own histogram. A grid keeps its window, so that its frames can be compared.
  follow() {
    if (this.field.content.view === "shape" || this.surveyed === this.cut) return;
    const { steepest } = this;
    this.survey();
    if (this.field.axes[0].count) this.steepest = steepest;
    else if (!this.isChosen) this.fit(0);
  }

  // One end of the window. The other gives way if it must.
  set(key, value) {
    if (!Number.isFinite(value)) return;
    const width = this.high - this.low;
    Object.assign(this, { [key]: value, isChosen: true });
    if (this.low >= this.high) [this.low, this.high] = key === "low" ? [value, value + width] : [value - width, value];
  }

  // Look at the values of the shown channels: on the cut or, if `isWhole`, all over a grid.
  survey(isWhole = false) {
    const { field, state } = this,
      { samples } = field,
      isGrid = field.axes[0].count;
    const colours = range(this.picture?.colours ?? 1).map((k) => state.channel + k);
    let values;
    if (isGrid) {
      const units = isWhole
        ? range(4 * SURVEYED).map((n) => scattered(n, field.axes.length))
        : this.points(2 * SURVEYED).map((point) => field.toUnit(point));
      const places = units.flatMap((u) => colours.map((c) => [samples.place(u, c), c]));
      values = places
        .filter(([place]) => !samples.missing?.[place])
        .map(([at, c]) => field.physical(samples.values[at], c)[0]);
      // A graph must hold its rarest spike.
      const extremes = field.axes.length === 1 ? samples.envelope([0, 1], state.channel) : [];
      values.push(...Array.from(extremes, (m) => field.physical(m, state.channel)[0]));
    } else {
      values = field.probe(this.points(SURVEYED), state.channel, false).map(([{ value }]) => value);
    }
    this.sorted = Float64Array.from(values.filter(Number.isFinite)).sort();
    this.steepest = null;
    this.surveyed = isWhole && field.axes.length > state.space.length ? null : this.cut;
  }

  points(count) {
    const { space, at } = this.state;
    return range(count).map((n) => {
      const point = [...at];
      scattered(n, space.length).forEach((u, k) => {
        const { low, extent } = this.field.axes[space[k].axis];
        point[space[k].axis] = low + u * extent;
      });
      return point;
    });
  }

  reset() {
    const { picture, sorted } = this,
      top = quantile(sorted, 1);
    Object.assign(this, { exposure: 0, isChosen: false, ends: [quantile(sorted, 0), top] });
    if (this.isLinear) {
      [this.low, this.high] = [
        0,
        quantile(
          sorted.filter((x) => x > 0),
          0.5,
        ) / MID_GREY || 1,
      ];
    } else if (
      picture &&
      (!picture.isDeep || (picture.colours === 3 && top > picture.white / 2 && top < 1.1 * picture.white))
    ) {
      [this.low, this.high] = [0, picture.white];
    } else {
      this.fit(this.field.axes[0].count && this.field.axes.length > 1 ? 0.001 : 0);
    }
  }

  // Leave this share of the values outside the window at each end.
  fit(share) {
    [this.low, this.high] = [quantile(this.sorted, share), quantile(this.sorted, 1 - share)];
    if (this.low < this.high) return;
    if (share) return this.fit(0);
    const half = Math.abs(this.low) / 2 || 0.5;
    [this.low, this.high] = [this.low - half, this.high + half];
  }

  // The root mean square, over the colours, of the length of the gradient along the axes of space, in world units.
  steepness(results) {
    const colours = results.slice(0, this.picture?.colours ?? 1);
    const along = (gradient) => this.state.space.map(({ axis }) => gradient[axis] / this.field.axes[axis].spacing);
    return Math.hypot(...colours.flatMap(({ gradient }) => along(gradient))) / Math.sqrt(colours.length);
  }

  get gradientTop() {
    if (this.steepest === null) {
      const found = this.field.probe(this.points(SURVEYED / 4), this.state.channel).map((each) => this.steepness(each));
      const sorted = Float64Array.from(found).sort();
      this.steepest = quantile(sorted, this.isLinear ? 0.95 : 0.995) || quantile(sorted, 1) || 1;
    }
    return this.steepest;
  }

  get hasLabels() {
    return Boolean(this.field.labels[this.state.channel]);
  }

  get stops() {
    return COLOUR_MAPS[this.map].split(" ");
  }

  load(name, map) {
    const { gpu } = this.field,
      bytes = Uint8Array.from(COLOUR_MAPS[map].match(/\w\w/g), (pair) => parseInt(pair, 16));
    gpu.keep(name, map, () => gpu.texture(name, ["RGB8", "RGB", "UNSIGNED_BYTE"], [bytes.length / 3, 1], bytes, "LINEAR"));
  }

  uniforms() {
    const { field, state, picture, hasLabels } = this;
    this.load("colour_map", this.map);
    this.load("gradient_map", GRADIENT_MAP);
    const channels = range(4).map((k) => field.content.channels[state.channel + Math.min(k, field.shown - 1)]);
    const windows = channels.map(({ offset, scale, gain }, k) => {
      const isAlpha = picture && k >= picture.colours;
      const [low, high] = hasLabels ? [0, 1] : isAlpha ? [0, picture.white] : [this.low, this.high];
      const factor = (isAlpha || hasLabels ? 1 : 2 ** this.exposure) / (high - low);
      return gain ? [gain * factor, -low * factor] : [scale * factor, (offset - low) * factor];
    });
    return {
      channel: state.channel,
      at: field.toUnit(state.at),
      has_labels: hasLabels,
      shows_gradient: state.showsGradient,
      has_sinh: channels.map(({ gain }) => gain !== 0),
      sinh_scale: channels.map(({ gain, scale }) => (gain ? scale : 0)),
      sinh_offset: channels.map(({ gain, offset }) => (gain ? offset : 0)),
      window_scale: windows.map(([scale]) => scale),
      window_offset: windows.map(([, offset]) => offset),
    };
  }

  // What cut.glsl needs to show the length of the gradient.
  gradientUniforms() {
    const { field, state } = this,
      colours = this.picture?.colours ?? 1,
      axes = state.space.map(({ axis }) => axis);
    const scales = axes.map((axis) => 1 / (field.axes[axis].extent * field.axes[axis].spacing));
    const weight = ({ gain, scale }) => ((gain || scale) * scales[0]) / this.gradientTop / Math.sqrt(colours);
    return {
      gradient_axes: range(3).map((n) => axes[n] ?? 0),
      gradient_scale: range(3).map((n) => (scales[n] ?? 0) / scales[0]),
      gradient_weights: range(4).map((k) =>
        state.showsGradient && k < colours ? weight(field.content.channels[state.channel + k]) : 0,
      ),
    };
  }
}
