// The Timeline tab: it holds the view, and ties the panes, controls and selection to it.

import { blank } from "../canvas.js";
import { el } from "../dom.js";
import { Aligner } from "./aligner.js";
import { axisOf, drawGrid } from "./draw.js";
import { Finder } from "./finder.js";
import { listen } from "./gestures.js";
import { labeller } from "./labels.js";
import { layOut, unfold } from "./layout.js";
import { Pane } from "./pane.js";
import { Pictures } from "./pictures.js";
import { describe, forget, hitAt } from "./pointer.js";
import { Selection } from "./selection.js";
import { ask } from "./server.js";
import { State, toggle } from "./state.js";

/** @import { Moves } from "./gestures.js" */
/** @import { Lane, Overview, Slice } from "./server.js" */

const HELP = "W S zoom · A D or drag pan · Shift-drag totals · F focus · 0 all";
const NARROWEST_NS = 20;
/** Tracks this near the edge of a pane are fetched before they scroll into view. */
const AHEAD_PIXELS = 300;

export class Timeline {
  #state = new State();
  #extent = { from: 0, to: 1 };
  /** @type {Map<number, Promise<Lane[]>>} */
  #asked = new Map();
  /** @type {Map<number, Lane[]>} */
  #lanes = new Map();
  #pictures = new Pictures(() => this.redraw());
  #ruler = el("canvas");
  #rulerBox = el("div", { class: "grow" }, this.#ruler);
  /** Names the rank whose own row has scrolled away above its lanes. */
  #within = el("b");
  #frame = 0;
  #listening = new AbortController();
  #overview;
  #pinned;
  #scrolling;
  #aligner;
  #finder;
  #selection;

