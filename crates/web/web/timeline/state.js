// The timeline's view, and its form in the URL.

import { href } from "../route.js";

const SAVE_AFTER_MS = 200;

export class State {
  /** The window in view. Empty until the extent of the recording is known. */
  from = 0;
  to = 0;
  alignment = 0;
  /** Ranks, as `3`, and lanes, as `3.7`, that stay at the top. @type {Set<string>} */
  pinned = new Set();
  /** Ranks, processes and lanes that are not folded as they are at first. @type {Set<string>} */
  flipped = new Set();
  /** A slice, as `rank.id`, or an instant, as `rank.id.i`. */
  selected = "";
  find = "";
  #saving = 0;

  /** @param {URLSearchParams} query */
  read(query) {
    const list = (/** @type {string} */ key) => new Set(query.get(key)?.split("_").filter(Boolean));
    const number = (/** @type {string} */ key) => Number(query.get(key)) || 0;
    [this.from, this.to, this.alignment] = ["from", "to", "align"].map(number);
    [this.pinned, this.flipped] = ["pin", "flip"].map(list);
    [this.selected, this.find] = [query.get("select") ?? "", query.get("find") ?? ""];
  }

  /** Writes the URL once the view has come to rest, as browsers limit how often that may be done. */
  save() {
    clearTimeout(this.#saving);
    this.#saving = setTimeout(() => history.replaceState(null, "", this.link()), SAVE_AFTER_MS);
  }

  cancelSave() {
    clearTimeout(this.#saving);
  }

  /** @returns {string} */
  link() {
    return href("timeline", {
      from: this.to > this.from ? this.from.toFixed(0) : "",
      to: this.to > this.from ? this.to.toFixed(0) : "",
      align: this.alignment ? String(this.alignment) : "",
      pin: [...this.pinned].join("_"),
      flip: [...this.flipped].join("_"),
      select: this.selected,
      find: this.find,
      step: "",
    });
  }
}

/**
 * @param {Set<string>} set
 * @param {string} key
 */
export function toggle(set, key) {
  if (!set.delete(key)) set.add(key);
}
