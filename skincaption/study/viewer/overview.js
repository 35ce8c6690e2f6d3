// All of a slide's tracks at a glance. It shows which part the strip has in view, and leads to any other.
const OVERVIEW_TRACK_PX = 8;

class Overview {
  constructor({ layers, look, choose, tip }) {
    Object.assign(this, { layers, look, canvas: html("canvas"), window: html("div", { class: "window" }) });
    this.box = html("div", { class: "overview", role: "img", "aria-label": "The findings along the whole slide" },
      this.canvas, this.window);
    const patchAt = (event) => {
      const { patches } = this.slide;
      const share = pointIn(this.box, event)[0] / this.box.clientWidth;
      return patches[clamp(Math.floor(share * patches.length), 0, patches.length - 1)];
    };
    this.box.onpointerdown = (event) => {
      this.box.setPointerCapture(event.pointerId);
      choose(patchAt(event), event.shiftKey);
    };
    this.box.onpointermove = (event) => this.box.hasPointerCapture(event.pointerId) && choose(patchAt(event), event.shiftKey);
    addTip(this.box, (event) => tip(patchAt(event)));
  }

  // A column of pixels for each patch, which the browser stretches. Where patches share one, the rarest colour shows.
  paint(slide) {
    const { patches } = (this.slide = slide);
    const track = OVERVIEW_TRACK_PX;
    const [width, height] = [clamp(this.box.clientWidth, 1, patches.length), Math.max(this.layers.length * track - 1, 1)];
    const picture = new ImageData(width, height);
    this.layers.forEach((layer, row) => {
      const top = 4 * width * row * track;
      const looks = patches.map((patch) => this.look(patch, layer));
      const counts = tally(looks.map((look) => look.colour));
      for (let x = 0; x < width; x++) {
        const sharing = looks.slice(...[x, x + 1].map((edge) => Math.floor((edge * patches.length) / width)));
        const { colour, kind } = sharing[indexOfLeast(sharing.map((look) => counts.get(look.colour)))];
        if (!colour) continue;
        picture.data.set(channelsOf(colour), top + 4 * x);
        picture.data[top + 4 * x + 3] = ["suggested", "unsure"].includes(kind) ? 70 : 255;
      }
      for (let y = 1; y < track - 1; y++) picture.data.copyWithin(top + 4 * width * y, top, top + 4 * width);
    });
    Object.assign(this.canvas, { width, height }).getContext("2d").putImageData(picture, 0, 0);
  }

  frame(first, count) {
    const percent = (patches) => `${Math.min((100 * patches) / this.slide.patches.length, 100)}%`;
    Object.assign(this.window.style, { left: percent(first), width: percent(count) });
  }
}

const knownChannels = new Map();

function channelsOf(colour) {
  if (!knownChannels.has(colour)) knownChannels.set(colour, [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16)));
  return knownChannels.get(colour);
}
