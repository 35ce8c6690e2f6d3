// Each concept's score against the distance along the epidermis.
const PLOT = { width: 720, left: 140, right: 12, row: 56 };
const plotX = (slide, along) => PLOT.left + (along / slide.length) * (PLOT.width - PLOT.left - PLOT.right);

function conceptRow(slide, colourOf, name, index) {
  const reach = Math.ceil(slide.patches.reduce((most, patch) => Math.max(most, Math.abs(patch.scores[index])), 2));
  const middle = (index + 0.5) * PLOT.row;
  const y = (score) => middle - (score / reach) * (PLOT.row / 2 - 8);
  const point = (patch) => [plotX(slide, patch.along), y(patch.scores[index])].map((value) => value.toFixed(1));
  const r = slide.patches.length > 120 ? 1.5 : 2.5;
  const dot = (patch) => `M${point(patch)}m${-r},0a${r},${r} 0 1 0 ${2 * r},0a${r},${r} 0 1 0 ${-2 * r},0`;
  const line = slide.patches.map((patch) => `${patch.index && !patch.afterGap ? "L" : "M"}${point(patch)}`).join("");
  const right = plotX(slide, slide.length);
  return svg("g", { class: "concept" },
    svg("rect", { x: PLOT.left, y: y(reach), width: right - PLOT.left, height: PLOT.row - 16, fill: "#f4f4f6" }),
    svg("text", { y: middle + 4 }, title(name)),
    ...[-reach, 0, reach].map((tick) =>
      svg("text", { x: PLOT.left - 5, y: y(tick) + 4, "text-anchor": "end", "font-size": 10 }, tick)),
    svg("path", { d: `M${PLOT.left},${middle}H${right}`, stroke: "#aaa" }),
    svg("path", { d: line, fill: "none", stroke: "#1c1c22" }),
    svg("g", { stroke: "#1c1c22", "stroke-width": 0.5 },
      ...pathsByColour(slide.patches, (patch) => (patch.flag ? "white" : colourOf(patch)), dot, "fill")));
}

function drawPlot(drawing, slide, colourOf) {
  const bottom = data.concepts.length * PLOT.row;
  const step = roundStep(slide.length / 5);
  const ticks = range(0, Math.floor(slide.length / step)).map((count) => count * step);
  filled(drawing, { class: "plot", viewBox: `0 0 ${PLOT.width} ${bottom + 16}` }).replaceChildren(
    ...data.concepts.map((name, index) => conceptRow(slide, colourOf, name, index)),
    svg("text", { y: bottom + 10 }, "Distance, mm"),
    ...ticks.map((tick) => svg("text", { x: plotX(slide, tick), y: bottom + 10, "text-anchor": "middle" }, tick / 1000)),
    svg("path", { class: "cursor-line", stroke: "#b2001e" }));
  return drawing;
}

function markPlot(drawing, patch) {
  drawing.lastChild.setAttribute("d", `M${plotX(patch.slide, patch.along)},0V${data.concepts.length * PLOT.row}`);
}

function patchInPlot(drawing, slide, event) {
  const x = (pointIn(drawing, event)[0] / drawing.getBoundingClientRect().width) * PLOT.width;
  return slide.patches[indexOfLeast(slide.patches.map((patch) => Math.abs(plotX(slide, patch.along) - x)))];
}
