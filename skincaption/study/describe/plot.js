// Each layer's thickness and each concept's score against the distance along the epidermis.
const PLOT = { width: 720, left: 140, right: 12, row: 56 };
const plotX = (slide, along) => PLOT.left + (along / slide.length) * (PLOT.width - PLOT.left - PLOT.right);
const thicknesses = new Set(data.slides.flatMap((slide) => slide.patches.flatMap((patch) => Object.keys(patch.measurements)))
  .filter((name) => name.endsWith("_um")));
const plotted = [
  ...[...thicknesses].map((name) => ({ name: measurementName(name), step: 50, valueOf: (patch) => patch.measurements[name] })),
  ...data.concepts.map((name, at) => ({ name: title(name), step: 1, isSigned: true, valueOf: (patch) => patch.scores[at] })),
];

function plotRow(slide, colourOf, { name, step, isSigned, valueOf }, index) {
  const isKnown = (patch) => Number.isFinite(patch && valueOf(patch));
  const known = slide.patches.filter(isKnown);
  const most = step * Math.ceil(known.reduce((reach, patch) => Math.max(reach, Math.abs(valueOf(patch)) / step), 2));
  const least = isSigned ? -most : 0;
  const y = (value) => index * PLOT.row + 8 + ((most - value) / (most - least)) * (PLOT.row - 16);
  const point = (patch) => [plotX(slide, patch.along), y(valueOf(patch))].map((value) => value.toFixed(1));
  const r = slide.patches.length > 120 ? 1.5 : 2.5;
  const dot = (patch) => `M${point(patch)}m${-r},0a${r},${r} 0 1 0 ${2 * r},0a${r},${r} 0 1 0 ${-2 * r},0`;
  const line = known.map((patch) => `${isKnown(slide.patches[patch.index - 1]) && !patch.afterGap ? "L" : "M"}${point(patch)}`).join("");
  const right = plotX(slide, slide.length);
  return svg("g", { class: isSigned ? "concept" : "thickness" },
    svg("rect", { x: PLOT.left, y: y(most), width: right - PLOT.left, height: PLOT.row - 16, fill: "#f4f4f6" }),
    svg("text", { y: (index + 0.5) * PLOT.row + 4 }, name),
    ...[...new Set([least, 0, most])].map((tick) =>
      svg("text", { x: PLOT.left - 5, y: y(tick) + 4, "text-anchor": "end", "font-size": 10 }, tick)),
    svg("path", { d: `M${PLOT.left},${y(0)}H${right}`, stroke: "#aaa" }),
    svg("path", { d: line, fill: "none", stroke: "#1c1c22" }),
    svg("g", { stroke: "#1c1c22", "stroke-width": 0.5 },
      ...pathsByColour(known, (patch) => (patch.flag ? "white" : colourOf(patch)), dot, "fill")));
}

function drawPlot(drawing, slide, colourOf) {
  const bottom = plotted.length * PLOT.row;
  const step = roundStep(slide.length / 5);
  const ticks = range(0, Math.floor(slide.length / step)).map((count) => count * step);
  filled(drawing, { class: "plot", viewBox: `0 0 ${PLOT.width} ${bottom + 16}` }).replaceChildren(
    ...plotted.map((row, index) => plotRow(slide, colourOf, row, index)),
    svg("text", { y: bottom + 10 }, "Distance, mm"),
    ...ticks.map((tick) => svg("text", { x: plotX(slide, tick), y: bottom + 10, "text-anchor": "middle" }, tick / 1000)),
    svg("path", { class: "cursor-line", stroke: "#b2001e" }));
  return drawing;
}

function markPlot(drawing, patch) {
  drawing.lastChild.setAttribute("d", `M${plotX(patch.slide, patch.along)},0V${plotted.length * PLOT.row}`);
}

function patchInPlot(drawing, slide, event) {
  const x = (pointIn(drawing, event)[0] / drawing.getBoundingClientRect().width) * PLOT.width;
  return slide.patches[indexOfLeast(slide.patches.map((patch) => Math.abs(plotX(slide, patch.along) - x)))];
}
