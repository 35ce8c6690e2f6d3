// Text reaches the page only as text nodes and attributes, never as markup.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);

function filled(node, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.filter((child) => child || child === 0));
  return node;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const button = (text, name, onclick) => html("button", { title: name, "aria-label": name, onclick }, text);
const swatch = (colour) => html("span", { class: "swatch", style: `background: ${colour}` });

const title = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const range = (first, last) => Array.from({ length: Math.max(last - first + 1, 0) }, (_, step) => first + step);
const roundStep = (span) => [5, 2, 1].map((k) => k * 10 ** Math.floor(Math.log10(span))).find((k) => k <= span);
const indexOfLeast = (values) => values.reduce((best, value, at) => (value < values[best] ? at : best), 0);

function tally(values) {
  const counts = new Map();
  for (const value of values) counts.set(value, (counts.get(value) ?? 0) + 1);
  return counts;
}

// Runs of neighbours, as arrays. `joins` is asked of an item and the one before it.
function runsOf(items, joins) {
  const runs = [];
  items.forEach((item, at) => (at && joins(item, items[at - 1]) ? runs.at(-1).push(item) : runs.push([item])));
  return runs;
}

// One SVG path for each colour keeps thousands of patches quick to draw.
function pathsByColour(patches, colourOf, shapeOf, paint) {
  const shapes = new Map();
  patches.forEach((patch, index) => {
    const colour = colourOf(patch);
    if (colour) shapes.set(colour, (shapes.get(colour) ?? "") + shapeOf(patch, index));
  });
  return [...shapes].map(([colour, d]) => svg("path", { d, [paint]: colour }));
}
