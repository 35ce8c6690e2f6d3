// The epidermis unrolled, with a track for each layer below it. Only what is in view is in the document.
//
// Neighbours overlap, so each patch shows only its middle: `slide.share` of its width. A patch with `afterGap`
// does not join the one before. `look` gives a cell's text, colour and kind. If `drag` is given, it is told of
// a drag along a track: the first and last patch, the layer, and whether the drag has ended.
const STRIP_HEIGHTS = [40, 72, 128, 192, 256];
const EDGE_PX = 30;

class Strip {
  constructor(box, options) {
    Object.assign(this, { box, height: innerHeight > 1000 && innerWidth > 1400 ? 192 : 128, columns: new Map() }, options);
    this.overview = new Overview(options);
    this.tissue = html("div", { class: "tissue" });
    this.tracks = this.layers.map((layer) => html("div", { class: "track", "data-layer": layer.name }));
    this.cursor = html("div", { class: "cursor" });
    this.selection = html("div", { class: "selection" });
    this.roll = html("div", { class: "roll" }, this.tissue, ...this.tracks, this.selection, this.cursor);
    this.scroller = html("div", { class: "scroller", tabindex: -1, onscroll: () => this.drawInView() }, this.roll);
    box.append(
      html("div", { class: "hint" }, "Whole slide"), this.overview.box,
      html("div", { class: "names" },
        html("div", { class: "sizes" },
          button("+", "Enlarge the strip", () => this.enlarge(1)), button("−", "Shrink the strip", () => this.enlarge(-1))),
        ...this.layers.map((layer) => html("div", {}, title(layer.name)))),
      this.scroller);
    this.listen();
    new ResizeObserver(() => this.slide && this.paint()).observe(this.scroller);
  }

  listen() {
    const { roll, scroller } = this;
    scroller.addEventListener("wheel", (event) => {
      if (event.ctrlKey || Math.abs(event.deltaY) <= Math.abs(event.deltaX) || !this.drag) return;
      event.preventDefault();
      scroller.scrollLeft += event.deltaY;
    }, { passive: false });
    addTip(roll, (event) => this.tip(this.patchAt(event.clientX)));
    roll.onclick = (event) => this.hasDragged || this.choose(this.patchAt(event.clientX), event.shiftKey);
    roll.onpointerdown = (event) => {
      const layer = this.layers[this.tracks.indexOf(event.target.closest(".track"))];
      this.hasDragged = false;
      if (this.drag && !event.button && (layer || event.pointerType === "mouse")) this.followDrag(event, layer);
    };
  }

  followDrag(start, layer) {
    const { roll, scroller } = this;
    const first = this.patchAt(start.clientX);
    let [x, last] = [start.clientX, first];
    const reach = () => {
      if (this.patchAt(x) === last) return;
      [last, this.hasDragged] = [this.patchAt(x), true];
      this.drag(first, last, layer, false);
    };
    const scrolling = setInterval(() => {
      if (!this.hasDragged) return;
      const { left, right } = scroller.getBoundingClientRect();
      scroller.scrollLeft += Math.max(x - right + EDGE_PX, 0) + Math.min(x - left - EDGE_PX, 0);
      reach();
    }, 30);
    roll.setPointerCapture(start.pointerId);
    roll.onpointermove = (event) => {
      x = event.clientX;
      reach();
    };
    roll.onpointerup = roll.onpointercancel = (event) => {
      clearInterval(scrolling);
      roll.onpointermove = roll.onpointerup = roll.onpointercancel = null;
      if (this.hasDragged && event.type === "pointerup") this.drag(first, last, layer, true);
    };
  }

  get pitch() {
    return Math.max(Math.round(this.height * this.slide.share), 3);
  }

  // Beyond an end of the view, the last patch in view: nobody should caption tissue that they have not seen.
  patchAt(clientX) {
    const { left, right } = this.scroller.getBoundingClientRect();
    const along = clamp(clientX, left, right - 1) - left + this.scroller.scrollLeft;
    return this.slide.patches[Math.min(Math.floor(along / this.pitch), this.slide.patches.length - 1)];
  }

  enlarge(steps) {
    this.height = STRIP_HEIGHTS[STRIP_HEIGHTS.indexOf(this.height) + steps] ?? this.height;
    this.show(this.slide);
    this.mark(...this.marked);
  }

