// One damaged trace whose names are markup.

import assert from "node:assert/strict";
import { once } from "node:events";
import { get } from "node:http";
import { connect, rankOffset, url, withPage } from "./browser.js";

await withPage(async (page) => {
  await page.locator(".warning").waitFor();
  await page.getByRole("link", { name: "Timeline" }).click();
  await page.getByRole("searchbox").fill("<img");
  await page.getByRole("searchbox").press("Enter");
  await page.getByRole("heading", { name: "<img src=x onerror=" }).waitFor();
  await page.locator(".labels").getByText("<i>thread</i>").waitFor();
  await page.getByText("1736408883732241564").waitFor();
  assert.equal(await page.locator("main img, main i").count(), 0);
  assert.equal(await page.title(), "Sirdar");
});

const [lane] = (await (await fetch(`${url}timeline/lanes?rank=0`)).json()).filter((it) => it.rows);
assert.deepEqual([lane.rows, lane.instants], [2, true]);

const status = async (address, headers = {}) =>
  (await once(get(address, { headers }), "response"))[0].resume().statusCode;
const { origin } = new URL(url);
assert.equal(await status(`${url}timeline/overview`), 200);
assert.equal(await status(`${origin}/timeline/overview`), 403);
assert.equal(await status(`${url}timeline/overview`, { host: "elsewhere.example" }), 403);
assert.equal(await status(`${url}timeline/overview`, { origin: "http://elsewhere.example" }), 403);
assert.equal(await status(`${url}..%2FCargo.toml`), 404);
assert.equal(await status(`${url}timeline/slice?rank=0&id=99`), 400);
await assert.rejects(connect(origin), /403/);
await assert.rejects(connect(url, { origin: "http://elsewhere.example" }), /403/);

// Whatever is sent gets an answer, on one connection.
const send = await connect();
const good = {
  sliceName: "overlaps",
  rankId: "0",
  fileId: "x",
  pid: "1",
  metaType: "TEXT",
  alignType: "LEFT",
  startTime: "300000",
  duration: 700000,
};
for (const [message, error] of [
  ["{", /^The request is not JSON/],
  [[], /^Request id is not an integer/],
  [{ ...rankOffset({}), command: "other" }, /^Unsupported command: other$/],
  [rankOffset({ ...good, pid: "", metaType: "" }), /^Rank offset request pid is empty\.$/],
  [rankOffset({ ...good, alignType: "UP" }), /^Rank offset request alignType is not LEFT or RIGHT\.$/],
  [rankOffset({ ...good, metaType: "NONE" }), /^Unsupported metaType: NONE$/],
  [rankOffset({ ...good, startTime: 1.5 }), /startTime is not a whole number/],
  [rankOffset({ ...good, rankId: "9" }), /^Base rank database not found for rankId: 9$/],
  [rankOffset({ ...good, sliceName: "x" }), /^Base slice not found for sliceName: x, pid: 1$/],
  [rankOffset(good), /^No target ranks found\. Only base rank is loaded\.$/],
]) {
  const reply = await send(message);
  assert.deepEqual([reply.type, reply.result, reply.error.code], ["response", false, 1]);
  assert.match(reply.error.message, error);
}
const beat = await send({
  id: 3,
  type: "request",
  moduleName: "global",
  command: "heartCheck",
  params: {},
  resultCallbackId: 4,
});
assert.deepEqual([beat.result, beat.requestId, beat.resultCallbackId], [true, 3, 4]);
