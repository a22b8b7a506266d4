// report.html, as a reader uses it. `cargo xtask browser` runs this from the workspace's root.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { copyFileSync, existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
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
 * @param {string[]} args
 * @param {number} status
 * @param {string} out
 */
function run(args, status, out) {
  const ran = spawnSync(process.env.MCP_CHAOS ?? "mcp-chaos", ["run", ...args, "--out", out], { encoding: "utf8" });
  assert.equal(ran.status, status, ran.stdout + ran.stderr);
}

/**
 * Runs scenarios and hands their report to `read`. The page must raise no error or dialog, and load nothing.
 * @param {string[]} args
 * @param {number} status
 * @param {(page: Page, json: any, out: string) => Promise<void>} read
 */
async function withReport(args, status, read) {
  const out = mkdtempSync(join(scratch, "out-"));
  run(args, status, out);
  const [page, url] = [await browser.newPage(), pathToFileURL(join(out, "report.html")).href];
  page.setDefaultTimeout(15_000);
  /** @type {string[]} */
  const surprises = [];
  page.on("pageerror", (error) => surprises.push(String(error)));
  page.on("console", (message) => surprises.push(message.text()));
  page.on("dialog", (dialog) => surprises.push(dialog.message()) && dialog.dismiss());
  page.on("request", (request) => request.url().split("#")[0] !== url && surprises.push(request.url()));
  await page.goto(url);
  await read(page, JSON.parse(readFileSync(join(out, "report.json"), "utf8")), out);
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
    const names = () => texts(page, ".matrix tbody th a");
    assert.deepEqual(await names(), ["child-exit-mid-call", "healthy-control"]);
    assert.deepEqual((await texts(page, ".matrix thead th")).slice(1, 3), ["stdio2025-11-25", "stdio2026-07-28"]);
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

/** Failures of several checks and levels, runs with more than one finding, and runs that pass or are skipped. */
const MIXED = ["session-lost", "launcher-hides-server", "grandchild-holds-pipe", "poison-call", "healthy-control",
  "json-reply-cut", "retry-after-at-handshake", "--adapter", "python3 scenarios/calibration/adapter.py on-demand kills-only-leader,keeps-lost-session,resend-on-loss"];

/**
 * The ids of the runs that the matrix shows.
 * @param {Page} page
 */
async function shownRuns(page) {
  const links = await page.locator(".matrix .badge").evaluateAll((all) => all.map((link) => link.getAttribute("href")));
  return links.map((link) => new URLSearchParams(link?.slice(1)).get("run")).toSorted();
}

test("search and every filter show the runs that report.json says, also after a reload", () =>
  withReport(MIXED, 1, async (page, { runs }) => {
    const agrees = async (/** @type {(run: any) => boolean} */ wanted) => {
      const expected = runs.filter(wanted).map((/** @type {any} */ it) => it.id).toSorted();
      assert.deepEqual(await shownRuns(page), expected);
      return expected.length;
    };
    const has = (/** @type {string} */ key, /** @type {string} */ value) => (/** @type {any} */ it) => {
      return it[key] === value || it.findings.some((/** @type {any} */ finding) => finding[key] === value);
    };
    for (const name of ["transport", "revision", "check", "level"]) {
      const [, ...values] = await page.locator(`select[name=${name}] option`).allTextContents();
      assert(values.length > 1, name);
      for (const value of [...values, ""]) {
        await page.selectOption(`select[name=${name}]`, value);
        assert((await agrees(value ? has(name, value) : () => true)) > 0);
      }
    }
    for (const verdict of ["fail", "pass", "skip"]) {
      await page.click(`button.${verdict}`);
      assert((await agrees(has("verdict", verdict))) > 0);
    }
    assert.equal(await page.locator(".matrix small.fail").count(), 0, "a skipped run is shown with its own reason");
    await page.click("button.skip");

    const later = new Set(runs.flatMap((/** @type {any} */ it) => it.findings.slice(1).map((/** @type {any} */ each) => each.rule_id)));
    assert(later.size > 0);
    for (const rule of later) {
      await page.fill("input", rule);
      await agrees(has("rule_id", rule));
    }
    await page.fill("input", "clean-exit");
    await page.selectOption("select[name=transport]", "stdio");
    await page.click("button.fail");
    await page.reload();
    assert((await agrees((it) => has("check", "clean-exit")(it) && it.transport === "stdio")) > 0);
    assert.equal(await page.inputValue("input"), "clean-exit");
  }));

test("the page opens with the problems, and each leads to its runs", () =>
  withReport(MIXED, 1, async (page, { problems }) => {
    assert(problems.length > 2);
    assert.match((await texts(page, "h2"))[0], new RegExp(`^${problems.length} problems`));
    assert.deepEqual(await texts(page, ".problems a"), problems.map((/** @type {any} */ it) => it.title));
    for (const [place, problem] of problems.entries()) {
      await page.locator(".problems a").nth(place).click();
      assert((await texts(page, ".facts"))[0].includes(problem.report));
      assert.deepEqual(await shownRuns(page), problem.runs.toSorted());
      await page.goBack();
    }
  }));

test("a link opens the same run in the next report, or says that it is not there", () =>
  withReport(RESENDS, 1, async (page, _, out) => {
    await page.getByRole("link", { name: "healthy-control on http 2026-07-28: passed" }).click();
    const opened = async () => [(await texts(page, "h1"))[0], ...(await page.locator("[aria-current]").allTextContents())];
    await texts(page, ".lanes");
    assert.deepEqual(await opened(), ["healthy-controlpassed", "✓ http 2026-07-28"]);
    run(["hang-mid-call", "healthy-control", "--seed", "0", "--seeds", "2"], 0, out);
    await page.reload();
    assert.deepEqual(await opened(), ["healthy-controlpassed", "✓ http 2026-07-28"]);
    run(["child-exit-mid-call"], 0, out);
    await page.reload();
    assert.deepEqual(await opened(), ["No such run"]);
    assert.deepEqual(await texts(page, "main code"), ["healthy-control.http.2026-07-28.1"]);
  }));

test("going back and resizing keep the place and the focus", () =>
  withReport(["calls", "--revision", "2025-11-25", "--transport", "stdio"], 0, async (page) => {
    await page.setViewportSize({ width: 900, height: 400 });
    const place = () => page.evaluate(() => [scrollY, document.activeElement?.outerHTML.slice(0, 120)]);
    await page.locator(".matrix .badge").last().focus();
    const before = await place();
    assert(Number(before[0]) > 0);
    await page.keyboard.press("Enter");
    await page.locator(".list").focus();
    const drawn = await page.locator(".scroller svg").getAttribute("width");
    await page.setViewportSize({ width: 1500, height: 400 });
    await page.waitForFunction((old) => document.querySelector(".scroller svg")?.getAttribute("width") !== old, drawn);
    // Text wraps anew, so the list may move by a line.
    const box = await page.locator(".list:focus").boundingBox();
    assert(box && box.y > -40 && box.y < 400, JSON.stringify(box));
    await page.goBack();
    await texts(page, ".matrix");
    assert.deepEqual(await place(), before);
  }));

test("a click on a bar selects its own event, and a process ends at its exit", () =>
  withReport(["grandchild-holds-pipe", "--variant", "none", "--client", "mutant:forgets-descendants"], 1, async (page) => {
    await page.click("tbody .badge");
    assert((await texts(page, "[data-lane=wire]")).includes("what process 1 left running"));
    for (const [lane, actors] of Object.entries({ app: /app/, client: /client/, wire: /wire|server/ })) {
      for (const bar of await page.locator(`[data-lane=${lane}] rect`).all()) {
        await bar.click({ force: true });
        assert.match((await texts(page, ".chosen td:nth-child(3)"))[0], actors);
      }
    }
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
    assert.match((await texts(page, "header .faint"))[0], /\d{3} attempts to connect/);
    const colours = await Promise.all([".parked", "[data-lane=client].doubtful"].map((bar) => {
      return page.locator(`${bar} rect`).first().evaluate((rect) => getComputedStyle(rect).fill);
    }));
    assert.notEqual(colours[0], colours[1]);

    await page.getByRole("button", { name: "Show" }).last().click();
    assert((await texts(page, ".unfolded")).length > 10);
    await page.getByRole("button", { name: "Hide" }).click();
    assert.equal(await page.locator(".unfolded").count(), 0);
  }));

test("hostile text stays text", () => {
  const name = "<img src=x onerror=alert(4)>";
  copyFileSync("scenarios/tests/browser/hostile.toml", join(scratch, `${name}.toml`));
  return withReport([join(scratch, `${name}.toml`)], 1, async (page) => {
    const said = String.raw`</script><!--<img src=x onerror=alert(3)>]]>&|`;
    assert.deepEqual(await texts(page, ".matrix tbody th a"), [name]);
    assert((await texts(page, ".matrix tbody small"))[0].includes(said));
    assert.equal(await page.locator("img").count(), 0);
    await page.click(".problems a");
    assert((await texts(page, ".facts"))[0].includes(said));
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
    const isClipped = (/** @type {Element[]} */ all) => all.some((it) => it.scrollWidth > it.clientWidth);
    assert.equal(await page.locator(".matrix thead small").evaluateAll(isClipped), false);
    const [title, cell] = await Promise.all([".matrix thead small", ".matrix td"].map((it) => page.locator(it).first().boundingBox()));
    assert(title && cell && Math.abs(title.x - cell.x) < 2, "a cell stands under its title");
    await page.click(".problems a");
    await texts(page, ".facts");
    assert.equal(await overflow(), 0);
    await page.click("tbody .badge");
    await texts(page, ".lanes");
    assert.equal(await overflow(), 0);
  }));
