// Draws what marks.py lists: samples, artefacts and what was levelled, over a slide.
"use strict";

const MARK_LOOKS = {
  samples: { mode: "lines", colour: "#56b4e9", line: { width: 1 } },
  artefacts: { mode: "lines", colour: "#ff3b30", line: { width: 2 } },
  suspects: { mode: "lines", colour: "#ffd60a", line: { width: 2, dash: "dash" } },
  "hot pixels": { mode: "markers", colour: "#ff3b30", marker: { size: 3 } },
  "out of register": { mode: "markers", colour: "#ff8c00", marker: { size: 11, symbol: "x" } },
  "levelled gradient": { mode: "lines", colour: "#ff8c00", line: { width: 3 } },
  "levelled shading": { mode: "lines", colour: "#ff8c00", line: { width: 1, dash: "dash" } },
};

// `chosen` is the name of the sample to point out.
function markTraces(marks, chosen) {
  return marks.flatMap(({ kind, x, y, labels }) => {
    const { mode, colour: color, line, marker } = MARK_LOOKS[kind];
    const both = { legendgroup: kind, hoverinfo: "skip" };
    const isChosen = ([, , text]) => kind === "samples" && (chosen === text || chosen?.endsWith(`_${text}`));
    const words = {
      mode: "text",
      x: labels.map((label) => label[0]),
      y: labels.map((label) => label[1]),
      text: labels.map((label) => label[2]),
      textposition: "top center",
      textfont: {
        color: labels.map((label) => (isChosen(label) ? ORANGE : INK)),
        size: labels.map((label) => (isChosen(label) ? 18 : 13)),
        weight: 700,
        shadow: ["-1px -1px", "1px -1px", "-1px 1px", "1px 1px", "0 0"].map((at) => `${at} 2px white`).join(),
      },
      showlegend: false,
    };
    const drawn = { ...both, name: kind, mode, x, y, line: { ...line, color }, marker: { ...marker, color } };
    return labels.length ? [drawn, { ...both, ...words }] : [drawn];
  });
}
