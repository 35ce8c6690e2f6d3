// The selection, and all that a person can do to it. Each action is one step of undo.
for (const layer of data.layers) {
  layer.parts = new Map([["", []], ...layer.findings]);
  layer.named = new Map(layer.findings.map(([finding, parts]) => [JSON.stringify(parts), finding]));
}
// A finding that was typed in a spreadsheet may lie outside the vocabulary.
const partsOf = (layer, finding) => layer.parts.get(finding) ?? [finding];
const colourOf = (layer, finding) => (layer.parts.has(finding) ? layer.colours[finding] : "#bbbbbb");
const termOf = (layer, finding) => partsOf(layer, finding).at(-1);
const modifiersOf = (layer, finding) => partsOf(layer, finding).slice(0, -1);

// Of modifiers that exclude each other, the later one counts.
function composed(layer, modifiers, term) {
  const chosen = layer.modifiers.flatMap((group) => modifiers.findLast((word) => group.includes(word)) ?? []);
  return term ? layer.named.get(JSON.stringify([...chosen, term])) : "";
}

class Editor {
  constructor(labels, suggestions, onChange) {
    Object.assign(this, { labels, suggestions, onChange, undone: [], done: [], said: "" });
  }

  select(patch, anchor = patch) {
    if (!patch) return;
    Object.assign(this, { patch, anchor: anchor.slide === patch.slide ? anchor : patch });
    // Modifiers that were pressed before their term, and those that were taken off a suggestion.
    this.waiting = data.layers.map(() => []);
    this.declined = data.layers.map(() => []);
    this.onChange();
  }

  get selected() {
    const ends = [this.patch.number, this.anchor.number];
    return patches.slice(Math.min(...ends), Math.max(...ends) + 1);
  }

  // A stretch flows around its rejected patches; one chosen alone can be captioned.
  get open() {
    return this.selected.filter((patch) => this.patch === this.anchor || !patch.label[REJECTED]);
  }

  moveOn() {
    this.select(patches[this.selected.at(-1).number + 1] ?? this.patch);
  }

  // Round all slides, forwards or backwards.
  goToNext(isWanted, direction = 1) {
    const start = this.patch.number + (direction > 0);
    const round = [...patches.slice(start), ...patches.slice(0, start)];
    this.select(direction > 0 ? round.find(isWanted) : round.findLast(isWanted));
  }

  // The suggestion as Enter would save it. The model does not settle what raters dispute.
  proposed(patch, layer) {
    const suggested = disputeOf(patch, layer) ? "" : this.suggestions.findingFor(patch, layer);
    const kept = modifiersOf(layer, suggested).filter((word) => !this.declined[layer.field].includes(word));
    return composed(layer, [...kept, ...this.waiting[layer.field]], termOf(layer, suggested));
  }

  // Each edit is a patch, a field's index and its new text. Commits of the same `typing` are undone together.
  commit(what, edits, typing) {
    const changes = edits.filter(([patch, field, now]) => patch.label[field] !== now).map(([patch, field, now]) => ({
      image: patch.name, field: data.fields[field], was: patch.label[field], now,
      aided: data.layers.some((layer) => this.suggestions.findingFor(patch, layer)),
    }));
    if (!changes.length) return;
    this.said = `${what}: ${counted(new Set(changes.map((change) => change.image)).size, "patch", "patches")}`;
    if (typing && this.done.at(-1)?.typing === typing) this.done.at(-1).changes.push(...changes);
    else this.done.push({ changes, typing, said: this.said, place: [this.patch, this.anchor], last: this.last });
    this.undone = [];
    this.labels.change(changes);
  }

  caption(what, targets, findingFor) {
    const edits = targets.flatMap((patch) => data.layers.map((layer) => [patch, layer.field, findingFor(patch, layer)]))
      .filter(([, , finding]) => finding !== undefined);
    const [only] = targets;
    if (targets.length === 1 && edits.some(([, , finding]) => finding)) edits.push([only, REJECTED, ""]);
    this.commit(what, edits);
    const source = targets.includes(this.patch) ? this.patch : only;
    if (source && findingsOf(source).some(Boolean)) this.last = findingsOf(source);
  }

  press(layer, word) {
    const own = (patch) => patch.label[layer.field];
    const waiting = this.waiting[layer.field];
    const only = (findingFor) => (patch, other) => (other === layer ? findingFor(patch) : undefined);
    const captioned = this.open.filter(own);
    if (layer.terms.includes(word)) {
      this.waiting[layer.field] = [];
      // Modifiers suit one form of sentence: "shows thin keratosis" must not become "appears thin eroded".
      const kept = (patch) => (layer.verbs[termOf(layer, own(patch))] === layer.verbs[word] ? modifiersOf(layer, own(patch)) : []);
      this.caption(title(word), this.open, only((patch) => composed(layer, [...kept(patch), ...waiting], word)));
    } else if (captioned.length) {
      const added = captioned.every((patch) => modifiersOf(layer, own(patch)).includes(word)) ? [] : [word];
      const others = (patch) => modifiersOf(layer, own(patch)).filter((other) => other !== word);
      this.caption(added.length ? title(word) : `Not ${word}`, captioned,
        only((patch) => composed(layer, [...others(patch), ...added], termOf(layer, own(patch)))));
    } else if (!waiting.includes(word) && modifiersOf(layer, this.proposed(this.patch, layer)).includes(word)) {
      this.declined[layer.field].push(word);
    } else {
      const rivals = layer.modifiers.find((group) => group.includes(word));
      this.waiting[layer.field] = [...waiting.filter((other) => !rivals.includes(other)), ...(waiting.includes(word) ? [] : [word])];
    }
    this.onChange();
  }

  give(layer, finding) {
    this.caption(title(finding), this.open, (_, other) => (other === layer ? finding : undefined));
  }

  spread(from, layer) {
    const finding = from.label[layer.field];
    if (finding && !from.label[REJECTED]) this.give(layer, finding);
  }

  accept() {
    this.caption("Accepted", this.selected.filter((patch) => !patch.label[REJECTED]),
      (patch, layer) => patch.label[layer.field] || this.proposed(patch, layer));
    this.moveOn();
  }

  repeat() {
    const last = this.last ?? patches.slice(0, this.patch.number).map(findingsOf).findLast((findings) => findings.some(Boolean));
    if (!last) return;
    this.caption("Repeated", this.open, (_, layer) => last[layer.field] || undefined);
    this.moveOn();
  }

  reject(reason) {
    const isBack = this.selected.every((patch) => patch.label[REJECTED]);
    this.commit(isBack ? "No longer rejected" : "Rejected",
      this.selected.map((patch) => [patch, REJECTED, isBack ? "" : patch.label[REJECTED] || reason]));
    if (!isBack) this.moveOn();
  }

  clear() {
    this.caption("Cleared", this.selected, () => "");
  }

  undo() {
    this.reverse(this.done, this.undone, "Undone");
  }

  redo() {
    this.reverse(this.undone, this.done, "Redone");
  }

  reverse(from, to, what) {
    const step = from.pop();
    if (!step) return;
    const changes = step.changes.map((change) => ({ ...change, was: change.now, now: change.was })).reverse();
    to.push({ ...step, changes, last: this.last });
    this.last = step.last;
    this.said = `${what}. ${step.said}`;
    this.labels.change(changes);
    this.select(...step.place);
  }
}
