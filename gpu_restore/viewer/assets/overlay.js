// Cells over the pixels. Each pixel of the screen knows its cell, so recolouring needs no request.
"use strict";

const CELL_COLOURS = { positive: "#ffd600", negative: "#8a97a5", "left out": "#ff3b30" };

// As one pixel of a canvas.
function packedColour(colour) {
  const [red, green, blue] = [1, 3, 5].map((i) => parseInt(colour.slice(i, i + 2), 16));
  return red | (green << 8) | (blue << 16);
}

class Overlay {
  constructor(canvas) {
    Object.assign(this, { canvas, owners: new Int32Array(0), picked: -1 });
  }

  // `parts` are tiles of owners, each with the place on the screen that it covers.
  lay(parts, width, height) {
    if (this.canvas.width !== width || this.canvas.height !== height || !this.image) {
      Object.assign(this.canvas, { width, height });
      this.owners = new Int32Array(width * height);
      this.image = new ImageData(width, height);
    }
    const { owners } = this;
    owners.fill(-1);
    for (const { content, x, y, side, at } of parts) {
      const [left, right] = [Math.max(0, at.left), Math.min(width, at.right)];
      const within = (from, start, end, i) => Math.floor(from + ((i + 0.5 - start) * side) / (end - start));
      const columns = Int32Array.from({ length: right - left }, (_, i) => within(x, at.left, at.right, left + i));
      for (let row = Math.max(0, at.top); row < Math.min(height, at.bottom); row++) {
        const [from, to] = [within(y, at.top, at.bottom, row) * DATA.side, row * width + left];
        for (let i = 0; i < columns.length; i++) owners[to + i] = content[from + columns[i]];
      }
    }
  }

  cellAt(x, y) {
    return this.owners[Math.floor(y) * this.canvas.width + Math.floor(x)] ?? -1;
  }

  // `colourOf(cell)` is a packed colour, or -1 for a plain cell. The rest are opacities up to 255.
  paint(colourOf, { edge, inside, plainEdge, plainInside }) {
    if (!this.image) return;
    const { owners, picked, image } = this;
    const { width } = image;
    const pixels = new Int32Array(image.data.buffer).fill(0);
    const plain = packedColour(CELL_COLOURS.negative);
    let [last, onEdge, within] = [-1, 0, 0];
    for (let i = width; i < owners.length - width; i++) {
      const cell = owners[i];
      if (cell < 0) continue;
      if (cell !== last) {
        const colour = colourOf((last = cell));
        onEdge = colour < 0 ? plain | (plainEdge << 24) : colour | (edge << 24);
        within = colour < 0 ? plain | (plainInside << 24) : colour | (inside << 24);
        if (cell === picked) [onEdge, within] = [-1, 0x60ffffff];
      }
      const isInside =
        owners[i - 1] === cell && owners[i + 1] === cell && owners[i - width] === cell && owners[i + width] === cell;
      pixels[i] = isInside ? within : onEdge;
    }
    this.canvas.getContext("2d").putImageData(image, 0, 0);
  }
}
