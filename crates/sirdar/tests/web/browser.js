// A real browser on the server under test, and a WebSocket client that is no browser.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { chromium } from "playwright-core";
import WebSocket from "ws";

export const url = process.env.SIRDAR_URL;

export function launch() {
  const installed = process.env.PATH.split(":").map((dir) => `${dir}/chromium`);
  return chromium.launch({
    executablePath: process.env.CHROMIUM ?? installed.find((path) => existsSync(path)),
    args: ["--disable-gpu", "--disable-quic"],
  });
}

/** Runs `use` on the opened page, and fails on any error that the page raises. SCREENSHOTS names a folder for `shoot`. */
export async function withPage(use) {
  const browser = await launch();
  try {
    const page = await browser.newPage({ viewport: { width: 1440, height: 860 } });
    const errors = [];
    page.setDefaultTimeout(Number(process.env.SIRDAR_TEST_PATIENCE ?? 90) * 1000);
    page.on("pageerror", (error) => errors.push(error));
    await page.goto(url);
    await use(page).catch(async (failure) => {
      await shoot(page, "failure");
      console.error(errors, await page.locator("body").innerText());
      throw failure;
    });
    assert.deepEqual(errors, []);
  } finally {
    await browser.close();
  }
}

export async function shoot(page, name) {
  if (!process.env.SCREENSHOTS) return;
  await page.waitForTimeout(700);
  await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png` });
}

/** Waits until the URL's view satisfies `holds`, and returns it. */
export async function view(page, holds) {
  const read = (address) => Object.fromEntries(new URLSearchParams(address.hash.split("?")[1]));
  await page.waitForURL((address) => Boolean(holds(read(address))));
  return read(new URL(page.url()));
}

export function sirdar(...args) {
  return execFileSync(process.env.SIRDAR, args, { encoding: "utf8" });
}

/** Opens the WebSocket, and returns a function that sends one message and gives the reply. */
export async function connect(address = url, options = {}) {
  const socket = new WebSocket(address.replace("http", "ws"), options);
  await once(socket, "open");
  socket._socket.unref();
  return async (message) => {
    const alive = setTimeout(() => assert.fail("no reply"), 90_000);
    socket.send(typeof message === "string" ? message : JSON.stringify(message));
    const [reply] = await once(socket, "message");
    clearTimeout(alive);
    return JSON.parse(reply);
  };
}

export function rankOffset(params) {
  return { id: 7, type: "request", moduleName: "timeline", command: "timeline/rankOffset", params };
}
