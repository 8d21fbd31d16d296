// The values of the cell that was clicked.
"use strict";

// `squares` are those of its sample, if it has one.
function describeCell(cell, squares, close) {
  byId("cell").hidden = !cell;
  if (!cell) return;
  const { id, sample, type, zone, excluded, cluster, values, levelled, others, place } = cell;
  const row = (className, ...texts) => element("tr", { className }, ...texts.map((text) => element("td", {}, text)));
  const rows = DATA.markers.flatMap((marker, column) => {
    const [value, { level, compartment } = {}] = [values[column], squares?.[column]];
    if (value === null) return [];
    const how = [compartment !== "cell" && compartment, levelled[column] && "levelled"].filter(Boolean);
    const [name, times] = [how.length ? `${marker} (${how.join(", ")})` : marker, (value / level).toFixed(2)];
    const className = level && value > level && !excluded ? "positive" : "";
    return row(className, name, shortNumber(value), level ? `${times}\u00d7 threshold` : "");
  });
  const more = [...others, ["x", place[0]], ["y", place[1]]].filter(([, value]) => value !== null);
  const facts = [sample, excluded ? `left out: ${excluded}` : type, zone, cluster >= 0 && `cluster ${cluster}`];
  byId("cell").replaceChildren(
    element("button", { ariaLabel: "Close", onclick: close }, "\u00d7"),
    element("p", {}, element("b", {}, `Cell ${id}`), ` ${facts.filter(Boolean).join(" \u00b7 ")}`),
    element("table", {}, ...rows, ...more.map(([name, value]) => row("other", name, shortNumber(value, 5)))),
  );
}
