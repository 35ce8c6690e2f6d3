// All of a slide's tracks at a glance. `look` gives a patch's colour in a layer, and whether it is only suggested.
function trackShapes(slide, layers, look) {
  return layers.flatMap((layer, row) => {
    const colourOf = (patch) => {
      const { colour, kind } = look(patch, layer);
      return colour && (kind === "suggested" ? `${colour}44` : colour);
    };
    return pathsByColour(slide.patches, colourOf, (_, index) => `M${index},${row}h1v0.85h-1Z`, "fill");
  });
}

// Shows which part of the slide the strip has in view, and leads to any other.
class Overview {
  constructor({ layers, look, choose, tip }) {
    Object.assign(this, { layers, look });
    this.tracks = svg("g", { "shape-rendering": "crispEdges" });
    this.window = svg("rect", { class: "window", height: "100%" });
    this.drawing = svg("svg", { class: "overview", preserveAspectRatio: "none", role: "img",
      "aria-label": "The findings along the whole slide" }, this.tracks, this.window);
    const patchAt = (event) => {
      const { patches } = this.slide;
      const share = pointIn(this.drawing, event)[0] / this.drawing.getBoundingClientRect().width;
      return patches[clamp(Math.floor(share * patches.length), 0, patches.length - 1)];
    };
    this.drawing.onpointerdown = (event) => {
      this.drawing.setPointerCapture(event.pointerId);
      choose(patchAt(event), event.shiftKey);
    };
    this.drawing.onpointermove = (event) => this.drawing.hasPointerCapture(event.pointerId) && choose(patchAt(event), event.shiftKey);
    addTip(this.drawing, (event) => tip(patchAt(event)));
  }

  paint(slide) {
    this.slide = slide;
    this.drawing.setAttribute("viewBox", `0 0 ${slide.patches.length} ${Math.max(this.layers.length - 0.15, 1)}`);
    this.tracks.replaceChildren(...trackShapes(slide, this.layers, this.look));
  }

  frame(first, count) {
    filled(this.window, { x: first, width: Math.min(count, this.slide.patches.length - first) });
  }
}
