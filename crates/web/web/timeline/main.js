// The trace pages: the answer, and the timeline behind it.

import { el, fill } from "../dom.js";
import { addTopBar } from "../frame.js";
import { route } from "../route.js";
import { onThemeChange } from "../theme.js";
import { ask } from "./server.js";
import { Stragglers } from "./stragglers.js";
import { Timeline } from "./timeline.js";

const banner = el("p", {
  class: "banner",
  role: "alert",
  hidden: true,
  onclick: () => (banner.hidden = true),
});
const waiting = el("p", { class: "muted waiting" }, "Reading the traces…");
document.body.append(banner, waiting);
// Whatever fails on its way to or from the server ends up here.
addEventListener("unhandledrejection", ({ reason }) => {
  fill(banner, reason.message);
  banner.hidden = false;
});

const [markTab, overview] = await Promise.all([addTopBar(null), ask("overview")]);
waiting.remove();
/** @type {Stragglers | Timeline | undefined} */
let shown;

function render() {
  const { tab, query } = route();
  shown?.close();
  shown = tab === "timeline" ? new Timeline(overview) : new Stragglers(overview);
  document.body.append(shown.root);
  markTab(tab);
  shown.show(query);
}

addEventListener("hashchange", render);
onThemeChange(() => shown?.redraw());
render();
