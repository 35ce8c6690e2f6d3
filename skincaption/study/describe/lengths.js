// The millimetres of each finding: for one slide, and side by side for all.
const layersInOrder = [...new Set(data.slides[0].summary.map((row) => row.layer))]
  .map((name) => data.layers.find((layer) => layer.name === name));
const rowsOf = (slide, layer) => slide.summary.filter((row) => row.layer === layer.name);
const bar = (name, share, figure) =>
  html("div", { class: "bar", style: `--share: ${100 * share}%` }, html("span", {}, ...name), html("span", {}, figure));

function summaryColumns(slide) {
  return layersInOrder.map((layer) => html("div", {}, html("h3", {}, title(layer.name)),
    ...rowsOf(slide, layer).map(({ finding, millimetres }) =>
      bar([swatch(layer.colours[finding]), finding], (1000 * millimetres) / slide.length, millimetres.toFixed(2)))));
}

function apartExplained(slide) {
  return Object.entries(APART).filter(([name]) => slide.summary.some((row) => row.finding === name))
    .map(([name, meaning]) => `${title(name)}: ${meaning}.`).join(" ");
}

// `link` turns a slide's first patch and its name into a node.
function comparison(layer, link, shown) {
  const present = new Set(data.slides.flatMap((slide) => rowsOf(slide, layer).map((row) => row.finding)));
  const findings = Object.keys(layer.colours).filter((finding) => present.has(finding));
  const line = (slide) => {
    const lengths = new Map(rowsOf(slide, layer).map((row) => [row.finding, row.millimetres]));
    const parts = [...lengths].map(([finding, length]) =>
      html("span", { title: finding, style: `flex: ${1000 * length}; background: ${layer.colours[finding]}` }));
    return html("tr", { class: slide === shown ? "shown" : "" },
      html("th", {}, link(slide.patches[0], slide.name), slide.warnings.length > 0 && html("span", { title: slide.warnings.join(" ") }, "\u00a0⚠")),
      html("td", {}, html("div", { class: "stack" }, ...parts)),
      ...findings.map((finding) => html("td", {}, lengths.get(finding)?.toFixed(2) ?? "")),
      html("td", {}, (slide.length / 1000).toFixed(2)));
  };
  return html("div", { class: "scrolling" }, html("table", { class: "comparison" },
    html("thead", {}, html("tr", {}, html("th", {}, "Slide"), html("th", {}, "Share"),
      ...findings.map((finding) => html("th", {}, swatch(layer.colours[finding]), finding)), html("th", {}, "all"))),
    html("tbody", {}, ...data.slides.map(line))));
}