  /** @param {Overview} overview */
  constructor(overview) {
    const label = labeller(overview, this.#state);
    const reveal = (/** @type {number} */ rank, /** @type {number} */ id) => this.#reveal(rank, id);
    const align = (/** @type {"LEFT" | "RIGHT"} */ edge) =>
      this.#selection.slice && this.#aligner.alignOn(this.#selection.slice, edge);
    this.#overview = overview;
    this.#pinned = new Pane(label);
    this.#scrolling = new Pane(label);
    this.#aligner = new Aligner(overview.alignment, (alignment) => this.#useAlignment(alignment));
    this.#finder = new Finder(this.#state, reveal);
    this.#selection = new Selection(
      this.#state,
      { reveal, align: overview.ranks.length > 1 ? align : undefined },
      () => this.#changed(),
    );
    this.#pinned.root.classList.add("pinned");
    this.root = el(
      "main",
      { class: "timeline", onclick: (/** @type {MouseEvent} */ click) => this.#press(click) },
      el(
        "div",
        { class: "tools" },
        this.#finder.root,
        el("span", { class: "grow muted help" }, HELP),
        this.#aligner.controls,
      ),
      this.#aligner.notice,
      el("div", { class: "ruler" }, this.#within, this.#rulerBox),
      this.#pinned.root,
      this.#scrolling.root,
      this.#selection.drawer,
    );
    const resized = new ResizeObserver(() => this.redraw());
    for (const pane of this.#panes) {
      resized.observe(pane.root);
      pane.root.addEventListener("scroll", () => this.redraw());
      pane.canvas.addEventListener("pointerleave", forget);
    }
    listen(this.#panes, this.#rulerBox, this.#moves(), this.#listening.signal);
  }

  /**
   * Shows the view that a URL names. Without a window, that is a `step` as `rank.number`, the selection, or everything.
   * @param {URLSearchParams} query
   */
  async show(query) {
    const state = this.#state;
    state.read(query);
    this.#finder.box.value = state.find;
    const chosen = state.to > state.from;
    await this.#useAlignment(state.alignment).catch(() => this.#useAlignment(0));
    const [rank, step] = query.get("step")?.split(".") ?? [];
    const slice = this.#selection.slice;
    if (step)
      this.#fit(
        .../** @type {[number, number]} */ (await ask("step", { rank, step, alignment: state.alignment })),
        0.03,
      );
    else if (!chosen && slice) this.#focus(slice);
    else if (!chosen) this.#fit(this.#extent.from, this.#extent.to, 0.01);
    await this.#layOut();
    const first = this.#scrolling.rows.rows.find((row) => row.kind === "rank" && row.open);
    if (first && state.pinned.size) this.#scrolling.root.scrollTop = first.top;
  }

  close() {
    this.#listening.abort();
    this.#state.cancelSave();
    this.root.remove();
    forget();
  }

  redraw() {
    if (this.#frame) return;
    this.#frame = requestAnimationFrame(() => {
      this.#frame = 0;
      const axis = this.#axis;
      if (axis.to <= axis.from || axis.width < 1) return;
      drawGrid(blank(this.#ruler, axis.width, 26), axis, 26, true);
      const { scrollTop } = this.#scrolling.root;
      const [top] = this.#scrolling.between(scrollTop, scrollTop);
      this.#within.textContent = top && top.kind !== "rank" ? `In rank ${top.rank}` : "";
      const { slice, area } = this.#selection;
      this.#panes.forEach((pane) => pane.draw({ axis, pictures: this.#pictures.byKey, slice, area }));
      const tracks = this.#panes
        .flatMap((pane) => pane.tracks(AHEAD_PIXELS))
        .map(({ row, track }) => ({ rank: row.rank, track }));
      this.#pictures.want(
        { alignment: this.#state.alignment, from: axis.from, to: axis.to, pixels: axis.width },
        tracks,
      );
    });
  }

  get #panes() {
    return [this.#pinned, this.#scrolling];
  }

  get #axis() {
    return axisOf(this.#state.from, this.#state.to, this.#rulerBox.clientWidth);
  }

  #changed() {
    if (this.root.isConnected) this.#state.save();
    this.redraw();
  }

  /** @returns {Moves} */
  #moves() {
    const timeAt = (/** @type {number} */ x) =>
      this.#state.from + ((this.#state.to - this.#state.from) * x) / this.#axis.width;
    const hit = (/** @type {Pane} */ pane, /** @type {number} */ x, /** @type {number} */ y) =>
      hitAt(pane, this.#pictures.byKey, this.#axis, x, y);
    return {
      pan: (pixels) => this.#fit(timeAt(pixels), timeAt(this.#axis.width + pixels), 0),
      zoom: (factor, about) => {
        const length = this.#state.to - this.#state.from;
        const allowed = Math.min(
          Math.max(factor, NARROWEST_NS / length),
          Math.max(1, (1.2 * (this.#extent.to - this.#extent.from)) / length),
        );
        this.#fit(timeAt(about * (1 - allowed)), timeAt(about + (this.#axis.width - about) * allowed), 0);
      },
      click: (pane, x, y) => this.#selection.select(hit(pane, x, y)?.key ?? ""),
      hover: (pane, x, y, pointer) => describe(hit(pane, x, y), pointer),
      sweep: (pane, xs, ys, done) => {
        const [from, to] = [Math.min(...xs), Math.max(...xs)].map(timeAt);
        const rows = pane.between(Math.min(...ys), Math.max(...ys));
        const last = rows.at(-1);
        if (last)
          this.#selection.sweep(
            { pane, from, to, top: rows[0].top, bottom: last.top + last.height - 1 },
            done,
          );
      },
      keys: {
        KeyF: () => {
          const { slice, area } = this.#selection;
          if (slice) this.#focus(slice);
          else if (area) this.#fit(area.from, area.to, 0.05);
        },
        Digit0: () => this.#fit(this.#extent.from, this.#extent.to, 0.01),
        Escape: () => this.#selection.select(""),
        Slash: (key) => {
          key.preventDefault();
          this.#finder.box.select();
        },
      },
    };
  }

  /**
   * Shows a stretch of time, keeping some of the recording in view.
   * @param {number} from
   * @param {number} to
   * @param {number} margin on each side, as a share of the stretch
   */
  #fit(from, to, margin) {
    const length = Math.max((to - from) * (1 + 2 * margin), NARROWEST_NS);
    const middle = Math.min(Math.max((from + to) / 2, this.#extent.from), this.#extent.to);
    Object.assign(this.#state, { from: middle - length / 2, to: middle + length / 2 });
    forget();
    this.#changed();
  }

  /** @param {Slice} slice a collective is shown on all its ranks, with what led up to it */
  #focus({ start, duration, members }) {
    const from = members.reduce((least, member) => Math.min(least, member.start), start);
    const length = start + duration - from || 1000;
    this.#fit(from - (members.length ? length : 0), from + length, members.length ? 0.15 : 1);
  }

  /**
   * Selects a slice, and unfolds, scrolls and zooms as far as is needed to see it.
   * @param {number} rank
   * @param {number} id
   */
  async #reveal(rank, id) {
    const [slice, lanes] = await Promise.all([this.#selection.select(`${rank}.${id}`), this.#lanesOf(rank)]);
    if (!slice) return;
    unfold(this.#state.flipped, rank, lanes, slice.lane, slice.row ?? 0);
    await this.#layOut();
    const { x, width } = this.#axis;
    const [left, right] = [x(slice.start), x(slice.start + slice.duration)];
    if (left < 0 || right > width || right - left < 4) this.#focus(slice);
    const { root } = this.#scrolling;
    const y = this.#scrolling.middleOf(rank, slice.lane, slice.row ?? 0) ?? 0;
    if (y < root.scrollTop + 20 || y > root.scrollTop + root.clientHeight - 20)
      root.scrollTop = y - root.clientHeight / 2;
  }

  /** @param {number} alignment */
  async #useAlignment(alignment) {
    this.#extent = await ask("alignment", { alignment });
    const [state, before] = [this.#state, this.#selection.slice];
    state.alignment = alignment;
    this.#aligner.show(alignment);
    const after = await this.#selection.select(state.selected).catch(() => this.#selection.select(""));
    // The selected slice stays where it is on the screen, and the others move around it.
    const shift =
      before && after?.id === before.id && after.rank === before.rank ? after.start - before.start : 0;
    if (state.to > state.from) this.#fit(state.from + shift, state.to + shift, 0);
  }

  /** @param {MouseEvent} click */
  #press({ target }) {
    const { fold, pin } = target instanceof HTMLElement ? target.dataset : {};
    if (fold) toggle(this.#state.flipped, fold);
    if (pin) toggle(this.#state.pinned, pin);
    if (fold || pin) this.#layOut();
  }

  async #layOut() {
    const { pinned, flipped } = this.#state;
    const { ranks } = this.#overview;
    const opened = new Set(
      [...flipped, ...[...pinned].filter((key) => key.includes("."))].map((key) => parseInt(key)),
    );
    await Promise.all(ranks.filter(({ rank }) => opened.has(rank)).map(({ rank }) => this.#lanesOf(rank)));
    const rows = layOut(ranks, (rank) => this.#lanes.get(rank) ?? [], this.#state);
    this.#pinned.setRows(rows.pinned);
    this.#scrolling.setRows(rows.scrolling);
    this.#pinned.root.hidden = !rows.pinned.height;
    this.#changed();
  }

  /**
   * @param {number} rank
   * @returns {Promise<Lane[]>}
   */
  async #lanesOf(rank) {
    const pending = this.#asked.get(rank) ?? ask("lanes", { rank });
    this.#asked.set(rank, pending);
    this.#lanes.set(rank, await pending);
    return pending;
  }
}
