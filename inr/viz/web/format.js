// Numbers as short text, and elements that hold text as text.

// With enough digits to show a change of `step`, or with five.
function formatNumber(x, step = Math.abs(x) * 1e-4) {
  if (!Number.isFinite(x) || x === 0) return String(x);
  const digits = Math.floor(Math.log10(Math.abs(x))) - Math.floor(Math.log10(step)) + 1;
  if (digits < 1) return Math.abs(x) < step / 2 ? "0" : formatNumber(x, Math.abs(x));
  const rounded = Number(x.toPrecision(Math.min(digits, 15))),
    size = Math.abs(rounded);
  return (size < 1e-4 || (size >= 1e7 && digits < 7) ? rounded.toExponential() : String(rounded)).replace("e+", "e");
}

const withUnit = (text, unit) => (unit ? `${text} ${unit}` : text);

// The largest of 1, 2 and 5 times a power of ten that is not above x.
function roundStep(x) {
  const power = 10 ** Math.floor(Math.log10(x));
  return power * ([5, 2].find((n) => n * power <= x) ?? 1);
}

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const byId = (id) => document.getElementById(id);
