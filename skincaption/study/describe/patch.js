// All that the model says of the chosen patch.
const MOST_PROBABILITIES = 4;

function drawPatch(patch) {
  byId("where").textContent = `Patch ${patch.index + 1} of ${patch.slide.patches.length}, at ${millimetresAlong(patch)} mm`;
  byId("caption").textContent = patch.text;
  byId("by-person").textContent = patch.byPerson.length ? `A person gave the ${patch.byPerson.join(" and the ")}.` : "";
  byId("flag").textContent = flagOf(patch);
  byId("unsure").textContent = unsureOf(patch);
  byId("file").textContent = patch.file;
  byId("image").src = patch.image;
  byId("probabilities").replaceChildren(...Object.keys(patch.probabilities).map((name) => html("div", {},
    html("h3", {}, title(name), patch.unsure.includes(name) && html("span", { class: "hint" }, " not sure")),
    ...likeliest(patch, name).slice(0, MOST_PROBABILITIES).map(([finding, share]) =>
      bar([finding], share, `${(100 * share).toFixed(1)}%`)))));
  byId("attention").replaceChildren(...patch.attention.map(([sentence, glow, peak]) => html("figure", {},
    html("img", { src: patch.image, alt: "" }), html("img", { src: glow, alt: "Attention" }),
    html("figcaption", {}, `${sentence} Peak: ${peak} times the average.`))));
  byId("outlines").replaceChildren(outlinesOf(patch.outlines));
  byId("measurements").replaceChildren(...Object.entries(patch.measurements).map(([name, value]) =>
    bar([measurementName(name)], 0, value?.toFixed(name.endsWith("_um") ? 0 : 2) ?? "not measured")));
  const parts = { measuring: Object.keys(patch.measurements).length, flag: patch.flag, unsure: patch.unsure.length,
    looking: patch.attention.length, certainty: Object.keys(patch.probabilities).length };
  for (const [id, content] of Object.entries(parts)) byId(id).hidden = !content;
}
