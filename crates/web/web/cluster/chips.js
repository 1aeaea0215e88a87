// The Chips tab: totals, the map, and one node in detail.

import { el, fill } from "../dom.js";
import { choice, count, counted, hideTooltip, showTooltip, swatch, table } from "../widgets.js";
import { ChipMap, SCALES } from "./map.js";
import { PAINTERS } from "./paint.js";
import { badge, empty, finder, holderName, jobLink, panelHead, time, troubles } from "./parts.js";
import { adjust } from "../route.js";

/** @import { Hit } from "./map.js" */
/** @import { Chip, Cluster, Host } from "./model.js" */
/** @import { Paint } from "./paint.js" */
/** @import { Tab } from "./parts.js" */

const LEGEND_ENTRIES = 9;

/**
 * @param {Cluster} cluster
 * @returns {Tab}
 */
export function chipsTab(cluster) {
  const map = new ChipMap();
  const [totals, legend] = [el("div", { class: "totals" }), el("div", { class: "legend" })];
  const [controls, notice] = [el("div", { class: "row" }), el("div")];
  const panel = el("aside", { class: "card panel stack" });
  const tools = el(
    "div",
    { class: "tools" },
    finder("Find a node, job or pod"),
    el("div", { class: "grow" }),
    controls,
  );
  const sheet = el("section", { class: "card sheet grow" }, tools, notice, map.root, legend);

  map.root.addEventListener("mousemove", (pointer) => {
    const hit = map.at(pointer);
    map.root.style.cursor = hit ? "pointer" : "";
    if (hit) showTooltip(pointer, describe(hit));
    else hideTooltip();
  });
  map.root.addEventListener("mouseleave", hideTooltip);
  map.root.addEventListener("click", (pointer) => adjust({ node: map.at(pointer)?.node.name ?? "" }));

  /** @param {URLSearchParams} query */
  function update(query) {
    const all = cluster.nodes.rows;
    const nodes = all.filter((node) => mentions(node, query.get("find") ?? ""));
    const by = Object.keys(PAINTERS).find((name) => name === query.get("by")) ?? "holder";
    const fitting = [48, 300, 2000, Infinity].findIndex((most) => nodes.length <= most);
    const size = Number(query.get("size") ?? fitting);
    const selected = cluster.nodes.byKey.get(query.get("node") ?? "");

    fill(totals, tiles(cluster));
    fill(
      controls,
      choice(
        "Colour by",
        [
          ["holder", "Holder"],
          ["slice", "Slice"],
          ["health", "Health"],
        ],
        by,
        (by) => adjust({ by }),
      ),
      choice(
        "Size",
        [
          ["0", "L"],
          ["1", "M"],
          ["2", "S"],
          ["3", "XS"],
        ],
        String(size),
        (size) => adjust({ size }),
      ),
    );
    const absence = cluster.nodes.error ?? (all.length ? "No node matches." : "No node has Ascend chips.");
    fill(notice, !nodes.length && empty(absence));
    fill(legend, keys(nodes, PAINTERS[by]));
    panel.hidden = !selected;
    if (selected) fill(panel, details(selected));
    map.show({
      nodes,
      scale: SCALES[size] ?? SCALES[0],
      paint: PAINTERS[by],
      selected: selected?.name ?? null,
    });
  }

  return {
    root: el("main", { class: "stack" }, totals, el("div", { class: "split" }, sheet, panel)),
    update,
  };
}

/**
 * @param {Host} node
 * @param {string} text
 * @returns {boolean}
 */
function mentions(node, text) {
  return (
    node.name.includes(text) || node.chips.some((chip) => chip.holders.some(({ pod }) => pod.includes(text)))
  );
}

/**
 * @param {Cluster} cluster
 * @returns {HTMLElement[]}
 */
