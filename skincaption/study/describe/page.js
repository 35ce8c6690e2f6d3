// Puts the report together. All that it shows follows from the chosen patch and the layer.
const shown = {};

const choose = (patch) => patch && show(patch, shown.layer);
const addressOf = (patch, layer) => ({ slide: patch.slide.name, patch: patch.index + 1, ...(layer && { layer: layer.name }) });
const link = (patch, name) => html("a", { href: `#${new URLSearchParams(addressOf(patch, shown.layer))}` }, name);

const map = new SlideMap((patch) => colourIn(shown.layer)(patch)).attach(byId("map"), { choose, tip });
const strip = new Strip(byId("strip"), { layers: layersInOrder, look, tip, choose });
const edits = new Edits(choose);

function drawSlide(slide) {
  const doubted = slide.patches.filter((patch) => patch.flag || patch.unsure.length).length;
  for (const id of ["name", "measured", "whose"]) byId(id).textContent = slide.name;
  document.title = `${slide.name} · skincaption`;
  byId("missing").hidden = true;
  byId("slide").selectedIndex = data.slides.indexOf(slide);
  byId("warnings").replaceChildren(...warningsOf(slide));
  byId("summary").replaceChildren(...summaryColumns(slide));
  byId("apart").textContent = apartExplained(slide);
  byId("to-flagged").textContent = `${doubted} flagged or unsure`;
  byId("to-flagged").hidden = byId("flagged").hidden = !doubted;
  map.show(slide);
  strip.show(slide);
}

function drawLayer(slide, layer) {
  byId("layer").selectedIndex = data.layers.indexOf(layer);
  byId("description").replaceChildren(...description(slide, link));
  byId("legend").replaceChildren(...legend(slide, layer));
  byId("flagged-list").replaceChildren(...doubts(slide, link));
  byId("compared").textContent = layer && title(layer.name);
  if (layer) byId("comparison").replaceChildren(comparison(layer, link, slide));
  drawPlot(byId("plot"), slide, colourIn(layer));
  map.paint();
}

function show(patch, layer) {
  const [isNewSlide, isNewLayer] = [patch.slide !== shown.patch?.slide, !shown.patch || layer !== shown.layer];
  Object.assign(shown, { patch, layer });
  if (isNewSlide) drawSlide(patch.slide);
  if (isNewSlide || isNewLayer) drawLayer(patch.slide, layer);
  if (isNewLayer) preparePrint(layer);
  map.mark(patch);
  strip.mark(patch.index);
  markPlot(byId("plot"), patch);
  drawPatch(patch);
  edits.show(patch);
  writeAddress(addressOf(patch, layer));
}

const step = (count) => choose(shown.patch.slide.patches[shown.patch.index + count]);
byId("previous").onclick = () => step(-1);
byId("next").onclick = () => step(1);
addEventListener("keydown", (event) => {
  const count = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (!count || event.altKey || event.metaKey || event.target.matches("[type=range]")) return;
  event.preventDefault();
  step(count);
});

byId("slide").append(...data.slides.map((slide) => html("option", {}, slide.name)));
byId("layer").append(...data.layers.map((layer) => html("option", {}, layer.name)));
byId("slide").onchange = ({ target }) => choose(worstOf(data.slides[target.selectedIndex]));
byId("layer").onchange = ({ target }) => show(shown.patch, data.layers[target.selectedIndex]);
byId("plot").onclick = (event) => choose(patchInPlot(byId("plot"), shown.patch.slide, event));
addTip(byId("plot"), (event) => tip(patchInPlot(byId("plot"), shown.patch.slide, event)));
// These scroll without touching the address, which holds the place.
for (const id of ["slides", "flagged"]) {
  byId(`to-${id}`).onclick = (event) => {
    event.preventDefault();
    byId(id).scrollIntoView();
  };
}
byId("slide-choice").hidden = data.slides.length < 2;
byId("slides").hidden = byId("to-slides").hidden = data.slides.length < 2 || !data.layers.length;
byId("layer-choice").hidden = byId("lengths").hidden = !data.layers.length;
byId("along").hidden = !plotted.length;
byId("folder").textContent = data.isInSubfolder ? "the folder above this page's" : "the folder of this page";
const worstSlide = data.slides[indexOfLeast(data.slides.map((slide) => -slide.highGrade))];
followAddress(data.slides, (slide, patch, place) =>
  show(patch ?? worstOf(slide ?? worstSlide), data.layers.find((layer) => layer.name === place.layer) ?? data.layers[0]));
