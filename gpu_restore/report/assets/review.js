// Ties the map, the evidence and the corrections together.
"use strict";

loadSquares().then((squares) => {
  async function evidenceOf(square) {
    const { plots, used } = await unpack(square.sample.pairs);
    const partners = used.filter(([own]) => own === square.column).map(([, i]) => DATA.markers[i]);
    return { plots: plots[square.column], partners };
  }

  async function show(square) {
    markChosen(square);
    await Promise.all([loadCrops(square), drawAcross(square)]);
    followers.forEach((update) => update());
  }

  const inspector = new Inspector(squares, evidenceOf, show);
  const choose = (square) => inspector.choose(square);

  // These follow the chosen sample, but are drawn only while they can be seen.
  const followers = [
    [byId("scores"), drawScores],
    [byId("tissue-bar"), showTissueOf],
  ]
    .filter(([node]) => node)
    .map(([node, draw]) => {
      let near, drawn;
      const update = () => near && drawn !== inspector.chosen.sample && draw((drawn = inspector.chosen.sample));
      new IntersectionObserver((entries) => {
        near = entries.at(-1).isIntersecting;
        update();
      }).observe(node.closest("section"));
      return update;
    });

  byId("map").onkeydown = (event) => {
    const ways = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
    if (!(event.key in ways)) return;
    event.preventDefault();
    const [[down, right], { chosen }] = [ways[event.key], inspector];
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
  keepCorrections();
  drawMap(squares, choose);

  let acrossTimer;
  let painted = GATES.correctedMarkers;
  GATES.addEventListener("change", () => {
    const isStale = ({ marker }) => painted.has(marker) || GATES.correctedMarkers.has(marker);
    squares[0].filter(isStale).forEach((first) => first.inColumn.forEach(paintSquare));
    painted = GATES.correctedMarkers;
    showCrops();
    clearTimeout(acrossTimer);
    acrossTimer = setTimeout(() => drawAcross(inspector.chosen), 150);
  });
  choose(inspector.tour[0] ?? squares[0][0]);
});
