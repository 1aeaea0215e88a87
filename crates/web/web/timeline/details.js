// The drawer below the tracks: one slice, or the totals of a range.

import { el } from "../dom.js";
import { count, counted, pairs, table } from "../widgets.js";
import { moment, span } from "./format.js";

/** @import { Child } from "../dom.js" */
/** @import { FlowEnd, Member, Slice } from "./server.js" */

/**
 * @typedef {object} Actions
 * @property {(rank: number, id: number) => void} reveal
 * @property {((edge: "LEFT" | "RIGHT") => void) | undefined} align absent with only one rank
 */

const LISTED_MEMBERS = 50;

/**
 * @param {Slice} slice
 * @param {Promise<string | null>} args the text of a JSON object
 * @param {Actions} actions
 * @returns {HTMLElement[]}
 */
export function sliceDetails(slice, args, { reveal, align }) {
  const link = (/** @type {Child} */ text, /** @type {number} */ rank, /** @type {number | null} */ id) =>
    id === null ? text : el("button", { class: "link", onclick: () => reveal(rank, id) }, text);
  const facts = pairs([
    ["Rank", slice.rank],
    ["Lane", `${slice.process} / ${slice.thread}`],
    ["Category", slice.category],
    ["Start", moment(slice.start, 1)],
    ["Duration", slice.row === null ? null : span(slice.duration)],
    ["As recorded", `${slice.recorded} ns`],
  ]);
  const argumentList = el("section", {}, el("h3", {}, "Arguments"));
  args.then(
    (text) => argumentList.append(text ? pairs(entries(text)) : el("p", { class: "muted" }, "None")),
    (error) => argumentList.append(el("p", { class: "alarm" }, error.message)),
  );

  const first = slice.members.reduce((least, member) => Math.min(least, member.start), Infinity);
  const members = table(
    [
      { title: "Rank", cell: (/** @type {Member} */ it) => link(`Rank ${it.rank}`, it.rank, it.id) },
      { title: "Arrived", cell: (it) => `+${span(it.start - first)}`, number: true },
      { title: "Waited", cell: (it) => span(it.wait), number: true },
    ],
    slice.members.toSorted((a, b) => a.wait - b.wait),
    { most: LISTED_MEMBERS },
  );
  const end = (/** @type {FlowEnd} */ it) => link(it.name ?? "no slice", slice.rank, it.id);
  const flows = slice.flows.map(({ from, to }) => el("div", {}, end(from), " → ", end(to)));
  const edge = (/** @type {"LEFT" | "RIGHT"} */ side, /** @type {string} */ text) =>
    el("button", { onclick: () => align?.(side) }, text);
  const aligners =
    align && slice.meta_type ? ["Align ranks here:", edge("LEFT", "by start"), edge("RIGHT", "by end")] : [];
  return [
    el("div", { class: "row" }, el("h2", { class: "grow" }, slice.name), aligners),
    el(
      "div",
      { class: "columns" },
      el("section", {}, el("h3", {}, slice.row === null ? "Instant" : "Slice"), facts),
      slice.members.length > 0 &&
        el("section", {}, el("h3", {}, "This collective, last to arrive first"), members),
      flows.length > 0 && el("section", {}, el("h3", {}, "Flows"), flows),
      argumentList,
    ),
  ];
}

/**
 * @param {number} length of the range
 * @param {{ names: number, totals: { name: string, count: number, total_ns: number }[] }} reply
 * @returns {HTMLElement[]}
 */
export function totalsDetails(length, { names, totals }) {
  const list = table(
    [
      { title: "Name", cell: (it) => it.name },
      { title: "Slices", cell: (it) => count(it.count), number: true },
      { title: "Time in range", cell: (it) => span(it.total_ns), number: true },
      { title: "Mean", cell: (it) => span(it.total_ns / it.count), number: true },
    ],
    totals,
    { most: totals.length },
  );
  const shown = names > totals.length ? `, of which the first ${count(totals.length)}` : "";
  return [el("h2", {}, `${span(length)} selected: ${counted(names, "name")}${shown}`), list];
}

/**
 * @param {string} json
 * @returns {[string, string][]} with long numbers as they were written
 */
function entries(json) {
  /** @type {(key: string, value: unknown, context?: { source?: string }) => unknown} */
  const exact = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;
  return Object.entries(JSON.parse(json, exact)).map(([key, it]) => [
    key,
    typeof it === "string" ? it : JSON.stringify(it),
  ]);
}
