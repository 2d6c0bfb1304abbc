// Starts the viewer, and gives scripts `inr.evaluate(points)` and `inr.gradient(points)`, as in Python.

function fail(error) {
  document.body.dataset.state = "failed";
  byId("message").textContent = `This field cannot be shown: ${error.message}.`;
}

async function start() {
  const content = JSON.parse(byId("content").textContent);
  const field = await Field.load(content),
    app = new App(field);
  const query = (key) => (points) => {
    const parts = range(content.channels.length / field.shown).map((c) => field.probe(points, c, key === "gradient"));
    return points.map((_, n) => parts.flatMap((part) => part[n].map((result) => result[key])));
  };
  window.inr = { evaluate: query("value"), gradient: query("gradient") };
  if (window === window.top) app.panes[0].element.focus({ focusVisible: false });
}

window.addEventListener("error", ({ error }) => error && fail(error));
start().catch(fail);
