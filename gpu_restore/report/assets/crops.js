// The cells just below and just above the threshold that the run used.
"use strict";

async function cropsOf(square) {
  const { sample } = square;
  const none = (why) => [element("p", { className: "empty" }, `No pictures. ${why}`)];
  if (!sample.strips) return none(sample.noPictures ?? "This sample came as a table.");
  if (square.threshold === null) return none("There is no threshold to choose cells by.");
  const packed = sample.strips[square.column];
  if (!packed) return none("The page has room for only so many, and flagged squares come first.");

  const strip = await inflate(packed);
  const image = await loadPicture(strip.picture);
  const cells = strip.values.map((value, index) => ({ value, index }));
  return ["above", "below"].flatMap((side) => {
    const own = cells.filter(({ value }) => value > square.threshold === (side === "above"));
    const heading = element("h4", {}, `Just ${side} ${shortNumber(square.threshold)}`);
    if (!own.length) return [heading, element("p", {}, "No cell in the part that was read.")];
    const names = strip.channels.map((channel) => element("span", {}, channel));
    const columns = own.map(({ value, index }) => {
      const pictures = names.map((_, row) => outlined(image, strip.labels, index, row));
      const caption = element("figcaption", {}, shortNumber(value));
      const figure = element(
        "figure",
        { title: `CellID ${strip.ids[index]}` },
        ...pictures,
        caption,
      );
      figure.dataset.value = value;
      return figure;
    });
    const labels = element("div", { className: "channels" }, ...names);
    return [heading, element("div", { className: "strip" }, labels, ...columns)];
  });
}

function markPositiveCrops(square) {
  for (const figure of byId("crops").querySelectorAll("figure")) {
    figure.classList.toggle("positive", Number(figure.dataset.value) > square.level);
  }
}
