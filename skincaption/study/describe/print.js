// On paper: the comparison, then a page for each slide, and last the chosen patch.
const PRINTED_MAP = { width: 940, tallest: 340 };

const warningsOf = (slide) => slide.warnings.map((text) => html("p", { class: "warning" }, text));

function printedSlide(slide, layer) {
  const map = new SlideMap(colourIn(layer));
  const [width, height] = slide.size;
  const listed = doubts(slide, (_, name) => name);
  map.resize(PRINTED_MAP.width, clamp((PRINTED_MAP.width * height) / width + 40, 120, PRINTED_MAP.tallest));
  map.show(slide);
  return html("section", {}, html("h1", {}, slide.name), html("p", {}, ...description(slide, (_, text) => text)), ...warningsOf(slide),
    html("div", { class: "map" }, map.drawing),
    ...(layer ? [
      html("div", { class: "legend" }, html("b", {}, title(layer.name)), ...legend(slide, layer)),
      html("h2", {}, "Millimetres of epidermis"), html("div", { class: "columns" }, ...summaryColumns(slide)),
      html("p", { class: "hint" }, apartExplained(slide))] : []),
    ...(plotted.length ? [
      html("h2", {}, "Along the epidermis"), drawPlot(svg("svg"), slide, colourIn(layer)),
      html("p", { class: "hint" }, byId("plot-hint").lastChild.textContent)] : []),
    listed.length > 0 && html("div", { class: "hint" }, html("h2", {}, "Flagged and unsure patches"), ...listed));
}

// Built ahead of time, since a browser that is about to print does not wait for pictures.
function preparePrint(layer) {
  const compared = data.slides.length > 1 && layer ? [html("section", {}, html("h1", {}, "All slides"),
    ...layersInOrder.flatMap((one) => [html("h2", {}, `${title(one.name)}, in millimetres`), comparison(one, (_, name) => name)]))] : [];
  byId("printed").replaceChildren(...compared, ...data.slides.map((slide) => printedSlide(slide, layer)));
}
