// Of the cells that the page has for a square, those nearest to its threshold as it is now.
"use strict";

const EACH_SIDE = 4;
const crops = { square: null, cells: [], channels: [] };

async function loadCrops(square) {
  Object.assign(crops, { square, cells: [] });
  const { sample } = square;
  const none = (why) => byId("crops").replaceChildren(element("p", { className: "empty" }, `No pictures. ${why}`));
  if (!sample.strips) return none(sample.noPictures ?? "This sample came as a table.");
  if (square.threshold === null) return none("There is no threshold to choose cells by.");
  const packed = sample.strips[square.column];
  if (!packed) return none("The page has room for only so many; `gpu-restore view` shows every cell.");

  const { picture, labels, channels, values, ids } = await inflate(packed);
  const image = await loadPicture(picture);
  if (crops.square !== square) return;
  crops.channels = channels;
  crops.cells = values.map((value, index) => {
    const pictures = channels.map((_, row) => outlined(image, labels, index, row));
    const caption = element("figcaption", {}, shortNumber(value));
    return { value, figure: element("figure", { title: `CellID ${ids[index]}` }, ...pictures, caption) };
  });
  showCrops();
}

function showCrops() {
  if (!crops.cells.length) return;
  const level = crops.square.level ?? crops.square.threshold;
  const sides = {
    above: crops.cells.filter(({ value }) => value > level).slice(0, EACH_SIDE),
    below: crops.cells.filter(({ value }) => value <= level).slice(-EACH_SIDE),
  };
  const parts = Object.entries(sides).flatMap(([side, cells]) => {
    const heading = element("h4", {}, `Nearest ${side} ${shortNumber(level)}`);
    if (!cells.length) return [heading, element("p", {}, "No cell in the part that was read.")];
    for (const { figure } of cells) figure.classList.toggle("positive", side === "above");
    const names = crops.channels.map((channel) => element("span", {}, channel));
    const labels = element("div", { className: "channels" }, ...names);
    return [heading, element("div", { className: "strip" }, labels, ...cells.map((cell) => cell.figure))];
  });
  byId("crops").replaceChildren(...parts);
}
