// The Services tab: each service with its roles, from left to right in the order in which they start.

import { el, fill } from "../dom.js";
import { table } from "../widgets.js";
import { badge, empty, finder } from "./parts.js";

/** @import { Cluster, Role, Service } from "./model.js" */
/** @import { Tab } from "./parts.js" */

/**
 * @param {Cluster} cluster
 * @returns {Tab}
 */
export function servicesTab(cluster) {
  const list = el("div", { class: "scroll" });
  const sheet = el(
    "section",
    { class: "card sheet grow" },
    el("div", { class: "tools" }, finder("Find a service")),
    list,
  );

  /** @param {URLSearchParams} query */
  function update(query) {
    const services = cluster.services.rows.filter((it) =>
      `${it.namespace}/${it.name}`.includes(query.get("find") ?? ""),
    );
    const columns = [
      { title: "Service", cell: summary },
      { title: "Roles, in the order in which they start", cell: tiers },
    ];
    fill(
      list,
      services.length ? table(columns, services) : empty(cluster.services.error ?? "No inference services."),
    );
  }

  return { root: el("main", { class: "split" }, sheet), update };
}

/**
 * @param {Service} service
 * @returns {HTMLElement[]}
 */
function summary({ namespace, name, phase, rollout, message, roles }) {
  return [
    el("div", { class: "row" }, el("b", {}, name), badge(phase), rollout && badge(rollout)),
    el("div", { class: "muted" }, `in ${namespace}`),
    el("div", { class: "muted brief" }, !roles.some((role) => role.message) && message),
  ];
}

/**
 * Roles of one priority start together, and stand above one another.
 * @param {Service} service
 * @returns {HTMLElement}
 */
function tiers({ roles }) {
  const together = [...Map.groupBy(roles, (role) => role.priority).values()];
  return el("ol", { class: "tiers" }, ...together.map((tier) => el("li", {}, el("div", {}, tier.map(card)))));
}

/**
 * @param {Role} role
 * @returns {HTMLElement}
 */
function card(role) {
  const facts = [
    `${role.ready} of ${role.wanted} ready`,
    role.priority !== null && `priority ${role.priority}`,
    role.restarts > 0 && `${role.restarts} rebuilt`,
  ];
  // The message repeats the first unready instance, and the instances of a waiting role repeat the message.
  const reasons = role.phase === "Waiting" || !role.unready.length ? [role.message] : role.unready;
  const notes = [...reasons, role.last_failure && `Last failure: ${role.last_failure}`];
  return el(
    "div",
    { class: "card role" },
    el("div", { class: "row" }, el("b", { class: "grow" }, role.name), badge(role.phase)),
    el("progress", { value: role.ready, max: role.wanted || 1 }),
    el("div", {}, facts.filter(Boolean).join(" · ")),
    notes.filter(Boolean).map((note) => el("div", { class: "muted" }, note)),
  );
}
