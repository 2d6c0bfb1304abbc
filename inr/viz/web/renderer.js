// Progressive drawing, so that the page answers at once on any device. A pane that has changed is drawn at whatever
// resolution fits in a frame; then at full resolution, a strip each frame; then again with shifted pixels, averaged.
// The body's data-state goes from loading through drawing and refining to settled.

const FRAME_MS = 30;
// A strip takes longer, since showing a frame can itself take 30 ms where there is no GPU.
const STRIP_MS = 120;
const REFINING_MS = 600;
const MOST_PASSES = 12;
const COARSEST = 8;
// A page that has lost its context waits up to this long, so that others can finish and give theirs up.
const RETRY_MS = 1500;

class Renderer {
  constructor(field, panes) {
    Object.assign(this, { field, panes, jobs: new Map(), screen: byId("screen") });
    for (const pane of panes) this.jobs.set(pane, { pass: -1, row: 0, msPerPixel: null });
    new ResizeObserver(() => this.resize()).observe(this.screen);
    document.documentElement.onpointerleave = () => this.schedule();
  }

  resize() {
    const outer = this.screen.getBoundingClientRect();
    this.ratio = Math.min(devicePixelRatio, 2);
    this.size = [outer.width, outer.height].map((side) => Math.max(1, Math.round(side * this.ratio)));
    for (const [pane, job] of this.jobs) {
      const { left, right, top, bottom } = pane.element.getBoundingClientRect();
      const [x0, x1] = [left, right].map((x) => Math.round((x - outer.left) * this.ratio));
      const [y0, y1] = [bottom, top].map((y) => Math.round((outer.bottom - y) * this.ratio));
      job.box = x1 > x0 && y1 > y0 ? [x0, y0, x1 - x0, y1 - y0] : null;
      pane.size = [right - left, bottom - top];
    }
    this.redraw();
  }

  redraw(panes = this.panes) {
    for (const pane of panes) Object.assign(this.jobs.get(pane), { pass: -1, row: 0 });
    if (["refining", "settled"].includes(document.body.dataset.state)) document.body.dataset.state = "drawing";
    this.schedule();
  }

  schedule() {
    this.request ??= requestAnimationFrame(() => {
      this.request = null;
      if (this.size && document.body.dataset.state !== "failed") this.frame();
    });
  }

  frame() {
    const waiting = [...this.jobs].filter(
      ([pane, job]) => job.box && (job.pass < 1 || job.row || job.pass < this.passes(pane, job)),
    );
    if (!waiting.length) {
      document.body.dataset.state = "settled";
      // A notebook may hold more pages than a browser has contexts. The picture stays on the screen's own canvas.
      if (window !== window.top && !document.documentElement.matches(":hover")) {
        this.field.device?.release();
        this.gl = null;
      }
      return;
    }
    if (this.gl?.isContextLost()) {
      this.gl = null;
      return setTimeout(() => this.schedule(), Math.random() * RETRY_MS);
    }
    const { gpu } = this.field;
    if (this.gl !== gpu.gl || this.size.join() !== [gpu.gl.canvas.width, gpu.gl.canvas.height].join()) {
      this.gl = gpu.gl;
      [this.gl.canvas.width, this.gl.canvas.height] = [this.screen.width, this.screen.height] = this.size;
      [this.draft, this.picture] = ["draft", "picture"].map((name) => gpu.target(name, this.size));
      for (const job of this.jobs.values()) Object.assign(job, { pass: -1, row: 0 });
      return this.frame();
    }
    const changed = waiting.filter(([, job]) => job.pass < 0);
    for (const [pane, job] of changed) this.drawDraft(pane, job, FRAME_MS / changed.length);
    if (!changed.length) this.drawStrip(...waiting.reduce((a, b) => (b[1].pass < a[1].pass ? b : a)));
    const whole = [0, 0, this.gl.canvas.width, this.gl.canvas.height];
    this.copy(this.picture, whole, null, whole);
    if (!this.gl.isContextLost()) this.screen.getContext("2d").drawImage(this.gl.canvas, 0, 0);
    document.body.dataset.state = waiting.every(([, job]) => job.pass > 0) ? "refining" : "drawing";
    this.schedule();
  }

  passes(pane, { box, msPerPixel }) {
    return pane.isSmooth(this.ratio)
      ? 1
      : Math.min(Math.floor(REFINING_MS / (msPerPixel * box[2] * box[3])), MOST_PASSES);
  }

  drawDraft(pane, job, budget) {
    const [, , width, height] = job.box;
    const shrink = job.msPerPixel === null ? COARSEST / 2 : Math.sqrt((job.msPerPixel * width * height) / budget);
    const factor = Math.ceil(clamp(shrink, 1, COARSEST * this.ratio));
    const box = [0, 0, Math.ceil(width / factor), Math.ceil(height / factor)],
      step = width / box[2] / this.ratio;
    this.timed(job, box, () => pane.draw(this.draft, box, [(-step * box[2]) / 2, (-step * box[3]) / 2, step], 0.5));
    this.copy(this.draft, box, this.picture, job.box);
    job.pass = factor === 1 ? 1 : 0;
    const pen = pane.annotate();
    if (pane.hasCross) drawCross(pen);
  }

  drawStrip(pane, job) {
    const gl = this.gl,
      [x, y, width, height] = job.box;
    const rows = Math.min(height - job.row, Math.max(16, 2 * Math.floor(STRIP_MS / job.msPerPixel / width / 2)));
    job.row += rows;
    const box = [x, y + height - job.row, width, rows],
      [dx, dy, jitter] = scattered(job.pass, 3);
    const fragment = [dx - 0.5 - x - width / 2, dy - 0.5 - y - height / 2, 1].map((n) => n / this.ratio);
    gl.enable(gl.BLEND);
    gl.blendColor(0, 0, 0, 1 / (job.pass + 1));
    gl.blendFunc(gl.CONSTANT_ALPHA, gl.ONE_MINUS_CONSTANT_ALPHA);
    this.timed(job, box, () => pane.draw(this.picture, box, fragment, jitter));
    gl.disable(gl.BLEND);
    if (job.row === height) Object.assign(job, { pass: job.pass + 1, row: 0 });
  }

  // Reading a pixel waits for the GPU. The estimate rises faster than it falls, as a strip may be all background.
  timed(job, box, draw) {
    const gl = this.gl,
      start = performance.now();
    draw();
    gl.readPixels(box[0], box[1], 1, 1, gl.RGBA, gl.UNSIGNED_BYTE, new Uint8Array(4));
    const cost = Math.max(performance.now() - start, 0.1) / (box[2] * box[3]);
    job.msPerPixel = Math.max(cost, 0.4 * (job.msPerPixel ?? 0));
  }

  copy(from, [x, y, width, height], to, [X, Y, toWidth, toHeight]) {
    const gl = this.gl;
    gl.bindFramebuffer(gl.READ_FRAMEBUFFER, from);
    gl.bindFramebuffer(gl.DRAW_FRAMEBUFFER, to);
    gl.blitFramebuffer(x, y, x + width, y + height, X, Y, X + toWidth, Y + toHeight, gl.COLOR_BUFFER_BIT, gl.LINEAR);
  }
}
