// Figures as text, and elements. Text only ever enters the page as a text node.

const find = (selector) => document.querySelector(selector);
const UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

function bytes(amount) {
  const power = Math.min(Math.floor(Math.log2(Math.max(amount, 1)) / 10), UNITS.length - 1);
  const scaled = amount / 1024 ** power;
  return `${Number(scaled.toFixed(power === 0 || scaled >= 100 ? 0 : scaled >= 10 ? 1 : 2))} ${UNITS[power]}`;
}

const count = (amount) => Math.round(amount).toLocaleString("en-US");
const counted = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
const ratio = (part, whole) => (whole > 0 ? Math.min(part / whole, 1) : null);
const percent = (share) => (share === null ? "–" : `${Number((100 * share).toFixed(1))}%`);

function duration(seconds) {
  const [unit, length] = [["d", 2 * 86400], ["h", 2 * 3600], ["min", 120]].find(([, least]) => seconds >= least) ?? ["s", 2];
  return `${Math.round(seconds / (length / 2))} ${unit}`;
}

function html(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function meter(share, colour) {
  const fill = html("div", colour);
  fill.style.width = `${100 * (share ?? 0)}%`;
  return html("div", "meter", fill);
}

// Leaves equal content alone, so that text which the user has selected stays selected.
function show(element, ...children) {
  const next = element.cloneNode();
  next.append(...children);
  if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes);
}
