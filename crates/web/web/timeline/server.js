// What the server tells about a recording. Times are nanoseconds since its origin.

/**
 * @typedef {[computing: number, communication: number, free: number]} Parts
 *
 * @typedef {object} Rank
 * @property {number} rank
 * @property {string | null} host
 * @property {number | null} device
 * @property {number} slices
 * @property {Parts} parts
 * @property {[step: number, parts: Parts][]} steps
 * @property {string[]} warnings
 *
 * @typedef {object} Straggler
 * @property {number} rank
 * @property {string} label
 * @property {string} cause
 * @property {string} advice
 * @property {number} delay_ns
 * @property {number} cost_ns
 * @property {number} share
 * @property {number | null} slice the collective in which it cost most
 * @property {number | null} typical a rank to compare it with
 *
 * @typedef {{ rank: number, offset_ns: number, drift_ppm: number, anchors: number, residual_ns: number }} Aligned
 *
 * @typedef {object} Overview
 * @property {Rank[]} ranks
 * @property {Straggler[]} stragglers
 * @property {{ name: string, count: number, total_ns: number }[]} kernels
 * @property {number} collectives
 * @property {string[]} notes
 * @property {string[]} warnings
 * @property {{ base_rank: number, ranks: Aligned[], unaligned: { rank: number, reason: string }[] }} alignment
 *
 * @typedef {{ index: number, name: string, low: number, high: number }} Counter
 * @typedef {{ process: string, thread: string, role: string, rows: number, instants: boolean, counters: Counter[] }} Lane
 *
 * @typedef {{ lane: number, row: number, time: number, id: number | null, name: string | null }} FlowEnd
 * @typedef {{ rank: number, id: number, lane: number, start: number, end: number, wait: number }} Member
 *
 * @typedef {object} Slice
 * @property {number} rank
 * @property {number} id
 * @property {string} name
 * @property {string | null} category
 * @property {number} lane
 * @property {number | null} row absent for an instant
 * @property {string} process
 * @property {string} thread
 * @property {string} side
 * @property {number} start
 * @property {number} duration
 * @property {string} recorded its start on its own clock
 * @property {string} pid
 * @property {string | null} meta_type
 * @property {{ from: FlowEnd, to: FlowEnd }[]} flows
 * @property {Member[]} members
 */

/**
 * @param {string} question
 * @param {Record<string, string | number | boolean>} [query]
 * @returns {Promise<any>}
 */
export async function ask(question, query = {}) {
  const pairs = Object.entries(query).map(([key, value]) => [key, String(value)]);
  return (await checked(fetch(`timeline/${question}?${new URLSearchParams(pairs)}`))).json();
}

/**
 * @param {string} question
 * @param {unknown} body
 * @returns {Promise<Response>}
 */
export function post(question, body) {
  const headers = { "content-type": "application/json" };
  return checked(fetch(`timeline/${question}`, { method: "POST", headers, body: JSON.stringify(body) }));
}

/**
 * Sends one request in MindStudio Insight's envelope.
 * @param {string} command
 * @param {object} params
 * @returns {Promise<{ result: boolean, body: any, error: { message: string } }>}
 */
export function request(command, params) {
  return new Promise((resolve, reject) => {
    const socket = new WebSocket(new URL(".", location.href).href.replace(/^http/, "ws"));
    socket.onopen = () =>
      socket.send(JSON.stringify({ id: 1, type: "request", moduleName: "timeline", command, params }));
    socket.onmessage = ({ data }) => {
      resolve(JSON.parse(data));
      socket.close();
    };
    socket.onclose = () => reject(new Error(GONE));
  });
}

const GONE = "sirdar has stopped. Start it again and open the address that it prints";

/**
 * @param {Promise<Response>} pending
 * @returns {Promise<Response>}
 */
async function checked(pending) {
  const reply = await pending.catch((cause) => Promise.reject(new Error(GONE, { cause })));
  if (!reply.ok) throw new Error(await reply.text());
  return reply;
}
