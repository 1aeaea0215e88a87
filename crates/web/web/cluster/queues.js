// The Queues tab: each queue's use of chips against its share.

import { el, fill } from "../dom.js";
import { count, table } from "../widgets.js";
import { badge, empty } from "./parts.js";
import { Question } from "./question.js";

/** @import { Tab } from "./parts.js" */

/**
 * @typedef {Record<string, string | number>} Amounts
 * @typedef {object} Queue
 * @property {string} name
 * @property {string | null} parent
 * @property {string} state
 * @property {number} weight
 * @property {Amounts} capability
 * @property {Amounts} allocated
 * @property {Amounts} deserved
 * @property {number} pending
 * @property {number} inqueue
 * @property {number} running
 */

const VENDOR = "huawei.com/";

/** @returns {Tab} */
export function queuesTab() {
  const sheet = el("section", { class: "card" });
  /** @type {Question<Queue[]>} */
  const queues = new Question(() =>
    fill(sheet, queues.answer ? overview(queues.answer) : empty(queues.error ?? "")),
  );
  return { root: el("main", { class: "scroll" }, sheet), update: () => queues.ask("cluster/queues") };
}

/**
 * @param {Queue[]} queues
 * @returns {HTMLElement}
 */
function overview(queues) {
  return table(
    [
      {
        title: "Queue",
        cell: (queue) => [el("b", {}, queue.name), el("div", { class: "muted" }, queue.parent)],
      },
      { title: "State", cell: (queue) => badge(queue.state) },
      { title: "Chips in use", cell: usage },
      { title: "Weight", cell: (queue) => queue.weight, number: true },
      { title: "Running", cell: (queue) => count(queue.running), number: true },
      { title: "Waiting", cell: (queue) => count(queue.pending + queue.inqueue), number: true },
    ],
    queues,
  );
}

/**
 * @param {Queue} queue
 * @returns {HTMLElement[]}
 */
function usage({ allocated, deserved, capability }) {
  const resources = Object.keys({ ...allocated, ...deserved, ...capability }).filter((name) =>
    name.startsWith(VENDOR),
  );
  return resources.map((name) => {
    const [used, share, limit] = [allocated, deserved, capability].map((amounts) =>
      Number(amounts[name] ?? 0),
    );
    const bounds = [
      share > 0 && `share ${count(share)}`,
      name in capability && `limit ${count(limit)}`,
    ].filter(Boolean);
    return el(
      "div",
      { class: "row" },
      el("progress", { value: used, max: Math.max(used, share, limit, 1) }),
      `${count(used)} ${name.slice(VENDOR.length)}`,
      el("span", { class: "muted" }, bounds.join(", ")),
    );
  });
}
