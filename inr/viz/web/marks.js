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

// An axis's ticks, as [pen position, text], with none so near another that their texts would touch.
function spacedTicks(pen, axis, [from, to], toPen, isAcross) {
  const room = (text) => (isAcross ? pen.measureText(text).width + 14 : 16);
  const pixels = Math.abs(toPen(to) - toPen(from)),
    widest = Math.max(0, ...axis.ticks(from, to, 4).map(([, text]) => room(text)));
  const kept = [];
  for (const [x, text] of axis.ticks(from, to, Math.max(pixels / Math.max(110, 2.5 * widest), 2))) {
    const [at, last] = [toPen(x), kept.at(-1)];
    if (!last || Math.abs(at - last[0]) >= (room(text) + room(last[1])) / 2) kept.push([at, text]);
  }
  return kept;
}

function drawCross(pen) {
  for (const [x, y] of Object.values(ARROWS)) {
    drawLine(pen, [3 * x, 3 * y], [10 * x, 10 * y], "#0d0f13", 3);
    drawLine(pen, [3 * x, 3 * y], [10 * x, 10 * y], "#fff");
  }
}

function drawScaleBar(pen, [width, height], perPixel, unit) {
  const length = roundStep(perPixel * Math.min(110, width / 4)),
    [x, y] = [width / 2 - 14, height / 2 - 13];
  drawLine(pen, [x - length / perPixel - 1, y], [x + 1, y], "#0d0f13c0", 4);
  drawLine(pen, [x - length / perPixel, y], [x, y], INK, 2);
  drawText(pen, withUnit(formatNumber(length), unit), [x, y - 11], "right");
}
