// Whether everything is saved and, if not, what can be done about it.
let shownAlerts;

function drawAlerts(labels) {
  const { fault, refused, outbox, isShut } = labels;
  const unsaved = outbox.changes.length;
  byId("saved").textContent = fault === null ? (unsaved ? "Saving…" : "Saved") : `${counted(unsaved, "change")} not saved`;
  byId("saved").classList.toggle("unsaved", fault !== null);

  for (const part of document.querySelectorAll("header, main, footer")) part.inert = isShut;

  const { overwritten } = labels.state;
  const now = JSON.stringify([fault, isShut, refused, overwritten]);
  if (shownAlerts === now) return;
  shownAlerts = now;
  const alert = (text, choices = {}) => html("p", { class: "alarm" }, text,
    ...Object.entries(choices).map(([name, onclick]) => html("button", { onclick }, name)));
  const settle = (changes) => () => {
    labels.refused = [];
    labels.change(changes);
  };
  const example = ({ image, field, was, now }) => (patchNamed.has(image)
    ? `The ${field} of ${image} is now “${was}”, and yours was “${now}”.` : `${image} is no longer in the manifest.`);
  byId("alerts").replaceChildren(...[
    isShut && alert(`${fault} This tab takes no more changes.`),
    !isShut && fault !== null && alert(`${fault} Your changes wait in this browser.`),
    refused.length > 0 && alert(
      `${counted(refused.length, "change")} met one from another tab or program. ${example(refused[0])}`,
      { "Use mine": settle(refused), "Keep theirs": settle([]) }),
    overwritten.length > 0 && alert(
      `Another program has saved the manifest without ${counted(overwritten.length, "change")} made here.`,
      { "Put back": () => labels.change(overwritten),
        "Leave out": () => labels.change(overwritten.map((change) => ({ ...change, now: change.was }))) }),
  ].filter(Boolean));
}
