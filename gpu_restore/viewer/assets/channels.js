// Which channels are shown, in which colour, and between which black and white.
"use strict";

const CHANNEL_COLOURS = ["#3c64ff", "#00e040", "#ff30c8", "#00d8e8"];
const [NUCLEAR_SLOT, MARKER_SLOT, PARTNER_SLOT] = [0, 1, 2];
const AUTOMATIC_CHOICES = ["nuclei", "marker", "partner", "none"];

class Channels {
  #usual = new Map(); // by scene and channel: black and white to start with
  #slots = [];
  #followed = ["", "", "", ""];
  // By slot: the channel that the user chose, "" for none, or null to follow the marker.
  #chosen = recall("channels", [null, null, null, ""]);
  // By channel: the sliders' places, which count from each slide's usual black and white.
  #places = new Map(recall("contrast", []));

  constructor(onChange) {
    this.onChange = onChange;
  }

  open(scene) {
    this.scene = scene;
    this.#slots = scene.channels.length ? CHANNEL_COLOURS.map((_, slot) => this.#slot(slot)) : [];
    byId("channels").replaceChildren(...this.#slots.map(({ node }) => node));
  }

  follow(marker, partner) {
    this.#followed = [this.scene.channels[this.scene.nuclear], marker, partner, ""];
    return this.#show();
  }

  async #show() {
    const { scene } = this;
    const names = (this.names = this.#followed.map((name, slot) => this.#chosen[slot] ?? name));
    const channels = names.map((name) => scene.channels.indexOf(name));
    const usual = await Promise.all(channels.map((channel) => this.#usualOf(scene, channel)));
    if (this.scene !== scene || this.names !== names) return;
    const looks = this.#slots.map(({ choice, sliders, fields }, slot) => {
      const [name, ends] = [names[slot], usual[slot]];
      const places = this.#places.get(name) ?? [0, 0];
      const values = ends ? valuesOf(ends, places) : [];
      const set = (to) => {
        remember("contrast", [...this.#places.set(name, to)]);
        this.#show();
      };
      const isFollowed = this.#chosen[slot] === null;
      choice.options[0].text = `${isFollowed && ends ? name : ""} (${AUTOMATIC_CHOICES[slot]})`;
      choice.selectedIndex = isFollowed ? 0 : channels[slot] + 2;
      for (const end of [0, 1]) {
        Object.assign(sliders[end], { disabled: !ends, value: places[end] });
        Object.assign(fields[end], { disabled: !ends, value: ends ? shortNumber(values[end]) : "" });
        sliders[end].oninput = () => set(places.with(end, sliders[end].valueAsNumber));
        fields[end].onchange = ({ target }) => {
          const typed = placesOf(ends, values.with(end, typedNumber(target.value)));
          set(typed.every(Number.isFinite) ? typed : places);
        };
      }
      return ends && [channels[slot], CHANNEL_COLOURS[slot], ...values];
    });
    this.onChange(JSON.stringify(looks.filter(Boolean)));
  }

  #usualOf(scene, channel) {
    if (channel < 0) return null;
    const path = `contrast/${scene.number}/${channel}`;
    if (!this.#usual.has(path)) this.#usual.set(path, getJson(path).then(({ ends }) => ends));
    return this.#usual.get(path);
  }

  #slot(slot) {
    const options = ["", "none", ...this.scene.channels].map((name) => element("option", {}, name));
    options[0].hidden = slot > PARTNER_SLOT;
    const choice = element("select", { ariaLabel: `Channel ${slot + 1}` }, ...options);
    choice.onchange = () => {
      this.#chosen[slot] = [null, "", ...this.scene.channels][choice.selectedIndex];
      remember("channels", this.#chosen);
      this.onChange(null);
      this.#show();
    };
    const ends = ["Black", "White"];
    const sliders = ends.map((ariaLabel) => element("input", { type: "range", min: -1, max: 1, step: 0.01, ariaLabel }));
    const fields = ends.map((name) => element("input", { inputMode: "decimal", ariaLabel: `${name} level` }));
    const style = `--colour:${CHANNEL_COLOURS[slot]}`;
    const node = element("div", { className: "channel", style }, choice, ...sliders, ...fields);
    return { choice, sliders, fields, node };
  }
}

// Both sliders are finest near their middle, which is the usual black or white.
function valuesOf([black, white], [low, high]) {
  const set = black + low * Math.abs(low) * (low < 0 ? Math.abs(black) : white - black);
  return [set, set + (white - black) * 32 ** high];
}

function placesOf([black, white], [low, high]) {
  const part = (low - black) / (low < black ? Math.abs(black) : white - black);
  return [Math.sign(part) * Math.sqrt(Math.abs(part)), Math.log2((high - low) / (white - black)) / 5];
}
