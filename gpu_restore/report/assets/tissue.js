// The slide with its cores, the clusters where they lie, and patches with cell outlines.
"use strict";

const NO_CLUSTER = "#c4cad1";
const clusterColour = (index) => DATA.colours[index % DATA.colours.length];
const tissue = { map: null, alone: null }; // `alone` is a cluster, or -1 for the cells in none

function setUpTissue() {
  const choice = byId("tissue-choice");
  choice.append(...DATA.maps.map((map) => element("option", {}, map.name)));
  choice.onchange = () => drawTissue(DATA.maps[choice.selectedIndex]);
  const entries = [...DATA.clusters.entries(), [-1, "left out"]];
  const buttons = entries.map(([cluster, name]) => {
    const colour = cluster < 0 ? NO_CLUSTER : clusterColour(cluster);
    const onclick = () => {
      tissue.alone = tissue.alone === cluster ? null : cluster;
      buttons.forEach((button, i) => (button.ariaPressed = entries[i][0] === tissue.alone));
      drawTissue(tissue.map);
    };
    const swatch = element("i", { style: `background:${colour}` });
    return element("button", { className: "chip", onclick }, swatch, name);
  });
  byId("tissue-key").append(...buttons);
}

function showTissueOf(sample) {
  const map = DATA.maps.find(({ samples }) => samples.includes(sample.name));
  const wanted = map ?? tissue.map ?? DATA.maps[0];
  if (wanted !== tissue.map) drawTissue(wanted);
}

async function drawTissue(map) {
  tissue.map = map;
  byId("tissue-choice").selectedIndex = DATA.maps.indexOf(map);
  const content = await unpack(map.packed);
  const fields = await fieldsOf(map);
  if (tissue.map !== map) return;

  const colours = [NO_CLUSTER, ...DATA.clusters.map((_, cluster) => clusterColour(cluster))];
  const only = (colour, code) => (code - 1 === tissue.alone ? (code ? colour : INK) : "#eceff2");
  const shown = tissue.alone === null ? colours : colours.map(only);
  byId("tissue-stain").hidden = !content.stain;
  byId("fields-panel").hidden = !fields.length;
  byId("fields").replaceChildren(...fields.map(({ figure }) => figure));
  const windows = fields.map(({ window }) => window);
  const clusters = rasterUrl(content.clusters, [null, ...shown]);
  drawSlide("tissue-clusters", "Clusters", clusters, content, [], INK);
  const title = "The slide, drawn from each cell's nuclear stain";
  if (content.stain) drawSlide("tissue-stain", title, content.stain, content, windows, "#56b4e9");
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

function drawSlide(id, title, source, { box, regions }, windows, color) {
  const [x, y, sizex, sizey] = box;
  const rings = regions.flatMap((region) => region.rings);
  const outlines = {
    mode: "lines",
    x: rings.flatMap(([xs]) => [...xs, null]),
    y: rings.flatMap(([, ys]) => [...ys, null]),
    line: { color, width: 1 },
  };
  // The cores of an array are named after their slide, which need not be repeated.
  const prefix = `${tissue.map.name}_`;
  const names = {
    mode: "text",
    x: regions.map(({ label }) => label[0]),
    y: regions.map(({ label }) => label[1]),
    text: regions.map(({ name }) => (name.startsWith(prefix) ? name.slice(prefix.length) : name)),
    textposition: "top center",
    textfont: { color, size: 11 },
    cliponaxis: false,
  };
  const axis = { showgrid: false, constrain: "domain" };
  const line = { color: "#f0e442", width: 1 };
  const layout = {
    title: { text: title },
    showlegend: false,
    hovermode: false,
    uirevision: DATA.maps.indexOf(tissue.map) + 1,
    images: [
      { source, x, y, sizex, sizey, xref: "x", yref: "y", sizing: "stretch", layer: "below" },
    ],
    shapes: windows.map(([y0, y1, x0, x1]) => ({ x0, x1, y0, y1, line })),
    xaxis: { ...axis, range: [x, x + sizex] },
    yaxis: { ...axis, range: [y + sizey, y], scaleanchor: "x" },
  };
  return plot(byId(id), [outlines, names], layout, { doubleClick: "reset" });
}
