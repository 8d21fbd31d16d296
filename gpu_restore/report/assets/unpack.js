// Reads what packing.py writes, and draws its pictures.
"use strict";

const byId = (id) => document.getElementById(id);
const unpacked = new Map();

async function inflate(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).json();
}

function unpack(text) {
  if (!unpacked.has(text)) unpacked.set(text, inflate(text));
  return unpacked.get(text);
}

function codeAt(raster, x, y) {
  return raster.codes.charCodeAt(y * raster.width + x) - 48;
}

// `colours[code]` is "#rrggbb", or nothing for a clear pixel.
function rasterUrl(raster, colours) {
  const { width, height } = raster;
  const bytes = colours.map((c) => c && [1, 3, 5].map((i) => parseInt(c.slice(i, i + 2), 16)));
  const rgba = bytes.map((rgb) => (rgb ? [...rgb, 255] : [0, 0, 0, 0]));
  const words = new Uint32Array(new Uint8Array(rgba.flat()).buffer);
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  for (let i = 0; i < pixels.length; i++) pixels[i] = words[codeAt(raster, i, 0)];
  const canvas = element("canvas", { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas.toDataURL();
}

async function loadPicture(url) {
  const image = element("img", { src: url });
  await image.decode();
  return image;
}

// One square of a picture, enlarged, with thin lines where the labels change.
function outlined(image, labels, column = 0, row = 0) {
  const side = labels.height;
  const zoom = Math.max(3, Math.round(240 / side));
  const canvas = element("canvas", { width: side * zoom, height: side * zoom });
  const pen = canvas.getContext("2d");
  pen.drawImage(image, column * side, row * side, side, side, 0, 0, side * zoom, side * zoom);
  pen.fillStyle = "#e69f00";
  const line = zoom > 3 ? 3 : 2;
  const at = (x, y) => codeAt(labels, column * side + x, y);
  for (let y = 0; y < side; y++) {
    for (let x = 0; x < side; x++) {
      if (x && at(x, y) !== at(x - 1, y)) pen.fillRect(x * zoom, y * zoom, line, zoom);
      if (y && at(x, y) !== at(x, y - 1)) pen.fillRect(x * zoom, y * zoom, zoom, line);
    }
  }
  return canvas;
}
