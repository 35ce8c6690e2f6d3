// Puts the labelling page together, and redraws it once a frame when anything has changed.
let isStale = false;
let shownSlide;
let shownPlace = [];

function redraw() {
  if (!isStale) requestAnimationFrame(draw);
  isStale = true;
}

const labels = new Labels(redraw);
const suggestions = new Suggestions(redraw);
const editor = new Editor(labels, suggestions, () => {
  // A text field belongs to the patches that were selected when the typing began.
  if (document.activeElement.matches("[type=text]")) document.activeElement.blur();
  redraw();
});
const choose = (patch, extend) => editor.select(patch, extend ? editor.anchor : patch);
const DISPUTED_COLOUR = "#7a5ea8";
const firstToDo = (among) => among.find((patch) => !isDone(patch)) ?? among[0];

function look(patch, layer) {
  if (patch.label[REJECTED]) return { text: patch.label[REJECTED], colour: "#111111", kind: "rejected" };
  if (disputeOf(patch, layer)) return { text: "disputed", colour: DISPUTED_COLOUR, kind: "own" };
  const text = patch.label[layer.field] || suggestions.findingFor(patch, layer);
  return { text, colour: text && colourOf(layer, text), kind: patch.label[layer.field] ? "own" : "suggested" };
}

function tip(patch) {
  const looks = patch.label[REJECTED] ? [] : data.layers.map((layer) => [layer, look(patch, layer)]);
  return [
    html("b", {}, `Patch ${patch.index + 1}`),
    warningOf(patch) && html("p", { class: "alarm" }, warningOf(patch)),
    ...looks.map(([layer, { text, colour, kind }]) => text &&
      html("div", {}, swatch(colour), `${title(layer.name)}: ${text}${kind === "own" ? "" : " (suggested)"}`)),
    patch.label[NOTE] && html("p", {}, `Note: ${patch.label[NOTE]}`),
  ];
}

function warningOf(patch) {
  if (patch.label[REJECTED]) return `Rejected: ${patch.label[REJECTED]}`;
  if (isDone(patch)) return "";
  if (patch.doubtful) return "The tracing is doubtful here. Is this epidermis?";
  return suggestions.flagFor(patch) && `Flagged: ${suggestions.flagFor(patch)}.`;
}

const tissue = new Tissue(byId("tissue"));
const sliders = new Sliders();
const palette = new Palette(byId("palette"), editor);
const strip = new Strip(byId("strip"), { height: innerHeight > 900 && innerWidth > 1000 ? 128 : 72, layers: data.layers, look, tip, choose, drag(first, last, layer, hasEnded) {
  editor.select(last, first);
  if (hasEnded && layer) editor.spread(first, layer);
} });
const map = new SlideMap((patch) => (patch.label[REJECTED] ? "#111111" : isDisputed(patch) ? DISPUTED_COLOUR : isDone(patch) ? "#1a9641" : "#f2a900"))
  .attach(byId("map"), { choose, tip });
byId("map").append(html("div", { class: "key" }, swatch("#1a9641"), "done ", swatch("#f2a900"), "to do ",
  html("span", { id: "gap-key" }, swatch("var(--gap)"), "gap")));

async function showMap(slide) {
  if (!slide.isMapped) {
    const answer = await fetch(`map?slide=${encodeURIComponent(slide.name)}`).then((one) => one.json()).catch(() => ({}));
    const { places = [], outlines = {}, ...picture } = answer;
    places.forEach((place, index) => Object.assign(slide.patches[index] ?? {}, place));
    for (const patch of slide.patches) patch.outlines = outlines[patch.name];
    Object.assign(slide, picture, { isMapped: places.length > 0 });
  }
  if (slide !== shownSlide) return;
  byId("map").hidden = !slide.isMapped;
  byId("gap-key").hidden = !slide.gaps?.length;
  if (slide.isMapped) map.show(slide);
  map.mark(editor.patch);
  tissue.open(slide);
}

const textFields = [new TextField(byId("note"), NOTE, editor), new TextField(byId("free-text"), FREE_TEXT, editor)];
byId("free").hidden = !patches.some((patch) => patch.label[FREE_TEXT]);

function drawPlace() {
  const { patch, anchor, selected } = editor;
  const { slide } = patch;
  strip.mark(patch.index, anchor.index);
  map.mark(patch);
  byId("slide").selectedIndex = data.slides.indexOf(slide);
  byId("where").textContent = selected.length > 1
    ? `Patches ${selected[0].index + 1} to ${selected.at(-1).index + 1} selected`
    : `Patch ${patch.index + 1} of ${slide.patches.length}`;
  tissue.show(patch);
  byId("file").textContent = byId("file").title = patch.name;
  labels.bookmark(patch);
  writeAddress({ slide: slide.name, patch: patch.index + 1 });
}

function draw() {
  const { patch, anchor } = editor;
  isStale = false;
  const isNewSlide = patch.slide !== shownSlide;
  shownSlide = patch.slide;
  if (isNewSlide) strip.show(shownSlide);
  else [strip, map].forEach((view) => view.paint());
  if (shownPlace[0] !== patch || shownPlace[1] !== anchor) drawPlace();
  if (isNewSlide) showMap(shownSlide);
  shownPlace = [patch, anchor];
  palette.draw();
  sliders.draw(patch, suggestions.concepts);
  drawCounts(labels.state.unchecked);
  drawAlerts(labels);
  textFields.forEach((field) => field.draw());
  byId("flag").hidden = !(byId("flag").textContent = warningOf(patch));
  byId("said").textContent = editor.said || "Press a finding's key. Drag along a track to spread it.";
  byId("suggesting").checked = suggestions.isShown;
  byId("learning").textContent = suggestions.isShown ? (suggestions.latest.status ?? "") : "";
  byId("actions").querySelector("[data-key=u]").disabled = !suggestions.areThere;
  byId("actions").querySelector("[data-key='.']").hidden = !patches.some(isDisputed);
}

byId("slide").append(...data.slides.map(() => html("option")));
byId("slide").hidden = !data.slides.some((slide) => slide.name);
byId("slide").onchange = ({ target }) => {
  choose(firstToDo(data.slides[target.selectedIndex].patches));
  byId("missing").hidden = true;
  target.blur();
};
addControls(editor, suggestions);
followAddress(data.slides, (slide, patch) => choose(patch ?? (slide ? firstToDo(slide.patches) : patchNamed.get(data.place) ?? firstToDo(patches))));
draw();
labels.keepInStep();
// Loading the model slows the server for a while, so the first pictures go first.
const startSuggesting = () => suggestions.keepUp(() => editor.patch);
Promise.allSettled([...document.images].map((image) => image.decode())).then(startSuggesting);
