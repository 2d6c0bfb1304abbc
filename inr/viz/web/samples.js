// A grid of samples, and the arrays that the shaders need of it.

const stridesOf = (shape) => shape.map((_, axis) => product(shape.slice(axis + 1)));

class Samples {
  static async unpack(packed) {
    const missing = packed.missing && (await inflate(packed.missing));
    return Object.assign(new Samples(), packed, { values: await unpackSamples(packed), missing });
  }

  // The sides of the array of coefficients, channels first. `smooth` lists the axes along which it is a spline.
  padded(smooth) {
    return [this.channels.length, ...this.shape.map((n, d) => (smooth.includes(d) ? Math.max(n, 2) + 2 : n))];
  }

  defines(smooth) {
    const [channelStride, ...strides] = stridesOf(this.padded(smooth));
    const list = (type, numbers) =>
      `${type}[${numbers.length}](${numbers.map((n) => (type === "int" ? n : `float(${n.toExponential()})`))})`;
    return `const int SAMPLES[] = ${list("int", this.shape)};
      const float SAMPLE_SCALE[] = ${list("float", this.scale)};
      const float SAMPLE_SHIFT[] = ${list("float", this.shift)};
      const int SMOOTH[] = ${list("int", smooth)};
      const int STRIDES[] = ${list("int", smooth.map((d) => strides[d]))};
      const int NEAREST_STRIDES[] = ${list("int", strides.map((stride, d) => (smooth.includes(d) ? 0 : stride)))};
      const int CHANNEL_STRIDE = ${channelStride};
      #define SAMPLE_COUNT ${product(this.shape)}
      ${this.missing ? "#define HAS_MISSING" : ""}`;
  }

  // The index along `axis` of the sample nearest to u.
  nearest(u, axis) {
    return clamp(Math.round(u * this.scale[axis] + this.shift[axis]), 0, this.shape[axis] - 1);
  }

  place(u, channel) {
    return u.reduce((place, x, axis) => place * this.shape[axis] + this.nearest(x, axis), channel);
  }

  // About evenly spread samples along three axes through the point u, so many as `sides` says, the first the fastest.
  block(axes, sides, u, channel) {
    const strides = stridesOf(this.shape),
      out = new Float32Array(product(sides));
    const [a, b, c] = axes.map((axis, k) =>
      range(sides[k]).map((n) => strides[axis] * Math.floor(((n + 0.5) * this.shape[axis]) / sides[k])),
    );
    const start = this.place(
      u.map((x, axis) => (axes.includes(axis) ? -Infinity : x)),
      channel,
    );
    let n = 0;
    for (const k of c) for (const j of b) for (const i of a) out[n++] = this.values[start + i + j + k];
    return out;
  }

  // The least and the greatest of a 1-D signal's samples about each stretch between neighbouring `places`.
  envelope(places, channel) {
    const values = this.values.subarray(channel * this.shape[0], (channel + 1) * this.shape[0]);
    const indices = places.map((u) => this.nearest(u, 0)),
      out = new Float32Array(2 * (places.length - 1));
    for (let n = 0; n < places.length - 1; n++) {
      let [low, high] = [Infinity, -Infinity];
      const [from, to] = [indices[n], indices[n + 1]].sort((a, b) => a - b);
      for (let i = from; i <= to; i++) [low, high] = [Math.min(low, values[i]), Math.max(high, values[i])];
      out.set([low, high], 2 * n);
    }
    return out;
  }

  // The B-spline coefficients of the natural cubic spline through the samples.
  coefficients(smooth) {
    const shape = [this.channels.length, ...this.shape],
      padded = this.padded(smooth),
      before = shape.map((_, d) => Number(smooth.includes(d - 1)));
    const strides = stridesOf(padded),
      out = new Float32Array(product(padded)),
      width = shape.at(-1);
    for (let row = 0; row < this.values.length / width; row++) {
      let place = before.at(-1);
      for (let d = shape.length - 2, rest = row; d >= 0; rest = Math.floor(rest / shape[d--])) {
        place += ((rest % shape[d]) + before[d]) * strides[d];
      }
      out.set(this.values.subarray(row * width, (row + 1) * width), place);
    }
    for (const d of smooth) interpolateAlong(out, shape[d + 1], strides[d + 1]);
    return out;
  }
}

// Solve c[i - 1] + 4 c[i] + c[i + 1] = 6 y[i] in place, by the Thomas algorithm, with no curvature at the ends.
function interpolateAlong(c, count, stride) {
  const n = Math.max(count, 2),
    pivots = new Float64Array(n);
  for (let i = 1; i < n - 1; i++) pivots[i] = 1 / (4 - pivots[i - 1]);
  for (let first = stride; first < c.length; first += (n + 2) * stride) {
    const last = first + (n - 1) * stride;
    if (count === 1) c.copyWithin(last, first, last);
    for (let i = 1; i < n - 1; i++) {
      for (let j = first + i * stride, end = j + stride; j < end; j++) c[j] = (6 * c[j] - c[j - stride]) * pivots[i];
    }
    for (let i = n - 2; i > 0; i--) {
      for (let j = first + i * stride, end = j + stride; j < end; j++) c[j] -= pivots[i] * c[j + stride];
    }
    for (let j = 0; j < stride; j++) {
      c[first - stride + j] = 2 * c[first + j] - c[first + stride + j];
      c[last + stride + j] = 2 * c[last + j] - c[last - stride + j];
    }
  }
}
