// What is under the pointer.

import { el } from "../dom.js";
import { hideTooltip, showTooltip } from "../widgets.js";
import { span } from "./format.js";
import { blockAt } from "./pictures.js";
import { eventOf } from "./selection.js";
import { ask } from "./server.js";

/** @import { Axis } from "./draw.js" */
/** @import { Pane } from "./pane.js" */
/** @import { Picture } from "./pictures.js" */

/**
 * A counter's value, or else an event as the state would have it selected.
 * @typedef {{ value: string, key?: undefined } | { key: string, merged: boolean }} Hit
 */

const SLACK_PIXELS = 3;
const REST_MS = 40;
let resting = 0;

/**
 * @param {Pane} pane
 * @param {Map<string, Picture>} pictures
 * @param {Axis} axis
 * @param {number} x
 * @param {number} y from the top of the pane's first row
 * @returns {Hit | undefined}
 */
export function hitAt(pane, pictures, axis, x, y) {
  const [row] = pane.between(y, y);
  const track = row?.tracks.find((it) => y >= row.top + it.top && y <= row.top + it.top + it.height + 1);
  const picture = track && pictures.get(track.key);
  const grain = (axis.to - axis.from) / axis.width;
  const block = picture && blockAt(picture, axis.from + x * grain, SLACK_PIXELS * grain);
  if (!track || !picture || block === undefined) return undefined;
  const [third, fourth] = [block * 4 + 2, block * 4 + 3];
  if (track.counter) {
    const values = [third, fourth].map((word) =>
      picture.floats[word].toLocaleString("en", { maximumSignificantDigits: 6 }),
    );
    return { value: `${track.counter.name}: ${[...new Set(values)].join(" to ")}` };
  }
  const key = `${row.rank}.${picture.words[third]}${track.name.kind === "instants" ? ".i" : ""}`;
  return { key, merged: picture.words[fourth] > 255 };
}

/**
 * Shows what a hit is, once the pointer rests on it.
 * @param {Hit | undefined} hit
 * @param {MouseEvent} pointer
 */
export function describe(hit, pointer) {
  forget();
  if (!hit) return;
  if (hit.key === undefined) return showTooltip(pointer, hit.value);
  const turn = (resting = setTimeout(async () => {
    const { name, duration } = await ask("slice", { ...eventOf(hit.key), brief: true });
    const detail = [duration > 0 && span(duration), hit.merged && "the longest of several here"].filter(
      Boolean,
    );
    if (turn === resting)
      showTooltip(pointer, el("b", {}, name), el("div", { class: "muted" }, detail.join(", ")));
  }, REST_MS));
}

export function forget() {
  clearTimeout(resting);
  resting = 0;
  hideTooltip();
}
