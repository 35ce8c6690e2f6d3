// The keys, and the buttons that do the same on a tablet.
function addControls(editor, suggestions) {
  const go = (patch, event) => editor.select(patch, event?.shiftKey ? editor.anchor : patch);
  const actions = [
    { key: "Enter", name: "Accept", act: () => editor.accept() },
    { key: " ", shown: "Space", name: "Repeat last", act: () => editor.repeat() },
    { key: "-", name: "Not epidermis", act: () => editor.reject() },
    { key: "u", name: "Least sure", act: () => go(suggestions.leastSure(editor.patch)) },
    { key: "Backspace", shown: "⌫", name: "Clear", act: () => editor.clear() },
    { key: "Control+z", shown: "Ctrl z", name: "Undo", act: () => editor.undo() },
  ];
  const moves = new Map(Object.entries({
    ArrowLeft: (event) => go(patches[editor.patch.number - 1], event),
    ArrowRight: (event) => go(patches[editor.patch.number + 1], event),
    ArrowUp: () => editor.goToUnfinished(-1),
    ArrowDown: () => editor.goToUnfinished(1),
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
    ["Control+y", () => editor.redo()],
    ["h", () => suggestions.toggle()],
    ["n", () => byId("note").focus()],
    ["?", () => byId("help").showModal()],
  ]);

  addEventListener("keydown", (event) => {
    const { key, target } = event;
    document.body.classList.add("has-keys");
    if (byId("help").open || event.altKey || event.isComposing) return;
    if (target.matches("[type=text]")) {
      if (key === "Enter" || key === "Escape") target.blur();
      return;
    }
    // Someone who came by Tab means the control itself.
    if (target.matches("select") || (target.matches("button, input") && ["Enter", " "].includes(key))) return;
    // Shift decides a letter's case, whatever Caps Lock says.
    const letter = key.length > 1 ? key : key[event.shiftKey ? "toUpperCase" : "toLowerCase"]();
    const name = event.ctrlKey || event.metaKey ? `Control+${letter}` : letter;
    const act = moves.get(name) ?? commands.get(name);
    if (!act) return;
    event.preventDefault();
    // A held key moves, but does not caption patches that nobody has had time to see.
    if (moves.has(name) || !event.repeat) act(event);
  });
  addEventListener("click", (event) => event.detail && document.activeElement.matches("button, [type=checkbox]") && document.activeElement.blur());

  byId("actions").append(...actions.map(({ key, shown, name, act }) =>
    html("button", { onclick: act, "aria-label": name, "data-key": key }, html("kbd", {}, shown ?? key), ` ${name}`)));
  byId("previous").onclick = moves.get("ArrowLeft");
  byId("next").onclick = moves.get("ArrowRight");
  byId("suggesting").onchange = commands.get("h");
  byId("explain").onclick = commands.get("?");
}
