// Shows the view that the address names: `#3` is the fourth outcome, and anything else the matrix.

import { nameOf, readReport } from "./data.js";
import { overview } from "./matrix.js";
import { showRun } from "./run.js";

function start() {
  const report = readReport();
  const main = /** @type {HTMLElement} */ (document.querySelector("main"));
  // The matrix is kept, so that its filter and its place survive a look at a run.
  const matrix = overview(report);
  let [place, width] = [0, main.clientWidth];

  function show() {
    const outcome = report.outcomes[Number.parseInt(location.hash.slice(1))];
    if (matrix.isConnected) place = scrollY;
    if (outcome) showRun(main, report, outcome);
    else main.replaceChildren(matrix);
    document.title = `${outcome ? nameOf(outcome.run) : report.client} · mcp-chaos`;
    scrollTo(0, outcome ? 0 : place);
    width = main.clientWidth;
  }
  history.scrollRestoration = "manual";
  addEventListener("hashchange", show);
  addEventListener("resize", () => main.clientWidth !== width && !matrix.isConnected && show());
  show();
}

start();
