// The cluster as the server last told it.

/**
 * @typedef {object} Holder
 * @property {string} namespace
 * @property {string} pod
 * @property {string | null} job
 * @property {number | null} rank
 * @property {string | null} slice
 *
 * @typedef {object} Chip
 * @property {number} id
 * @property {string} health
 * @property {string[]} faults
 * @property {string | null} note
 * @property {string | null} reset
 * @property {number} resets
 * @property {Holder[]} holders
 * @property {{ at: string, text: string }[]} history
 *
 * @typedef {object} Host
 * @property {string} name
 * @property {string} status
 * @property {string | null} address
 * @property {string | null} chip
 * @property {number | null} super_pod
 * @property {number} free
 * @property {number} held
 * @property {number} out
 * @property {string[]} problems
 * @property {Chip[]} chips
 *
 * @typedef {object} Member
 * @property {string} name
 * @property {number | null} rank
 * @property {string} phase
 * @property {string | null} node
 * @property {number[]} chips
 * @property {string | null} slice
 *
 * @typedef {object} Job
 * @property {string} namespace
 * @property {string} name
 * @property {string} kind
 * @property {string} uid
 * @property {string | null} created
 * @property {string} state
 * @property {string} message
 * @property {string | null} queue
 * @property {number} running
 * @property {number} wanted
 * @property {number} chips
 * @property {number} restarts
 * @property {number} time_lost_s
 * @property {{ began: string, ended: string | null, time_lost_s: number, what: string }[]} history
 * @property {Member[]} pods
 *
 * @typedef {object} Role
 * @property {string} name
 * @property {number | null} priority
 * @property {string} phase
 * @property {string} message
 * @property {number} wanted
 * @property {number} ready
 * @property {number} updated
 * @property {number} restarts
 * @property {string | null} last_failure
 * @property {string[]} unready
 *
 * @typedef {object} Service
 * @property {string} namespace
 * @property {string} name
 * @property {string} phase
 * @property {string} message
 * @property {string | null} rollout
 * @property {Role[]} roles
 */

const names = new Intl.Collator("en", { numeric: true });

/** @template {{ name: string, namespace?: string }} Row */
export class Section {
  /** @type {Map<string, Row>} */
  byKey = new Map();
  /** In order of namespace and name. @type {Row[]} */
  rows = [];
  /** Why the user cannot see these rows. @type {string | null} */
  error = null;

  /** @param {{ error: string | null, changed: Record<string, Row | null> }} update */
  apply({ error, changed }) {
    this.error = error;
    for (const [key, row] of Object.entries(changed)) {
      if (row) this.byKey.set(key, row);
      else this.byKey.delete(key);
    }
    this.rows = [...this.byKey.values()].sort(
      (a, b) => names.compare(a.namespace ?? "", b.namespace ?? "") || names.compare(a.name, b.name),
    );
  }
}

export class Cluster {
  /** @type {Section<Host>} */
  nodes = new Section();
  /** @type {Section<Job>} */
  jobs = new Section();
  /** @type {Section<Service>} */
  services = new Section();
  /** Empty until the first update. */
  server = "";
  /** Why what is shown may be out of date. @type {string | null} */
  outage = null;

  /** @param {() => void} changed called after each update */
  follow(changed) {
    const events = new EventSource("cluster/events");
    // A new connection starts from nothing.
    events.onopen = () => [this.nodes, this.jobs, this.services].forEach((section) => section.byKey.clear());
    events.onmessage = ({ data }) => {
      const update = JSON.parse(data);
      this.server = update.server;
      this.outage = update.outage;
      this.nodes.apply(update.nodes);
      this.jobs.apply(update.jobs);
      this.services.apply(update.services);
      changed();
    };
    events.onerror = () => {
      this.outage = "sirdar ui has stopped. Start it again and open the address that it prints";
      changed();
    };
  }
}
