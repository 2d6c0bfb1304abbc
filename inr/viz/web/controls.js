// Rows of the panel. Each is bound to `[object, key]`; it changes that through the app, and shows any other change.

class Controls {
  constructor(app) {
    Object.assign(this, { app, updates: [] });
  }

  update() {
    for (const update of this.updates) update();
  }

  section(title, rows, open = true) {
    rows = rows.filter(Boolean);
    if (rows.length) byId("sections").append(element("details", { open }, element("summary", {}, title), ...rows));
  }

  row(label, ...children) {
    return element(
      "div",
      { className: "row" },
      ...(label ? [element("span", { title: label }, label)] : []),
      ...children,
    );
  }

  // A row that is there only while `condition()` holds.
  when(condition, row) {
    this.updates.push(() => {
      row.hidden = !condition();
    });
    return row;
  }

  // `then` runs after the change, and `panes` are those that it alters, by default all.
  set([object, key], value, { then, panes }) {
    this.app.change(() => {
      const before = object[key];
      object[key] = value;
      then?.(before);
    }, panes);
  }

  slider(label, bound, { min, max, step = (max - min) / 400, text = (x) => formatNumber(x, step), limits, ...effects }) {
    const input = element("input", { type: "range", min, max, step, ariaLabel: label }),
      output = element("output");
    input.oninput = () => this.set(bound, input.valueAsNumber, effects);
    this.updates.push(() => {
      if (limits) Object.assign(input, limits());
      input.value = bound[0][bound[1]];
      output.textContent = output.title = text(bound[0][bound[1]]);
    });
    return this.row(label, input, output);
  }

  // `options` has pairs of a text and a value.
  choices(label, bound, options, effects = {}) {
    const buttons = options.map(([text, value]) => {
      const button = element("button", { onclick: () => this.set(bound, value, effects) }, text);
      this.updates.push(() => {
        button.ariaPressed = bound[0][bound[1]] === value;
      });
      return button;
    });
    return this.row(label, element("div", { className: "choices", role: "group", ariaLabel: label }, ...buttons));
  }

  menu(label, bound, options, effects = {}) {
    const select = element("select", { ariaLabel: label }, ...options.map(([text]) => element("option", {}, text)));
    select.onchange = () => this.set(bound, options[select.selectedIndex][1], effects);
    this.updates.push(() => {
      select.selectedIndex = options.findIndex(([, value]) => value === bound[0][bound[1]]);
    });
    return this.row(label, select);
  }

  facts(pairs) {
    return element("dl", {}, ...pairs.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]));
  }
}
