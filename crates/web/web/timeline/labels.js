// The label at the left of a row.

import { el } from "../dom.js";
import { span } from "./format.js";

/** @import { Child } from "../dom.js" */
/** @import { Row } from "./layout.js" */
/** @import { Overview } from "./server.js" */
/** @import { State } from "./state.js" */

/**
 * Buttons carry the key that they fold or pin, as `data-fold` or `data-pin`.
 * @param {Overview} overview
 * @param {State} state
 * @returns {(row: Row) => Child[]}
 */
export function labeller({ ranks, stragglers, alignment }, state) {
  const about = new Map(ranks.map((it) => [it.rank, it]));
  const late = new Map(stragglers.map((it) => [it.rank, it]));
  const aligned = new Map(alignment.ranks.map((it) => [it.rank, it]));

  /** @param {number} rank */
  function remarks(rank) {
    const [straggler, clock] = [late.get(rank), aligned.get(rank)];
    const fit =
      clock &&
      `offset ${span(clock.offset_ns)}, drift ${clock.drift_ppm.toFixed(1)} ppm, ${clock.anchors} anchors`;
    const residual = clock && state.alignment === 0 && `±${span(clock.residual_ns)}`;
    return [
      straggler && el("span", { class: "badge bad", title: straggler.cause }, straggler.label),
      el("span", { class: "grow" }),
      !about.get(rank)?.slices
        ? el("small", {}, "no timeline")
        : !straggler && el("small", { title: fit }, residual),
    ];
  }

  return (row) => {
    const pinned = state.pinned.has(row.pin ?? "");
    const host = row.kind === "rank" && about.get(row.rank)?.host;
    const title = { title: host ? `${row.title} on ${host}` : row.title };
    const name = row.fold
      ? el(
          "button",
          { ...title, class: "name", "data-fold": row.fold, "aria-expanded": String(row.open) },
          row.title,
        )
      : el("span", { ...title, class: "name" }, row.title);
    const pin = {
      class: "pin",
      "data-pin": row.pin,
      "aria-pressed": String(pinned),
      "aria-label": `Pin ${row.title}`,
    };
    return [
      name,
      ...(row.kind === "rank" ? remarks(row.rank) : [el("span", { class: "grow" })]),
      row.pin !== undefined && el("button", { ...pin, title: pinned ? "Unpin" : "Pin to the top" }),
    ];
  };
}
