// report.html, as a reader uses it. `cargo xtask browser` runs this from the workspace's root.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { copyFileSync, existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { after, test } from "node:test";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
/** @import { Page } from "playwright-core" */

const OFFLINE = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
  "--disable-component-update", "--disable-sync"];

const executablePath = ["google-chrome", "chromium", "chromium-browser"]
  .flatMap((name) => (process.env.PATH ?? "").split(delimiter).map((folder) => join(folder, name)))
  .find((path) => existsSync(path));
assert(executablePath, "put chromium on PATH");
// Chromium cannot use its sandbox as root.
const browser = await chromium.launch({ executablePath, args: OFFLINE, chromiumSandbox: process.getuid?.() !== 0 });
const scratch = mkdtempSync(join(tmpdir(), "mcp-chaos-browser-"));
after(async () => {
  await browser.close();
  rmSync(scratch, { recursive: true });
});

/**
 * Runs scenarios and hands their report to `read`. The page must raise no error or dialog, and load nothing.
 * @param {string[]} args
 * @param {number} status
 * @param {(page: Page) => Promise<void>} read
 */
async function withReport(args, status, read) {
  const out = mkdtempSync(join(scratch, "out-"));
  const ran = spawnSync(process.env.MCP_CHAOS ?? "mcp-chaos", ["run", ...args, "--out", out], { encoding: "utf8" });
  assert.equal(ran.status, status, ran.stdout + ran.stderr);
  const [page, url] = [await browser.newPage(), pathToFileURL(join(out, "report.html")).href];
  /** @type {string[]} */
  const surprises = [];
  page.on("pageerror", (error) => surprises.push(String(error)));
  page.on("console", (message) => surprises.push(message.text()));
  page.on("dialog", (dialog) => surprises.push(dialog.message()) && dialog.dismiss());
  page.on("request", (request) => request.url() !== url && surprises.push(request.url()));
  await page.goto(url);
  await read(page);
  await page.close();
  assert.deepEqual(surprises, []);
}

/**
 * The text of each visible match, once there is one.
 * @param {Page} page
 * @param {string} selector
 */
async function texts(page, selector) {
  const found = page.locator(selector).filter({ visible: true });
  await found.first().waitFor();
  return found.allTextContents();
}

const PARKS = ["rapid-drop-parking", "--variant=drop-idle", "--transport=stdio", "--revision=2025-11-25"];
const RESENDS = ["healthy-control", "child-exit-mid-call", "--client", "mutant:resends-every-call"];

test("the matrix puts failures first, and filters by status and by words", () =>
  withReport([...RESENDS, "--seeds", "3"], 1, async (page) => {
    const names = () => texts(page, "tbody th a");
    assert.deepEqual(await names(), ["child-exit-mid-call", "healthy-control"]);
    assert.deepEqual((await texts(page, "thead th")).slice(1, 3), ["stdio2025-11-25", "stdio2026-07-28"]);
    assert.equal((await texts(page, "tbody .badge"))[0], "✕ 3");
    await page.click("button.pass");
    assert.deepEqual(await names(), ["healthy-control"]);
    await page.click("button.pass");
    await page.fill("input", "RAN 2 times");
    assert.deepEqual(await names(), ["child-exit-mid-call"]);

    await page.click("tbody .badge");
    assert.match((await texts(page, "header .faint"))[0], /seed 1 .* 2 more seeds like it: 2, 3/);
    await page.goBack();
    assert.deepEqual(await names(), ["child-exit-mid-call"]);
  }));

test("one click leads to the lanes, the broken check, the messages and the replay command", () =>
  withReport(RESENDS, 1, async (page) => {
    await page.click("tbody .badge");
    assert.deepEqual(await texts(page, ".lanes div"), ["Application", "Client", "Connections", "Server", "Faults"]);
    assert((await texts(page, "[data-lane=app]")).includes("#3 charge"));
    assert((await texts(page, "[data-lane=client]")).includes("serving"));
    assert.deepEqual(await texts(page, "[data-lane=wire]"), ["process 1", "process 2"]);
    assert.match((await texts(page, ".replay code"))[0], /child-exit-mid-call --transport stdio .* mutant:resends/);

    assert.deepEqual(await texts(page, ".check"), ["at-most-once"]);
    const evidence = await texts(page, ".selected tr");
    assert.deepEqual(await texts(page, ".list tr:has(.number)"), evidence);
    assert.equal(await page.locator(".pin").count(), evidence.length);

    await page.hover(".chart .mark.fault", { force: true });
    assert.match((await texts(page, ".tip"))[0], /fault.*cut/);
    await page.click(".chart .mark.fault", { force: true });
    assert.match((await texts(page, ".chosen"))[0], /fault.*cut/);
    await page.locator(".finding").nth(1).click();
    assert.deepEqual(await texts(page, ".check"), ["expect"]);
  }));

test("a 63-hour run is folded, and says how much it leaves out", () =>
  withReport(PARKS, 0, async (page) => {
    await page.click("tbody .badge");
    const [judged, events] = await texts(page, "summary");
    assert.match(judged, /^What was judged: \d+ rules$/);
    const [shown, all] = events.replaceAll(",", "").match(/\d+/g)?.map(Number) ?? [];
    assert(shown <= 150 && all > 5000, `${shown} of ${all}`);
    assert((await texts(page, ".fold")).some((text) => /^6\dh[\d,]+ left out$/.test(text)));
    assert((await texts(page, ".pause")).includes("40s"));
  }));

test("hostile text stays text", () => {
  const name = "<img src=x onerror=alert(4)>";
  copyFileSync("scenarios/tests/browser/hostile.toml", join(scratch, `${name}.toml`));
  return withReport([join(scratch, `${name}.toml`)], 1, async (page) => {
    const said = String.raw`</script><!--<img src=x onerror=alert(3)>]]>&|`;
    assert.deepEqual(await texts(page, "tbody th a"), [name]);
    assert((await texts(page, "tbody small"))[0].includes(said));
    assert.equal(await page.locator("img").count(), 0);

    await page.click("tbody .badge");
    assert((await texts(page, ".list"))[0].includes(said));
    assert((await texts(page, ".finding h2"))[0].includes(String.raw`\u{202e}`));
    assert((await texts(page, ".about"))[0].includes("</script><img"));
    assert.equal(await page.locator("img").count(), 0);
  });
});

test("the page follows the reader's colour scheme, and fits a phone", () =>
  withReport(RESENDS, 1, async (page) => {
    const paper = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    assert.equal(await paper(), "rgb(255, 255, 255)");
    await page.emulateMedia({ colorScheme: "dark" });
    assert.equal(await paper(), "rgb(17, 21, 28)");

    await page.setViewportSize({ width: 400, height: 800 });
    const overflow = () => page.evaluate(() => Math.max(0, document.documentElement.scrollWidth - innerWidth));
    assert.equal(await overflow(), 0);
    await page.click("tbody .badge");
    await texts(page, ".lanes");
    assert.equal(await overflow(), 0);
  }));
