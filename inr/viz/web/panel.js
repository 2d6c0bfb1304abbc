// The controls that each kind of view has.

const PLAY_MS = 100;
const HELP = {
  picture: [
    ["Drag, arrows", "pan"],
    ["Wheel, pinch, + and -", "zoom"],
    ["Page Up, Page Down", "next frame"],
  ],
  cut: [
    ["Drag, arrows", "pan"],
    ["Wheel, pinch, + and -", "zoom"],
    ["Page Up, Page Down", "move the cut"],
  ],
  shape: [
    ["Drag, arrows", "orbit"],
    ["Shift-drag, two fingers", "pan"],
    ["Wheel, pinch, + and -", "zoom"],
  ],
  volume: [
    ["Drag, arrows", "move the slices; orbit"],
    ["Wheel, Page Up", "next slice"],
    ["Ctrl-wheel, pinch", "zoom"],
    ["Shift-drag", "pan"],
    ["Double click", "enlarge a view"],
  ],
};

function buildPanel(app) {
  const { content } = app.field,
    controls = new Controls(app),
    { view } = content;
  document.title = byId("name").textContent = content.name;
  byId("notes").append(...content.notes.map((note) => element("p", {}, note)));
  byId("reset").onclick = () => app.reset();
  if (view !== "shape") controls.section("Position", positionRows(controls, app));
  controls.section("Display", view === "shape" ? shapeRows(controls, app) : displayRows(controls, app));
  if (view === "volume") controls.section("3-D", volumeRows(controls, app));
  controls.section("File", [controls.facts(content.facts)]);
  controls.section("Mouse and keys", [controls.facts([...HELP[view], ["Enter", "read a value"], ["g", "gradient"], ["0", "reset"]])], false);
  return controls;
}

function positionRows(controls, app) {
  const { field, state, tone } = app,
    { view, channels } = field.content,
    rows = [];
  const resurvey = () => {
    tone.survey(true);
    tone.reset();
    state.level = app.firstLevel();
  };
  if (view === "volume") {
    const options = [["All", null], ...app.panes.map((pane) => [pane.name, pane])];
    rows.push(controls.choices("", [app, "enlarged"], options, { then: () => app.arrange() }));
  }
  const hasMenus = view !== "volume" && field.axes.length > 2 && !tone.picture;
  if (hasMenus) {
    ["Across", "Up"].forEach((label, k) =>
      rows.push(
        controls.menu(
          label,
          [state.space[k], "axis"],
          field.axes.map(({ name }, axis) => [name, axis]),
          {
            then(before) {
              if (state.space[0].axis === state.space[1].axis) state.space[1 - k].axis = before;
              state.space.forEach((each, n) => (each.sign = field.axes[each.axis].signs[n]));
              resurvey();
            },
          },
        ),
      ),
    );
  }
  field.axes.forEach(({ name, low, extent, count }, axis) => {
    const isInSpace = () => state.space.some((each) => each.axis === axis),
      isWanted = () => view === "volume" || !isInSpace();
    if (!isWanted() && !hasMenus) return;
    const steps = count ? { min: 0, max: count - 1, step: 1 } : { min: low, max: low + extent };
    const row = controls.slider(name === "t" ? "Time" : name, [state.at, axis], {
      ...steps,
      text: (x) => field.axes[axis].label(x),
      panes: isInSpace() ? app.cuts : app.panes,
    });
    if (count > 1 && (hasMenus || !isInSpace())) row.insertBefore(playButton(controls, axis), row.children[1]);
    rows.push(controls.when(isWanted, row));
  });
  if (channels.length > field.shown) {
    const text = (c) => channels[c].name;
    rows.push(
      controls.slider("Channel", [state, "channel"], {
        min: 0,
        max: channels.length - 1,
        step: 1,
        text,
        then: resurvey,
      }),
    );
  }
  return rows;
}

function playButton({ app, updates }, axis) {
  const button = element("button", { ariaLabel: "Play" }),
    { state } = app;
  let timer = null;
  const advance = () =>
    app.change(() => {
      state.at[axis] = (state.at[axis] + 1) % app.field.axes[axis].count;
    });
  button.onclick = () =>
    app.change(() => {
      state.playing = state.playing === axis ? null : axis;
    });
  updates.push(() => {
    const isPlaying = state.playing === axis;
    timer = isPlaying ? (timer ?? setInterval(advance, PLAY_MS)) : clearInterval(timer);
    Object.assign(button, { ariaPressed: isPlaying, textContent: isPlaying ? "\u25a0" : "\u25b6\ufe0e" });
  });
  return button;
}

