// The slide on the screen. Plotly pans, zooms and draws the marks; two canvases lie under it.
"use strict";

const CLEAR = "rgba(0,0,0,0)";

class Stage {
  #frame = null;
  #isLaid = false;

  // `paint(overlay, width)` colours cells of about that width; `moved()` hears of every new view.
  constructor(paint, moved, clicked) {
    Object.assign(this, { paint, moved, looks: "[]", overlay: new Overlay(byId("overlay")) });
    this.node = byId("stage");
    this.size = [this.node.clientWidth, this.node.clientHeight];
    this.view = [0, 0, 1]; // the middle, and the slide's units in a pixel of the screen
    new ResizeObserver(() => {
      const size = [this.node.clientWidth, this.node.clientHeight];
      if (size.join() === this.size.join()) return;
      this.size = size;
      if (this.scene) this.goTo(this.view);
    }).observe(this.node);

    // Plotly covers the page while a button is down, so a click is told from a drag here.
    byId("axes").onpointerdown = (down) => {
      const up = ({ clientX, clientY }) => {
        if (Math.hypot(clientX - down.clientX, clientY - down.clientY) > 3) return;
        const { left, top } = this.node.getBoundingClientRect();
        clicked(this.overlay.cellAt(clientX - left, clientY - top));
      };
      addEventListener("pointerup", up, { once: true });
    };
  }

  open(scene) {
    Object.values(this.layers ?? {}).forEach((layer) => layer.want([]));
    const picture = (kind) => async (key, looks, signal) => {
      const response = await request(`${kind}/${scene.number}/${key}`, { signal }, { looks });
      return createImageBitmap(await response.blob());
    };
    const owners = (key, _, signal) => getArray(Int32Array, `owners/${scene.number}/${key}`, { signal });
    const redraw = () => this.redraw();
    this.layers = {
      pixels: new TileLayer(picture("pixels"), 2, redraw),
      drafts: new TileLayer(picture("draft"), 1, redraw),
      owners: new TileLayer(owners, 2, redraw),
    };
    Object.assign(this, { scene, looks: "[]" });
    this.overlay.picked = -1;
  }

  fit([x, y, width, height]) {
    const scale = 1.04 * Math.max(width / this.size[0], height / this.size[1]);
    return this.goTo([x + width / 2, y + height / 2, scale]);
  }

  zoom(factor) {
    return this.goTo(this.view.with(2, this.view[2] / factor));
  }

  async goTo(view) {
    this.#see(view);
    const [[x, y, scale], [width, height]] = [view, this.size];
    const [across, down] = [(scale * width) / 2, (scale * height) / 2];
    const layout = {
      ...{ width, height, margin: { l: 0, r: 0, t: 0, b: 0 }, paper_bgcolor: CLEAR, plot_bgcolor: CLEAR },
      ...{ dragmode: "pan", hovermode: false, showlegend: true },
      legend: { x: 0.995, y: 0.01, xanchor: "right", bgcolor: "#000b", font: { color: "white" } },
      xaxis: { visible: false, automargin: false, range: [x - across, x + across] },
      yaxis: { visible: false, automargin: false, range: [y + down, y - down] },
    };
    const config = { scrollZoom: true, displayModeBar: false, doubleClick: false, responsive: false };
    const axes = byId("axes");
    const isNew = !axes.on;
    await plot(axes, markTraces(byId("marks").checked ? this.scene.marks : []), layout, config);
    if (isNew) for (const name of ["plotly_relayouting", "plotly_relayout"]) axes.on(name, (to) => this.#follow(to));
  }

  #follow(to) {
    const [x0, x1, y0, y1] = ["x", "y"].flatMap((axis) => [0, 1].map((end) => to[`${axis}axis.range[${end}]`]));
    const [x, y, scale] = this.view;
    const or = (value, otherwise) => (Number.isFinite(value) ? value : otherwise);
    this.#see([or((x0 + x1) / 2, x), or((y0 + y1) / 2, y), or((x1 - x0) / this.size[0], scale)]);
  }

  #see(view) {
    this.view = view;
    this.redraw();
    this.moved();
  }

  // All changes of one frame are drawn together.
  redraw(onlyColours = false) {
    this.#isLaid &&= onlyColours;
    this.node.ariaBusy = true;
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      if (!this.scene) return;
      if (!this.#isLaid) this.#lay();
      this.#isLaid = true;
      this.paint(this.overlay, this.scene.diameter / this.view[2]);
      this.#showState();
    });
  }

  #lay() {
    const { scene, layers, looks } = this;
    const [width, height] = this.size;
    const tiles = this.#tilesInView();
    const hasLight = looks !== "[]";
    layers.owners.want(tiles);
    layers.pixels.want(hasLight && !scene.noPixels ? tiles : [], looks);
    const needsDraft = (tile) => scene.noPixels || (tile[0] >= DATA.draftsFrom && !layers.pixels.has(tileKey(tile)));
    layers.drafts.want(hasLight ? tiles.filter(needsDraft) : [], looks);

    const pen = Object.assign(byId("light"), { width, height }).getContext("2d");
    pen.imageSmoothingEnabled = this.view[2] > scene.unit / 3; // pixels are shown as such when large
    const owners = [];
    for (const tile of tiles) {
      const at = this.#placeOf(tile);
      const found = layers.owners.nearest(tile, scene.top);
      if (found) owners.push({ ...found, at });
      const worth = (part) => (part.look === looks ? 0 : 0.75) + part.up;
      const parts = [layers.pixels, layers.drafts].map((layer) => layer.nearest(tile, scene.top));
      const [best] = parts.filter(Boolean).sort((a, b) => worth(a) - worth(b));
      if (!best || !hasLight) continue;
      const { content, x, y, side } = best;
      pen.drawImage(content, x, y, side, side, at.left, at.top, at.right - at.left, at.bottom - at.top);
    }
    this.overlay.lay(owners, width, height);
  }

  #showState() {
    const { scene, layers } = this;
    const all = Object.values(layers);
    const fault = all.find((layer) => layer.fault)?.fault;
    const isDraft = !layers.pixels.isWhole && this.level >= DATA.draftsFrom;
    const notes = [
      fault,
      !scene.box && "This table has no positions, so there is no map.",
      scene.noPixels && `Each cell is shown in its mean. ${scene.noPixels}`,
      isDraft && "Reading the pixels. Until they come, each cell is shown in its mean.",
    ];
    byId("stage-note").textContent = notes.find(Boolean) ?? "";
    this.node.ariaBusy = !fault && !all.every((layer) => layer.isWhole);
    this.node.dataset.drawn = layers.owners.isWhole && layers.drafts.isWhole && (isDraft || layers.pixels.isWhole);
  }

  get level() {
    return Math.min(this.scene.top, Math.max(0, Math.round(Math.log2(this.view[2] / this.scene.unit))));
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
      Math.round((this.scene.box[axis] + count * side - this.view[axis]) / this.view[2] + this.size[axis] / 2);
    return { left: at(0, column), right: at(0, column + 1), top: at(1, row), bottom: at(1, row + 1) };
  }
}
