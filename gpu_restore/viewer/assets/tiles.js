// One kind of tile of one scene: fetches those in view, and keeps the last few.
"use strict";

const KEPT_TILES = 120;
const tileKey = (tile) => tile.join("/"); // level, column and row

class TileLayer {
  #kept = new Map();
  #coming = new Map();
  #wanted = [];
  #failed = new Map(); // why, by tile
  #resting = new Set(); // those that wait for their next try

  // `load(key, look, signal)` promises a tile's content. A browser has six connections in all.
  constructor(load, atOnce, onChange) {
    Object.assign(this, { load, atOnce, onChange, look: "" });
  }

  // Tiles of an earlier `look` are still drawn until their new ones have come.
  want(tiles, look = "") {
    const keys = tiles.map(tileKey);
    [this.#wanted, this.look] = [keys, look];
    for (const [key, { stop, look: asked }] of this.#coming) {
      // A fine tile comes soon, and shows a slider's effect while it still moves.
      const isSlow = parseInt(key) >= DATA.draftsFrom;
      if (!keys.includes(key) || (isSlow && asked !== look)) stop.abort();
    }
    const missing = keys.filter((key) => !this.has(key) && !this.#coming.has(key) && !this.#resting.has(key));
    missing.slice(0, this.atOnce - this.#coming.size).forEach((key) => this.#fetch(key));
  }

  get fault() {
    return this.#failed.get(this.#wanted.find((key) => !this.has(key) && this.#failed.has(key)));
  }

  has(key) {
    return this.#kept.get(key)?.look === this.look;
  }

  get isWhole() {
    return this.#wanted.every((key) => this.has(key));
  }

  // The tile, or else the part of a coarser one that covers it: x, y and side in that one's pixels.
  nearest([level, column, row], top, isFit = () => true) {
    for (let up = 0; level + up <= top; up++) {
      const key = tileKey([level + up, column >> up, row >> up]);
      const kept = this.#kept.get(key);
      if (!kept || !isFit(kept.look)) continue;
      this.#kept.delete(key); // so that it is the last to go
      this.#kept.set(key, kept);
      const side = DATA.side / 2 ** up;
      return { ...kept, up, x: (column % 2 ** up) * side, y: (row % 2 ** up) * side, side };
    }
  }

  async #fetch(key) {
    const [stop, { look }] = [new AbortController(), this];
    this.#coming.set(key, { stop, look });
    try {
      this.#kept.set(key, { content: await this.load(key, look, stop.signal), look });
      this.#failed.delete(key);
      if (this.#kept.size > KEPT_TILES) this.#kept.delete(this.#kept.keys().next().value);
    } catch (error) {
      if (!stop.signal.aborted) {
        this.#failed.set(key, error.message);
        this.#resting.add(key);
        pause(RETRY).then(() => (this.#resting.delete(key), this.onChange()));
      }
    }
    this.#coming.delete(key);
    this.onChange();
  }
}
