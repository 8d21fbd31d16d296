// Areas that the user leaves out or keeps: drawn by hand, or suspects that were decided on.
"use strict";

const [LEFT_OUT, KEPT] = ["Left out", "Kept"];
const AREA_COLOURS = { [LEFT_OUT]: "#ff3b30", [KEPT]: "#3ddc84" };
const ringsOf = ({ type, coordinates }) => (type === "Polygon" ? coordinates : coordinates.flat());
const pathOf = (geometry) => ringsOf(geometry).map((ring) => `M${ring.join("L")}Z`).join("");

class Areas extends EventTarget {
  #saved = new Map(Object.entries(DATA.areas.saved)); // by slide
  #suspect = null;

  constructor(stage) {
    super();
    this.stage = stage;
    UNDO.ways.areas = (areas) => areas.forEach((area) => this.#set(area));
    for (const [id, kind] of [["leave", LEFT_OUT], ["keep", KEPT]]) byId(id).onclick = () => this.press(kind);
    byId("suspect").onclick = () => this.nextSuspect();
  }

  // How many were drawn or taken away since the results were made.
  get waiting() {
    const ids = (bySlide) => [...bySlide].flat().map(({ id }) => id);
    const [now, used] = [ids(this.#saved.values()), ids(Object.values(DATA.areas.used))];
    return now.filter((id) => !used.includes(id)).length + used.filter((id) => !now.includes(id)).length;
  }

  // Decides on the suspect that is shown. Without one, it takes up the pen, or puts it down.
  press(kind) {
    if (this.#suspect) {
      this.#add(kind, this.#suspect);
      return this.nextSuspect();
    }
    this.#hold(this.pen === kind || !this.stage.scene?.box ? null : kind);
  }

  cancel() {
    this.#suspect = null;
    this.#hold(null);
  }

  nextSuspect() {
    const open = this.#undecided();
    const next = open[(open.indexOf(this.#suspect) + 1) % open.length] ?? null;
    this.#suspect = next;
    this.#hold(null);
    if (!next) return;
    const corners = ringsOf(next)[0].map((corner) => corner.map((value) => value / this.stage.scene.pixels));
    const [x, y] = [0, 1].map((axis) => corners.map((corner) => corner[axis]));
    const [left, top, right, bottom] = [Math.min(...x), Math.min(...y), Math.max(...x), Math.max(...y)];
    this.stage.fit([left, top, right - left, bottom - top], 2);
  }

  // The area on top at that place is taken away.
  removeAt(place) {
    const [pen, [x, y]] = [byId("light").getContext("2d"), place.map((value) => value * this.stage.scene.pixels)];
    const area = this.#here().findLast(({ geometry }) => pen.isPointInPath(new Path2D(pathOf(geometry)), x, y));
    if (!area) return;
    // An area is always set on top, so to undo this, those that lay over it are set again after it.
    const saved = this.#saved.get(this.stage.scene.slide);
    this.#change(saved.slice(saved.indexOf(area)), null);
  }

  show() {
    const { scene } = this.stage;
    const style = (geometry, colour) => ({ d: pathOf(geometry), stroke: colour, fill: `${colour}30`, "stroke-width": 2 });
    const shapes = this.#here().map(({ geometry, kind }) => style(geometry, AREA_COLOURS[kind]));
    if (this.#suspect) shapes.push(style(this.#suspect, "#ffffff"));
    byId("area-lines").replaceChildren(...shapes.map((attributes) => shape("path", attributes)));
    byId("area-lines").setAttribute("transform", `scale(${1 / scene.pixels})`);
    const open = this.#undecided().length;
    byId("suspect").hidden = !open;
    byId("suspect").firstChild.textContent = `${counted(open, "suspect")} `;
    const hint = this.pen && "Draw round the tissue. A click takes a drawn area away. Esc stops.";
    byId("hint").textContent = hint || (this.#suspect ? "Leave this out (X), keep it (K), or go on (S)." : "");
  }

  #hold(kind) {
    this.pen = kind;
    [byId("leave").ariaPressed, byId("keep").ariaPressed] = [kind === LEFT_OUT, kind === KEPT];
    this.stage.draw(kind && ((line) => this.#drawn(kind, line)), AREA_COLOURS[kind]);
    if (this.stage.scene) this.show();
  }

  #drawn(kind, line) {
    if (line.length < 3) return this.removeAt(line[0]);
    const [[x0, y0], [x1, y1]] = line;
    const isInLine = ([x, y]) => Math.abs((x1 - x0) * (y - y0) - (y1 - y0) * (x - x0)) < this.stage.view[2] ** 2 / 2;
    if (line.every(isInLine)) return; // it encloses nothing, so it could be neither seen nor clicked
    const ring = [...line, line[0]].map((place) => place.map((value) => Number((value * this.stage.scene.pixels).toFixed(2))));
    this.#add(kind, { type: "Polygon", coordinates: [ring] });
  }

  #here() {
    const { slide, sample } = this.stage.scene;
    return (this.#saved.get(slide) ?? []).filter((area) => !area.sample || area.sample === sample);
  }

  // The server may save an outline's corners in another order.
  #undecided() {
    const corners = (geometry) => [...new Set(ringsOf(geometry).flat().map(String))].sort().join();
    const decided = new Set(this.#here().map(({ geometry }) => corners(geometry)));
    return this.stage.scene.suspects.filter((geometry) => !decided.has(corners(geometry)));
  }

  #add(kind, geometry) {
    this.#change([{ id: crypto.randomUUID(), kind: null, sample: this.stage.scene.sample, geometry }], kind);
  }

  // The first of the areas gets that kind. They go with this page's scale, which a run may have changed.
  #change(areas, kind) {
    const { slide, pixels } = this.stage.scene;
    const before = areas.map((area) => ({ ...area, slide, pixels }));
    UNDO.add("areas", before);
    this.#set({ ...before[0], kind });
  }

  #set(area) {
    const others = (this.#saved.get(area.slide) ?? []).filter(({ id }) => id !== area.id);
    this.#saved.set(area.slide, area.kind ? [...others, area] : others);
    this.dispatchEvent(new CustomEvent("correct", { detail: area }));
    this.show();
  }
}
