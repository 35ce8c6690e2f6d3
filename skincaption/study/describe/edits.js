// The sliders. A patch's `edits` is one picture of frames side by side: unedited, then each concept at each amount.
class Edits {
  constructor(choose) {
    this.zero = data.amounts.indexOf(0);
    byId("sliders").append(...data.concepts.map((name, index) => {
      const slider = html("input", { type: "range", id: `slider-${index}`, min: 0, max: data.amounts.length - 1,
        oninput: () => this.move(index, Number(slider.value)) });
      return html("label", { for: slider.id }, title(name), html("output"), slider);
    }));
    byId("reset").onclick = () => this.move(0, this.zero);
    byId("to-edits").onclick = () => choose(this.edited);
  }

  show(patch) {
    this.patch = patch;
    this.edited = patch.slide.patches.find((other) => other.edits);
    byId("editing").hidden = !this.edited;
    byId("no-edits").hidden = Boolean(patch.edits);
    byId("edits").hidden = !patch.edits;
    if (!patch.edits) return;
    byId("frames").src = patch.edits;
    this.move(0, this.zero);
  }

  move(concept, stop) {
    const { zero, patch } = this;
    const moves = data.amounts.length - 1;
    const frame = stop === zero ? 0 : 1 + concept * moves + stop - (stop > zero);
    byId("sliders").querySelectorAll("label").forEach((label, index) => {
      const amount = data.amounts[(label.control.value = index === concept ? stop : zero)];
      label.querySelector("output").textContent = amount > 0 ? `+${amount}` : amount;
    });
    byId("frames").style.cssText = `width: ${100 * (1 + data.concepts.length * moves)}%; left: ${-100 * frame}%`;
    byId("reset").disabled = frame === 0;
    const sentences = (at) => (patch.editCaptions[at] ?? "").split(/(?<=\.) /);
    byId("edit-caption").replaceChildren(...sentences(frame).flatMap((sentence) =>
      [sentences(0).includes(sentence) ? sentence : html("mark", {}, sentence), " "]));
  }
}
