// The Jobs tab: all jobs, and one with its placement, ranks, restarts and reason for waiting.

import { el, fill } from "../dom.js";
import { count, pairs, table } from "../widgets.js";
import { badge, empty, finder, jobLink, nodeLink, panelHead, span, time } from "./parts.js";
import { Question } from "./question.js";

/** @import { Child } from "../dom.js" */
/** @import { Cluster, Job } from "./model.js" */
/** @import { Tab } from "./parts.js" */

/** @typedef {{ rank: number, chip: number, node: string | null, pod: string | null, host: string | null }} Rank */

/**
 * @typedef {object} Why
 * @property {string} summary
 * @property {string | null} queue
 * @property {number | null} place_in_queue
 * @property {{ nodes: number, reason: string }[]} nodes
 * @property {{ node: string, lacks: string } | null} nearest
 * @property {string | null} remedy
 * @property {string[]} warnings
 */

/** The scheduler counts places in a queue no further. */
const FARTHEST_PLACE = 100;
/** What needs attention comes first, and what has ended last. */
const ORDER = ["Restarting", "Waiting", "Running"];

/**
 * @param {Cluster} cluster
 * @returns {Tab}
 */
export function jobsTab(cluster) {
  const [list, panel] = [el("div", { class: "scroll" }), el("aside", { class: "card panel wide stack" })];
  const sheet = el(
    "section",
    { class: "card sheet grow" },
    el("div", { class: "tools" }, finder("Find a job")),
    list,
  );
  /** @type {Job | undefined} */
  let selected;
  /** @type {Question<Why | null>} */
  const why = new Question(showSelected);
  /** @type {Question<Rank[]>} */
  const ranks = new Question(showSelected);

  function showSelected() {
    panel.hidden = !selected;
    if (selected) fill(panel, details(selected, waits(selected) ? why.answer : undefined, ranks));
  }

  /** @param {URLSearchParams} query */
  function update(query) {
    const place = (/** @type {Job} */ job) =>
      ORDER.includes(job.state) ? ORDER.indexOf(job.state) : ORDER.length;
    const jobs = cluster.jobs.rows.filter((job) => keyOf(job).includes(query.get("find") ?? ""));
    selected = cluster.jobs.rows.find((job) => keyOf(job) === query.get("job"));
    jobs.sort((a, b) => place(a) - place(b));
    fill(list, jobs.length ? overview(jobs, selected) : empty(cluster.jobs.error ?? "No jobs."));
    if (selected) ranks.ask("cluster/ranks", { uid: selected.uid });
    if (selected && waits(selected))
      why.ask("cluster/why", { namespace: selected.namespace, name: selected.name });
    showSelected();
  }

  return { root: el("main", { class: "split" }, sheet, panel), update };
}

/**
 * @param {Job} job
 * @returns {string}
 */
function keyOf({ namespace, name }) {
  return `${namespace}/${name}`;
}

/**
 * @param {Job} job
 * @returns {boolean}
 */
function waits(job) {
  return job.state === "Waiting" || job.pods.some((pod) => !pod.node);
}

/**
 * @param {Job[]} jobs
 * @param {Job | undefined} selected
 * @returns {HTMLElement}
 */
function overview(jobs, selected) {
  const name = (/** @type {Job} */ job) => [
    jobLink(job.namespace, job.name),
    el("div", { class: "muted" }, `${job.kind} in ${job.namespace}`),
  ];
  const trouble = (/** @type {Job} */ job) =>
    !selected && !["Running", "Succeeded"].includes(job.state) && job.message;
  return table(
    [
      { title: "Job", cell: name },
      {
        title: "State",
        cell: (job) => [badge(job.state), el("div", { class: "muted brief" }, trouble(job))],
      },
      { title: "Queue", cell: (job) => job.queue },
      { title: "Pods", cell: (job) => `${count(job.running)} / ${count(job.wanted)}`, number: true },
      { title: "Chips", cell: (job) => count(job.chips), number: true },
      { title: "Restarts", cell: (job) => job.restarts, number: true },
      { title: "Created", cell: (job) => time(job.created), number: true },
    ],
    jobs,
    { attributes: (job) => ({ "aria-selected": String(job === selected) }) },
  );
}

/**
 * @param {Job} job
 * @param {Why | null | undefined} why
 * @param {Question<Rank[]>} ranks
 * @returns {Child[]}
 */
function details(job, why, ranks) {
  const section = (/** @type {string} */ title, /** @type {Child} */ body) =>
    el("section", {}, el("h3", {}, title), body);
  const restarts = table(
    [
      { title: "When", cell: (it) => time(it.began) },
      { title: "What happened", cell: (it) => it.what },
      { title: "Lost", cell: (it) => (it.ended ? span(it.time_lost_s) : "under way"), number: true },
    ],
    job.history.toReversed(),
  );
  const placement = table(
    [
      { title: "Pod", cell: (pod) => pod.name },
      { title: "Phase", cell: (pod) => badge(pod.phase) },
      { title: "Node", cell: (pod) => nodeLink(pod.node) },
      { title: "Chips", cell: (pod) => pod.chips.join(" ") + (pod.slice ? ` (${pod.slice})` : "") },
    ],
    job.pods,
  );
  const rankTable = table(
    [
      { title: "Rank", cell: (it) => it.rank },
      { title: "Pod", cell: (it) => it.pod },
      { title: "Host", cell: (it) => it.host },
      { title: "Chip", cell: (it) => it.chip, number: true },
    ],
    ranks.answer ?? [],
    { most: 1024 },
  );
  return [
    panelHead("job", job.name, job.state),
    why ? section("Why it waits", reasons(why)) : el("p", { class: "muted" }, job.message),
    job.history.length > 0 && section(`Restarts: ${span(job.time_lost_s)} lost in all`, restarts),
    job.pods.length > 0 && section("Placement", placement),
    section("Rank table", ranks.error ? el("p", { class: "muted" }, `None: ${ranks.error}.`) : rankTable),
  ];
}

/**
 * @param {Why} why
 * @returns {HTMLElement}
 */
function reasons({ summary, queue, place_in_queue: place, nodes, nearest, remedy, warnings }) {
  const lines = (/** @type {string[]} */ texts) =>
    texts.length ? texts.map((text) => el("div", {}, text)) : null;
  const position = place && (place > FARTHEST_PLACE ? `, place over ${FARTHEST_PLACE}` : `, place ${place}`);
  const facts = pairs([
    ["Queue", queue && queue + (position || "")],
    ["Nodes", lines(nodes.map((it) => `${count(it.nodes)} ${it.reason}`))],
    ["Nearest miss", nearest && [nodeLink(nearest.node), ` ${nearest.lacks}`]],
    ["Warnings", lines(warnings)],
    ["To unblock", remedy],
  ]);
  return el("div", { class: "why" }, el("p", { class: "sentence" }, `${summary}.`), facts);
}
