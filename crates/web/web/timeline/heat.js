// Every rank as one line: how each of its steps compares with the other ranks', and where its time went.

import { blank } from "../canvas.js";
import { el } from "../dom.js";
import { color } from "../theme.js";
import { hideTooltip, showTooltip } from "../widgets.js";
import { span } from "./format.js";

/** @import { Overview, Parts, Rank } from "./server.js" */

export const PARTS = [
  { name: "computing", title: "Computing" },
  { name: "communication", title: "Communication, not overlapped" },
  { name: "free", title: "Free" },
];
const [LABELS, GAP, HEAD] = [74, 28, 22];
/** A difference from the median of this share of a step gets the full colour, unless some are larger still. */
const LEAST_SCALE = 0.15;

export class HeatMap {
  #canvas = el("canvas", { role: "img", "aria-label": "Time by rank and step" });
  root = el("div", { class: "heat" }, this.#canvas);
  /** Into {@link PARTS}. */
  part = 0;

  /**
   * @param {Overview} overview
   * @param {(rank: Rank, step: number | undefined) => void} open
   */
  constructor({ ranks, stragglers }, open) {
    this.ranks = ranks;
    this.late = new Set(stragglers.map((it) => it.rank));
    const numbers = [...new Set(ranks.flatMap((rank) => rank.steps.map(([step]) => step)))].sort(
      (a, b) => a - b,
    );
    /** A recording without steps has one column for all of it. @type {{ step?: number, cells: (Parts | undefined)[] }[]} */
    this.columns = [{ cells: ranks.map((rank) => rank.parts) }];
    const bySteps = ranks.map((rank) => new Map(rank.steps));
    if (numbers.length)
      this.columns = numbers.map((step) => ({ step, cells: bySteps.map((steps) => steps.get(step)) }));
    this.line = Math.min(Math.max(Math.floor(520 / ranks.length), 2), 26);

    new ResizeObserver(() => this.draw()).observe(this.root);
    this.#canvas.addEventListener("mouseleave", hideTooltip);
    this.#canvas.addEventListener("mousemove", (pointer) => this.#describe(pointer));
    this.#canvas.addEventListener("click", (pointer) => {
      const { rank, column } = this.#at(pointer);
      if (rank) open(rank, column?.step);
    });
  }

  get #sizes() {
    const room = this.root.clientWidth - LABELS - GAP;
    const cell = Math.min((room * 0.6) / this.columns.length, 110);
    const bars = LABELS + cell * this.columns.length + GAP;
    return { cell, bars, barWidth: this.root.clientWidth - bars };
  }

  draw() {
    const { ranks, columns, line, part } = this;
    const { cell, bars, barWidth } = this.#sizes;
    const pen = blank(this.#canvas, this.root.clientWidth, HEAD + line * ranks.length + 6);
    const gap = line > 6 ? 2 : 0;
    const differences = columns.map(({ cells }) => {
      const [usual, length] = [median(cells, (it) => it[part]), median(cells, sum)];
      return cells.map((it) => it && (it[part] - usual) / (length || 1));
    });
    const scale = differences
      .flat()
      .reduce((/** @type {number} */ most, it) => Math.max(most, Math.abs(it ?? 0)), LEAST_SCALE);
    const longest = ranks.reduce((most, rank) => Math.max(most, sum(rank.parts)), 1);

    pen.fillStyle = color("muted");
    columns.forEach(({ step }, i) => {
      const title = step === undefined ? "All" : cell > 54 ? `Step ${step}` : `${step}`;
      if (i % Math.ceil(36 / cell) === 0) pen.fillText(title, LABELS + i * cell + 2, HEAD - 8);
    });
    pen.fillText(`Whole recording, to ${span(longest)}`, bars, HEAD - 8);
    ranks.forEach((rank, i) => {
      const y = HEAD + i * line;
      differences.forEach((column, j) => {
        const difference = column[i];
        if (difference === undefined) return;
        const box = /** @type {const} */ ([LABELS + j * cell, y, cell - (cell > 6 ? 2 : 0), line - gap]);
        Object.assign(pen, { fillStyle: color("raised"), globalAlpha: 1 }).fillRect(...box);
        Object.assign(pen, {
          fillStyle: color(difference > 0 ? "bad" : "accent"),
          globalAlpha: Math.abs(difference) / scale,
        });
        pen.fillRect(...box);
      });
      pen.globalAlpha = 1;
      let x = bars;
      rank.parts.forEach((time, j) => {
        pen.fillStyle = color(PARTS[j].name);
        pen.fillRect(x, y, (barWidth * time) / longest, line - gap);
        x += (barWidth * time) / longest;
      });
      const crowded = ranks
        .slice(Math.max(0, i - 12 / line), i + 12 / line + 1)
        .some((it) => this.late.has(it.rank));
      const isLate = this.late.has(rank.rank);
      pen.fillStyle = color(isLate ? "bad" : "muted");
      if (isLate || line > 12 || (i % 2 ** Math.ceil(Math.log2(24 / line)) === 0 && !crowded)) {
        pen.fillText(`Rank ${rank.rank}`, 0, y + (line - gap) / 2 + 4);
      }
    });
  }

  /** @param {MouseEvent} pointer */
  #at({ offsetX, offsetY }) {
    const index = Math.floor((offsetY - HEAD) / this.line);
    const column = this.columns.at(
      offsetX < LABELS ? Infinity : Math.floor((offsetX - LABELS) / this.#sizes.cell),
    );
    return { index, rank: /** @type {Rank | undefined} */ (this.ranks[index]), column };
  }

  /** @param {MouseEvent} pointer */
  #describe(pointer) {
    const { index, rank, column } = this.#at(pointer);
    const cells = column?.cells ?? this.ranks.map((it) => it.parts);
    const parts = cells[index];
    if (!rank || !parts) return hideTooltip();
    const title = [`Rank ${rank.rank}`, column?.step !== undefined && `step ${column.step}`, rank.host];
    const lines = PARTS.map((part, i) =>
      el(
        "div",
        {},
        `${part.title}: ${span(parts[i])} `,
        el("span", { class: "muted" }, `median ${span(median(cells, (it) => it[i]))}`),
      ),
    );
    showTooltip(pointer, el("b", {}, title.filter(Boolean).join(", ")), lines);
  }
}

/**
 * @param {Parts} parts
 * @returns {number}
 */
function sum(parts) {
  return parts[0] + parts[1] + parts[2];
}

/**
 * @param {(Parts | undefined)[]} cells
 * @param {(parts: Parts) => number} measure
 * @returns {number}
 */
function median(cells, measure) {
  const values = cells.flatMap((it) => (it ? measure(it) : [])).sort((a, b) => a - b);
  return (values[(values.length - 1) >> 1] + values[values.length >> 1]) / 2;
}
