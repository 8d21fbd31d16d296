// The slide on the screen: its pixels, its cells and its nuclei, each on a canvas.
"use strict";

const MOST_ZOOM = 40; // pixels of the screen for one of the slide

class Stage {
  #frame = null;
  #isLaid = false;
  #pen = null;

  // `paint(overlay, width)` colours cells of about that width; `moved()` hears of every new view.
  constructor(paint, moved, clicked) {
    // `looks` is null while what the canvases hold is not what the page names.
    Object.assign(this, { paint, moved, clicked, looks: null, node: byId("stage"), guides: new Guides(this) });
    [this.overlay, this.nuclei] = ["overlay", "nuclei"].map((id) => new Overlay(byId(id)));
    this.size = [this.node.clientWidth, this.node.clientHeight];
    this.view = [0, 0, 1]; // the middle, and the slide's units in a pixel of the screen
    new ResizeObserver(() => {
      this.size = [this.node.clientWidth, this.node.clientHeight];
      this.redraw();
    }).observe(this.node);
    this.#watchPointer(byId("axes"));
  }

  open(scene) {
    Object.values(this.layers ?? {}).forEach((layer) => layer.want([]));
    const picture = (kind) => async (key, looks, signal) => {
      const response = await request(`${kind}/${scene.number}/${key}`, { signal }, { looks });
      return createImageBitmap(await response.blob());
    };
    const cells = (kind) => (key, _, signal) => fetchArray(Int32Array, `${kind}/${scene.number}/${key}`, { signal });
    const redraw = () => this.redraw();
    this.layers = {
      pixels: new TileLayer(picture("pixels"), 2, redraw),
      drafts: new TileLayer(picture("draft"), 1, redraw),
      owners: new TileLayer(cells("owners"), 2, redraw),
      nuclei: new TileLayer(cells("nuclei"), 1, redraw),
    };
    this.scene = scene;
    this.overlay.picked = -1;
    this.guides.open(scene);
  }

  show(looks) {
    this.looks = looks;
    this.node.classList.toggle("stale", looks === null || this.node.classList.contains("stale"));
    this.redraw();
  }

  // Until it is called with nothing, a drag draws a line for `done` and does not move the slide.
  draw(done, colour) {
    this.#pen = done;
    this.node.classList.toggle("drawing", Boolean(done));
    byId("pen-line").setAttribute("stroke", colour ?? "none");
    byId("pen-line").removeAttribute("d");
  }

  onSlide(x, y) {
    return [x, y].map((value, axis) => this.view[axis] + (value - this.size[axis] / 2) * this.view[2]);
  }

  fit([x, y, width, height], room = 1.04) {
    this.goTo([x + width / 2, y + height / 2, room * Math.max(width / this.size[0], height / this.size[1])]);
  }

