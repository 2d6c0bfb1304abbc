// The 3-D view of a shape or a volume, with a camera that orbits it. rays.glsl says what space is.

const [PROJECTION, ISOSURFACE, COMPOSITE] = [0, 1, 2]; // As in volume.glsl.
const FOCAL = 1.6; // In the shorter side of the pane.

const along = (from, direction, length) => from.map((x, n) => x + direction[n] * length);

class OrbitPane extends Pane {
  constructor(app) {
    super(app, "3-D");
    this.element.classList.add("orbit");
    const { field } = this,
      { margin, view } = field.content;
    this.isShape = view === "shape";
    this.space = this.state.space.map((each) => new Axis({ ...field.axes[each.axis], ...each }));
    this.longest = Math.max(...this.space.map(({ extent, width }) => extent * width));
    this.sides = this.space.map(({ extent, width, sign }) => (sign * extent * width) / this.longest);
    this.reach = this.sides.map((side) => Math.abs(side) / 2 + margin);
    this.home = this.isShape ? this.boundingBall() : { centre: [0, 0, 0], radius: 0.92 * Math.hypot(...this.reach) };
    this.reset();
  }

  reset() {
    const azimuth = this.space[0].ends ? Math.PI - 0.5 : 0.5; // A patient is seen from the front.
    const { centre, radius } = this.home;
    Object.assign(this, { azimuth, elevation: 0.35, target: centre, distance: 2.15 * FOCAL * radius });
  }

  // Of the samples that are near or under a shape's surface.
  boundingBall() {
    const { values, shape, scale, shift } = this.field.samples,
      strides = stridesOf(shape),
      points = [];
    const near = 0.5 / Math.max(...scale);
    values.forEach((distance, n) => {
      if (Math.abs(distance) > near) return;
      points.push(
        this.sides.map((side, d) => side * (((Math.floor(n / strides[d]) % shape[d]) - shift[d]) / scale[d] - 0.5)),
      );
    });
    if (!points.length) return { centre: [0, 0, 0], radius: Math.hypot(...this.reach) };
    const end = (pick, d) => points.reduce((best, point) => pick(best, point[d]), points[0][d]);
    const centre = range(3).map((d) => (end(Math.min, d) + end(Math.max, d)) / 2);
    return {
      centre,
      radius: points.reduce((most, point) => Math.max(most, Math.hypot(...along(point, centre, -1))), near),
    };
  }

  // A vector of the world along the field's own three axes, which a tilted gantry shears. Rays are followed in those.
  unsheared([x, y, z]) {
    const { cosines } = this.field.content;
    const cosine = (m, n) => this.space[m].sign * this.space[n].sign * cosines[this.space[m].axis][this.space[n].axis];
    const sine = Math.sqrt(1 - cosine(0, 1) ** 2),
      lean = (cosine(1, 2) - cosine(0, 1) * cosine(0, 2)) / sine;
    const third = z / Math.sqrt(1 - cosine(0, 2) ** 2 - lean ** 2),
      second = (y - lean * third) / sine;
    return [x - cosine(0, 1) * second - cosine(0, 2) * third, second, third];
  }

  get camera() {
    return this.upright.map((vector) => this.unsheared(vector));
  }

  // Right, up, and towards the viewer.
  get upright() {
    const [s, c, S, C] = [this.azimuth, this.elevation].flatMap((angle) => [Math.sin(angle), Math.cos(angle)]);
    const upright = [
      [c, 0, -s],
      [-s * S, C, -c * S],
      [s * C, S, c * C],
    ];
    return upright.map(
      ([x, y, z]) =>
        [
          [y, -x, z],
          [x, y, z],
          [x, -z, y],
        ][this.state.up],
    );
  }

  get eye() {
    return along(this.target, this.camera[2], this.distance);
  }

  get focal() {
    return FOCAL * Math.min(...this.size);
  }

  drag([x, y]) {
    this.azimuth -= x / 150;
    this.elevation = clamp(this.elevation - y / 150, -Math.PI / 2, Math.PI / 2);
    this.moved();
  }

  arrow(direction) {
    this.drag(direction.map((n) => 20 * n));
  }

  pan([x, y]) {
    const [right, up] = this.camera,
      perPixel = this.distance / this.focal;
    this.target = along(along(this.target, right, -x * perPixel), up, -y * perPixel);
    this.moved();
  }

  // Towards the pointer. The target first moves to the depth of the surface there, so that a zoom stops short of it.
  zoom(factor, position) {
    const depth = factor > 1 ? this.depthAt(position) : null,
      { eye } = this;
    if (depth) {
      this.distance = (depth * this.focal) / Math.hypot(...this.ray(position));
      this.target = along(eye, this.camera[2], -this.distance);
    }
    const ratio = this.distance / clamp(this.distance / factor, 1e-3, 20);
    this.distance /= ratio;
    this.pan(position.map((x) => x * (1 - ratio)));
  }

