// Wheel, drag and keys, turned into moves of the view.

/** @import { Pane } from "./pane.js" */

/**
 * Distances are in pixels, from the left edge of the tracks and the top of a pane's first row.
 * @typedef {object} Moves
 * @property {(pixels: number) => void} pan
 * @property {(factor: number, about: number) => void} zoom
 * @property {(pane: Pane, x: number, y: number) => void} click
 * @property {(pane: Pane, x: number, y: number, pointer: MouseEvent) => void} hover
 * @property {(pane: Pane, xs: number[], ys: number[], done: boolean) => void} sweep
 * @property {Record<string, (event: KeyboardEvent) => void>} keys those that act once, by their `code`
 */

const CLICK_SLACK = 4;
/** For each millisecond that a key is held. */
const [PAN_PIXELS, ZOOM_RATE] = [1.1, 0.0035];

/**
 * @param {Pane[]} panes
 * @param {HTMLElement} ruler
 * @param {Moves} moves
 * @param {AbortSignal} signal ends the listening
 */
export function listen(panes, ruler, moves, signal) {
  const leftOf = (/** @type {MouseEvent} */ pointer) => pointer.clientX - ruler.getBoundingClientRect().left;
  let pointerX = 400;
  addEventListener("pointermove", (pointer) => (pointerX = Math.max(0, leftOf(pointer))), { signal });

  for (const surface of [ruler, ...panes.map((pane) => pane.canvas)]) {
    surface.addEventListener(
      "wheel",
      (wheel) => {
        const sideways = wheel.shiftKey ? wheel.deltaY || wheel.deltaX : wheel.deltaX;
        if (wheel.ctrlKey || wheel.metaKey || surface === ruler)
          moves.zoom(1.003 ** wheel.deltaY, leftOf(wheel));
        else if (wheel.shiftKey || Math.abs(sideways) > Math.abs(wheel.deltaY)) moves.pan(sideways);
        else return;
        wheel.preventDefault();
      },
      { passive: false },
    );
  }

  for (const pane of panes) {
    const { canvas, root } = pane;
    const topOf = (/** @type {MouseEvent} */ pointer) =>
      pointer.clientY - canvas.getBoundingClientRect().top + root.scrollTop;
    /** @type {{ x: number, y: number, last: PointerEvent, sweeps: boolean, moved: boolean } | undefined} */
    let drag;
    canvas.addEventListener("pointerdown", (down) => {
      if (down.button !== 0) return;
      canvas.setPointerCapture(down.pointerId);
      drag = { x: leftOf(down), y: topOf(down), last: down, sweeps: down.shiftKey, moved: false };
    });
    canvas.addEventListener("pointermove", (move) => {
      if (!drag) return moves.hover(pane, leftOf(move), topOf(move), move);
      const [across, down] = [move.clientX - drag.last.clientX, move.clientY - drag.last.clientY];
      if (!drag.moved && Math.hypot(across, down) < CLICK_SLACK) return;
      [drag.moved, drag.last] = [true, move];
      if (drag.sweeps) return moves.sweep(pane, [drag.x, leftOf(move)], [drag.y, topOf(move)], false);
      moves.pan(-across);
      root.scrollTop -= down;
    });
    canvas.addEventListener("pointerup", (up) => {
      if (drag && !drag.moved) moves.click(pane, drag.x, drag.y);
      else if (drag?.sweeps) moves.sweep(pane, [drag.x, leftOf(up)], [drag.y, topOf(up)], true);
    });
    canvas.addEventListener("lostpointercapture", () => (drag = undefined));
  }

  listenToKeys(moves, () => pointerX, signal);
}

/**
 * W and S zoom, and A and D pan, for as long as they are held.
 * @param {Moves} moves
 * @param {() => number} pointerX
 * @param {AbortSignal} signal
 */
function listenToKeys(moves, pointerX, signal) {
  /** @type {Record<string, (ms: number) => void>} */
  const steady = {
    KeyW: (ms) => moves.zoom(Math.exp(-ZOOM_RATE * ms), pointerX()),
    KeyS: (ms) => moves.zoom(Math.exp(ZOOM_RATE * ms), pointerX()),
    KeyA: (ms) => moves.pan(-PAN_PIXELS * ms),
    KeyD: (ms) => moves.pan(PAN_PIXELS * ms),
  };
  /** @type {Set<string>} */
  const held = new Set();
  const glide = (/** @type {number} */ before) =>
    requestAnimationFrame((now) => {
      for (const key of held) steady[key](Math.min(Math.max(now - before, 0), 50));
      if (held.size && !signal.aborted) glide(now);
    });
  const press = (/** @type {KeyboardEvent} */ key) => {
    if (key.target instanceof HTMLInputElement || key.ctrlKey || key.metaKey || key.altKey) return;
    if (!(key.code in steady)) return moves.keys[key.code]?.(key);
    if (key.repeat) return;
    // A tap moves a little even if it is over before the next frame.
    steady[key.code](40);
    if (!held.size) glide(performance.now());
    held.add(key.code);
  };
  addEventListener("keydown", press, { signal });
  addEventListener("keyup", (key) => held.delete(key.code), { signal });
  addEventListener("blur", () => held.clear(), { signal });
}
