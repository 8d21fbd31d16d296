// Corrections wait in the browser's storage, and leave the page as a file for --gates.
"use strict";

function gatesFile() {
  const spelt = new Map(DATA.sheetNames);
  const quoted = (text) => (/[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  const name = (text) => quoted(spelt.get(text) ?? text);
  // In some locales 1.234 is over a thousand; 1.2340 can be read in only one way.
  const clear = (number) => String(number).replace(/^\d{1,3}\.\d{3}$/, "$&0");
  const rows = GATES.rows.map(
    ([sample, marker, level, carry]) =>
      `${name(sample)},${name(marker)},${clear(level)},${carry ? "yes" : ""}\r\n`,
  );
  return `sample,marker,threshold,carry\r\n${rows.join("")}`;
}

function keepCorrections() {
  const key = `gpu_restore ${location.pathname} ${DATA.cellsKey}`;
  let isKept = true;
  const withStorage = (act) => {
    try {
      act(localStorage);
    } catch {
      isKept = false; // it is switched off, or full
    }
  };
  const stored = (storage, name) => JSON.parse(storage.getItem(name) ?? "[]");
  // A correction that was saved is over once a run has brought any other gate for its square:
  // it was used then, or the user has thought better of it.
  const used = byGate(DATA.gates);
  const usedFor = (row) => JSON.stringify(used.get(gateKey(row)) ?? null);
  const load = () =>
    withStorage((storage) => {
      const saved = new Map(stored(storage, `${key} saved`));
      const then = (row) => saved.get(JSON.stringify(row)) ?? usedFor(row);
      const waits = (row) => !used.has(gateKey(row)) || then(row) === usedFor(row);
      GATES.restore(stored(storage, key).filter(waits));
      const waiting = new Set(GATES.corrections.map((row) => JSON.stringify(row)));
      storage.setItem(`${key} saved`, JSON.stringify([...saved].filter(([row]) => waiting.has(row))));
    });
  const store = () => withStorage((storage) => storage.setItem(key, JSON.stringify(GATES.corrections)));

  const show = () => {
    const [gates, corrections] = [GATES.rows.length, GATES.corrections.length];
    byId("save").disabled = !gates && !corrections;
    byId("save").textContent = gates ? `Save ${counted(gates, "gate")}` : "Save gates";
    const where = isKept ? "kept in this browser" : "lost when this page is closed";
    tell(corrections ? `${counted(corrections, "correction")} not yet run, ${where}.` : "");
  };
  GATES.addEventListener("change", show);
  GATES.addEventListener("correct", () => (store(), show()));
  addEventListener("storage", (event) => event.key === key && load()); // from another tab
  addEventListener("beforeunload", (event) => {
    if (!isKept && GATES.corrections.length) event.preventDefault();
  });
  byId("save").onclick = () => {
    // The byte order mark makes spreadsheets read names as UTF-8.
    const href = URL.createObjectURL(new Blob(["\ufeff", gatesFile()], { type: "text/csv" }));
    element("a", { href, download: "gates.csv" }).click();
    const saved = GATES.corrections.map((row) => [JSON.stringify(row), usedFor(row)]);
    withStorage((storage) => storage.setItem(`${key} saved`, JSON.stringify(saved)));
    // A page is not told whether its download was allowed.
    tell("Look for gates.csv in your downloads, and give the same command again with --gates gates.csv.");
  };
  load();
  store();
  show();
}
