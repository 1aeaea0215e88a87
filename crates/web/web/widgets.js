// Small pieces that every page uses.

import { el } from "./dom.js";

/** @import { Attributes, Child } from "./dom.js" */

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Child | Child[]} cell
 * @property {boolean} [number] whether it is aligned to the right
 */

/**
 * A table of the first `most` rows, and a line that counts the rest.
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {{ most?: number, attributes?: (row: Row) => Attributes }} [options]
 * @returns {HTMLTableElement}
 */
export function table(columns, rows, { most = 300, attributes = () => ({}) } = {}) {
  const align = (/** @type {Column<Row>} */ column) => ({ class: column.number && "number" });
  const cells = (/** @type {Row} */ row) =>
    columns.map((column) => el("td", align(column), column.cell(row)));
  const rest = rows.length - most;
  return el(
    "table",
    {},
    el("thead", {}, el("tr", {}, ...columns.map((column) => el("th", align(column), column.title)))),
    el(
      "tbody",
      {},
      rows.slice(0, most).map((row) => el("tr", attributes(row), cells(row))),
      rest > 0 &&
        el("tr", {}, el("td", { class: "muted", colspan: columns.length }, `and ${count(rest)} more`)),
    ),
  );
}

/**
 * Buttons of which one is pressed.
 * @param {string} label
 * @param {[value: string, title: string][]} options
 * @param {string} chosen
 * @param {(value: string) => void} choose
 * @returns {HTMLElement}
 */
export function choice(label, options, chosen, choose) {
  const buttons = options.map(([value, title]) =>
    el("button", { "aria-pressed": String(value === chosen), onclick: () => choose(value) }, title),
  );
  return el("div", { class: "choice", role: "group", "aria-label": label }, buttons);
}

/**
 * @param {string} color
 * @returns {HTMLElement}
 */
export function swatch(color) {
  return el("span", { class: "swatch", style: `background: ${color}` });
}

/**
 * @param {number} value
 * @returns {string}
 */
export function count(value) {
  return value.toLocaleString("en");
}

/**
 * @param {number} value
 * @param {string} noun one whose plural ends in an added "s"
 * @returns {string}
 */
export function counted(value, noun) {
  return `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
}

/**
 * Names beside their values. Empty ones are left out.
 * @param {[string, Child | Child[]][]} entries
 * @returns {HTMLElement}
 */
export function pairs(entries) {
  const given = entries.filter(([, value]) => value !== null && value !== "");
  return el("dl", {}, ...given.map(([key, value]) => [el("dt", {}, key), el("dd", {}, value)]));
}

const tooltip = el("div", { class: "tooltip", role: "tooltip" });

/**
 * Shows `content` beside the pointer, on whichever side has room.
 * @param {MouseEvent} pointer
 * @param {...(Child | Child[])} content
 */
export function showTooltip(pointer, ...content) {
  tooltip.replaceChildren(el("div", {}, ...content));
  document.body.append(tooltip);
  const beside = (/** @type {number} */ at, /** @type {number} */ size, /** @type {number} */ room) =>
    `${Math.max(0, at + 14 + size < room ? at + 14 : at - 14 - size)}px`;
  tooltip.style.left = "0";
  tooltip.style.left = beside(pointer.clientX, tooltip.offsetWidth, innerWidth);
  tooltip.style.top = beside(pointer.clientY, tooltip.offsetHeight, innerHeight);
}

export function hideTooltip() {
  tooltip.remove();
}
