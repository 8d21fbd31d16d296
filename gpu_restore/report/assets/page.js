// What every report shares: safe text, the look of the plots, and the menu.
"use strict";

const DATA = JSON.parse(document.getElementById("data").textContent);
const INK = "#1f2933";
const AXIS = { automargin: true, gridcolor: "#eef1f4", zeroline: false, linecolor: "#cbd2d9" };

// Children that are strings become text nodes, never markup.
function element(name, properties = {}, ...children) {
  const node = Object.assign(document.createElement(name), properties);
  node.append(...children);
  return node;
}

// Plotly reads tags and entities in titles, ticks and hover text, so every string is escaped.
function asText(value, key) {
  if (typeof value === "string") {
    if (key === "hovertemplate") return value;
    return value.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  }
  if (Array.isArray(value)) return value.map((item) => asText(item, key));
  if (value?.constructor !== Object) return value;
  return Object.fromEntries(Object.entries(value).map(([k, item]) => [k, asText(item, k)]));
}

function plot(node, traces, layout, config = {}) {
  // Names such as "001" or "2024-01-05" must not turn into numbers or dates.
  const axis = (letter) => ({
    ...AXIS,
    ...(traces.some((trace) => typeof trace[letter]?.[0] === "string") && { type: "category" }),
    ...layout[`${letter}axis`],
  });
  const whole = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: INK },
    margin: { l: 10, r: 10, t: layout.title ? 36 : 10, b: 10 },
    hoverlabel: { bgcolor: "white", bordercolor: "#cbd2d9", font: { color: INK } },
    hovermode: "closest",
    ...layout,
    ...(layout.title && { title: { x: 0, xref: "paper", font: { size: 14 }, ...layout.title } }),
    xaxis: axis("x"),
    yaxis: axis("y"),
  };
  return Plotly.react(node, asText(traces), asText(whole), {
    responsive: true,
    displaylogo: false,
    modeBarButtons: [["toImage", "resetScale2d"]],
    ...config,
  });
}

// Drawing waits until a figure is about to be seen, so a long page opens at once.
function whenNear(node, draw) {
  const observer = new IntersectionObserver(
    (entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      draw();
    },
    { rootMargin: "200px" },
  );
  observer.observe(node);
  addEventListener("beforeprint", draw, { once: true });
}

for (const node of document.querySelectorAll(".figure")) {
  const { traces, layout } = JSON.parse(node.firstChild.textContent);
  whenNear(node, () => plot(node, traces, layout));
}

document.querySelectorAll("h2").forEach((heading, index) => {
  heading.parentNode.id = `part-${index}`;
  document
    .querySelector("nav")
    .append(element("a", { href: `#part-${index}` }, heading.textContent));
});
