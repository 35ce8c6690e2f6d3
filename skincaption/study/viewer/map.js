// The slide, with a band of colour beside its epidermis. Close up, the patches are laid over it in full detail.
//
// A slide has `size`, `patches` and, if it is in microns, `picture`, `lines` and `gaps`. A patch is drawn if it has a
// `stretch` of the line; it may have `corners`, and `angle`, which is where its keratin faces.
const BAND_PX = 7;
const DETAIL_FROM_PX = 56;
const MOST_DETAILED = 400;
const PIECE = 50;

class SlideMap {
  constructor(colourOf) {
    this.colourOf = colourOf;
    this.parts = Object.fromEntries(["picture", "detail", "lines", "band", "specks", "gaps"].map((name) => [name, svg("g", { class: name })]));
    this.frame = svg("path", { class: "frame" });
    this.world = svg("g", {}, ...Object.values(this.parts), this.frame);
    this.ruler = svg("g", { class: "ruler" });
    this.drawing = svg("svg", { role: "img", "aria-label": "The slide, with its epidermis coloured by finding" },
      this.world, this.ruler);
  }

  // Fills `box`, and answers the mouse and fingers.
  attach(box, { choose, tip }) {
    const zoom = (factor) => this.zoom(factor, this.onScreen(this.chosen) ?? [this.width / 2, this.height / 2]);
    const toggle = html("input", { type: "checkbox", checked: "", onchange: () => box.classList.toggle("bare") });
    box.append(this.drawing, html("div", { class: "tools" },
      html("label", {}, toggle, "Band"),
      button("+", "Zoom in", () => zoom(2)), button("−", "Zoom out", () => zoom(0.5)),
      button("Fit", "Show the whole slide", () => this.fit())));
    addGestures(this.drawing, {
      zoom: (factor, point) => this.zoom(factor, point),
      pan: (right, down) => this.moveTo(this.x - right / this.scale, this.y - down / this.scale),
      tap: (point) => this.patchAt(point) && choose(this.patchAt(point)),
    });
    addTip(this.drawing, (event) => {
      const patch = this.patchAt(pointIn(this.drawing, event));
      this.drawing.style.cursor = patch ? "pointer" : "";
      return patch && tip(patch);
    });
    const measure = () => box.clientWidth && this.resize(box.clientWidth, box.clientHeight);
    new ResizeObserver(measure).observe(box);
    measure();
    return this;
  }

  resize(width, height) {
    const isWhole = this.slide && !(this.scale > this.leastScale);
    Object.assign(this, { width, height });
    this.drawing.setAttribute("viewBox", `0 0 ${width} ${height}`);
    if (isWhole) this.fit();
    else if (this.slide) this.moveTo(this.x, this.y);
  }

  show(slide) {
    const [width, height] = slide.size;
    const { picture, lines, gaps, detail } = this.parts;
    Object.assign(this, { slide, placed: slide.patches.filter((patch) => patch.stretch), tiles: new Map(), painted: null });
    picture.replaceChildren(slide.picture ? svg("image", { href: slide.picture, width, height, preserveAspectRatio: "none" }) : "");
    lines.replaceChildren(svg("path", { d: pathThrough(slide.lines ?? []) }));
    gaps.replaceChildren(svg("path", { d: pathThrough(slide.gaps ?? []) }));
    detail.replaceChildren();
    this.fit();
  }

  get leastScale() {
    return Math.min((this.width - 24) / this.slide.size[0], (this.height - 24) / this.slide.size[1]);
  }

  fit() {
    this.scale = this.leastScale;
    this.moveTo(this.slide.size[0] / 2, this.slide.size[1] / 2);
    this.paint();
  }

  zoom(factor, point) {
    const [x, y] = this.toSlide(point);
    this.scale = clamp(this.scale * factor, this.leastScale, Math.max(3, this.leastScale));
    this.moveTo(x - (point[0] - this.width / 2) / this.scale, y - (point[1] - this.height / 2) / this.scale);
    this.paint();
  }

  moveTo(x, y) {
    [this.x, this.y] = [clamp(x, 0, this.slide.size[0]), clamp(y, 0, this.slide.size[1])];
    this.world.setAttribute("transform", `translate(${this.toScreen([0, 0])}) scale(${this.scale})`);
    this.drawDetail();
  }

  toScreen([x, y]) {
    return [(x - this.x) * this.scale + this.width / 2, (y - this.y) * this.scale + this.height / 2];
  }

  toSlide([x, y]) {
    return [(x - this.width / 2) / this.scale + this.x, (y - this.height / 2) / this.scale + this.y];
  }

  onScreen(patch, margin = 0) {
    if (!patch?.stretch) return undefined;
    const [x, y] = this.toScreen(middleOf(patch.stretch));
    return x > -margin && x < this.width + margin && y > -margin && y < this.height + margin ? [x, y] : undefined;
  }

  // The band runs outside the keratin, so that it hides no epidermis.
  bandOf(patch) {
    if (!patch.corners) return patch.stretch;
    const [lift, turn] = [0.42 * sideOf(patch) + BAND_PX / 2 / this.scale, (patch.angle * Math.PI) / 180];
    return patch.stretch.map(([x, y]) => [Math.round(x - lift * Math.sin(turn)), Math.round(y - lift * Math.cos(turn))]);
  }

