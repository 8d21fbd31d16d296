// The slide with its marks, the types or clusters where they lie, and patches with cell outlines.
"use strict";

const LEFT_OUT = "#e3c9c4";
const COLOURED_BY = { types: "Cell types", zones: "Zones", clusters: "Clusters" };
const tissue = { map: null, by: "clusters", alone: null }; // `alone` is a code, or -1 for no code

function setUpTissue() {
  const [choice, colours] = [byId("tissue-choice"), byId("tissue-colours")];
  choice.append(...DATA.maps.map((map) => element("option", {}, map.name)));
  choice.onchange = () => drawTissue(DATA.maps[choice.selectedIndex]);
  const kinds = Object.keys(COLOURED_BY).filter((kind) => DATA.keys[kind].length);
  colours.append(...kinds.map((value) => element("option", { value }, COLOURED_BY[value])));
  colours.onchange = () => (showKey(colours.value), drawTissue(tissue.map));
  showKey(kinds[0] ?? "types");
}

function showKey(by) {
  Object.assign(tissue, { by, alone: null });
  const entries = [...DATA.keys[by].entries(), [-1, ["left out", LEFT_OUT]]];
  const buttons = entries.map(([code, [name, colour]]) => {
    const onclick = () => {
      tissue.alone = tissue.alone === code ? null : code;
      buttons.forEach((button, i) => (button.ariaPressed = entries[i][0] === tissue.alone));
      drawTissue(tissue.map);
    };
    const swatch = element("i", { style: `background:${colour}` });
    return element("button", { className: "chip", onclick }, swatch, name);
  });
  byId("tissue-key").replaceChildren(...buttons);
}

function showTissueOf(sample) {
  const map = DATA.maps.find(({ samples }) => samples.includes(sample.name));
  const wanted = map ?? tissue.map ?? DATA.maps[0];
  tissue.chosen = sample.name;
  drawTissue(wanted);
}

async function drawTissue(map) {
  tissue.map = map;
  byId("tissue-choice").selectedIndex = DATA.maps.indexOf(map);
  const content = await unpack(map.packed);
  const fields = await fieldsOf(map);
  if (tissue.map !== map) return;

  const colours = [LEFT_OUT, ...DATA.keys[tissue.by].map(([, colour]) => colour)];
  const only = (colour, code) => (code - 1 === tissue.alone ? (code ? colour : INK) : "#eceff2");
  const shown = tissue.alone === null ? colours : colours.map(only);
  byId("tissue-stain").hidden = !content.stain;
  byId("fields-panel").hidden = !fields.length;
  byId("fields").replaceChildren(...fields.map(({ figure }) => figure));
  const windows = fields.map(({ window }) => window);
  const cells = rasterUrl(content[tissue.by], [null, ...shown]);
  // What spoils a slide is marked once: on the stain, where there is one.
  const marks = content.marks.filter(({ kind }) => kind === "samples" || !content.stain);
  drawSlide("tissue-clusters", COLOURED_BY[tissue.by], cells, content.box, marks, []);
  const title = "The slide, drawn from each cell's nuclear stain";
  if (content.stain) drawSlide("tissue-stain", title, content.stain, content.box, content.marks, windows);
}

async function fieldsOf(map) {
  const samples = DATA.samples.filter((s) => s.field && map.samples.includes(s.name));
  const fields = samples.map(async ({ name, field: packed }) => {
    const field = await unpack(packed);
    const canvas = outlined(await loadPicture(field.picture), field.labels);
    const caption = element("figcaption", {}, `${name} \u00b7 ${field.channel}`);
    return { window: field.window, figure: element("figure", {}, canvas, caption) };
  });
  return Promise.all(fields);
}

function drawSlide(id, title, source, [x, y, sizex, sizey], marks, windows) {
  const axis = { showgrid: false, constrain: "domain" };
  const line = { color: "#f0e442", width: 1 };
  const layout = {
    title: { text: title },
    showlegend: marks.some(({ kind }) => kind !== "samples"),
    legend: { orientation: "h", yref: "container", y: 0 },
    hovermode: false,
    uirevision: DATA.maps.indexOf(tissue.map) + 1,
    images: [
      { source, x, y, sizex, sizey, xref: "x", yref: "y", sizing: "stretch", layer: "below" },
    ],
    shapes: windows.map(([y0, y1, x0, x1]) => ({ x0, x1, y0, y1, line })),
    xaxis: { ...axis, range: [x, x + sizex] },
    yaxis: { ...axis, range: [y + sizey, y], scaleanchor: "x" },
  };
  return plot(byId(id), markTraces(marks, tissue.map.samples.includes(tissue.chosen) ? tissue.chosen : undefined), layout, { doubleClick: "reset" });
}
