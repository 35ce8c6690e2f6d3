// How a patch's findings, and the doubts about them, are put in words and colours.
const NO_LAYER_COLOURS = { flagged: "#555555", plain: "#2c7bb6" };
const APART = {
  "no finding": "the caption names none",
  disputed: "raters disagree, and nobody has settled it",
  flagged: "the patch is flagged, so its caption is not counted",
  doubtful: "the traced line may not be epidermis there",
  rejected: "a person rejected the patch",
  "no patch": "the ends of the line, and places where no patch could be cut, such as folds and blur",
};

for (const slide of data.slides) {
  slide.share = Math.min(slide.patches[0].length / sideOf(slide.patches[0]), 1);
  slide.patches.forEach((patch, index) => {
    const before = slide.patches[index - 1];
    const reach = 1.5 * (slide.share < 0.99 ? patch.length : sideOf(patch));
    Object.assign(patch, { slide, index, afterGap: index > 0 && (before.line !== patch.line || patch.along - before.along > reach) });
  });
}

const worstOf = (slide) => slide.patches[slide.worst];
const millimetresAlong = (patch) => (patch.along / 1000).toFixed(2);
const measurementName = (name) => title(name.replace(/_um$/, ", µm"));
const flagOf = (patch) => patch.flag && `Flagged: ${patch.flag}. Do not trust this caption.`;
const isUnsure = (patch, layer) => patch.counted[layer?.name] === "unsure";
const likeliest = (patch, name) => (patch.probabilities[name] ?? []).toSorted((a, b) => b[1] - a[1]);
const unsureOf = (patch) => patch.unsure.map((name) => {
  const rival = likeliest(patch, name).find(([finding]) => finding !== patch.findings[name])?.[0];
  return `Not sure of the ${name.replaceAll("_", " ")}: ${patch.findings[name]}${rival ? `, or ${rival}` : ""}.`;
}).join(" ");

// The map, its legend and the tables all go by this name. An unsure finding is its own, with a question mark:
// a patch that lies between two high grades is unsure, so grey would hide the very lesion.
const shownAs = (patch, layer) => (isUnsure(patch, layer) ? `${patch.findings[layer.name]}?` : patch.counted[layer.name]);
const paler = (colour) => `#${channelsOf(colour).map((value) => Math.round(153 + 0.4 * value).toString(16)).join("")}`;
for (const layer of data.layers) {
  layer.shades = new Map(Object.entries(layer.colours).flatMap(([name, colour]) => [[name, colour], [`${name}?`, paler(colour)]]));
}
const colourIn = (layer) => (patch) =>
  (layer ? layer.shades.get(shownAs(patch, layer)) : NO_LAYER_COLOURS[patch.flag ? "flagged" : "plain"]);

function look(patch, layer) {
  const kind = isUnsure(patch, layer) ? "unsure" : "";
  return { text: shownAs(patch, layer), colour: layer.colours[(kind ? patch.findings : patch.counted)[layer.name]], kind };
}

function tip(patch) {
  return [
    html("b", {}, `Patch ${patch.index + 1}, at ${millimetresAlong(patch)} mm`),
    patch.flag && html("p", { class: "alarm" }, flagOf(patch)),
    patch.unsure.length > 0 && html("p", { class: "warning" }, unsureOf(patch)),
    html("div", {}, patch.text),
  ];
}

// `link` turns a patch and the words about it into a node.
const description = (slide, link) => slide.description.map(([text, at]) => (at === null ? text : link(slide.patches[at], text)));

function legend(slide, layer) {
  const present = new Set(layer ? slide.patches.map((patch) => shownAs(patch, layer)) : []);
  const entries = [...(layer?.shades ?? [])].filter(([name]) => present.has(name));
  if (slide.gaps?.length) entries.push(["gap in the epidermis", "var(--gap)"]);
  return entries.map(([name, colour]) => html("span", {}, swatch(colour), name));
}

// A line for each run of neighbours with the same doubt. `link` turns its first patch and its name into a node.
function doubts(slide, link) {
  const reason = (patch) => (patch.flag ? `Flagged: ${patch.flag}.` : unsureOf(patch));
  return runsOf(slide.patches, (patch, before) => reason(patch) === reason(before)).filter(([first]) => reason(first)).map((run) => {
    const [first, last] = [run[0], run.at(-1)];
    return html("div", {},
      link(first, first === last ? `Patch ${first.index + 1}` : `Patches ${first.index + 1} to ${last.index + 1}`),
      ` from ${millimetresAlong(first)} mm. ${reason(first)}`);
  });
}
