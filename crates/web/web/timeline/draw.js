// Drawing the timeline's tracks, ruler and highlights.

import { color, isDark } from "../theme.js";
import { moment, span } from "./format.js";

/** @import { Row, Track } from "./layout.js" */
/** @import { Picture } from "./pictures.js" */
/** @import { Slice } from "./server.js" */

/**
 * @typedef {CanvasRenderingContext2D} Pen
 * @typedef {{ from: number, to: number, width: number, x: (time: number) => number }} Axis
 * @typedef {{ row: Row, track: Track, y: number }} Placed a track and where it is on the canvas
 */

/** One for each tint of the server, which gives collectives the next. None is near their orange. */
const HUES = [255, 195, 150, 305, 225, 125, 340, 172, 280, 105, 5, 210];
const LETTER_WIDTH = 6.1;

/**
 * @param {number} from
 * @param {number} to
 * @param {number} width
 * @returns {Axis}
 */
export function axisOf(from, to, width) {
  return { from, to, width, x: (time) => ((time - from) * width) / (to - from) };
}

/**
 * @param {Axis} axis
 * @returns {{ step: number, times: number[] }}
 */
function ticks({ from, to, width }) {
  const least = Math.max(1, ((to - from) * 130) / width);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
  const first = Math.floor(from / step);
  return {
    step,
    times: Array.from({ length: Math.ceil((to - from) / step) + 1 }, (_, i) => (first + i) * step),
  };
}

/**
 * @param {Pen} pen
 * @param {Axis} axis
 * @param {number} height
 * @param {boolean} labelled
 */
export function drawGrid(pen, axis, height, labelled) {
  const { step, times } = ticks(axis);
  for (const time of times) {
    pen.fillStyle = color("line");
    pen.fillRect(Math.round(axis.x(time)), 0, 1, height);
    pen.fillStyle = color("muted");
    const scale = Math.max(Math.abs(axis.from), Math.abs(axis.to));
    if (labelled) pen.fillText(moment(time, step, scale), axis.x(time) + 5, height - 8);
  }
}

/** @type {Map<string, string[]>} */
const palettes = new Map();

/** @returns {string[]} by tint */
function palette() {
  const tone = isDark() ? "0.56 0.095" : "0.79 0.085";
  // Through a canvas once, which is slow to read such colours again and again.
  const pen = /** @type {OffscreenCanvasRenderingContext2D} */ (
    palettes.has(tone) || new OffscreenCanvas(1, 1).getContext("2d")
  );
  const plain = (/** @type {number} */ hue) => {
    pen.fillStyle = `oklch(${tone} ${hue})`;
    pen.fillRect(0, 0, 1, 1);
    return `rgb(${pen.getImageData(0, 0, 1, 1).data.slice(0, 3).join()})`;
  };
  if (!palettes.has(tone)) palettes.set(tone, [...HUES.map(plain), color("communication")]);
  return palettes.get(tone) ?? [];
}

/**
 * @param {Pen} pen
 * @param {Axis} axis
 * @param {Placed} placed
 * @param {Picture} picture
 */
