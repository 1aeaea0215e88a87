// The controls that choose, make, undo, save and load alignments.

import { el, fill } from "../dom.js";
import { choice, counted } from "../widgets.js";
import { byText, span } from "./format.js";
import { post, request } from "./server.js";

/** @import { Overview, Slice } from "./server.js" */

const [AUTOMATIC, RAW] = [0, 1];

export class Aligner {
  controls = el("div", { class: "row" });
  /** What the latest change did, and which ranks it left behind. */
  notice = el("div", { class: "notice", role: "status", hidden: true });
  /** @type {number[]} */
  #earlier = [];
  #current = AUTOMATIC;

  /**
   * @param {Overview["alignment"]} automatic
   * @param {(alignment: number) => void} use
   */
  constructor(automatic, use) {
    this.automatic = automatic;
    this.use = use;
    this.#say(
      byText(automatic.unaligned.map(({ rank, reason }) => ({ rank, text: `not aligned: ${reason}` }))),
    );
  }

  /** @param {number} alignment the one in use */
  show(alignment) {
    this.#current = alignment;
    /** @type {[string, string][]} */
    const options = [
      [`${AUTOMATIC}`, "Aligned"],
      [`${RAW}`, "Raw clocks"],
    ];
    if (alignment > RAW) options.push([`${alignment}`, "Custom"]);
    const worst = this.automatic.ranks.reduce((most, rank) => Math.max(most, rank.residual_ns), -1);
    const file = el("input", {
      type: "file",
      accept: ".json",
      hidden: true,
      onchange: () => this.#load(file.files?.[0]),
    });
    this.controls.replaceChildren();
    fill(
      this.controls,
      alignment === AUTOMATIC &&
        worst >= 0 &&
        el("span", { class: "muted" }, `residuals up to ${span(worst)}`),
      choice("Clocks", options, `${alignment}`, (chosen) => this.#change(Number(chosen), [])),
      el("button", { disabled: !this.#earlier.length, onclick: () => this.#undo() }, "Undo"),
      el(
        "button",
        { onclick: () => el("a", { href: `timeline/alignment-file?alignment=${alignment}` }).click() },
        "Save",
      ),
      el("button", { onclick: () => file.click() }, "Load"),
      file,
    );
  }

  /**
   * Moves the other ranks so that this edge of their same slice lines up.
   * @param {Slice} slice
   * @param {"LEFT" | "RIGHT"} alignType
   */
  async alignOn(slice, alignType) {
    const { result, body, error } = await request("timeline/rankOffset", {
      sliceName: slice.name,
      rankId: `${slice.rank}`,
      fileId: `${slice.rank}`,
      pid: slice.pid,
      metaType: slice.meta_type,
      alignType,
      startTime: slice.recorded,
      duration: slice.duration,
      id: `${slice.id}`,
      alignment: this.#current,
    });
    /** @type {{ rankId: string, reason: string }[]} */
    const failed = body.failedRanks ?? [];
    const left = byText(
      failed.map(({ rankId, reason }) => ({ rank: Number(rankId), text: `not moved: ${reason}` })),
    );
    if (!result) return this.#say(left.length ? left : [error.message]);
    const moved = `Moved the ${slice.side} lanes of ${body.result.length} of ${counted(body.result.length + failed.length, "other rank")}.`;
    this.#change(body.alignment, [moved, ...(body.warnings ?? []), ...left]);
  }

  /** @param {File | undefined} file */
  async #load(file) {
    if (!file) return;
    try {
      this.#change(await (await post("alignment-file", await file.text())).json(), [`Loaded ${file.name}.`]);
    } catch (error) {
      this.show(this.#current);
      this.#say([`${file.name}: ${/** @type {Error} */ (error).message}`]);
    }
  }

  /**
   * @param {number} alignment
   * @param {string[]} lines
   */
  #change(alignment, lines) {
    if (alignment !== this.#current) this.#earlier.push(this.#current);
    this.#say(lines);
    this.use(alignment);
  }

  #undo() {
    this.#say([]);
    this.use(this.#earlier.pop() ?? AUTOMATIC);
  }

  /** @param {string[]} lines */
  #say(lines) {
    const close = el("button", { "aria-label": "Dismiss", onclick: () => this.#say([]) }, "✕");
    this.notice.hidden = !lines.length;
    this.notice.replaceChildren(
      el("div", { class: "grow" }, ...lines.map((line) => el("div", {}, line))),
      close,
    );
  }
}
