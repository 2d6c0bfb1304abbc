// Mouse, touch and keyboard, as calls to a pane. Positions are in CSS pixels from its middle, with y up.

const TAP_PIXELS = 5;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };

function listen(pane) {
  const target = pane.element,
    held = new Map();
  let travelled = 0;
  const on = (name, handler) => target.addEventListener(name, handler, { passive: false });
  const position = (event) => {
    const { left, top, width, height } = target.getBoundingClientRect();
    return [event.clientX - left - width / 2, top + height / 2 - event.clientY];
  };
  const fingers = () => {
    const [a, b = a] = held.values();
    return { middle: [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2], apart: Math.hypot(a[0] - b[0], a[1] - b[1]) };
  };

  on("pointerdown", (event) => {
    target.setPointerCapture(event.pointerId);
    travelled = held.size || event.button ? Infinity : 0;
    held.set(event.pointerId, position(event));
  });
  on("pointermove", (event) => {
    if (!held.has(event.pointerId)) return pane.hover(position(event));
    const before = fingers();
    held.set(event.pointerId, position(event));
    const { middle, apart } = fingers(),
      move = [middle[0] - before.middle[0], middle[1] - before.middle[1]];
    travelled += Math.hypot(...move);
    if (held.size === 1 && event.buttons === 1 && !event.shiftKey) return pane.drag(move, middle);
    pane.pan(move);
    if (apart && before.apart) pane.zoom(apart / before.apart, middle);
  });
  on("pointerup", (event) => {
    if (held.delete(event.pointerId) && travelled < TAP_PIXELS) pane.tap(position(event));
  });
  on("pointercancel", (event) => held.delete(event.pointerId));
  on("contextmenu", (event) => event.preventDefault());
  on("dblclick", () => pane.app.enlarge(pane));
  on("wheel", (event) => {
    // In a notebook the wheel scrolls the notebook, until the pane is clicked.
    if (window !== window.top && !document.hasFocus()) return;
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    if (event.ctrlKey)
      pane.zoom(Math.exp(-clamp(pixels, -25, 25) / 100), position(event)); // Also a touchpad's pinch.
    else pane.wheel(pixels, position(event));
  });
  on("keydown", (event) => {
    const { key } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (ARROWS[key] && event.shiftKey) pane.pan(ARROWS[key].map((n) => -40 * n));
    else if (ARROWS[key]) pane.arrow(ARROWS[key]);
    else if ("+=-".includes(key)) pane.zoom(key === "-" ? 0.8 : 1.25, [0, 0]);
    else if (key === "PageUp" || key === "PageDown") pane.step(key === "PageUp" ? 1 : -1);
    else if (key === "0") pane.app.reset();
    else if (key === "g")
      pane.app.change(() => {
        pane.state.showsGradient = !pane.state.showsGradient;
      });
    else if (key !== "Enter") return;
    event.preventDefault();
    // Keys that leave the view in place go on reading under the pointer, if there is one.
    if (!pane.app.locate || key === "Enter" || ARROWS[key] || "+=-".includes(key)) pane.pointByKey();
  });
}
