// A map of every chip. Only what is in view is drawn, so the number of nodes does not matter.

import { blank } from "../canvas.js";
import { el } from "../dom.js";
import { color, onThemeChange } from "../theme.js";
import { counted } from "../widgets.js";
import { tone } from "./parts.js";

/** @import { Chip, Host } from "./model.js" */
/** @import { Paint } from "./paint.js" */

/**
 * @typedef {{ node: Host, x: number, y: number, height: number }} Tile
 * @typedef {{ node: Host, chip?: Chip }} Hit
 * @typedef {{ cell: number, gap: number, label: number, space: number }} Scale sizes in pixels
 */

/** From the closest view to the farthest. @type {Scale[]} */
export const SCALES = [
  { cell: 28, gap: 3, label: 22, space: 22 },
  { cell: 14, gap: 2, label: 17, space: 14 },
  { cell: 7, gap: 1, label: 0, space: 6 },
  { cell: 3, gap: 0, label: 0, space: 2 },
];
const MARGIN = 18;
const HEADING = 30;
const CHIPS_PER_ROW = 8;

export class ChipMap {
  #canvas = el("canvas", { role: "img", "aria-label": "Every chip, by super-pod and node" });
  #extent = el("div", {}, this.#canvas);
  root = el("div", { class: "map" }, this.#extent);
  /** @type {Tile[]} */
  #tiles = [];
  /** @type {{ title: string, detail: string, y: number }[]} */
  #headings = [];
  /** @type {{ nodes: Host[], scale: Scale, paint: (chip: Chip) => Paint[], selected: string | null }} */
  #view = { nodes: [], scale: SCALES[0], paint: () => [], selected: null };

  constructor() {
    new ResizeObserver(() => this.show(this.#view)).observe(this.root);
    this.root.addEventListener("scroll", () => this.#draw());
    onThemeChange(() => this.#draw());
  }

  /** @param {{ nodes: Host[], scale: Scale, paint: (chip: Chip) => Paint[], selected: string | null }} view */
  show(view) {
    this.#view = view;
    this.#layOut();
    this.#draw();
  }

  /**
   * @param {MouseEvent} pointer
   * @returns {Hit | undefined}
   */
  at(pointer) {
    const box = this.#extent.getBoundingClientRect();
    const [x, y] = [pointer.clientX - box.left, pointer.clientY - box.top];
    const { cell, gap, label } = this.#view.scale;
    const tile = this.#tiles.find(
      (it) => x >= it.x && x < it.x + this.#width && y >= it.y && y < it.y + it.height,
    );
    if (!tile) return undefined;
    const [column, row] = [x - tile.x, y - tile.y - label].map((offset) => Math.floor(offset / (cell + gap)));
    return { node: tile.node, chip: tile.node.chips[row * CHIPS_PER_ROW + column] };
  }

  get #width() {
    const { cell, gap } = this.#view.scale;
    return CHIPS_PER_ROW * (cell + gap) - gap;
  }

  #layOut() {
    const { cell, gap, label, space } = this.#view.scale;
    const perRow = Math.max(
      1,
      Math.floor((this.root.clientWidth - 2 * MARGIN + space) / (this.#width + space)),
    );
    const height = (/** @type {Host} */ node) =>
      label + Math.ceil(node.chips.length / CHIPS_PER_ROW) * (cell + gap) - gap;
    const groups = [...Map.groupBy(this.#view.nodes, groupOf)].sort(([a], [b]) =>
      a.localeCompare(b, "en", { numeric: true }),
    );
    [this.#tiles, this.#headings] = [[], []];
    let y = MARGIN;
    for (const [title, nodes] of groups) {
      const free = nodes.reduce((sum, node) => sum + node.free, 0);
      this.#headings.push({
        title,
        detail: `${counted(nodes.length, "node")}, ${counted(free, "chip")} free`,
        y,
      });
      y += HEADING;
      for (let first = 0; first < nodes.length; first += perRow) {
        const row = nodes.slice(first, first + perRow);
        this.#tiles.push(
          ...row.map((node, i) => ({ node, x: MARGIN + i * (this.#width + space), y, height: height(node) })),
        );
        y += Math.max(...row.map(height)) + space;
      }
      y += MARGIN - space / 2;
    }
    this.#extent.style.height = `${y}px`;
  }

  #draw() {
    const { clientWidth: width, clientHeight: height, scrollTop: top } = this.root;
    const pen = blank(this.#canvas, width, height);
    pen.translate(0, -top);
    const family = getComputedStyle(this.root).fontFamily;
    for (const { title, detail, y } of this.#headings) {
      Object.assign(pen, { font: `600 13px ${family}`, fillStyle: color("text") });
      pen.fillText(title, MARGIN, y + 14);
      const after = MARGIN + pen.measureText(title).width + 10;
      Object.assign(pen, { font: `12px ${family}`, fillStyle: color("muted") });
      pen.fillText(detail, after, y + 14);
    }
    pen.font = `${this.#view.scale.label > 20 ? 12 : 11}px ${family}`;
    for (const tile of this.#tiles) {
      if (tile.y + tile.height >= top && tile.y <= top + height) this.#drawNode(pen, tile);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {Tile} tile
   */
  #drawNode(pen, { node, x, y, height }) {
    const { scale, paint, selected } = this.#view;
    const { cell, gap, label, space } = scale;
    if (label) {
      pen.fillStyle = color(node.status === "Ready" ? "muted" : tone(node.status));
      pen.fillText(
        node.status === "Ready" ? node.name : `${node.name} ${node.status}`,
        x,
        y + label - 7,
        this.#width,
      );
    }
    pen.globalAlpha = node.status === "Ready" ? 1 : 0.4;
    node.chips.forEach((chip, i) => {
      const [column, row] = [i % CHIPS_PER_ROW, Math.floor(i / CHIPS_PER_ROW)];
      drawChip(pen, chip, paint(chip), x + column * (cell + gap), y + label + row * (cell + gap), cell);
    });
    pen.globalAlpha = 1;
    if (node.name === selected) {
      const pad = Math.max(2, space / 3);
      Object.assign(pen, { strokeStyle: color("accent"), lineWidth: 1.5 });
      pen.beginPath();
      pen.roundRect(x - pad, y - pad / 2, this.#width + 2 * pad, height + 1.5 * pad, pad);
      pen.stroke();
    }
  }
}

/**
 * @param {Host} node
 * @returns {string}
 */
function groupOf({ super_pod, chip }) {
  return super_pod === null ? (chip ?? "Unknown chips") : `Super-pod ${super_pod}`;
}

/**
 * A sliced chip is drawn as one stripe for each holder, over a strip that is left bare.
 * @param {CanvasRenderingContext2D} pen
 * @param {Chip} chip
 * @param {Paint[]} paints
 * @param {number} x
 * @param {number} y
 * @param {number} size
 */
function drawChip(pen, chip, paints, x, y, size) {
  const fill = (/** @type {string} */ style, left = x, top = y, width = size, height = size) => {
    pen.fillStyle = style;
    if (size < 10) return pen.fillRect(left, top, width, height);
    pen.beginPath();
    pen.roundRect(left, top, width, height, Math.min(size / 7, width / 3));
    pen.fill();
  };
  if (size > 10 && chip.holders.some((holder) => holder.slice)) {
    fill(color("idle"));
    const step = (size - 3) / Math.max(2, paints.length);
    paints.forEach((paint, i) => fill(paint.color, x + 2 + i * step, y + 2, Math.max(1, step - 1), size - 4));
  } else {
    fill(paints[0].color);
  }
  if (chip.health === "healthy") return;
  // Trouble shows in every colouring, and by shape as well as by colour.
  if (size < 10) return fill(color(tone(chip.health)));
  Object.assign(pen, { fillStyle: color(tone(chip.health)), strokeStyle: color("surface"), lineWidth: 2 });
  pen.beginPath();
  pen.arc(x + size / 2, y + size / 2, size / 4, 0, 2 * Math.PI);
  pen.fill();
  pen.stroke();
}
