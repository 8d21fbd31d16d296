// What lies over the slide and tells where one is: marks, a scale bar, coordinates and an overview.
"use strict";

function shape(name, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const entry of Object.entries(attributes)) node.setAttribute(...entry);
  return node;
}

class Guides {
  #labels = [];

  constructor(stage) {
    this.stage = stage;
    byId("overview").onpointerdown = ({ offsetX, offsetY, target }) => {
      const [x, y, width, height] = stage.scene.box;
      const [across, down] = [offsetX / target.clientWidth, offsetY / target.clientHeight];
      stage.goTo([x + across * width, y + down * height, stage.view[2]]);
    };
  }

  async open(scene) {
    const paths = scene.marks.map(({ kind, x, y }) => {
      const { mode, colour, line, marker } = MARK_LOOKS[kind];
      const step = (_, i) => `${mode === "markers" || typeof x[i - 1] !== "number" ? "M" : "L"}${x[i]} ${y[i]}h0`;
      const d = x.map((value, i) => (value === null ? "" : step(value, i))).join("");
      const dashes = line?.dash ? "6 5" : "none";
      return shape("path", { d, stroke: colour, "stroke-width": line?.width ?? marker.size, "stroke-dasharray": dashes });
    });
    byId("mark-lines").replaceChildren(...paths);
    this.#labels = scene.marks.flatMap(({ kind, labels }) =>
      labels.map(([x, y, text]) => {
        const node = element("span", { className: "textpoint", style: `color:${MARK_LOOKS[kind].colour}` }, text);
        return { x, y, node };
      }),
    );
    byId("mark-labels").replaceChildren(...this.#labels.map(({ node }) => node));
    const kinds = scene.marks.filter(({ kind }) => kind !== "samples");
    byId("mark-key").replaceChildren(...kinds.map(({ kind }) => element("span", { style: `color:${MARK_LOOKS[kind].colour}` }, kind)));

    byId("overview").hidden = true;
    if (!scene.box) return;
    const owners = await getArray(Int32Array, `owners/${scene.number}/${scene.top}/0/0`);
    if (this.stage.scene !== scene) return;
    const image = new ImageData(DATA.side, DATA.side);
    new Int32Array(image.data.buffer).set(owners.map((cell) => (cell < 0 ? 0 : 0xffc8beb4)));
    const [width, height] = scene.box.slice(2).map((side) => Math.ceil(side / scene.unit / 2 ** scene.top));
    const canvas = Object.assign(byId("overview").firstElementChild, { width, height });
    canvas.getContext("2d").putImageData(image, 0, 0);
    canvas.style.width = `${(110 * width) / Math.max(width, height)}px`;
    byId("overview").hidden = false;
  }

  place() {
    const { scene, size, view } = this.stage;
    const [[left, top], [width, height]] = [this.stage.onSlide(0, 0), size.map((side) => side * view[2])];
    byId("lines").setAttribute("viewBox", `${left} ${top} ${width} ${height}`);
    for (const { x, y, node } of this.#labels) {
      Object.assign(node.style, { left: `${(x - left) / view[2]}px`, top: `${(y - top) / view[2]}px` });
    }
    if (!scene.box) return byId("scale").replaceChildren();
    const [x0, y0, across, down] = scene.box;
    const parts = { left: (left - x0) / across, top: (top - y0) / down, width: width / across, height: height / down };
    for (const [side, part] of Object.entries(parts)) byId("overview").lastElementChild.style[side] = `${100 * part}%`;

    const each = view[2] * (scene.micrometres ?? 1);
    const decade = 10 ** Math.floor(Math.log10(120 * each));
    const length = decade * [5, 2, 1].find((digit) => digit * decade <= 120 * each);
    const [number, unit] = !scene.micrometres ? [length, "px"] : length < 1000 ? [length, "\u00b5m"] : [length / 1000, "mm"];
    byId("scale").textContent = `${shortNumber(number)} ${unit}`;
    byId("scale").style.width = `${length / each}px`;
  }
}
