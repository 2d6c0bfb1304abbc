// The coordinates, values and gradient at a point, as elements.

const LISTED_AXES = 4;

const readoutItem = (name, text) => element("span", {}, `${name} `, element("b", {}, text));

function readout({ field, state, tone }, point) {
  const [results] = field.probe([point], state.channel);
  const spatial = state.space.map(({ axis }) => axis);
  const listed = field.axes.length > LISTED_AXES ? spatial : range(field.axes.length);
  const coordinates = listed.map((axis) => {
    const { name, count, extent } = field.axes[axis];
    return readoutItem(name, formatNumber(point[axis], count ? 0.01 : extent / 1e4));
  });
  const values = results.map(({ value }, k) => valueItem(field, point, state.channel + k, value));

  const length = tone.steepness(results);
  const text = (derivative) => formatNumber(derivative, length / 100);
  if (results.length > 1) return [...coordinates, ...values, readoutItem("|gradient|", text(length))];
  const names = spatial.map((axis) => field.axes[axis].name);
  const parts = spatial.map((axis) => text(results[0].gradient[axis] / field.axes[axis].spacing));
  return [...coordinates, ...values, readoutItem(`gradient (${names.join(", ")})`, parts.join(", "))];
}

function valueItem(field, point, channel, value) {
  const { channels, valueUnit, view, isWhole } = field.content;
  const name = channels[channel].name ?? (view === "shape" ? "distance" : "value");
  if (field.isMissing(point, channel)) return readoutItem(name, "no data");
  const step = isWhole && point.every(Number.isInteger) ? 1 : field.precision(value, channel);
  return readoutItem(name, withUnit(formatNumber(value, step), valueUnit));
}
