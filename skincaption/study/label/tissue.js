// The slide at its own resolution, turned upright at the chosen patch. Without the slide, the patch alone.
//
// The map of a slide that is at hand comes with a `scan`. OpenSeadragon is given the map's own microns.
const FIELD_SHARE = 0.85; // of the view's shorter side, which the patch fills at first
const ABOVE_PATCH_PX = 8; // so the rest of the view goes to the tissue below

class Tissue {
  constructor(box) {
    this.box = box;
    this.viewer = OpenSeadragon({
      element: byId("slide-view"), drawer: "canvas", showNavigationControl: false, keyboardNavEnabled: false, tabIndex: -1,
      immediateRender: true, animationTime: 0.2, maxTilesPerFrame: 8, preserveImageSizeOnResize: true, visibilityRatio: 0,
      imageLoaderLimit: 4, // of the browser's six connections, so that saving never waits for tiles
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
    });
    this.viewer.addHandler("update-viewport", () => this.drawMarks());
    this.viewer.addHandler("tile-load-failed", () => this.say("Part of the slide could not be read."));
    new ResizeObserver(() => this.drawMarks()).observe(box);
    byId("zooming").append(
      button("+", "Zoom in on the tissue", () => this.viewer.viewport.zoomBy(2).applyConstraints()),
      button("−", "Zoom out of the tissue", () => this.viewer.viewport.zoomBy(0.5).applyConstraints()),
      button("1:1", "One pixel of the slide for each of the screen", () => this.goToPatch(1 / this.scan.mpp)),
      button("Patch", "Back to the whole patch", () => this.goToPatch(this.patchScale)));
  }

  get isPlaced() {
    return Boolean(this.scan && this.patch.corners);
  }

  // In pixels a micron.
  get patchScale() {
    return (FIELD_SHARE * Math.min(this.box.clientWidth, this.box.clientHeight)) / sideOf(this.patch);
  }

  show(patch) {
    if (patch.slide !== this.patch?.slide) {
      this.scan = this.isZoomed = undefined;
      this.viewer.close();
      this.say("");
    }
    this.patch = patch;
    byId("image").src = patch.image;
    byId("outline-choice").hidden = !patch.outlines?.epidermis;
    byId("outlines").replaceChildren(outlinesOf(patch.outlines));
    this.box.classList.toggle("scanned", this.isPlaced);
    // Within a slide, the zoom stays as it was left.
    if (this.isPlaced) this.goToPatch(this.isZoomed ? this.viewer.viewport.getZoom() * this.box.clientWidth : this.patchScale);
    this.drawMarks();
  }

  // Once the map of the shown slide has come.
  async open(slide) {
    const { scan, message, patches: [first] } = slide;
    this.say(message);
    if (!scan) return this.show(this.patch);
    const [[width, height], [left, top]] = [scan.size, scan.origin];
    const maxLevel = Math.ceil(Math.log2(Math.max(width, height)));
    await new Promise((success) => this.viewer.addTiledImage({ x: -left, y: -top, width: width * scan.mpp, success, tileSource: {
      width, height, tileSize: scan.tile, tileOverlap: 1, maxLevel, minLevel: maxLevel - scan.halvings,
      getTileUrl: (level, column, row) => `tile/${maxLevel - level}/${column}/${row}?name=${encodeURIComponent(first.name)}`,
    } }));
    if (slide !== this.patch.slide) return;
    this.scan = scan;
    // The widest view is six of the coarsest tiles, and the closest has 60 pixels of the slide.
    this.viewer.viewport.minZoomLevel = 1 / (scan.mpp * Math.min(6 * scan.tile * 2 ** scan.halvings, 2 * Math.max(width, height)));
    this.viewer.viewport.maxZoomLevel = 1 / (scan.mpp * 60);
    this.show(this.patch);
  }

  // At any zoom, the epidermis lies where it does when the whole patch is in view.
  goToPatch(scale) {
    const { viewport } = this.viewer;
    const { stretch, corners, angle } = this.patch;
    const [line, ...around] = [middleOf(stretch), ...corners].map((point) => new OpenSeadragon.Point(...point));
    const reach = Math.max(...around.map((corner) => line.minus(corner).rotate(angle).y));
    const down = (this.box.clientHeight / 2 - ABOVE_PATCH_PX - reach * this.patchScale) / scale;
    viewport.setRotation(angle, true);
    viewport.zoomTo(scale / this.box.clientWidth, null, true);
    viewport.panTo(line.plus(new OpenSeadragon.Point(0, down).rotate(-angle)), true);
    this.isZoomed = true;
  }

  say(message) {
    byId("no-slide").hidden = !(byId("no-slide").textContent = message ?? "");
  }

  // The patch's frame and outlines, and the scale bar.
  drawMarks() {
    const { clientWidth: width, clientHeight: height } = this.box;
    const side = Math.min(width, height);
    const corners = this.isPlaced
      ? this.patch.corners.map((corner) => this.viewer.viewport.pixelFromPoint(new OpenSeadragon.Point(...corner), true)).map(({ x, y }) => [x, y])
      : [[-1, -1], [1, -1], [1, 1], [-1, 1]].map(([x, y]) => [(width + x * side) / 2, (height + y * side) / 2]);
    const microns = this.isPlaced ? sideOf(this.patch) : this.patch?.field;
    byId("marks").setAttribute("transform", ontoCorners(corners));
    byId("ruler").replaceChildren(...(microns && side ? scaleBar(sideOf({ corners }) / microns, width, height) : []));
  }
}
