// Progress, and how often each finding has been given. Rejected patches count for no finding.
function drawCounts(unchecked) {
  const done = patches.filter(isDone).length;
  const kept = patches.filter((patch) => !patch.label[REJECTED]);
  filled(byId("progress"), { value: done, max: patches.length });
  byId("done").textContent = `${done.toLocaleString("en")} of ${patches.length.toLocaleString("en")} done`;
  const disputed = patches.filter(isDisputed).length;
  if (disputed) byId("done").append(`, ${disputed.toLocaleString("en")} disputed`);
  data.slides.forEach((slide, index) => {
    const text = `${slide.name || "No slide"} (${slide.patches.filter(isDone).length}/${slide.patches.length})`;
    if (byId("slide").options[index].text !== text) byId("slide").options[index].text = text;
  });

  const line = (colour, name, count) => html("div", { class: "count" }, swatch(colour), name, html("b", {}, count));
  const ofLayer = (layer) => {
    const counts = tally(kept.map(({ label }) => label[layer.field]).filter(Boolean));
    const given = [...new Set([...layer.parts.keys(), ...counts.keys()])].filter((finding) => counts.has(finding));
    return html("div", { "data-layer": layer.name }, html("h3", {}, title(layer.name)),
      ...given.map((finding) => line(colourOf(layer, finding), finding, counts.get(finding))),
      !given.length && html("div", { class: "hint" }, "None yet"));
  };
  const counts = html("div", {},
    ...data.layers.map(ofLayer),
    kept.length < patches.length && html("p", {}, line("#111111", "Rejected", patches.length - kept.length)),
    unchecked > 0 && html("p", { class: "hint" },
      `${counted(unchecked, "row")} of the manifest still ${unchecked === 1 ? "has" : "have"} the model's caption.`));
  if (!counts.isEqualNode(byId("counts").firstChild)) byId("counts").replaceChildren(counts);
}
