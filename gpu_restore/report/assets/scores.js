// The chosen sample's pair scores.
"use strict";

async function drawScores(sample) {
  const { scores, used } = await unpack(sample.pairs);
  const scored = [...scores.keys()].filter((marker) => scores[marker].some((score) => score >= 0));
  const markers = scored.map((marker) => DATA.markers[marker]);
  const heat = {
    type: "heatmap",
    x: markers,
    y: markers,
    z: scored.map((i) => scored.map((j) => (scores[i][j] < 0 ? null : scores[i][j] / 100))),
    zmin: 0,
    zmax: 1,
    colorscale: [
      [0, "#f3f8fc"],
      [0.5, "#a9cfe8"],
      [1, "#08507f"],
    ],
    colorbar: { thickness: 12, outlinewidth: 0 },
    xgap: 1,
    ygap: 1,
    hoverongaps: false,
    hovertemplate: "%{y} with partner %{x}: %{z}<extra></extra>",
  };
  const dots = {
    type: "scatter",
    mode: "markers",
    x: used.map(([, partner]) => DATA.markers[partner]),
    y: used.map(([marker]) => DATA.markers[marker]),
    marker: { color: "white", size: 7, line: { color: INK, width: 1 } },
    hoverinfo: "skip",
  };
  const last = markers.length - 0.5;
  const axis = (text, range) => ({ title: { text }, range, showgrid: false, dtick: 1 });
  const node = byId("scores");
  node.style.height = `${Math.max(320, 140 + 16 * markers.length)}px`;
  node.style.maxWidth = `${Math.max(620, 240 + 26 * markers.length)}px`;
  return plot(node, [heat, dots], {
    width: node.clientWidth,
    height: node.clientHeight,
    title: { text: sample.name + (markers.length ? "" : " has no scored pairs") },
    xaxis: axis("Partner", [-0.5, last]),
    yaxis: axis("Marker", [last, -0.5]),
  });
}
