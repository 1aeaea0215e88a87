// A lab in which finetune runs, pretrain waits, three slices share a chip, and a service cannot place its first role.

import assert from "node:assert/strict";
import { shoot, sirdar, withPage } from "./browser.js";

await withPage(async (page) => {
  const tab = (name) => page.locator("nav").getByRole("link", { name }).click();
  const total = (title, value) =>
    page.locator(".totals .card", { hasText: new RegExp(`^${title}${value}\\D`) }).waitFor();
  await total("Chips", 32);
  await page.locator(".legend").getByText("finetune").waitFor();
  await page.getByRole("button", { name: "Slice" }).click();
  await page.locator(".legend").getByText("vir02_1c").waitFor();

  await tab("Jobs");
  await page.getByRole("link", { name: "pretrain" }).click();
  await page.locator(".why").getByText("To unblock").waitFor();
  await shoot(page, "jobs");
  await page.getByRole("link", { name: "finetune" }).click();
  await page
    .locator("section", { hasText: "Rank table" })
    .getByRole("cell", { name: "15", exact: true })
    .waitFor();
  const node = await page.locator(".panel").getByRole("link").last().innerText();

  await tab("Queues");
  await page.getByText("16 Ascend910").waitFor();
  await shoot(page, "queues");
  await tab("Services");
  await page.locator(".role", { hasText: "router" }).getByText("Waiting").first().waitFor();
  assert.deepEqual(await page.locator(".role b").allInnerTexts(), ["decode", "prefill", "router"]);
  await shoot(page, "services");

  // A fault appears with no reload: on the map, and in the history with the restart that it caused.
  await tab("Chips");
  await page.locator(".map canvas").click({ position: { x: 30, y: 80 } });
  await page.locator(".panel").getByRole("heading", { name: "310p-0" }).waitFor();
  await total("Out of service", 0);
  sirdar("lab", "fault", "--dir", process.env.LAB, node, "3", "--reset", "fails");
  await page.locator(".totals .alarm").waitFor();
  await shoot(page, "chips");
  await tab("Faults");
  await page.getByText("fault 8C03A000").first().waitFor();
  await page.getByText(/^restart 1 .* chip 3 is unhealthy/).waitFor();
  await shoot(page, "faults");

  process.kill(Number(process.env.LAB_PID), "SIGTERM");
  await page.getByRole("alert").getByText("cannot reach the cluster").waitFor();
});
