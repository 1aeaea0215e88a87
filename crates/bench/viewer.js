// Times the pages as a browser meets them: node viewer.js open|query SIRDAR TRACES, or cluster SIRDAR KUBECONFIG

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { launch, shoot } from "../sirdar/tests/web/browser.js";

const [measure, sirdar, input] = process.argv.slice(2);
const RUNS = 3;
const PIXELS = 1200;

/** @type {(values: number[], share: number) => number} */
const quantile = (values, share) => values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) * share)];
/** @type {(values: number[]) => string} */
const spread = (values) => [0.5, 0.99].map((share) => quantile(values, share).toFixed(1)).join(" / ");

/**
 * Runs `use` on a fresh server.
 * @template T
 * @param {(url: string, bytesPerSlice: () => Promise<string>) => Promise<T>} use
 */
async function withServer(use) {
  const command = measure === "cluster" ? ["ui", "--kubeconfig"] : ["trace", "view"];
  const server = spawn(sirdar, [...command, input, "--no-open"], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  try {
    const url = String(await once(server.stdout, "data")).trim();
    return await use(url, async () => {
      const { ranks } = await ask(url, "overview");
      const slices = ranks.reduce((sum, rank) => sum + rank.slices, 0);
      const status = readFileSync(`/proc/${server.pid}/status`, "utf8");
      const [now, peak] = ["VmRSS", "VmHWM"].map(
        (it) => (1024 * status.match(`${it}:\\s*(\\d+)`)[1]) / slices,
      );
      return `${ranks.length} ranks, ${slices} slices: ${now.toFixed(0)} bytes a slice, at most ${peak.toFixed(0)}`;
    });
  } finally {
    server.kill();
    await once(server, "exit");
  }
}

/** @type {(url: string, question: string) => Promise<any>} */
const ask = async (url, question) => (await fetch(`${url}timeline/${question}`)).json();

/** @param {() => unknown} work */
async function timed(work) {
  const start = performance.now();
  await work();
  return performance.now() - start;
}

/** The browser is running already, as a user's is. */
async function open() {
  const browser = await launch();
  const [reports, pictures] = [[], []];
  for (let run = 1; run <= RUNS; run++) {
    const page = await browser.newPage({ viewport: { width: 1440, height: 860 } });
    await page.waitForTimeout(500);
    reports.push(await timed(() => execFileSync(sirdar, ["trace", "report", input], { maxBuffer: 1e9 })));
    const start = performance.now();
    await withServer(async (url, bytesPerSlice) => {
      await page.goto(url, { waitUntil: "commit" });
      await page.waitForFunction(() => document.querySelector(".heat canvas")?.width > 300, null, {
        timeout: 0,
      });
      pictures.push(performance.now() - start);
      if (run < RUNS) return;
      await page.getByRole("link", { name: "Timeline" }).click();
      await page.locator(".labels .rank").first().waitFor();
      console.log(
        `scrolling through every rank, ms a frame (median / 99%): ${spread(await page.evaluate(scroll, ".pane:not(.pinned)"))}`,
      );
      const { ranks } = await ask(url, "overview");
      for (const { rank } of ranks) await ask(url, `lanes?rank=${rank}`);
      console.log(`with every rank opened: ${await bytesPerSlice()}`);
      const search = await timed(() => ask(url, "search?text=matmul&backwards=false"));
      console.log(`after a first search, of ${search.toFixed(0)} ms: ${await bytesPerSlice()}`);
    });
    await page.close();
  }
  const [report, picture] = [reports, pictures].map((times) => quantile(times, 0.5));
  console.log(
    `trace report ${report.toFixed(0)} ms; first picture ${picture.toFixed(0)} ms, ${(picture / report).toFixed(2)}x`,
  );
  await browser.close();
}

/**
 * Runs in the page. Returns the time of each frame.
 * @param {string} selector
 */
async function scroll(selector) {
  const pane = document.querySelector(selector);
  const frames = [];
  let last = await new Promise(requestAnimationFrame);
  do {
    pane.scrollTop += 100;
    const now = await new Promise(requestAnimationFrame);
    frames.push(now - last);
    last = now;
  } while (pane.scrollTop + pane.clientHeight < pane.scrollHeight - 1);
  return frames;
}

/** Every track of rank 0, in windows that hold from 100,000 slices to all of them. */
function query() {
  return withServer(async (url, bytesPerSlice) => {
    const { to: end } = await ask(url, "alignment?alignment=0");
    const [{ slices }] = (await ask(url, "overview")).ranks;
    let lanes;
    const indexing = await timed(async () => (lanes = await ask(url, "lanes?rank=0")));
    const tracks = lanes.flatMap(({ rows }, lane) =>
      Array.from({ length: rows }, (_, row) => [0, { kind: "slices", lane, row }]),
    );
    const [times, sizes] = [[], []];
    for (let round = 0; round < 500; round++) {
      const length = end * (100_000 / slices) ** ((round % 10) / 9);
      const from = (end - length) * ((round * 0.618034) % 1);
      const body = JSON.stringify({ alignment: 0, from, to: from + length, pixels: PIXELS, tracks });
      const request = { method: "POST", headers: { "content-type": "application/json" }, body };
      times.push(
        await timed(async () =>
          sizes.push((await (await fetch(`${url}timeline/picture`, request)).arrayBuffer()).byteLength),
        ),
      );
    }
    console.log(`${await bytesPerSlice()}; opening the rank takes ${indexing.toFixed(0)} ms`);
    console.log(
      `  ${tracks.length} tracks of ${PIXELS} pixels: ${spread(times)} ms (median / 99%), up to ${Math.round(Math.max(...sizes) / 1000)} kB`,
    );
  });
}

async function cluster() {
  const browser = await launch();
  const page = await browser.newPage({ viewport: { width: 1440, height: 860 } });
  const start = performance.now();
  await withServer(async (url) => {
    await page.goto(url);
    await page.locator(".legend").getByText("job-").first().waitFor();
    console.log(`sirdar ui, to the map: ${(performance.now() - start).toFixed(0)} ms`);
    await shoot(page, "large");
    await page.getByRole("button", { name: "M", exact: true }).click();
    console.log(
      `scrolling the map, ms a frame (median / 99%): ${spread(await page.evaluate(scroll, ".map"))}`,
    );
    for (const [tab, shown] of [
      ["Jobs", "job-0"],
      ["Queues", "Ascend910"],
      ["Faults", "Every chip"],
    ]) {
      const time = await timed(async () => {
        await page.locator("nav").getByRole("link", { name: tab }).click();
        await page.locator("main").getByText(shown).first().waitFor();
      });
      console.log(`to the tab ${tab}: ${time.toFixed(0)} ms`);
    }
  });
  await browser.close();
}

await { open, query, cluster }[measure]();
