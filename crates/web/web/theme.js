// Light and dark, for pages and for the canvases on them.

import { el } from "./dom.js";

const STORED = "sirdar-theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const root = document.documentElement;
const changes = new EventTarget();
/** @type {Map<string, string>} */
const resolved = new Map();

root.dataset.theme = localStorage.getItem(STORED) ?? "";
system.addEventListener("change", announce);

/** @returns {boolean} */
export function isDark() {
  return root.dataset.theme ? root.dataset.theme === "dark" : system.matches;
}

/** @param {() => void} listener */
export function onThemeChange(listener) {
  changes.addEventListener("change", listener);
}

/**
 * A colour of the style sheet, such as `muted`, in a form that a canvas takes.
 * @param {string} name
 * @returns {string}
 */
export function color(name) {
  let value = resolved.get(name);
  if (!value) {
    const probe = document.body.appendChild(el("i", { style: `color: var(--${name})` }));
    resolved.set(name, (value = getComputedStyle(probe).color));
    probe.remove();
  }
  return value;
}

/** @returns {HTMLButtonElement} */
export function themeButton() {
  const toggle = () => {
    localStorage.setItem(STORED, (root.dataset.theme = isDark() ? "light" : "dark"));
    announce();
  };
  return el("button", { title: "Light or dark", "aria-label": "Light or dark", onclick: toggle }, "◐");
}

function announce() {
  resolved.clear();
  changes.dispatchEvent(new Event("change"));
}
