// Times and ranks, for people.

/** @type {[nanoseconds: number, name: string][]} */
const UNITS = [
  [1e9, "s"],
  [1e6, "ms"],
  [1e3, "µs"],
  [1, "ns"],
];

/**
 * A length of time with three or four digits, such as `35.5 ms`.
 * @param {number} ns
 * @returns {string}
 */
export function span(ns) {
  const [size, unit] = unitOf(ns);
  const value = ns / size;
  return `${size === 1 ? Math.round(value) : value.toFixed(Math.abs(value) < 10 ? 2 : 1)} ${unit}`;
}

/**
 * A moment, with as many digits as tell it from one that is `step` later.
 * @param {number} ns
 * @param {number} step
 * @param {number} [scale] a time whose unit to use
 * @returns {string}
 */
export function moment(ns, step, scale = ns) {
  const [size, unit] = unitOf(scale);
  return `${(ns / size).toFixed(Math.max(0, Math.ceil(Math.log10(size / step) - 1e-9)))} ${unit}`;
}

/**
 * @param {number} ns
 * @returns {[number, string]}
 */
function unitOf(ns) {
  return UNITS.find(([size]) => Math.abs(ns) >= size) ?? UNITS[3];
}

/**
 * One line for each distinct text, such as `Ranks 0-3, 7: Slice not found`.
 * @param {{ rank: number, text: string }[]} remarks in order of rank
 * @returns {string[]}
 */
export function byText(remarks) {
  return [...Map.groupBy(remarks, (remark) => remark.text)].map(([text, alike]) => {
    const runs = Map.groupBy(alike, ({ rank }, position) => rank - position);
    const names = [...runs.values()].map(
      (run) => run[0].rank + (run.length > 1 ? `-${run.at(-1)?.rank}` : ""),
    );
    return `${alike.length > 1 ? "Ranks" : "Rank"} ${names.join(", ")}: ${text}`;
  });
}
