// Ties the slide, its cells, the gate and the corrections together.
"use strict";

loadSquares().then(async (squares) => {
  const rowOf = new Map(DATA.samples.map(({ name }, row) => [name, row]));
  const [typeColours, zoneColours] = [DATA.types, DATA.zones].map((key) => key.map(([, colour]) => packedColour(colour)));
  byId("colouring").querySelector("[value=zones]").hidden = !DATA.zones.length;
  const stage = new Stage(paintCells, rememberPlace, showCell);
  const channels = new Channels((looks) => ((stage.looks = looks), stage.redraw()));
  const evidences = new Map();
  const inspector = new Inspector(squares, (square) => evidenceOf(square).catch(failed), show);
  let cells = null; // of the scene that is shown: their samples, types, zones and the chosen marker's values
  let [aloneType, shownSample, pickedCell, placeTimer] = [null, null, null, null];

  function failed(error) {
    tell(error.message, true);
    return { plots: [], partners: [] };
  }

  function evidenceOf(square) {
    if (!evidences.has(square)) {
      evidences.set(square, fetchEvidence(square));
      evidences.get(square).catch(() => evidences.delete(square));
    }
    return evidences.get(square);
  }

  async function fetchEvidence({ row, column, sample }) {
    const found = await getJson(`evidence/${row}/${column}`);
    const [{ ranks, squares: own }, { plots }] = await Promise.all([found.squares, found.pairs].map(inflate));
    Object.assign(sample, found.sample);
    found.columns.forEach((each, i) => squares[row][each].fill(own[i], ranks));
    const pairs = plots[0].map((pair) => ({ ...pair, partner: found.columns[pair.partner] }));
    return { plots: pairs, partners: pairs.filter(({ used }) => used).map(({ partner }) => DATA.markers[partner]) };
  }

  async function show(square) {
    byId("marker").selectedIndex = square.column;
    await showOnSlide(square).catch(failed);
  }

  async function showOnSlide(square) {
    const { sample, marker, column } = square;
    const number = sample.scene;
    const isOpen = stage.scene?.number === number;
    const [scene, codes, values, { partners }] = await Promise.all([
      isOpen ? stage.scene : getJson(`scene/${number}`),
      isOpen ? cells.codes : getArray(Int16Array, `codes/${number}`),
      isOpen && cells.column === column ? cells.values : getArray(Float32Array, `values/${number}/${column}`),
      evidenceOf(square),
    ]);
    if (inspector.chosen !== square) return;
    if (scene !== stage.scene) {
      stage.open(Object.assign(scene, { number }));
      channels.open(scene);
      showCell(-1);
    }
    cells = { codes, values, column };
    const lit = channels.show(channels.names.with(MARKER_SLOT, marker).with(PARTNER_SLOT, partners[0] ?? ""));
    if (shownSample !== sample) await fitSample((shownSample = sample));
    await lit;
    stage.redraw();
    rememberPlace();
  }

  function fitSample({ name }) {
    const { boxes, box } = stage.scene;
    return stage.fit((Object.hasOwn(boxes, name) ? boxes[name] : box) ?? [0, 0, 1, 1]);
  }

  function paintCells(overlay, width) {
    const { codes, values, column } = cells;
    // The values came as 32-bit numbers. Rounded alike, one that equals its threshold is negative.
    const levels = stage.scene.samples.map((name) => Math.fround(squares[rowOf.get(name)][column].level ?? NaN));
    const [positive, leftOut] = [CELL_COLOURS.positive, CELL_COLOURS["left out"]].map(packedColour);
    const colourings = {
      positive: (cell) => (values[cell] > levels[codes[cell]] ? positive : -1),
      zones: (cell) => zoneColours[codes[2 * values.length + cell]] ?? -1,
      types: (cell) => {
        const type = codes[values.length + cell];
        return aloneType === null || type === aloneType ? (typeColours[type] ?? -1) : -1;
      },
    };
    const colourOf = colourings[byId("colouring").value];
    // Cells too small for an outline are dots, which must not hide the pixels.
    const [isPoints, isSmall] = [stage.looks === "[]", width < 7];
    const inside = isPoints ? 255 : byId("filled").checked ? 130 : 0;
    const plainInside = isPoints ? 90 : 0;
    const plainEdge = byId("outlines").checked && !isSmall ? 150 : plainInside;
    const opacities = isSmall && !inside ? { edge: 110, inside: 110 } : { edge: 255, inside };
    const anyColour = (cell) => (!colourOf ? -1 : codes[cell] < 0 ? leftOut : colourOf(cell));
    overlay.paint(anyColour, { ...opacities, plainEdge, plainInside });
  }

  function showKey() {
    const chip = (name, colour, more) =>
      element(more ? "button" : "span", { className: "chip", ...more }, element("i", { style: `background:${colour}` }), name);
    const types = DATA.types.map(([name, colour], type) => {
      const onclick = () => ((aloneType = aloneType === type ? null : type), showKey());
      return chip(name, colour, { onclick, ariaPressed: aloneType === type });
    });
    const plain = Object.entries(CELL_COLOURS).map((entry) => chip(...entry));
    const zones = DATA.zones.map((entry) => chip(...entry));
    const keys = { positive: plain, types: [...types, plain.at(-1)], zones: [...zones, plain.at(-1)], none: [] };
    byId("cell-key").replaceChildren(...keys[byId("colouring").value]);
    stage.redraw(true);
  }

  async function showCell(cell) {
    stage.overlay.picked = cell;
    stage.redraw(true);
    const found = cell < 0 ? null : await getJson(`cell/${stage.scene.number}/${cell}`).catch((error) => void failed(error));
    if (stage.overlay.picked !== cell) return;
    pickedCell = found;
    describeCell();
  }

  function describeCell() {
    byId("cell").hidden = !pickedCell;
    if (!pickedCell) return;
    const { id, sample, type, zone, excluded, cluster, values } = pickedCell;
    const rows = DATA.markers.flatMap((marker, column) => {
      const [value, level] = [values[column], squares[rowOf.get(sample)]?.[column].level];
      if (value === null) return [];
      const texts = [marker, shortNumber(value), level ? `${(value / level).toFixed(2)}\u00d7 threshold` : ""];
      const className = level && value > level && !excluded ? "positive" : "";
      return element("tr", { className }, ...texts.map((text) => element("td", {}, text)));
    });
    const facts = [sample, excluded ? `left out: ${excluded}` : type, zone, cluster >= 0 && `cluster ${cluster}`];
    byId("cell").replaceChildren(
      element("button", { ariaLabel: "Close", onclick: () => showCell(-1) }, "\u00d7"),
      element("p", {}, element("b", {}, `Cell ${id}`), ` ${facts.filter(Boolean).join(" \u00b7 ")}`),
      element("table", {}, ...rows),
    );
  }

  // The address holds the place, so a reload comes back to it.
  function rememberPlace() {
    clearTimeout(placeTimer);
    placeTimer = setTimeout(() => {
      const { sample, marker } = inspector.chosen;
      const place = { sample: sample.name, marker, view: stage.view.join("_") };
      history.replaceState(null, "", `#${new URLSearchParams(place)}`);
    }, 100);
  }

  function find(text) {
    const [names, typed] = [DATA.samples.map(({ name }) => name.toLowerCase()), text.trim().toLowerCase()];
    const tests = [(name) => name === typed, (name) => name.endsWith(`_${typed}`), (name) => name.includes(typed)];
    const rows = tests.map((test) => [...names.keys()].filter((row) => test(names[row]))).find((some) => some.length);
    if (!typed) return;
    if (!rows) return tell(`No sample or core is called ${text}.`, true);
    // A core's short name is on every slide; the one on this slide is meant.
    const row = rows.find((each) => DATA.samples[each].scene === stage.scene?.number) ?? rows[0];
    Object.assign(byId("find"), { value: "" }).blur();
    shownSample = null;
    inspector.choose(squares[row][inspector.chosen.column]);
  }

  byId("sample-names").append(...DATA.samples.map(({ name }) => element("option", { value: name })));
  byId("find").onchange = ({ target }) => find(target.value);
  byId("marker").append(...DATA.markers.map((name) => element("option", {}, name)));
  byId("marker").onchange = ({ target }) => inspector.choose(squares[inspector.chosen.row][target.selectedIndex]);
  // After a choice with the mouse, N and P must step, and not pick another option.
  addEventListener("change", ({ target }) => target.matches("select:hover") && target.blur());
  for (const id of ["colouring", "outlines", "filled"]) byId(id).onchange = showKey;
  byId("marks").onchange = () => stage.goTo(stage.view);
  byId("zoom-in").onclick = () => stage.zoom(2);
  byId("zoom-out").onclick = () => stage.zoom(0.5);
  byId("zoom-sample").onclick = () => fitSample(inspector.chosen.sample);
  byId("zoom-all").onclick = () => stage.scene.box && stage.fit(stage.scene.box);
  GATES.addEventListener("change", () => (stage.redraw(true), describeCell()));
  saveCorrections();
  showKey();

  const place = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const last = squares[rowOf.get(place.sample)]?.[DATA.markers.indexOf(place.marker)];
  const view = place.view?.split("_").map(Number) ?? [];
  const isKnown = last && view.length === 3 && view.every(Number.isFinite) && view[2] > 0;
  if (isKnown) [shownSample, stage.view] = [last.sample, view];
  await inspector.choose(last ?? inspector.tour[0] ?? squares[0][0]);
  if (isKnown && stage.scene) stage.goTo(view);
});