export function drawTrack(pen, axis, { track, y }, { window, floats, words, labels }) {
  const shift = axis.x(window.from);
  const stretch = (axis.x(window.to) - shift) / window.pixels;
  const edge = (/** @type {number} */ word) =>
    Math.min(Math.max(shift + floats[word] * stretch, -2), axis.width + 2);
  const { height, counter, name } = track;
  const fills = palette();
  const plain = counter || name.kind === "computing" ? color("computing") : undefined;
  const level = (/** @type {number} */ value) => {
    const [low, high] = [Math.min(counter?.low ?? 0, 0), counter?.high ?? 0];
    return Math.max(1, (height * (value - low)) / (high - low || 1));
  };
  let current = "";
  for (let word = 0; word < floats.length; word += 4) {
    const left = edge(word);
    const width = edge(word + 1) - left;
    const fill = plain ?? fills[words[word + 3] & 255];
    if (fill !== current) pen.fillStyle = current = fill;
    const tall = counter ? level(floats[word + 3]) : height;
    if (name.kind === "instants") pen.fillRect(left - 1.5, y + 4, width + 3, height - 8);
    // A gap tells a wide slice from its neighbour of the same name.
    else
      pen.fillRect(left, y + height - tall, width > 4 && !counter ? width - 0.7 : Math.max(width, 1), tall);
  }
  pen.fillStyle = color("text");
  for (const [block, label] of height > 12 ? labels : []) {
    const left = Math.max(edge(block * 4), 0);
    const room = Math.floor((edge(block * 4 + 1) - left - 7) / LETTER_WIDTH);
    const text = label.length > room ? `${label.slice(0, room - 1)}…` : label;
    if (room >= 3) pen.fillText(text, left + 4, y + height / 2 + 4, room * LETTER_WIDTH);
  }
}

/**
 * Outlines a slice and, if it is a collective, its part on every rank, with the waiting shaded.
 * @param {Pen} pen
 * @param {Axis} axis
 * @param {Placed[]} placed
 * @param {Slice} slice
 */
export function drawSelection(pen, axis, placed, slice) {
  const members = new Map(slice.members.map((member) => [member.rank, member]));
  const x = (/** @type {number} */ time) => Math.min(Math.max(axis.x(time), -5), axis.width + 5);
  Object.assign(pen, { strokeStyle: color("text"), lineWidth: 1.5 });
  for (const { row, track, y } of placed) {
    const { kind, lane, row: depth } = track.name;
    const member = members.get(row.rank);
    const outline = (/** @type {number} */ start, /** @type {number} */ end) =>
      pen.strokeRect(x(start), y, Math.max(x(end) - x(start), 1), track.height);
    if (member && (kind === "communication" || (lane === member.lane && depth === 0))) {
      const [left, right] = [x(member.start), x(member.start + member.wait)];
      const labelled = right - left > 96 && track.height > 12;
      // Too short for a label of its own, it lets the slice's show through.
      Object.assign(pen, { fillStyle: color("waiting"), globalAlpha: labelled ? 1 : 0.6 });
      pen.fillRect(left, y, right - left, track.height);
      Object.assign(pen, { fillStyle: "#fff", globalAlpha: 1 });
      if (labelled) pen.fillText(`waits ${span(member.wait)}`, left + 5, y + track.height / 2 + 4);
      outline(member.start, member.end);
    } else if (row.rank === slice.rank && lane === slice.lane && (depth ?? null) === slice.row) {
      outline(slice.start, slice.start + slice.duration);
    }
  }
}

/**
 * Arrows for the flows of a slice. An end that is folded away points at its rank.
 * @param {Pen} pen
 * @param {Axis} axis
 * @param {Slice} slice
 * @param {(lane: number, row: number) => number | undefined} middleOf
 */
export function drawFlows(pen, axis, slice, middleOf) {
  Object.assign(pen, { strokeStyle: color("text"), fillStyle: color("text"), lineWidth: 1 });
  for (const { from, to } of slice.flows) {
    const [x0, y0, x1, y1] = [
      axis.x(from.time),
      middleOf(from.lane, from.row),
      axis.x(to.time),
      middleOf(to.lane, to.row),
    ];
    if (y0 === undefined || y1 === undefined) continue;
    const bend = Math.min(Math.max(Math.abs(x1 - x0) / 2, 24), 120);
    pen.beginPath();
    pen.moveTo(x0, y0);
    pen.bezierCurveTo(x0 + bend, y0, x1 - bend, y1, x1, y1);
    pen.stroke();
    pen.beginPath();
    [
      [x1, y1],
      [x1 - 7, y1 - 3.5],
      [x1 - 7, y1 + 3.5],
    ].forEach(([x, y]) => pen.lineTo(x, y));
    pen.fill();
  }
}
