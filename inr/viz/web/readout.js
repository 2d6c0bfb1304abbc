// The coordinates, values and gradient at a point, as elements.

const LISTED_AXES = 8;

const readoutItem = (name, text) => element("span", {}, `${name} `, element("b", {}, text));

function readout({ field, state, tone }, point) {
  const [results] = field.probe([point], state.channel);
  const spatial = state.space.map(({ axis }) => axis);
  const listed = field.axes.length > LISTED_AXES ? spatial : range(field.axes.length);
  const items = [
    ...listed.map((d) => readoutItem(field.axes[d].name, field.axes[d].label(point[d]))),
    ...worldItems(field, point),
    ...results.map((result, k) => valueItem(field, point, state.channel + k, result)),
  ];
  if (tone.hasLabels || field.isMissing(point, state.channel)) return items;
  if (results.length > 1) {
    const length = tone.steepness(results);
    return [...items, readoutItem("|gradient|", formatNumber(length, length / 100))];
  }
  // Each has its own unit. One is zero only if it changes the value far less than another does over a like part of its axis.
  const reach = (d) => Math.abs(results[0].gradient[d]) * (field.axes[d].count ? 1 : field.axes[d].extent);
  const parts = spatial.map((d) => {
    const derivative = results[0].gradient[d] / field.axes[d].rate(point[d]);
    return reach(d) > 1e-4 * Math.max(...spatial.map(reach)) ? formatNumber(derivative, Math.abs(derivative) / 100) : "0";
  });
  return [...items, readoutItem(`gradient (${spatial.map((d) => field.axes[d].name).join(", ")})`, parts.join(", "))];
}

// Where a sample of a scan or a rotated map lies.
function worldItems({ content: { world }, axes }, point) {
  if (!world) return [];
  const step = Math.min(...axes.map(({ spacing }) => spacing)) / 50;
  const parts = world.rows.map((row) => formatNumber(point.reduce((sum, x, d) => sum + x * row[d], row.at(-1)), step));
  return [readoutItem(`world (${[...world.names].join(", ")})`, withUnit(parts.join(", "), world.unit))];
}

function valueItem(field, point, channel, { value, label }) {
  const { channels, valueUnit, isWhole } = field.content,
    { name } = channels[channel];
  if (field.isMissing(point, channel)) return readoutItem(name, "no data");
  if (label) return readoutItem(name, withUnit(label, field.labels[channel].names[label]));
  const step = isWhole && point.every(Number.isInteger) ? 1 : field.precision(value, channel);
  return readoutItem(name, withUnit(formatNumber(value, step), valueUnit));
}
