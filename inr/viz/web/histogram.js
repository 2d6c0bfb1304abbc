// The window: a histogram of the values over the colour map, with ends to drag or to type.

const BINS = 96;

function windowRows(controls, tone) {
  const canvas = element("canvas", { className: "histogram", width: 512, height: 128 }),
    { app } = controls;
  let held = null,
    span = [0, 1];

  const valueAt = (event) => span[0] + (span[1] - span[0]) * clamp(event.offsetX / canvas.clientWidth, 0, 1);
  const setEnd = (key, value) => app.change(() => tone.set(key, value));
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    held = valueAt(event) < (tone.low + tone.high) / 2 ? "low" : "high";
  };
  canvas.onpointermove = (event) => {
    const value = valueAt(event);
    if (held && (held === "low" ? value < tone.high : value > tone.low)) setEnd(held, value);
  };
  canvas.onpointerup = canvas.onpointercancel = () => {
    held = null;
  };

  const inputs = ["low", "high"].map((key) => {
    const input = element("input", { type: "number", step: "any", ariaLabel: `Window ${key}` });
    input.onchange = () => setEnd(key, input.valueAsNumber);
    controls.updates.push(() => {
      if (input.valueAsNumber !== tone[key]) input.value = formatNumber(tone[key], (tone.high - tone.low) / 500);
    });
    return input;
  });
  controls.updates.push(() => {
    if (!held)
      span = [Math.min(tone.low, quantile(tone.sorted, 0.001)), Math.max(tone.high, quantile(tone.sorted, 0.999))];
    drawHistogram(canvas, tone, span);
  });
  const auto = element(
    "button",
    {
      onclick: () =>
        app.change(() => {
          tone.survey();
          tone.reset();
          tone.fit(tone.field.axes.length > 1 ? 0.001 : 0);
        }),
    },
    "Auto",
  );
  return element("div", {}, canvas, controls.row("", ...inputs, auto));
}

function drawHistogram(canvas, tone, [from, to]) {
  const pen = canvas.getContext("2d"),
    { width, height } = canvas,
    floor = height - 18,
    counts = new Array(BINS).fill(0);
  const toX = (value) => 4 + ((width - 8) * (value - from)) / (to - from),
    [low, high] = [tone.low, tone.high].map(toX);
  for (const value of tone.sorted) {
    if (value >= from && value <= to) counts[Math.min(BINS - 1, Math.floor((BINS * (value - from)) / (to - from)))]++;
  }
  pen.clearRect(0, 0, width, height);
  const tallest = Math.log1p(Math.max(...counts));
  counts.forEach((count, n) => {
    const x = 4 + ((width - 8) * n) / BINS,
      tall = ((floor - 10) * Math.log1p(count)) / tallest;
    pen.fillStyle = x + 2 >= low && x <= high ? "#6c7890" : "#333a49";
    pen.fillRect(x, floor - tall, (width - 8) / BINS + 0.5, tall);
  });
  pen.fillStyle = pen.createLinearGradient(low, 0, high, 0);
  tone.stops.forEach((stop, n, all) => pen.fillStyle.addColorStop(n / (all.length - 1), `#${stop}`));
  pen.fillRect(0, floor, width, height - floor);
  pen.fillStyle = "#5aadff";
  for (const x of [low, high]) {
    pen.fillRect(x - 1.5, 0, 3, height);
    pen.fillRect(x - 5, floor / 2 - 14, 10, 28);
  }
}

// The key to the gradient layer.
function gradientKey(controls, tone) {
  const bar = element("div"),
    top = element("output");
  bar.style.cssText = `flex:1;height:10px;background:linear-gradient(90deg,#${COLOUR_MAPS[GRADIENT_MAP].replaceAll(" ", ",#")})`;
  controls.updates.push(() => {
    if (tone.state.showsGradient) top.textContent = formatNumber(tone.gradientTop, tone.gradientTop / 100);
  });
  return controls.row("Length", "0", bar, top);
}
