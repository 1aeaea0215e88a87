// Eight simulated ranks with different clocks, of which rank 5 has a slow chip.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { shoot, sirdar, view, withPage } from "./browser.js";

const length = ({ from, to }) => to - from;

await withPage(async (page) => {
  await page.getByRole("heading", { name: "Rank 5 holds the others up" }).waitFor();
  await page.getByText("slow kernels").waitFor();
  await shoot(page, "stragglers");

  // A cell of the heat map leads to that step of that rank.
  await page.locator(".heat canvas").click({ position: { x: 100, y: 22 + 26 * 2 + 10 } });
  assert.match((await view(page, (it) => it.from)).pin, /^2_\d$/);
  await page.getByRole("link", { name: "Stragglers" }).click();

  await page.getByRole("link", { name: "See its worst moment" }).click();
  const drawer = page.locator(".drawer");
  await drawer.getByRole("heading", { name: /^hcom_/ }).waitFor();
  assert.equal(await drawer.locator("tbody tr").count(), 8);
  assert.match(await drawer.locator("tbody tr").first().innerText(), /^Rank 5/);
  const opened = await view(page, (it) => it.from);
  assert.match(opened.pin, /^5_\d$/);
  await shoot(page, "timeline");

  // Keys, wheel and drag move the view.
  const tracks = await page.locator(".pane:not(.pinned) canvas").boundingBox();
  const [x, y] = [tracks.x + tracks.width / 2, tracks.y + 12];
  await page.mouse.move(x, y);
  await page.keyboard.press("w");
  const closer = await view(page, (it) => length(it) < length(opened) * 0.95);
  await page.keyboard.down("Control");
  await page.mouse.wheel(0, 300);
  await page.keyboard.up("Control");
  const wider = await view(page, (it) => length(it) > length(closer) * 2);
  await page.mouse.down();
  await page.mouse.move(x + 100, y, { steps: 3 });
  await page.mouse.up();
  await view(
    page,
    (it) => it.from < wider.from - length(wider) / 20 && Math.abs(length(it) - length(wider)) < 3,
  );

  // A range gives totals, and a click one slice.
  await page.keyboard.down("Shift");
  await page.mouse.down();
  await page.mouse.move(x - 300, y + 5, { steps: 3 });
  await page.mouse.up();
  await page.keyboard.up("Shift");
  await drawer.getByRole("heading", { name: /selected: \d+ names/ }).waitFor();
  await drawer.getByText("aclnnMatmul").first().waitFor();
  await page.mouse.click(x - 150, y);
  await view(page, (it) => it.select?.startsWith("5."));

  // Search goes on from the selection, in both directions, and shows a kernel with its launch.
  const search = page.getByRole("searchbox");
  await search.fill("MATMULV3");
  await search.press("Enter");
  const position = await page.getByText(/^[\d,]+ of [\d,]+$/).innerText();
  await drawer.getByRole("heading", { name: "Flows" }).waitFor();
  await drawer.getByText("Task Type").waitFor();
  await page.getByRole("button", { name: "Light or dark" }).click();
  await shoot(page, "flows");
  await page.getByRole("button", { name: "Next" }).click();
  await page.getByText(position).waitFor({ state: "detached" });
  await page.getByRole("button", { name: "Previous" }).click();
  await page.getByText(position).waitFor();

  // Aligning by start makes a new alignment, which survives a reload and can be saved, exported, undone and loaded.
  await drawer.getByRole("button", { name: "by start" }).click();
  await page.getByText("Moved the device lanes of 7 of 7 other ranks.").waitFor();
  const aligned = await view(page, (it) => it.align === "2");
  const [download] = await Promise.all([
    page.waitForEvent("download"),
    page.getByRole("button", { name: "Save" }).click(),
  ]);
  const file = `${process.env.SCRATCH}/alignment.json`;
  await download.saveAs(file);
  assert.equal(JSON.parse(readFileSync(file)).version, 1);
  sirdar(
    "trace",
    "export",
    process.env.TRACES,
    "--alignment",
    file,
    "--out",
    `${process.env.SCRATCH}/all.json`,
  );
  await page.getByRole("button", { name: "Undo" }).click();
  await page.getByText("residuals up to").waitFor();
  await page.getByRole("button", { name: "Raw clocks" }).click();
  await view(page, (it) => it.align === "1");
  await page.locator("input[type=file]").setInputFiles(file);
  const loaded = await view(page, (it) => it.align === "3");
  assert.ok(Math.abs(loaded.from - aligned.from) < 3 && loaded.select === aligned.select);
  await page.reload();
  await drawer.getByRole("heading", { name: /MatMulV3/ }).waitFor();
  await page.getByRole("button", { name: "Custom", pressed: true }).waitFor();

  writeFileSync(file, '{"version": 2}');
  await page.locator("input[type=file]").setInputFiles(file);
  await page.getByText("it has version 2").waitFor();
  assert.equal(await page.getByRole("alert").count(), 0);
});
