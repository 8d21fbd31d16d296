// The sample-by-marker map. It is a table, so that both sets of names stay in view as it scrolls.
"use strict";

// The root spreads out the small shares that most markers have.
const shade = (share) => `color-mix(in srgb, #08507f ${100 * Math.sqrt(share)}%, #f3f8fc)`;

function drawMap(squares, choose) {
  const names = DATA.markers.map((name) =>
    element("th", { title: name }, element("span", {}, name)),
  );
  const rows = squares.map((row) => {
    const { name } = row[0].sample;
    for (const square of row) {
      square.node = element("td");
      paintSquare(square);
    }
    return element("tr", {}, element("th", { title: name }, shortName(name, 30)), ...row.map((s) => s.node));
  });
  const head = element("thead", {}, element("tr", {}, element("th"), ...names));
  const table = element("table", {}, head, element("tbody", {}, ...rows));
  table.classList.toggle("wide", DATA.markers.length > 14);
  const longest = Math.max(...DATA.samples.map(({ name }) => name.length));
  table.style.setProperty("--names", `${Math.min(longest, 30) + 3}ch`);
  const under = ({ target }) => squares[target.parentNode.sectionRowIndex][target.cellIndex - 1];
  table.onclick = (event) => event.target.matches("td") && choose(under(event));
  table.onmouseover = (event) => {
    if (!event.target.matches("td")) return;
    const { sample, marker, positive, kind, state } = under(event);
    const share = positive === null ? "no threshold" : `${percent(positive)} positive`;
    event.target.title = `${marker} in ${sample.name}: ${share} (${kind ?? state})`;
  };
  byId("map").append(table);

  const ramp = [0, 0.01, 0.1, 0.25, 0.5, 1].map((share) => {
    const swatch = element("i", { style: `background:${shade(share)}` });
    return element("span", {}, swatch, `${100 * share}%`);
  });
  const signs = Object.entries({ ...DATA.signs, "set by hand": "\u270e", "not in the slide's panel": "\u2013" });
  const named = signs.map(([kind, sign]) => element("span", {}, element("b", {}, sign), kind));
  const whole = element("button", { className: "chip" }, "Taller map");
  whole.onclick = () => (whole.ariaPressed = byId("map").classList.toggle("whole"));
  byId("key").append(...ramp, ...named, ...(squares.length > 8 ? [whole] : []));
}

function paintSquare(square) {
  const { node, positive } = square;
  const byHand = ["manual", "carried"].includes(square.state);
  const sign = byHand ? "\u270e" : DATA.signs[square.kind];
  if (sign) node.dataset.sign = sign;
  else delete node.dataset.sign;
  const rare = positive > 0 && positive < 0.005;
  const blank = square.compartment ? "" : "\u2013";
  node.textContent = positive === null ? blank : rare ? "<1" : Math.round(100 * positive);
  node.style.background = positive === null ? "" : shade(positive);
  node.classList.toggle("dark", positive > 0.36);
}

// Scrolls the map alone, never the page, so the plots stay where the eye is.
function markChosen(square) {
  const map = byId("map");
  map.querySelector(".chosen")?.classList.remove("chosen");
  square.node.classList.add("chosen");
  const [box, frame] = [square.node, map].map((node) => node.getBoundingClientRect());
  const corner = map.querySelector("th").getBoundingClientRect();
  const beyond = (start, end, first, last) => Math.min(0, start - first) + Math.max(0, end - last);
  map.scrollBy(
    beyond(box.left, box.right, corner.right, frame.left + map.clientWidth),
    beyond(box.top, box.bottom, corner.bottom, frame.top + map.clientHeight),
  );
}
