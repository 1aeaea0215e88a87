// Search by name, with next and previous.

import { el, fill } from "../dom.js";
import { count } from "../widgets.js";
import { ask } from "./server.js";

/** @import { State } from "./state.js" */

export class Finder {
  box = el("input", { type: "search", placeholder: "Find a slice  /", "aria-label": "Find a slice" });
  #position = el("span", { class: "muted", role: "status" });
  root = el(
    "div",
    { class: "row" },
    this.box,
    el("button", { "aria-label": "Previous", onclick: () => this.#go(true) }, "‹"),
    el("button", { "aria-label": "Next", onclick: () => this.#go(false) }, "›"),
    this.#position,
  );

  /**
   * @param {State} state
   * @param {(rank: number, id: number) => void} reveal
   */
  constructor(state, reveal) {
    this.state = state;
    this.reveal = reveal;
    this.box.addEventListener("input", () => fill(this.#position));
    this.box.addEventListener("keydown", ({ key, shiftKey }) => {
      if (key === "Enter") this.#go(shiftKey);
      if (key === "Escape") this.box.blur();
    });
  }

  /** @param {boolean} backwards */
  async #go(backwards) {
    const text = (this.state.find = this.box.value);
    if (!text) return;
    const [rank, id, instant] = this.state.selected.split(".");
    const hit = await ask("search", { text, backwards, ...(id && !instant && { rank, id }) });
    fill(this.#position, hit ? `${count(hit.number)} of ${count(hit.of)}` : "no slice has that in its name");
    if (hit) this.reveal(hit.rank, hit.slice);
  }
}