  // The place under `at`, on the screen, stays where it is.
  zoom(factor, at = this.size.map((side) => side / 2)) {
    const [fixed, scale] = [this.onSlide(...at), this.#allowed(this.view[2] / factor)];
    this.goTo([...fixed.map((value, axis) => value - (at[axis] - this.size[axis] / 2) * scale), scale]);
  }

  move(across, down) {
    const [x, y, scale] = this.view;
    this.goTo([x + across * scale, y + down * scale, scale]);
  }

  goTo([x, y, scale]) {
    const box = this.scene?.box ?? [x, y, 0, 0];
    const within = (value, axis) => Math.min(Math.max(value, box[axis]), box[axis] + box[2 + axis]);
    this.view = [within(x, 0), within(y, 1), this.#allowed(scale)];
    this.redraw();
    this.moved();
  }

  #allowed(scale) {
    if (!this.scene?.box) return scale;
    const whole = Math.max(this.scene.box[2] / this.size[0], this.scene.box[3] / this.size[1]);
    return Math.max(this.scene.unit / MOST_ZOOM, Math.min(scale, 2 * whole));
  }

  #watchPointer(node) {
    let path = null; // where the pointer has been since its button went down
    const at = ({ clientX, clientY }) => {
      const { left, top } = node.getBoundingClientRect();
      return [clientX - left, clientY - top];
    };
    node.onpointerdown = (event) => {
      if (event.button) return;
      node.setPointerCapture(event.pointerId);
      path = [at(event)];
    };
    node.onpointermove = (event) => {
      const [x, y] = at(event);
      byId("place").textContent = this.scene?.box ? this.onSlide(x, y).map(Math.round).join(", ") : "";
      const [lastX, lastY] = path?.at(-1) ?? [x, y];
      if (!path || Math.hypot(x - lastX, y - lastY) <= (path.length > 1 && !this.#pen ? 0 : 3)) return;
      path.push([x, y]);
      if (this.#pen) byId("pen-line").setAttribute("d", `M${path.map((place) => this.onSlide(...place)).join("L")}Z`);
      else this.move(lastX - x, lastY - y);
    };
    node.onpointerup = () => {
      byId("pen-line").removeAttribute("d");
      if (path && this.#pen) this.#pen(path.map((place) => this.onSlide(...place)));
      else if (path?.length === 1) this.clicked(this.overlay.cellAt(...path[0].map((value) => value * this.density)));
      path = null;
    };
    node.onpointercancel = () => (path = null);
    node.onwheel = (event) => {
      event.preventDefault();
      if (!path) this.zoom(2 ** (-event.deltaY / (event.deltaMode ? 9 : 300)), at(event));
    };
  }

  // Pixels of the canvases in one of the page.
  get density() {
    return Math.min(2, devicePixelRatio);
  }

  // All changes of one frame are drawn together.
  redraw(onlyColours = false) {
    this.#isLaid &&= onlyColours;
    this.node.ariaBusy = true;
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      if (!this.scene || this.looks === null) return void (byId("stage-note").textContent = "Loading\u2026");
      this.node.classList.remove("stale");
      if (!this.#isLaid) this.#lay();
      this.#isLaid = true;
      this.paint(this.overlay, this.scene.diameter / this.view[2]);
      this.guides.place();
      this.#showState();
    });
  }

  #lay() {
    const { scene, layers, looks } = this;
    const [width, height] = this.size.map((side) => Math.max(1, Math.round(side * this.density)));
    const tiles = this.#tilesInView();
    const hasLight = looks !== "[]";
    const hasNuclei = byId("nuclear").checked && scene.hasNuclei && this.level < DATA.draftsFrom;
    layers.owners.want(tiles);
    layers.nuclei.want(hasNuclei ? tiles : []);
    layers.pixels.want(hasLight && !scene.noPixels ? tiles : [], looks);
    const needsDraft = (tile) => scene.noPixels || (tile[0] >= DATA.draftsFrom && !layers.pixels.has(tileKey(tile)));
    layers.drafts.want(hasLight ? tiles.filter(needsDraft) : [], looks);

    const pen = Object.assign(byId("light"), { width, height }).getContext("2d");
    pen.imageSmoothingEnabled = this.view[2] > scene.unit / 3; // pixels are shown as such when large
    const [owners, nuclei] = [[], []];
    // A tile in another contrast may stand in for a moment, but never one of other channels.
    const channelsOf = (look) => JSON.parse(look).map((each) => each.slice(0, 2)).join();
    const isFit = (look) => channelsOf(look) === channelsOf(looks);
    for (const tile of tiles) {
      const at = this.#placeOf(tile);
      const found = layers.owners.nearest(tile, scene.top);
      if (found) owners.push({ ...found, at });
      const inner = hasNuclei && layers.nuclei.nearest(tile, scene.top);
      if (inner) nuclei.push({ ...inner, at });
      const worth = (part) => (part.look === looks ? 0 : 0.75) + part.up;
      const parts = [layers.pixels, layers.drafts].map((layer) => layer.nearest(tile, scene.top, isFit));
      const [best] = parts.filter(Boolean).sort((a, b) => worth(a) - worth(b));
      if (!best || !hasLight) continue;
      const { content, x, y, side } = best;
      pen.drawImage(content, x, y, side, side, at.left, at.top, at.right - at.left, at.bottom - at.top);
    }
    this.overlay.lay(owners, width, height);
    byId("nuclei").hidden = !hasNuclei;
    if (!hasNuclei) return;
    this.nuclei.lay(nuclei, width, height);
    this.nuclei.paint(() => packedColour("#ffffff"), { edge: 190, inside: 0 });
  }

  #showState() {
    const { scene, layers } = this;
    const all = Object.values(layers);
    const fault = all.find((layer) => layer.fault)?.fault;
    const isDraft = !layers.pixels.isWhole && this.level >= DATA.draftsFrom;
    const notes = [
      fault && `${fault} Trying again.`,
      !scene.box && "This table has no positions, so there is no map.",
      scene.noPixels && `Each cell is shown in its mean. ${scene.noPixels}`,
      isDraft && "Reading the pixels. Until they come, each cell is shown in its mean.",
    ];
    byId("stage-note").textContent = notes.find(Boolean) ?? "";
    this.node.ariaBusy = !all.every((layer) => layer.isWhole);
    this.node.dataset.drawn = layers.owners.isWhole && layers.drafts.isWhole && (isDraft || layers.pixels.isWhole);
  }

  get level() {
    return Math.min(this.scene.top, Math.max(0, Math.round(Math.log2(this.view[2] / this.density / this.scene.unit))));
  }

  // The middle ones first.
  #tilesInView() {
    const { box, unit } = this.scene;
    if (!box) return [];
    const side = DATA.side * unit * 2 ** this.level;
    const [columns, rows] = [0, 1].map((axis) => {
      const [middle, half] = [this.view[axis] - box[axis], (this.view[2] * this.size[axis]) / 2];
      const first = Math.max(0, Math.floor((middle - half) / side));
      const end = Math.ceil(Math.min(box[2 + axis], middle + half) / side);
      return Array.from({ length: end - first }, (_, i) => [first + i, (first + i + 0.5) * side - middle]);
    });
    const tiles = rows.flatMap(([row, dy]) => columns.map(([column, dx]) => [Math.hypot(dx, dy), column, row]));
    return tiles.sort((a, b) => a[0] - b[0]).map((tile) => tile.with(0, this.level));
  }

  #placeOf([level, column, row]) {
    const side = DATA.side * this.scene.unit * 2 ** level;
    const at = (axis, count) =>
      Math.round(this.density * ((this.scene.box[axis] + count * side - this.view[axis]) / this.view[2] + this.size[axis] / 2));
    return { left: at(0, column), right: at(0, column + 1), top: at(1, row), bottom: at(1, row + 1) };
  }
}
