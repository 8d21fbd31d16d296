// Ties the slide, its cells, the gate and the corrections together.
"use strict";

loadSquares().then(async (squares) => {
  const rowOf = new Map(DATA.samples.map(({ name }, row) => [name, row]));
  const [typeColours, zoneColours] = [DATA.types, DATA.zones].map((key) => key.map(([, colour]) => packedColour(colour)));
  byId("colouring").querySelector("[value=zones]").hidden = !DATA.zones.length;
  const stage = new Stage(paintCells, rememberPlace, showCell);
  const channels = new Channels((looks) => stage.show(hasCellsOf(inspector.chosen) ? looks : null));
  const evidences = new Map();
  const inspector = new Inspector(squares, evidenceOf, show);
  const [areas, across] = [new Areas(stage), new Across(squares, inspector)];
  let cells = null; // of the scene that is shown: their samples, types, zones and the chosen marker's values
  let [aloneType, shownSample, pickedCell, placeTimer] = [recall("alone", null), null, null, null];

  function hasCellsOf({ sample, column }) {
    return stage.scene?.number === sample.scene && cells.column === column;
  }

  function evidenceOf(square) {
    if (!evidences.has(square)) evidences.set(square, fetchEvidence(square));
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
    rememberPlace();
    await (across.isOpen ? across.show(square) : showOnSlide(square));
  }

  async function showOnSlide(square) {
    const { sample, marker, column } = square;
    const number = sample.scene;
    const isOpen = stage.scene?.number === number;
    if (!hasCellsOf(square)) stage.show(null);
    const [scene, codes, values, { partners }] = await Promise.all([
      isOpen ? stage.scene : getJson(`scene/${number}`),
      isOpen ? cells.codes : getArray(Int16Array, `codes/${number}`),
      hasCellsOf(square) ? cells.values : getArray(Float64Array, `values/${number}/${column}`),
      evidenceOf(square),
    ]);
    if (inspector.chosen !== square) return;
    if (scene !== stage.scene) {
      stage.open(Object.assign(scene, { number }));
      channels.open(scene);
      areas.cancel();
      showCell(-1);
    }
    cells = { codes, values, column };
    if (shownSample !== sample) fitSample((shownSample = sample));
    await channels.follow(marker, partners[0] ?? "");
  }

  function fitSample({ name }) {
    const { boxes, box } = stage.scene;
    stage.fit((Object.hasOwn(boxes, name) ? boxes[name] : box) ?? [0, 0, 1, 1]);
  }

  function paintCells(overlay, width) {
    const { codes, values, column } = cells;
    const levels = stage.scene.samples.map((name) => squares[rowOf.get(name)][column].level ?? NaN);
    const [positive, leftOut] = [CELL_COLOURS.positive, CELL_COLOURS["left out"]].map(packedColour);
    const colourings = {
      positive: (cell) => (values[cell] > levels[codes[cell]] && values[cell] < Infinity ? positive : -1),
      zones: (cell) => zoneColours[codes[2 * values.length + cell]] ?? -1,
      types: (cell) => {
        const type = codes[values.length + cell];
        return aloneType === null || type === aloneType ? (typeColours[type] ?? -1) : -1;
      },
    };
    const colourOf = colourings[byId("colouring").value];
    // Cells too small for an outline are dots, which must not hide the pixels.
    const [isPoints, isSmall] = [stage.looks === "[]", width < 7];
    const isAlone = aloneType !== null && byId("colouring").value === "types";
    const [isOutlined, isFilled] = [byId("outlines").checked, byId("filled").checked];
    const inside = isPoints ? 255 : isAlone ? 200 : isFilled ? 130 : isSmall && isOutlined ? 110 : 0;
    const plainInside = isPoints ? 90 : 0;
    const hasEdges = isOutlined && !isSmall;
    const [opacities, plainEdge] = [{ edge: hasEdges ? 255 : inside, inside }, hasEdges ? 150 : plainInside];
    const anyColour = (cell) => (!colourOf ? -1 : codes[cell] < 0 ? leftOut : colourOf(cell));
    overlay.paint(anyColour, { ...opacities, plainEdge, plainInside });
  }

  function showKey() {
    const chip = (name, colour, more) =>
      element(more ? "button" : "span", { className: "chip", ...more }, element("i", { style: `background:${colour}` }), name);
    const types = DATA.types.map(([name, colour], type) => {
      const onclick = () => ((aloneType = aloneType === type ? null : type), remember("alone", aloneType), showKey());
      return chip(name, colour, { onclick, ariaPressed: aloneType === type });
    });
    const plain = Object.entries(CELL_COLOURS).map((entry) => chip(...entry));
    const zones = DATA.zones.map((entry) => chip(...entry));
    const keys = { positive: plain, types: [...types, plain.at(-1)], zones: [...zones, plain.at(-1)], none: [] };
    byId("cell-key").replaceChildren(...keys[byId("colouring").value]);
    stage.node.classList.toggle("unmarked", !byId("marks").checked);
    stage.redraw(true);
  }

  async function showCell(cell) {
    [stage.overlay.picked, pickedCell] = [cell, null];
    stage.redraw(true);
    showPicked();
    const found = cell < 0 ? null : await getJson(`cell/${stage.scene.number}/${cell}`);
    if (stage.overlay.picked !== cell) return;
    pickedCell = found;
    showPicked();
  }

  function showPicked() {
    describeCell(pickedCell, squares[rowOf.get(pickedCell?.sample)], () => showCell(-1));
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

  // A marker's squares go together, and the most doubtful marker comes first.
  const firsts = [...new Set(inspector.flagged.map(({ column }) => column))];
  const byMarker = inspector.flagged.toSorted((a, b) => firsts.indexOf(a.column) - firsts.indexOf(b.column));
  inspector.tour = [...byMarker, ...inspector.tour.slice(byMarker.length)];
  const stepSquares = inspector.step.bind(inspector);
  inspector.step = (by) => (across.isOpen ? across.step(by) : stepSquares(by));
  inspector.onFind = () => (shownSample = null);
  byId("marker").append(...DATA.markers.map((name) => element("option", {}, name)));
  byId("marker").onchange = ({ target }) => inspector.choose(squares[inspector.chosen.row][target.selectedIndex]);
  // After a choice with the mouse, N and P must step, and not pick another option.
  addEventListener("change", ({ target }) => target.matches("select:hover") && target.blur());
  for (const control of document.querySelectorAll("#layers :is(input, select)")) {
    const setting = control.type === "checkbox" ? "checked" : "value";
    control[setting] = recall(control.id, control[setting]);
    control.onchange = () => (remember(control.id, control[setting]), showKey(), stage.redraw());
  }
  byId("zoom-in").onclick = () => stage.zoom(2);
  byId("zoom-out").onclick = () => stage.zoom(0.5);
  byId("zoom-sample").onclick = () => fitSample(inspector.chosen.sample);
  byId("zoom-all").onclick = () => stage.scene.box && stage.fit(stage.scene.box);
  const nudge = (x, y) => () => stage.move((x * stage.size[0]) / 4, (y * stage.size[1]) / 4);
  const onSlide = {
    ...{ arrowleft: nudge(-1, 0), arrowright: nudge(1, 0), arrowup: nudge(0, -1), arrowdown: nudge(0, 1) },
    ...{ "+": () => stage.zoom(2), "=": () => stage.zoom(2), "-": () => stage.zoom(0.5) },
    ...{ x: () => areas.press(LEFT_OUT), k: () => areas.press(KEPT), s: () => areas.nextSuspect() },
    ...{ escape: () => areas.cancel(), b: () => stage.node.classList.add("bare") },
  };
  addEventListener("keydown", (event) => {
    const key = event.key?.toLowerCase();
    const act = key === "m" ? () => across.toggle() : !across.isOpen && stage.scene && onSlide[key];
    const isForText = event.target.matches("select, input:not([type=checkbox])") || event.defaultPrevented;
    if (!act || isForText || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  });
  for (const name of ["keyup", "blur"]) addEventListener(name, () => stage.node.classList.remove("bare"));
  GATES.addEventListener("change", () => (stage.redraw(true), showPicked()));
  saveCorrections(areas);
  showKey();

  const place = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const last = squares[rowOf.get(place.sample)]?.[DATA.markers.indexOf(place.marker)];
  const view = place.view?.split("_").map(Number) ?? [];
  const isKnown = last && view.length === 3 && view.every(Number.isFinite) && view[2] > 0;
  if (isKnown) [shownSample, stage.view] = [last.sample, view];
  await inspector.choose(last ?? inspector.tour[0] ?? squares[0][0]);
  if (isKnown && stage.scene) stage.goTo(view);
  addEventListener("pagehide", () => remember("across", across.isOpen));
  if (recall("across", false)) across.toggle(true);
});
