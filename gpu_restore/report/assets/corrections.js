// The file for --gates: this page's corrections, and the manual gates that are already in force.
"use strict";

const isGate = (square) => square.correction !== null || square.status === "manual";

function gatesFile(squares) {
  const quoted = (text) => (/[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  // In some locales 1.234 is over a thousand; 1.2340 can be read in only one way.
  const clear = (number) => String(number).replace(/^\d{1,3}\.\d{3}$/, "$&0");
  const { samples, markers } = DATA.sheetNames;
  const gates = squares.filter(isGate).map((s) => [samples[s.row], markers[s.column], s.level]);
  // The gates of slides that failed in this run are kept for when they succeed.
  const rows = [...gates, ...DATA.unusedGates].map(
    ([sample, marker, level]) => `${quoted(sample)},${quoted(marker)},${clear(level)}\r\n`,
  );
  return `sample,marker,threshold\r\n${rows.join("")}`;
}

// Returns the function to call after each correction.
function watchCorrections(squares) {
  const button = byId("save");
  let saved = gatesFile(squares);
  button.onclick = () => {
    saved = gatesFile(squares);
    // The byte order mark makes spreadsheets read names as UTF-8.
    const href = URL.createObjectURL(new Blob(["\ufeff", saved], { type: "text/csv" }));
    element("a", { href, download: "gates.csv" }).click();
    byId("saved").hidden = false;
  };
  addEventListener("beforeunload", (event) => {
    if (gatesFile(squares) !== saved) event.preventDefault();
  });
  const update = () => {
    const count = squares.filter(isGate).length + DATA.unusedGates.length;
    button.disabled = !count;
    button.textContent = count ? `Save ${count} gate${count > 1 ? "s" : ""}` : "Save gates";
    byId("saved").hidden = true;
  };
  update();
  return update;
}
