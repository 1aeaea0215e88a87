// Which rows the timeline has, from top to bottom.

/** @import { Counter, Lane, Rank } from "./server.js" */
/** @import { State } from "./state.js" */

/**
 * @typedef {{ kind: string, lane?: number, row?: number, index?: number }} TrackName as the server knows it
 *
 * @typedef {object} Track one line of blocks
 * @property {string} key
 * @property {TrackName} name
 * @property {number} top within its row
 * @property {number} height
 * @property {Counter} [counter]
 *
 * @typedef {object} Row what has one label
 * @property {"rank" | "process" | "lane" | "counter"} kind
 * @property {number} rank
 * @property {number} [lane]
 * @property {string} title
 * @property {string} [fold] the key that opens or closes it
 * @property {boolean} [open]
 * @property {string} [pin] the key that pins it
 * @property {Track[]} tracks
 * @property {number} top within its pane
 * @property {number} height
 *
 * @typedef {{ rows: Row[], height: number }} Pane
 */

const LINE = 18;
/** How many rows of a lane show until it is opened. */
const FIRST_ROWS = 3;

/**
 * @param {number} rank
 * @param {TrackName} name
 * @returns {string}
 */
export function trackKey(rank, name) {
  return [rank, name.kind, name.lane, name.row, name.index].join();
}

/**
 * @param {Rank[]} ranks
 * @param {(rank: number) => Lane[]} lanesOf empty until they have been fetched
 * @param {State} state
 * @returns {{ pinned: Pane, scrolling: Pane }}
 */
export function layOut(ranks, lanesOf, { pinned, flipped }) {
  const all = ranks.flatMap(({ rank }) => [
    rankRow(rank, flipped, ranks.length > 24 ? 26 : 40),
    ...(flipped.has(`${rank}`) ? rowsWithin(rank, lanesOf(rank), flipped) : []),
  ]);
  const pins = [...pinned].flatMap((key) => {
    const [rank, index] = key.split(".").map(Number);
    if (!ranks.some((it) => it.rank === rank)) return [];
    if (index === undefined) return [{ ...rankRow(rank, flipped, 40), fold: undefined }];
    const lane = lanesOf(rank)[index];
    return lane?.rows
      ? [{ ...laneRow(rank, lane, index, flipped), title: `Rank ${rank}: ${lane.thread}` }]
      : [];
  });
  return { pinned: stack(pins), scrolling: stack(all) };
}

/**
 * Unfolds all that hides a row of a lane.
 * @param {Set<string>} flipped
 * @param {number} rank
 * @param {Lane[]} lanes
 * @param {number} lane
 * @param {number} row
 */
export function unfold(flipped, rank, lanes, lane, row) {
  const group = processes(rank, lanes).find(({ members }) => members.includes(lane));
  flipped.add(`${rank}`);
  if (group?.opensFirst) flipped.delete(group.fold);
  else if (group) flipped.add(group.fold);
  if (row >= FIRST_ROWS) flipped.add(`${rank}.${lane}`);
}

/**
 * @param {Row[]} rows
 * @returns {Pane}
 */
function stack(rows) {
  let height = 0;
  for (const row of rows) [row.top, height] = [height, height + row.height];
  return { rows, height };
}

/**
 * @param {number} rank
 * @param {TrackName} name
 * @param {number} top
 * @param {number} height
 * @returns {Track}
 */
function track(rank, name, top, height) {
  return { key: trackKey(rank, name), name, top, height };
}

/**
 * @param {number} rank
 * @param {Set<string>} flipped
 * @param {number} height
 * @returns {Row}
 */
function rankRow(rank, flipped, height) {
  const [key, half] = [`${rank}`, (height - 8) / 2];
  const tracks = ["computing", "communication"].map((kind, i) =>
    track(rank, { kind }, 3 + i * (half + 1), half),
  );
  return {
    kind: "rank",
    rank,
    title: `Rank ${rank}`,
    fold: key,
    open: flipped.has(key),
    pin: key,
    tracks,
    top: 0,
    height,
  };
}

/**
 * @param {number} rank
 * @param {Lane[]} lanes
 * @returns {{ title: string, members: number[], fold: string, opensFirst: boolean }[]}
 */
function processes(rank, lanes) {
  // The many planes of a collective are a group of their own, folded at first like those that have only counters.
  const title = (/** @type {number} */ i) => lanes[i].process + (lanes[i].role === "plane" ? " planes" : "");
  return [...Map.groupBy(lanes.keys(), title)].map(([title, members]) => ({
    title,
    members,
    fold: `${rank}.p${members[0]}`,
    opensFirst: members.some((i) => lanes[i].rows > 0 && !["plane", "overlap"].includes(lanes[i].role)),
  }));
}

/**
 * @param {number} rank
 * @param {Lane[]} lanes
 * @param {Set<string>} flipped
 * @returns {Row[]}
 */
function rowsWithin(rank, lanes, flipped) {
  return processes(rank, lanes).flatMap(({ title, members, fold, opensFirst }) => {
    const open = opensFirst !== flipped.has(fold);
    /** @type {Row} */
    const head = { kind: "process", rank, title, fold, open, tracks: [], top: 0, height: 22 };
    const rows = members.flatMap((i) => [
      ...(lanes[i].rows || lanes[i].instants ? [laneRow(rank, lanes[i], i, flipped)] : []),
      ...lanes[i].counters.map((counter) => counterRow(rank, counter)),
    ]);
    return open && rows.length ? [head, ...rows] : rows.length ? [head] : [];
  });
}

/**
 * @param {number} rank
 * @param {Lane} lane
 * @param {number} index
 * @param {Set<string>} flipped
 * @returns {Row}
 */
function laneRow(rank, lane, index, flipped) {
  const key = `${rank}.${index}`;
  const [open, deep] = [flipped.has(key), lane.rows > FIRST_ROWS];
  const shown = open ? lane.rows : Math.min(lane.rows, FIRST_ROWS);
  const names = [
    ...Array.from({ length: shown }, (_, row) => ({ kind: "slices", lane: index, row })),
    ...(lane.instants ? [{ kind: "instants", lane: index }] : []),
  ];
  return {
    kind: "lane",
    rank,
    lane: index,
    title: lane.thread + (deep && !open ? ` (+${lane.rows - shown} rows)` : ""),
    fold: deep ? key : undefined,
    open,
    pin: lane.rows ? key : undefined,
    tracks: names.map((name, i) => track(rank, name, 2 + i * LINE, LINE - 1)),
    top: 0,
    height: names.length * LINE + 4,
  };
}

/**
 * @param {number} rank
 * @param {Counter} counter
 * @returns {Row}
 */
function counterRow(rank, counter) {
  const tracks = [{ ...track(rank, { kind: "counter", index: counter.index }, 3, 26), counter }];
  return { kind: "counter", rank, title: counter.name, tracks, top: 0, height: 32 };
}
