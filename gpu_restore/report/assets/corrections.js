// Corrections wait in the browser's storage, and leave the page as a file for --gates.
"use strict";

// Each correction has an id, by which a folder tells a gate that was set again from an old file.
const EDITS = new Map();

function gatesFile() {
  const spelt = new Map(DATA.sheetNames);
  const quoted = (text) => (/[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  const name = (text) => quoted(spelt.get(text) ?? text);
  // In some locales 1.234 is over a thousand; 1.2340 can be read in only one way.
  const clear = (number) => String(number).replace(/^\d{1,3}\.\d{3}$/, "$&0");
  // A folder may have been corrected since this page was made, so the file says which of its gates
  // only repeat those that were in force.
  const corrected = byGate(GATES.corrections);
  const rows = [...byGate([...DATA.gates, ...GATES.corrections]).values()].map((row) => {
    const [sample, marker, level, carry] = row;
    const [inForce, edit] = corrected.has(gateKey(row)) ? ["", EDITS.get(gateKey(row))] : [clear(level), ""];
    return [name(sample), name(marker), clear(level), carry === true ? "yes" : carry || "", inForce, edit].join();
  });
  return ["sample,marker,threshold,carry,in_force,edit", ...rows, ""].join("\r\n");
}

function keepCorrections() {
  const key = `gpu_restore ${location.pathname}`;
  let isKept = true;
  const withStorage = (act) => {
    try {
      act(localStorage);
    } catch {
      isKept = false; // it is switched off, or full
    }
  };
  // Each correction is stored with its sample's input and the gate that it replaced. It is over
  // once the results have another gate there, unless that is an older one saved from this page.
  const used = byGate(DATA.gates);
  const inputs = new Map(DATA.samples.map(({ name }, i) => [name, DATA.inputs[i]])).set("", "");
  const about = (row, gate = used.get(gateKey(row))) => JSON.stringify([inputs.get(row[0]), gate]);
  const isHere = ([sample, marker]) => inputs.has(sample) && DATA.markers.includes(marker);
  const stored = (storage, name = key) => JSON.parse(storage.getItem(name) ?? "[]");
  const load = () =>
    withStorage((storage) => {
      const saved = stored(storage, `${key} saved`);
      const waits = ([row, then]) => then === about(row) || saved.includes(about(row, GATES.asUsed(row)));
      const here = stored(storage).filter(([row]) => isHere(row));
      for (const [row, , edit] of here) EDITS.set(gateKey(row), edit);
      GATES.restore(here.filter(waits).map(([row]) => row));
    });
  // The others are left alone: they may be from a tab that has a newer report at this address.
  const store = (isChanged) =>
    withStorage((storage) => {
      const others = stored(storage).filter(([row]) => !isChanged(row));
      const own = GATES.corrections.filter(isChanged).map((row) => [row, about(row), EDITS.get(gateKey(row))]);
      storage.setItem(key, JSON.stringify([...others, ...own]));
    });

  const show = () => {
    const [gates, corrections] = [GATES.rows.length, GATES.corrections.length];
    byId("save").disabled = !gates && !corrections;
    byId("save").textContent = gates ? `Save ${counted(gates, "gate")}` : "Save gates";
    const where = isKept ? "kept in this browser" : "lost when this page is closed";
    tell(corrections ? `${counted(corrections, "correction")} not yet run, ${where}.` : "");
  };
  GATES.addEventListener("change", show);
  GATES.addEventListener("correct", ({ detail }) => {
    const changed = byGate(detail);
    for (const place of changed.keys()) EDITS.set(place, `id${Date.now().toString(36)}`);
    store((row) => changed.has(gateKey(row)));
    show();
  });
  addEventListener("storage", (event) => event.key === key && load()); // from another tab
  addEventListener("beforeunload", (event) => {
    if (!isKept && GATES.corrections.length) event.preventDefault();
  });
  byId("save").onclick = () => {
    // The byte order mark makes spreadsheets read names as UTF-8.
    const href = URL.createObjectURL(new Blob(["\ufeff", gatesFile()], { type: "text/csv" }));
    element("a", { href, download: "gates.csv" }).click();
    withStorage((storage) => {
      const saved = [...stored(storage, `${key} saved`), ...GATES.corrections.map((row) => about(row, row))];
      storage.setItem(`${key} saved`, JSON.stringify([...new Set(saved)]));
    });
    // A page is not told whether its download was allowed.
    tell("Look for gates.csv in your downloads, and give the same command again with --gates gates.csv.");
  };
  load();
  store(isHere);
  show();
}
