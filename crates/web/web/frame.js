// The bar at the top of every page.

import { el } from "./dom.js";
import { themeButton } from "./theme.js";

/** @import { Child } from "./dom.js" */

const TABS = [
  { page: "cluster", names: ["Chips", "Jobs", "Queues", "Services", "Faults"] },
  { page: "timeline", names: ["Stragglers", "Timeline"] },
];

/**
 * Adds the bar, with a tab for each page that this server has.
 * @param {Child} status what to show at its right
 * @returns {Promise<(tab: string) => void>} marks the tab of this name, in lower case, as the current one
 */
export async function addTopBar(status) {
  /** @type {Record<string, boolean>} */
  const pages = await (await fetch("pages")).json();
  const tabs = TABS.filter(({ page }) => pages[page]).flatMap(({ page, names }) =>
    names.map((name) => el("a", { href: `${page}.html#${name.toLowerCase()}` }, name)),
  );
  const brand = el("h1", {}, el("img", { src: "icon.svg", alt: "" }), "Sirdar");
  const bar = [brand, el("nav", {}, tabs), el("div", { class: "grow" }), status, themeButton()];
  document.body.prepend(el("header", { class: "top" }, bar));
  return (current) => {
    for (const tab of tabs) tab.ariaCurrent = tab.text.toLowerCase() === current ? "page" : null;
  };
}
