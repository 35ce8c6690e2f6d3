// How a patch's findings, and the doubts about them, are put in words and colours.
const NO_LAYER_COLOURS = { flagged: "#555555", plain: "#2c7bb6" };
const PALE = "66";
const APART = {
  "no finding": "the caption names none",
  unsure: "the model is not sure of its finding",
  flagged: "the patch is flagged, so its caption is not counted",
  doubtful: "the traced line may not be epidermis there",
  rejected: "you rejected the patch before it was described",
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

const millimetresAlong = (patch) => (patch.along / 1000).toFixed(2);
const flagOf = (patch) => patch.flag && `Flagged: ${patch.flag}. Do not trust this caption.`;
const unsureOf = (patch) => (patch.unsure.length ? `Not sure of the ${patch.unsure.join(" or the ").replaceAll("_", " ")}.` : "");
const isUnsure = (patch, layer) => patch.counted[layer?.name] === "unsure";
// A patch that lies between two high grades is unsure, so grey would hide the very lesion.
const shownAs = (patch, layer) => (isUnsure(patch, layer) ? patch.findings : patch.counted)[layer?.name];
const colourIn = (layer) => (patch) =>
  (layer?.colours[shownAs(patch, layer)] ?? NO_LAYER_COLOURS[patch.flag ? "flagged" : "plain"]) + (isUnsure(patch, layer) ? PALE : "");

function look(patch, layer) {
  const [finding, kind] = [shownAs(patch, layer), isUnsure(patch, layer) ? "unsure" : ""];
  return { text: kind ? `${finding}?` : finding, colour: layer.colours[finding], kind };
}

function tip(patch) {
  return [
    html("b", {}, `Patch ${patch.index + 1}, at ${millimetresAlong(patch)} mm`),
    patch.flag && html("p", { class: "alarm" }, flagOf(patch)),
    patch.unsure.length > 0 && html("p", { class: "warning" }, unsureOf(patch)),
    html("div", {}, patch.text),
  ];
}

function legend(slide, layer) {
  const present = new Set(slide.patches.map((patch) => shownAs(patch, layer)));
  const entries = Object.entries(layer?.colours ?? {}).filter(([finding]) => present.has(finding));
  const isAnyUnsure = slide.patches.some((patch) => isUnsure(patch, layer));
  return [...entries.map(([finding, colour]) => html("span", {}, swatch(colour), finding)),
    ...(isAnyUnsure ? [html("i", { class: "hint" }, "pale: unsure")] : [])];
}

// A line for each run of neighbours with the same doubt. `link` turns its first patch and its name into a node.
function doubts(slide, link) {
  const runs = [];
  for (const patch of slide.patches) {
    const [reason, run] = [patch.flag ? `Flagged: ${patch.flag}.` : unsureOf(patch), runs.at(-1)];
    if (run?.reason === reason && run.last.index === patch.index - 1) run.last = patch;
    else if (reason) runs.push({ reason, first: patch, last: patch });
  }
  return runs.map(({ reason, first, last }) => html("div", {},
    link(first, first === last ? `Patch ${first.index + 1}` : `Patches ${first.index + 1} to ${last.index + 1}`),
    ` from ${millimetresAlong(first)} mm. ${reason}`));
}
