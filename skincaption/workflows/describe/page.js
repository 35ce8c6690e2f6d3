"use strict";
// Text reaches the page only as text nodes and attributes, never as markup.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const PLOT = { width: 860, left: 150, right: 12, row: 64 };
let slide = data.slides[0];
let layer = data.layers[0];
let chosen = 0;

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("map").namespaceURI, tag), attributes, children);
const title = (name) => name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
const findingOf = (patch) => (patch.flag ? "flagged" : (patch.findings[layer?.name] ?? "no finding"));
const colourOf = (patch) => layer?.colours[findingOf(patch)] ?? (patch.flag ? "#555555" : "#2c7bb6");
const plotX = (along) => PLOT.left + (along / slide.length) * (PLOT.width - PLOT.left - PLOT.right);
const roundStep = (span) => [5, 2, 1].map((k) => k * 10 ** Math.floor(Math.log10(span))).find((k) => k <= span);
const bar = (name, share, figure) =>
  html("div", { class: "bar", style: `--share: ${100 * share}%` }, html("span", {}, name), html("span", {}, figure));

function drawMap() {
  const [width, height] = slide.size;
  const unit = Math.max(width, height) / 800;
  const scale = roundStep(width / 5);
  const thin = { fill: "none", stroke: "#1c1c22", "vector-effect": "non-scaling-stroke" };
  const stretches = slide.patches.map((patch, index) => {
    const look = { class: "stretch", stroke: colourOf(patch), "stroke-width": Math.max(14 * unit, 25) };
    const stretch = svg("polyline", { points: patch.stretch, ...look }, svg("title", {}, patch.text));
    stretch.onclick = () => choose(index);
    return stretch;
  });
  byId("map").setAttribute("viewBox", `0 0 ${width} ${height + 36 * unit}`);
  byId("map").replaceChildren(
    svg("image", { href: slide.picture, width, height, preserveAspectRatio: "none" }),
    ...slide.lines.map((points) => svg("polyline", { points, ...thin, "stroke-dasharray": "2 3" })),
    ...stretches,
    svg("polygon", { id: "frame", ...thin, "stroke-width": 2, "pointer-events": "none" }),
    svg("rect", { y: height + 16 * unit, width: scale, height: 4 * unit }),
    svg("text", { x: scale + 8 * unit, y: height + 24 * unit, style: `font-size: ${15 * unit}px` },
      `${scale / 1000} mm`),
  );
  const present = new Set(slide.patches.map(findingOf));
  const key = Object.entries(layer?.colours ?? {}).filter(([finding]) => present.has(finding));
  byId("legend").replaceChildren(...key.map(([finding, colour]) =>
    html("span", {}, html("span", { class: "swatch", style: `background: ${colour}` }), finding)));
}

function conceptRow(name, index) {
  const reach = Math.ceil(Math.max(2, ...slide.patches.map((patch) => Math.abs(patch.scores[index]))));
  const middle = (index + 0.5) * PLOT.row;
  const y = (score) => middle - (score / reach) * (PLOT.row / 2 - 8);
  const steps = slide.patches.map((patch, at) => {
    const before = slide.patches[at - 1];
    const joins = before?.line === patch.line && patch.along - before.along < 1.5 * patch.length;
    return `${joins ? "L" : "M"}${plotX(patch.along)},${y(patch.scores[index])}`;
  });
  return svg("g", {},
    svg("rect", { x: PLOT.left, y: y(reach), width: plotX(slide.length) - PLOT.left, height: PLOT.row - 16,
      fill: "#f4f4f6" }),
    svg("text", { y: middle + 4 }, title(name)),
    ...[-reach, 0, reach].map((tick) =>
      svg("text", { x: PLOT.left - 5, y: y(tick) + 4, "text-anchor": "end", style: "font-size: 10px" }, tick)),
    svg("path", { d: `M${PLOT.left},${middle}H${plotX(slide.length)}`, stroke: "#aaa" }),
    svg("path", { d: steps.join(""), fill: "none", stroke: "#1c1c22" }),
    ...slide.patches.map((patch) => svg("circle", {
      cx: plotX(patch.along), cy: y(patch.scores[index]), r: slide.patches.length > 120 ? 1.5 : 3.5,
      fill: patch.flag ? "white" : colourOf(patch), stroke: "#1c1c22", "stroke-width": 0.5 })),
  );
}

function drawPlot() {
  const bottom = data.concepts.length * PLOT.row;
  const step = roundStep(slide.length / 5);
  const ticks = Array.from({ length: Math.floor(slide.length / step) + 1 }, (_, count) => count * step);
  byId("plot").setAttribute("viewBox", `0 0 ${PLOT.width} ${bottom + 16}`);
  byId("plot").replaceChildren(
    ...data.concepts.map(conceptRow),
    svg("text", { y: bottom + 10 }, "Distance, mm"),
    ...ticks.map((tick) => svg("text", { x: plotX(tick), y: bottom + 10, "text-anchor": "middle" }, tick / 1000)),
    svg("path", { id: "cursor", stroke: "#b2001e" }),
  );
}

