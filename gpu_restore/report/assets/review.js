// Ties the map, the evidence and the corrections together.
"use strict";

loadSquares().then((squares) => {
  const flagged = DATA.flagged.map(([row, column, kind]) => {
    return Object.assign(squares[row][column], { kind });
  });
  // Stepping goes on from the flagged squares to all the others, a marker at a time.
  const byMarker = DATA.markers.flatMap((_, column) => squares.map((row) => row[column]));
  const tour = [...flagged, ...byMarker.filter((square) => !square.kind && square.compartment)];
  const correctionsChanged = watchCorrections(squares.flat());
  const field = byId("threshold");
  let chosen, acrossTimer;

  // These follow the chosen sample, but are drawn only while they can be seen.
  const followers = [
    [byId("scores"), drawScores],
    [byId("tissue-bar"), showTissueOf],
  ]
    .filter(([node]) => node)
    .map(([node, draw]) => {
      let near, drawn;
      const update = () => near && drawn !== chosen.sample && draw((drawn = chosen.sample));
      new IntersectionObserver((entries) => {
        near = entries.at(-1).isIntersecting;
        update();
      }).observe(node.closest("section"));
      return update;
    });

  const showAcross = () =>
    drawAcross(
      chosen,
      squares.map((row) => row[chosen.column]),
    );

  async function choose(square) {
    chosen = square;
    byId("evidence").ariaBusy = true;
    markChosen(square);
    showLevel();
    const [{ plots, used }, crops] = await Promise.all([
      unpack(square.sample.pairs),
      cropsOf(square),
    ]);
    if (chosen !== square) return;
    describe(square, used);
    showProgress(tour.indexOf(square), flagged.length, tour.length);
    byId("crops").replaceChildren(...crops);
    markPositiveCrops(square);
    await Promise.all([drawGate(square, squares[square.row], plots[square.column]), showAcross()]);
    byId("evidence").ariaBusy = chosen !== square;
    followers.forEach((update) => update());
  }

  function showLevel(typing = false) {
    const { level, positive, correction, share } = chosen;
    if (!typing) field.value = correction ?? (level === null ? "" : shortNumber(level, 5));
    field.disabled = !chosen.axis;
    field.ariaInvalid = false;
    const before = correction !== null && share !== null ? ` (was ${percent(share)})` : "";
    byId("share").value = positive === null ? "" : `${percent(positive)} positive${before}`;
    byId("reset").disabled = correction === null;
    // Only a gate can be carried, and only from a sample with a background of its own.
    const isGate = correction !== null || chosen.status === "manual";
    byId("carry").disabled = !isGate || chosen.status === "failed";
    byId("carry").checked = chosen.carry;
    placeHandle(chosen);
    markPositiveCrops(chosen);
  }

  function correct(value, typing = false) {
    chosen.correction = value;
    if (value === null) chosen.carry = chosen.wasCarried;
    showLevel(typing);
    paintSquare(chosen);
    correctionsChanged();
    clearTimeout(acrossTimer);
    acrossTimer = setTimeout(showAcross, 150);
  }

  const step = (by) => choose(tour.at((tour.indexOf(chosen) + by) % tour.length));
  byId("next").onclick = () => step(1);
  byId("previous").onclick = () => step(-1);
  byId("reset").onclick = () => correct(null);
  byId("carry").onchange = ({ target }) => {
    chosen.carry = target.checked;
    correctionsChanged();
  };
  // Text that is no threshold undoes the correction, so a half-deleted number is never saved.
  field.oninput = () => {
    const valid = field.valueAsNumber > 0;
    correct(valid ? field.valueAsNumber : null, true);
    field.ariaInvalid = !valid;
  };
  field.onblur = () => showLevel();
  watchHandle(() => chosen, correct);

  addEventListener("keydown", (event) => {
    const by = { n: 1, p: -1 }[event.key.toLowerCase()];
    if (!by || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select"))
      return;
    event.preventDefault();
    step(by);
    byId("inspector").scrollIntoView({ block: "nearest" });
  });
  byId("map").onkeydown = (event) => {
    const ways = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
    if (!(event.key in ways)) return;
    event.preventDefault();
    const [down, right] = ways[event.key];
    choose(squares[chosen.row + down]?.[chosen.column + right] ?? chosen);
  };
  for (const link of document.querySelectorAll("[data-square]")) {
    link.onclick = () => {
      const [row, column] = link.dataset.square.split(" ");
      choose(squares[row][column]);
      byId("map").closest("section").scrollIntoView();
    };
  }

  byId("crops-panel").hidden = !DATA.samples.some((s) => s.strips || s.noPictures);
  if (DATA.maps.length) setUpTissue();
  drawMap(squares, choose);
  choose(tour[0]);
});

function showProgress(place, flagged, all) {
  const [first, count, kind] =
    place < flagged ? [0, flagged, "flagged"] : [flagged, all - flagged, "others"];
  byId("progress").textContent = place < 0 ? "" : `${place - first + 1} of ${count} ${kind}`;
}

function describe(square, used) {
  const { sample, marker, status, kind, compartment, note, range } = square;
  byId("square-name").textContent = `${marker} in ${sample.name}`;
  const badges = [...new Set([status, kind ?? status])].map((text) => {
    const tone = { failed: "grave", paired: "calm", manual: "calm", carried: "calm" }[text] ?? "";
    return element("span", { className: `badge ${tone}` }, text);
  });
  byId("square-badges").replaceChildren(...badges);
  const partners = used.filter(([own]) => own === square.column).map(([, i]) => DATA.markers[i]);
  const count = (cells) => cells.toLocaleString("en");
  const facts = [
    note && note[0].toUpperCase() + note.slice(1),
    partners.length && `Partners: ${partners.join(", ")}`,
    compartment && `Mean of the ${compartment === "cell" ? "whole cell" : compartment}`,
    range[0] < range[1] && `Plausible from ${range[0]} to ${range[1]} (shaded)`,
    `${count(sample.cells)} usable cells`,
    ...Object.entries(sample.excluded).map(([reason, cells]) => `${count(cells)} ${reason}`),
  ];
  byId("square-facts").textContent = facts.filter(Boolean).join(" \u00b7 ");
}
