// The chosen patch, moved along the model's concepts. The server draws each edit when a slider is let go.
class Sliders {
  constructor() {
    this.asked = 0;
    byId("edit").onchange = () => this.reset();
  }

  draw(patch, concepts) {
    if (concepts.length && !byId("sliders").children.length) {
      byId("sliders").append(...concepts.map((name) => html("label", {}, title(name),
        html("input", { type: "range", name, min: -3, max: 3, step: 0.5, value: 0, onchange: () => this.ask() }))));
    }
    byId("edit-choice").hidden = !concepts.length;
    byId("editing").hidden = !concepts.length || !byId("edit").checked;
    if (patch === this.patch) return;
    this.patch = patch;
    this.reset();
  }

  reset() {
    this.asked++;
    for (const slider of byId("sliders").querySelectorAll("input")) slider.value = 0;
    byId("unedited").src = byId("edited").src = this.patch.image;
    byId("edited").parentNode.className = "";
    byId("edit-caption").textContent = "Move a slider. Its ends are three standard deviations.";
    redraw();
  }

  async ask() {
    const number = ++this.asked;
    const amounts = Object.fromEntries([...byId("sliders").querySelectorAll("input")].map(({ name, value }) => [name, Number(value)]));
    byId("edit-caption").textContent = "Drawing…";
    const { image, caption } = await fetch("edit", { method: "POST", body: JSON.stringify({ image: this.patch.name, amounts }) })
      .then(async (answer) => (answer.ok ? answer.json() : { caption: await answer.text() }))
      .catch(() => ({ caption: "The server does not answer." }));
    if (number !== this.asked) return;
    byId("edited").src = image ?? this.patch.image;
    byId("edited").parentNode.className = image ? "generated" : "";
    byId("edit-caption").textContent = caption;
  }
}