function drawSummary() {
  const layers = [...new Set(slide.summary.map((row) => row.layer))];
  byId("summary").replaceChildren(...layers.map((name) => html("div", {},
    html("b", {}, title(name)),
    ...slide.summary.filter((row) => row.layer === name).map((row) =>
      bar(row.finding, (1000 * row.millimetres) / slide.length, row.millimetres.toFixed(2))))));
}

function showEdit(concept, stop) {
  const patch = slide.patches[chosen];
  const zero = data.amounts.indexOf(0);
  const moves = data.amounts.length - 1;
  const frame = stop === zero ? 0 : 1 + concept * moves + stop - (stop > zero);
  const frames = 1 + data.concepts.length * moves;
  byId("sliders").querySelectorAll("label").forEach((label, index) => {
    const amount = data.amounts[(label.control.value = index === concept ? stop : zero)];
    label.querySelector("output").textContent = amount > 0 ? `+${amount}` : amount;
  });
  byId("edited").style.background = `url(${patch.edits}) ${(100 * frame) / (frames - 1)}% 0 / ${100 * frames}% 100%`;
  const sentences = (at) => (data.captions[patch.editCaptions[at]] ?? "").split(/(?<=\.) /);
  byId("edit-caption").replaceChildren(...sentences(frame).flatMap((sentence) =>
    [sentences(0).includes(sentence) ? sentence : html("mark", {}, sentence), " "]));
}

function choose(index) {
  chosen = Math.min(Math.max(index, 0), slide.patches.length - 1);
  const patch = slide.patches[chosen];
  byId("frame").setAttribute("points", patch.corners);
  byId("cursor").setAttribute("d", `M${plotX(patch.along)},0V${data.concepts.length * PLOT.row}`);
  byId("where").textContent = `Patch ${chosen + 1} of ${slide.patches.length}, at ${(patch.along / 1000).toFixed(2)} mm`;
  byId("caption").textContent = patch.text;
  byId("flag").textContent = patch.flag && `Flagged: ${patch.flag}. Do not trust what follows.`;
  byId("file").textContent = patch.file;
  byId("image").src = patch.image;
  if (patch.reconstruction) byId("reconstruction").src = patch.reconstruction;
  byId("probabilities").replaceChildren(...Object.entries(patch.probabilities).map(([name, shares]) =>
    html("div", {}, title(name), ...shares.toSorted((a, b) => b[1] - a[1]).slice(0, 6).map(([finding, share]) =>
      bar(finding, share, `${(100 * share).toFixed(1)}%`)))));
  byId("attention").replaceChildren(...patch.attention.map(([sentence, veil]) => html("figure", {},
    html("img", { src: patch.image, alt: "" }), html("img", { src: veil, alt: "Attention" }),
    html("figcaption", {}, sentence))));
  if (patch.edits) showEdit(0, data.amounts.indexOf(0));
  const parts = { flag: patch.flag, rebuilt: patch.reconstruction, looking: patch.attention.length,
    certainty: Object.keys(patch.probabilities).length, editing: patch.edits };
  for (const [id, content] of Object.entries(parts)) byId(id).hidden = !content;
}

function draw() {
  byId("name").textContent = slide.name;
  drawMap();
  drawPlot();
  drawSummary();
  choose(chosen);
}

byId("slide").append(...data.slides.map((one) => html("option", {}, one.name)));
byId("layer").append(...data.layers.map((one) => html("option", {}, one.name)));
byId("sliders").append(...data.concepts.map((name, index) => {
  const slider = html("input", { type: "range", id: `slider-${index}`, min: 0, max: data.amounts.length - 1 });
  slider.oninput = () => showEdit(index, Number(slider.value));
  return html("label", { for: slider.id }, title(name), html("output", {}), slider);
}));
byId("slide-choice").hidden = data.slides.length < 2;
byId("layer-choice").hidden = byId("lengths").hidden = !layer;
byId("along").hidden = !data.concepts.length;
byId("slide").onchange = (event) => {
  [slide, chosen] = [data.slides[event.target.selectedIndex], 0];
  draw();
};
byId("layer").onchange = (event) => {
  layer = data.layers[event.target.selectedIndex];
  draw();
};
byId("plot").onclick = (event) => {
  const box = byId("plot").getBoundingClientRect();
  const x = ((event.clientX - box.left) / box.width) * PLOT.width;
  const gaps = slide.patches.map((patch) => Math.abs(plotX(patch.along) - x));
  choose(gaps.indexOf(Math.min(...gaps)));
};
byId("previous").onclick = () => choose(chosen - 1);
byId("next").onclick = () => choose(chosen + 1);
draw();
