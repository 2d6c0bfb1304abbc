// A grid of samples, and the arrays that the shaders need of it.

const stridesOf = (shape) => shape.map((_, axis) => product(shape.slice(axis + 1)));

class Samples {
  static async unpack(packed) {
    const missing = packed.missing && (await inflate(packed.missing));
    return Object.assign(new Samples(), packed, { values: await unpackSamples(packed), missing });
  }

  get defines() {
    const list = (type, numbers) =>
      `${type}[${numbers.length}](${numbers.map((n) => `${type}(${n.toExponential()})`)})`;
    return `const int SAMPLES[] = ${list("int", this.shape)};
      const float SAMPLE_SCALE[] = ${list("float", this.scale)};
      const float SAMPLE_SHIFT[] = ${list("float", this.shift)};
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

  // The samples along three axes through the point u, the first axis being the fastest.
  block(axes, u, channel) {
    const strides = stridesOf(this.shape),
      [a, b, c] = axes.map((axis) => strides[axis]);
    const [width, height, depth] = axes.map((axis) => this.shape[axis]),
      out = new Float32Array(width * height * depth);
    const start = this.place(
      u.map((x, axis) => (axes.includes(axis) ? -Infinity : x)),
      channel,
    );
    for (let k = 0, n = 0; k < depth; k++) {
      for (let j = 0; j < height; j++) {
        for (let i = 0; i < width; i++) out[n++] = this.values[start + i * a + j * b + k * c];
      }
    }
    return out;
  }

  // The B-spline coefficients of the natural cubic spline through the samples.
  coefficients() {
    const shape = [this.channels.length, ...this.shape],
      padded = shape.map((n, d) => (d ? Math.max(n, 2) + 2 : n));
    const strides = stridesOf(padded),
      out = new Float32Array(product(padded)),
      width = shape.at(-1);
    for (let row = 0; row < this.values.length / width; row++) {
      let place = 1;
      for (let d = shape.length - 2, rest = row; d >= 0; rest = Math.floor(rest / shape[d--])) {
        place += ((rest % shape[d]) + (d > 0)) * strides[d];
      }
      out.set(this.values.subarray(row * width, (row + 1) * width), place);
    }
    for (let d = 1; d < shape.length; d++) interpolateAlong(out, shape[d], strides[d]);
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
