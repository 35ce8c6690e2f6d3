// The millimetres of each finding: for one slide, and side by side for all.
const layersInOrder = [...new Set(data.slides[0].summary.map((row) => row.layer))]
  .map((name) => data.layers.find((layer) => layer.name === name));

// The summary's millimetres by name, with "unsure" divided among the findings.
function lengthsIn(slide, layer) {
  const lengths = new Map(slide.summary.filter((row) => row.layer === layer.name && row.finding !== "unsure")
    .map((row) => [row.finding, row.millimetres]));
  for (const patch of slide.patches.filter((one) => isUnsure(one, layer))) {
    lengths.set(shownAs(patch, layer), (lengths.get(shownAs(patch, layer)) ?? 0) + patch.length / 1000);
  }
  return new Map([...layer.shades.keys()].filter((name) => lengths.has(name)).map((name) => [name, lengths.get(name)]));
}

const bar = (name, share, figure) =>
  html("div", { class: "bar", style: `--share: ${100 * share}%` }, html("span", {}, ...name), html("span", {}, figure));

function summaryColumns(slide) {
  return layersInOrder.map((layer) => html("div", {}, html("h3", {}, title(layer.name)),
    ...[...lengthsIn(slide, layer)].map(([finding, millimetres]) =>
      bar([swatch(layer.shades.get(finding)), finding], (1000 * millimetres) / slide.length, millimetres.toFixed(2)))));
}

function apartExplained(slide) {
  const meanings = Object.entries(APART).filter(([name]) => slide.summary.some((row) => row.finding === name))
    .map(([name, meaning]) => `${title(name)}: ${meaning}.`);
  return ["A question mark: the model is not sure, and summary.csv counts it as unsure.", ...meanings].join(" ");
}

// `link` turns a slide's worst patch and its name into a node.
function comparison(layer, link, shown) {
  const present = new Set(data.slides.flatMap((slide) => [...lengthsIn(slide, layer).keys()]));
  const findings = [...layer.shades.keys()].filter((finding) => present.has(finding));
  const line = (slide) => {
    const lengths = lengthsIn(slide, layer);
    const parts = [...lengths].map(([finding, length]) =>
      html("span", { title: finding, style: `flex: ${1000 * length}; background: ${layer.shades.get(finding)}` }));
    return html("tr", { class: slide === shown ? "shown" : "" },
      html("th", {}, link(worstOf(slide), slide.name), slide.warnings.length > 0 && html("span", { title: slide.warnings.join(" ") }, "\u00a0⚠")),
      html("td", {}, html("div", { class: "stack" }, ...parts)),
      ...findings.map((finding) => html("td", {}, lengths.get(finding)?.toFixed(2) ?? "")),
      html("td", {}, (slide.length / 1000).toFixed(2)));
  };
  return html("div", { class: "scrolling" }, html("table", { class: "comparison" },
    html("thead", {}, html("tr", {}, html("th", {}, "Slide"), html("th", {}, "Share"),
      ...findings.map((finding) => html("th", {}, swatch(layer.shades.get(finding)), finding)), html("th", {}, "all"))),
    html("tbody", {}, ...data.slides.map(line))));
}
