// Makes docs/web.png from a real demo. It needs peernode on PATH: node tools/web/screenshot.js FILE [DEMO FLAGS]

import { patience, startBrowser, startPeernode } from "./harness.js";

const [path, ...flags] = process.argv.slice(2);
const demo = await startPeernode("demo", ...flags);
try {
  const browser = await startBrowser();
  const page = await browser.newPage({ viewport: { width: 1200, height: 820 }, reducedMotion: "reduce" });
  page.setDefaultTimeout(patience);
  await page.goto(demo.url);
  await page.getByRole("button", { name: /long story/ }).click();
  await page.locator(".markdown", { hasText: /.{150}/s }).waitFor();
  await page.locator(".node.routed.loaded").first().waitFor();
  await page.getByRole("button", { name: "Stop a peer" }).click();
  await page.getByText("New route").first().waitFor();
  await page.getByRole("button", { name: "Rotate now" }).click();
  await page.locator("#activity .rotation", { hasText: "other rotations" }).first().waitFor();
  await page.locator(".markdown", { hasText: /.{700}/s }).waitFor();
  await page.screenshot({ path, clip: { x: 0, y: 0, width: 1200, height: 764 } });
  await browser.close();
} finally {
  await demo.stop();
}