  show(slide) {
    this.slide = slide;
    this.columns.clear();
    this.tissue.replaceChildren();
    this.scroller.scrollLeft = 0;
    this.box.style.setProperty("--height", `${this.height}px`);
    this.box.style.setProperty("--pitch", `${this.pitch}px`);
    this.roll.style.width = `${slide.patches.length * this.pitch}px`;
    this.paint();
  }

  paint() {
    this.overview.paint(this.slide);
    this.drawInView();
  }

  // `index` is the chosen patch, and the selection runs from it to `anchor`.
  mark(index, anchor = index) {
    const { pitch, scroller } = this;
    this.marked = [index, anchor];
    this.cursor.style.left = `${index * pitch}px`;
    this.selection.hidden = index === anchor;
    this.selection.style.cssText = this.span(Math.min(index, anchor), Math.max(index, anchor));
    if (this.roll.onpointermove) return;
    const margin = Math.min(3 * pitch, scroller.clientWidth / 3);
    const x = (index + 0.5) * pitch - scroller.scrollLeft;
    if (x < 0 || x > scroller.clientWidth) scroller.scrollLeft += x - scroller.clientWidth / 2;
    else if (!this.roll.matches(":hover")) scroller.scrollLeft += x - clamp(x, margin, scroller.clientWidth - margin);
    this.drawInView();
  }

  span(first, last) {
    return `left: ${first * this.pitch}px; width: ${(last - first + 1) * this.pitch}px`;
  }

  drawInView() {
    const { patches } = this.slide;
    const [start, count] = [this.scroller.scrollLeft / this.pitch, this.scroller.clientWidth / this.pitch];
    const inView = range(Math.floor(start), Math.min(Math.ceil(start + count), patches.length - 1));
    this.overview.frame(start, count);

    const columns = new Map(inView.map((index) => [index, this.columns.get(index) ?? this.tissue.appendChild(
      html("img", { src: patches[index].image, alt: "", draggable: false, style: this.span(index, index),
        class: patches[index].afterGap ? "after-gap" : "" }))]));
    for (const [index, column] of this.columns) if (!columns.has(index)) column.remove();
    this.columns = columns;
    this.tracks.forEach((track, row) => {
      const runs = this.runs(inView, this.layers[row]);
      const isSame = runs.length === track.children.length && runs.every((run, at) => run.isEqualNode(track.children[at]));
      if (!isSame) track.replaceChildren(...runs);
    });
  }

  // Neighbours that look alike share one cell, which has room for the finding's name.
  runs(indices, layer) {
    const cells = indices.map((index) => ({ index, ...this.look(this.slide.patches[index], layer) }));
    const joins = (cell, before) => !this.slide.patches[cell.index].afterGap && cell.text === before.text && cell.kind === before.kind;
    return runsOf(cells, joins).filter(([first]) => first.colour).map((run) => {
      const { text, colour, kind, index } = run[0];
      const { scrollLeft, clientWidth } = this.scroller;
      const room = Math.min((index + run.length) * this.pitch, scrollLeft + clientWidth) - Math.max(index * this.pitch, scrollLeft);
      const lines = linesWithin(text, room - 9);
      const classes = ["run", kind, isDark(colour) ? "dark" : "", lines.length > 1 ? "wrapped" : ""];
      return html("div", { class: classes.join(" "), style: `${this.span(index, run.at(-1).index)}; --colour: ${colour}` },
        html("span", {}, lines.join("\n")));
    });
  }
}

// A name is shown whole, on one line or on two small ones, or else not at all: a piece of it could be misread.
const measuring = html("canvas").getContext("2d");

function linesWithin(text, width) {
  const fits = (lines) => {
    measuring.font = `${lines.length > 1 ? 10 : 12}px system-ui, sans-serif`;
    return lines.every((line) => measuring.measureText(line).width <= width);
  };
  const words = text.split(" ");
  const halves = range(1, words.length - 1).map((at) => [words.slice(0, at).join(" "), words.slice(at).join(" ")]);
  const imbalance = ([first, second]) => Math.abs(first.length - second.length);
  return [[text], ...halves.sort((a, b) => imbalance(a) - imbalance(b))].find(fits) ?? [];
}

function isDark(colour) {
  const [red, green, blue] = channelsOf(colour);
  return 0.3 * red + 0.59 * green + 0.11 * blue < 135;
}