  tap(position) {
    const point = this.locate(position);
    this.point(position);
    if (point && !this.isShape) this.app.moveTo(point);
  }

  ray([x, y]) {
    const [right, up, back] = this.camera;
    return range(3).map((n) => x * right[n] + y * up[n] - this.focal * back[n]);
  }

  depthAt([x, y]) {
    const { gpu } = this.field,
      { gl } = gpu,
      bytes = new Uint8Array(4);
    const picked = gpu.keep("picked", "", () => gpu.target("picked", [1, 1]));
    this.draw(picked, [0, 0, 1, 1], [x - 0.5, y - 0.5, 1], 0.5, true);
    gl.readPixels(0, 0, 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, bytes);
    const [depth] = new Float32Array(bytes.buffer);
    return depth < 1e8 ? depth : null;
  }

  locate(position) {
    const depth = this.depthAt(position),
      point = [...this.state.at];
    if (depth === null) return null;
    const ray = this.ray(position);
    along(this.eye, ray, depth / Math.hypot(...ray)).forEach((x, n) => {
      const { axis, low, extent, count } = this.space[n];
      point[axis] = low + extent * (0.5 + x / this.sides[n]);
      if (this.tone.hasLabels) point[axis] = clamp(Math.round(point[axis]), 0, count - 1);
    });
    return point;
  }

  // The texture of samples at this time and channel, and its uniforms.
  coarse() {
    const { samples, gpu } = this.field,
      { at, channel } = this.state,
      axes = this.space.map(({ axis }) => axis);
    gpu.keep("coarse", this.tone.cut, () => {
      const format = [gpu.gl.getExtension("OES_texture_float_linear") ? "R32F" : "R16F", "RED", "FLOAT"];
      const sides = axes.map((axis) => Math.min(samples.shape[axis], gpu.gl.getParameter(gpu.gl.MAX_3D_TEXTURE_SIZE)));
      const block = samples.block(axes, sides, this.field.toUnit(at), channel);
      if (this.tone.hasLabels) gpu.texture("coarse", FLOATS, sides, block);
      else gpu.texture("coarse", format, sides, block, "LINEAR");
    });
    const cells = axes.map((axis, n) => Math.abs(this.sides[n]) / samples.scale[axis]);
    return {
      coarse_scale: axes.map((axis, n) => samples.scale[axis] / this.sides[n] / samples.shape[axis]),
      coarse_shift: axes.map((axis) => (samples.scale[axis] / 2 + samples.shift[axis] + 0.5) / samples.shape[axis]),
      cell: this.isShape ? Math.max(...cells) : clamp(Math.min(...cells), 1 / 1024, 1 / 96),
    };
  }

  // What is cut away is always the side of the viewer.
  get cut() {
    const { cutAxis, cutAt } = this.state;
    if (cutAxis < 0) return [0, 0, 0, 1];
    const place = (cutAt - 0.5) * this.sides[cutAxis],
      side = this.eye[cutAxis] > place ? 1 : -1;
    return [...range(3).map((n) => side * (n === cutAxis)), side * place];
  }

  draw(target, box, fragment, jitter, isPicking = false) {
    const { state, tone, camera, eye, focal, sides, reach, cut } = this;
    this.field.program("tone", "rays", "paint", this.isShape ? "shape" : "volume")(target, box, {
      ...this.tone.uniforms(),
      ...this.coarse(),
      ...{ fragment, jitter, camera, eye, focal, sides, reach, cut },
      space_axes: this.space.map(({ axis }) => axis),
      method: this.tone.hasLabels ? COMPOSITE : state.method,
      level: this.isShape ? state.level : ((state.level - tone.low) / (tone.high - tone.low)) * 2 ** tone.exposure,
      is_picking: isPicking,
    });
  }

  annotate() {
    const pen = this.pen(),
      [right, up, back] = this.upright,
      corner = [40 - this.size[0] / 2, this.size[1] / 2 - 38];
    for (const n of range(3).sort((a, b) => back[a] - back[b])) {
      const { name, ends, sign, low } = this.space[n],
        towards = ends ? 1 : sign * Math.sign(this.space[n].map(low)[1]);
      const tip = (length) => [corner[0] + towards * length * right[n], corner[1] - towards * length * up[n]];
      drawLine(pen, corner, tip(20), AXIS_COLOURS[n], 1.5);
      drawText(pen, ends?.[1] ?? name, tip(28), "center", AXIS_COLOURS[n]);
    }
    return pen;
  }
}
