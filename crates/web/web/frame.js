// The bar at the top of every page.

import { el } from "./dom.js";
import { themeButton } from "./theme.js";

/** @import { Child } from "./dom.js" */

const CLUSTER_TABS = ["Chips", "Jobs", "Queues", "Services", "Faults"];

/**
 * Adds the bar, with a tab for each page that this server has.
 * @param {Child} status what to show at its right
 * @returns {Promise<(tab: string) => void>} marks the tab of this name, in lower case, as the current one
 */
export async function addTopBar(status) {
  /** @type {{ cluster: boolean, timeline: boolean }} */
  const pages = await (await fetch("pages")).json();
  const tabs = [
    ...(pages.cluster ? CLUSTER_TABS : []).map((name) =>
      el("a", { href: `cluster.html#${name.toLowerCase()}` }, name),
    ),
    ...(pages.timeline ? [el("a", { href: "timeline.html" }, "Timeline")] : []),
  ];
  const brand = el("h1", {}, el("img", { src: "icon.svg", alt: "" }), "Sirdar");
  const bar = [brand, el("nav", {}, tabs), el("div", { class: "grow" }), status, themeButton()];
  document.body.prepend(el("header", { class: "top" }, bar));
  return (current) => {
    for (const tab of tabs) tab.ariaCurrent = tab.text.toLowerCase() === current ? "page" : null;
  };
}
