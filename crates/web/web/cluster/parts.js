// Pieces that several tabs use.

import { el } from "../dom.js";
import { adjust, href, route } from "../route.js";

/** @import { Child } from "../dom.js" */
/** @import { Chip, Holder } from "./model.js" */

/**
 * A tab: its element, and how to bring that up to date.
 * @typedef {{ root: HTMLElement, update: (query: URLSearchParams) => void }} Tab
 */

const TONES = {
  good: ["healthy", "Ready", "Running", "Succeeded", "Completed", "Open"],
  warn: [
    "sub-healthy",
    "network-unhealthy",
    "pre-separated",
    "Waiting",
    "Degraded",
    "Cordoned",
    "Paused",
    "Closing",
  ],
  bad: ["unhealthy", "isolated", "NotReady", "Failed", "Down", "Invalid", "Aborted", "Terminated", "Stalled"],
  busy: ["resetting", "Restarting", "Starting", "Updating", "Terminating", "Progressing", "RollingBack"],
};

/**
 * The name of the style sheet's colour for a state.
 * @param {string} state
 * @returns {string}
 */
export function tone(state) {
  return Object.entries(TONES).find(([, states]) => states.includes(state))?.[0] ?? "muted";
}

/**
 * @param {string} state
 * @returns {HTMLElement}
 */
export function badge(state) {
  return el("span", { class: `badge ${tone(state)}` }, state);
}

/**
 * @param {string | null} name
 * @returns {Child}
 */
export function nodeLink(name) {
  return name && el("a", { href: href("chips", { node: name }) }, name);
}

/**
 * @param {string} namespace
 * @param {string} name
 * @param {string} [text]
 * @returns {HTMLElement}
 */
export function jobLink(namespace, name, text = name) {
  return el("a", { href: href("jobs", { job: `${namespace}/${name}` }) }, text);
}

/**
 * @param {Holder} holder
 * @returns {string}
 */
export function holderName({ pod, slice }) {
  return slice ? `${pod} (${slice})` : pod;
}

/**
 * What is wrong with a chip, a line each.
 * @param {Chip} chip
 * @returns {HTMLElement[]}
 */
export function troubles({ faults, reset, note }) {
  const lines = [...faults, reset && `reset: ${reset}`, note];
  return lines.filter(Boolean).map((line) => el("div", { class: "muted" }, line));
}

/**
 * A search box whose text is the URL's `find`.
 * @param {string} hint
 * @returns {HTMLInputElement}
 */
export function finder(hint) {
  const oninput = () => adjust({ find: box.value });
  const value = route().query.get("find");
  const box = el("input", { type: "search", placeholder: hint, "aria-label": hint, value, oninput });
  return box;
}

/**
 * The top of a side panel, with a button that closes it by removing `key` from the URL.
 * @param {string} key
 * @param {string} title
 * @param {string} state
 * @returns {HTMLElement}
 */
export function panelHead(key, title, state) {
  const close = el("button", { "aria-label": "Close", onclick: () => adjust({ [key]: "" }) }, "✕");
  return el("div", { class: "row" }, el("h2", {}, title), badge(state), el("div", { class: "grow" }), close);
}

/**
 * @param {string} text
 * @returns {HTMLElement}
 */
export function empty(text) {
  return el("p", { class: "empty" }, text);
}

/**
 * @param {number} seconds
 * @returns {string}
 */
export function span(seconds) {
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  if (seconds < 120) return `${Math.round(seconds)} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

const times = new Intl.DateTimeFormat("en", {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
});

/**
 * @param {string | number | null} at
 * @returns {Child}
 */
export function time(at) {
  return at !== null && el("time", { datetime: new Date(at).toISOString() }, times.format(new Date(at)));
}
