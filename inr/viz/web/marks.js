// Lines, labels, ticks and scale bars, drawn over a view.

const INK = "#c9cfdb";
const FAINT = "#5b6372";
const AXIS_COLOURS = ["#f2706b", "#7fd36e", "#62a8ff"];

function drawLine(pen, from, to, colour, width = 1) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width });
  pen.beginPath();
  pen.moveTo(...from);
  pen.lineTo(...to);
  pen.stroke();
}

function drawText(pen, text, [x, y], align = "center", colour = INK) {
  Object.assign(pen, {
    textAlign: align,
    fillStyle: colour,
    strokeStyle: "#0d0f13c0",
    lineWidth: 3,
    lineJoin: "round",
  });
  pen.strokeText(text, x, y);
  pen.fillText(text, x, y);
}

// Round numbers from `low` to `high`, each with its text, for an axis of so many pixels.
function ticks(low, high, pixels) {
  const step = roundStep((high - low) * Math.min(130 / pixels, 0.5)),
    first = Math.ceil(low / step - 1e-6);
  const count = clamp(Math.floor(high / step + 1e-6) - first + 1, 0, 50) || 0;
  return range(count).map((n) => [(first + n) * step, formatNumber((first + n) * step, step)]);
}

function drawScaleBar(pen, [width, height], perPixel, unit) {
  const length = roundStep(perPixel * Math.min(110, width / 4)),
    [x, y] = [width / 2 - 14, height / 2 - 13];
  drawLine(pen, [x - length / perPixel - 1, y], [x + 1, y], "#0d0f13c0", 4);
  drawLine(pen, [x - length / perPixel, y], [x, y], INK, 2);
  drawText(pen, withUnit(formatNumber(length), unit), [x, y - 11], "right");
}
