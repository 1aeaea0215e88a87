// The cluster pages: one live model, shown by whichever tab the URL names.

import { el, fill } from "../dom.js";
import { addTopBar } from "../frame.js";
import { onThemeChange } from "../theme.js";
import { hideTooltip } from "../widgets.js";
import { chipsTab } from "./chips.js";
import { faultsTab } from "./faults.js";
import { jobsTab } from "./jobs.js";
import { Cluster } from "./model.js";
import { queuesTab } from "./queues.js";
import { route } from "../route.js";
import { servicesTab } from "./services.js";

/** @import { Tab } from "./parts.js" */

/** @type {Map<string, (cluster: Cluster) => Tab>} */
const TABS = new Map([
  ["chips", chipsTab],
  ["jobs", jobsTab],
  ["queues", queuesTab],
  ["services", servicesTab],
  ["faults", faultsTab],
]);

const cluster = new Cluster();
const status = el("span", { class: "row muted" });
const banner = el("p", { class: "banner", role: "alert", hidden: true });
document.body.append(banner);
const markTab = await addTopBar(status);
/** @type {(Tab & { name: string }) | undefined} */
let shown;

function render() {
  const { tab, query } = route();
  const link = el(
    "span",
    { class: `badge ${cluster.outage ? "bad" : "good"}` },
    cluster.outage ? "offline" : "live",
  );
  fill(status, cluster.server, link);
  banner.hidden = !cluster.outage;
  fill(banner, `This is the last known state: ${cluster.outage}.`);
  if (shown?.name !== tab) {
    shown?.root.remove();
    hideTooltip();
    shown = { name: tab, ...(TABS.get(tab) ?? chipsTab)(cluster) };
    document.body.append(shown.root);
    markTab(tab);
  }
  shown.update(query);
}

addEventListener("hashchange", render);
onThemeChange(render);
cluster.follow(render);
