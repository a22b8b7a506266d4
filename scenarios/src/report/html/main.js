// Shows the view that the address names, and takes the reader back to where they were in each.

import { addressOf, readAddress } from "./address.js";
import { findRun, nameOf, readReport } from "./data.js";
import { html } from "./dom.js";
import { overview } from "./overview.js";
import { problemView } from "./problems.js";
import { runView } from "./run.js";
/** @import { Report } from "./data.js" */

/**
 * `fit` draws what depends on the width, and can be called only while the view is in the page.
 * @typedef {{element: HTMLElement, title: string, fit?: () => void, left?: {y: number, focus: Element | null}}} View
 */

/** So many views of runs and problems are kept, with their places, for the reader to go back to. */
const KEPT_VIEWS = 20;

/**
 * @param {Report} report
 * @param {URLSearchParams} address
 * @returns {View}
 */
function viewOf(report, address) {
  const [runId, problemId] = [address.get("run"), address.get("problem")];
  const problem = report.problems.find(({ id }) => id === problemId);
  if (problem) return { element: problemView(report, problem), title: problem.title };
  const outcome = runId === null ? undefined : findRun(report, runId);
  if (outcome) return { ...runView(report, outcome, runId ?? ""), title: nameOf(outcome.run) };
  const title = runId === null ? "No such problem" : "No such run";
  const otherRuns = "The link may come from a report with other runs, or name a seed past the first 20 that ended alike.";
  const why = runId === null ? "It may have been fixed." : otherRuns;
  const text = html("p", {}, "This page does not have ", html("code", {}, runId ?? problemId), `. ${why}`);
  return { element: html("div", {}, html("h1", { tabindex: -1 }, title), text), title };
}

function start() {
  const report = readReport();
  const main = /** @type {HTMLElement} */ (document.querySelector("main"));
  const { element, update } = overview(report);
  /** @type {View} */
  const home = { element, title: report.client };
  const back = html("a", { href: "#" }, "← Overview");
  /** @type {Map<string, View>} */
  const kept = new Map();
  /** @type {View | undefined} */
  let current;

  /** @param {HashChangeEvent} [change] */
  function show(change) {
    if (current) current.left = { y: scrollY, focus: document.activeElement };
    if (current === home && change) back.href = new URL(change.oldURL).hash || "#";
    const address = readAddress();
    const [key, isHome] = [addressOf(address), !address.has("run") && !address.has("problem")];
    current = isHome ? home : (kept.get(key) ?? viewOf(report, address));
    if (isHome) update();
    else kept.set(key, current);
    if (kept.size > KEPT_VIEWS) kept.delete([...kept.keys()][0]);

    main.replaceChildren(isHome ? "" : back, current.element);
    current.fit?.();
    document.title = `${current.title} · mcp-chaos`;
    const focus = current.left?.focus;
    const isThere = focus instanceof HTMLElement && current.element.contains(focus);
    if (change) (isThere ? focus : current.element.querySelector("h1"))?.focus({ preventScroll: true });
    scrollTo(0, current.left?.y ?? history.state?.y ?? 0);
  }
  history.scrollRestoration = "manual";
  addEventListener("hashchange", show);
  addEventListener("resize", () => current?.fit?.());
  addEventListener("scrollend", () => history.replaceState({ y: scrollY }, ""));
  show();
}

start();
