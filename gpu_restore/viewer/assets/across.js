// One marker in all samples, each divided by its background, and one gate for them all.
"use strict";

const ACROSS_MARGIN = { l: 130, r: 14, t: 18, b: 42 };
const [ACROSS_BINS, PICTURED] = [120, 8];
const middle = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

class Across {
  #checked = new Set(DATA.checked);
  #loaded = new Map();
  #rows = []; // the squares that have a distribution
  #pictures = new AbortController();
  #timer = null;

  constructor(squares, inspector) {
    Object.assign(this, { squares, inspector, isOpen: false });
    this.queue = [...DATA.markers.keys()].sort((a, b) => (DATA.doubts[b] ?? 1) - (DATA.doubts[a] ?? 1));
    byId("across").onclick = () => this.toggle();
    watchHandle(byId("across-handle"), ACROSS_MARGIN, () => this, (multiple) => this.#setAll(multiple));
    GATES.addEventListener("change", () => this.isOpen && this.#rows.length && this.#showGates());
  }

  // The first time, it starts with the most doubtful marker that is not checked yet.
  toggle(staysOnMarker = Boolean(this.axis)) {
    byId("across").ariaPressed = this.isOpen = !this.isOpen;
    byId("cohort").hidden = !this.isOpen;
    const next = this.isOpen && !staysOnMarker && this.queue.find((column) => !this.#checked.has(DATA.markers[column]));
    return Number.isInteger(next) ? this.#choose(next) : this.inspector.choose(this.inspector.chosen);
  }

  // Going on from a marker is what makes it checked.
  step(by) {
    const { column, marker } = this.inspector.chosen;
    if (by > 0 && this.#rows.length) {
      this.#checked.add(marker);
      insist(() => post("checked", marker));
    }
    return this.#choose(this.queue.at((this.queue.indexOf(column) + by) % this.queue.length));
  }

  // The usual gate, in backgrounds, of the samples that the line moves.
  get level() {
    const gated = this.#rows.filter((square) => square.level);
    const free = gated.filter((square) => !GATES.own(square));
    return middle((free.length ? free : gated).map((square) => square.level / square.unit)) ?? null;
  }

  async show({ column, marker, inColumn }) {
    if (!this.isOpen) return;
    const place = this.queue.indexOf(column);
    byId("progress").textContent = `${place + 1} of ${counted(this.queue.length, "marker")}`;
    const chips = this.queue.map((each) => {
      const name = `${this.#checked.has(DATA.markers[each]) ? "\u2713 " : ""}${DATA.markers[each]}`;
      return element("button", { className: "chip", ariaPressed: each === column, onclick: () => this.#choose(each) }, name);
    });
    byId("queue").replaceChildren(...chips);
    chips[place].scrollIntoView({ block: "nearest" });
    [this.#rows, byId("cohort").ariaBusy] = [[], true];
    this.#dropPictures();
    await this.#load(column);
    if (this.inspector.chosen.column !== column) return;
    this.#rows = inColumn.filter((square) => square.wide && square.unit);
    byId("across-plot").parentNode.hidden = !this.#rows.length;
    byId("near").replaceChildren(this.#rows.length ? "" : `No sample has a threshold for ${marker}.`);
    if (this.#rows.length) await this.#draw(marker);
    byId("cohort").ariaBusy = false;
    this.#load(this.queue[(place + 1) % this.queue.length]);
  }

  #choose(column) {
    const doubtful = this.inspector.tour.find((square) => square.column === column);
    return this.inspector.choose(doubtful ?? this.squares[0][column]);
  }

  // These are of fewer cells than a chosen square's own, so they are kept apart.
  #load(column) {
    const load = async () => {
      const { ranks, squares } = await inflate((await getJson(`across/${column}`)).packed);
      squares.forEach((content, row) => (this.squares[row][column].wide = content && new Square(row, column, content, ranks)));
    };
    if (!this.#loaded.has(column)) this.#loaded.set(column, load());
    return this.#loaded.get(column);
  }

  async #draw(marker) {
    const rows = this.#rows;
    const ends = (side) => rows.map(({ wide, unit }) => wide.axis.value(wide.axis[side]) / unit).sort((a, b) => a - b);
    const [low, high] = [ends("low")[Math.floor(rows.length / 10)], ends("high")[Math.floor(rows.length * 0.9)]];
    this.axis = new Axis(0.5, Math.asinh(low / 0.5), Math.asinh(high / 0.5));
    const bins = rows.map(({ wide, unit }) => wide.histogram(this.axis, ACROSS_BINS, unit));
    const z = bins.map(({ y }) => ((peak) => y.map((share) => (Math.max(0, share) / peak) ** 0.4))(Math.max(...y) || 1));
    const colorscale = [[0, "white"], [1, "#003c69"]];
    const every = Math.ceil(rows.length / 20);
    const named = [...rows.keys()].filter((i) => i % every === 0);
    const layout = {
      margin: ACROSS_MARGIN,
      showlegend: false,
      xaxis: { ...this.axis.layout(`${marker} over each sample's background`, 900), automargin: false },
      yaxis: {
        ...{ automargin: false, fixedrange: true, range: [rows.length - 0.5, -0.5], showgrid: false },
        ...{ tickvals: named, ticktext: named.map((i) => shortName(rows[i].sample.name, 17)) },
      },
    };
    const heat = { type: "heatmap", x: bins[0].x, z, zmin: 0, zmax: 1, colorscale, showscale: false, hoverinfo: "none" };
    const text = rows.map(({ sample }) => sample.name);
    const gates = { mode: "markers", x: [], y: [...rows.keys()], text, hovertemplate: "%{text}<extra></extra>" };
    const node = byId("across-plot");
    const isNew = !node.on;
    await plot(node, [heat, gates], layout, { displayModeBar: false });
    if (isNew) node.on("plotly_click", ({ points }) => this.inspector.choose(this.#rows[Math.round(points[0].y)]));
    if (this.#rows === rows) this.#showGates();
  }

  #showGates() {
    const [rows, { chosen }] = [this.#rows, this.inspector];
    const x = rows.map(({ level, unit }) => (level ? this.axis.place(level / unit) : null));
    const size = rows.map((square) => (square === chosen ? 11 : rows.length > 60 ? 4 : 7));
    const color = rows.map(({ state }) => (state === "manual" ? INK : ORANGE));
    Plotly.restyle(byId("across-plot"), { x: [x], marker: [{ size, color, opacity: 1 }] }, 1);
    const { axis, level } = this;
    const positive = middle(rows.filter((square) => square.level).map(({ wide, level: own }) => wide.shareAbove(own)));
    placeHandle({ axis, level, positive: positive ?? null }, byId("across-handle"), ACROSS_MARGIN);
    byId("near").ariaBusy = true;
    this.#dropPictures();
    this.#timer = setTimeout(() => this.#showPictures(), 150);
  }

  // Those that are still to come are of another marker or gate.
  #dropPictures() {
    clearTimeout(this.#timer);
    this.#pictures.abort();
  }

  // Samples that carried their gate to the others keep it for themselves.
  #setAll(multiple) {
    if (this.#rows.every((square) => GATES.own(square))) return tell("Every sample has its own gate. Click a row to change that one.");
    const { marker } = this.inspector.chosen;
    const carriers = GATES.rows.filter((row) => row[0] && row[1] === marker && row[3]);
    GATES.correct([...carriers.map((row) => row.with(3, false)), ["", marker, multiple, BACKGROUND]]);
  }

  async #showPictures() {
    const { signal } = (this.#pictures = new AbortController());
    const rows = this.#rows.filter(({ sample, level }) => sample.isImage && level);
    const count = Math.min(PICTURED, rows.length);
    const some = Array.from({ length: count }, (_, i) => rows[Math.floor((i * rows.length) / count)]);
    const picture = async (square, side) => {
      const { row, column, level, sample } = square;
      const ask = async () => !signal.aborted && (await request(`near/${row}/${column}/${side}`, {}, { level })).blob();
      const blob = await insist(ask);
      const onload = ({ target }) => URL.revokeObjectURL(target.src);
      const image = blob.size ? element("img", { src: URL.createObjectURL(blob), onload }) : element("span", {}, "none");
      const onclick = () => (this.inspector.choose(square), this.toggle());
      return element("figure", { title: sample.name, onclick }, image, side ? "" : element("figcaption", {}, shortName(sample.name, 12)));
    };
    const [below, above] = await Promise.all([0, 1].map((side) => Promise.all(some.map((square) => picture(square, side)))));
    if (signal.aborted) return;
    const line = (name, figures) => element("div", {}, element("b", {}, name), ...figures);
    byId("near").replaceChildren(...(count ? [line("Just above", above), line("Just below", below)] : []));
    byId("near").ariaBusy = false;
  }
}
