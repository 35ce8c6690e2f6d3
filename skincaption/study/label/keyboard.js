// The keys, and the buttons that do the same on a tablet.
const SIGNS = { Minus: "-", Equal: "=", Period: "." };

// Letters and digits go by their place on the keyboard, so that they work with any layout. Shift decides a letter's
// case, whatever Caps Lock says. With Ctrl a Latin letter goes by its name, as it does in other programs.
function nameOf({ key, code, shiftKey, ctrlKey, metaKey }) {
  const isControl = ctrlKey || metaKey;
  const place = SIGNS[code] ?? /^(?:Key|Digit)(.)$/.exec(code)?.[1];
  const name = !place || key === "?" || (isControl && /^[a-z]$/i.test(key)) ? key : place;
  return (isControl ? "Control+" : "") + (name.length > 1 ? name : name[shiftKey ? "toUpperCase" : "toLowerCase"]());
}

// Where the browser knows the layout, each key is shown as it is marked.
async function showKeysAsMarked() {
  const layout = await navigator.keyboard?.getLayoutMap().catch(() => undefined);
  for (const shown of document.querySelectorAll("kbd[data-place]")) {
    const { place } = shown.dataset;
    const marked = layout?.get(Object.keys(SIGNS).find((code) => SIGNS[code] === place) ?? `Key${place.toUpperCase()}`);
    if (marked) shown.textContent = place === place.toLowerCase() ? marked : `⇧${marked}`;
  }
}

function addControls(editor, suggestions) {
  const go = (patch, event) => editor.select(patch, event?.shiftKey ? editor.anchor : patch);
  const actions = [
    { key: "Enter", name: "Accept", act: () => editor.accept() },
    { key: " ", shown: "Space", name: "Repeat last", act: () => editor.repeat() },
    { key: "-", name: "Not epidermis", act: () => editor.reject("not epidermis") },
    { key: "=", name: "Fold or artefact", act: () => editor.reject("fold or artefact") },
    { key: "u", name: "Least sure", act: () => go(suggestions.leastSure(editor.patch)) },
    { key: ".", name: "Next disagreement", act: () => editor.goToNext(isDisputed) },
    { key: "Backspace", shown: "⌫", name: "Clear", act: () => editor.clear() },
    { key: "Control+z", shown: "Ctrl z", name: "Undo", act: () => editor.undo() },
    { key: "Control+y", shown: "Ctrl y", name: "Redo", act: () => editor.redo() },
  ];
  const moves = new Map(Object.entries({
    ArrowLeft: (event) => go(patches[editor.patch.number - 1], event),
    ArrowRight: (event) => go(patches[editor.patch.number + 1], event),
    ArrowUp: () => editor.goToNext((patch) => !isDone(patch), -1),
    ArrowDown: () => editor.goToNext((patch) => !isDone(patch)),
    Home: (event) => go(editor.patch.slide.patches[0], event),
    End: (event) => go(editor.patch.slide.patches.at(-1), event),
  }));
  const commands = new Map([
    ...data.layers.flatMap((layer) => Object.entries(layer.keys).map(([key, word]) => [key, () => editor.press(layer, word)])),
    ...actions.map(({ key, act }) => [key, act]),
    ["Delete", () => editor.clear()],
    ["Escape", () => go(editor.patch)],
    ["Control+a", () => editor.select(editor.patch.slide.patches[0], editor.patch.slide.patches.at(-1))],
    ["Control+Z", () => editor.redo()],
    ["h", () => suggestions.toggle()],
    ["n", () => byId("note").focus()],
    ["?", () => byId("help").showModal()],
  ]);

  let cameByTab = false;
  addEventListener("pointerdown", () => (cameByTab = false));
  addEventListener("keydown", (event) => {
    const { key, target } = event;
    document.body.classList.add("has-keys");
    cameByTab ||= key === "Tab";
    if (editor.labels.isShut || byId("help").open || event.altKey || event.isComposing) return;
    if (target.matches("[type=text]")) {
      if (key === "Enter" || key === "Escape") target.blur();
      return;
    }
    // Someone who came by Tab means the control itself.
    if (cameByTab && target.matches("select, input") && key.startsWith("Arrow")) return;
    if (cameByTab && target.matches("select, input, button") && ["Enter", " "].includes(key)) return;
    const name = nameOf(event);
    const act = moves.get(name) ?? commands.get(name);
    if (!act) return;
    event.preventDefault();
    target.blur?.();
    // A held key moves, but does not caption patches that nobody has had time to see.
    if (moves.has(name) || !event.repeat) act(event);
  });

  byId("actions").append(...actions.map(({ key, shown, name, act }) =>
    html("button", { onclick: act, "aria-label": name, "data-key": key }, html("kbd", { "data-place": key }, shown ?? key), ` ${name}`)));
  byId("previous").onclick = moves.get("ArrowLeft");
  byId("next").onclick = moves.get("ArrowRight");
  byId("suggesting").onchange = commands.get("h");
  byId("explain").onclick = commands.get("?");
  showKeysAsMarked();
}
