// An axis of the field. Its own numbers are a grid's indices; `coordinates` has the degrees, dates or heights of those.

const DAY = 864e5;
const DATE_STEPS = [1e3, 1e4, 6e4, 6e5, 36e5, 108e5, 216e5, 432e5, DAY, 2 * DAY, 7 * DAY, 14 * DAY];
const MONTH = 30.44 * DAY;
const UNITS = { degrees_east: "\u00b0E", degrees_north: "\u00b0N" };

class Axis {
  constructor(described) {
    Object.assign(this, described);
    this.unit = UNITS[this.unit] ?? this.unit;
  }

  // The coordinate at x and its derivative, from `numbers` and their `rates` at samples that are `stride` apart.
  map(x) {
    if (!this.coordinates) return [x, 1];
    const { numbers, rates, stride } = this.coordinates;
    const n = clamp(Math.floor(x / stride), 0, numbers.length - 2),
      t = x / stride - n,
      rise = numbers[n + 1] - numbers[n];
    const [a, b] = rates ? [rates[n] - rise, rates[n + 1] - rise] : [0, 0];
    const bend = t * (1 - t) * (a * (1 - t) - b * t),
      turn = a * (1 - t) * (1 - 3 * t) - b * t * (2 - 3 * t);
    return [numbers[n] + t * rise + bend, (rise + turn) / stride];
  }

  // The inverse of `map`, by bisection.
  place(coordinate) {
    if (!this.coordinates) return coordinate;
    let [low, high] = [this.low, this.low + this.extent];
    const sign = Math.sign(this.map(low)[1]);
    for (let n = 0; n < 50; n++) {
      const middle = (low + high) / 2;
      if (sign * (this.map(middle)[0] - coordinate) < 0) low = middle;
      else high = middle;
    }
    return low;
  }

  // What a gradient is divided by: a named coordinate's own rate, or else the length of a step in the world.
  rate(x) {
    return this.coordinates ? this.map(x)[1] : this.spacing;
  }

  // For the point x, which is known to within `step`.
  text(x, step = this.count ? 0.01 : this.extent / 1e4) {
    if (this.texts) return this.texts[clamp(Math.round(x), 0, this.count - 1)];
    const [coordinate, rate] = this.map(x);
    if (this.clock) return formatDate(this.clock[0] + this.clock[1] * coordinate);
    return formatNumber(coordinate, Math.abs(rate * step));
  }

  label(x) {
    return withUnit(this.text(x), this.coordinates && !this.clock && !this.texts ? this.unit : null);
  }

  get title() {
    return this.unit && this.coordinates && !this.clock && !this.texts ? `${this.name} (${this.unit})` : this.name;
  }

  // Pairs of a place and a text, for about `count` round coordinates between two places.
  ticks(from, to, count) {
    if (this.texts) return multiples(from, to, Math.ceil(roundStep((to - from) / count))).map((x) => [x, this.text(x)]);
    const [low, high] = [from, to].map((x) => this.map(x)[0]).sort((a, b) => a - b);
    if (this.clock) {
      const [start, unit] = this.clock;
      const dates = dateTicks(start + unit * low, start + unit * high, count);
      return dates.map(([date, text]) => [this.place((date - start) / unit), text]);
    }
    const step = Math.max(roundStep((high - low) / count), this.count && !this.coordinates ? 1 : 0);
    return multiples(low, high, step).map((x) => [this.place(x), formatNumber(x, step)]);
  }
}

function multiples(low, high, step) {
  const first = Math.ceil(low / step - 1e-6);
  return range(clamp(Math.floor(high / step + 1e-6) - first + 1, 0, 100) || 0).map((n) => (first + n) * step);
}

// ISO 8601, without the zeros at the end of a time.
function formatDate(ms) {
  const text = new Date(Math.round(ms)).toISOString().replace("T", " ");
  return text.replace(/( 00:00:00\.000|:00\.000|\.000)?Z$/, "");
}

function dateTicks(low, high, count) {
  const wanted = (high - low) / count;
  if (wanted < MONTH) {
    const step = DATE_STEPS.findLast((each) => each <= wanted) ?? roundStep(wanted);
    return multiples(low, high, step).map((ms) => [ms, formatDate(ms)]);
  }
  const months = wanted < 12 * MONTH ? [6, 3, 1].find((n) => n * MONTH <= wanted) : 12 * roundStep(wanted / MONTH / 12);
  return multiples(low / MONTH - 1, high / MONTH + 1, months)
    .map((month) => Date.UTC(1970, month))
    .filter((ms) => ms >= low && ms <= high)
    .map((ms) => [ms, formatDate(ms).slice(0, months < 12 ? 7 : 4)]);
}
