// The gates: those that the run used, and the corrections since. A gate is a row of sample ("" for
// every sample), marker, threshold and carry. In place of a threshold, AUTOMATIC keeps one sample
// from a gate that its marker shares, and REMOVED in a correction takes a gate away. With BACKGROUND
// in place of carry, a gate for every sample is a multiple of each one's background.
"use strict";

const [AUTOMATIC, REMOVED, BACKGROUND] = ["automatic", "removed", "background"];
const gateKey = ([sample, marker]) => JSON.stringify([sample, marker]);
const byGate = (rows) => new Map(rows.map((row) => [gateKey(row), row]));

// Each step holds what takes it back. All changes of one drag, or of one typed number, are one step.
const UNDO = {
  steps: [],
  ways: { gates: (rows) => GATES.correct(rows, false) },
  gesture: null, // null outside one, else whether it has its step

  add(way, content) {
    if (!this.gesture) this.steps.push([way, content]);
    if (this.gesture === false) this.gesture = true;
  },

  back() {
    const [way, content] = this.steps.pop() ?? [];
    if (this.gesture) this.gesture = false;
    this.ways[way]?.(content);
  },
};

class Gates extends EventTarget {
  #used = byGate(DATA.gates);
  #multiples = new Map();

  constructor() {
    super();
    this.restore([]);
  }

  // Takes these as all the corrections. Those that the run has used by now are none any more.
  restore(corrections) {
    const isNew = (row) => {
      const used = this.#used.get(gateKey(row));
      return used ? used[2] !== row[2] || used[3] !== row[3] : row[2] !== REMOVED;
    };
    this.corrections = [...byGate(corrections).values()].filter(isNew);
    this.rows = [...byGate([...DATA.gates, ...this.corrections]).values()].filter((row) => row[2] !== REMOVED);
    this.now = byGate(this.rows);
    this.correctedMarkers = new Set(this.corrections.map((row) => row[1]));
    this.#multiples.clear();
    this.dispatchEvent(new Event("change"));
  }

  correct(rows, canBeUndone = true) {
    // A marker that is carried can no longer have one gate for every sample.
    const all = [...rows, ...rows.filter((row) => row[0] && row[3]).map((row) => ["", row[1], REMOVED, false])];
    const before = (row) => this.now.get(gateKey(row)) ?? [row[0], row[1], REMOVED, false];
    if (canBeUndone) UNDO.add("gates", all.map(before));
    this.restore([...this.corrections, ...all]);
    this.dispatchEvent(new CustomEvent("correct", { detail: all }));
  }

  discard() {
    this.correct(this.corrections.map((row) => this.asUsed(row)));
  }

  // The correction that puts back what the run had in this one's place.
  asUsed(row) {
    return this.#used.get(gateKey(row)) ?? [row[0], row[1], REMOVED, false];
  }

  own(square) {
    return this.now.get(gateKey([square.sample.name, square.marker]));
  }

  // A square's threshold and status, as the next run will make them.
  decide(square) {
    const gate = this.own(square) ?? this.now.get(gateKey(["", square.marker]));
    if (gate?.[2] === AUTOMATIC) return [square.automatic, "automatic"];
    if (gate && gate[3] !== BACKGROUND) return [gate[2], "manual"];
    const carried = (gate?.[2] ?? this.#multiple(square)) * square.unit;
    return carried ? [carried, "carried"] : [square.automatic, "automatic"];
  }

  // Changes this square alone. Pressed again, it gives the square back to its marker's shared gate.
  toggleAutomatic(square) {
    const { sample, marker } = square;
    const isShared = this.rows.some((row) => row[1] === marker && row[0] !== sample.name && (row[3] || !row[0]));
    const word = isShared && this.own(square)?.[2] !== AUTOMATIC ? AUTOMATIC : REMOVED;
    this.correct([[sample.name, marker, word, false]]);
  }

  // A carried gate is the same multiple of every sample's unit: the geometric mean of several.
  #multiple({ marker, inColumn }) {
    if (!this.#multiples.has(marker)) {
      const sources = inColumn.filter((square) => square.unit && this.own(square)?.[3]);
      const sum = sources.reduce((all, square) => all + Math.log(this.own(square)[2] / square.unit), 0);
      this.#multiples.set(marker, Math.exp(sum / sources.length));
    }
    return this.#multiples.get(marker);
  }
}

const GATES = new Gates();
