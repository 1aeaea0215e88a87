// Two real ranks, as JSON.

import assert from "node:assert/strict";
import { connect, rankOffset, shoot, withPage } from "./browser.js";

const send = await connect();
const params = {
  sliceName: "hcom_allReduce__586_0_1",
  rankId: "0",
  fileId: "any",
  pid: "3170820576",
  metaType: "TEXT",
  alignType: "RIGHT",
  startTime: "1736408883732241564",
  duration: 79089520,
};
assert.deepEqual(await send(rankOffset(params)), {
  type: "response",
  id: 1,
  requestId: 7,
  result: true,
  command: "timeline/rankOffset",
  moduleName: "timeline",
  body: { result: [{ rankId: "1", offset: -6636, processId: ["3170822625"] }], baseOffset: 0 },
  error: { code: 0, message: "" },
});
assert.equal((await send(rankOffset({ ...params, alignType: "LEFT" }))).body.result[0].offset, 5607716);

await withPage(async (page) => {
  await page.getByText(/^2 ranks, [\d,]+ slices, 4 collectives matched$/).waitFor();
  await page.getByRole("link", { name: "Timeline" }).click();
  await page.getByRole("searchbox").fill(params.sliceName);
  await page.getByRole("searchbox").press("Enter");
  await page.getByText(`${params.startTime} ns`).waitFor();
  await page.getByRole("button", { name: "by end" }).click();
  await page.getByText("Moved the device lanes of 1 of 1 other rank.").waitFor();
  await shoot(page, "real");
});
