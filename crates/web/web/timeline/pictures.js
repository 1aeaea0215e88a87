// The blocks of each track, as last fetched. They are drawn stretched while newer ones are on their way.

import { post } from "./server.js";

/** @import { Track } from "./layout.js" */

/**
 * @typedef {{ alignment: number, from: number, to: number, pixels: number }} Window
 *
 * @typedef {object} Picture four words for each block: its edges in the window's pixels, then its content
 * @property {Window} window
 * @property {Float32Array} floats
 * @property {Uint32Array} words
 * @property {Map<number, string>} labels by block
 */

/** Tracks that have scrolled out of view are kept up to this number. */
const KEPT = 600;

export class Pictures {
  /** In order of fetching. @type {Map<string, Picture>} */
  byKey = new Map();
  /** @type {{ window: Window, tracks: { rank: number, track: Track }[] } | undefined} */
  #wanted;
  #fetching = false;

  /** @param {() => void} arrived */
  constructor(arrived) {
    this.arrived = arrived;
  }

  /**
   * Fetches those of these tracks that are missing or of another window. One request is under way at a time.
   * @param {Window} window
   * @param {{ rank: number, track: Track }[]} tracks
   */
  async want(window, tracks) {
    this.#wanted = { window, tracks };
    if (this.#fetching) return;
    this.#fetching = true;
    try {
      for (let next = this.#take(); next; next = this.#take()) await this.#fetch(next.window, next.tracks);
    } finally {
      this.#fetching = false;
    }
  }

  #take() {
    const wanted = this.#wanted;
    this.#wanted = undefined;
    const current = JSON.stringify(wanted?.window);
    const stale = wanted?.tracks.filter(
      ({ track }) => JSON.stringify(this.byKey.get(track.key)?.window) !== current,
    );
    return wanted && stale?.length ? { window: wanted.window, tracks: stale } : undefined;
  }

  /**
   * @param {Window} window
   * @param {{ rank: number, track: Track }[]} tracks
   */
  async #fetch(window, tracks) {
    const names = tracks.map(({ rank, track }) => [rank, track.name]);
    const reply = await (await post("picture", { ...window, tracks: names })).arrayBuffer();
    const end = reply.byteLength - 4;
    const json = reply.slice(end - new DataView(reply).getUint32(end, true), end);
    /** @type {{ blocks: number, labels: [number, string][] }[]} */
    const contents = JSON.parse(new TextDecoder().decode(json));
    let offset = 0;
    contents.forEach(({ blocks, labels }, i) => {
      const bytes = reply.slice(offset, (offset += blocks * 16));
      const picture = {
        window,
        floats: new Float32Array(bytes),
        words: new Uint32Array(bytes),
        labels: new Map(labels),
      };
      this.byKey.delete(tracks[i].track.key);
      this.byKey.set(tracks[i].track.key, picture);
    });
    for (const key of [...this.byKey.keys()].slice(0, -Math.max(KEPT, 2 * tracks.length)))
      this.byKey.delete(key);
    this.arrived();
  }
}

/**
 * The block of a picture that is at a time, or within `slack` of it.
 * @param {Picture} picture
 * @param {number} time
 * @param {number} slack
 * @returns {number | undefined}
 */
export function blockAt({ window, floats }, time, slack) {
  const scale = window.pixels / (window.to - window.from);
  const x = (time - window.from) * scale;
  let [best, nearest] = [/** @type {number | undefined} */ (undefined), slack * scale];
  for (let block = 0; block * 4 < floats.length; block++) {
    const distance = Math.max(floats[block * 4] - x, x - floats[block * 4 + 1], 0);
    if (distance <= nearest) [best, nearest] = [block, distance];
  }
  return best;
}
