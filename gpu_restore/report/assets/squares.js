// A square is one marker in one sample: its threshold, any correction, and its quantiles.
"use strict";

const ORANGE = "#d55e00";

function runningSum(steps, unit = 1) {
  const sums = new Float64Array(steps.length);
  for (let i = 0, sum = 0; i < steps.length; i++) sums[i] = (sum += steps[i]) * unit;
  return sums;
}

// Logarithmic above the cofactor and linear below it. A "place" is a position along it.
class Axis {
  constructor(cofactor, low, high) {
    Object.assign(this, { cofactor, low, high });
  }

  place(value) {
    return Math.asinh(value / this.cofactor);
  }

  value(place) {
    return Math.sinh(place) * this.cofactor;
  }

  // `length` is the axis's on the screen, so that the ticks' numbers do not run together.
  layout(title, length = 330, isUpright = false) {
    const { low, high } = this;
    const [least, most] = [this.value(low), this.value(high)];
    const unit = 10 ** Math.floor(Math.log10((most - least) / 2));
    const first = Math.floor(Math.log10(this.cofactor));
    const decades = Array.from({ length: 12 }, (_, i) => 10 ** (first + i));
    const logarithmic = [1, -1, 2, 5].flatMap((m) => decades.map((decade) => m * decade));
    const even = (step) => Array.from({ length: 200 }, (_, i) => (Math.ceil(least / step) + i) * step);
    const room = (value) => (((isUpright ? 12 : 3.5 * shortNumber(value, 6).length) + 5) * (high - low)) / length;
    const ticks = [];
    for (const value of [0, ...logarithmic, ...even(unit), ...even(unit / 10)]) {
      if (ticks.length >= 3 && !logarithmic.includes(value) && high - low > 1.2) break;
      const place = this.place(value);
      const apart = ticks.every((other) => Math.abs(this.place(other) - place) > room(value) + room(other));
      if (apart && low <= place && place <= high - (high - low) / 30) ticks.push(value);
    }
    return {
      title: { text: title, standoff: 6 },
      range: [low, high],
      tickvals: ticks.map((value) => this.place(value)),
      ticktext: ticks.map((value) => shortNumber(value, 6)),
      tickangle: 0,
      fixedrange: true,
    };
  }
}

class Square {
  constructor(row, column, content, ranks) {
    Object.assign(this, { row, column, sample: DATA.samples[row], marker: DATA.markers[column] });
    this.fill(content, ranks);
  }

  // The viewer gets a square's quantiles only when it is chosen.
  fill({ axis, steps, step, ...fields }, ranks) {
    Object.assign(this, fields);
    if (!axis) return;
    this.axis = new Axis(...axis);
    this.places = runningSum(steps, step);
    this.ranks = runningSum(ranks[this.cells]);
    this.step = step;
  }

  get #decided() {
    return this.compartment && GATES.correctedMarkers.has(this.marker) ? GATES.decide(this) : null;
  }

  get level() {
    return this.#decided ? this.#decided[0] : this.threshold;
  }

  // The status, with any correction.
  get state() {
    if (!this.compartment) return "not in the panel";
    const now = this.#decided?.[1];
    return !now || (now === "automatic" && !["manual", "carried"].includes(this.status)) ? this.status : now;
  }

  get isCorrected() {
    return !(this.level === this.threshold || Math.abs(this.level / this.threshold - 1) < 1e-6);
  }

  get positive() {
    if (!this.isCorrected) return this.share;
    return this.axis && this.level !== null ? this.shareAbove(this.level) : null;
  }

  shareAbove(value) {
    const { places, ranks, cells } = this;
    const place = this.axis.place(value);
    let [below, above] = [-1, places.length];
    while (above - below > 1) {
      const middle = (below + above) >> 1;
      if (places[middle] <= place) below = middle;
      else above = middle;
    }
    if (below < 0) return 1;
    if (above === places.length) return 0;
    const part = (place - places[below]) / (places[above] + this.step - places[below]);
    return 1 - (ranks[below] + 1 + part * (ranks[above] - ranks[below] - 1)) / cells;
  }

  // The shares of cells in equal bins of an axis on which values are divided by `scale`.
  histogram(axis, bins, scale = 1) {
    const width = (axis.high - axis.low) / bins;
    const edge = (i) => this.shareAbove(axis.value(axis.low + i * width) * scale);
    const above = Array.from({ length: bins + 1 }, (_, i) => edge(i));
    return {
      x: above.slice(1).map((_, i) => axis.low + (i + 0.5) * width),
      y: above.slice(1).map((share, i) => above[i] - share),
    };
  }
}

// A row for each sample, and a column for each marker.
async function loadSquares() {
  const rows = await Promise.all(
    DATA.samples.map(async (sample, row) => {
      const { ranks, squares } = await inflate(sample.squares);
      return squares.map((content, column) => new Square(row, column, content, ranks));
    }),
  );
  const columns = DATA.markers.map((_, column) => rows.map((row) => row[column]));
  for (const square of rows.flat()) square.inColumn = columns[square.column];
  return rows;
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

// Samples' names tend to differ at their ends, so the start gives way.
function shortName(name, most) {
  if (name.length <= most) return name;
  const others = DATA.samples.map((sample) => sample.name);
  const shared = [...name].findIndex((_, i) => others.some((other) => other[i] !== name[i]));
  const start = Math.max(0, Math.min(shared, name.length - most + 1));
  const rest = name.slice(start);
  if (rest.length < most) return `\u2026${rest}`;
  return `${start ? "\u2026" : ""}${rest.slice(0, (most >> 1) - 1)}\u2026${rest.slice(1 - (most >> 1))}`;
}

function shortNumber(value, digits = 4) {
  return String(Number(value.toPrecision(digits)));
}

function percent(share) {
  return `${(100 * share).toFixed(share > 0 && share < 0.01 ? 2 : 1)}%`;
}
