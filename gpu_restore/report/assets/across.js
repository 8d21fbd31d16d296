// One marker's histograms in every sample, before and after dividing by the thresholds.
"use strict";

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

function drawAcross(chosen) {
  const measured = chosen.inColumn.filter((square) => square.axis);
  const gated = measured.filter((square) => square.level !== null);
  const cofactor = median(measured.map((square) => square.axis.cofactor));
  return Promise.all([
    drawHistograms("before", `${chosen.marker} as measured`, chosen, measured, cofactor, () => 1),
    drawHistograms("after", "Divided by its threshold", chosen, gated, 0.2, (s) => s.level),
  ]);
}

function drawHistograms(id, title, chosen, squares, cofactor, scale) {
  const node = byId(id);
  node.style.visibility = squares.length ? "" : "hidden";
  if (!squares.length) return;
  const end = (side) => squares.map((s) => s.axis.value(s.axis[side]) / scale(s));
  const ends = [Math.min(...end("low")), Math.max(...end("high"))];
  const axis = new Axis(cofactor, ...ends.map((value) => Math.asinh(value / cofactor)));

  // All the other samples are one trace with gaps, which draws far faster than one each.
  const trace = (members, color, width) => {
    const [x, y, text] = [[], [], []];
    for (const square of members) {
      const bins = square.histogram(axis, square.cells > 1000 ? 64 : 32, scale(square));
      const peak = Math.max(...bins.y) || 1;
      x.push(...bins.x, null);
      y.push(...bins.y.map((share) => Math.sqrt(share / peak)), null);
      text.push(...bins.x.map(() => square.sample.name), null);
    }
    const hovertemplate = "%{text}<extra></extra>";
    return { type: "scatter", mode: "lines", x, y, text, line: { color, width }, hovertemplate };
  };
  const opacity = Math.max(0.1, Math.min(0.7, 1.5 / Math.sqrt(squares.length)));
  const traces = [
    trace(
      squares.filter((s) => s !== chosen),
      `rgba(58,153,214,${opacity})`,
      1.2,
    ),
    trace(
      squares.filter((s) => s === chosen),
      INK,
      2,
    ),
  ];
  const shapes = [];
  if (squares.includes(chosen) && chosen.level !== null) {
    const x = axis.place(chosen.level / scale(chosen));
    const line = { color: ORANGE, width: 2 };
    shapes.push({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line });
  }
  const layout = {
    showlegend: false,
    shapes,
    xaxis: { ...axis.layout(title), showline: true },
    yaxis: {
      title: { text: "\u221acells", standoff: 4 },
      range: [0, 1.04],
      showticklabels: false,
      showgrid: false,
      fixedrange: true,
    },
  };
  return plot(node, traces, layout, { displayModeBar: false });
}
