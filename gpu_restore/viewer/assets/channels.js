// Which channels are shown, in which colour, and between which black and white.
"use strict";

const CHANNEL_COLOURS = ["#3c64ff", "#00e040", "#ff30c8", "#00d8e8"];
const [NUCLEAR_SLOT, MARKER_SLOT, PARTNER_SLOT] = [0, 1, 2];

class Channels {
  #ends = new Map(); // by scene and channel: the usual black and white, and those that are set
  #slots = [];

  constructor(onChange) {
    Object.assign(this, { onChange, names: CHANNEL_COLOURS.map(() => "") });
  }

  open(scene) {
    this.scene = scene;
    this.#slots = scene.channels.length ? CHANNEL_COLOURS.map((_, slot) => this.#slot(slot)) : [];
    byId("channels").replaceChildren(...this.#slots.map(({ node }) => node));
    if (!scene.channels.includes(this.names[NUCLEAR_SLOT])) {
      this.names[NUCLEAR_SLOT] = scene.channels[scene.nuclear] ?? "";
    }
  }

  async show(names = this.names) {
    const { scene } = this;
    this.names = names;
    const shown = await Promise.all(names.map((name) => this.#endsOf(scene, scene.channels.indexOf(name))));
    if (this.scene !== scene || this.names !== names) return;
    this.#slots.forEach(({ choice, sliders }, slot) => {
      choice.selectedIndex = scene.channels.indexOf(names[slot]) + 1;
      sliders.forEach((slider, end) => {
        const ends = shown[slot];
        Object.assign(slider, { disabled: !ends, value: ends?.places[end] ?? 0 });
        slider.oninput = () => ((ends.places[end] = slider.valueAsNumber), this.show());
        slider.title = ends ? `${slider.ariaLabel}: ${shortNumber(valuesOf(ends)[end])}` : "";
      });
    });
    const looks = shown.map((ends, slot) => ends && [ends.channel, CHANNEL_COLOURS[slot], ...valuesOf(ends)]);
    this.onChange(JSON.stringify(looks.filter(Boolean)));
  }

  #endsOf(scene, channel) {
    if (channel < 0) return null;
    const path = `contrast/${scene.number}/${channel}`;
    if (!this.#ends.has(path)) {
      const asked = getJson(path).then(({ ends }) => ({ channel, usual: ends, places: [0, 0] }));
      asked.catch(() => this.#ends.delete(path));
      this.#ends.set(path, asked);
    }
    return this.#ends.get(path);
  }

  #slot(slot) {
    const options = ["none", ...this.scene.channels].map((name) => element("option", {}, name));
    const choice = element("select", { ariaLabel: `Channel ${slot + 1}` }, ...options);
    choice.onchange = () => this.show(this.names.with(slot, this.scene.channels[choice.selectedIndex - 1] ?? ""));
    const sliders = ["Black", "White"].map((ariaLabel) =>
      element("input", { type: "range", min: -1, max: 1, step: 0.01, ariaLabel }),
    );
    const style = `--colour:${CHANNEL_COLOURS[slot]}`;
    return { choice, sliders, node: element("div", { className: "channel", style }, choice, ...sliders) };
  }
}

// Both sliders are finest near their middle, which is the usual black or white.
function valuesOf({ usual: [black, white], places: [low, high] }) {
  const set = black + low * Math.abs(low) * (low < 0 ? Math.abs(black) : white - black);
  return [set, set + (white - black) * 32 ** high];
}