  patchAt(point) {
    const [x, y] = this.toSlide(point);
    const gapTo = (points) => Math.hypot(middleOf(points)[0] - x, middleOf(points)[1] - y);
    const gaps = this.placed.map((patch) => Math.min(gapTo(patch.stretch), gapTo(this.bandOf(patch))));
    const nearest = indexOfLeast(gaps);
    const patch = this.placed[nearest];
    return patch && gaps[nearest] < Math.max(16 / this.scale, sideOf(patch) / 2) ? patch : undefined;
  }

  paint() {
    if (!this.slide) return;
    if (this.painted?.scale !== this.scale) this.painted = { scale: this.scale, pieces: [] };
    // In pieces, so that a change to one patch does not have thousands drawn again.
    const { pieces } = this.painted;
    if (!pieces.length) this.parts.band.replaceChildren();
    for (let at = 0; at * PIECE < this.placed.length; at++) {
      const own = this.placed.slice(at * PIECE, (at + 1) * PIECE);
      const piece = (pieces[at] ??= { group: this.parts.band.appendChild(svg("g")) });
      if (piece.colours === (piece.colours = own.map(this.colourOf).join())) continue;
      piece.group.replaceChildren(...pathsByColour(own, this.colourOf, (patch) => pathThrough([this.bandOf(patch)]), "stroke"));
    }
    this.drawSpecks();
    this.world.setAttribute("stroke-width", BAND_PX);
    this.drawFrame();
    this.ruler.replaceChildren();
    if (!this.slide.picture) return;
    this.ruler.append(...scaleBar(this.scale, this.width, this.height));
  }

  // A run so short that its neighbours would cover it is drawn again above them, the rarest colour last.
  drawSpecks() {
    const counts = tally(this.placed.map(this.colourOf));
    const extent = ({ stretch }) => Math.hypot(stretch.at(-1)[0] - stretch[0][0], stretch.at(-1)[1] - stretch[0][1]);
    const specks = runsOf(this.placed, (patch, before) => this.colourOf(patch) === this.colourOf(before))
      .filter((run) => run.length * extent(run[0]) * this.scale < 2 * BAND_PX).flat()
      .sort((a, b) => counts.get(this.colourOf(b)) - counts.get(this.colourOf(a)));
    this.parts.specks.replaceChildren(...pathsByColour(specks, this.colourOf, (patch) => pathThrough([this.bandOf(patch)]), "stroke"));
  }

  mark(patch) {
    this.chosen = patch;
    if (!this.slide) return;
    if (patch.stretch && this.scale > this.leastScale && !this.onScreen(patch, -30)) this.moveTo(...middleOf(patch.stretch));
    this.drawFrame();
  }

  // A patch too small to see gets a ring.
  drawFrame() {
    const patch = this.chosen;
    let shape = "";
    if (patch?.corners && sideOf(patch) * this.scale > 18) shape = `M${patch.corners.join(" ")}Z`;
    else if (patch?.stretch) {
      const [[x, y], r] = [middleOf(patch.stretch), 10 / this.scale];
      shape = `M${x - r},${y}a${r},${r} 0 1 0 ${2 * r},0a${r},${r} 0 1 0 ${-2 * r},0`;
    }
    this.frame.setAttribute("d", shape);
  }

  drawDetail() {
    const isNear = (patch) => sideOf(patch) * this.scale > DETAIL_FROM_PX && this.onScreen(patch, sideOf(patch) * this.scale);
    const tiles = new Map(this.placed.filter(isNear).slice(0, MOST_DETAILED).map((patch) =>
      [patch, this.tiles.get(patch) ?? this.parts.detail.appendChild(tileOf(patch))]));
    for (const [patch, tile] of this.tiles) if (!tiles.has(patch)) tile.remove();
    this.tiles = tiles;
    this.parts.lines.style.display = tiles.size ? "none" : "";
  }
}

const pathThrough = (lines) => lines.map((line) => `M${line.join(" ")}`).join("");
const middleOf = (points) => points[points.length >> 1];
const sideOf = ({ corners }) => (corners ? Math.hypot(corners[1][0] - corners[0][0], corners[1][1] - corners[0][1]) : 0);

function scaleBar(pixelsPerMicron, width, height) {
  const microns = roundStep(width / 5 / pixelsPerMicron);
  return [svg("rect", { x: 10, y: height - 12, width: microns * pixelsPerMicron, height: 3 }),
    svg("text", { x: 10, y: height - 17 }, microns < 1000 ? `${microns} µm` : `${microns / 1000} mm`)];
}

// The transform that lays the unit square on a patch's corners.
const ontoCorners = ([[x, y], right, , below]) => `matrix(${[right[0] - x, right[1] - y, below[0] - x, below[1] - y, x, y]})`;
// A patch's outlines are rings for each layer, in thousandths of its side. Its own sides bound no layer.
function outlinesOf(rings) {
  const isAlongSide = ([x], [other]) => Math.max(x, other) < 5 || Math.min(x, other) > 995;
  const step = (point, at, ring) => `${at && !isAlongSide(point, ring[at - 1]) ? "L" : "M"}${point}`;
  return svg("g", { class: "outlines", transform: "scale(0.001)" },
    ...["keratin", "epidermis"].map((layer) => svg("path", { class: layer, d: (rings?.[layer] ?? []).flatMap((ring) => ring.map(step)).join("") })));
}

const tileOf = ({ image, corners }) =>
  svg("image", { href: image, width: 1, height: 1, preserveAspectRatio: "none", transform: ontoCorners(corners) });
