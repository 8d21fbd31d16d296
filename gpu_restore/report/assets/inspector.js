// The chosen square: its name and facts, its gate's plot, and the controls that correct it.
"use strict";

// A number as people type it, with a decimal point or comma. NaN if it is none, or could be two.
function typedNumber(text) {
  let plain = text.replace(/[\s']/g, "");
  if (/^[1-9]\d{0,2},\d{3}$/.test(plain)) return NaN;
  if (/^\d{1,3}(,\d{3})+\.\d*$/.test(plain)) plain = plain.replaceAll(",", "");
  else if (/^\d{1,3}(\.\d{3})+,\d*$/.test(plain)) plain = plain.replaceAll(".", "");
  plain = plain.replace(",", ".");
  return /^(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i.test(plain) ? Number(plain) : NaN;
}

function tell(text, isFault = false) {
  Object.assign(byId("told"), { textContent: text, title: text, className: isFault ? "fault" : "" });
  byId("discard").hidden = !GATES.corrections.length;
  byId("undo").hidden = !UNDO.steps.length;
}

class Inspector {
  #typing = false;
  #beforeTyping;

  // `evidenceOf(square)` promises its plots and partners; `show(square)` draws the rest of the page.
  constructor(squares, evidenceOf, show) {
    Object.assign(this, { squares, evidenceOf, show });
    this.flagged = DATA.flagged.map(([row, column, kind]) => Object.assign(squares[row][column], { kind }));
    // Stepping goes on from the flagged squares to all the others, a marker at a time.
    const others = squares[0].flatMap((first) => first.inColumn).filter((s) => !s.kind && s.compartment);
    this.tour = [...this.flagged, ...others];

    byId("next").onclick = () => this.step(1);
    byId("previous").onclick = () => this.step(-1);
    byId("reset").onclick = () => GATES.toggleAutomatic(this.chosen);
    byId("carry").onchange = ({ target }) => GATES.correct([GATES.own(this.chosen).with(3, target.checked)]);
    byId("discard").onclick = () => confirm("Discard all corrections of gates?") && GATES.discard();
    GATES.addEventListener("change", () => this.chosen && this.#showLevel());
    this.#watchField(byId("threshold"));
    watchHandle(byId("handle"), GATE_MARGIN, () => this.chosen, (level) => this.#correct(level));
    byId("undo").onclick = () => UNDO.back();
    byId("sample-names").append(...DATA.samples.map(({ name }) => element("option", { value: name })));
    byId("find").onchange = ({ target }) => this.#find(target);
    byId("find").oninput = ({ target }) => target.setCustomValidity("");
    addEventListener("keydown", (event) => {
      const hasOwnUndo = event.target.matches("input[list], input[inputmode]:not(#threshold)");
      const isUndo = event.key === "z" && (event.ctrlKey || event.metaKey) && !hasOwnUndo;
      if (isUndo) {
        event.preventDefault();
        return UNDO.back();
      }
      const by = { n: 1, p: -1 }[event.key?.toLowerCase()];
      const isForText = event.target.matches("select, input[list]");
      if (!by || event.ctrlKey || event.metaKey || event.altKey || isForText) return;
      event.preventDefault();
      this.step(by);
      byId("inspector").scrollIntoView({ block: "nearest" });
    });
  }

  step(by) {
    return this.choose(this.tour.at((this.tour.indexOf(this.chosen) + by) % this.tour.length));
  }

  async choose(square) {
    this.chosen = square;
    this.#beforeTyping = GATES.own(square);
    if (UNDO.gesture) UNDO.gesture = false;
    byId("evidence").ariaBusy = true;
    byId("square-name").title = `${square.marker} in ${square.sample.name}`;
    byId("square-name").textContent = `${square.marker} in ${shortName(square.sample.name, 32)}`;
    byId("square-facts").textContent = "";
    this.#showProgress();
    this.#showLevel();
    // What is typed next must replace this square's number, and not be added to it.
    if (document.activeElement === byId("threshold")) byId("threshold").select();
    const drawn = this.evidenceOf(square).then(({ plots, partners }) => {
      if (this.chosen !== square) return;
      describe(square, partners);
      placeHandle(square);
      return drawGate(square, this.squares[square.row], plots);
    });
    await Promise.all([drawn, this.show(square)]);
    if (this.chosen !== square) return;
    this.#showShare();
    byId("evidence").ariaBusy = false;
  }

  #find(field) {
    const [names, typed] = [DATA.samples.map(({ name }) => name.toLowerCase()), field.value.trim().toLowerCase()];
    const tests = [(name) => name === typed, (name) => name.endsWith(`_${typed}`), (name) => name.includes(typed)];
    let rows = tests.map((test) => [...names.keys()].filter((row) => test(names[row]))).find((some) => some.length) ?? [];
    if (!typed) return;
    // A core's short name is on every slide; the one on this slide is meant.
    const slideOf = (name) => name.slice(0, name.lastIndexOf("_") + 1);
    const here = rows.filter((row) => names[row] === slideOf(names[this.chosen.row]) + typed);
    if (here.length) rows = here;
    if (rows.length !== 1) {
      const some = rows.slice(0, 4).map((row) => DATA.samples[row].name);
      field.setCustomValidity(rows.length ? `${rows.length} samples fit: ${some.join(", ")}` : "No sample or core is called so.");
      return field.reportValidity();
    }
    Object.assign(field, { value: "" }).blur();
    this.onFind?.();
    this.choose(this.squares[rows[0]][this.chosen.column]);
  }

  #correct(level) {
    const { sample, marker } = this.chosen;
    GATES.correct([[sample.name, marker, level, Boolean(GATES.own(this.chosen)?.[3])]]);
  }

  #watchField(field) {
    field.onfocus = () => {
      this.#beforeTyping = GATES.own(this.chosen);
      field.select();
      UNDO.gesture = false;
    };
    field.onkeydown = ({ key }) => {
      if (key === "Escape" && UNDO.gesture) UNDO.back();
      if (key === "Escape" || key === "Enter") field.blur();
    };
    // The browser's own undo reaches here from any field, and would set an old text as a new gate.
    field.onbeforeinput = (event) => {
      if (event.inputType.startsWith("history")) event.preventDefault();
    };
    // Text that is no threshold puts back what there was, so a half-typed number is never kept.
    field.oninput = () => {
      const [level, { sample, marker }] = [typedNumber(field.value), this.chosen];
      const isValid = level > 0 && level < Infinity;
      const carry = isValid && Boolean(this.#beforeTyping?.[3]);
      const row = [sample.name, marker, isValid ? level : REMOVED, carry];
      this.#typing = true;
      GATES.correct([isValid ? row : (this.#beforeTyping ?? row)]);
      this.#typing = false;
      field.ariaInvalid = !isValid;
      if (!isValid) byId("share").value = /,\d{3}$/.test(field.value) ? "Type 1500 or 1.5" : "Type a number above 0";
    };
    field.onblur = () => {
      UNDO.gesture = null;
      this.#showLevel();
    };
  }

  #showLevel() {
    const square = this.chosen;
    const { level, state, kind, compartment } = square;
    const isKeptAutomatic = GATES.own(square)?.[2] === AUTOMATIC;
    const [field, gate] = [byId("threshold"), isKeptAutomatic ? undefined : GATES.own(square)];
    if (!this.#typing) field.value = level === null ? "" : shortNumber(level, gate ? 12 : 5);
    field.disabled = !compartment;
    field.ariaInvalid = false;
    const isByHand = ["manual", "carried"].includes(state);
    byId("reset").disabled = !isByHand && !isKeptAutomatic;
    byId("reset").textContent = isKeptAutomatic ? "As the others" : "Automatic";
    // Only a gate can be carried, and only from a sample with a background of its own.
    byId("carry").disabled = !gate || !square.unit;
    byId("carry").checked = Boolean(gate?.[3]);
    const badges = [...new Set([state, isByHand ? state : (kind ?? state)])].map((text) => {
      const tone = { failed: "grave", paired: "calm", manual: "calm", carried: "calm" }[text] ?? "";
      return element("span", { className: `badge ${tone}` }, text);
    });
    byId("square-badges").replaceChildren(...badges);
    this.#showShare();
    placeHandle(square);
  }

  #showShare() {
    const { positive, isCorrected, share } = this.chosen;
    const before = isCorrected && share !== null ? ` (was ${percent(share)})` : "";
    byId("share").value = positive === null ? "" : `${percent(positive)} positive${before}`;
  }

  #showProgress() {
    const [place, flagged] = [this.tour.indexOf(this.chosen), this.flagged.length];
    const [first, count, kind] =
      place < flagged ? [0, flagged, "flagged"] : [flagged, this.tour.length - flagged, "others"];
    byId("progress").textContent = place < 0 ? "" : `${place - first + 1} of ${count} ${kind}`;
  }
}

function describe({ sample, compartment, note, range }, partners) {
  const facts = [
    note && note[0].toUpperCase() + note.slice(1),
    partners.length && `Partners: ${partners.join(", ")}`,
    compartment && `Mean of the ${compartment === "cell" ? "whole cell" : compartment}`,
    range[0] < range[1] && `Plausible from ${range[0]} to ${range[1]} (shaded)`,
    counted(sample.cells, "usable cell"),
    ...Object.entries(sample.excluded).map(([reason, cells]) => `${cells.toLocaleString("en")} ${reason}`),
  ];
  byId("square-facts").textContent = facts.filter(Boolean).join(" \u00b7 ");
}
