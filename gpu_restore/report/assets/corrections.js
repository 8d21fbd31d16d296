// The file for --gates: this page's corrections, and the gates that are already in force.
"use strict";

// Rows of sample, marker, threshold and carry. A correction replaces the gate of its square.
function gateRows(squares) {
  const { samples, markers } = DATA.sheetNames;
  const corrected = squares
    .filter((square) => square.correction !== null || square.carry !== square.wasCarried)
    .map((square) => [samples[square.row], markers[square.column], square.level, square.carry]);
  const rows = new Map([...DATA.gates, ...corrected].map((row) => [JSON.stringify(row.slice(0, 2)), row]));
  // A marker that is carried can no longer have one gate for every sample.
  const carried = new Set([...rows.values()].filter((row) => row[3]).map((row) => row[1]));
  return [...rows.values()].filter(([sample, marker]) => sample || !carried.has(marker));
}

function gatesFile(squares) {
  const quoted = (text) => (/[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  // In some locales 1.234 is over a thousand; 1.2340 can be read in only one way.
  const clear = (number) => String(number).replace(/^\d{1,3}\.\d{3}$/, "$&0");
  const rows = gateRows(squares).map(
    ([sample, marker, level, carry]) =>
      `${quoted(sample)},${quoted(marker)},${clear(level)},${carry ? "yes" : ""}\r\n`,
  );
  return `sample,marker,threshold,carry\r\n${rows.join("")}`;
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
    const count = gateRows(squares).length;
    button.disabled = !count;
    button.textContent = count ? `Save ${count} gate${count > 1 ? "s" : ""}` : "Save gates";
    byId("saved").hidden = true;
  };
  update();
  return update;
}
