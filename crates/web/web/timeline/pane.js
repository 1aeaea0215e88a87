// One scrolling stack of rows: labels at the left, a canvas at the right. Only what is in view exists.

import { blank } from "../canvas.js";
import { el, fill } from "../dom.js";
import { color } from "../theme.js";
import { drawFlows, drawGrid, drawSelection, drawTrack } from "./draw.js";

/** @import { Child } from "../dom.js" */
/** @import { Axis, Placed } from "./draw.js" */
/** @import { Pane as Rows, Row } from "./layout.js" */
/** @import { Picture } from "./pictures.js" */
/** @import { Slice } from "./server.js" */

/**
 * @typedef {{ pane: Pane, from: number, to: number, top: number, bottom: number }} Area a range of time over some rows
 * @typedef {{ axis: Axis, pictures: Map<string, Picture>, slice?: Slice, area?: Area }} Scene
 */

export class Pane {
  canvas = el("canvas", { role: "img", "aria-label": "Slices over time" });
  #labels = el("div", { class: "labels" });
  #extent = el("div", {}, el("div", { class: "frame" }, this.#labels, this.canvas));
  root = el("div", { class: "pane" }, this.#extent);
  /** @type {Rows} */
  rows = { rows: [], height: 0 };

  /** @param {(row: Row) => Child[]} label */
  constructor(label) {
    this.label = label;
  }

  /** @param {Rows} rows */
  setRows(rows) {
    this.rows = rows;
    this.#extent.style.height = `${rows.height}px`;
  }

  /**
   * The tracks in view, and those within `margin` pixels of it.
   * @param {number} [margin]
   * @returns {Placed[]}
   */
  tracks(margin = 0) {
    const { scrollTop, clientHeight } = this.root;
    return this.between(scrollTop - margin, scrollTop + clientHeight + margin)
      .flatMap((row) => row.tracks.map((track) => ({ row, track, y: row.top + track.top - scrollTop })))
      .filter(({ track, y }) => y + track.height > -margin && y < clientHeight + margin);
  }

  /**
   * @param {number} top
   * @param {number} bottom
   * @returns {Row[]}
   */
  between(top, bottom) {
    return this.rows.rows.filter((row) => row.top + row.height > top && row.top <= bottom);
  }

  /**
   * Where a row of a lane is, from the top of all rows; or else the nearest thing to it that is not folded away.
   * @param {number} rank
   * @param {number} lane
   * @param {number} depth
   * @returns {number | undefined}
   */
  middleOf(rank, lane, depth) {
    const ofRank = this.rows.rows.filter((row) => row.rank === rank);
    const row = ofRank.find((it) => it.lane === lane) ?? ofRank.find((it) => it.kind === "rank");
    const track = row?.tracks[row.lane === lane ? Math.min(depth, row.tracks.length - 1) : 0];
    return row && track && row.top + track.top + track.height / 2;
  }

  /** @param {Scene} scene */
  draw({ axis, pictures, slice, area }) {
    const { scrollTop, clientHeight: height } = this.root;
    const rows = this.between(scrollTop, scrollTop + height);
    const place = (/** @type {Row} */ row) => `top: ${row.top - scrollTop}px; height: ${row.height}px`;
    fill(
      this.#labels,
      ...rows.map((row) => el("div", { class: row.kind, style: place(row) }, this.label(row))),
    );

    const pen = blank(this.canvas, axis.width, height);
    for (const row of rows) {
      pen.fillStyle = color(row.kind === "rank" ? "surface" : "page");
      pen.fillRect(0, row.top - scrollTop, axis.width, row.height);
      pen.fillStyle = color("line");
      if (row.kind === "rank") pen.fillRect(0, row.top - scrollTop, axis.width, 1);
    }
    drawGrid(pen, axis, Math.min(height, this.rows.height), false);
    const tracks = this.tracks();
    for (const placed of tracks) {
      const picture = pictures.get(placed.track.key);
      if (picture) drawTrack(pen, axis, placed, picture);
    }
    if (slice) {
      drawSelection(pen, axis, tracks, slice);
      const isOpen = this.rows.rows.some((row) => row.rank === slice.rank && row.kind === "lane");
      pen.translate(0, -scrollTop);
      if (isOpen) drawFlows(pen, axis, slice, (lane, depth) => this.middleOf(slice.rank, lane, depth));
      pen.translate(0, scrollTop);
    }
    if (area?.pane === this) {
      const [left, top] = [axis.x(area.from), area.top - scrollTop];
      const box = /** @type {const} */ ([left, top, axis.x(area.to) - left, area.bottom - area.top]);
      Object.assign(pen, { strokeStyle: color("accent"), fillStyle: color("accent"), lineWidth: 1 });
      pen.strokeRect(...box);
      pen.globalAlpha = 0.15;
      pen.fillRect(...box);
    }
  }
}
