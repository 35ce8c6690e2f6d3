// Each patch's `label`: the manifest as last read, with the outbox laid over it. A label has a text for each of
// `data.fields`. Changes show at once, and are saved in the order in which they were made.
const [REJECTED, NOTE, FREE_TEXT] = range(data.layers.length, data.layers.length + 2);
const POLL_MS = 1000;
const patches = data.slides.flatMap((slide) => slide.patches.map((patch, index) => Object.assign(patch, { slide, index })));
const patchNamed = new Map(patches.map((patch) => [patch.name, patch]));
patches.forEach((patch, number) => Object.assign(patch, { number, image: `image?name=${encodeURIComponent(patch.name)}` }));
data.layers.forEach((layer, field) => (layer.field = field));

const findingsOf = (patch) => patch.label.slice(0, REJECTED);
const isDone = (patch) => Boolean(patch.label[REJECTED]) || patch.label.indexOf("") >= REJECTED;
// Each rater's finding, while they disagree and nobody has settled it. A rater's own page is told of none.
const disputeOf = (patch, layer) => !patch.label[layer.field] && !patch.label[REJECTED] && patch.disputes[layer.name];
const isDisputed = (patch) => data.layers.some((layer) => disputeOf(patch, layer));

class Labels {
  constructor(onChange) {
    Object.assign(this, { onChange, outbox: new Outbox(), refused: [], fault: null, isShut: false, place: "" });
    this.take(data.state);
    addEventListener("beforeunload", (event) => this.outbox.changes.length && !this.isShut && event.preventDefault());
  }

  take(state) {
    this.state = state;
    patches.forEach((patch, number) => Object.assign(patch, { label: [...state.labels[number]], disputes: state.disputes[number] }));
    this.show(this.outbox.changes);
  }

  show(changes) {
    for (const { image, field, now } of changes) {
      if (patchNamed.has(image)) patchNamed.get(image).label[data.fields.indexOf(field)] = now;
    }
  }

  change(changes) {
    if (this.isShut) return;
    this.outbox.add(changes);
    this.show(changes);
    this.wake?.();
    this.onChange();
  }

  // The server opens the next page there.
  bookmark(patch) {
    this.place = patch.name;
    this.wake?.();
  }

  async keepInStep() {
    while (!this.isShut) {
      const before = this.fault;
      const hasNews = await this.exchange();
      if (hasNews || this.fault !== before) this.onChange();
      if ((this.outbox.changes.length || this.place) && !this.fault) continue;
      await new Promise((resolve) => setTimeout((this.wake = resolve), POLL_MS));
    }
  }

  async exchange() {
    const [changes, place] = [this.outbox.next, this.place];
    let answer;
    try {
      const response = await fetch("sync", { method: "POST", body: JSON.stringify({ version: this.state.version, changes, place }) });
      this.fault = response.ok ? null : await response.text();
      this.isShut = response.status === 403;
      if (this.fault !== null) return false;
      answer = await response.json();
    } catch {
      this.fault = "The server does not answer. Run skincaption label again on the same port, and open its new address.";
      return false;
    }
    if (this.place === place) this.place = "";
    this.outbox.drop(changes.length);
    this.refused = this.refused.concat(answer.refused);
    const state = answer.state ?? this.state;
    if (state.layout === this.state.layout) this.take(state);
    // Patches have come or gone. The promise never settles, so that a slow reload is not begun again.
    else if (!this.outbox.changes.length && !this.refused.length) await new Promise(() => location.reload());
    return Boolean(answer.state) || changes.length > 0;
  }
}
