// The marker against its partner, over its histogram, with a threshold that can be dragged.
"use strict";

const GATE_MARGIN = { l: 68, r: 10, t: 14, b: 42 };
const GREYS = ["#c3c9d0", "#aab2bb", "#909aa5", "#76828e", "#5c6875", "#424d59", "#29323c"];
const BLUES = ["#8cc8ee", "#62b1e4", "#3a99d6", "#1480c2", "#0068a8", "#00528a", "#003c69"];

function drawGate(square, row, pairs, shown = 0) {
  byId("gate").hidden = !square.axis;
  byId("no-values").hidden = Boolean(square.axis);
  byId("partners").replaceChildren(
    ...pairs.map((pair, index) => {
      const name = DATA.markers[pair.partner] + (pair.used ? "" : " (not used)");
      const onclick = () => drawGate(square, row, pairs, index);
      return element("button", { className: "chip", ariaPressed: index === shown, onclick }, name);
    }),
  );
  if (!pairs.length) byId("partners").append("no partner");
  byId("with-control").hidden = !pairs[shown]?.used;
  byId("without-control").hidden = Boolean(pairs[shown]?.used);
  if (!square.axis) return;

  const { axis, range } = square;
  const pair = pairs[shown];
  const partner = pair && row[pair.partner];
  const bins = Math.round(Math.min(70, Math.max(15, Math.sqrt(square.cells))));
  const { x, y } = square.histogram(axis, bins);
  const bars = { type: "bar", x, y: y.map(Math.sqrt), marker: { color: "#aab2bb" }, yaxis: "y2" };
  const shapes = [];
  const upright = (x0, x1, style) => ({ x0, x1, yref: "paper", y0: 0, y1: 1, ...style });
  if (range[0] !== null && range[1] !== null) {
    const band = { fillcolor: ORANGE, opacity: 0.1, line: { width: 0 }, layer: "below" };
    shapes.push(upright(...range.map((value) => axis.place(value)), band));
  }
  const dotted = { type: "line", line: { color: "#5f6c7a", width: 1, dash: "dot" } };
  if (square.threshold !== null) {
    shapes.push(upright(axis.place(square.threshold), axis.place(square.threshold), dotted));
  }
  if (partner?.level) {
    const height = partner.axis.place(partner.level);
    shapes.push({ xref: "paper", x0: 0, x1: 1, y0: height, y1: height, ...dotted });
  }
  const traces = [bars, ...(pair ? [densityTrace(pair, axis, partner.axis)] : [])];
  const layout = {
    margin: GATE_MARGIN,
    bargap: 0,
    showlegend: false,
    shapes,
    xaxis: { ...axis.layout(square.marker, byId("gate").clientWidth - 80), automargin: false, anchor: "y2", showline: true },
    yaxis: { ...partner?.axis.layout(partner.marker, 0.7 * byId("gate").clientHeight, true), automargin: false, domain: [0.24, 1] },
    yaxis2: {
      title: { text: "\u221acells", standoff: 6 },
      domain: [0, pair ? 0.2 : 1],
      showticklabels: false,
      showgrid: false,
      zeroline: false,
    },
  };
  return plot(byId("gate-plot"), traces, layout, { staticPlot: true });
}

function densityTrace(pair, xAxis, yAxis) {
  const cells = Array.from({ length: pair.width }, (_, i) => i);
  const [dx, dy] = [xAxis, yAxis].map(({ low, high }) => (high - low) / pair.width);
  const colours = [...GREYS, ...BLUES];
  return {
    type: "heatmap",
    z: cells.map((y) => cells.map((x) => codeAt(pair, x, y) || null)),
    x0: xAxis.low + dx / 2,
    y0: yAxis.low + dy / 2,
    dx,
    dy,
    zmin: 1,
    zmax: colours.length,
    colorscale: colours.map((colour, i) => [i / (colours.length - 1), colour]),
    showscale: false,
  };
}

// The handle is not part of the plot, so dragging it redraws nothing.
function placeHandle(square, handle = byId("handle"), { l, r, t, b } = GATE_MARGIN) {
  if (!square.axis) return;
  const { axis, level } = square;
  const part = level === null ? 1 : (axis.place(level) - axis.low) / (axis.high - axis.low);
  const left = `calc(${l}px + (100% - ${l + r}px) * ${Math.min(1, Math.max(0, part))})`;
  Object.assign(handle.style, { left, top: `${t}px`, bottom: `${b}px` });
  handle.classList.toggle("unset", level === null);
  handle.ariaValueNow = level;
  handle.dataset.share = square.positive === null ? "drag to set" : percent(square.positive);
}

function watchHandle(handle, { l, r }, current, correct) {
  const moveTo = (place) => {
    const { axis } = current();
    const clamped = Math.min(axis.high, Math.max(axis.low, 0.01, place));
    const digits = Math.max(4, 3 - Math.floor(Math.log10(axis.high - axis.low)));
    correct(Number(axis.value(clamped).toPrecision(digits)));
  };
  // The line moves as far as the pointer does, wherever its label was pressed.
  let grip = null;
  const release = () => (grip = UNDO.gesture = null);
  handle.onpointerdown = ({ pointerId, clientX }) => {
    const { left, width } = handle.getBoundingClientRect();
    handle.setPointerCapture(pointerId);
    handle.focus({ preventScroll: true });
    [grip, UNDO.gesture] = [{ from: clientX, off: clientX - left - width / 2 }, false];
  };
  handle.onpointermove = ({ clientX }) => {
    if (!grip || !current().axis || (!UNDO.gesture && Math.abs(clientX - grip.from) < 3)) return;
    const [{ left, width }, { low, high }] = [handle.parentNode.getBoundingClientRect(), current().axis];
    moveTo(low + ((clientX - grip.off - left - l) / (width - l - r)) * (high - low));
  };
  handle.onlostpointercapture = () => {
    if (UNDO.gesture) handle.blur(); // or the arrow keys, pressed to pan, would move a gate
    release();
  };
  handle.onkeydown = (event) => {
    if (event.key === "Escape" && grip) {
      if (UNDO.gesture) UNDO.back();
      release();
    }
    const way = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!way || !current().axis) return;
    event.preventDefault();
    const { axis, level } = current();
    const step = ((axis.high - axis.low) / 200) * (event.shiftKey ? 10 : 1);
    moveTo((level === null ? axis.high : axis.place(level)) + way * step);
  };
}
