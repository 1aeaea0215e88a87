// The Stragglers tab, on which the pages open: who is late, what that costs, and why.

import { el, fill } from "../dom.js";
import { href } from "../route.js";
import { choice, count, counted, hideTooltip, swatch, table } from "../widgets.js";
import { byText, span } from "./format.js";
import { HeatMap, PARTS } from "./heat.js";

/** @import { Overview, Rank, Straggler } from "./server.js" */

const LISTED = 8;

export class Stragglers {
  #heat;
  #measure = el("div");

  /** @param {Overview} overview */
  constructor(overview) {
    const { ranks, stragglers, kernels, collectives } = overview;
    this.#heat = new HeatMap(overview, (rank, step) => {
      location.hash = beside(
        rank.rank,
        typicalRank(overview, rank),
        step === undefined ? {} : { step: `${rank.rank}.${step}` },
      );
    });
    const slices = ranks.reduce((total, rank) => total + rank.slices, 0);
    const size = `${counted(ranks.length, "rank")}, ${counted(slices, "slice")}, ${counted(collectives, "collective")} matched`;
    const warnings = [
      ...overview.warnings,
      ...byText(ranks.flatMap(({ rank, warnings }) => warnings.map((text) => ({ rank, text })))),
    ];
    const keys = [
      el("span", {}, swatch("var(--bad)"), "more than the median rank"),
      el("span", {}, swatch("var(--accent)"), "less"),
      el("span", { class: "grow" }),
      ...PARTS.map(({ name, title }) => el("span", {}, swatch(`var(--${name})`), title)),
    ];
    const kernelList = table(
      [
        { title: "Kernel", cell: (it) => it.name },
        { title: "Calls", cell: (it) => count(it.count), number: true },
        { title: "Time on all ranks", cell: (it) => span(it.total_ns), number: true },
      ],
      kernels,
    );
    const card = (
      /** @type {string} */ title,
      /** @type {(HTMLElement | string)[]} */ aside,
      /** @type {HTMLElement[]} */ body,
    ) =>
      el(
        "section",
        { class: "card" },
        el("div", { class: "tools" }, el("h2", { class: "grow" }, title), aside),
        body,
      );
    const lines = (/** @type {string[]} */ texts, /** @type {string} */ style) =>
      texts.map((text) => el("p", { class: `remark ${style}` }, text));
    this.root = el(
      "main",
      { class: "scroll stack answer" },
      card(
        verdict(overview),
        [el("span", { class: "muted" }, size)],
        [
          ...stragglers.slice(0, LISTED).map(straggler),
          ...lines(
            stragglers.length > LISTED
              ? [`and ${stragglers.length - LISTED} more, which sirdar trace report lists`]
              : [],
            "muted",
          ),
          ...lines(overview.notes, "muted"),
          ...lines(warnings, "warning"),
        ],
      ),
      card("Ranks by step", [this.#measure], [this.#heat.root, el("div", { class: "legend" }, keys)]),
      kernels.length > 0 && card("Top kernels", [], [kernelList]),
    );
  }

  async show() {
    this.redraw();
  }

  redraw() {
    const choose = (/** @type {string} */ part) => {
      this.#heat.part = Number(part);
      this.redraw();
    };
    fill(
      this.#measure,
      choice(
        "Compare",
        [
          ["0", "Computing"],
          ["1", "Communication"],
          ["2", "Free"],
        ],
        `${this.#heat.part}`,
        choose,
      ),
    );
    this.#heat.draw();
  }

  close() {
    hideTooltip();
    this.root.remove();
  }
}

/**
 * @param {Overview} overview
 * @returns {string}
 */
function verdict({ ranks, stragglers, collectives }) {
  if (stragglers.length > 1) return `${stragglers.length} ranks hold the others up`;
  if (stragglers.length) return `Rank ${stragglers[0].rank} holds the others up`;
  if (ranks.length === 1) return "One rank, with none to compare it with";
  return collectives
    ? "No rank holds the others up"
    : "These ranks share no collective, so none can be judged";
}

/**
 * @param {Straggler} it
 * @returns {HTMLElement}
 */
function straggler({ rank, label, cause, advice, delay_ns, cost_ns, share, slice, typical }) {
  const moment =
    slice !== null &&
    el("a", { href: beside(rank, typical, { select: `${rank}.${slice}` }) }, "See its worst moment →");
  const sentence = cause.replace(`${label}: `, "");
  return el(
    "article",
    { class: "straggler" },
    el("div", {}, el("b", {}, `Rank ${rank}`), el("span", { class: "badge bad" }, label)),
    el(
      "div",
      {},
      el("b", {}, span(delay_ns)),
      el("span", { class: "muted" }, `lost, ${(share * 100).toFixed(1)}% of the recording`),
    ),
    el("div", {}, el("b", {}, span(cost_ns)), el("span", { class: "muted" }, "waited by all others")),
    el(
      "div",
      { class: "grow" },
      el("p", { class: "sentence" }, sentence),
      el("p", { class: "muted sentence" }, advice),
    ),
    moment,
  );
}

/**
 * A link to the timeline with a rank opened, and pinned beside another.
 * @param {number} rank
 * @param {number | null | undefined} other
 * @param {Record<string, string>} view
 * @returns {string}
 */
function beside(rank, other, view) {
  return href("timeline", { pin: [rank, other ?? []].flat().join("_"), flip: `${rank}`, ...view });
}

/**
 * Of the others that are not late, the rank whose computing is in the middle.
 * @param {Overview} overview
 * @param {Rank} except
 * @returns {number | undefined}
 */
function typicalRank({ ranks, stragglers }, except) {
  const others = ranks.filter((it) => it !== except && !stragglers.some(({ rank }) => rank === it.rank));
  return others.sort((a, b) => a.parts[0] - b.parts[0])[others.length >> 1]?.rank;
}
