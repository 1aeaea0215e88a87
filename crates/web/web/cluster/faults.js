// The Faults tab: the chips that are in trouble now, and faults, resets and restarts over time.

import { el, fill } from "../dom.js";
import { table } from "../widgets.js";
import { badge, empty, jobLink, nodeLink, span, time, troubles } from "./parts.js";

/** @import { Child } from "../dom.js" */
/** @import { Cluster } from "./model.js" */
/** @import { Tab } from "./parts.js" */

/** @typedef {{ at: number, where: Child[], text: string, ofJob: boolean }} Happening */

const BARS = 60;
/** The widths that a bar may have, in seconds. */
const STEPS = [1, 5, 15, 60, 300, 900, 3600, 6 * 3600, 86400, 7 * 86400];

/**
 * @param {Cluster} cluster
 * @returns {Tab}
 */
export function faultsTab(cluster) {
  const root = el("main", { class: "scroll stack" });
  const section = (/** @type {string} */ title, /** @type {Child[]} */ ...body) =>
    el("section", { class: "card" }, el("h2", { class: "tools" }, title), body);

  function update() {
    const events = happenings(cluster);
    const log = table(
      [
        { title: "When", cell: (event) => time(event.at) },
        { title: "Where", cell: (event) => event.where },
        { title: "What happened", cell: (event) => event.text },
      ],
      events,
    );
    fill(
      root,
      section("Now", current(cluster)),
      section(
        "Over time",
        ...(events.length ? [chart(events), log] : [empty("No faults, resets or restarts on record.")]),
      ),
    );
  }

  return { root, update };
}

/**
 * @param {Cluster} cluster
 * @returns {HTMLElement}
 */
function current({ nodes }) {
  const faulty = nodes.rows.flatMap((node) => {
    const chips = node.chips.filter((chip) => chip.health !== "healthy");
    const alike = Map.groupBy(chips, (it) =>
      JSON.stringify([it.health, it.faults, it.reset, it.note, it.resets]),
    );
    return [...alike.values()].map((all) => ({ node: node.name, chip: all[0], ids: all.map((it) => it.id) }));
  });
  if (!faulty.length) return empty(nodes.error ?? "Every chip is healthy.");
  return table(
    [
      {
        title: "Chip",
        cell: ({ node, ids }) => [nodeLink(node), `, ${ids.length > 1 ? "chips" : "chip"} ${ids.join(" ")}`],
      },
      { title: "Health", cell: ({ chip }) => badge(chip.health) },
      { title: "Fault", cell: ({ chip }) => troubles(chip) },
      { title: "Resets", cell: ({ chip }) => chip.resets, number: true },
    ],
    faulty,
  );
}

/**
 * @param {Cluster} cluster
 * @returns {Happening[]} the latest first
 */
function happenings({ nodes, jobs }) {
  const ofChips = nodes.rows.flatMap((node) =>
    node.chips.flatMap((chip) =>
      chip.history.map(({ at, text }) => ({
        at: Date.parse(at),
        where: [nodeLink(node.name), `, chip ${chip.id}`],
        text,
        ofJob: false,
      })),
    ),
  );
  const ofJobs = jobs.rows.flatMap((job) =>
    job.history.map(({ began, ended, what, time_lost_s }) => ({
      at: Date.parse(began),
      where: ["job ", jobLink(job.namespace, job.name)],
      text: ended ? `${what}; ${span(time_lost_s)} lost` : what,
      ofJob: true,
    })),
  );
  return [...ofChips, ...ofJobs].sort((a, b) => a.at - b.at).reverse();
}

/**
 * Bars up to the latest event, as narrow as lets the earliest fit.
 * @param {Happening[]} events the latest first
 * @returns {HTMLElement}
 */
function chart(events) {
  const [last, first] = [events[0].at, events[events.length - 1].at];
  const seconds = STEPS.find((step) => (last - first) / 1000 < step * (BARS - 1)) ?? STEPS[STEPS.length - 1];
  const step = seconds * 1000;
  const start = (Math.floor(last / step) - BARS + 1) * step;
  const byBar = Map.groupBy(events, (event) => Math.floor((event.at - start) / step));
  const tallest = Math.max(...[...byBar.values()].map((all) => all.length));
  const bars = Array.from({ length: BARS }, (_, bar) => {
    const all = byBar.get(bar) ?? [];
    const restarts = all.filter((event) => event.ofJob).length;
    const part = (/** @type {string} */ kind, /** @type {number} */ size) =>
      el("i", { class: kind, style: `height: ${(100 * size) / tallest}%` });
    const title = `${all.length - restarts} chip events, ${restarts} job restarts`;
    return el("div", { title }, part("of-job", restarts), part("of-chip", all.length - restarts));
  });
  const key = (/** @type {string} */ kind, /** @type {string} */ text) =>
    el("span", {}, el("i", { class: `swatch ${kind}` }), ` ${text}`);
  const keys = el(
    "span",
    { class: "row" },
    key("of-chip", "faults and resets"),
    key("of-job", "job restarts"),
  );
  const axis = el("figcaption", {}, time(start), keys, time(start + BARS * step));
  return el("figure", { class: "chart" }, el("div", { class: "bars" }, bars), axis);
}
