// A button for each term and modifier, which shows what the selection has and what is suggested.
class Palette {
  constructor(box, editor) {
    this.editor = editor;
    this.parts = data.layers.map((layer) => {
      const keyOf = new Map(Object.entries(layer.keys).map(([key, word]) => [word, key]));
      const buttons = new Map([...layer.terms, ...layer.modifiers.flat()].map((word) => [word, html("button",
        { onclick: () => editor.press(layer, word), "aria-label": `${layer.name}: ${word}` },
        keyOf.has(word) && html("kbd", { "data-place": keyOf.get(word) }, keyOf.get(word)), layer.terms.includes(word) && swatch(layer.colours[word]), word)]));
      const row = (words) => words.length > 0 && html("div", { class: "words" }, ...words.map((word) => buttons.get(word)));
      const finding = html("span", { "data-finding": layer.name });
      const dispute = html("div", { class: "dispute alarm", "data-dispute": layer.name });
      box.append(html("div", {}, html("h3", {}, title(layer.name), finding), dispute, row(layer.terms), row(layer.modifiers.flat())));
      return { layer, buttons, finding, dispute };
    });
  }

  draw() {
    const { open, patch, anchor, waiting } = this.editor;
    for (const { layer, buttons, finding, dispute } of this.parts) {
      const own = [...new Set(open.map((one) => one.label[layer.field]))];
      const isOpen = patch === anchor && !own[0] && !patch.label[REJECTED];
      const suggested = isOpen ? this.editor.proposed(patch, layer) : "";
      finding.textContent = own.length > 1 ? "mixed" : own[0] || (suggested && `suggested: ${suggested}`);
      finding.className = suggested ? "suggested" : "";
      const opinions = Object.entries((patch === anchor && disputeOf(patch, layer)) || {}).map(([rater, given]) =>
        html("button", { onclick: () => this.editor.give(layer, given) }, `${rater}: ${given}`));
      const choice = html("span", {}, "The raters disagree.", ...opinions);
      dispute.hidden = !opinions.length;
      if (!choice.isEqualNode(dispute.firstChild)) dispute.replaceChildren(choice);
      for (const [word, one] of buttons) {
        one.ariaPressed = own.length > 0 && own.every((each) => partsOf(layer, each).includes(word));
        one.classList.toggle("suggested", partsOf(layer, suggested).includes(word));
        one.classList.toggle("waiting", waiting[layer.field].includes(word));
      }
    }
  }
}
