// What is selected, a slice or a range, and the drawer that describes it.

import { el } from "../dom.js";
import { sliceDetails, totalsDetails } from "./details.js";
import { ask, post } from "./server.js";

/** @import { Actions } from "./details.js" */
/** @import { Area } from "./pane.js" */
/** @import { Slice } from "./server.js" */
/** @import { State } from "./state.js" */

export class Selection {
  /** @type {Slice | undefined} */
  slice;
  /** @type {Area | undefined} */
  area;
  drawer = el("aside", { class: "drawer stack", hidden: true });
  /** Counts selections, so that a late reply to an earlier one is dropped. */
  #turn = 0;

  /**
   * @param {State} state
   * @param {Actions} actions
   * @param {() => void} changed
   */
  constructor(state, actions, changed) {
    this.state = state;
    this.actions = actions;
    this.changed = changed;
  }

  /**
   * @param {string} key as {@link State.selected} has it; empty for nothing
   * @returns {Promise<Slice | undefined>} absent if something else has been selected meanwhile
   */
  async select(key) {
    const turn = ++this.#turn;
    this.state.selected = key;
    const which = eventOf(key);
    /** @type {Slice | undefined} */
    const slice = which && (await ask("slice", { ...which, alignment: this.state.alignment }));
    if (turn !== this.#turn) return undefined;
    [this.slice, this.area] = [slice, undefined];
    this.#show(slice ? sliceDetails(slice, ask("arguments", which), this.actions) : []);
    return slice;
  }

  /**
   * @param {Area} area
   * @param {boolean} done whether the pointer has let go
   */
  async sweep(area, done) {
    const turn = ++this.#turn;
    [this.slice, this.area, this.state.selected] = [undefined, area, ""];
    this.changed();
    if (!done) return;
    // The lanes of a rank count if any is in the area; otherwise its own row stands for its work.
    const rows = area.pane
      .between(area.top, area.bottom)
      .filter((row) => ["rank", "lane"].includes(row.kind));
    const ranks = [...Map.groupBy(rows, (row) => row.rank)].map(([rank, its]) => {
      const lanes = its.flatMap((row) => row.lane ?? []);
      return [rank, lanes.length ? lanes : null];
    });
    const question = {
      alignment: this.state.alignment,
      from: area.from,
      to: area.to,
      ranks: Object.fromEntries(ranks),
    };
    const totals = await (await post("totals", question)).json();
    if (turn === this.#turn) this.#show(totalsDetails(area.to - area.from, totals));
  }

  /** @param {HTMLElement[]} content */
  #show(content) {
    this.drawer.hidden = !content.length;
    this.drawer.replaceChildren(...content);
    this.drawer.scrollTop = 0;
    this.changed();
  }
}

/**
 * @param {string} key as {@link State.selected} has it
 * @returns {{ rank: string, id: string, instant: boolean } | undefined}
 */
export function eventOf(key) {
  const [rank, id, instant] = key.split(".");
  return id ? { rank, id, instant: Boolean(instant) } : undefined;
}
