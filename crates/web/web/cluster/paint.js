// The ways of colouring a chip.

import { color, isDark } from "../theme.js";
import { tone } from "./parts.js";

/** @import { Chip, Holder } from "./model.js" */

/**
 * What a chip is shown as. A sliced chip has one for each holder.
 * @typedef {{ label: string, color: string }} Paint
 */

/** Away from the reds and ambers, which mean trouble. */
const HUES = [262, 195, 150, 310, 230, 120, 345, 170, 285];
/** Given out in order of first sight, so that neighbours differ and nothing changes colour. @type {Map<string, number>} */
const places = new Map();

/** @type {Record<string, (chip: Chip) => Paint[]>} */
export const PAINTERS = {
  holder: (chip) => holdersOrFree(chip, ({ namespace, job, pod }) => named(job ?? pod, namespace)),
  slice: (chip) => holdersOrFree(chip, ({ slice }) => named(slice ?? "whole chip", "")),
  health: ({ health }) => [{ label: health, color: color(health === "healthy" ? "calm" : tone(health)) }],
};

/**
 * @param {Chip} chip
 * @param {(holder: Holder) => Paint} paint
 * @returns {Paint[]}
 */
function holdersOrFree(chip, paint) {
  if (chip.holders.length) return chip.holders.map(paint);
  return chip.health === "healthy" ? [{ label: "free", color: color("idle") }] : PAINTERS.health(chip);
}

/**
 * @param {string} label
 * @param {string} namespace
 * @returns {Paint}
 */
function named(label, namespace) {
  const key = `${namespace}/${label}`;
  const place = places.get(key) ?? places.size;
  places.set(key, place);
  const lightness = (isDark() ? 0.68 : 0.64) + [0, 0.12, -0.12][Math.floor(place / HUES.length) % 3];
  return { label, color: `oklch(${lightness.toFixed(2)} 0.125 ${HUES[place % HUES.length]})` };
}