function tiles({ nodes, jobs }) {
  const sum = (/** @type {(node: Host) => number} */ of) =>
    nodes.rows.reduce((total, node) => total + of(node), 0);
  const [chips, held, out] = [
    sum((node) => node.chips.length),
    sum((node) => node.held),
    sum((node) => node.out),
  ];
  const inState = (/** @type {string} */ state) => jobs.rows.filter((job) => job.state === state).length;
  /** @type {[title: string, value: number, detail: string, alarm?: boolean][]} */
  const figures = [
    ["Chips", chips, `on ${counted(nodes.rows.length, "node")}`],
    ["Held", held, `${Math.round((100 * held) / (chips || 1))}% of all`],
    [
      "Free",
      sum((node) => node.free),
      counted(
        sum((node) => Number(node.free === node.chips.length)),
        "whole node",
      ),
    ],
    [
      "Out of service",
      out,
      `on ${counted(
        sum((node) => Number(node.out > 0)),
        "node",
      )}`,
      out > 0,
    ],
    ["Jobs running", inState("Running"), `${count(inState("Waiting"))} waiting`],
  ];
  return figures.map(([title, value, detail, alarm]) =>
    el(
      "div",
      { class: "card" },
      el("h3", {}, title),
      el("b", { class: alarm && "alarm" }, count(value)),
      detail,
    ),
  );
}

/**
 * The commonest colours, with the number of chips of each.
 * @param {Host[]} nodes
 * @param {(chip: Chip) => Paint[]} paint
 * @returns {HTMLElement[]}
 */
function keys(nodes, paint) {
  const uses = Map.groupBy(
    nodes.flatMap((node) => node.chips.flatMap(paint)),
    (it) => it.label + it.color,
  );
  const commonest = [...uses.values()].sort((a, b) => b.length - a.length);
  const entries = commonest
    .slice(0, LEGEND_ENTRIES)
    .map((all) =>
      el("span", {}, swatch(all[0].color), all[0].label, el("span", { class: "muted" }, count(all.length))),
    );
  const rest = commonest.length - LEGEND_ENTRIES;
  return rest > 0 ? [...entries, el("span", { class: "muted" }, `and ${count(rest)} more`)] : entries;
}

/**
 * @param {Hit} hit
 * @returns {HTMLElement[]}
 */
function describe({ node, chip }) {
  const title = el("b", {}, chip ? `${node.name}, chip ${chip.id}` : node.name);
  const head = el("div", { class: "row" }, title, badge(chip?.health ?? node.status));
  return chip
    ? [head, ...chip.holders.map((holder) => el("div", {}, holderName(holder))), ...troubles(chip)]
    : [head];
}

/**
 * @param {Host} node
 * @returns {HTMLElement[]}
 */
function details(node) {
  const facts = [node.chip, node.address, node.super_pod !== null && `super-pod ${node.super_pod}`].filter(
    Boolean,
  );
  const holders = (/** @type {Chip} */ chip) =>
    chip.holders.map((it) =>
      el("div", {}, it.job ? jobLink(it.namespace, it.job, holderName(it)) : holderName(it)),
    );
  const chips = table(
    [
      { title: "Chip", cell: (chip) => chip.id },
      { title: "Health", cell: (chip) => badge(chip.health) },
      { title: "Holder", cell: (chip) => [...holders(chip), ...troubles(chip)] },
      { title: "Resets", cell: (chip) => chip.resets || "", number: true },
    ],
    node.chips,
  );
  const events = node.chips.flatMap((chip) => chip.history.map((entry) => ({ ...entry, chip: chip.id })));
  const history = table(
    [
      { title: "When", cell: (event) => time(event.at) },
      { title: "Chip", cell: (event) => event.chip },
      { title: "What happened", cell: (event) => event.text },
    ],
    events.sort((a, b) => Date.parse(a.at) - Date.parse(b.at)).reverse(),
  );
  return [
    panelHead("node", node.name, node.status),
    el("p", { class: "muted" }, facts.join(" · ")),
    ...node.problems.map((problem) => el("p", { class: "alarm" }, problem)),
    chips,
    ...(events.length ? [history] : []),
  ];
}