function displayRows(controls, { field, state, tone }) {
  const isGraph = field.axes.length === 1,
    isGrid = field.axes[0].count,
    isColour = tone.picture?.colours === 3;
  const hasWindow = () => !state.showsGradient && !tone.hasLabels,
    maps = Object.keys(COLOUR_MAPS).map((name) => [name, name]);
  const stops = { min: -12, max: 12, step: 0.1, text: (x) => `${x > 0 ? "+" : ""}${x.toFixed(1)} EV` };
  return [
    controls.choices(
      "Layer",
      [state, "showsGradient"],
      [
        ["Value", false],
        ["Gradient", true],
      ],
    ),
    !isGraph && controls.when(() => state.showsGradient, gradientKey(controls, tone)),
    controls.when(() => hasWindow() && !tone.isLinear, windowRows(controls, tone)),
    controls.when(() => hasWindow() && tone.isLinear, controls.slider("Exposure", [tone, "exposure"], stops)),
    isColour &&
      tone.picture.isDeep &&
      controls.choices(
        "Values",
        [tone, "isLinear"],
        [
          ["sRGB", false],
          ["Linear light", true],
        ],
        { then: () => tone.reset() },
      ),
    field.shown === 1 && !isGraph && controls.when(hasWindow, controls.menu("Colours", [tone, "map"], maps)),
    isGrid &&
      controls.when(
        () => !tone.hasLabels,
        controls.choices(
          "Show",
          [state, "isNearest"],
          [
            ["Spline", false],
            ["Samples", true],
          ],
        ),
      ),
    !isGrid &&
      !isGraph &&
      controls.when(
        hasWindow,
        controls.choices(
          "Contours",
          [state, "hasContours"],
          [
            ["Off", false],
            ["On", true],
          ],
        ),
      ),
  ];
}

function cutRows(controls, state, pane) {
  const options = [["Off", -1], ...pane.space.map(({ name }, n) => [name, n])],
    panes = [pane];
  const text = (u) => {
    const axis = pane.space[Math.max(state.cutAxis, 0)];
    return axis.text(axis.low + u * axis.extent, axis.extent / 400);
  };
  return [
    controls.choices("Cut", [state, "cutAxis"], options, { panes }),
    controls.when(
      () => state.cutAxis >= 0,
      controls.slider("Cut at", [state, "cutAt"], { min: 0, max: 1, text, panes }),
    ),
  ];
}

function shapeRows(controls, { field, state, panes: [pane] }) {
  const { margin } = field.content,
    text = (x) => formatNumber(x * pane.longest, pane.longest / 4000);
  return [
    controls.choices(
      "Layer",
      [state, "showsGradient"],
      [
        ["Shaded", false],
        ["Gradient", true],
      ],
    ),
    controls.slider("Offset", [state, "level"], { min: -margin, max: margin, text }),
    ...cutRows(controls, state, pane),
    controls.choices(
      "Up",
      [state, "up"],
      pane.space.map(({ name }, n) => [name, n]),
    ),
  ];
}

function volumeRows(controls, { state, tone, panes }) {
  const pane = panes.at(-1),
    effects = { panes: [pane] },
    hasLevel = () => state.method === ISOSURFACE && !tone.hasLabels;
  const methods = [
    ["Volume", COMPOSITE],
    ["Maximum", PROJECTION],
    ["Isosurface", ISOSURFACE],
  ];
  const limits = () => ({ min: tone.ends[0], max: tone.ends[1], step: "any" }),
    text = (x) => formatNumber(x, (tone.ends[1] - tone.ends[0]) / 400 || 1);
  return [
    controls.when(() => !tone.hasLabels, controls.choices("", [state, "method"], methods, effects)),
    controls.when(hasLevel, controls.slider("Level", [state, "level"], { ...limits(), limits, text, ...effects })),
    ...cutRows(controls, state, pane),
  ];
}
